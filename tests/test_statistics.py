"""Statistics keep their stated relative error on quiet signals, large offsets and wide inputs."""

import operator
from fractions import Fraction

import graphs
import numpy as np
import pytest
from running import quantity, results
from scipy import signal, stats

from lnn_hw.graph import ops, wide
from lnn_hw.graph.graph import Builder
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.reference import reference_results
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.styles import make_core
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.network import trace
from lnn_hw.rules.parser import parse

# Each statistic's exact value, its relative error and its absolute error, as the reference states.
STATISTICS = {
    "rms(x": (lambda x, w: np.sqrt(np.mean(x * x)), 0.003, 0),
    "std(x": (lambda x, w: np.std(x), 0.003, 0),
    "skew(x": (lambda x, w: stats.skew(x - x[0]), 0.003, 0.001),
    "kurtosis(x": (lambda x, w: stats.kurtosis(x - x[0], fisher=False), 0.003, 0.001),
    "correlation(x, w": (lambda x, w: stats.pearsonr(x - x[0], w - w[0]).statistic, 0.003, 0.001),
}
# The least and greatest reading, the step, and the declaration.
INPUTS = {
    "12 bits": (0, 4095, 1, "0 .. 4095 step 1"),
    "16 bits": (-8, 8, 16 / 65535, "-8 .. 8 bits 16"),
    "barometer": (0, 110000, 0.1, "0 .. 110000 step 0.1"),
    "24 bits": (-(2**23), 2**23 - 1, 1, "-8388608 .. 8388607 step 1"),
    "32 bits": (0, 2**32 - 1, 1, "0 .. 4294967295 step 1"),
}


def recordings(kind, length, count=14, seed=0):
    """Two related signals, from one step of noise to the whole range, at zero or on an offset."""
    low, high, step, _ = INPUTS[kind]
    rng, top = np.random.default_rng(seed), round((high - low) / step)
    shapes = [rng.normal, rng.exponential, lambda size: 9.0 * (rng.random(size) < 0.05)]
    pairs = []
    for k, size in enumerate(np.geomspace(0.5, top / 2, count)):
        x = shapes[k % 3](size=length) * size
        x[-2:] += 1, -1
        w = rng.uniform(-1, 1) * x + rng.normal(size=length) * size
        w[-2:] += 2, -2
        level = rng.uniform(0.1, 0.9) * top if k % 2 else max(-low / step, 2)
        pairs.append(low + step * np.clip(np.round(np.array([x, w]) + level), 0, top))
    return np.array(pairs)


def at_ends(text, kind, pairs, schedule=""):
    """The value of a quantity on the last sample of each recording."""
    x, w, length = pairs[:, 0].ravel(), pairs[:, 1].ravel(), pairs.shape[2]
    head = f"rate 1 kHz\n{schedule}\ninput x, w: {INPUTS[kind][3]}\nq = "
    return quantity(head + text, x, w, first=np.arange(len(x)) % length == 0)[0][
        length - 1 :: length
    ]


@pytest.mark.parametrize("call", STATISTICS)
@pytest.mark.parametrize(
    "kind, window",
    [
        ("12 bits", 64),
        ("16 bits", 50),
        ("barometer", 256),
        ("24 bits", 100),
        ("24 bits", "recording"),
        ("32 bits", 24),
    ],
)
def test_a_statistic_keeps_its_relative_error(call, kind, window):
    exact, relative, absolute = STATISTICS[call]
    pairs = recordings(kind, 40 if window == "recording" else window)
    got = at_ends(f"{call} over {window})", kind, pairs)
    wanted = np.array([exact(x, w) for x, w in pairs])
    assert (abs(got - wanted) <= relative * abs(wanted) + absolute).all()


def rms(x):
    return np.sqrt(np.mean(x * x))


COMPOSED = {
    "max(abs(x) over 32) / rms(x over 32)": (lambda x, w: abs(x).max() / rms(x), 0.004, 0),
    "std(x over 32) / mean(abs(x) over 32)": (lambda x, w: x.std() / abs(x).mean(), 0.004, 2**-24),
    "rms(x over 32) * std(w over 32)": (lambda x, w: rms(x) * w.std(), 0.006, 0),
    "sqrt(mean(x * x over 32))": (lambda x, w: rms(x), 0.003, 0),
    "length(x, w, x - w)": (lambda x, w: np.linalg.norm([x[-1], w[-1], x[-1] - w[-1]]), 0.003, 0),
    "log(std(x over 32))": (lambda x, w: np.log(x.std()), 0, 0.014),
    "log(rms(x over recording))": (lambda x, w: np.log(rms(x)), 0, 0.014),
    "mean(x * x over recording)": (lambda x, w: np.mean(x * x), 0.001, 1 / 16),
    "mean(x > w over recording)": (lambda x, w: np.mean(x > w), 0, 2**-15),
}


