"""The names of found features, and the plain words for any feature."""

import re
from fractions import Fraction

import pytest

from lnn_hw.learn.frontend import bank
from lnn_hw.learn.frontend.amounts import band_name, duration_name
from lnn_hw.learn.frontend.wording import describe_feature
from lnn_hw.rules.parser import parse

HEAD = "input ecg, x, y: -5 .. 5 mV step 0.01\noutput label: a | b\nrate 360 Hz\n"


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (
            "log(mean(abs(bandpass(ecg, 10.8 Hz .. 13.6 Hz, order 2)) over 8 s))",
            "level of ecg from 10.8 to 13.6 Hz over 8 s (ln mV)",
        ),
        ("max(change(x over 1) over 36)", "steepest rise of x over 100 ms (mV)"),
        ("sum(x ago 18 over 18)", "sum of x from 100 ms to 50 ms ago (mV)"),
        ("x ago 360", "x 1 s ago (mV)"),
        ("correlation(x, y over recording)", "correlation of x and y over the recording"),
        ("energy(x, 5 .. 9 Hz over 1 s)", "energy of x from 5 to 9 Hz over 1 s (mV²)"),
        ("max(x over 1 s) / rms(x over 1 s)", "maximum of x over 1 s divided by RMS of x over 1 s"),
        (
            "log(range(x over 1 s)) - log(mean(abs(change(x over 1)) over 1 s))",
            "range of x over 1 s relative to roughness of x over 1 s (ln ratio)",
        ),
        ("mean(x > 1 over 1 s)", "mean of 'x > 1' over 1 s"),
        ("1000 * x", "1000 times x"),
        ("x + 2 * y - 3 * ecg", "x plus 2 times y less 3 times ecg"),
        (
            "log(range(x over 1 s)) - 0.86 * log(range(y over 1 s))",
            "ln(range of x over 1 s) less 0.86 times ln(range of y over 1 s)",
        ),
        ("log(range(x over 1 s)) - 3", "ln(range of x over 1 s) less 3 (ln mV)"),
        ("log(x) - log(y)", "x relative to y (ln ratio)"),
    ],
)
def test_a_feature_is_described_with_its_unit(formula, words):
    assert str(describe_feature(parse(f"{HEAD}feature = {formula}"), "feature")) == words


@pytest.mark.parametrize(
    ("low", "high", "name"),
    [
        ("10.8", "13.6", "11_to_14Hz"),
        ("1.5", "3", "near_2Hz"),
        ("0.38", "0.75", "near_600mHz"),
        ("1250", "1380", "1250_to_1380Hz"),
        ("38000", "75000", "38_to_75kHz"),
    ],
)
def test_a_bands_name_has_no_decimal_point(low, high, name):
    assert band_name(Fraction(low), Fraction(high)) == name


def test_a_windows_name_is_its_time():
    names = [duration_name(*each) for each in [(2880, 360), (64, 50), (64, 1e7), (64, None)]]
    assert names == ["8s", "1300ms", "6400ns", "64_samples"]


@pytest.mark.parametrize("rate", [None, 0.1, 360, 1e7])
def test_every_proposal_has_a_plain_name_and_words_of_its_own_input(rate):
    theory = parse(HEAD.replace("rate 360 Hz", f"rate {rate} Hz" if rate else ""))
    proposals = bank.propose(theory.inputs, bank.Scales(rate, (256, 1024), 1024, drifts=(4096,)))
    for name, quantity in bank.named(theory, proposals).items():
        assert name.isidentifier() and not re.search(r"\dp\d|_$", name)
        words = describe_feature(theory, quantity).text
        assert theory.sources([quantity]) <= set(re.findall(r"\w+", words))
