"""Values held at events, windows over events, periods, medians, peaks and weighted sums."""

import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from running import codes_of, printed, quantity, results
from scipy.signal import lfilter

from lnn_hw import explain, predict, train
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.ops import Divide
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.rates import NodeRates
from lnn_hw.graph.reference import reference_decisions
from lnn_hw.graph.state import Delay
from lnn_hw.model.compiler import interlocks
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.elements import Concept, EachEvent, Feature, Literal, Rule
from lnn_hw.rules.parser import parse, parse_learned
from lnn_hw.rules.printer import to_text

HEAD = "rate 100 Hz\ninput x: -50 .. 200 step 1\ninput go: bit\n"
WINDOWS = {
    "sum": np.sum,
    "mean": np.mean,
    "min": np.min,
    "max": np.max,
    "range": np.ptp,
    "median": np.median,
    "std": np.std,
    "rms": lambda values: np.sqrt(np.mean(values**2)),
}


def stream(seed, samples=400):
    """Readings, a bit that is sometimes true for several samples, and the rows where it rises."""
    random = np.random.default_rng(seed)
    x, go = random.integers(-50, 201, samples), (random.random(samples) < 0.15).astype(int)
    go[:3] = seed % 2
    return x, go, np.flatnonzero(np.diff(go, prepend=0) == 1)


def held(values, rows, samples, before=0.0):
    """Each of some values from its row until the next."""
    return np.r_[before, values][np.searchsorted(rows, np.arange(samples), "right")]


def windows(values, n, before=None):
    """The last `n` values at each place. Earlier ones are the first, or `before`."""
    padded = np.r_[np.full(n - 1, values[0] if before is None else before), values]
    return np.lib.stride_tricks.sliding_window_view(padded.astype(float), n)


@pytest.mark.parametrize("seed", range(2))
def test_a_value_is_held_from_where_its_condition_becomes_true(seed):
    x, go, rises = stream(seed)
    assert np.array_equal(quantity(HEAD + "q = x at go", x, go)[0], held(x[rises], rises, 400))
    before = windows(x, 3)[rises, 0]
    assert np.array_equal(quantity(HEAD + "q = x ago 2 at go", x, go)[0], held(before, rises, 400))


@pytest.mark.parametrize("name", WINDOWS)
def test_windows_over_events_agree_with_numpy(name):
    seed = list(WINDOWS).index(name)
    (x, go, rises), n = stream(seed), 3 + seed
    for text, rows in (
        (f"q = {name}(x at go over {n} events)", rises),
        (f"q = {name}(x over {n} events)\ndecide when go", np.flatnonzero(go)),
        (f"q = {name}(x over {n} events)\nevery 7", np.arange(6, 400, 7)),
    ):
        wanted = held([WINDOWS[name](window) for window in windows(x[rows], n)], rows, 400)
        share = 0.003 if name in ("std", "rms") else 1e-9
        assert quantity(HEAD + text, x, go)[0] == pytest.approx(wanted, rel=share)


def test_earlier_events_changes_and_averages_agree_with_numpy():
    x, go, rises = stream(2)
    earlier, average = windows(x[rises], 3)[:, 0], [float(x[rises[0]])]
    for value in x[rises[1:]]:
        average.append(average[-1] + (value - average[-1]) / 4)
    for text, wanted, error in (
        ("x at go ago 2 events", earlier, 0),
        ("change(x at go over 2 events)", x[rises] - earlier, 0),
        ("ema(x at go over 4 events)", average, 1 / 8),
        ("haar(x at go over 4 events)", windows(x[rises], 4) @ [-0.5, -0.5, 0.5, 0.5], 0),
        ("crossings(x at go over 3 events)", np.diff(windows(x[rises], 4) < 0).sum(1), 0),
        ("sum((x > 70) at go over 5 events)", windows(x[rises] > 70, 5, 0).sum(1), 0),
        ("mean(x - (x at go ago 2 events) over 1 event)", x[rises] - earlier, 0),
    ):
        found = quantity(f"{HEAD}q = {text}", x, go)[0]
        assert found == pytest.approx(held(wanted, rises, 400), abs=error + 1e-9), text


