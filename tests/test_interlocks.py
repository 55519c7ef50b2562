"""An interlock means what it says, and a fact is exact on ordinary readings."""

import itertools
import operator
import random
from fractions import Fraction as F

import pytest
from running import codes_of, results

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.explanation.why import Reasons
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.model import file
from lnn_hw.model.compiler import interlocks
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.parser import parse, theory_of
from lnn_hw.rules.printer import to_text

HEAD = "input t: 0 .. 100 step 1\ninput u: 0 .. 120\ninput a: bit\noutput trip: bit\n"
NUMBER = "input t: 0 .. 100 step 1\noutput p: 0 .. 100 step 1\notherwise p is t\n"
TESTS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
}


@pytest.mark.parametrize(
    "condition, message",
    [
        ("t > 100", "'t > 100' is never true, since readings are clamped"),
        ("t >= 150 +- 60", "Widen the range of 't' (0 .. 100)"),
        ("t < 0 or t > 90", "'t < 0' is never true"),
        ("a or mean(u over 8) > 120", "'u' (0 .. 120)"),
        ("t == 100", "'t <= 100' is always true"),
        ("t in 90 .. 150", "'t <= 150' is always true"),
        ("not (t <= 100)", "is always true"),
        ("t - u > 100", "'t' (0 .. 100), 'u' (0 .. 120)"),
        ("t > limit", "at an end of a tunable's range"),
        ("t > 100 for 5 until a", "is never true"),
        ("t == 50.5", "can never fire"),
        ("t > 90 and t < 10", "no readings make 't > 90 and t < 10' true"),
        ("t > u and u > t + 1", "can never fire"),
        ("t > 90 +- 5 and t < 85 +- 5", "can never fire"),
        ("(a and not a) for 3", "can never fire"),
        ("sum(a over 4) > 4", "can never fire"),
        ("u is triangle(130, 140, 150)", "triangle has an edge that is never met"),
        ("not (u is trapezoid(5, 10, 120, 130))", "Widen the range of 'u'"),
        ("abs(t - 10) > 50", "'-(t - 10) > 50' is never true"),
        ("mean(max(t, u) over 4) > 110", "'t > 110' is never true"),
        ("max(t, u / 2) > limit - 20", "'u / 2 > limit - 20' is never true"),
        ("rms(u - 100 over 4) > 50", "'u - 100 > 50' is never true"),
    ],
)
def test_a_dead_interlock_is_refused(condition, message):
    text = f"{HEAD}tunable limit = 90 in 50 .. 110\nalways if {condition} then trip"
    with pytest.raises(LnnError, match=r"^m\.rules:6:1: ") as error:
        interlocks.check(parse(text, "m.rules"))
    assert message in str(error.value)


@pytest.mark.parametrize(
    "condition",
    [
        "t >= 100",
        "t <= 0",
        "t == 0",
        "t != 0",
        "crossings(t - 50 over 1) == 1",
        "t >= u",
        "t * u == 700",
        "t / u == 0.07",
        "abs(t - u) > 90",
        "max(t, u, 3) > 99",
        "u is triangle(-12, 0, 12)",
        "a and not (a ago 1)",
    ],
)
def test_a_live_interlock_is_accepted_and_fires(condition):
    text = f"{HEAD}always if {condition} then trip"
    interlocks.check(parse(text))
    assert set(results(text, [0, 150, 7], [5, 7, 100], [0, 1, 1])) == {0, 1}


@pytest.mark.parametrize(
    "line, message",
    [
        ("always p >= 120", "'p' cannot reach"),
        ("always if t > 5 then p is t + 200", "'p' cannot reach"),
        ("always if t > 5 then p is 2.5", "2.5 lies between two steps of 'p'"),
    ],
)
def test_a_value_that_an_output_cannot_take_is_refused(line, message):
    with pytest.raises(LnnError, match=message):
        interlocks.check(parse(NUMBER + line))


@pytest.mark.parametrize(
    "wide, narrow",
    [
        ("if t > 80 then y is warn", "if t > 90 then y is stop"),
        ("if t > 80 then y is warn", "if t > 90 and a then y is ok | stop"),
        ("if a then y is ok\nalways if t > 80 then y is warn", "if t > 90 or a then y is stop"),
        ("if t > 80 then p is 50", "if t > 90 then p is 0"),
        ("p is t", "if t > 90 then p <= 5"),
    ],
)
@pytest.mark.parametrize("schedule", ["", "every 4"])
def test_an_interlock_that_earlier_ones_always_overrule_is_refused(wide, narrow, schedule):
    head = f"{NUMBER}input a: bit\noutput y: ok | warn | stop\n{schedule}\n"
    with pytest.raises(LnnError, match=r"can never decide.* the one at <rules>:7:1"):
        interlocks.check(parse(f"{head}always {wide}\nalways {narrow}"))
    if "\n" not in wide and "|" not in narrow:
        interlocks.check(parse(f"{head}always {narrow}\nalways {wide}"))


