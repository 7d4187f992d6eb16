// Enough of CUDA for a generated kernel to run on the CPU. A block's threads are real threads.
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static  // Blocks run one after another.

struct Index { unsigned x; };
static thread_local Index threadIdx, blockIdx;

// Barriers come in pairs, used in turn. With just one, ThreadSanitizer would take a thread that wakes late to have
// seen all that the others did since, and would miss races.
enum { MOST_THREADS = 1024 };
static pthread_barrier_t block_barriers[2], warp_barriers[MOST_THREADS][2];
static unsigned warp_size;

static inline void __syncthreads() {
    static thread_local unsigned count;
    pthread_barrier_wait(&block_barriers[count++ % 2]);
}

// A card's shuffle orders no memory, and so ThreadSanitizer is told to overlook this one.
extern "C" void AnnotateIgnoreSyncBegin(const char*, int) __attribute__((weak));
extern "C" void AnnotateIgnoreSyncEnd(const char*, int) __attribute__((weak));

template <class T> __attribute__((no_sanitize("thread"))) static T __shfl_sync(unsigned, T value, int source) {
    static T offered[MOST_THREADS];
    const unsigned warp = threadIdx.x / warp_size;
    if (AnnotateIgnoreSyncBegin) AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
    offered[threadIdx.x] = value;
    pthread_barrier_wait(&warp_barriers[warp][0]);
    value = offered[warp * warp_size + source];
    pthread_barrier_wait(&warp_barriers[warp][1]);
    if (AnnotateIgnoreSyncEnd) AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
    return value;
}

template <class T> static T rsqrt(T x) { return 1 / sqrt(x); }

// Newton's method on log erfc, which is concave, from a point above the root.
template <class T> static T erfinv(T y) {
    const long double rest = 1 - fabsl(y);
    if (!(rest > 0)) return rest == 0 ? y * INFINITY : NAN;
    long double x = sqrtl(-logl(rest));
    for (int trip = 0; trip < 12; trip++) x += (logl(erfcl(x) / rest)) * erfcl(x) * expl(x * x) / M_2_SQRTPIl;
    return copysignl(x, y);
}
