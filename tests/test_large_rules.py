"""Rules at the limits: what is printed parses back, and what no chip holds is refused at once."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from running import results

from lnn_hw import explain, generate, train
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.learn.events.clips.choosing import ClipFinder
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.elements import Arithmetic, Concept, Gate, Literal, Rule
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.syntax import nesting

HEAD = "input x: 0 .. 99 step 1\ninput a, b: bit\noutput y: bit\n"


def test_a_deep_theory_is_printed_with_names_for_its_parts():
    total, signals, test = "x", {}, Literal("high")
    for k in range(100):
        total = Arithmetic("abs", (Arithmetic("-", (Fraction(k % 7), total)),))
    signals["high"] = Concept(total, ">", Fraction(3))
    for k in range(150):
        signals[f"s {k}"] = Gate(("and", "xor", "or")[k % 3], (~test, Literal("ab"[k % 2])))
        test = Literal(f"s {k}")
    theory = replace(parse(HEAD), signals=signals, rules=(Rule(test, "y", "1"),))
    codes = np.random.default_rng(0).integers([100, 2, 2], size=(400, 3))
    before, after = (
        evaluate(compile_rules(t).graph, codes) for t in (theory, parse(to_text(theory)))
    )
    assert (before == after).all() and 0 < before.mean() < 1


def test_rules_at_the_limit_of_nesting_parse_back_with_the_printers_parentheses():
    condition = "a or b and (" * 60 + "x > 5" + ")" * 60
    assert results(f"{HEAD}if {condition} then y", [0, 9, 9], [0, 0, 0], [1, 1, 0]) == [0, 1, 0]


def test_clips_of_256_channels_are_found_by_one_flat_sum():
    names = ", ".join(f"x{k}" for k in range(256))
    theory = parse(f"input {names}: 0 .. 99 step 1\noutput y: a | b\nevery recording up to 40")
    swell = np.tile(np.hanning(40) ** 4, 4)[:, None]
    codes = (50 + swell * np.random.default_rng(0).integers(-49, 49, (160, 256))).astype(np.int64)
    rows = Rows(codes, {"y": np.arange(160) // 80}, np.arange(160) % 40 == 0)
    text = to_text(ClipFinder(theory, rows).framings[0].written(theory))
    assert nesting(text) < 6 and "level" in parse(text).quantities


@pytest.mark.slow
def test_windows_that_no_chip_holds_are_refused(tmp_path):
    names = [f"x{k}" for k in range(20)]
    lines = "".join(f"if kurtosis({name} over 65536) > 4 then y\n" for name in names)
    train(f"input {', '.join(names)}: -2048 .. 2047 step 1\noutput y: bit\n{lines}", out=tmp_path)
    with pytest.raises(LnnError, match=r"must store [\d,]+ values(.|\n)*`every`"):
        generate(tmp_path)


@pytest.mark.slow
def test_a_threshold_that_training_chose_is_not_called_the_users(tmp_path):
    x = np.random.default_rng(0).integers(60, size=300)
    rules = "input x: 0 .. 200 step 1\noutput y: bit\nif x > 10 +- 2 then y\n"
    train(rules, {"x": x, "y": ((x > 20) & (x < 55)).astype(int)}, out=tmp_path, network="rules")
    text = explain(tmp_path)
    assert "where you wrote 10" in text and "# yours" not in text
