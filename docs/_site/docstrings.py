"""Fits our classes and docstrings to Griffe, which reads the source for the API reference."""

import inspect
import pkgutil
import re
from typing import Any

import griffe

# From a prompt to the next blank line that no prompt follows.
_DOCTEST = re.compile(r"^(?P<indent> *)>>> .*(?:\n.+|\n\n *>>> .*)*", re.MULTILINE)


class Docstrings(griffe.Extension):
    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        """A part or a named tuple gets its constructor when its class is made, so take that from the class itself."""
        if "__init__" in cls.members or not cls.path.startswith("jaxsim."):
            return
        actual = pkgutil.resolve_name(cls.path)
        if hasattr(actual, "__dataclass_fields__") or hasattr(actual, "_fields"):
            parameters = map(_described, inspect.signature(actual).parameters.values())
            cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters)))

    def on_object(self, *, obj: griffe.Object, **_: Any) -> None:
        """Fence each doctest, which Markdown would read as a quotation."""
        if obj.docstring:
            obj.docstring.value = _DOCTEST.sub(r"\g<indent>```pycon\n\g<0>\n\g<indent>```", obj.docstring.value)


def _described(parameter: inspect.Parameter) -> griffe.Parameter:
    kind = griffe.ParameterKind(parameter.kind.description)
    if parameter.default is parameter.empty:
        return griffe.Parameter(parameter.name, kind=kind)
    # The repr of a function holds its address.
    default = getattr(parameter.default, "__name__", None) or repr(parameter.default)
    return griffe.Parameter(parameter.name, kind=kind, default=default)
