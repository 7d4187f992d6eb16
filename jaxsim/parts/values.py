"""Recognising, checking and converting the numbers and arrays that users give."""

from typing import Any

import jax
import numpy as np


def is_number(value: Any) -> bool:
    """Whether this is a Python or NumPy number, or an array of NumPy or JAX."""
    return isinstance(value, int | float | np.number | np.bool_ | np.ndarray | jax.Array)


def is_table(value: Any) -> bool:
    """Whether this is an array of another library, such as a DataArray, a DataFrame or a Series."""
    return hasattr(value, "__array__") and not is_number(value) and not isinstance(value, type | np.generic)


def is_finite_matrix(array: np.ndarray) -> bool:
    """Whether it has two axes, at least one entry, and no NaN or infinity."""
    return bool(array.ndim == 2 and array.size and np.isfinite(array).all())


def is_square_matrix(array: np.ndarray) -> bool:
    """Like `is_finite_matrix`, with as many rows as columns."""
    return is_finite_matrix(array) and array.shape[0] == array.shape[1]


def whole(name: str, value: Any, least: int, most: int) -> int:
    """The argument of this name as an integer. It may be written as a float, such as 1e6."""
    is_one_number = is_number(value) and not isinstance(value, bool) and np.ndim(value) == 0
    if not (is_one_number and least <= value <= most and value % 1 == 0):
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, but it is {value!r}.")
    return int(value)


def own_view(leaf: Any) -> Any:
    """NumPy data as a new plain array object, for which JAX cannot hold a rounded or outdated copy."""
    return leaf if isinstance(leaf, jax.Array | jax.core.Tracer) else np.asarray(leaf).view()


def refuse_masks(name: str, tree: Any) -> None:
    """JAX would drop a mask, and compute with whatever lies under it."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf):
            raise ValueError(f"{name} has masked entries. Fill them with .filled(value), or leave them out.")


def lists_as_arrays(tree: Any) -> Any:
    """Turn each (nested) list of numbers into one array. Lists of arrays stay pytrees, and models stay as they are."""

    def is_leaf(node: Any) -> bool:
        return _is_list_of_numbers(node) or callable(node)

    def convert(leaf: Any) -> Any:
        return np.array(leaf) if _is_list_of_numbers(leaf) else leaf

    return jax.tree.map(convert, tree, is_leaf=is_leaf)


def _is_list_of_numbers(value: Any) -> bool:
    if not isinstance(value, list | range) or len(value) == 0:
        return False
    return all(isinstance(item, int | float | np.number) or _is_list_of_numbers(item) for item in value)


def distinct(numbers: np.ndarray) -> np.ndarray:
    """`np.unique`, which hashes, and so takes far longer on numbers that are mostly in order."""
    if np.all(numbers[1:] > numbers[:-1]):
        return numbers
    in_order = np.sort(numbers, kind="stable")
    return in_order[np.append(True, in_order[1:] > in_order[:-1])]