@pytest.mark.parametrize("text", COMPOSED)
@pytest.mark.parametrize("kind", ["16 bits", "24 bits"])
def test_arithmetic_on_statistics_keeps_its_relative_error(text, kind):
    (exact, relative, absolute), pairs = COMPOSED[text], recordings(kind, 32, seed=1)
    wanted = np.array([exact(x, w) for x, w in pairs])
    assert (abs(at_ends(text, kind, pairs) - wanted) <= relative * abs(wanted) + absolute).all()


@pytest.mark.parametrize("top", [100, 2**15, 2**23])
def test_a_ratio_of_any_two_readings(top):
    rng = np.random.default_rng(top)
    x, w = (top ** rng.random((2, 300))).round() * rng.choice([-1, 1], (2, 300))
    x[:3], w[:3] = (0, 1, -1), 0
    got, _ = quantity(f"input x, w: -{top} .. {top} step 1\nq = x / w", x, w)
    assert got[0] == 0 and got[1] == -got[2] > top
    assert (abs(got[3:] - x[3:] / w[3:]) <= 0.0005 * abs(x[3:] / w[3:]) + 2**-24).all()


def test_a_fine_term_is_not_lost_beside_a_wide_one():
    text = "input x, w: -8388608 .. 8388607 step 1\nq = x * x * 1000 + x / w"
    assert quantity(text, [1, 900], [2, 3])[0] == pytest.approx([1000.5, 810000300], abs=0.3)


def test_a_product_near_zero_is_not_the_difference_of_large_terms():
    text, step = "input x, w: -1 .. 1 bits 24\nq = x * w * x", 2 / (2**24 - 1)
    x, w = np.array([[40.5, -900.5], [7000.5, 3e6 + 0.5]]) * step
    assert quantity(text, x, w)[0] == pytest.approx(x * w * x, rel=0.01, abs=0)


@pytest.mark.parametrize("call", ["ema(x * x over 64)", "decimate(x * x, 64)"])
def test_a_wide_product_can_be_averaged(call):
    got, _ = quantity(f"input x: -1 .. 1 bits 32\nq = {call}", [0.001] * 64)
    assert got[-1] == pytest.approx(1e-6, rel=1e-4)


@pytest.mark.parametrize("test", [">", ">=", "<", "<="])
@pytest.mark.parametrize("call", ["std(x over 1024)", "std(x over recording)"])
def test_a_fact_on_a_wide_statistic_is_exact(call, test):
    holds = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}[test]
    sizes = 2, 3, 4
    x = np.concatenate([8_000_000 + size * np.resize([1, -1], 1024) for size in sizes])
    text = f"input x: {INPUTS['24 bits'][3]}\noutput y: bit\nif {call} {test} 3 then y"
    got = results(text, x, first=np.arange(len(x)) % 1024 == 0)[1023::1024]
    assert got == [holds(size, 3) for size in sizes]


def test_concepts_shapes_and_outputs_read_a_wide_statistic():
    head = f"rate 1 kHz\ninput x: {INPUTS['24 bits'][3]}\n"
    x, energy = np.resize([0, 20, 0, -20], 400), "energy(x, 200 .. 300 Hz over 64)"
    for test, wanted in {
        "> 190 +- 0.01": 1,
        "> 210 +- 5": 0,
        "is triangle(180, 200, 220)": 1,
    }.items():
        assert results(f"{head}output y: bit\nif {energy} {test} then y", x)[-1] == wanted
    number = f"{head}output y: 0 .. 1000 step 0.01\nalways y is {energy} / 7"
    assert results(number, x)[-1] == pytest.approx(200 / 7, rel=0.02)


@pytest.mark.parametrize("kind", ["16 bits", "24 bits"])
def test_the_energy_of_quiet_and_loud_signals(kind):
    pairs = recordings(kind, 400, count=6)
    sections = signal.butter(1, (100, 250), "bandpass", fs=1000, output="sos")
    wanted = [np.mean(signal.sosfilt(sections, x - x[0])[-200:] ** 2) for x, _ in pairs]
    assert at_ends("energy(x, 100 .. 250 Hz over 200)", kind, pairs) == pytest.approx(wanted, 0.02)


