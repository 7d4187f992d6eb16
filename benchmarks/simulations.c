/* The C peers of two rows of simulations.py: 2SPSA on the pendulum and on the queue of objectives.py. Runs are the
 * innermost loop, which is vectorised with glibc's maths. Blocks of runs are threaded with OpenMP. */
#include "lanes.h"

#define EACH_LANE _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++)
#define MOST_COORDINATES 3
#define TICKS 50

typedef void Objective(real x[][LANES], Generators state, real *value);

static void pendulum_cost(real gains[][LANES], Generators state, real *cost) {
  real angle[LANES], speed[LANES];
  EACH_LANE angle[lane] = 0.5, speed[lane] = cost[lane] = 0;
  for (int tick = 0; tick < TICKS; tick++) {
    EACH_LANE {
      real torque = 2 * tanh(gains[0][lane] * angle[lane] + gains[1][lane] * speed[lane] + gains[2][lane]);
      speed[lane] += 0.05 * (9.8 * sin(angle[lane]) + torque);
      cost[lane] += (angle[lane] * angle[lane] + 0.1 * speed[lane] * speed[lane] + 0.01 * torque * torque) / TICKS;
      angle[lane] += 0.05 * speed[lane];
    }
  }
}

static inline real exponential(Generators state, int lane) { return -log((1 - draw(state, lane)) / 2); }

static void queue_cost(real log_rate[][LANES], Generators state, real *cost) {
  real rate[LANES], wait[LANES];
  EACH_LANE rate[lane] = exp(log_rate[0][lane]), wait[lane] = 0, cost[lane] = rate[lane] / 2;
  for (int customer = 0; customer < TICKS; customer++) {
    EACH_LANE {
      real service = exponential(state, lane) / rate[lane];
      wait[lane] = fmax(wait[lane] + service - exponential(state, lane), 0);
      cost[lane] += wait[lane] / TICKS;
    }
  }
}

/* `settings` holds the step size and the gain. `x` holds each run's iterate, and has room for a whole last block. */
static void spsa(Objective objective, int d, long runs, long steps, const real *settings, real *x) {
  const real step_size = settings[0], gain = settings[1];
#pragma omp parallel for
  for (long first = 0; first < runs; first += LANES) {
    Generators state;
    real theta[MOST_COORDINATES][LANES], xi[MOST_COORDINATES][LANES], probe[MOST_COORDINATES][LANES], values[2][LANES];
    seed(state, first);
    for (int i = 0; i < d; i++) EACH_LANE theta[i][lane] = x[(first + lane) * d + i];
    for (long n = 0; n < steps; n++) {
      for (int i = 0; i < d; i++) EACH_LANE xi[i][lane] = draw(state, lane) < 0 ? -1 : 1;
      for (int side = 0; side < 2; side++) {
        for (int i = 0; i < d; i++) EACH_LANE probe[i][lane] = theta[i][lane] + (side ? -gain : gain) * xi[i][lane];
        objective(probe, state, values[side]);
      }
      for (int i = 0; i < d; i++) {
        EACH_LANE theta[i][lane] -= step_size * xi[i][lane] * (values[0][lane] - values[1][lane]) / (2 * gain);
      }
    }
    for (int i = 0; i < d; i++) EACH_LANE x[(first + lane) * d + i] = theta[i][lane];
  }
}

void pendulum(long runs, long steps, const real *settings, real *x) { spsa(pendulum_cost, 3, runs, steps, settings, x); }
void queue(long runs, long steps, const real *settings, real *x) { spsa(queue_cost, 1, runs, steps, settings, x); }
