"""The package as users get it, and the manual's examples."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from helpers import ROOT
from tonewire.assets import SPEECH_CLIP

PACKAGES = ("assets", "clients", "codec", "server")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def test_the_wheel_holds_every_source_and_data_file_and_nothing_else(tmp_path):
    source = tmp_path / "source"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {f"tonewire/{p.relative_to(source)}" for p in source.rglob("*") if p.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize(
    "page", [page for page in PAGES if PYTHON_BLOCK.search(page.read_text())], ids=lambda p: p.name
)
def test_the_python_examples_run(page, server, tmp_path, monkeypatch, capsys):
    """A comment that starts with `# prints` gives a line that the example must print."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus").mkdir()
    shutil.copy(SPEECH_CLIP, "speech.wav")
    shutil.copy(SPEECH_CLIP, "corpus")
    program = "\n".join(PYTHON_BLOCK.findall(page.read_text()))
    exec(program.replace("ws://127.0.0.1:8765/v1/stream", server.url), {})
    promised = re.findall(r"# prints (.*)", program)
    assert promised
    assert capsys.readouterr().out.splitlines() == promised


@pytest.mark.parametrize("page", [*PAGES, ROOT / "assets" / "README.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
