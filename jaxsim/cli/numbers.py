"""Numbers as people type them. A comma or a point can mean several things, and we never guess which.

A text that could mean more than one thing is refused, with a way to write each meaning. Each function here takes the
`kind` of number that is wanted: `int` or `float`.
"""

import re
from decimal import Decimal, InvalidOperation
from itertools import pairwise
from typing import Any

Reading = list[str]
"""One thing that a list could mean, as a word for each number."""

_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")  # 0,5
_DECIMAL_COMMAS = re.compile(r"[+-]?0,[1-9]\d*(,[+-]?0,[1-9]\d*)+")  # 0,1,0,5
_THOUSANDS_COMMA = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}(\.\d*)?")  # 1,024
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([,.\s']\d{3})+")  # 10.000 and 1,000,000
_THOUSANDS_MARK = re.compile(r"[,.\s']")
_FRACTION = re.compile(r"[+-]?\d+[,.]\d+")
_LEADING_ZEROS = re.compile(r"^0+(?=\d)")  # The end of 1,024 or of 0,05: nobody starts a number so.
_THREE_DIGITS = re.compile(r"\d{3}(\.\d*)?")
_CLEAR_SEPARATOR = re.compile(r"[\s;]+")
_ANY_SEPARATOR = re.compile(r"[\s,;]+")
_MOST_DIGITS = 30


def number(text: str, kind: type) -> Any:
    """One number.

    >>> from jaxsim.cli.numbers import number
    >>> number("5e5", int)
    500000
    """
    text = _plain(text)
    _refuse_separators(text, kind)
    try:
        value = Decimal(text)  # A float would round a large seed.
    except InvalidOperation:
        value = Decimal("NaN")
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

    >>> from jaxsim.cli.numbers import numbers
    >>> numbers("2,8,32", int), numbers("0, 5", float)
    ([2, 8, 32], [0.0, 5.0])
    """
    text = _plain(text)
    inside = text.strip("[](),; ")
    words = _ANY_SEPARATOR.split(inside)
    is_python_list = text.startswith(("[", "(")) and not _CLEAR_SEPARATOR.search(inside)
    other_readings = _readings_of_leading_zeros(words, kind)
    if not other_readings and not is_python_list:
        other_readings = _readings_of_commas(inside, kind)
    if other_readings:
        apart = ", ".join(_LEADING_ZEROS.sub("", word) for word in words)
        raise ValueError(
            f'{text!r} is ambiguous. For {len(words)} numbers write "{apart}", with the spaces. '
            f"Otherwise write {' or '.join(map(_as_argument, other_readings))}."
        )
    return [number(word, kind) for word in words]


def _plain(text: str) -> str:
    """A number that was copied from a paper may have a true minus sign."""
    return text.strip().replace("−", "-")


def _refuse_separators(text: str, kind: type) -> None:
    has_decimal_point = kind is float and text.count(".") == 1
    if _THOUSANDS.fullmatch(text) and not has_decimal_point:
        whole = _THOUSANDS_MARK.sub("", text)
        if _FRACTION.fullmatch(text):
            fraction = float(text.replace(",", "."))
            raise ValueError(f"{text!r} is ambiguous. Write {whole} or {fraction:g}.")
        raise ValueError(f"{text!r} has separators. Write {whole}.")
    if _DECIMAL_COMMA.fullmatch(text):
        raise ValueError(f"{text!r} is not one number. A fraction takes a point, as in {text.replace(',', '.')}.")


def _as_argument(reading: Reading) -> str:
    """As it would be typed in a shell."""
    if len(reading) == 1:
        return reading[0]
    return '"' + ", ".join(reading) + '"'


def _readings_of_leading_zeros(words: list[str], kind: type) -> list[Reading]:
    """What the words say if each that starts with a needless zero is the end of the one before."""
    if not any(_LEADING_ZEROS.match(word) for word in words[1:]):
        return []
    if len(words) == 2 and (readings := _readings_of_commas(",".join(words), kind)):
        return readings  # 1,000 could be a thousand, or one with three decimals.
    reading = words[:1]
    for word in words[1:]:
        follows_zero = kind is float and reading[-1].lstrip("+-") == "0"
        continues_last = follows_zero or _LEADING_ZEROS.match(word)
        is_thousands = kind is int or (_THREE_DIGITS.fullmatch(word) and not follows_zero)
        if not continues_last:
            reading.append(word)
        elif is_thousands:
            reading[-1] += word
        else:
            reading[-1] += f".{word}"
    return [reading]


def _readings_of_commas(text: str, kind: type) -> list[Reading]:
    """What else the text says if a comma between two digits is a decimal comma, or marks thousands."""
    pieces = [piece.strip(",") for piece in _CLEAR_SEPARATOR.split(text)]
    readings = []
    if kind is float:
        readings.append(_split_at_commas([_with_decimal_points(piece) for piece in pieces]))
    readings.append(_split_at_commas([_without_thousands_marks(piece, kind) for piece in pieces]))
    return [reading for reading in readings if reading != _split_at_commas(pieces)]


def _split_at_commas(pieces: list[str]) -> Reading:
    return [word for piece in pieces for word in piece.split(",") if word]


def _with_decimal_points(piece: str) -> str:
    if _DECIMAL_COMMA.fullmatch(piece) or _DECIMAL_COMMAS.fullmatch(piece):
        return re.sub(r"(\d+),(\d+)", r"\1.\2", piece)
    return piece


def _without_thousands_marks(piece: str, kind: type) -> str:
    if _THOUSANDS_COMMA.fullmatch(piece):
        return piece.replace(",", "")
    if kind is int and _are_sizes_out_of_order(piece.split(",")):
        return re.sub(r"\b(\d{1,2}),(\d{3})\b", r"\1\2", piece)
    return piece


def _are_sizes_out_of_order(words: list[str]) -> bool:
    """Sizes are listed in order, so 32,128,512 is three of them. In 16,1,500 the order breaks."""
    if not all(word.isdecimal() for word in words):
        return False
    changes = [int(later) - int(earlier) for earlier, later in pairwise(words)]
    return any(change > 0 for change in changes) and any(change < 0 for change in changes)
