// What every kernel begins with: XLA's meaning for the operations where C's differs or is undefined.
// TEAM, the threads that share a run, and WARP, those that can exchange registers, are defined above.

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

#define INLINE static __device__ __forceinline__

template <class To, class From> INLINE To same_bits(From x) {
    To y;
    memcpy(&y, &x, sizeof y);
    return y;
}

// A NaN wins.
template <class T> INLINE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b || a != a ? a : b; }
template <class T> INLINE T sign_of(T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : x; }
template <class T> INLINE T one_minus_square(T x) { return (1 + x) * (1 - x); }

template <class T> INLINE T whole_power(T x, uint32 exponent) {
    T product = 1;
#pragma unroll
    for (; exponent > 0; exponent /= 2) {
        if (exponent % 2) product *= x;
        x *= x;
    }
    return product;
}

// Floats beyond an integer's range go to its ends, and NaN to zero.
template <class T, class F> INLINE T to_integer(F x, T least, T most) {
    return x != x ? T(0) : x <= F(least) ? least : x >= F(most) ? most : T(x);
}

// Integers wrap, and division by zero is no fault.
template <class T> INLINE bool is_minus_one(T x) { return T(-1) < T(0) && x == T(-1); }
template <class T> INLINE T negated(T x) { return T(0 - uint64(x)); }
template <class T> INLINE T magnitude(T x) { return x < 0 ? negated(x) : x; }
template <class T> INLINE T quotient(T a, T b) { return b == 0 ? T(-1) : is_minus_one(b) ? negated(a) : T(a / b); }
template <class T> INLINE T left_over(T a, T b) { return b == 0 ? a : is_minus_one(b) ? T(0) : T(a % b); }

// A shift may be by more than the width. Its sign is kept if T is signed.
template <class T> INLINE T shifted_up(T x, uint64 by) { return by < 8 * sizeof x ? T(uint64(x) << by) : T(0); }
template <class T> INLINE T shifted_down(T x, uint64 by) { return by < 8 * sizeof x ? T(x >> by) : T(x < 0 ? -1 : 0); }

// Indices.
template <class T> INLINE bool is_within(T index, int last) { return index >= 0 && index <= last; }
template <class T> INLINE int clamped(T index, int last) { return index < 0 ? 0 : index > last ? last : int(index); }

// Combines one value from each thread of the team. All get the same bits, so they all take the same branches.
template <class T, class Combine> INLINE T across_team(T value, Combine combine) {
    const uint32 whole_warp = 0xffffffff;
    const int place = threadIdx.x % WARP;
#pragma unroll
    for (int apart = WARP / 2; apart > 0; apart /= 2) {
        value = combine(value, T(__shfl_sync(whole_warp, value, place ^ apart)));
    }
    if constexpr (TEAM <= WARP) {
        return T(__shfl_sync(whole_warp, value, 0));
    } else {
        __shared__ T by_warp[TEAM / WARP];
        __syncthreads();
        if (place == 0) by_warp[threadIdx.x / WARP] = value;
        __syncthreads();
        value = by_warp[0];
#pragma unroll
        for (int warp = 1; warp < TEAM / WARP; warp++) value = combine(value, by_warp[warp]);
        return value;
    }
}
