"""The discrete search: what it judges is what is compiled, and what is fixed stays so."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from lnn_hw.data.rows import Rows
from lnn_hw.learn.concepts import Axis
from lnn_hw.learn.learners.repair.anneal import Chain
from lnn_hw.learn.learners.repair.decode import decode_vote
from lnn_hw.learn.learners.repair.search import RepairSearch
from lnn_hw.learn.learners.repair.search_state import CONCEPT, FIRST
from lnn_hw.learn.learners.repair.voting import Panel
from lnn_hw.learn.make_task import make_task
from lnn_hw.learn.options import Options
from lnn_hw.learn.split import FINAL
from lnn_hw.model.compiler.linear import Scaled
from lnn_hw.nn.signals import decide
from lnn_hw.rules.elements import Concept
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import Printer, to_text
from lnn_hw.rules.structure import movable

MIXED = """
input a: 0 .. 10
input b: -2 .. 2 step 0.1
input p, q, r: bit
input grade: L | M | H
output state: x | y | z
output alarm: bit
gap = a - 2 * b
high = gap >= 4 +- 2
fact = a < 7
fixed both = p and fact
odd = q xor high
if high and (p or not q) then state is y
if at least 2 of (both, odd, grade is M, -b > 0.5 +- 0.3) then state is z
fixed if both then alarm
if odd and r then not alarm
always if a > 9 +- 0.5 bits 1 then state is x
"""
BITS = "input " + ", ".join("abcdefgh") + ": bit\noutput y: bit\n"
STRINGS = np.array(list(product((0, 1), repeat=8)))


def search_on(theory, rows, seed=0, output=0):
    task = make_task(theory, theory.outputs[output], rows, Options(), seed)
    return RepairSearch.of(task, np.random.default_rng(seed))


def repaired(search, nats=4.0, chains=4, count=1):
    return search.best(FINAL, search.repair(FINAL, nats, search.thresholds(FINAL), chains), count)


@pytest.mark.parametrize("seed", range(8))
def test_the_printed_theory_errs_on_just_the_rows_that_the_search_counted(seed):
    """Random labels and strong evidence make the search use every kind of edit."""
    theory, rng = parse(MIXED), np.random.default_rng(seed)
    codes = rng.integers([field.top + 1 for field in theory.inputs], size=(150, 6))
    labels = np.stack([rng.integers(3, size=150), rng.integers(2, size=150)], 1)
    rows = Rows(codes, {"state": labels[:, 0], "alarm": labels[:, 1]})
    search = search_on(theory, rows, seed, output := seed // 4)
    theory, objective = search.task.theory, search.task.objective
    found = repaired(search, nats=6.0, chains=2, count=2)[seed % 2]
    learned = parse(to_text(search.theory(found)))

    chain = Chain(search.layout.space, search.evidence(FINAL, 1), search.layout.words, found.genes)
    chain.misses()
    counted = np.unpackbits(chain.wrong[0, : 3 - output].view(np.uint8), axis=1, bitorder="little")[
        :, :150
    ]
    wrong = decide(learned, rows)[:, 0] != labels[:, output]
    assert ((wrong & (objective.low < objective.high)) == counted.any(0)).all()
    assert len(learned.signals) > len(theory.signals)

    old, new = Printer(theory), Printer(learned)
    assert all(old.definition(name) == new.definition(name) for name in ("both", "fact"))
    kept = {old.rule(rule) for rule in theory.rules if rule.always or rule.fixed}
    assert len(kept & {new.rule(rule) for rule in learned.rules}) == 1


@pytest.mark.parametrize(
    ("written", "truth"),
    [
        ("if a and b then y", lambda a, b, c, d, e: a & b & ~c),
        ("if a and b and c and not e then y", lambda a, b, c, d, e: a & b & c),
        ("if a or b then y", lambda a, b, c, d, e: a & b),
        ("if a and b then y", lambda a, b, c, d, e: a & b | d & ~e),
        ("if a and b and c and d and e then y", lambda *bits: sum(bits) >= 3),
        ("", lambda a, b, c, d, e: (a ^ b) & ~(c ^ d)),
    ],
)
def test_repair_finds_the_true_function_from_half_of_the_strings(written, truth):
    labels = truth(*STRINGS.T[:5]).astype(int) & 1
    seen = np.random.default_rng(0).permutation(256)[:128]
    search = search_on(parse(BITS + written), Rows(STRINGS[seen], {"y": labels[seen]}))
    assert (decide(search.theory(repaired(search)[0]), Rows(STRINGS, {}))[:, 0] == labels).all()


def test_a_sweep_costs_each_cut_as_a_whole_evaluation_does():
    theory, rng = parse(MIXED), np.random.default_rng(0)
    codes = rng.integers([field.top + 1 for field in theory.inputs], size=(150, 6))
    targets = {"state": rng.integers(3, size=150), "alarm": rng.integers(2, size=150)}
    search = search_on(theory, Rows(codes, targets))
    space = search.layout.space
    chain = Chain(space, search.evidence(FINAL, 1), search.layout.words, space.written)
    for g in np.flatnonzero(space.kinds == CONCEPT):
        costs, literal = chain.sweep(g, FIRST), chain.genes[g, FIRST]
        assert np.ptp(costs) > 0
        for k, cost in enumerate(costs):
            chain.genes[g, FIRST] = (
                2 * (space.starts[space.feature[literal >> 1]] + k) + literal % 2
            )
            assert chain.misses() == pytest.approx(cost)
        chain.genes[g, FIRST] = literal


def test_an_and_that_is_too_strict_becomes_at_least():
    rows = Rows(STRINGS, {"y": (STRINGS[:, :6].sum(1) >= 4).astype(int)})
    search = search_on(parse(BITS + "all6 = a and b and c and d and e and f\nif all6 then y"), rows)
    assert "all6 = at least 4 of (a, b, c, d, e, f)" in to_text(search.theory(repaired(search)[0]))


def test_rules_that_the_rows_do_not_contradict_are_left_alone():
    theory = parse(BITS + "if a and b then y\nif c and d and e and f and g and h then y")
    seen = STRINGS[STRINGS[:, 2] == 0]
    search = search_on(theory, Rows(seen, {"y": seen[:, 0] & seen[:, 1]}))
    assert to_text(search.theory(repaired(search)[0])) == to_text(theory)


def test_a_vote_is_the_count_of_its_voters():
    rng = np.random.default_rng(1)
    rows = Rows(rng.permutation(STRINGS)[:30], {"y": rng.integers(2, size=30)})
    search, every = (
        search_on(parse(BITS + "any2 = a or b\nif any2 and c then y"), rows),
        Rows(STRINGS, {}),
    )
    voters = repaired(search, nats=6.0, chains=6, count=5)
    votes = sum(decide(search.theory(found), every)[:, 0] for found in voters)
    assert len(set(votes)) > 3
    for need in (1, 3, 5):
        vote = parse(to_text(decode_vote(search.layout, voters, need)))
        assert (decide(vote, every)[:, 0] == (votes >= need)).all()


def test_a_panel_keeps_the_repair_that_agrees_with_most_and_votes_only_in_doubt():
    rows = Rows(STRINGS, {"y": STRINGS[:, 0] & STRINGS[:, 1]})
    search = search_on(parse(BITS + "if a then y"), rows)
    panel = Panel.of(search, search.repair(FINAL, 4.0, search.thresholds(FINAL), 4))
    assert (panel.typical, panel.vote()) == (0, None)
    quirky = panel.answers.copy()
    quirky[0, :50] ^= 1
    assert replace(panel, answers=quirky).typical == 1


@pytest.mark.parametrize(("lowest", "least", "most"), [(20, 59, 60), (0, 55, 59)])
def test_a_threshold_lands_amid_a_gap_and_further_from_the_rarer_class(lowest, least, most):
    theory = parse("input a: 0 .. 100 step 1\noutput y: bit\nhigh = a > 20 +- 200\nif high then y")
    codes = np.r_[lowest:50, 71:101][:, None]
    search = search_on(theory, Rows(codes, {"y": (codes[:, 0] > 60).astype(int)}))
    assert least <= movable(search.theory(search.thresholds(FINAL)))["high"].threshold <= most


@pytest.mark.parametrize("off", [0, 2])
def test_thresholds_that_the_rows_bear_out_stay_and_a_wrong_one_among_them_moves(off):
    names = "abcdefgh"
    rules = "".join(f"high_{x} = {x} > 8 +- 2\nif high_{x} then y\n" for x in names)
    theory = parse(f"input {', '.join(names)}: 0 .. 10 step 0.1\noutput y: bit\n{rules}")
    # Each input in turn is just either side of its true threshold, which is lower for the first.
    codes = np.vstack([np.eye(8, dtype=int) * code for code in (70, 78, 90, 100)])
    labels = (codes > [80 - 10 * off, *[80] * 7]).any(1).astype(int)
    search = search_on(theory, Rows(codes, {"y": labels}))
    first, *rest = (movable(search.theory(search.thresholds(FINAL)))[f"high_{x}"] for x in names)
    assert {concept.threshold for concept in rest} == {8}
    assert first.threshold < 7 if off else first.threshold == 8


@pytest.mark.parametrize("op", [">", ">=", "<", "<="])
@pytest.mark.parametrize("grid", ["", "step 0.1", "bits 6"])
def test_a_short_decimal_parts_the_codes_where_it_was_asked_to(op, grid):
    theory = parse(f"input a: -3.3 .. 4.1 {grid}\noutput y: bit\nhigh = a > 0\nif high then y")
    (field,), codes = theory.inputs, np.arange(theory.inputs[0].top + 1)
    feature = Axis("a", Scaled("a", field.low, field.step), 1, field.grid == "default")
    for cut in range(0, field.top, 1 + field.top // 25):
        concept = Concept("a", op, feature.threshold(op, (cut, cut)))
        decided = decide(replace(theory, signals={"high": concept}), Rows(codes[:, None], {}))
        assert (decided[:, 0] == ((codes > cut) == (op[0] == ">"))).all()
        assert feature.cut(concept) == cut
