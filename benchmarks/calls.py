"""What a call of `simulate` costs beyond its work: the first in a process, and the later ones.

Each case is 100 runs of 10 steps, which is next to no work, in a process of its own.
"""

import statistics

import jax
import numpy as np
import optax
from scale import alone
from timing import print_machine, print_row, seconds, wavy

import jaxsim as js

WARM_CALLS = 20
MATRIX = np.diag([1.0, 2.0, 3.0])
SPSA = js.SPSA2(0.01, 0.1, js.Rademacher())


def quadratic(theta):
    return theta @ MATRIX @ theta


class OwnGain(js.Gain):
    def radius(self, x, level, n):
        return 0.1


CASES = {
    "2SPSA, θ·θ": {"objective": lambda theta: theta @ theta},
    "sines and cosines": {},
    "`Quadratic`, `Noisy`, a budget, a sweep": {
        "objective": js.Noisy(js.Quadratic(np.diag(MATRIX)), 0.1),
        "steps": None,
        "budget": 20,
        "sweep": {"method.gain": [0.1, 0.2, 0.3]},
    },
    "`OperationalRay`": {"method": js.OperationalRay(), "objective": quadratic},
    "a `Trace`, and a `Mean` of `jax.grad`": {"record": {"loss": js.Trace(wavy), "slope": js.Mean(jax.grad(wavy))}},
    "Optax's Adam": {"method": js.SPSA2(optax.adam(0.1), 0.1, js.Rademacher())},
    "float32 with NumPy data": {"objective": quadratic, "dtype": "float32"},
    "`AdaptiveSPSA`": {"method": js.AdaptiveSPSA(), "objective": quadratic},
    "a part of your own class": {"method": js.SPSA2(0.01, OwnGain(), js.Rademacher())},
}


def measure(name):
    """In seconds, the first call and the median of the later ones. Imports are left out."""
    arguments = {"method": SPSA, "objective": wavy, "theta0": [1.0, 2.0, 3.0], "runs": 100, "steps": 10} | CASES[name]
    simulate = js.simulate
    first, *later = (seconds(lambda: simulate(**arguments)) for _ in range(1 + WARM_CALLS))
    return first, statistics.median(later)


if __name__ == "__main__":
    print_machine()
    print_row("Call", "First, s", "Warm, ms")
    print_row(*["---"] * 3)
    for case in CASES:
        first, warm = alone(measure, case)
        print_row(case, f"{first:.1f}", f"{1e3 * warm:.1f}")
