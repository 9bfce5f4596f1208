"""The Python in the README and the docs runs, and their links lead somewhere."""

import re

import pytest

from tests.support import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    run_its_dags = """
import asyncflow
for dag in [value for value in globals().values() if isinstance(value, asyncflow.DAG)]:
    assert "main" in globals() or asyncflow.run(dag).state == "success"
"""
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        result = python(block + run_its_dags)
        assert (result.returncode, result.stderr) == (0, "")
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists()
