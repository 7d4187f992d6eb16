/* What the C peers share: runs side by side, each with its own xoshiro128+ generator. */
#include <stdint.h>
#include <tgmath.h>

#define LANES 128

typedef uint32_t Generators[4][LANES];

static inline void seed(Generators state, long first_run) {
  for (int lane = 0; lane < LANES; lane++) {
    for (int word = 0; word < 4; word++) {
      uint64_t z = (4 * (first_run + lane) + word + 1) * 0x9E3779B97F4A7C15u;
      z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
      state[word][lane] = (z ^ z >> 27) * 0x94D049BB133111EBu >> 32;
    }
  }
}

/* Uniform on [-1, 1). */
static inline real draw(Generators state, int lane) {
  uint32_t a = state[0][lane], b = state[1][lane], c = state[2][lane] ^ a, d = state[3][lane];
  real number = (int32_t)(a + d) / (real)2147483648.0;
  d ^= b;
  state[0][lane] = a ^ d, state[1][lane] = b ^ c, state[2][lane] = c ^ b << 9, state[3][lane] = d << 11 | d >> 21;
  return number;
}
