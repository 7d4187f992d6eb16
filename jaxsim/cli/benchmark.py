"""The options of `jaxsim benchmark`."""

import re
from collections.abc import Mapping
from typing import Any

from jaxsim.cli.functions import import_value
from jaxsim.cli.options import INTEGER, LIST_PLACEHOLDER, NUMBER, Option, Reader, list_of

_RANGE = re.compile(r"f?(?P<first>\d{1,6})-f?(?P<last>\d{1,6})")  # 1-5 and f1-f5
_GROUP_WITH_COMMA = "severe noise, multimodal"


def read_methods(text: str) -> list[Any]:
    """Names, and for each module:name the user's methods by label."""
    return [_imported_by_label(word, "method") if ":" in word else word for word in _words(text)]


def read_problems(text: str) -> Any:
    """The user's dict of problems, or a list of COCO's suites, groups and functions."""
    if ":" in text:
        return _imported_by_label(text, "problems")
    entries = read_ranges(text.replace(_GROUP_WITH_COMMA, ""))
    if _GROUP_WITH_COMMA in text:
        entries.append(_GROUP_WITH_COMMA)
    return entries


def read_ranges(text: str) -> list[Any]:
    """The numbers in a text such as "1-5,8". Any other word stays as it is."""
    entries: list[Any] = []
    for word in _words(text):
        if ends := _RANGE.fullmatch(word):
            first, last = int(ends["first"]), int(ends["last"])
            if first > last:
                raise ValueError(f"the range {word} is empty. Put its smaller end first.")
            entries += range(first, last + 1)
        elif word.isdecimal():
            entries.append(int(word))
        else:
            entries.append(word)
    return entries


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _imported_by_label(text: str, kind: str) -> Mapping[Any, Any]:
    """The dict that module:name holds. A single value is labelled by its name."""
    value = import_value(text, kind)
    if isinstance(value, Mapping):
        return value
    name = text.rpartition(":")[2]
    return {name: value}


OPTIONS = {
    "methods": Option(
        Reader(read_methods, LIST_PLACEHOLDER),
        default="AdaptiveSPSA,SPSA2,CMA_ES",
        help="jaxsim's methods and evosax's strategies by name, and your own as module:name or file.py:name, which "
        "holds a method or a dict of them.",
    ),
    "problems": Option(
        Reader(read_problems, LIST_PLACEHOLDER),
        default="coco",
        help="COCO's: coco, exact, noisy, a group, or functions such as 1-5,101. Or your own as module:name or "
        "file.py:name, which holds a dict of (objective, start) or (objective, start, best).",
    ),
    "budget": Option(INTEGER, default="2500", help="Evaluations in a run."),
    "runs": Option(INTEGER, default="32", help="Runs of each method on each problem."),
    "dimension": Option(INTEGER, default="5", help="Of COCO's problems."),
    "instances": Option(
        Reader(read_ranges, LIST_PLACEHOLDER), default="1", help="Of each of COCO's functions, such as 1-15."
    ),
    "tolerances": Option(
        list_of(float), default="1e-1,1e-3,1e-5,1e-7", help="A run is solved when this share of its first gap is left."
    ),
    "scale": Option(NUMBER, default="2 for COCO, else 1", help="A typical distance to go, for methods given by name."),
}
