"""A second opinion from stored examples, from training to hardware."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from graphs import expected, output_widths, random_codes, simulate

import lnn_hw
from lnn_hw.flow.folder import Folder
from lnn_hw.hdl.styles import make_core
from lnn_hw.learn.wrappers.neighbours import choose_examples, learn_metric
from lnn_hw.model import file
from lnn_hw.model.stored import example_rows, without_examples

RULES = """
input x, y, noise: 0 .. 63 step 1
input door: bit
output zone: inner | ring | outer
if x > 32 +- 20 then zone is ring
otherwise zone is outer
always if door then zone is inner
"""


def table(count, seed):
    """Synthetic rings, of which the rules know nothing. Readings stay in the middle."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(12, 52, (2, count))
    door = rng.random(count) < 0.05
    zone = np.where(door, 0, np.digitize(np.hypot(x - 32, y - 32), [10, 18]))
    names = np.array(["inner", "ring", "outer"])[zone]
    return pd.DataFrame(
        {"x": x, "y": y, "noise": rng.integers(0, 64, count), "door": door, "zone": names}
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("examples")
    section = lnn_hw.train(
        RULES, table(500, 0), out=path, network="rules", repair=False, neighbours=24
    )
    assert section["examples"] == 24
    return path


@pytest.mark.slow
def test_examples_correct_weak_rules_and_flag_close_calls(folder):
    rows = table(600, 1)
    found = lnn_hw.predict(folder, rows)
    wrong, unsure = found["zone"] != rows["zone"], found["zone_unsure"] == 1
    assert wrong.mean() < 0.2
    assert 0 < unsure.mean() < 0.2
    assert wrong[unsure].mean() > 2 * wrong[~unsure].mean()


def test_an_interlock_wins_over_the_examples(folder):
    assert set(lnn_hw.predict(folder, table(200, 2).assign(door=1))["zone"]) == {"inner"}


def test_an_example_is_its_own_nearest_row(folder):
    numbers = example_rows(Folder(folder).model)
    found = lnn_hw.predict(folder, table(500, 0).iloc[np.subtract(numbers, 1)], why=True)
    assert found["zone_example"].tolist() == list(range(24))
    assert found["nearest"].tolist() == [f"training row {row}" for row in numbers]


def test_the_model_without_them_is_the_one_trained_without_them(folder, tmp_path):
    lnn_hw.train(RULES, table(500, 0), out=tmp_path, network="rules", repair=False)
    plain = Folder(tmp_path).model
    assert replace(without_examples(Folder(folder).model), summaries=plain.summaries) == plain


@pytest.mark.slow
@pytest.mark.parametrize(("style", "lanes"), [("parallel", None), ("folded", 1)])
def test_the_core_equals_the_reference(folder, style, lanes):
    lnn_hw.generate(folder, style=style)
    assert "holds 24 of the training rows" in (folder / "lnn_core.v").read_text()
    graph = Folder(folder).model.graph
    core, codes = make_core(graph, output_widths(graph), lanes=lanes), random_codes(graph, 12)
    np.testing.assert_array_equal(simulate(core, [codes])[0][0], expected(graph, codes))


def test_a_format_1_model_sheds_its_examples():
    model = file.load(Path(__file__).parent / "saved" / "examples-1.json")
    plain = without_examples(model)
    assert len(plain.graph.outputs) == len(model.outputs) - 2
    left = {unit.name for unit in model.units} - {unit.name for unit in plain.units}
    ports = {output.name for output in model.outputs[-2:]}
    assert left == ports | {unit.name for unit in model.units if " examples: " in unit.name}


@pytest.mark.slow
def test_the_metric_ignores_noise_and_the_choice_covers_each_label():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 100, (400, 3))
    labels = (x[:, 1] > 50) + 2 * (x[:, 1] > 97)
    metric = learn_metric(x, labels, rng)
    lengths = metric.scales * (metric.highs - metric.lows)
    assert lengths[1] > 8 * max(lengths[0], lengths[2])
    assert labels[choose_examples(x[:, 1:2], labels, 3, rng)].tolist() == [0, 1, 3]


@pytest.mark.parametrize("count", [0, 2, 5000])
def test_a_count_out_of_range_is_refused(tmp_path, count):
    with pytest.raises(lnn_hw.LnnError, match="--neighbours is"):
        lnn_hw.train(
            RULES, table(40, 0), out=tmp_path, network="rules", repair=False, neighbours=count
        )
