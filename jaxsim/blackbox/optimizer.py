"""Ask and tell."""

import dataclasses
import importlib.metadata
import math
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsim import storage
from jaxsim.blackbox import migration
from jaxsim.blackbox.box import Box, limits
from jaxsim.blackbox.machine import Machine
from jaxsim.methods.adaptive import AdaptiveSPSA
from jaxsim.methods.base import MeasuringMethod, State
from jaxsim.parts import streams
from jaxsim.parts.base import PyTree, check_parts, describe
from jaxsim.parts.layout import Layout, checked_start, coordinates_of, read_layout, spell_layout

FORMAT_VERSION = 2
_KIND = "jaxsim optimizer"
_MOST_IDLE_STEPS = 100_000
_FAILURES_BEFORE_RETREAT = 3
_MOMENTS = ("now", "step_began", "last_measured_step")


class Finished(RuntimeError):
    """The method has diverged, or asks for no more measurements."""


@dataclasses.dataclass
class _Progress:
    turn: int = 0
    answered: int = 0
    """How many of the turn's points have their value."""
    is_asked: bool = False
    evaluations: int = 0
    failures: int = 0
    failed_steps_in_a_row: int = 0
    diverged: bool = False


class Optimizer:
    """A method for measurements made elsewhere: `ask` for a point, measure it, and `tell` the value.

    Args:
        x0: A number, an array or a pytree. Points come in the same shape.
        method: `AdaptiveSPSA()` by default, or any method that only measures. It draws as run 0 of `simulate` does.
        bounds: A scipy `Bounds`, or (low, high) for each flat coordinate, with None for no bound.
            If x0 is a dict, they may be a dict with its keys.
        scale: The size of a meaningful change in each coordinate. The method works on x/scale.

    >>> optimizer = js.Optimizer([0.0, 0.0], bounds=[(-1, 1), (None, None)])
    >>> for _ in range(300):
    ...     x = optimizer.ask()
    ...     optimizer.tell((x[0] - 2) ** 2 + (x[1] - 3) ** 2)
    >>> optimizer.x.round(4).tolist()
    [1.0, 3.0]
    """

    def __init__(
        self, x0: PyTree, *, method: MeasuringMethod | None = None, bounds: Any = None, scale: Any = None, seed: int = 0
    ) -> None:
        start = checked_start(x0, "x0")
        flat = np.concatenate([leaf.ravel() for leaf in coordinates_of(start)])
        scale = scale if scale is None else np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(scale)])
        box = Box.of(
            flat, _by_coordinate(bounds, start), scale, fit_scale=method is None or isinstance(method, AdaptiveSPSA)
        )
        self._build(AdaptiveSPSA() if method is None else method, box, Layout.of(start))
        buffer = np.zeros(self._machine.size)
        buffer[self._places["word"]] = divmod(int(streams.run_words(seed, np.zeros(1))[0]), 2**32)
        buffer[self._places["answer"]] = box.outside(flat)
        self._progress = _Progress()
        self._buffer = self._step_began = self._last_measured_step = self._machine.begin(buffer)

    def _build(self, method: Any, box: Box, layout: Layout) -> None:
        if not isinstance(method, MeasuringMethod):
            raise TypeError(
                f"A black box gives only values, so method must be one that only measures, such as js.SPSA1 or "
                f"js.OperationalRay, but it is {describe(method)}."
            )
        check_parts(method)
        self.method, self._machine = method, Machine(method, box, layout.unravel(np.zeros(layout.size)))
        self._places = self._machine.places
        self._size, self._is_vector = layout.size, layout == Layout.of(np.zeros(layout.size))

    def _read(self, buffer: np.ndarray, name: str) -> int:
        """A count or a flag of a buffer."""
        return int(buffer[self._places[name].start])

    def _shaped(self, flat: np.ndarray) -> PyTree:
        return flat.copy() if self._is_vector else self._machine.layout.unravel(flat.copy())

    @property
    def x(self) -> PyTree:
        """The method's current answer. It is always finite and within the bounds."""
        return self._shaped(self._buffer[self._places["answer"]])

    @property
    def state(self) -> State:
        """The method's own state, with all that it has learned. It is in the method's scaled, unbounded coordinates."""
        return self._machine.read_state(self._buffer)

    @property
    def evaluations(self) -> int:
        return self._progress.evaluations

    @property
    def failures(self) -> int:
        """How many values were NaN or infinite."""
        return self._progress.failures

    @property
    def steps(self) -> int:
        """How many steps are complete."""
        return max(self._read(self._buffer, "n") - 1, 0)

    @property
    def diverged(self) -> bool:
        return self._progress.diverged

    @property
    def common_seed(self) -> int:
        """A seed for the point last asked for. Points whose values the method compares get the same."""
        high, low = map(int, self._buffer[self._places["word"]])
        word = np.array([high << 32 | low], np.uint64)
        comparison = int(self.method.comparison(self._read(self._buffer, "n")))
        return int(streams.splitmix(~word, comparison)[0]) >> 33

    @property
    def pending(self) -> PyTree | None:
        """The point that awaits its value, if there is one."""
        first = self._places["points"].start + self._progress.answered * self._size
        return self._shaped(self._buffer[first : first + self._size]) if self._progress.is_asked else None

    def ask(self) -> PyTree:
        """The next point to measure, as a new array or pytree."""
        progress, idle = self._progress, 0
        if progress.is_asked:
            raise RuntimeError(
                "ask() was called twice. tell() the value at optimizer.pending, or NaN if there is none."
            )
        while not (progress.diverged or self._wants_values()):
            if (idle := idle + 1) > _MOST_IDLE_STEPS * len(self._machine.rounds):
                raise Finished(f"The method made {_MOST_IDLE_STEPS:,} moves without asking for a measurement.")
            self._finish_turn()
        if progress.diverged:
            raise Finished("The method diverged. optimizer.x is its last finite iterate. Try a smaller step size.")
        progress.is_asked = True
        return self.pending

    def tell(self, y: float) -> None:
        """Give the value at the point last asked for. NaN or infinity says that the measurement failed."""
        progress, machine = self._progress, self._machine
        if not progress.is_asked:
            raise RuntimeError("tell() needs a point to belong to. Call ask() first.")
        self._buffer[self._places["values"].start + progress.answered] = value = as_value(y)
        if progress.answered + 1 < machine.counts[progress.turn]:
            progress.answered += 1
        elif self.method.takes_failures or np.isfinite(self._buffer[self._places["values"]]).all():
            self._finish_turn()
        else:
            self._skip_step()
        progress.is_asked = False
        progress.evaluations += 1
        progress.failures += not math.isfinite(value)

    def _wants_values(self) -> bool:
        return self._machine.counts[self._progress.turn] > 0 and self._read(self._buffer, "is_due") > 0

    def _finish_turn(self) -> None:
        progress, machine = self._progress, self._machine
        buffer = machine.tell[progress.turn](self._buffer)
        if not self._read(buffer, "is_finite"):
            progress.diverged = True
            return
        if self._wants_values():
            self._last_measured_step, progress.failed_steps_in_a_row = self._step_began, 0
        self._buffer, progress.turn, progress.answered = buffer, machine.following(progress.turn), 0
        if progress.turn == machine.first_of_step:
            self._step_began = buffer
            if not self._read(self._last_measured_step, "n"):  # Never go back into the opening.
                self._last_measured_step = buffer

    def _skip_step(self) -> None:
        """Go on to the next step from where this one began. If that keeps failing, the moves since the last
        good measurement were bad ones."""
        progress, n = self._progress, self._read(self._buffer, "n")
        progress.failed_steps_in_a_row += 1
        if progress.failed_steps_in_a_row >= _FAILURES_BEFORE_RETREAT:
            self._step_began = self._last_measured_step
        buffer = self._step_began.copy()
        buffer[self._places["n"]] = n + (n > 0)
        self._buffer = self._machine.ask_again(buffer)
        progress.turn, progress.answered = self._machine.first_of_step if n else 0, 0

    def _record(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        header = {
            "kind": _KIND,
            "format_version": FORMAT_VERSION,
            "method": describe(self.method, open_optax=False),
            "method_in_full": describe(self.method),
            "optax_version": importlib.metadata.version("optax"),
            "progress": dataclasses.asdict(self._progress),
            "layout": spell_layout(self._machine.layout),
        }
        arrays = dict(vars(self._machine.box))
        for moment, buffer in zip(_MOMENTS, (self._buffer, self._step_began, self._last_measured_step), strict=True):
            arrays |= storage.within(moment, self._machine.unpack(buffer))
        return header, arrays

    def _resume(self, header: dict[str, Any], arrays: dict[str, np.ndarray], method: Any, layout: Layout) -> None:
        self._build(method, Box(arrays["low"], arrays["high"], arrays["scale"]), layout)
        self._progress = _Progress(**header["progress"])
        try:
            if header["format_version"] == 1:
                arrays = migration.from_format_1(arrays, self._machine)
            buffers = [self._machine.pack(storage.under(moment, arrays)) for moment in _MOMENTS]
        except ValueError as error:
            raise storage.CheckpointError(
                "The saved state is of another method or shape than the one given."
            ) from error
        self._buffer, self._step_began, self._last_measured_step = buffers

    def __getstate__(self) -> tuple[Any, ...]:
        return *self._record(), self.method, self._machine.layout.unravel(np.zeros(self._size))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        header, arrays, method, like = state
        self._resume(header, arrays, method, Layout.of(like))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save at any point, even between `ask` and `tell`. The file is replaced whole or not at all."""
        storage.write(Path(path).expanduser(), *self._record())

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, method: MeasuringMethod | None = None, like: PyTree = None
    ) -> "Optimizer":
        """Go on exactly as if unbroken. A file holds no code, so give the same `method` again, unless it was the
        default; and give x0 as `like` if it had node types of your own."""
        header, arrays = storage.read(Path(path).expanduser(), _KIND, FORMAT_VERSION)
        method = AdaptiveSPSA() if method is None else method
        # The text of an Optax optimizer's settings can be compared only under the version that wrote it.
        in_full = header.get("optax_version") == importlib.metadata.version("optax")
        saved, given = header["method_in_full" if in_full else "method"], describe(method, open_optax=in_full)
        if saved != given:
            raise storage.CheckpointError(f"{path} was saved with method={saved}, not {given}.")
        optimizer = cls.__new__(cls)
        optimizer._resume(header, arrays, method, read_layout(header["layout"], like))
        return optimizer


def _by_coordinate(bounds: Any, start: PyTree) -> Any:
    """A dict of bounds has the keys of the start, each with the bounds of all its coordinates."""
    if not isinstance(bounds, dict):
        return bounds
    if not isinstance(start, dict) or bounds.keys() != start.keys():
        raise ValueError(f"A dict of bounds needs the keys of x0, but it has {list(bounds)}.")
    parts = [limits(_by_coordinate(bounds[key], start[key]), Layout.of(start[key]).size) for key in sorted(start)]
    return np.hstack(parts).T


def as_value(y: Any) -> float:
    if isinstance(y, float):
        return y
    array = np.asarray(y)
    if array.size != 1 or array.dtype.kind not in "fiub":
        raise TypeError(f"A measurement must be one real number, but it is {y!r}.")
    return float(array.item())
