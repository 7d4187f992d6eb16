"""The manual's examples and notebooks run, its links lead somewhere, and the site leaves nothing out."""

import os
import re
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import nbclient
import nbformat
import pytest

import jaxsim as js

ROOT = Path(__file__).parents[1]
README, DOCS = ROOT / "README.md", ROOT / "docs"
MANUAL, NOTEBOOKS = sorted(DOCS.glob("*.md")), sorted(DOCS.glob("notebooks/*.ipynb"))
SHOWING_OUTPUT = {README, DOCS / "tutorial.md"}
"""In these pages, each block of plain text is something that the code prints."""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [README, *(pytest.param(page, marks=pytest.mark.slow) for page in MANUAL)], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code in blocks(page, "python"):
        exec(code, names)
    plt.close("all")
    if page in SHOWING_OUTPUT:
        assert capsys.readouterr().out == "".join(blocks(page, "text"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *MANUAL], ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_api_reference_holds_every_public_name_once():
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("api/*.md"))
    assert sorted(re.findall(r"^::: jaxsim\.(\S+)$", text, re.MULTILINE)) == sorted(js.__all__)


def test_the_sites_navigation_holds_every_page_once():
    sections = tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]["nav"]
    listed = [DOCS / name for section in sections for names in section.values() for name in names]
    assert sorted(listed) == sorted([*DOCS.glob("**/*.md"), *NOTEBOOKS])


@pytest.mark.notebooks
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_run_at_small_size(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    sizes = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    sizes.source += "\nRUNS, STEPS = 2, 1_000"
    client = nbclient.NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}})
    client.execute(env=os.environ | {"PYTHONPATH": str(Path(js.__file__).parents[1])})
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
