"""What an objective may return."""

import math
from typing import Any

import numpy as np


def as_value(y: Any) -> float:
    """Any one real number that `float` takes, such as a Decimal or a tensor. A masked one is a failed measurement."""
    if type(y) is float:
        return y
    if isinstance(y, np.ma.MaskedArray) and y.size == 1 and np.ma.is_masked(y):
        return math.nan
    try:
        if isinstance(y, list | tuple) or (hasattr(y, "shape") and not hasattr(y, "item")):
            y = np.asarray(y)
        number = y.item() if hasattr(y, "item") else y
        if isinstance(number, str | bytes | bytearray):
            raise TypeError
        return float(number)
    except OverflowError:
        return math.inf
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"A measurement must be one real number, but it is {y!r}.") from None