@pytest.mark.parametrize("top", [2**15, 2**23])
@pytest.mark.parametrize(
    "kind, corners, order",
    [("highpass", 5, 2), ("lowpass", 0.5, 2), ("highpass", 2, 4), ("bandpass", (1, 4), 1)],
)
def test_a_filter_with_a_low_corner_follows_scipys(kind, corners, order, top):
    t = np.arange(12000) / 48000
    band = " .. ".join(map(str, np.atleast_1d(corners)))
    text = (
        f"rate 48 kHz\ninput x: -{top} .. {top - 1} step 1\nq = {kind}(x, {band} Hz, order {order})"
    )
    sections = signal.butter(order, corners, kind, fs=48000, output="sos")
    sizes = np.array([[200], [top / 3]])
    x = (sizes * (np.sin(2 * np.pi * 3 * t) + (t > 0.01))).round() - top // 2
    got, _ = quantity(text, x.ravel(), first=np.arange(x.size) % len(t) == 0)
    wanted = signal.sosfilt(sections, x - x[:, :1]) + (x[:, :1] if kind == "lowpass" else 0)
    assert (abs(got.reshape(x.shape) - wanted) <= 0.012 * 2 * sizes + order).all()


@pytest.mark.parametrize("seed", range(40))
def test_a_wide_sum_is_exact(seed):
    rng = np.random.default_rng(seed)
    widths = rng.integers(1, 58, 3).tolist()
    weights = [
        int(rng.integers(-(2**40), 2**40) >> rng.integers(40)) << int(rng.integers(90))
        for _ in widths
    ]
    bias, g = int(rng.integers(-(2**60), 2**60)) << 30, Builder(widths)
    nodes = [g.dot([(g.add(ops.Input(k, w)), 1)], -1 << w - 1) for k, w in enumerate(widths)]
    most = sum(abs(weight) << w for weight, w in zip(weights, widths, strict=True)) + abs(bias)
    total, bits = (
        wide.WideSum(tuple(zip(nodes, weights, strict=True)), bias),
        int(rng.integers(1, 57)),
    )
    shift = most.bit_length() - 57
    graph = g.finish([wide.shifted(g, total, shift), wide.divided(g, total, bits)[1]])
    codes = np.array([[0, 2**w - 1, *rng.integers(2**w, size=30)] for w in widths]).T
    sums = (codes.astype(object) - [1 << w - 1 for w in widths]) @ np.array(weights, object) + bias
    wanted = [[Fraction(x) // 2**shift, x % 2**bits] for x in sums]
    assert (
        reference_results(graph, np, codes).tolist()
        == reference_results(optimise(graph), np, codes).tolist()
        == wanted
    )


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [None, 1], ids=["parallel", "folded"])
def test_both_styles_compute_limbs_and_floating_point_bit_for_bit(lanes):
    calls = ["kurtosis(x over 3)", "x / rms(x over 3)", "highpass(x, 0.5 Hz)"]
    lines = "".join(f"q{k} = {call}\n" for k, call in enumerate(calls))
    head = f"rate 48 kHz\nevery 2\ninput x: {INPUTS['24 bits'][3]}\noutput y: bit\n"
    model = compile_rules(parse(head + lines))
    g = trace(model.inputs, model.units)
    nodes = [g.names[f"q{k}"] for k in range(3)]
    graph = model.closed(g, [g.dot([(x, 1)], -g.range(x).lo) for x in nodes])
    codes = np.array([[2, -1, 5, 0, 8_388_607, -8_388_608, 900, -40_000]]).T + 2**23
    core = make_core(graph, graphs.output_widths(graph), Target(), lanes)
    (got,), *_ = graphs.simulate(core, [codes])
    assert len(np.unique(got)) > 8 and (got == graphs.expected(graph, codes)).all()


@pytest.mark.parametrize("amplitude", [20, 3000, 8_000_000])
def test_the_envelope_of_quiet_and_loud_signals(amplitude):
    x = (amplitude * np.sin(2 * np.pi * 0.173 * np.arange(600))).round()
    got, _ = quantity(f"rate 1 kHz\ninput x: {INPUTS['24 bits'][3]}\nq = envelope(x, 10 Hz)", x)
    assert abs(got[300:] - amplitude).max() <= 0.02 * amplitude + 2


@pytest.mark.slow
@pytest.mark.parametrize("bits", [12, 22, 32])
@pytest.mark.parametrize("kind", ["lowpass", "highpass"])
def test_the_lowest_corner_at_every_width(kind, bits):
    top = (1 << bits) - 1
    text = f"rate 48 kHz\ninput x: 0 .. {top} step 1\nq = {kind}(x, 0.1 Hz)"
    x = np.r_[0, np.full(150_000, top)]
    wanted = signal.sosfilt(signal.butter(2, 0.1, kind, fs=48000, output="sos"), x)
    assert abs(quantity(text, x)[0] - wanted).max() <= 0.012 * top + 2


def test_the_lowest_corner_that_the_reference_states():
    text = f"rate 48 kHz\ninput x: {INPUTS['24 bits'][3]}\nq = highpass(x, 0.1 Hz)"
    x = np.r_[0, np.full(20_000, 5000)]
    wanted = signal.sosfilt(signal.butter(2, 0.1, "highpass", fs=48000, output="sos"), x)
    assert abs(quantity(text, x)[0] - wanted).max() <= 0.012 * 5000