def test_interlocks_that_agree_may_overlap():
    interlocks.check(parse(HEAD + "always if t > 80 then trip\nalways if t > 90 then trip"))
    interlocks.check(parse(NUMBER + "always if t > 80 then p is 5\nalways if t > 90 then p <= 9"))


@pytest.mark.parametrize("op", TESTS)
@pytest.mark.parametrize("limit", ["0.3", "-1.5", "0", "k", "b / 2"])
def test_a_fact_on_a_ratio_is_exact(op, limit):
    text = "input a, b: -10 .. 10\noutput y: bit\ntunable k = 0.3 in -2 .. 2\nr = a / b\n"
    values = [F(x) for x in ("-4.5", "-3", "-0.001", "0", "0.001", "0.9", "0.901", "2", "3", "4.5")]
    a, b = zip(*itertools.product(values, values), strict=True)
    ratios = [x / w if w else x * 10**9 for x, w in zip(a, b, strict=True)]
    limits = [w / 2 if "b" in limit else F(limit.replace("k", "0.3")) for w in b]
    wanted = list(map(TESTS[op], ratios, limits))
    assert results(f"{text}if r {op} {limit} then y", a, b) == wanted


def test_facts_on_long_products_and_roots_are_exact():
    head = "input v: 0 .. 20000\ninput i: 0 .. 5000\ninput k: 0 .. 10\noutput y: bit\n"
    readings = [229.99, 230, 230.01], [10] * 3, [1] * 3
    assert results(head + "if v * i * k > 2300 then y", *readings) == [0, 0, 1]
    readings = [529] * 3, [22.99, 23, 23.01], [0] * 3
    assert results(head + "if sqrt(v) >= i then y", *readings) == [1, 1, 0]


@pytest.mark.parametrize("seed", range(20))
def test_facts_are_exact_on_decimal_readings_with_no_declared_step(seed):
    rng = random.Random(seed)
    low, high, last = rng.choice(
        [
            (0, 20000, "0.01"),
            (90000, 110000, "0.01"),
            (0, 10**6, "0.1"),
            (0, 5000, "0.01"),
            (-40, 125, "0.01"),
            (0, 3.3, "0.0001"),
            (0, 10**7, "1"),
        ]
    )
    op, last = rng.choice(list(TESTS)), F(last)
    limit = last * 10 * rng.randint(int(low / last / 10) + 1, int(high / last / 10) - 1)
    readings = [limit + k * last for k in (-10, -1, 0, 1, 10)]
    wanted = [TESTS[op](x, limit) for x in readings]
    head = f"input x: {low} .. {high}\ninput w: {low - 7} .. {high * 1.2}\noutput y: bit\n"
    for line in (f"if x {op} {float(limit)}", f"always if x {op} w", f"if 2 * x - w {op} w"):
        assert results(f"{head}{line} then y", readings, [limit] * 5) == wanted


def test_a_threshold_with_many_decimals_makes_its_readings_as_fine():
    text = "input a, b: 0 .. 100\noutput y: bit\ngap = abs(a - b)\nif gap > 0.002 then y"
    assert results(text, [50.002, 50.003, 49.9979], [50] * 3) == [0, 1, 1]


def test_a_value_that_an_interlock_sets_is_exact():
    head = "input rpm: 0 .. 20000\ninput x: 0 .. 50\noutput motor: -100 .. 100\n"
    head += "otherwise motor is 50\n"
    for value, wanted in (("0", 0), ("12.345", 12.345), ("x / 2", 16.665)):
        text = f"{head}always if rpm > 10000 then motor is {value}"
        assert results(text, [10000, 10001], [33.33] * 2) == [50, wanted]
    assert results(head + "always motor <= 33.333333", [0], [0]) == [33.333333]


def test_only_what_must_be_exact_gets_more_bits():
    text = "input a, b: 0 .. 1700\ninput c: 0 .. 1700 rounded\noutput y: bit\n"
    theory = parse(text + "if a > 200 +- 150 and b > 200 and c > 200 then y")
    assert [field.width for field in theory.inputs] == [10, 18, 10]
    assert parse(to_text(theory)) == theory
    with pytest.raises(LnnError, match="1:7: an exact 'x' would need more than 32 bits"):
        parse("input x: 0 .. 1e12\noutput y: bit\nif x > 5 then y")


