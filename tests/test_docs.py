"""The manual's commands exist, its links lead somewhere, and its tutorial runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from lnn_hw.cli import app
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.parser import read

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"(?ms)^```(python|sh|rules)\n(.*?)^```", page.read_text(encoding="utf-8"))


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_options_and_links_exist(page):
    text, commands = page.read_text(encoding="utf-8"), get_command(app).commands
    for name, rest in re.findall(r"(?m)(?:^ *|`)lnn-hw ([a-z]+)\b([^`\n]*)", text):
        if name in commands or "--" in rest:
            known = {o for p in commands[name].params for o in (*p.opts, *p.secondary_opts)}
            assert set(re.findall(r"--[a-z-]+", rest.split(" -- ")[0])) <= known
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    for script in re.findall(r"\b(?:benchmarks|train|tests)/\w+\.py", text):
        assert (ROOT / script).exists()


@pytest.mark.slow
def test_the_site_builds_with_parameters_from_docstrings(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-d", tmp_path], cwd=ROOT, check=True)
    assert (
        "Keeps the best model that fits" in (tmp_path / "reference/python/index.html").read_text()
    )
    assert "--false-alarms" in (tmp_path / "reference/commands/index.html").read_text()


def test_the_example_rules_compile():
    examples = sorted((ROOT / "train/examples").glob("*.rules"))
    assert len(examples) > 3 and all(compile_rules(read(path)).units for path in examples)


def test_the_readme_lists_every_page():
    text = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in text] == []


@pytest.mark.slow
def test_the_tutorial_and_the_readmes_python_run(tmp_path, cxx):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    python = [block for block in blocks(PAGES[0]) if block[0] == "python"]
    for kind, code in [*blocks(ROOT / "docs/tutorials/table.md"), *python]:
        if kind == "rules":
            (tmp_path / "store.rules").write_text(code)
            continue
        call = [sys.executable, "-c", code] if kind == "python" else ["bash", "-ec", code]
        done = subprocess.run(call, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert (tmp_path / "store" / "icebreaker.bin").stat().st_size > 100_000
    assert len((tmp_path / "decisions.csv").read_text().splitlines()) == 1001
    assert len((tmp_path / "simulated.csv").read_text().splitlines()) == 121
