"""Arithmetic on indices, as C expressions."""

import math
from collections.abc import Sequence

Shape = Sequence[int]


def coordinates(index: str, shape: Shape) -> list[str]:
    """The place along each axis of the number at a flat index."""
    places = []
    for axis, length in enumerate(shape):
        stride = max(math.prod(shape[axis + 1 :]), 1)
        place = f"({index})" if stride == 1 else f"({index}) / {stride}"
        is_outermost = math.prod(shape[:axis]) == 1
        if length <= 1:
            place = "0"
        elif not is_outermost:
            place = f"{place} % {length}"
        places.append(place)
    return places


def flat_index(places: Sequence[str], shape: Shape) -> str:
    """The flat index of the number at these places."""
    terms = []
    for axis, (place, length) in enumerate(zip(places, shape, strict=True)):
        stride = math.prod(shape[axis + 1 :])
        if length > 1:
            terms.append(f"({place})" if stride == 1 else f"({place}) * {stride}")
    return " + ".join(terms) or "0"


def with_place(places: Sequence[str], axis: int, place: str) -> list[str]:
    """The places, with one of them replaced."""
    return [*places[:axis], place, *places[axis + 1 :]]
