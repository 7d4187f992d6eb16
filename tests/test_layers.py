import ast
from pathlib import Path

import jaxsim

FLOORS = [
    {"selection"},
    {"parts", "storage", "stats", "host"},
    {"tracing"},
    {"objectives", "compiler"},
    {"methods", "kernels"},
    {"run"},
    {"backends"},
    {"engine", "blackbox", "plots"},
    {"theory"},
    {"studies"},
    {"benchmarking"},
    {"cli"},
    {"__main__"},
]
ROOT = Path(jaxsim.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_floor_imports_only_from_those_below():
    floor = {name: height for height, names in enumerate(FLOORS) for name in names}
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for name in imports(path):
            assert "._" not in name or name.startswith("jaxsim.studies."), (path, name)
            if name.startswith("jaxsim.") and (other := name.split(".")[1]) != own:
                assert floor[other] < floor[own], (path, name)
            if own == "run":
                assert not name.startswith("jaxsim.compiler"), (path, name)
            if own in ("run", "backends", "engine") and name.startswith("jaxsim.methods"):
                assert name.startswith(("jaxsim.methods.base.", "jaxsim.methods.measuring.")), (path, name)
