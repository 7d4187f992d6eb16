/* The C peer of the scalar rows: zig-zag 1SPSA with its mean gradient, vectorised over runs with glibc's vector
 * maths, and threaded with OpenMP. Compile with -Dreal=float or double. */
#include "lanes.h"

void simulate(long runs, long steps, const real *step_sizes, real *mean_gradient) {
#pragma omp parallel for
  for (long first = 0; first < runs; first += LANES) {
    Generators state;
    real iterate[LANES], previous[LANES] = {0}, sum[LANES] = {0};
    seed(state, first);
    for (int lane = 0; lane < LANES; lane++) iterate[lane] = 1;
    for (long n = 0; n < steps; n++) {
      const real alpha = step_sizes[n];
#pragma omp simd
      for (int lane = 0; lane < LANES; lane++) {
        real fresh = draw(state, lane);
        real theta = iterate[lane], xi = (fresh - previous[lane]) * sqrt((real)0.5);
        real gain = sqrt(1 + theta * theta) / 20, probe = theta + gain * xi;
        theta -= alpha * xi * (probe * probe - cos(probe) - sin(5 * probe) / 5 + 4) / gain;
        sum[lane] += 2 * theta + sin(theta) - cos(5 * theta);
        iterate[lane] = theta, previous[lane] = fresh;
      }
    }
    for (int lane = 0; lane < LANES; lane++) mean_gradient[first + lane] = sum[lane] / steps;
  }
}
