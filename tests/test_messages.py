"""The commands say what they mean, and leave no generated file out of date."""

import time

import numpy as np
import pandas as pd
import pytest
from folders import make_folder, model_of
from typer.testing import CliRunner

from lnn_hw import generate, progress, train, verify
from lnn_hw.cli import app
from lnn_hw.cli.scores import print_scores
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.flow.folder import Folder
from lnn_hw.model.ports import layout
from lnn_hw.verification import diagnose
from lnn_hw.verification.cases import Case, Outcome
from lnn_hw.verification.subject import Subject

PORTS = "input a, b: 0 .. 15 step 1\noutput y: bit\n"
RULES = PORTS + "if a > 5 then y\n"


@pytest.mark.slow
def test_a_bus_wrapper_is_written_again_with_every_core(tmp_path):
    folder, changed = tmp_path / "kept", RULES.replace("15", "255")
    make_folder(folder, RULES, bus="wishbone")
    make_folder(folder, changed)
    assert Folder(folder).require("core")["bus"] == "wishbone"
    fresh = make_folder(tmp_path / "fresh", changed, bus="wishbone")
    for name in "lnn_core_wishbone.v", "lnn_core_registers.md", "lnn_core.h":
        assert (folder / name).read_text() == (fresh / name).read_text()

    assert generate(folder, bus="axi-lite", name="other")["bus"] == "axi-lite"
    assert "module other_wishbone" in (folder / "lnn_core_wishbone.v").read_text()
    assert "other_axi_lite" in (folder / "lnn_core_registers.md").read_text()

    for name in "lnn_core_wishbone.v", "lnn_core_axi_lite.v":
        (folder / name).unlink()
    assert generate(folder)["bus"] is None


def test_one_cycle_is_singular(tmp_path):
    Folder(tmp_path).save(model_of(RULES), {})
    printed = CliRunner().invoke(app, ["generate", str(tmp_path), "--mhz", "1"]).stdout
    assert "Latency 1 cycle. " in printed
    assert "Latency: 1 clock cycle from" in (tmp_path / "lnn_core.v").read_text()


def test_the_help_of_build_names_every_link():
    printed = CliRunner().invoke(app, ["build", "--help"]).stdout
    assert all(link in printed for link in ("uart", "spi", "none", "mcp3008", "mcp3208"))


def test_a_step_shows_a_percentage_only_once_it_has_advanced(monkeypatch):
    lines = []
    monkeypatch.setattr(progress, "INTERVAL", 0.01)
    monkeypatch.setattr(progress, "say", lines.append)

    def wait_for_a_new_line():
        count, deadline = len(lines) + 2, time.monotonic() + 10
        while len(lines) < count and time.monotonic() < deadline:
            time.sleep(0.01)
        return lines[-1]

    with progress.step("Working", 4) as advance:
        assert wait_for_a_new_line().endswith(" s")
        advance(1)
        assert wait_for_a_new_line().endswith(" s, 25%")


def test_a_mismatch_gives_the_value_of_a_tunable():
    rules = PORTS + "tunable limit = 8 in 4 .. 12 step 1\nif a > limit then y\n"
    subject = Subject(layout(model_of(rules)))
    case = Case("any", subject.completed(np.array([[[9, 0]]])))
    rows, expected = np.array([0]), np.array([[1]], np.uint8)
    lines = diagnose.describe(subject, Outcome(case, rows, expected ^ 1, expected))
    assert "  tunables:  limit = 8 (code 4)" in lines


def test_build_says_why_the_core_must_be_faster_than_the_rate():
    goal = BuildGoal.of("icebreaker")
    ports = layout(model_of("rate 1 kHz\n" + RULES))
    core_rate = goal.core_rate(ports)
    note = goal.rate_note(ports)
    assert core_rate > 1000
    assert "rate is 1,000 samples a second, but the link" in note and f"{core_rate:,}." in note
    unpaced = layout(model_of(RULES))
    assert goal.rate_note(unpaced) == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("condition", "verdict"), [("a > 9", "Redundant"), ("b > 9 and b < 3", "Unreachable")]
)
def test_an_interlock_is_redundant_only_if_it_can_apply(tmp_path, capsys, condition, verdict):
    interlock = f"always if {condition} then y"
    section = verify(make_folder(tmp_path, f"{RULES}{interlock}\n"))
    (line,) = (line for line in capsys.readouterr().err.splitlines() if interlock in line)
    assert line.startswith(verdict)
    assert section["coverage"]["unreachable"] == [interlock]


@pytest.mark.slow
@pytest.mark.parametrize(("network", "has_rules"), [("plain", False), ("rules", True)])
def test_learned_rules_are_scored_only_if_there_are_any(tmp_path, capsys, network, has_rules):
    a, b = np.random.default_rng(0).integers(0, 16, (2, 60))
    rows = pd.DataFrame({"a": a, "b": b, "y": (a > 7).astype(int)})
    print_scores(train(PORTS, rows, out=tmp_path, network=network, prune=False, vote=False))
    assert ("learned rules" in capsys.readouterr().out) == has_rules
