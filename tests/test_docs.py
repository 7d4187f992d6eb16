"""Every example in the docstrings, the manual and the notebooks runs."""

import doctest
import importlib
import os
import re
from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import nbclient
import nbformat
import numpy as np
import pytest

import jaxsim as js

ROOT = Path(__file__).parents[1]
README, MANUAL = ROOT / "README.md", sorted(ROOT.glob("docs/*.md"))
WITH_EXAMPLES = [path for path in sorted(ROOT.glob("jaxsim/**/*.py")) if ">>>" in path.read_text(encoding="utf-8")]


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_docstrings(path):
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    outcome = doctest.testmod(module, extraglobs={"js": js, "jnp": jnp, "np": np})
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize(
    "page", [README, *(pytest.param(page, marks=pytest.mark.slow) for page in MANUAL)], ids=lambda page: page.name
)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "example"}
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists(), target
    monkeypatch.chdir(tmp_path)
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
    plt.close("all")


def test_the_api_page_names_everything_public():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in [*js.__all__, *js.theory.__all__] if not re.search(rf"[`.]{name}\b", text)] == []


@pytest.mark.notebooks
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_at_small_size(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    sizes = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    sizes.source += "\nRUNS, STEPS = 2, 1_000"
    client = nbclient.NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}})
    client.execute(env=os.environ | {"PYTHONPATH": str(Path(js.__file__).parents[1])})
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
