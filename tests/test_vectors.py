"""The chosen vectors make every rule, interlock and label decide, or say why they do not."""

from dataclasses import replace

import numpy as np
import pytest
from folders import model_of
from strategies import random_rules

from lnn_hw import LnnError
from lnn_hw.data.rows import Rows
from lnn_hw.model.ports import layout
from lnn_hw.model.units.basic import Sum
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text
from lnn_hw.verification import search, solver, stimuli, vectors
from lnn_hw.verification.goals import goals
from lnn_hw.verification.subject import Subject

WIDE = "input a, b: 0 .. 65535 step 1\noutput y: no | yes | maybe\n"


@pytest.fixture(autouse=True)
def few_vectors(monkeypatch):
    monkeypatch.setattr(vectors, "SAMPLES", 1 << 14)
    monkeypatch.setattr(search, "POPULATION", 1 << 18)
    monkeypatch.setattr(vectors, "_latest", {})


def chosen(model, pace=1, rows=None):
    """The coverage, and the set of all the first output's results."""
    subject = Subject(layout(model_of(model) if isinstance(model, str) else model))
    found = vectors.choose(subject, pace, [rows] if rows else [])
    results = [subject.expect(case.streams)[1] for case in found.cases]
    return found.coverage, set(subject.ports.outputs.unpack(np.concatenate(results))[:, 0])


def test_a_rule_that_one_input_in_a_billion_fires_is_found():
    rules = "if a + b == 70001 and a - 3 * b == 40001 then y is yes\nif a == 3 then y is maybe\n"
    coverage, results = chosen(WIDE + rules)
    assert coverage == {"decided": 5, "unreachable": [], "unused": [], "not_reached": []}
    assert results == {0, 1, 2}


@pytest.mark.parametrize("inputs", [WIDE, WIDE.replace("65535", "127")], ids=["solver", "all"])
def test_a_rule_that_an_interlock_always_overrides_is_unreachable(inputs):
    hidden = "if a > 100 and b > 7 then y is maybe"
    coverage, results = chosen(f"{inputs}{hidden}\nalways if a > 90 then y is yes\n")
    assert coverage["unreachable"] == [hidden, "y is maybe"]
    assert (coverage["decided"], coverage["not_reached"], results) == (3, [], {0, 1})


def as_saved(rules):
    """A model as `train` saves it with no rows. Its learned rules are sorted by their kind."""
    return replace(model_of(rules), learned=to_text(parse(rules)))


@pytest.mark.parametrize(
    "rules",
    [
        "if true then n is a - b\nif a > 5 then h",
        "if a > 5 then n is b\nif a > 5 then h",
        "always if a > 9 then n <= 3\nif b > 7 then n is 8\nif b > 9 then h",
        "if a > 5 then h and n is 4\nif b > 5 then n is 9",
    ],
)
def test_rules_are_found_though_the_learned_rules_list_them_in_another_order(rules):
    rules = f"input a, b: 0 .. 15 step 1\noutput n: -15 .. 15 step 1\noutput h: bit\n{rules}\n"
    coverage, _ = chosen(as_saved(rules))
    assert not [title for title in coverage["unreachable"] if "then" in title]
    assert coverage["unused"] == coverage["not_reached"] == []


@pytest.mark.parametrize("seed", range(8))
def test_goals_do_not_depend_on_the_text_that_a_model_was_not_compiled_from(seed):
    rules = random_rules(seed, signals=True, time=True)
    learned = to_text(parse(rules))
    pairs = (as_saved(rules), rules), (replace(model_of(learned), written=rules), learned)
    for model, origin in pairs:
        assert goals(Subject(layout(model))) == goals(Subject(layout(model_of(origin))))


def test_a_label_that_only_follows_itself_is_unreachable():
    stuck = "if y was maybe and a > 5 then y is maybe"
    coverage, _ = chosen(f"{WIDE}{stuck}\nif y was no and b > 5 then y is yes\n")
    assert (coverage["unreachable"], coverage["not_reached"]) == ([stuck, "y is maybe"], [])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 7])
def test_the_solver_never_disproves_a_goal_that_has_a_witness(monkeypatch, seed):
    monkeypatch.setattr(solver, "SLOW", solver.QUICK)
    subject = Subject(layout(model_of(random_rules(seed, signals=True, time=True))))
    rng, wanted = np.random.default_rng(0), goals(subject)[0]
    found = search.WitnessSearch(subject, wanted, rng)
    found.evolve(stimuli.signals(subject, 256, 64, rng), found.open(), 1 << 18)
    shown = {number: wanted[number] for number in sorted(found.witnesses)[:30]}
    answers = dict(solver.Solver(subject.graph, subject.limits).answers(shown))
    assert len(answers) >= 5
    assert [shown[number] for number, sample in answers.items() if sample is None] == []


def test_a_rule_that_the_trained_model_does_not_read_is_unused():
    model = model_of(WIDE + "if a > 100 then y is yes\n")
    scores = [Sum(f"score {k}", weights, 0) for k, weights in enumerate([{"a": 1}, {"b": 1}])]
    choice = replace(model.units[-1], scores=("score 0", "score 1", "score 1"))
    coverage, _ = chosen(replace(model, units=(*model.units[:-1], *scores, choice)))
    assert coverage["unused"] == ["if a > 100 then y is yes"]
    assert coverage["unreachable"] == ["y is maybe"]


@pytest.mark.slow
def test_a_rule_that_waits_gets_a_longer_stream_if_the_core_has_time_for_it():
    rules = WIDE + "if a > 60000 for 1100 then y is yes\nif y was yes and a < 9 then y is maybe\n"
    coverage, results = chosen(rules)
    assert (coverage["decided"], results) == (5, {0, 1, 2})

    coverage, results = chosen(rules, pace=vectors.WAIT_CYCLES // 500)
    assert (coverage["decided"], len(coverage["not_reached"]), results) == (1, 4, {0})


@pytest.mark.slow
def test_rows_show_a_rule_that_no_search_finds():
    key = np.random.default_rng(0).integers(0, 65536, 2)
    lock = f"(a == {key[0]} and (a ago 1) == {key[1]} or a == {key[1]} and (a ago 1) == {key[0]})"
    rules = WIDE + f"if {lock} for 200 then y is yes\nif b > 9 then y is maybe\n"
    assert "y is yes" in chosen(rules, pace=10_000)[0]["not_reached"]
    rows = Rows(np.column_stack([np.tile(key, 1000), np.zeros(2000, int)]), {})
    coverage, results = chosen(rules, pace=10_000, rows=rows)
    assert (coverage["not_reached"], results) == ([], {0, 1, 2})


@pytest.mark.slow
def test_long_blocks_still_give_a_thousand_results(monkeypatch):
    monkeypatch.setattr(vectors, "CODES", 1 << 16)
    subject = Subject(layout(model_of(WIDE + "every 256\nif mean(a over 8) > b then y is yes\n")))
    cases = vectors.choose(subject, 1).cases
    assert 1000 <= sum(len(subject.expect(case.streams)[0]) for case in cases) < 1100


@pytest.mark.parametrize("count", [0, 10**9])
def test_an_impossible_count_is_refused(count):
    with pytest.raises(LnnError, match="--vectors runs from 1 to"):
        vectors.choose(Subject(layout(model_of(WIDE + "if a > b then y is yes\n"))), 1, count=count)
