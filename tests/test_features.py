"""The signal features, against SciPy and NumPy, within the errors that the reference states."""

from dataclasses import replace
from itertools import pairwise

import graphs
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from running import quantity, results
from scipy import signal, stats

from lnn_hw.errors import LnnError
from lnn_hw.graph.passes import optimise
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.styles import make_core
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.network import trace
from lnn_hw.model.units.signals import Biquad
from lnn_hw.rules import features
from lnn_hw.rules.features import Span, WaveValue
from lnn_hw.rules.parser import parse

COUNTS = "rate 1 kHz\ninput x, w: -32768 .. 32767 step 1\nq = "


def noise(size=1500, seed=0):
    """Skewed, with an offset far above its spread."""
    return np.random.default_rng(seed).gamma(2, 600, size).round() + 15000


def windows(x, n):
    return sliding_window_view(np.r_[np.full(n - 1, x[0]), x], n)


def butterworth(x, kind, corners, order, rate=1000):
    sections = signal.butter(order, corners, kind, fs=rate, output="sos")
    return signal.sosfilt(sections, x, zi=signal.sosfilt_zi(sections) * x[0])[0]


FILTERS = [
    ("lowpass(x, 50 Hz)", "lowpass", 50, 2),
    ("lowpass(x, 2 Hz, order 1)", "lowpass", 2, 1),
    ("lowpass(x, 0.4 kHz, order 5)", "lowpass", 400, 5),
    ("highpass(x, 3 Hz)", "highpass", 3, 2),
    ("highpass(x, 200 Hz, order 3)", "highpass", 200, 3),
    ("bandpass(x, 200 Hz .. 300 Hz)", "bandpass", (200, 300), 1),
    ("bandpass(x, 0.02 .. 0.03 kHz, order 2)", "bandpass", (20, 30), 2),
    ("bandpass(x, 5 Hz .. 450 Hz, order 3)", "bandpass", (5, 450), 3),
    ("bandstop(x, 45 Hz .. 55 Hz)", "bandstop", (45, 55), 1),
    ("bandstop(x, 100 Hz .. 200 Hz, order 2)", "bandstop", (100, 200), 2),
]


@pytest.mark.parametrize("text, kind, corners, order", FILTERS)
def test_a_filter_follows_scipys(text, kind, corners, order):
    x = (3000 * signal.chirp(np.arange(3000) / 1000, 1, 3, 490, "log")).round() + 9000
    got, step = quantity(COUNTS + text, x, x)
    assert abs(got - butterworth(x, kind, corners, order)).max() <= 0.012 * 3000 + 2 * order * step
    assert 0.2 < step < 8


@pytest.mark.parametrize("text, kind, corners, order", FILTERS)
def test_a_filter_survives_its_worst_input_and_then_settles_exactly(text, kind, corners, order):
    impulse = butterworth(np.arange(1500) == 1, kind, corners, order)
    worst = np.where(impulse[::-1] > 0, 32767, -32768)
    x = np.r_[worst, -1 - worst, np.full(3000, 77)]
    got, _ = quantity(COUNTS + text, x, x)
    wanted = butterworth(x, kind, corners, order)
    assert abs(got - wanted).max() < 0.02 * abs(wanted).max()
    assert set(got[-200:]) == {77 if kind in ("lowpass", "bandstop") else 0}


def test_a_saved_filter_that_could_ring_is_refused():
    model = compile_rules(parse(COUNTS + "bandpass(x, 20 Hz .. 30 Hz)\noutput y: bit"))
    for damage in ({"guard": 1}, {"a": (0, 1 << 40)}, {"b": (1, 1, 1)}):
        units = [replace(u, **damage) if isinstance(u, Biquad) else u for u in model.units]
        with pytest.raises(ValueError, match="could overflow or ring"):
            assert replace(model, units=tuple(units)).graph


# Each statistic's exact value and its error here. `test_statistics.py` tests relative errors.
STATISTICS = {
    "mean(x": (lambda x, w: x.mean(-1), 1 / 16),
    "range(x": (lambda x, w: np.ptp(x, -1), 0),
    "rms(x": (lambda x, w: np.sqrt((x * x).mean(-1)), 5),
    "std(x": (lambda x, w: x.std(-1), 1),
    "skew(x": (lambda x, w: stats.skew(x, -1), 0.005),
    "kurtosis(x": (lambda x, w: stats.kurtosis(x, -1, fisher=False), 0.03),
    "correlation(x, w": (lambda x, w: stats.pearsonr(x, w, axis=-1).statistic, 0.003),
}


@pytest.mark.parametrize("n", [50, 256])
@pytest.mark.parametrize("call", STATISTICS)
def test_a_statistic_of_a_window(call, n):
    x, (exact, error) = noise(), STATISTICS[call]
    w = noise(seed=1) - 2 * x
    got, _ = quantity(f"{COUNTS}{call} over {n})", x, w)
    assert abs(got[n:] - exact(windows(x, n)[n:], windows(w, n)[n:])).max() <= error


