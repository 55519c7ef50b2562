"""Rules that remember, events, groups of labels and tunable numbers."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
from running import codes_of, results
from strategies import random_codes, random_rules

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.frontend.view import hide_windows
from lnn_hw.model.compiler.knowledge import compile_knowledge, compile_rules
from lnn_hw.model.ports import layout
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

BITS = "rate 2 Hz\ninput a, b: bit\noutput y: bit\n"
MOVES = "input x: 0 .. 9 step 1\noutput move: rest | walk | run | fall\ngroup going = walk | run\n"


def bits(text):
    return [None if c == "." else int(c) for c in text]


@pytest.mark.parametrize(
    "lines, expected",
    [
        ("if a for 3 then y", "0000011000"),
        ("if (a or b) for 1 s then y", "0111111100"),
        ("if a until b then y", "1101111001"),
        ("if starts(a) or ends(b) then y", "1001000011"),
        ("if since(b) >= 1.5 s then y", "1100011000"),
        ("t = since(b)\nif t == 2 then y", "0000100001"),
        ("if any(b over recording) then y", "0011111111"),
        ("if a xor previous(y) then y", "1001010001"),
        ("every 2\nif a for 2 decisions then y", ".0.1.1.0.0"),
        ("every 2\nif y was false then y", ".1.0.1.0.1"),
        ("every recording\nif sum(a over recording) == 7 then y", ".........1"),
        ("decide when ends(a)\nif a ago 3 then y", "..0....1.."),
        ("decide when since(starts(a)) == 2 or last_sample\nif a then y", "..0..1...1"),
    ],
)
def test_memory_and_events(lines, expected):
    a, b = bits("1101111001"), bits("0010000100")
    assert results(BITS + lines, a, b) == bits(expected)


def test_hysteresis_starts_again_with_each_recording():
    text = "input t: 0 .. 50\noutput heat: bit\nif t < 19 until t > 21 then heat"
    t, first = [20, 18, 20, 21, 22, 20, 18, 20], np.arange(8) == 7
    assert results(text, t, first=first) == bits("01110010")


def test_a_number_may_add_to_its_last_result():
    text = (
        "input x: -5 .. 5 step 1\noutput y: 0 .. 9 step 1\ninfer y: default 0\n"
        "otherwise y is previous(y) + x"
    )
    assert results(text, [3, 5, 5, -4, -5, -5, 1]) == [3, 8, 9, 5, 0, 0, 1]


def test_a_belief_in_a_group_leaves_the_choice_to_its_members():
    text = MOVES + "if x > 2 then move is going\nif x > 5 then move is run\n"
    assert results(text, [0, 3, 6]) == ["rest", "walk", "run"]
    assert results(text + "otherwise move is fall", [0, 3]) == ["fall", "walk"]
    assert results(MOVES + "if x > 2 then move is not rest | walk", [0, 3]) == ["rest", "run"]


def test_one_member_of_a_group_prints_with_its_share():
    theory = parse(MOVES + "if x > 2 then move is going\nif x > 5 then move is run\n")
    text = to_text(replace(theory, rules=theory.rules[::2]))
    assert "if x > 2 and partly then move is walk\n" in text
    assert results(text, [0, 3, 6]) == ["rest", "walk", "run"] and to_text(parse(text)) == text
    both = MOVES + "".join(f"if x > 2 and partly then move is {k}\n" for k in ("walk", "run"))
    assert to_text(parse(both)).endswith("\nif x > 2 then move is going\n")
    twice = parse(both + "if x > 2 then move is run | fall\n")
    assert [rule.label for rule in parse(to_text(twice)).rules] == ["walk", "run", "run", "fall"]


def test_which_label_may_follow_which():
    text = MOVES + (
        "if x > 2 +- 2 then move is walk\nfirst if x > 5 then move is run\notherwise move is rest\n"
        "always if move was rest then move is not run\n"
        "always if move was fall then move is fall | rest\n"
        "always if x == 8 then move is fall\n"
    )
    wanted = "run rest walk run fall rest walk"
    assert results(text, [7, 0, 7, 7, 8, 7, 7]) == wanted.split()


def test_of_restrictions_that_leave_no_label_the_first_wins():
    text = MOVES + "always if x > 4 then move is going\nalways if x > 2 then move is not going"
    assert results(text + "\notherwise move is run", [0, 3, 5]) == ["run", "rest", "walk"]


def test_printing_keeps_the_forms_of_memory():
    lines = [
        *MOVES.splitlines(),
        "rate 1 / 60 Hz",
        "decide when ends(x > 3 for 5)",
        "tunable limit = 4 in 1 .. 8 mm step 0.5",
        "stuck = (move was not rest for 3 decisions) and since(x > limit) > 9",
        "if stuck then move is going",
        "always if x > 7 for 2 until x < 1 then move is fall",
        "always if move was fall then move is not run",
    ]
    assert set(to_text(parse("\n".join(lines))).splitlines()) == {"", *lines}


def test_a_tunable_threshold_is_a_register_with_a_declared_range():
    text = "input t: 0 .. 100\noutput y: bit\nif t > limit then y\n"
    text += "tunable limit = 40.5 in 10 .. 90 degC"
    t = [10, 10.01, 40.5, 40.51, 90, 90.01]
    assert results(text, t) == bits("000111")
    ports = layout(compile_rules(parse(text)))
    (field,), (entry,) = ports.tunables.fields, json.loads(ports.dumps())["tunables"]
    assert results(text, t, past={"limit": 0}) == bits("011111")
    assert results(text, t, past={"limit": field.top}) == bits("000001")
    assert (entry["address"], entry["offset"], entry["unit"]) == (0, 10, "degC")
    assert field.shown(entry["default"]) == "40.5 degC" and not ports.model.timed
    assert "tunables" not in layout(compile_rules(parse(BITS))).dumps()


@pytest.mark.parametrize(
    "line, message",
    [
        ("if x > 1 for 2 and x < 5 then move is run", "Put parentheses around"),
        ("if x was 1 then move is run", "'was' needs an output with labels."),
        ("if previous(move) > 1 then move is run", "Write 'y was LABEL'"),
        ("if move is run then move is run", "or read the last result: 'move was rest'."),
        ("if mean(x over 2 decisions) > 1 then move is run", "only 'for' counts decisions."),
        ("every 4\ndecide when x > 1", "is set twice."),
        ("every 4 up to 8", "only 'every recording' has a limit."),
        ("group still = rest | sleep", "'move' has no label 'sleep'."),
        ("group run = rest | walk", "'run' is a label or a group already."),
        ("still = rest | fall", "start with 'group' for labels."),
        ("otherwise move is going", "need a single label."),
        ("if x > 1 then move is not going | rest | fall", "this leaves no label"),
        ("tunable k = 9 in 0 .. 5", "outside its own range."),
        ("tunable k = 2.5 in 0 .. 5 step 1", "between two steps."),
        ("tunable k = 2 in 0 .. 5\np = x > 1 +- k", "a spread must be a constant."),
    ],
)
def test_errors(line, message):
    with pytest.raises(LnnError, match=r"^<rules>:\d:\d+: ") as error:
        parse(MOVES + line)
    assert message in str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_training_sees_the_same_decisions_without_the_past(seed):
    whole = parse(random_rules(seed, numbers=seed % 3 == 0, time=True, signals=True))
    view, first = hide_windows(whole, random.Random(seed).randint(1, 2)), np.arange(200) % 67 == 0
    rows = Rows(random_codes(whole.inputs, 200, seed), {}, first)
    index, wanted = decisions(compile_rules(whole).graph, rows.codes, first)
    assert len(view.decisions(rows)) == len(index) and not view.theory.timed
    plain = compile_rules(view.theory)
    if not whole.restrictions:
        assert (decisions(plain.graph, view.decisions(rows).codes)[1] == wanted).all()
    spliced = compile_knowledge(whole).model(whole, view.spliced(plain.units))
    assert (decisions(spliced.graph, rows.codes, first)[1] == wanted).all()
    assert view.restored(view.theory) == whole


def test_a_hidden_feature_takes_the_users_name():
    theory = parse(
        MOVES + "level = mean(x over 4)\nevery 2\nif mean(x over 4) > 3 then move is run"
    )
    view = hide_windows(theory)
    assert [field.name for field in view.theory.inputs] == ["x", "level"] and view.overlap == 1
    rows = Rows(codes_of(theory.inputs, [[0, 4, 8, 8, 1]]), {"move": np.arange(5)})
    seen = view.decisions(rows)
    assert seen.codes.tolist() == [[4, 4], [8, 20]] and seen.targets["move"].tolist() == [1, 3]
    assert replace(view.restored(view.theory), signals={}) == replace(theory, signals={})
