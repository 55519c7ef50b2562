"""A tunable takes the unit of whatever it meets, or is refused with the unit to declare."""

import pytest
from running import results

from lnn_hw.errors import LnnError
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

VOLTS = "input x: 0 .. 5 V step 0.001\noutput y: bit\ntunable t = 1500 in 0 .. 4000 mV\n"
HEAT = "input x: 0 .. 200 degC step 0.1\noutput y: bit\ntunable t = 212 in 32 .. 300 degF\n"
TIME = "rate 100 Hz\ninput x: 0 .. 9 step 1\noutput y: bit\ntunable t = 50 in 0 .. 900 ms\n"


@pytest.mark.parametrize(
    "head, condition, below, above",
    [
        (VOLTS, "x > t", 1.5, 1.501),
        (VOLTS, "t < x", 1.5, 1.501),
        (VOLTS, "x - t > 0.5", 2, 2.001),
        (VOLTS, "x + 0.5 > t", 1, 1.001),
        (VOLTS, "-x < -t", 1.5, 1.501),
        (VOLTS, "abs(x - t) > t", 3, 3.001),
        (VOLTS, "max(x, t) > 1.6", 1.6, 1.601),
        (VOLTS, "x in t .. 5", 1.499, 1.5),
        (VOLTS, "rms(x over 4) > t", 1.5, 1.501),
        (VOLTS + "level = mean(x over 4)\nlimit = t\n", "level > limit", 1.5, 1.501),
        (VOLTS, "x > t / 1000", 1.5, 1.501),
        (VOLTS, "x * 1000 > t", 1.5, 1.501),
        (VOLTS + "tunable k = 1 in 0 .. 2 V\n", "x > t + k", 2.5, 2.501),
        (VOLTS + "tunable k = 1 in 0 .. 2 V\n", "x > k + t", 2.5, 2.501),
        (VOLTS + "tunable k = 1 in 0 .. 2 V\n", "x > 2 * k + 0.5", 2.5, 2.501),
        (VOLTS + "tunable k = 30 in 0 .. 90 degC\n", "20 * x > k", 1.5, 1.501),
        (HEAT, "x > t", 100, 100.1),
        (HEAT.replace("212 in 32 .. 300 degF", "300 in 280 .. 400 K"), "x > t", 26.8, 26.9),
    ],
)
def test_a_threshold_is_converted(head, condition, below, above):
    text = f"{head}if {condition} then y"
    assert [results(text, [x]) for x in (below, above)] == [[0], [1]]
    assert to_text(parse(to_text(parse(text)))) == to_text(parse(text))


def test_a_difference_of_temperatures_has_no_offset():
    text = HEAT.replace("212", "36") + "if change(x over 1) > t then y"
    assert results(text, [0, 20, 40.1]) == [0, 0, 1]


@pytest.mark.parametrize("time", ["since(x < 5)", "sum(x > 5 over 60)"])
def test_a_time_becomes_samples(time):
    text, x = f"{TIME}if {time} > t then y", [0] + [9] * 20
    assert results(text, x).index(1) == 6
    step = parse(text).quantities["t"].field.step
    assert results(text, x, past={"t": round(120 / step)}).index(1) == 13


def test_an_output_takes_a_tunable_in_its_own_unit():
    text = VOLTS.replace("bit", "0 .. 5 V step 0.001") + "otherwise y is x\nalways y <= t"
    assert results(text, [1, 4]) == [1, 1.5]


@pytest.mark.parametrize(
    "text, remedy",
    [
        (
            VOLTS.replace("mV", "g") + "if x > t then y",
            "does not convert to V. Declare its range in V.",
        ),
        (VOLTS + "if x > 2 * t then y", "Declare its range in V."),
        (VOLTS + "if x > t + 0.5 then y", "Declare its range in V."),
        (VOLTS + "if since(x > 1) > t then y", "Declare its range in samples."),
        (HEAT + "if x - t > 3 then y", "whose zero is not that of degC."),
        (TIME.replace("rate 100 Hz", "") + "if since(x > 1) > t then y", "'rate 100 Hz'."),
    ],
)
def test_what_cannot_be_converted_is_refused(text, remedy):
    with pytest.raises(LnnError, match=r"^<rules>:\d:\d+: ") as error:
        parse(text)
    assert remedy in str(error.value)