@pytest.mark.parametrize(
    ("condition", "wanted"),
    [
        ("high at go", [0, 1, 1, 1, 1, 0, 0, 1]),
        ("high at go ago 1 event", [0, 0, 0, 1, 1, 1, 1, 0]),
        ("high at go for 2 events", [0, 0, 0, 1, 1, 0, 0, 0]),
        ("any(high at go over 2 events)", [0, 1, 1, 1, 1, 1, 1, 1]),
    ],
)
def test_conditions_are_held_too_and_were_false_before(condition, wanted):
    text = HEAD + f"output y: bit\nhigh = x > 5\nif {condition} then y"
    assert results(text, [9, 9, 0, 9, 0, 0, 9, 9], [0, 1] * 4) == wanted


@pytest.mark.parametrize("seed", range(2))
def test_a_period_is_in_seconds_and_long_until_the_second_event(seed):
    x, go, rises = stream(seed)
    gaps = np.minimum(np.diff(rises), 12) / 100
    for text, wanted in (
        ("period(go over 120 ms)", gaps),
        ("median(period(go over 12) over 5 events)", np.median(windows(gaps, 5), 1)),
        ("mean(period(go over 12) at go over 4 events)", windows(gaps, 4).mean(1)),
    ):
        found = quantity(f"{HEAD}q = {text}", x, go)[0]
        assert found == pytest.approx(held(wanted, rises[1:], 400, before=0.12)), text
    in_samples = quantity(HEAD.replace("rate 100 Hz", "") + "q = period(go over 12)", x, go)[0]
    assert in_samples == pytest.approx(held(gaps * 100, rises[1:], 400, before=12))


@pytest.mark.parametrize("hertz", [100, 360, 10_000_000])
@pytest.mark.parametrize("limit", ["", " over 1000"])
def test_a_rate_is_one_line_and_never_wild(hertz, limit):
    x, go, rises = stream(4)
    text = HEAD.replace("100", str(hertz)) + f"q = 60 / median(period(go{limit}) over 5 events)"
    wanted = 60 * hertz / np.median(windows(np.diff(rises), 5), 1)
    slowest = 60 * hertz / (1000 if limit else 2**32 - 1)
    assert quantity(text, x, go)[0] == pytest.approx(held(wanted, rises[1:], 400, slowest), 5e-4)


def test_ratios_of_a_period_keep_their_bits_though_its_limit_is_far_off():
    x, go, rises = stream(4)
    gaps, later = np.diff(rises) / 100, rises[1:]
    for text, wanted in (
        ("rr / (x + 51)", gaps / (x[later] + 51)),
        ("(x + 51) / rr", (x[later] + 51) / gaps),
        ("rr / mean(rr over 4 events)", gaps / windows(gaps, 4).mean(1)),
    ):
        found = quantity(f"{HEAD}rr = period(go)\nq = {text}", x, go)[0]
        assert found[later] == pytest.approx(wanted, rel=0.004), text


@pytest.mark.parametrize(
    ("output", "value", "wanted"),
    [
        ("0 .. 300 bpm step 1", "60 / period(go)", 120),
        ("0 .. 300 bpm step 1", "1 / period(go)", 120),
        ("0 .. 300 rpm step 1", "60 / period(go)", 120),
        ("0 .. 10 Hz step 0.1", "1 / period(go)", 2),
        ("0 .. 900 ms step 1", "period(go)", 500),
        ("0 .. 900 samples step 1", "period(go)", 50),
    ],
)
def test_periods_and_rates_are_converted_to_the_unit_of_an_output(output, value, wanted):
    go = (np.arange(101) % 50 == 0).astype(int)
    assert results(f"{HEAD}output y: {output}\nalways y is {value}", 0 * go, go)[-1] == wanted


@pytest.mark.parametrize(
    ("condition", "wanted"),
    [
        ("period(go) > 0.49 s", 1),
        ("period(go) > 500 ms", 0),
        ("period(go) == 50 samples", 1),
        ("period(go) in 0.4 s .. 0.6 s +- 10 ms", 1),
        ("1 * period(go) > 1 / 3", 1),
        ("since(go) < period(go)", 1),
        ("period(go) - period(go over 0.45 s) > -10 ms", 1),
        ("std(period(go) over 4 events) > 1 ms", 0),
    ],
)
def test_a_period_is_compared_with_a_time(condition, wanted):
    go = (np.arange(140) % 50 == 0).astype(int)
    text = f"{HEAD}output y: bit\nif {condition} then y"
    assert results(text, 0 * go, go)[-1] == wanted
    assert parse_learned(to_text(parse(text))).signals == printed(text).signals


