/* The C peer of the scalar rows: zig-zag 1SPSA with its mean gradient, vectorised over runs with glibc's vector
 * maths, and threaded with OpenMP. Each run has its own xoshiro128+ generator. Compile with -Dreal=float or double. */
#include <stdint.h>
#include <tgmath.h>

#define LANES 128

static uint32_t scramble(uint64_t z) {
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
  return (z ^ z >> 27) * 0x94D049BB133111EBu >> 32;
}

void simulate(long runs, long steps, const real *step_sizes, real *mean_gradient) {
#pragma omp parallel for
  for (long first = 0; first < runs; first += LANES) {
    uint32_t state[4][LANES];
    real iterate[LANES], previous[LANES] = {0}, sum[LANES] = {0};
    for (int lane = 0; lane < LANES; lane++) {
      iterate[lane] = 1;
      for (int word = 0; word < 4; word++) state[word][lane] = scramble((4 * (first + lane) + word + 1) * 0x9E3779B97F4A7C15u);
    }
    for (long n = 0; n < steps; n++) {
      const real alpha = step_sizes[n];
#pragma omp simd
      for (int lane = 0; lane < LANES; lane++) {
        uint32_t a = state[0][lane], b = state[1][lane], c = state[2][lane] ^ a, d = state[3][lane];
        real draw = (int32_t)(a + d) / (real)2147483648.0;
        d ^= b;
        state[0][lane] = a ^ d, state[1][lane] = b ^ c, state[2][lane] = c ^ b << 9, state[3][lane] = d << 11 | d >> 21;

        real theta = iterate[lane], xi = (draw - previous[lane]) * sqrt((real)0.5);
        real gain = sqrt(1 + theta * theta) / 20, probe = theta + gain * xi;
        theta -= alpha * xi * (probe * probe - cos(probe) - sin(5 * probe) / 5 + 4) / gain;
        sum[lane] += 2 * theta + sin(theta) - cos(5 * theta);
        iterate[lane] = theta, previous[lane] = draw;
      }
    }
    for (int lane = 0; lane < LANES; lane++) mean_gradient[first + lane] = sum[lane] / steps;
  }
}
