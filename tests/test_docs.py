"""The manual's examples run, and its reference is current."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pandas as pd

DOCS = Path(__file__).parents[1] / "docs"


def extract_examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_tutorial_commands_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(extract_examples(DOCS / "tutorial.md", "sh")).splitlines():
        cli(*shlex.split(line)[1:])
    assert {"margin", "niche", "p_responder"} < set(pd.read_parquet("cells.parquet"))
    assert "That is better than chance" in Path("report/report.html").read_text(encoding="utf-8")


def test_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for cell in json.loads((DOCS / "tutorial.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    assert "C-index" in namespace["page"].read_text(encoding="utf-8")


def test_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in extract_examples(DOCS / "python.md", "python"):
        exec(example, namespace)
    assert pd.read_parquet("cells.parquet")["prediction"].notna().any()


def test_command_reference_is_current():
    committed_text = (DOCS / "commands.md").read_text(encoding="utf-8")
    assert committed_text == runpy.run_path(str(DOCS / "regenerate.py"))["format_reference"]()


def test_links_resolve():
    for page in [*DOCS.parent.glob("*.md"), *DOCS.glob("*.md")]:
        for path, anchor in re.findall(
            r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            assert (page.parent / path).exists(), (page.name, path)
            if anchor:
                headings = re.findall(
                    r"^#+ (.*)", (page.parent / path).read_text(encoding="utf-8"), re.MULTILINE
                )
                assert anchor in [
                    re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
                ]
