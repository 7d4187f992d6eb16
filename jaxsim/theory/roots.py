"""The root of a vector field that its own flow leads to."""

from collections.abc import Callable

import numpy as np
from scipy import integrate, linalg

Map = Callable[[np.ndarray], np.ndarray]
_MOST_STEPS = 1_000
_NO_ROOT = "The mean flow from theta0 found no root"
_LEAST_RECIPROCAL_CONDITION = 1e-10


class Stalled(ValueError):
    """The flow has met a jump in the field."""


def spell(x: np.ndarray) -> str:
    """A point for a message. A long one loses its middle."""
    return np.array2string(x, threshold=8)


def newton_step(value: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
    """For a vector, or for each column of a matrix. Along flat directions it is zero."""
    if not (np.isfinite(value).all() and np.isfinite(jacobian).all()):
        raise ValueError("The objective or its derivatives are not finite on the way from theta0. Start elsewhere.")
    factors, pivots, _ = linalg.lapack.dgetrf(jacobian)
    if linalg.lapack.dgecon(factors, np.linalg.norm(jacobian, 1))[0] > _LEAST_RECIPROCAL_CONDITION:
        return -linalg.lu_solve((factors, pivots), value)
    return -np.linalg.lstsq(jacobian, value)[0]


def _is_settled(x: np.ndarray, value: np.ndarray, jacobian: np.ndarray, tolerance: float) -> bool:
    step, reach = newton_step(value, jacobian), tolerance * (1 + np.linalg.norm(x))
    return bool(np.linalg.norm(step) <= reach and np.linalg.norm(value) <= 2 * reach * np.linalg.norm(jacobian))


def follow(field: Map, jacobian: Map, x: np.ndarray) -> np.ndarray:
    """Follow dθ/dt = field(θ) to near its end. Newton's method alone could land in another basin, or on a maximum."""
    span = 0.0
    for _ in range(40):
        value, slope = field(x), jacobian(x)
        if _is_settled(x, value, slope, 1e-5):
            return x
        rate = max(float(np.linalg.norm(slope, 1)), float(np.linalg.norm(value) / (1 + np.linalg.norm(x))))
        span = 4 * span or 4 / rate
        flow = integrate.BDF(lambda t, y: field(y), 0, x, span, jac=lambda t, y: jacobian(y), rtol=1e-4, atol=1e-8)
        for _ in range(_MOST_STEPS):  # At a kink it would never end.
            if flow.status == "running":
                flow.step()
        x = flow.y
        if np.abs(x).max() > 1e100:
            break
        if flow.status != "finished":
            raise Stalled(f"{_NO_ROOT}; it stalled at {spell(x)}. Is the objective smooth there?")
    raise ValueError(f"{_NO_ROOT}; it reached {spell(x)}. Is the objective bounded below?")


def polish(field: Map, jacobian: Map, x: np.ndarray) -> np.ndarray:
    """Newton's method, until rounding stops its progress."""
    last = np.inf
    for _ in range(60):
        step = newton_step(field(x), jacobian(x))
        if not 0 < (size := float(np.linalg.norm(step))) < 0.9 * last:
            break
        x, last = x + step, size
        if size < 1e-13 * np.linalg.norm(x):
            break
    return x
