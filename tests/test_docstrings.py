"""Every public name is documented in full, and every example in a docstring runs as it is written."""

import doctest
import enum
import importlib
import inspect
from pathlib import Path

import griffe
import matplotlib.pyplot as plt
import pytest

import jaxsim as js

ROOT = Path(js.__file__).parents[1]
PACKAGES = [js, js.theory, js.stats, js.plots, js.studies]
WITH_EXAMPLES = [path for path in sorted(ROOT.glob("jaxsim/**/*.py")) if ">>>" in path.read_text(encoding="utf-8")]


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "jaxsim"


def public_names():
    """The public functions and classes, by the names that a user writes."""
    found = {}
    for package in PACKAGES:
        for name in package.__all__:
            thing = getattr(package, name)
            if inspect.isclass(thing) or inspect.isroutine(thing):
                found[f"{package.__name__}.{name}".removeprefix("jaxsim.")] = thing
    return found


def public_members(cls):
    """A class's methods and properties, inherited ones too. An override is left to the class that declares it."""
    declared = {}
    for owner in filter(is_ours, reversed(cls.__mro__)):
        fields = getattr(owner, "__dataclass_fields__", ())
        for name, member in vars(owner).items():
            is_code = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod | property)
            if is_code and not name.startswith("_") and name not in fields:
                declared.setdefault(name, owner)
    return {f"{owner.__name__}.{name}": getattr(owner, name) for name, owner in declared.items()}


NAMES = public_names()
MEMBERS = {
    name: member for cls in filter(inspect.isclass, NAMES.values()) for name, member in public_members(cls).items()
}
DOCUMENTED = NAMES | MEMBERS


def own_docstring(thing):
    return inspect.cleandoc(thing.__doc__ or "")


def sections(thing, kind):
    parsed = griffe.Docstring(own_docstring(thing)).parse("google", warnings=False)
    return [section for section in parsed if section.kind is kind]


def explained_arguments(thing):
    """Those under `Args:`. A class that is only ever returned may list its fields under `Attributes:` instead."""
    found = sections(thing, griffe.DocstringSectionKind.parameters)
    if not found and inspect.isclass(thing) and not issubclass(thing, js.Part):
        found = sections(thing, griffe.DocstringSectionKind.attributes)
    return [entry.name.lstrip("*") for section in found for entry in section.value if entry.description]


def arguments(thing):
    takes_none = inspect.isclass(thing) and issubclass(thing, BaseException | enum.Enum)
    if takes_none or isinstance(thing, property):
        return []
    return [name for name in inspect.signature(thing).parameters if name != "self"]


def returns_something(thing):
    return inspect.isroutine(thing) and inspect.signature(thing).return_annotation not in (None, "None")


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_docstring_explains_the_arguments_and_the_result(name):
    thing = DOCUMENTED[name]
    assert own_docstring(thing), "It has no docstring."
    assert sorted(explained_arguments(thing)) == sorted(arguments(thing))
    if returns_something(thing):
        assert sections(thing, griffe.DocstringSectionKind.returns), "It has no `Returns:`."


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_has_an_example(name):
    assert doctest.DocTestParser().get_examples(own_docstring(NAMES[name]))


@pytest.mark.slow
@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: "/".join(path.relative_to(ROOT).parts[1:]))
def test_the_examples_run_with_their_own_imports(path, tmp_path, monkeypatch):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    module = importlib.import_module(name)
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(module, globs={"__name__": "example"})
    plt.close("all")
    assert outcome.attempted and not outcome.failed
