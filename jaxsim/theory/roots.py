"""The root of a vector field that its own flow leads to."""

from collections.abc import Callable

import numpy as np
from scipy import integrate, linalg

Map = Callable[[np.ndarray], np.ndarray]

MOST_NEWTON_STEPS = 60
LEAST_SHRINKING = 0.9
"""A Newton step that is not under this share of the last one is rounding error."""
ROUNDING = 1e-13

_FLOW_TOLERANCE = 1e-5
_MOST_LEGS = 40
"""The flow is followed in legs, and looked at between them."""
_FIRST_LEG, _LEG_GROWTH = 4, 4
"""The first leg lasts so many of the field's own time scales, and each other so many times the last."""
_MOST_SOLVER_STEPS = 1_000
"""In a leg. At a kink the solver would never end."""
_UNBOUNDED = 1e100
_LEAST_RECIPROCAL_CONDITION = 1e-10
_NO_ROOT = "The mean flow from theta0 found no root"


class Stalled(ValueError):
    """The flow has met a jump in the field."""


def spell(x: np.ndarray) -> str:
    """A point for a message. A long one loses its middle."""
    return np.array2string(x, threshold=8)


def newton_step(value: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
    """For a vector, or for each column of a matrix. Along flat directions it is zero."""
    if not (np.isfinite(value).all() and np.isfinite(jacobian).all()):
        raise ValueError("The objective or its derivatives are not finite on the way from theta0. Start elsewhere.")
    # LAPACK gives the condition number from the LU factors, at far less cost than a least-squares solution.
    factors, pivots, _ = linalg.lapack.dgetrf(jacobian)
    reciprocal_condition, _ = linalg.lapack.dgecon(factors, np.linalg.norm(jacobian, 1))
    if reciprocal_condition > _LEAST_RECIPROCAL_CONDITION:
        return -linalg.lu_solve((factors, pivots), value)
    return -np.linalg.lstsq(jacobian, value)[0]


def root_from(field: Map, jacobian: Map, x: np.ndarray) -> np.ndarray:
    """The root that the flow reaches from x, to rounding."""
    return _polish(field, jacobian, follow(field, jacobian, x))


def follow(field: Map, jacobian: Map, x: np.ndarray) -> np.ndarray:
    """Follow dθ/dt = field(θ) to near its end. Newton's method alone could land in another basin, or on a maximum."""
    duration = None
    for _ in range(_MOST_LEGS):
        value, derivative = field(x), jacobian(x)
        if _is_near_root(x, value, derivative):
            return x
        if duration is None:
            duration = _FIRST_LEG / _fastest_rate(x, value, derivative)
        else:
            duration *= _LEG_GROWTH
        x, has_finished = _leg(field, jacobian, x, duration)
        if np.abs(x).max() > _UNBOUNDED:
            break
        if not has_finished:
            raise Stalled(f"{_NO_ROOT}; it stalled at {spell(x)}. Is the objective smooth there?")
    raise ValueError(f"{_NO_ROOT}; it reached {spell(x)}. Is the objective bounded below?")


def _is_near_root(x: np.ndarray, value: np.ndarray, jacobian: np.ndarray) -> bool:
    near = _FLOW_TOLERANCE * (1 + np.linalg.norm(x))
    is_step_short = np.linalg.norm(newton_step(value, jacobian)) <= near
    # Along a flat direction Newton's step is zero, however steep the slope.
    is_field_small = np.linalg.norm(value) <= 2 * near * np.linalg.norm(jacobian)
    return bool(is_step_short and is_field_small)


def _fastest_rate(x: np.ndarray, value: np.ndarray, jacobian: np.ndarray) -> float:
    rate_of_relaxing = np.linalg.norm(jacobian, 1)
    rate_of_moving = np.linalg.norm(value) / (1 + np.linalg.norm(x))
    return float(max(rate_of_relaxing, rate_of_moving))


def _leg(field: Map, jacobian: Map, x: np.ndarray, duration: float) -> tuple[np.ndarray, bool]:
    """Where the flow gets to, and whether it lasted the whole duration."""
    solver = integrate.BDF(lambda t, y: field(y), 0, x, duration, jac=lambda t, y: jacobian(y), rtol=1e-4, atol=1e-8)
    for _ in range(_MOST_SOLVER_STEPS):
        if solver.status != "running":
            break
        solver.step()
    return solver.y, solver.status == "finished"


def _polish(field: Map, jacobian: Map, x: np.ndarray) -> np.ndarray:
    """Newton's method, until rounding stops its progress."""
    last_size = np.inf
    for _ in range(MOST_NEWTON_STEPS):
        step = newton_step(field(x), jacobian(x))
        size = float(np.linalg.norm(step))
        if not 0 < size < LEAST_SHRINKING * last_size:
            break
        x, last_size = x + step, size
        if size < ROUNDING * np.linalg.norm(x):
            break
    return x
