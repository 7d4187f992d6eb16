"""The options of `jaxsim benchmark`."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxsim.cli.functions import import_value

_RANGE = re.compile(r"f?(\d{1,6})-f?(\d{1,6})")
_GROUP_WITH_COMMA = "severe noise, multimodal"


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _numbers_in(word: str) -> list[Any]:
    """The numbers of "3-5" or "3", or else the word itself."""
    if ends := _RANGE.fullmatch(word):
        if int(ends[1]) > int(ends[2]):
            raise ValueError(f"the range {word} is empty. Put its smaller end first.")
        return list(range(int(ends[1]), int(ends[2]) + 1))
    return [int(word) if word.isdecimal() else word]


def methods(text: str) -> list[Any]:
    """Names, and for each module:name the user's methods by label."""
    entries: list[Any] = []
    for word in _words(text):
        if ":" not in word:
            entries.append(word)
        elif isinstance(own := import_value(word, "method"), Mapping):
            entries.append(own)
        else:
            entries.append({word.rpartition(":")[2]: own})
    return entries


def problems(text: str) -> Any:
    """The user's dict of problems, or a list of COCO's suites, groups and functions."""
    if ":" in text:
        own = import_value(text, "problems")
        return own if isinstance(own, Mapping) else {text.rpartition(":")[2]: own}
    whole_names = [_GROUP_WITH_COMMA] if _GROUP_WITH_COMMA in text else []
    return instances(text.replace(_GROUP_WITH_COMMA, "")) + whole_names


def instances(text: str) -> list[Any]:
    """The numbers in a text such as "1-5,8"."""
    return [number for word in _words(text) for number in _numbers_in(word)]


class Option(NamedTuple):
    kind: Any
    """A type, or one of `READERS`."""
    metavar: str
    default: str
    """For the help only. The defaults are those of `js.benchmark`."""
    help: str


READERS = (methods, problems, instances)
OPTIONS = {
    "methods": Option(
        methods,
        "A,B,…",
        "AdaptiveSPSA,SPSA2,CMA_ES",
        "jaxsim's methods and evosax's strategies by name, and your own as module:name or file.py:name, which holds "
        "a method or a dict of them.",
    ),
    "problems": Option(
        problems,
        "A,B,…",
        "coco",
        "COCO's: coco, exact, noisy, a group, or functions such as 1-5,101. Or your own as module:name or "
        "file.py:name, which holds a dict of (objective, start) or (objective, start, best).",
    ),
    "budget": Option(int, "INTEGER", "2500", "Evaluations in a run."),
    "runs": Option(int, "INTEGER", "32", "Runs of each method on each problem."),
    "dimension": Option(int, "INTEGER", "5", "Of COCO's problems."),
    "instances": Option(instances, "A,B,…", "1", "Of each of COCO's functions, such as 1-15."),
    "tolerances": Option(
        list[float], "A,B,…", "1e-1,1e-3,1e-5,1e-7", "A run is solved when this share of its first gap is left."
    ),
    "scale": Option(float, "NUMBER", "2 for COCO, else 1", "A typical distance to go, for methods given by name."),
}