@pytest.mark.parametrize("call", STATISTICS)
def test_a_statistic_of_each_recording(call):
    x, (exact, error) = noise(), STATISTICS[call]
    w, cuts = noise(seed=1) - 2 * x, [0, 300, 1000, 1500]
    first = np.isin(np.arange(1500), cuts)
    text = f"every recording up to 1 s\n{COUNTS}{call} over recording)"
    got, _ = quantity(text, x, w, first=first)
    for start, end in pairwise(cuts):
        assert abs(got[end - 1] - exact(x[start:end], w[start:end])) <= error


@pytest.mark.slow
@pytest.mark.parametrize(
    "span", ["0 .. 1 step 1", "-8 .. 8 bits 16", "0.1 .. 3.3", "-1 .. 1 bits 32"]
)
@pytest.mark.parametrize("length", ["3", "4096", "recording"])
def test_no_statistic_overflows_at_the_ends_of_a_range(span, length):
    calls = " + ".join(f"{call} over {length})" for call in STATISTICS)
    x = np.random.default_rng(0).choice([-9, 9], 60, p=[0.8, 0.2])
    assert np.isfinite(quantity(f"input x, w: {span}\nq = {calls}", x, -x)[0]).all()


def test_a_constant_has_no_spread():
    x = np.full(40, 12345)
    for call in ("std(x", "skew(x", "kurtosis(x", "correlation(x, w", "crossings(x"):
        assert not quantity(f"{COUNTS}{call} over 10)", x, x)[0].any()


def test_crossings_energy_and_envelope():
    t = np.arange(2000) / 1000
    x = ((6000 + 3000 * np.sin(2 * np.pi * t)) * np.sin(2 * np.pi * 173 * t)).round()
    changes = np.diff(x < 0, prepend=x[0] < 0)
    assert (
        quantity(COUNTS + "crossings(x over 0.1 s)", x, x)[0] == windows(changes, 100).sum(1)
    ).all()
    energy = windows(butterworth(x, "bandpass", (150, 250), 1) ** 2, 128).mean(1)
    got, _ = quantity(COUNTS + "energy(x, 150 Hz .. 250 Hz over 128)", x, x)
    assert abs(got / energy.clip(1) - 1)[128:].max() < 0.02
    smooth = butterworth(abs(signal.hilbert(x)), "lowpass", 10, 2)
    assert abs(quantity(COUNTS + "envelope(x, 10 Hz)", x, x)[0] / smooth - 1)[300:].max() < 0.02


def test_an_exponential_average():
    x = noise()
    wanted = signal.lfilter([1 / 64], [1, -63 / 64], x - x[0]) + x[0]
    assert abs(quantity(COUNTS + "ema(x over 64)", x, x)[0] - wanted).max() <= 1 / 8


def test_a_decimated_signal_is_filtered_and_windowed_at_its_own_rate():
    x = noise()
    slow = signal.upfirdn(np.ones(4) / 4, np.r_[0, x], down=4)[1:376]
    got, _ = quantity(COUNTS + "decimate(x, 4)", x, x)
    assert (got == np.r_[x[:3], slow.repeat(4)][:1500]).all()
    got, _ = quantity(COUNTS + "max(decimate(x, 4) over 12) + sum(decimate(x, 4) over 20)", x, x)
    wanted = windows(slow, 3).max(1) + windows(slow, 5).sum(1)
    assert (got[3:] == wanted.repeat(4)[:1497]).all()
    got, _ = quantity(COUNTS + "highpass(decimate(x, 4), 20 Hz)", x, x)
    assert abs(got[3::4] - butterworth(slow, "highpass", 20, 2, 250)).max() < 0.01 * np.ptp(slow)


@pytest.mark.parametrize("span", ["0 .. 100 step 1", "-5 .. 2000 step 0.01", "0 .. 2000 bits 32"])
def test_roots_logarithms_and_ratios(span):
    head, rng = f"input x, w: {span}\nq = ", np.random.default_rng(0)
    x, w = rng.integers(1, 101, (2, 400))
    for text, wanted in {
        "sqrt(x)": np.sqrt(x),
        "x / w": x / w,
        "(50 - x) / -w": (x - 50) / w,
    }.items():
        assert quantity(head + text, x, w)[0] == pytest.approx(wanted, rel=0.0005, abs=1e-6)
    got, _ = quantity(head + "length(x, w, x - w)", x, w)
    assert got == pytest.approx(np.linalg.norm([x, w, x - w], axis=0), rel=0.003)
    for text, wanted in {"log(x)": np.log(x), "log(3 * sqrt(w))": np.log(3 * w**0.5)}.items():
        assert abs(quantity(head + text, x, w)[0] - wanted).max() < 0.014
    assert abs(quantity(head + "log10(x * w)", x, w)[0] - np.log10(x * w)).max() < 0.007
    assert abs(quantity(head + "round(x / 7, 0.5)", x, w)[0] - x / 7).max() <= 0.5 * 5 / 8