def test_each_event_leaves_out_those_that_are_lost():
    text = HEAD + "output y: 0 .. 9 s step 0.01\nalways y is period(each_event over 9 s)\n"
    go = np.isin(np.arange(40), [2, 5, 20, 24, 35]).astype(int)
    found = results(text + "decide when go\nevent rate 10 Hz queue 0", 0 * go, go)
    assert [y for y in found if y is not None] == [9, 0.18, 0.15]


@pytest.mark.parametrize("n", range(1, 16))
def test_a_median_of_samples_agrees_with_numpy(n):
    x, go, _ = stream(n)
    wanted = np.median(windows(x, n), 1)
    assert np.array_equal(quantity(f"{HEAD}q = median(x over {n})", x, go)[0], wanted)


def test_a_median_of_a_slower_signal_counts_its_values():
    x, go, _ = stream(0)
    wanted = np.median(windows(x.reshape(-1, 4).mean(1), 3), 1)
    found = quantity(HEAD + "q = median(decimate(x, 4) over 12)", x, go)[0]
    assert np.array_equal(found[3:], np.repeat(wanted, 4)[:-3])


def test_a_weighted_sum_of_earlier_samples_agrees_with_scipy():
    x, go, _ = stream(0)
    wanted = lfilter([0, 0, 3, -1, 0, 0.5], 1, np.r_[[x[0]] * 5, x])[5:]
    assert np.array_equal(quantity(HEAD + "q = fir(x ago 2, 3, -1, 0, 0.5)", x, go)[0], wanted)


@pytest.mark.parametrize("operand", ["x", "-x", "x / 3 + 0.1"])
def test_a_peak_follower_jumps_up_and_decays(operand):
    x, go, _ = stream(0)
    x = x // np.repeat([1, 9, 2, 30], 100)
    values, wanted = eval(operand), [0.0]
    for value in values:
        wanted.append(max(value, wanted[-1] * 15 / 16))
    found, step = quantity(f"{HEAD}q = peak({operand} over 16)", x, go)
    assert found == pytest.approx(wanted[1:], abs=1.5 * step)
    text = f"{HEAD}output y: bit\nif {operand} >= peak({operand} over 16) then y"
    pushed, rise = np.array(results(text, x, go)), values - np.array(wanted[:-1]) * 15 / 16
    assert pushed[rise > step].all() and not pushed[rise < -2 * step].any()


@pytest.mark.parametrize(
    "window", ["mean(abs(x) over recording)", "energy(x, 5 .. 9 Hz over recording)"]
)
def test_the_logarithm_of_a_mean_needs_no_division(window):
    x, go, _ = stream(0)
    mean = quantity(f"{HEAD}q = {window}", x, go)[0]
    assert quantity(f"{HEAD}q = log({window})", x, go)[0][9:] == pytest.approx(
        np.log(mean[9:]), abs=0.03
    )
    text = f"{HEAD}output y: 0 .. 9\nalways y is log({window})"
    assert not any(
        isinstance(n.op, Divide) for n in optimise(compile_rules(parse(text)).graph).nodes
    )


def test_what_is_read_at_events_is_computed_only_there():
    text = HEAD + "output y: 0 .. 99 step 1\nalways y is std(x * x over 4 events) / 500\n"
    graph = optimise(compile_rules(parse(text + "every 5")).graph)
    rates = NodeRates(graph)
    assert rates.runs.count(None) <= 4 < len(graph.nodes) / 10
    graph = optimise(compile_rules(parse(text + "decide when go")).graph)
    assert NodeRates(graph).runs.count(None) <= 2


