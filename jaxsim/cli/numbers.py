"""Numbers as people type them. A comma or a point can mean several things, and we never guess which."""

import re
from decimal import Decimal, InvalidOperation
from itertools import pairwise
from typing import Any

_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")  # 0,5
_DECIMAL_COMMAS = re.compile(r"[+-]?0,[1-9]\d*(,[+-]?0,[1-9]\d*)+")  # 0,1,0,5
_THOUSANDS_COMMA = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}(\.\d*)?")  # 1,024
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([,.\s']\d{3})+")  # 10.000 and 1,000,000
_LEADING_ZERO = re.compile(r"0\d")  # The end of 1,024 or of 0,05: nobody starts a number so.
_THREE_DIGITS = re.compile(r"\d{3}(\.\d*)?")
_MOST_DIGITS = 30


def number(text: str, kind: type) -> Any:
    """One number.

    Args:
        text: What was typed.
        kind: `int` or `float`.

    Returns:
        The number, of that kind.

    >>> number("5e5", int)
    500000
    """
    text = text.strip().replace("−", "-")
    is_fraction = kind is float and text.count(".") == 1
    if _THOUSANDS.fullmatch(text) and not is_fraction:
        meanings = [re.sub(r"[,.\s']", "", text)]
        if re.fullmatch(r"[+-]?\d+[,.]\d+", text):
            meanings.append(f"{float(text.replace(',', '.')):g}")
        problem = "is ambiguous" if len(meanings) > 1 else "has separators"
        raise ValueError(f"{text!r} {problem}. Write {' or '.join(meanings)}.")
    if _DECIMAL_COMMA.fullmatch(text):
        raise ValueError(f"{text!r} is not one number. A fraction takes a point, as in {text.replace(',', '.')}.")
    try:
        value = Decimal(text)  # A float would round a large seed.
    except InvalidOperation:
        raise ValueError(f"{text!r} is not a number.") from None
    if value.is_nan():
        raise ValueError(f"{text!r} is not a number.")
    is_whole = value.is_finite() and value == value.to_integral_value()
    if kind is int and not is_whole:
        raise ValueError(f"{text!r} is not a whole number.")
    if kind is int and value.adjusted() > _MOST_DIGITS:
        raise ValueError(f"{text!r} is too large.")
    return kind(value)


def numbers(text: str, kind: type) -> list[Any]:
    """A list of numbers, set apart by commas, semicolons or spaces, and perhaps in brackets.

    Args:
        text: What was typed.
        kind: `int` or `float`.

    Returns:
        The numbers, of that kind.

    >>> numbers("2,8,32", int), numbers("0, 5", float)
    ([2, 8, 32], [0.0, 5.0])
    """
    text = text.strip().replace("−", "-")
    inside = text.strip("[](),; ")
    words = re.split(r"[\s,;]+", inside)
    readings = _readings_of_leading_zeros(words, kind)
    is_list_literal = text.startswith(("[", "(")) and not re.search(r"[\s;]", inside)
    if not readings and not is_list_literal:
        readings = _readings_of_commas(inside, kind)
    if readings:
        apart = ", ".join(re.sub(r"^0+(?=\d)", "", word) for word in words)
        raise ValueError(
            f'{text!r} is ambiguous. For {len(words)} numbers write "{apart}", with the spaces. '
            f"Otherwise write {' or '.join(map(_quoted, readings))}."
        )
    return [number(word, kind) for word in words]


def _quoted(words: list[str]) -> str:
    return words[0] if len(words) == 1 else f'"{", ".join(words)}"'


def _readings_of_leading_zeros(words: list[str], kind: type) -> list[list[str]]:
    """What the words say if each that starts with a needless zero is the end of the one before."""
    if not any(_LEADING_ZERO.match(word) for word in words[1:]):
        return []
    joined = words[:1]
    for word in words[1:]:
        follows_zero = kind is float and joined[-1].lstrip("+-") == "0"
        if not (_LEADING_ZERO.match(word) or follows_zero):
            joined.append(word)
        elif kind is int or (_THREE_DIGITS.fullmatch(word) and not follows_zero):
            joined[-1] += word
        else:
            joined[-1] += f".{word}"
    is_lone_pair = len(words) == 2 and _readings_of_commas(",".join(words), kind)
    return is_lone_pair or [joined]


def _readings_of_commas(text: str, kind: type) -> list[list[str]]:
    """What the text says if a comma between two digits is a decimal comma, or marks thousands."""
    pieces = [piece.strip(",") for piece in re.split(r"[\s;]+", text)]
    as_typed = _split(pieces)
    with_thousands = _split([_without_thousands(piece, kind) for piece in pieces])
    with_points = _split([_with_points(piece) for piece in pieces]) if kind is float else as_typed
    return [reading for reading in (with_points, with_thousands) if reading != as_typed]


def _split(pieces: list[str]) -> list[str]:
    return [word for piece in pieces for word in piece.split(",") if word]


def _with_points(piece: str) -> str:
    if _DECIMAL_COMMA.fullmatch(piece) or _DECIMAL_COMMAS.fullmatch(piece):
        return re.sub(r"(\d+),(\d+)", r"\1.\2", piece)
    return piece


def _without_thousands(piece: str, kind: type) -> str:
    if _THOUSANDS_COMMA.fullmatch(piece):
        return piece.replace(",", "")
    words = piece.split(",")
    if kind is not int or not all(word.isdecimal() for word in words):
        return piece
    # Sizes are listed in order, so 32,128,512 is three of them. In 16,1,500 the order breaks.
    rises = {int(later) > int(earlier) for earlier, later in pairwise(words) if later != earlier}
    return re.sub(r"\b(\d{1,2}),(\d{3})\b", r"\1\2", piece) if len(rises) > 1 else piece
