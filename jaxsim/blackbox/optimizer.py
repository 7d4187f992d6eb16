"""Ask and tell."""

import os
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from jaxsim import storage
from jaxsim.blackbox import saving, unpickling
from jaxsim.blackbox.box import Box, guessed_scale
from jaxsim.blackbox.course import Course, Progress, Ticket
from jaxsim.blackbox.machine import machine_for
from jaxsim.blackbox.space import Space
from jaxsim.blackbox.values import as_value
from jaxsim.methods.adaptive.method import AdaptiveSPSA
from jaxsim.methods.base import State
from jaxsim.methods.measuring import MeasuringMethod
from jaxsim.parts import streams
from jaxsim.parts.base import PyTree
from jaxsim.parts.values import whole

_MOST_POINTS_AT_ONCE = 1_000_000
_SAME_POINT = 1e-5
"""A point that comes back may have been rounded by this share of its size, as in a file or in float32."""


class Optimizer:
    """An optimizer for measurements made elsewhere: `ask` for points, measure them, and `tell` the values.

    Use it where `minimize` cannot call the objective, as in a laboratory or through a queue of jobs. Several points
    may be out at once, their values may come in any order, and some may never come. Unlike `minimize`, it does not
    check its answer against the start.

    Args:
        x0: The start: a number, an array, a pandas Series or a pytree. Points come in the same form.
        method: `AdaptiveSPSA()` by default, or any method that only measures.
        bounds: A SciPy `Bounds`, or (low, high) for all coordinates or for each, with None for no bound. If `x0` has
            keys or labels, they may be a dict with some of those.
        scale: The size of a meaningful change, for all coordinates, for each, or by key. The method works on x/scale.
        seed: It fixes every draw. The method draws as run 0 of `simulate` does with this seed.

    Raises:
        ValueError: If `x0` is outside the bounds, or the bounds or scales do not fit it.
        TypeError: If the method needs more than values, such as a gradient.

    Example:
        >>> import jaxsim as js
        >>> optimizer = js.Optimizer([0.0, 0.0])
        >>> for _ in range(200):
        ...     x = optimizer.ask()
        ...     optimizer.tell((x[0] - 2) ** 2 + (x[1] - 3) ** 2)
        >>> optimizer.x.round(3).tolist()
        [2.0, 3.0]
    """

    def __init__(
        self, x0: PyTree, *, method: MeasuringMethod | None = None, bounds: Any = None, scale: Any = None, seed: int = 0
    ) -> None:
        self.method = AdaptiveSPSA() if method is None else method
        self.space = Space.of(x0)
        start = self.space.flat(x0)
        machine = machine_for(self.method, self._box(start, bounds, scale), self.space.layout)
        (word,) = streams.run_words(seed, np.zeros(1))
        head = machine.first_buffer(start, int(word))
        progress = Progress(next_step=machine.read(head, "n"))
        self.course = Course(machine=machine, head=head, last_measured=head, progress=progress)

    def _box(self, start: np.ndarray, bounds: Any, scale: Any) -> Box:
        low, high = self.space.limits(bounds)
        given_scale = self.space.scales(scale)
        if (outside := np.flatnonzero((start < low) | (start > high))).size:
            i = outside[0]
            raise ValueError(f"x0[{i}] = {start[i]} is outside its bounds, {low[i]} to {high[i]}.")
        # Other methods' step sizes and gains are meant in the user's own units.
        guess = guessed_scale(start, low, high) if isinstance(self.method, AdaptiveSPSA) else 1
        return Box(low, high, scale=np.where(np.isnan(given_scale), guess, given_scale))

    @property
    def x(self) -> PyTree:
        """The method's current answer. It is always finite and within the bounds."""
        return self.space.point(self.course.answer)

    @property
    def state(self) -> State:
        """The method's own state, with all that it has learned. It is in the method's scaled coordinates."""
        return self.course.machine.read_state(self.course.newest)

    @property
    def evaluations(self) -> int:
        """How many values have been told."""
        return self.course.progress.evaluations

    @property
    def failures(self) -> int:
        """How many values were NaN or infinite."""
        return self.course.progress.failures

    @property
    def steps(self) -> int:
        """How many steps are complete, as `simulate` counts them."""
        return self.course.ended * self.course.machine.steps_per_update + self.course.progress.earlier_steps

    @property
    def diverged(self) -> bool:
        """Whether the method has overflowed. `ask` then raises `Finished`."""
        return self.course.progress.diverged

    @property
    def pending(self) -> PyTree | None:
        """The oldest point that awaits its value, if there is one."""
        return self.space.point(self.course.point(self.course.out[0])) if self.course.out else None

    @property
    def all_pending(self) -> list[PyTree]:
        """Every point that awaits its value, oldest first."""
        return [self.space.point(self.course.point(ticket)) for ticket in self.course.out]

    @property
    def common_seed(self) -> int:
        """A seed for the point last asked for. Points whose values the method compares get the same."""
        return self.course.machine.seed(self.course.out[-1].step.buffer if self.course.out else self.course.newest)

    def common_seed_of(self, x: PyTree) -> int:
        """A seed for the noise at a point. Points whose values the method compares get the same.

        A simulation that draws from this seed has common random numbers, so much of its noise cancels.

        Args:
            x: A point that awaits its value.

        Returns:
            An integer from 0 to 2³¹ − 1.

        Raises:
            ValueError: If the point awaits no value.

        Example:
            >>> import jaxsim as js
            >>> optimizer = js.Optimizer([0.0, 0.0])
            >>> first, second = optimizer.ask(2)
            >>> optimizer.common_seed_of(first) == optimizer.common_seed_of(second)
            True
        """
        ticket = self._find(x)
        return self.course.machine.seed(ticket.step.buffer if isinstance(ticket, Ticket) else self.course.newest)

    def ask(self, n: int | None = None) -> PyTree:
        """The next point to measure, or the next n.

        Args:
            n: How many points to hand out. With it, `ask` may be called while other points are out. It says that n
                workers are free, so a point that never comes back is given up in time.

        Returns:
            A new point. With n, an array of n rows if `x0` was an array, and otherwise a list.

        Raises:
            RuntimeError: If it is called without n while a point is out.
            Finished: If the method has diverged, or asks for no more measurements.

        Example:
            >>> import jaxsim as js
            >>> optimizer = js.Optimizer([0.0, 0.0])
            >>> optimizer.ask().shape, optimizer.ask(5).shape
            ((2,), (5, 2))
        """
        course = self.course
        if n is None:
            if course.out:
                raise RuntimeError(
                    "ask() was called twice. tell() the value at optimizer.pending, or NaN if there is none. "
                    "To have several points out at once, use ask(n)."
                )
            (ticket,) = course.hand_out(1)
            return self.space.point(course.point(ticket))
        tickets = course.hand_out(whole("n", n, 1, _MOST_POINTS_AT_ONCE))
        rows = np.array([course.point(ticket) for ticket in tickets])
        return self.space.point(rows) if self.space.is_array else list(map(self.space.point, rows))

    def tell(self, y: Any, x: PyTree = None) -> None:
        """Give the value at a point, or the values at several.

        Args:
            y: One value, or a sequence of them. NaN or infinity says that a measurement failed.
            x: The point or points, as `ask` gave them. Without it, `y` is for all that are out, in their order.

        Raises:
            RuntimeError: If no point is out.
            ValueError: If a point awaits no value, or there are not as many values as points.
            TypeError: If a value is not one real number.

        Example:
            >>> import jaxsim as js
            >>> optimizer = js.Optimizer([1.0, 2.0])
            >>> points = optimizer.ask(3)
            >>> optimizer.tell(5.25, points[2])
            >>> optimizer.tell([5.0, float("nan")], points[:2])
            >>> optimizer.evaluations, optimizer.failures
            (3, 1)
        """
        course = self.course
        if x is None and not course.out:
            raise RuntimeError("tell() needs a point to belong to. Call ask() first.")
        is_sequence = isinstance(y, list | tuple) or getattr(y, "ndim", 0) > 0
        may_be_many = x is not None or len(course.out) > 1
        is_many = is_sequence and len(y) != 1 and may_be_many
        values = list(map(as_value, y)) if is_many else [as_value(y)]
        if x is None:
            points = list(course.out)
        elif is_many:
            points = list(x)
        else:
            points = [x]
        if len(points) != len(values):
            raise ValueError(f"There are {len(values)} values for {len(points)} points. Use tell(y, x) to pair them.")
        for value, point in zip(values, points, strict=True):
            ticket = point if x is None else self._find(point)
            if isinstance(ticket, Ticket):
                course.take_back(ticket, value)
            else:
                course.take_late(ticket, value)

    def _find(self, x: PyTree) -> Ticket | int:
        """The ticket of the nearest point that is out, or the place of one that was given up."""
        course, flat = self.course, self.space.flat(x)
        rows = np.array([*map(course.point, course.out), *course.lost])
        if rows.size and rows.shape[1] == flat.size:
            size = np.maximum(abs(flat), course.machine.box.scale)
            distances = (abs(rows - flat) / size).max(1)
            if distances[nearest := int(distances.argmin())] <= _SAME_POINT:
                return course.out[nearest] if nearest < len(course.out) else nearest - len(course.out)
        raise ValueError(f"x = {x!r} awaits no value. Give each point back once, as ask() gave it.")

    def __getstate__(self) -> tuple[Any, ...]:
        # Optax's optimizers and schedules are closures, which plain pickle refuses.
        return *saving.spell(self.method, self.space, self.course), cloudpickle.dumps((self.method, self.x))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        header, arrays, *rest = state
        if header["format_version"] == 1:
            self.method, like = rest
            if type(self.method) is AdaptiveSPSA:  # It had no other fields then, and a saved file must name them all.
                self.method = AdaptiveSPSA(radius=self.method.radius)
        else:
            self.method, like = unpickling.loads(*rest)
        self.space = Space.of(like)
        self.course = saving.read_course(header, arrays, self.method, self.space.layout)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save at any point, even between `ask` and `tell`. The file is replaced whole or not at all.

        Args:
            path: The file to write, in NumPy's `.npz` format.

        Example:
            >>> import pathlib, tempfile
            >>> import jaxsim as js
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     path = pathlib.Path(folder, "state.npz")
            ...     js.Optimizer([1.0, 2.0]).save(path)
            ...     path.exists()
            True
        """
        storage.write(Path(path).expanduser(), *saving.spell(self.method, self.space, self.course))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, method: MeasuringMethod | None = None, like: PyTree = None
    ) -> "Optimizer":
        """Open a saved optimizer, to go on as if unbroken.

        Args:
            path: A file from `save`, or a checkpoint of `minimize`.
            method: A file holds no code, so give the same method again, unless it was the default.
            like: `x0`, if it had node types of your own.

        Returns:
            The optimizer, with the same points awaiting their values.

        Raises:
            CheckpointError: If the file is no saved optimizer, or was saved with another method.

        Example:
            >>> import tempfile
            >>> import jaxsim as js
            >>> optimizer = js.Optimizer([1.0, 2.0])
            >>> point = optimizer.ask()
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     optimizer.save(f"{folder}/state.npz")
            ...     js.Optimizer.load(f"{folder}/state.npz").pending.tolist()
            [1.0, 2.0]
        """
        optimizer = cls.__new__(cls)
        optimizer.method = AdaptiveSPSA() if method is None else method
        header, arrays = saving.read(Path(path).expanduser(), optimizer.method)
        optimizer.space = saving.read_space(header, like)
        optimizer.course = saving.read_course(header, arrays, optimizer.method, optimizer.space.layout)
        return optimizer