@pytest.mark.parametrize("test", ["> 7", ">= 7", "< 7.3", "<= 0", ">= 0", "> 99"])
def test_a_fact_on_a_root_needs_no_root(test):
    x = np.arange(10000)
    text = f"input x: 0 .. 100\nq = sqrt(x)\noutput y: bit\nif q {test} then y"
    assert results(text, x / 100) == eval(f"roots {test}", {"roots": np.sqrt(x) / 10}).tolist()
    assert len(optimise(compile_rules(parse(text)).graph).nodes) < 8


def test_the_edges_of_roots_logarithms_and_ratios():
    head = "input x, w: -9 .. 9 step 1\nq = "
    assert quantity(head + "length(x, w)", [3, 0], [-4, 0])[0].tolist() == [5, 0]
    assert quantity(head + "sqrt(x)", [-4, 9], [0, 0])[0].tolist() == [0, 3]
    assert quantity(head + "log(x)", [-4, 0], [0, 0])[0] == pytest.approx(np.log([0.5, 0.5]))
    zero, high, low = quantity(head + "x / w", [0, 1, -1], [0, 0, 0])[0]
    assert zero == 0 and high == -low > 9


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [None, 1], ids=["parallel", "folded"])
@pytest.mark.parametrize(
    "calls",
    [
        "log(energy(x, 9 Hz .. 20 Hz over 4)); envelope(decimate(x, 2), 9 Hz); crossings(x over 8)",
        "mean(x over recording); sqrt(x * w); since(x > w for 2 until w > 9)",
        "skew(x over 4); correlation(x, w over 4); x / w + range(w over 3)",
        "kurtosis(x over 4); length(x, w) + std(x over 6); sum(x / w > 0.3 over 2)",
    ],
    ids=["filters", "memory", "ratios", "roots"],
)
def test_both_styles_compute_features_bit_for_bit(calls, lanes):
    lines = [f"q{k} = {call}\n" for k, call in enumerate(calls.split(";"))]
    head = "rate 100 Hz\nevery 4\ninput x, w: -16 .. 15 step 1\noutput y: bit\n"
    model = compile_rules(replace(parse(head + "".join(lines)), longest=16))
    g = trace(model.inputs, model.units)
    nodes = [g.names[f"q{k}"] for k in range(3)]
    graph = model.closed(g, [g.dot([(x, 1)], -g.range(x).lo) for x in nodes])
    codes = graphs.random_codes(graph, 12, 0)
    core = make_core(graph, graphs.output_widths(graph), Target(), lanes)
    (got,), *_ = graphs.simulate(core, [codes])
    assert len(np.unique(got)) > 4 and (got == graphs.expected(graph, codes)).all()


def test_a_new_feature_is_one_function(monkeypatch):
    monkeypatch.setitem(features.FEATURES, "crest", None)

    @features.feature
    def crest(x: WaveValue, n: Span) -> WaveValue:
        return abs(x).extreme(n, largest=True).divided(features.rms(x, n))

    text = "input x: -9 .. 9 step 1\noutput y: bit\nevery 4\nif crest(x over 4) > 1.9 then y"
    assert results(text, [3, -3, 3, -3, 0, -9, 0, 0])[3::4] == [0, 1]


@pytest.mark.parametrize(
    "text, message",
    [
        ("lowpass(x, 500 Hz)", "3:5: 500 Hz is not below half of this signal's 1000 samples"),
        ("lowpass(decimate(x, 10), 50 Hz)", "half of this signal's 100 samples"),
        ("lowpass(x, 1 mHz)", "3:5: this filter is too narrow"),
        ("mean(decimate(x, 4) over 10)", "Use a length that is a multiple"),
        ("bandpass(x, 5 Hz)", "Write bandpass(x, 5 Hz .. 20 Hz)."),
        ("bandpass(x, 9 Hz .. 5 Hz)", "this band is empty."),
        ("lowpass(x, 5 Hz, order 9)", "from 1 to 8."),
        ("lowpass(x, 5 s)", "a frequency must be a constant"),
        ("correlation(x over 8)", "Write correlation(x, y over 8)."),
        ("sqrt(x over 8)", "Write sqrt(x)."),
        ("max(x, 1 .. 2)", "only a filter takes a band"),
        ("rms(x over 0.1 ms)", "0.1 ms is 0 samples."),
        ("rms(x over 5 Hz)", "this is a frequency."),
        ("x ago recording", "this cannot span a recording."),
        ("x + 5 s", "this is a time, where a number is needed."),
        ("x\nrate 5", "'rate' is set twice."),
    ],
)
def test_errors(text, message):
    with pytest.raises(LnnError, match=r"^<rules>:\d:\d+: ") as error:
        compile_rules(parse(f"{COUNTS}{text}\noutput y: bit"))
    assert message in str(error.value)


@pytest.mark.parametrize("text", ["lowpass(x, 5 Hz)", "mean(x over 2 s)"])
def test_units_need_a_rate(text):
    with pytest.raises(LnnError, match="needs the sample rate"):
        compile_rules(parse(f"input x: 0 .. 1\noutput y: bit\nq = {text}"))
