"""An imported rule base gives its own tool's answers, or is refused with the cause."""

from pathlib import Path

import numpy as np
import pytest
from rule_bases import FCL, FIS, RandomBase
from test_fuzzy import results

from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.graph.reference import reference_results
from lnn_hw.model import file
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rulebases import memberships, translation
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

FAULTS = {path.name: path.read_text() for path in Path(__file__).parent.glob("faults/fuzzy/*")}


def first_output(text, *readings):
    return results(text, [[x] for x in readings])[:, 0]


def in_dialect(name, dialect):
    return ("// dialect: {}\n" if name.endswith(".fcl") else "% dialect: {}\n").format(
        dialect
    ) * bool(dialect) + FAULTS[name]


@pytest.mark.parametrize(
    "name, dialect, size, expected",
    [
        ("coarse-step.fis", "", 1, {1: 0.3, 2: 0.4, 4: 0.6}),
        ("tails.fis", "", 10, {4.1: 3.015}),
        ("zero-width.fis", "", 10, {0: 2, 5: 5, 10: 8}),
        ("with.fcl", "", 100, {5: 20}),
        ("no-accu.fcl", "", 100, {5: 34}),
        ("and-or.fcl", "jFuzzyLogic", 100, {5: 50}),
        ("and-or.fcl", "IEC", 100, {5: 60.5}),
        ("precedence.fcl", "jfuzzylogic", 100, {5: 50}),
        ("precedence.fcl", "fuzzylite", 100, {5: 44.3}),
        ("nsum.fcl", "jFuzzyLogic", 100, {5: 36.7}),
        ("nsum.fcl", "IEC", 100, {5: 34}),
        ("no-rule.fis", "", 1, {1: 80, 8: 0.5}),
        ("zmf.fis", "", 10, {2.5: 1.25, 5: 5}),
        ("padded.fis", "", 10, {2.5: 2.5}),
        ("function.fcl", "", 21, {5: 5.5}),
    ],
)
def test_the_answer_is_the_tools_own(name, dialect, size, expected):
    found = first_output(in_dialect(name, dialect), *expected)
    assert found == pytest.approx([*expected.values()], abs=size / 200)


@pytest.mark.parametrize(
    "name, message",
    [
        ("and-or.fcl", "20:13: tools differ on an AND and an OR that are not a pair"),
        ("precedence.fcl", "21:1: tools differ on AND after OR"),
        ("nsum.fcl", r"20:23: tools differ on NSUM.*'\(\* dialect: jFuzzyLogic \*\)'"),
        ("cogs.fcl", "11:11: COGS with shapes"),
        ("locks.fis", "24:1: keeping the last value of 'y' is not supported"),
    ],
)
def test_what_cannot_be_kept_is_refused(name, message):
    with pytest.raises(LnnError, match=f"^{name}:{message}"):
        parse(FAULTS[name], name)


def test_a_dialect_matters_only_where_answers_differ():
    text = FAULTS["and-or.fcl"].replace("x IS lo AND x IS hi", "x IS lo")
    assert first_output(text, 5) == pytest.approx([50], abs=0.5)
    # A function of jFuzzyLogic's own tells whose file this is.
    text = FAULTS["nsum.fcl"].replace("(0,0) (5,1) (10,0)", "trian 0 5 10")
    assert first_output(text, 5) == pytest.approx([36.7], abs=0.5)


def test_fuzzylites_default_and_locks_are_honoured():
    text = FAULTS["locks.fis"].replace("LockPrevious=1", "LockPrevious=0")
    assert first_output(text, 1, 8).tolist() == [1, 0]
    assert first_output(text.replace("LockRange=1", "LockRange=0"), 1, 8).tolist() == [80, 0]
    # No value need be kept where some rule always fires.
    assert first_output(FAULTS["locks.fis"].replace("[-4 0 4]", "[-4 0 14]"), 8).tolist() == [1]


@pytest.mark.slow
def test_the_tools_differ_as_their_sources_do():
    twice = FAULTS["padded.fis"].replace("NumRules=2", "NumRules=3") + "2, 2 (1) : 1\n"
    twice = twice.replace("AggMethod='sum'", "AggMethod='max'")
    assert first_output(twice, 5) == pytest.approx([20 / 3], abs=0.02)
    assert first_output(f"% dialect: Octave\n{twice}", 5) == pytest.approx([5], abs=0.02)
    # fuzzylite drops a rule that is weaker than a millionth, as one of these is at 4.1.
    tails = FAULTS["tails.fis"].replace("[1 0]", "[0.8 0]").replace("[1 8.4]", "[0.8 8.4]")
    assert first_output(tails, 4.1) == pytest.approx([2.12], abs=0.05)
    assert first_output(f"% dialect: fuzzylite\n{tails}", 4.1).tolist() == [0]
    plateaus = FAULTS["zero-width.fis"].replace("centroid", "mom")
    plateaus = plateaus.replace("[2 2 2]", "[0 2 4]").replace("[8 8 8]", "[6 8 10]")
    assert first_output(plateaus, 5) == pytest.approx([5], abs=0.05)
    assert first_output(f"% dialect: fuzzylite\n{plateaus}", 5) == pytest.approx([2], abs=0.05)


