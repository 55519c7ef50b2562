"""Imports run one way, along the flow of docs/reference/architecture.md."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pytest

import lnn_hw

ROOT = Path(__file__).parents[1]
PACKAGES = {"lnn_hw": "", "sim": "sim.", "boards": "boards."}
LIGHT = ["explain", "generate", "init", "predict", "program", "report", "suggest", "train"]
LEAVES = {"descriptions", "errors", "garbage", "jit", "progress", "words"}
PIN_LEVEL = [
    f"verification.{name}" for name in ("top_level", "converters", "rig", "simulated_board")
]
LINKED = {"hdl.links", "host", "host.frames", "host.reports", *PIN_LEVEL}
# What each part may import beside the leaves and itself. A part's longest name counts.
MAY_IMPORT = {
    "rules": set(),
    "graph": set(),
    "tools": set(),
    "sim": set(),
    "demos": set(),
    "model": {"rules", "graph"},
    "rulebases": {"rules", "graph", "model"},
    "rules.parser": {"rules", "rulebases"},
    "data": {"rules", "graph"},
    "nn": {"rules", "graph", "model", "data"},
    "learn": {"rules", "graph", "model", "data", "nn", "hdl"},
    "importers": {"rules", "graph", "model", "data", "nn", "learn"},
    "importers.limits": set(),
    "explanation": {"rules", "graph", "model", "data", "nn", "learn"},
    "hdl": {"graph", "tools"},
    "firmware": {"graph"},
    "sensors": {"rules"},
    "host.frames": {"graph", "model"},
    "hdl.links": {
        "rules",
        "sensors",
        "graph",
        "model",
        "tools",
        "hdl",
        "host.frames",
        "host.reports",
    },
    "host.reports": {"host.frames"},
    "host": {"rules", "sensors", "model", "tools", "host.frames", "host.reports", "hdl.links"},
    "boards": {"tools", "hdl.links"},
    "verification": {"rules", "graph", "model", "data", "tools", "sim"},
    **dict.fromkeys(
        PIN_LEVEL, {"graph", "model", "tools", "sim", "sensors", "verification"} | LINKED
    ),
    "integration": {"rules", "model", "tools", "hdl", "hdl.links", "host.frames", "verification"}
    | {"firmware", "graph", "host.reports"},
    "report": {"rules", "graph", "model", "data", "nn", "learn", "explanation"},
}
MAY_IMPORT |= {k: v | {"rules.parser"} for k, v in MAY_IMPORT.items() if "rules" in v}
MAY_IMPORT["importers"] |= {"importers.limits"}
MAY_IMPORT |= {"flow": set(MAY_IMPORT), "cli": {"flow", "boards", "firmware", "importers.limits"}}
MAY_IMPORT |= {"__init__": {"flow", "boards", "sensors"}}
MAY_IMPORT |= {leaf: set() for leaf in LEAVES}


def part_of(module):
    return max((p for p in MAY_IMPORT if f"{module}.".startswith(f"{p}.")), key=len, default=None)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.slow
def test_each_part_imports_only_what_comes_before_it():
    edges = {
        (prefix + ".".join(path.relative_to(ROOT / package).with_suffix("").parts), name[7:])
        for package, prefix in PACKAGES.items()
        for path in (ROOT / package).rglob("*.py")
        for name in imports_of(path)
        if name.startswith("lnn_hw.")
    }
    assert len(edges) > 100
    assert not [
        (module, name)
        for module, name in sorted(edges)
        if part_of(name) not in {part_of(module), *LEAVES, *MAY_IMPORT[part_of(module)]}
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("lnn_hw.cli", {"torch", "numpy", "amaranth"}),
        (", ".join(f"lnn_hw.flow.{command}" for command in LIGHT), {"torch", "numba"}),
    ],
)
def test_commands_load_only_the_libraries_that_they_need(modules, unwanted):
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not unwanted & set(loaded.stdout.split())


def test_every_public_name_resolves():
    assert all(callable(getattr(lnn_hw, name)) for name in dir(lnn_hw))


def test_a_wheel_gets_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = (path.parent for package in PACKAGES for path in (ROOT / package).rglob("__init__.py"))
    names = (".".join(path.relative_to(ROOT).parts).removeprefix("lnn_hw.") for path in found)
    assert sorted(names) == sorted(name.removeprefix("lnn_hw.") for name in listed)


@pytest.mark.slow
def test_no_two_classes_share_a_name():
    trees = (
        ast.parse(path.read_text(encoding="utf-8"))
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
    )
    nodes = (node for tree in trees for node in ast.walk(tree))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.slow
def test_no_modules_import_each_other_in_a_circle():
    paths = (path for path in (ROOT / "lnn_hw").rglob("*.py") if path.parent != ROOT / "lnn_hw")
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    imported = {
        module: {part for name in imports_of(path) for part in (name, name.rpartition(".")[0])}
        for module, path in modules.items()
    }
    assert "lnn_hw.graph.graph" in imported["lnn_hw.graph.kernel"]
    graphlib.TopologicalSorter(imported).prepare()