def test_features_that_training_builds_are_printed_and_read_again():
    theory = parse(HEAD + "output y: bit\ndecide when go")
    gap = Feature("period", EachEvent(), 1023)
    quantities = {"usual": Feature("median", gap, 5, events=True), "slow": Feature("ago", gap, 3)}
    signals = {"late": Concept("usual", ">", Fraction(1, 15), named=True)}
    theory = replace(
        theory, quantities=quantities, signals=signals, rules=(Rule(Literal("late"), "y", "1"),)
    )
    codes = codes_of(theory.inputs, stream(0)[:2])
    found = [decisions(compile_rules(t).graph, codes)[1] for t in (theory, parse(to_text(theory)))]
    assert np.array_equal(*found) and 0 < found[0].mean() < 1


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("x at go > 200", "never true, since readings are clamped"),
        ("median(x over 3) > 200", "never true, since readings are clamped"),
        ("peak(x over 8) > 250", "never true, since readings are clamped"),
        ("mean(t at go over 4 events) < 290", "never true, since readings are clamped"),
        ("period(go over 1 s) > 2 s", "can never fire"),
    ],
)
def test_an_interlock_on_events_that_could_not_trip_is_refused(condition, message):
    text = f"{HEAD}input t: 295 .. 305\noutput y: bit\nalways if {condition} then y"
    with pytest.raises(LnnError, match=message):
        interlocks.check(parse(text))


def test_an_interlock_on_a_period_is_tripped_until_it_is_measured():
    text = HEAD + "output y: bit\nalways if period(go) > 30 ms then y"
    interlocks.check(parse(text))
    assert results(text, [0] * 8, [1, 0, 1, 0, 0, 0, 1, 0]) == [1, 1, 0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("q = median(period(go) over 5)", "Write '5 events' or '5 samples'"),
        ("q = x at go ago 1", "Write '1 events' or '1 samples'"),
        ("q = x at go > 5 for 3", "Write '3 events' or '3 samples'"),
        ("q = mean(x at go + x at (x > 5) over 4 events)", "held at different events"),
        ("q = mean(x over 4 events)", "nothing says which events"),
        ("q = period(each_event)", "nothing says which events"),
        ("decide when x > mean(x over 4 events)", "depends on its own events"),
        ("decide when each_event", "depends on its own events"),
        ("q = period(go) > 100", "Write '100 s', '100 ms' or '100 samples'"),
        ("q = period(go) in 1 .. 2", "has no unit"),
        ("q = since(go) > 2 * period(go)", "could be meant in either"),
        ("q = period(go over 3 events)", "cannot count events"),
        ("q = x > 5 at go", "Put all that it is to hold in parentheses"),
        ("q = energy(x at go, 5 .. 9 Hz over 4 events)", "runs on samples"),
        ("q = x at x", "where true or false is needed"),
        ("q = at(x, go)", "Write 'x at beat'"),
        ("q = median(x over 16)", "at most 15 values"),
        ("q = peak(x over 12)", "power of two"),
        ("q = fir(x)", r"Write fir\(x, 1, -2, 1\)"),
        ("q = fir(x, x)", "a weight must be a constant"),
    ],
)
def test_clocks_and_units_that_make_no_sense_are_refused(lines, message):
    with pytest.raises(LnnError, match=rf"<rules>:\d+:\d+: .*{message}"):
        compile_rules(parse(f"{HEAD}output y: bit\n{lines}"))


def test_a_rate_needs_the_sample_rate():
    with pytest.raises(LnnError, match="a period is in samples"):
        parse("input go: bit\noutput y: 0 .. 200 bpm\nalways y is 60 / period(go)")


def test_conditions_that_are_written_alike_are_one_clock():
    x, go, _ = stream(0)
    rows = np.flatnonzero(np.diff((x > 100).astype(int), prepend=0) == 1)
    text = HEAD + "q = sum(x at (x > 100) + x at (x > 100) over 2 events)"
    wanted = held(windows(2 * x[rows], 2).sum(1), rows, 400)
    assert np.array_equal(quantity(text, x, go)[0], wanted)


NUMBERS = [
    "({n} at {c})",
    "({n} ago 2 events)",
    "({n} ago 2 samples)",
    "{window}({n} over 4 events)",
    "{window}({n} over 4 samples)",
    "sum({c} over 3 events)",
    "period({c} over 40)",
    "period(each_event over 40)",
    "fir({n}, 1, -2)",
    "({n} - {n})",
    "abs(-{n})",
]
CONDITIONS = [
    "({n} > 0)",
    "({n} > 30 ms)",
    "({n} in 5 .. 50 +- 2)",
    "({c} at {c})",
    "({c} for 2 events)",
    "({c} for 2 samples)",
    "any({c} over 2 events)",
    "({c} and not {c})",
    "starts({c})",
    "each_event",
]


