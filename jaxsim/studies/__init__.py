"""Studies: simulations that test a claim, and give it a verdict. Each is also a command, such as `jaxsim variance`."""

# Each study is a module. Shared code is in the modules whose names begin with an underscore.

import ast
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxsim.studies._frame import Study

__all__ = ["Study", "catalogue", "run"]


def __getattr__(name: str) -> Any:
    """`Study` loads JAX, so it is imported at its first use."""
    if name == "Study":
        from jaxsim.studies._frame import Study

        return Study
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def catalogue() -> dict[str, str]:
    """The studies that there are.

    Returns:
        By name, a line on what each one measures.

    Example:
        >>> import jaxsim as js
        >>> js.studies.catalogue()["bias"]
        'How far θ* lies from the optimum, against the gain ε•.'
    """
    summaries = {}
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        # The file is read, not imported, so that `jaxsim --help` need not load JAX.
        docstring = ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) or ""
        summaries[path.stem.replace("_", "-")] = docstring.partition("\n")[0]
    return summaries


def run(
    name: str, *, full: bool = False, seed: int = 0, checkpoint: Path | str | None = None, **options: Any
) -> "Study":
    """Run a study, as its command does.

    Args:
        name: One of `catalogue()`.
        full: Whether the options default to their full size, which takes minutes.
        seed: The seed of its simulations.
        checkpoint: A folder to save to as the study goes. The same call resumes from it.
        **options: Those that `jaxsim NAME --help` lists, such as `runs` and `steps`.

    Returns:
        The `Study`. It prints as its tables, and its `save` writes its files.

    Raises:
        ValueError: If there is no such study or option, or an option's value will not do.

    Example:
        >>> import jaxsim as js
        >>> study = js.studies.run("tracking", runs=8, steps=1_000, step_size=[0.001])
        >>> str(study.verdicts()["The mean iterate lags by v(1 − αλ)/(αλ)"])
        'holds'
    """
    from jaxsim.studies._frame import Study
    from jaxsim.studies._options import module_of, settings_of

    if name not in catalogue():
        raise ValueError(f"There is no study named {name!r}. There are: {', '.join(catalogue())}.")
    folder = None if checkpoint is None else Path(checkpoint).expanduser()
    study = Study(name, full=full, seed=seed, checkpoint=folder, settings=settings_of(name, options, full=full))
    module_of(name).run(study, **study.settings)
    return study
