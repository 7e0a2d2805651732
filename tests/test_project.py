"""The package as users get it, and the manual's examples."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
import soundfile
from typer.main import get_command

from helpers import ROOT, TONEWIRE, need, run
from tonewire.assets import SPEECH_CLIP
from tonewire.clients.cli.app import app
from tonewire.codec.engine import library

PACKAGES = ("assets", "clients", "codec", "server")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = ROOT / "docs" / "guides"  # each has a test that follows it
REFERENCE = [page for page in PAGES if page.parent != GUIDES]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
# These need a device, a hub or a cluster, or take minutes. Other tests run their like.
NOT_RUN = re.compile(
    r"tonewire (serve|mic|listen|call|play|train|bench|eval)|--ray|--url|nano|mimi|my-model"
    r"|coreml|pt2|build/"
)


def commands_in(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    lines = (line.partition("  #")[0].strip() for line in "".join(blocks).splitlines())
    return [line for line in lines if "tonewire " in line]


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.long
@pytest.mark.parametrize("compiler", ["cc", "false"])
def test_the_wheel_holds_every_file_and_the_engine_if_it_can_be_built(tmp_path, compiler):
    source = tmp_path / "source"
    for name in PACKAGES:
        shutil.copytree(
            ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.so")
        )
    expected = {f"tonewire/{p.relative_to(source)}" for p in source.rglob("*") if p.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run(
        [sys.executable, "-c", build],
        cwd=source,
        env=os.environ | {"CC": compiler},
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    engines = {name for name in names if name.endswith(".so")}
    assert names - engines == expected
    assert len(engines) == (compiler != "false" and library.find() is not None)


@pytest.mark.parametrize(
    "page",
    [page for page in REFERENCE if PYTHON_BLOCK.search(page.read_text())],
    ids=lambda p: p.name,
)
def test_the_python_examples_run(page, server, tmp_path, monkeypatch, capsys):
    """A comment that starts with `# prints` gives a line that the example must print."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(SPEECH_CLIP, "speech.wav")
    for folder in ("assets", "corpus"):
        (tmp_path / folder).mkdir()
        shutil.copy(SPEECH_CLIP, folder)
    program = "\n".join(PYTHON_BLOCK.findall(page.read_text()))
    exec(program.replace("ws://127.0.0.1:8765/v1/stream", server.url), {})
    promised = re.findall(r"# prints (.*)", program)
    assert promised
    assert capsys.readouterr().out.splitlines() == promised


@pytest.mark.long
@pytest.mark.parametrize("page", [p for p in REFERENCE if commands_in(p)], ids=lambda p: p.name)
def test_the_commands_run_or_at_least_parse(page, server, speech, tmp_path):
    (tmp_path / "corpus").mkdir()
    for name in ("talk.wav", "talk.mp3", "corpus/a.wav", "corpus/b.flac"):
        soundfile.write(tmp_path / name, speech[:16000], 16000)
    subprocess.run(
        [need("ffmpeg"), "-v", "error", "-i", "talk.wav", "talk.mp4"], cwd=tmp_path, check=True
    )
    (tmp_path / "train.jsonl").write_text('{"audio": "talk.wav"}')
    run("encode", "talk.wav", "-o", "damaged.twr", "--model", "mini", cwd=tmp_path)
    (tmp_path / "damaged.twr").write_bytes((tmp_path / "damaged.twr").read_bytes()[:-1])
    preamble = (
        f'set -o pipefail; tonewire() {{ {shlex.join(TONEWIRE)} "$@"; }}; aplay() {{ wc -c; }}; '
    )

    for line in commands_in(page):
        if NOT_RUN.search(line):
            words = shlex.split(line[line.index("tonewire ") :].removesuffix(" &"))[1:]
            command = get_command(app)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            command.make_context("tonewire", words)
            continue
        line += f" --url {server.url} --force" * line.startswith("tonewire stream")
        env = os.environ | {"TONEWIRE_MODEL": "mini"}
        env |= {"TONEWIRE_TOKEN": "s" * 32} if line.startswith("tonewire token") else {}
        done = subprocess.run(
            ["bash", "-c", preamble + line], cwd=tmp_path, env=env, capture_output=True
        )
        assert done.returncode == 0, (line, done.stderr)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "assets" / "README.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_in(target), f"{file}#{anchor}"
