"""Cores that work at the rate of events or clips, against the reference. All data is synthetic."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from event_graphs import bursts, clip_graph, event_graph
from folders import edit, make_folder, model_of
from graphs import check_tuning, ends, expected, output_widths, random_codes, run_c, simulate

import lnn_hw
from lnn_hw.flow.verify import Mismatch
from lnn_hw.graph import ops, windows
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.graph import Builder, Pacing, rewrite
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.rates import NodeRates
from lnn_hw.graph.reference import reference_decisions, reference_values
from lnn_hw.graph.state import Delay, Register
from lnn_hw.graph.tapes import Scan, Tape
from lnn_hw.hdl.capture import CaptureCore
from lnn_hw.hdl.clips import ClipCore
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.queue import QueuedCore
from lnn_hw.hdl.styles import make_core
from lnn_hw.host.frames import Frames
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.options import Options
from lnn_hw.model.ports import layout
from lnn_hw.verification.cases import EVENTS
from lnn_hw.verification.subject import Subject
from lnn_hw.verification.vectors import choose

HITS = """
rate 10 MHz
input x: -32 .. 31 step 1
output kind: crack | knock
decide when starts(x > 24) ago 6
event rate 10 kHz
attack = sum(abs(x ago 8) over 8)
top = max(x over 12)
if attack > 4 * top then kind is crack
otherwise kind is knock
always if x < -31 then kind is knock
send when genuine
if top < 27 then not genuine
"""
CLIPS = """
rate 10 MHz
input x: -32768 .. 32767 step 1
output kind: loud | soft
every recording up to 1024
event rate 100 Hz
if mean(abs(x - x ago 1) over recording) > 900 then kind is loud
otherwise kind is soft
"""


def spelt_as_delays(graph):
    """A graph with tapes, in plain delays that the reference can run."""
    g, kept = Builder(graph.inputs), {}

    def write(place, args):
        op = graph.nodes[place].op
        if isinstance(op, Tape):
            kept[op] = args
            return g.const(0)
        if not isinstance(op, Scan):
            return None
        assert op.reach <= op.tape.samples
        x, *when = kept[op.tape]
        terms = []
        for lag in range(op.lag, op.lag + len(op.weights)):
            older = [(windows.ago(g, x, lag + op.gap, *when), -1)] if op.gap else []
            term = g.dot([(windows.ago(g, x, lag, *when), 1), *older], op.bias)
            if op.shape == "magnitude":
                term = g.add(ops.Extreme(largest=True), term, g.dot([(term, -1)]))
            terms.append(g.add(ops.Multiply(), term, term) if op.shape == "square" else term)
        if op.kind == "sum":
            return g.dot(zip(terms, op.weights, strict=True))
        best = terms[0]
        for term in terms[1:]:
            best = g.add(ops.Extreme(op.kind == "max"), best, term)
        return best

    return rewrite(graph, g, write)


def ops_of(graph, kind):
    return [node.op for node in graph.nodes if isinstance(node.op, kind)]


def paced(graph, cycles):
    return make_core(graph, output_widths(graph), Target(12, cycles=cycles), 1)


@pytest.mark.parametrize("seed", range(12))
def test_scans_and_skipping_keep_the_results(seed):
    graph = event_graph(seed, spacing=9 * (seed % 2), features=3, reach=24)
    scanned, codes = optimise(graph, scans=True), bursts(300, 20, seed)
    assert ops_of(scanned, Scan)
    np.testing.assert_array_equal(expected(spelt_as_delays(scanned), codes), expected(graph, codes))
    np.testing.assert_array_equal(decisions(graph, codes)[1], expected(graph, codes))


def test_the_parts_of_one_signal_share_one_tape_and_no_delay():
    parts = [f"sum(abs(x ago {k}) over 20) + max(x ago {k} over 20)" for k in range(20, 200, 20)]
    rules = f"""
        input x: -2048 .. 2047 step 1
        output y: 0 .. 400000 step 1
        decide when x > 900
        always y is {" + ".join(parts)} + mean(x - x ago 2 over 8) ago 30
    """
    scanned = optimise(model_of(rules).graph, scans=True)
    assert [tape.samples for tape in ops_of(scanned, Tape)] == [200]
    assert not ops_of(scanned, Delay)


def test_the_classifier_and_the_gate_run_only_on_triggers():
    rates = NodeRates(graph := optimise(model_of(HITS).graph, scans=True))
    events = rates.ticks(graph.event)
    scans = [place for place, node in enumerate(graph.nodes) if isinstance(node.op, Scan)]
    assert graph.event != graph.due and len(scans) == 2
    assert all(rates.covers(events, rates.runs[place]) for place in scans)


def test_a_value_that_is_read_only_at_its_events_is_not_held():
    g = Builder([4])
    x = g.add(ops.Input(0, 4))
    event = g.add(ops.Compare(12), x)
    held = g.hold(x, event)
    assert not ops_of(optimise(g.finish([held], event)), Register)
    assert ops_of(optimise(g.finish([held], g.add(ops.Compare(9), x))), Register)


def test_the_c_loses_and_withholds_the_same_events(tmp_path):
    graph, codes = event_graph(3, spacing=9), bursts(400, 20)
    np.testing.assert_array_equal(run_c(graph, codes, tmp_path), expected(graph, codes))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 5, 7])
def test_an_engine_scans_its_tapes_with_stalls_and_resets(seed):
    graph = event_graph(seed)
    core = make_core(graph, output_widths(graph), Target(), 1 + seed % 2)
    assert core.plan.program.tapes
    streams = [bursts(rows, 20, seed) for rows in (4, 40)]
    for codes, got in zip(streams, simulate(core, streams, 0.3)[0], strict=True):
        np.testing.assert_array_equal(got, expected(graph, codes))


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "spacing", "queue"), [(0, 40, 1), (2, 14, 0), (5, 50, 2)])
def test_a_capture_core_never_stalls_in_real_time_and_is_exact_when_pressed(seed, spacing, queue):
    graph = event_graph(seed, spacing, queue)
    core, codes = paced(graph, 15), bursts(4 * spacing, 12, seed)
    assert isinstance(core, CaptureCore)
    rows, wanted = reference_decisions(graph, np, codes)
    (got,), taken, given = simulate(core, [codes], pace=core.interval)
    np.testing.assert_array_equal(got, wanted)
    assert all(taken <= core.interval * np.arange(len(taken)) + core.lead)
    assert all(np.subtract(given, np.take(taken, rows)) <= core.latency)

    streams = [codes[::-1][:9], codes]
    results, taken, _ = simulate(core, streams, stall=0.2)
    assert np.diff(taken).max() > 2 * core.interval
    for each, got in zip(streams, results, strict=True):
        np.testing.assert_array_equal(got, expected(graph, each))


@pytest.mark.slow
def test_each_event_is_captured_with_the_tunables_of_its_sample():
    graph = event_graph(1, spacing=40)
    assert any(write for _, write, *_ in check_tuning(graph, paced(graph, 15), bursts(150, 12)))


@pytest.mark.slow
def test_one_engine_spreads_an_event_over_the_samples_until_the_next():
    graph = event_graph(3, spacing=16)
    plain = paced(graph, None)
    core, codes = paced(graph, plain.interval // 2), bursts(40, 8)
    assert isinstance(core, QueuedCore) and core.interval <= plain.interval // 2
    (got,), taken, _ = simulate(core, [codes], pace=core.interval)
    np.testing.assert_array_equal(got, expected(graph, codes))
    assert all(taken <= core.interval * np.arange(len(taken)) + core.lead)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 3])
def test_a_clip_is_taken_at_once_and_done_in_the_stated_time(seed):
    graph = clip_graph(seed, longest=9, spacing=4000)
    core = make_core(graph, output_widths(graph), Target(12, cycles=1, event_cycles=4000), 1)
    assert isinstance(core, ClipCore)
    codes = random_codes(graph, 23, seed)
    assert np.flatnonzero(ends(codes)).tolist() == [8, 9, 22]  # The last clip is too long.
    (got,), taken, given = simulate(core, [codes])
    np.testing.assert_array_equal(got, expected(graph, codes))
    assert taken[:9] == list(range(9)) and given[0] <= core.clips.cycles


def test_events_whose_pacing_is_only_assumed_are_never_captured():
    graph = replace(event_graph(0), pacing=Pacing.of_recordings(8000))
    core = paced(graph, 2)
    assert isinstance(core, QueuedCore) and core.pacing == graph.pacing


def test_clips_with_a_rate_need_no_round_trip_for_each_sample():
    frames = Frames.of(layout(model_of(CLIPS)))
    assert frames.due_at_last and frames.numbered


def test_the_budget_of_clips_is_the_time_until_the_next():
    model = model_of(CLIPS)
    budget = Budget.of(Options(), 10e6, model.pacing)
    cost = budget.cost(model.graph, "folded")
    assert budget.most.cycles == 120_000 and 1024 * 20 < cost.cycles < 120_000
    assert not Budget.of(Options(), 10e6).holds(cost)


@pytest.mark.slow
def test_the_vectors_hold_events_that_are_close_lost_and_withheld():
    model = model_of(HITS)
    subject = Subject(layout(model))
    (case,) = [case for case in choose(subject, 1).cases if case.kind == EVENTS]
    codes = case.streams.reshape(-1, 1).astype(int)
    first = np.arange(len(codes)) % case.length == 0
    values = reference_values(model.graph, np, codes, first)
    triggers, sent = np.flatnonzero(values[model.graph.event]), values[model.graph.due]
    assert np.diff(triggers).min() < 12 and 0 < sent.sum() < len(triggers)
    assert values[model.graph.names["events_lost"]][sent > 0].max() > 1


@pytest.mark.slow
def test_verify_passes_a_capture_core_and_fails_one_whose_bank_does_not_freeze(tmp_path):
    make_folder(tmp_path, model_of(HITS), board="icebreaker", style="folded")
    section = lnn_hw.verify(tmp_path, pd.DataFrame({"x": bursts(3000, 400)[:, 0] - 32}))
    assert section["kinds"][EVENTS] and not section["coverage"]["not_reached"]
    edit(tmp_path, "~ frozen[1]", "1'b1")
    with pytest.raises(Mismatch, match="differs from the reference"):
        lnn_hw.verify(tmp_path)