def random_expression(random, forms, depth):
    if not depth:
        return "x" if forms is NUMBERS else "go"
    parts = {"n": NUMBERS, "c": CONDITIONS}

    def part(found):
        if found[1] == "window":
            return random.choice([*WINDOWS, "ema", "peak", "change"])
        return random_expression(random, parts[found[1]], random.integers(depth))

    return re.sub(r"{(\w+)}", part, random.choice(forms))


@pytest.mark.slow
def test_random_rules_over_events_are_printed_and_optimised_faithfully():
    compiled = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        number, test = (random_expression(random, forms, 4) for forms in (NUMBERS, CONDITIONS))
        text = (
            f"{HEAD}output y: -99 .. 99\notherwise y is {number}\nsend when z\nif {test} then z\n"
        )
        try:
            theory = parse(text + "decide when x > 100\nevent rate 20 Hz")
        except LnnError:
            continue
        codes, again = codes_of(theory.inputs, stream(seed)[:2]), parse(to_text(theory))
        assert to_text(again) == to_text(theory)
        wanted = reference_decisions(compile_rules(theory).graph, np, codes)
        found = decisions(compile_rules(again).graph, codes)
        assert all(map(np.array_equal, found, wanted)), text
        compiled += len(wanted[0]) > 0
    assert compiled >= 15


def test_the_manuals_example_finds_the_pulse_and_an_early_beat():
    page = (Path(__file__).parents[1] / "docs/reference/rules.md").read_text(encoding="utf-8")
    model = compile_rules(parse(page.split("### Values at events")[1].split("```")[1]))
    beats = np.cumsum([100, *[300] * 6, 200, 300])
    ecg = np.convolve(np.isin(np.arange(2600), beats), 300 * np.hanning(15), "same")
    _, codes = decisions(model.graph, codes_of(model.inputs, [ecg]))
    assert codes[-8:].T.tolist() == [[0, 0, 0, 0, 0, 0, 1, 0], [72] * 8]


@pytest.mark.slow
def test_a_formula_is_sent_beside_a_learned_output_and_needs_no_column(tmp_path):
    x, go, rises = stream(0, 1500)
    rules = HEAD.replace("input x", "output pulse: 0 .. 9000 bpm step 1\ninput x")
    rules += "output y: bit\ndecide when starts(go)\nevent rate 100 Hz\nif x > 90 +- 20 then y\n"
    rules += "pulse = 1 / median(period(go and true over 1 s) over 3 events)\n"
    table = np.c_[x, go, x > 70]
    train(rules, table, test=table, out=tmp_path, features=False, network="rules", vote=False)
    found = predict(tmp_path, table, why=True).query("due == 1")
    assert list(found.columns[:3]) == ["y", "pulse", "events_lost"]
    assert (found.y == (x > 70)[rises]).mean() > 0.95
    wanted = 6000 / np.median(windows(np.diff(rises), 3), 1)
    assert found.pulse.to_numpy() == pytest.approx([60, *wanted], abs=0.8)
    assert "pulse = " in explain(tmp_path)


def test_formulas_alone_are_what_their_outputs_always_are():
    text = HEAD + "output y: 0 .. 99 step 1\n"
    assert parse(text + "y = x / 2") == parse(text + "always y is x / 2")
    for lines, message in (
        ("y = x\nif go then y is 3", "has rules as well as this formula"),
        ("y = x + previous(y)", "a formula has no previous"),
        ("y = x\ny = 2 * x", "used twice"),
    ):
        with pytest.raises(LnnError, match=message):
            parse(text + lines)


@pytest.mark.parametrize(
    "window", ["sum(x over 9)", "mean(x > 70 over 4)", "min(go * x over 5)", "fir(x, 1, -3, 1)"]
)
def test_a_lag_after_a_window_means_the_same_at_events(window):
    x, go, _ = stream(1)
    text = f"{HEAD}q = {window} ago 6\n"
    assert np.array_equal(quantity(text + "decide when go", x, go)[0], quantity(text, x, go)[0])


def test_the_parts_of_an_event_share_one_delay_line():
    text = f"{HEAD}output y: bit\ndecide when go\n"
    text += "if sum(x over 20) ago 50 > sum(x over 9) ago 70 then y"
    nodes = optimise(compile_rules(parse(text)).graph).nodes
    assert sum(n.op.samples * n.range.width for n in nodes if isinstance(n.op, Delay)) == 79 * 8
