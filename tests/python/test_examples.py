"""The lessons, the code that the docs show, and the type stubs."""

import re
import runpy

import pytest
from conftest import ROOT


@pytest.mark.parametrize(
    "lesson", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem
)
def test_a_lesson_runs(lesson, capsys):
    runpy.run_path(str(lesson))
    assert capsys.readouterr().out


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_python_in_a_page_prints_what_the_page_shows(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, shown in re.findall(
        r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", page.read_text(), re.DOTALL
    ):
        exec(code, names)
        assert capsys.readouterr().out.strip() == shown.strip()


def test_the_stubs_cover_the_module():
    from kintile import _core

    stubs = (ROOT / "python/kintile/_core.pyi").read_text()
    for name, value in vars(_core).items():
        members = vars(value) if isinstance(value, type) and name != "Axis" else []
        for public in (word for word in [name, *members] if not word.startswith("_")):
            assert re.search(rf"^ *(def |class )?{public}\b", stubs, re.MULTILINE), public