def test_a_vertical_edge_has_the_tools_value():
    text = FAULTS["function.fcl"].replace("(0, 0) (10, 1)", "(0, 0) (5, 0) (5, 1) (10, 1)")
    assert first_output(text, 5, 5.01) == pytest.approx([0, 7.35], abs=0.05)
    assert first_output(f"(* dialect: IEC *)\n{text}", 5) == pytest.approx([22 / 3], abs=0.05)
    # The end of this range is no multiple of a round step.
    odd = FAULTS["padded.fis"].replace(
        "[0 10]\nNumMFs=2\nMF1='t1':'tri", "[0 3.14159]\nNumMFs=2\nMF1='t1':'tri"
    )
    odd = odd.replace("[0 0 10 0]", "[0 0 3]").replace("[0 10 10 0]", "[0 3.14159 3.14159]")
    assert first_output(odd, 3.14159).tolist() == [10]


def test_a_narrow_term_is_not_lost_in_a_wide_range():
    text = FAULTS["no-rule.fis"].replace("wtaver", "wtsum").replace("[0 1]", "[0 100]")
    narrow = text.replace("[0 10]", "[0 10000]").replace("[-4 0 4]", "[5 5.01 5.02]")
    assert first_output(narrow, 5.0033, 5.01, 8) == pytest.approx([26.4, 80, 50], abs=1)
    line = text.replace("[-4 0 4]", "[3.14159 3.14159 3.14159]")
    assert first_output(line, 3.14159, 3.14).tolist() == [80, 50]
    with pytest.raises(LnnError, match="13:1: a term of 'x' is too narrow for its range"):
        parse(narrow.replace("10000", "1e9"))


@pytest.mark.parametrize(
    "formula, value", [("x-1", 4), ("-x^2 / 5 + 2*(x - 1)", 3), ("(x + 1) * (X - 1)", 24)]
)
def test_a_consequent_may_be_a_polynomial(formula, value):
    text = FAULTS["function.fcl"].replace("(x * 2.0) + 1.0", formula)
    assert first_output(text, 5) == pytest.approx([value / 2], abs=0.1)


def test_the_check_catches_a_wrong_translation(monkeypatch):
    monkeypatch.setitem(memberships._FUNCTIONS, "gbellmf", ("bell", "210"))
    with pytest.raises(LnnError, match="'valve' cannot be kept within 1% of MATLAB's answer"):
        parse(FIS, "swapped")
    monkeypatch.setitem(translation._NORMS, "min", translation._NORMS["product"])
    with pytest.raises(LnnError, match="'speed' cannot be kept within 1% of IEC's answer"):
        parse(FCL, "wrong norm")


@pytest.mark.parametrize("function", [*memberships.IN_JFUZZYLOGIC, *memberships.IN_FUZZYLITE])
def test_each_function_of_fcl_passes_the_check(function):
    values = {
        "trian triangle": "1 4 9",
        "trape trapezoid pishape": "1 4 6 9",
        "gauss2 gaussianproduct": "3 1 6 2",
        "gbell bell": "2 3 4",
        "dsigm": "3 2 3 7",
        "sigmoiddifference": "2 3 1 7",
        "sigmoidproduct": "2 3 -1 7",
        "discrete": "1 0 4 1 9 0.5",
    }
    listed = next((v for names, v in values.items() if function in names.split()), "2 3")
    text = FAULTS["with.fcl"].replace("(0, 0) (10, 1)", f"{function} {listed}")
    assert np.ptp(first_output(text, *np.arange(0, 10, 0.5))) > 5


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(20), 56, 100])
def test_random_rule_bases_agree_with_an_independent_evaluation(seed):
    base = RandomBase(seed)
    readings, theory = base.readings(2000), parse(base.text())
    errors = abs(results(base.text(), readings)[:, 0] - base.answers(readings))
    # A reading in a thousand or so is rounded across a jump.
    assert (errors > 0.01 * np.ptp(base.ranges[-1])).sum() <= 3
    # What `explain` prints compiles to the same, and the saved model computes it unoptimised.
    tops = [field.top for field in theory.inputs]
    codes = np.random.default_rng(seed).integers(0, tops, (200, len(tops)))
    saved = file.loads(file.dumps(compile_rules(parse(to_text(theory)))))
    assert (
        reference_results(saved.graph, np, codes) == evaluate(compile_rules(theory).graph, codes)
    ).all()
