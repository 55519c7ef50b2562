"""Units in rules: between inputs, in products, and from inputs to outputs."""

import random
from dataclasses import replace

import pytest
from running import results

from lnn_hw.errors import LnnError
from lnn_hw.rules import units
from lnn_hw.rules.parser import parse, parse_learned
from lnn_hw.rules.printer import to_text


def rules(a, b, line, y="bit"):
    inputs = f"input a: 0 .. 4000 {a} step 0.5\ninput b: 0 .. 4000 {b} step 0.5\n"
    return f"rate 10 Hz\n{inputs}output y: {y}\n{line}"


@pytest.mark.parametrize(
    "source, target, value, expected",
    [
        ("MPa", "kPa", 8, 8000),
        ("Mpa", "KPA", 8, 8000),
        ("psi", "bar", 100, 6.894757),
        ("mv", "Volts", 8, 0.008),
        ("msec", "Seconds", 8, 0.008),
        ("millivolts", "µV", 1, 1000),
        ("RPM", "°/sec", 8, 48),
        ("m/s**2", "g", 9.80665, 1),
        ("m s-2", "mG", 9.80665, 1000),
        ("ft/s²", "m/s/s", 1, 0.3048),
        ("Kelvin", "deg C", 8, -265.15),
        ("degrees Fahrenheit", "℃", 212, 100),
        ("MW", "kW", 8, 8000),
        ("kWh", "MJ", 1, 3.6),
        ("mph", "km/h", 1, 1.609344),
        ("kg", "g", 1, 1000),
        ("G", "uT", 1, 100),
        ("kΩ", "Ohms", 1, 1000),
        ("l/min", "m3/h", 1000, 60),
        ("inHg", "hPa", 1, 33.86389),
        ("N·m", "mNm", 1, 1000),
        ("%RH", "percent", 5, 5),
        ("PPM", "ppm", 5, 5),
    ],
)
def test_usual_spellings_convert(source, target, value, expected):
    factor, offset = units.conversion(source, target)
    assert float(factor * value + offset) == pytest.approx(expected)


@pytest.mark.parametrize("pair", [("mw", "W"), ("mpa", "Pa"), ("mhz", "Hz"), ("rpm", "Hz")])
def test_a_doubtful_unit_does_not_convert(pair):
    assert units.conversion(*pair) is None


@pytest.mark.parametrize(
    "a, b, condition, other, below, above",
    [
        ("V", "mV", "a > b", 2000, 2, 2.5),
        ("mV", "V", "a > b", 2, 2000, 2000.5),
        ("V", "mV", "mean(a over 2) > max(b over 2)", 2000, 2, 2.5),
        ("degC", "degF", "a > b", 212, 100, 100.5),
        ("K", "degC", "a > b", 27, 300, 300.5),
        ("V", "mV", "a > b / 1000", 2000, 2, 2.5),
        ("V", "mV", "1000 * a > b", 2000, 2, 2.5),
        ("V", "mV", "a > 2 * b / 1000 + 1", 2000, 5, 5.5),
        ("V", "mV", "b / 1000 + a > 30", 2000, 28, 28.5),
        ("V", "mV", "a / b * 1000 > 1.1", 2000, 2, 2.5),
        ("degC", "degF", "a * 1.8 + 32 > b", 212, 100, 100.5),
        ("degC", "degF", "a > (b - 32) / 1.8 + 10", 212, 110, 110.5),
        ("degC", "K", "a - b + 273 > 0", 300, 27, 27.5),
        ("g", "m/s2", "a > b / 9.8", 98, 10, 10.5),
        ("V", "mA", "a > 0.5 * b", 4, 2, 2.5),
        ("V", "mV", "a > 1 * b", 4, 4, 4.5),
        ("apples", "pears", "a + b > 8", 4, 4, 4.5),
        ("V", "", "a > b", 4, 4, 4.5),
        ("volts", "V", "a + b > 8", 4, 4, 4.5),
    ],
)
def test_inputs_meet_in_one_unit(a, b, condition, other, below, above):
    text = rules(a, b, f"always if {condition} then y")
    assert [results(text, [x], [other]) for x in (below, above)] == [[0], [1]]


@pytest.mark.parametrize(
    "a, b, value, unit, expected",
    [
        ("V", "mV", "a", "mV", 3000),
        ("V", "mV", "a * 1000", "mV", 3000),
        ("V", "mV", "a + b / 1000", "mV", 3500),
        ("V", "mA", "a * b", "W", 1.5),
        ("V", "mA", "a / b", "ohm", 6),
        ("degC", "degC", "a", "degF", 37.4),
        ("degC", "degC", "b - a", "K", 497),
        ("mg", "mg", "sqrt(b * b)", "g", 0.5),
    ],
)
def test_an_output_takes_a_value_in_its_own_unit(a, b, value, unit, expected):
    text = rules(a, b, f"always if true then y is {value}", f"0 .. 4000 {unit} step 0.1")
    assert results(text, [3], [500]) == [pytest.approx(expected)]


def test_samples_and_times_meet_through_the_rate():
    assert results(rules("V", "s", "if since(a > 0) > b then y"), [1] + [0] * 7, [0.5] * 8)[
        5:7
    ] == [0, 1]
    timer = rules("V", "s", "always if true then y is since(a > 0)", "0 .. 9 s step 0.1")
    assert results(timer, [1, 0, 0], [0] * 3) == [0, 0.1, 0.2]


@pytest.mark.parametrize(
    "a, b, condition, remedy",
    [
        ("V", "mV", "a + b > 30", "'b * 0.001'"),
        ("V", "mV", "b + a > 30", "'a * 1000'"),
        ("V", "mV", "max(a, b) > 3", "Declare its range in V."),
        ("g", "mg", "length(a, b) > 3", "Declare its range in g."),
        ("V", "mV", "a > b +- 1", "the spread"),
        ("V", "mV", "a > 2 * b", "the numbers beside it"),
        ("V", "mV", "b / a > 2", "plain ratio"),
        ("degC", "K", "a > b + 5", "the numbers beside it"),
        ("V", "A", "a > b", "'1 * b'"),
    ],
)
def test_a_doubtful_meaning_is_refused(a, b, condition, remedy):
    with pytest.raises(LnnError, match=r"^<rules>:5:\d+: ") as error:
        parse(rules(a, b, f"if {condition} then y"))
    assert remedy in str(error.value)


def test_printing_keeps_the_meaning_of_plain_numbers():
    """Training and earlier formats ignore units, and their rules must read back the same."""
    rng, kinds = random.Random(0), ["V", "mV", "A", "degC", "degF", "K", "s", "apples", ""]
    forms = ["{} + {}", "{} - {}", "max({}, {})", "2 * {} - {}", "{} + 3", "({}) / (b + 1)"]
    readings = [[rng.randrange(40) for _ in range(8)] for _ in "ab"]

    def value(depth):
        if not depth:
            return rng.choice("ab")
        return f"({rng.choice(forms).format(value(depth - 1), value(rng.randrange(depth)))})"

    for _ in range(40):
        a, b, y = rng.choices(kinds, k=3)
        test = f"v > {rng.choice([value(0), value(1), '7'])}"
        lines = (
            f"v = {value(rng.randrange(3))}\nalways if {test} then y is {value(rng.randrange(2))}"
        )
        theory = parse_learned(rules(a, b, lines, f"-200 .. 200 {y} step 1"))
        bare = {
            role: tuple(replace(field, unit="") for field in getattr(theory, role))
            for role in ("inputs", "outputs")
        }
        assert results(to_text(theory), *readings) == results(
            to_text(replace(theory, **bare)), *readings
        )