def test_the_rules_of_a_saved_model_keep_its_coding():
    text = "input t: 0 .. 100 rounded\noutput y: bit\nevery 2\nalways if t > 90 then y"
    saved = file.dumps(compile_rules(parse(text), text.replace(" rounded", "")))
    model = file.loads(saved.replace('"format": 3', '"format": 1'))
    theory = theory_of(model)
    assert theory.inputs == model.inputs != parse(model.written).inputs
    assert theory.tripping(theory.guards()[0]) == theory.guards()[0]


@pytest.mark.parametrize(
    "schedule, wanted",
    [
        ("every 4", [None, None, None, 1, None, None, None, 0]),
        ("every recording", [*[None] * 7, 1]),
        ("decide when t == 11", [None, 1, *[None] * 5, 0]),
    ],
)
def test_a_trip_between_results_is_never_lost(schedule, wanted):
    text = f"input t: 0 .. 100\noutput trip: bit\n{schedule}\nalways if t > 90 then trip"
    assert results(text, [10, 99, 99, 10, 10, 10, 10, 11]) == wanted
    assert to_text(parse(text)).endswith("always if t > 90 then trip\n")


def test_a_restriction_makes_an_event_unless_it_reads_only_earlier_results():
    text = "input t: 0 .. 100\noutput y: ok | warn | stop\ndecide when t == 11\n"
    text += "always if t > 90 then y is not ok\nalways if y was warn then y is not ok"
    assert results(text, [10, 99, 99, 10, 11]) == [None, "warn", None, None, "warn"]


def test_a_trip_between_results_bounds_a_number_and_may_latch():
    assert results(NUMBER + "every 2\nalways if t > 90 then p <= 5", [99, 50, 50, 50])[1::2] == [
        5,
        50,
    ]
    text = HEAD + "every 2\nalways if t > 90 until a then trip"
    reset = [0, 0, 0, 0, 1, 0, 0, 0]
    assert results(text, [99, *[0] * 7], [0] * 8, reset)[1::2] == [1, 1, 0, 0]


def why(text, *columns):
    model = compile_rules(parse(text), text)
    rows = Rows(codes_of(model.inputs, columns), {})
    texts, numbers = Reasons(model)(rows, evaluate(model.graph, rows.codes))
    return [texts[k] for k in numbers]


def test_why_names_the_interlock_that_won():
    locks = "always p >= 20", "always if t > 90 then p is 0", "always if t > 60 then p <= 70"
    assert why(NUMBER + "\n".join(locks), [95, 10, 50, 65, 80]) == [
        *("always p >= 20", "always p >= 20", "otherwise", "otherwise", locks[2])
    ]
    assert why(NUMBER + "\n".join(locks[::-1]), [95]) == ["always if t > 90"]
    text = HEAD + "every 2\nalways if a then not trip\nalways if t > 90 then trip"
    assert why(text, [99, 0, 99, 0], [0] * 4, [0, 0, 1, 0])[1::2] == [
        "always if t > 90",
        "always if a",
    ]


def test_why_names_a_departure_where_a_result_is_due():
    text = "input x: 0 .. 9 step 1\noutput y: anomaly\nevery 2\nnormal calm = x in 2 .. 4"
    assert [reason[:7] for reason in why(text, [9, 3, 3, 7])[1::2]] == ["all is ", "x is 7:"]


def test_why_tells_a_fallback_from_the_closest_label():
    text = "input x: 0 .. 9 step 1\noutput y: p | q\nif x > 6 +- 3 then y is q\n"
    assert why(text + "otherwise y is q", [0, 9]) == ["no rule fires", "x > 6 +- 3"]
    assert why(text, [5]) == ["no rule is over one half, and this label comes closest"]


def test_why_names_points_groups_and_earlier_results():
    text = (
        "input x: 0 .. 9 step 1\noutput y: p | q | r\ny += p 0.5\nif x > 6 then y += q 2\n"
        "if x > 7 then y += q 3, r 1\nif x == 3 then y is q | r\nif y was q and x < 2 then y is r"
    )
    assert why(text, [0, 8, 1, 3]) == [
        *("not (x > 7); not (x > 6)", "x > 6; x > 7", "y was q and x < 2", "x == 3")
    ]
