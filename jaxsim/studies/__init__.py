"""One module for each command that tests a claim. Shared code is in modules whose names begin with an underscore."""

import ast
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxsim.studies._frame import Study

__all__ = ["catalogue", "run"]


def catalogue() -> dict[str, str]:
    """The studies' names and summaries. They are read, not imported, so that `jaxsim --help` need not load JAX."""
    paths = sorted(Path(__file__).parent.glob("[!_]*.py"))
    docs = [ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) or "" for path in paths]
    return {path.stem.replace("_", "-"): doc.partition("\n")[0] for path, doc in zip(paths, docs, strict=True)}


def run(
    name: str, *, full: bool = False, seed: int = 0, checkpoint: Path | str | None = None, **options: Any
) -> "Study":
    """Run a study, with the options of its command. The result prints as its tables; `save` writes its files."""
    from jaxsim.studies._frame import Study

    if name not in catalogue():
        raise ValueError(f"There is no study named {name!r}. There are: {', '.join(catalogue())}.")
    return Study(name, full, seed, None if checkpoint is None else Path(checkpoint).expanduser()).run(options)
