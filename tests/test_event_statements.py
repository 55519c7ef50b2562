"""The statements about events: marks, delay, rate, withheld results, and the ends of clips."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from running import codes_of, printed, quantity, results

from lnn_hw import predict, train
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.graph import Pacing
from lnn_hw.graph.reference import reference_decisions, reference_results
from lnn_hw.model import file
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.splice import Head, with_head
from lnn_hw.model.units.basic import Sum
from lnn_hw.model.units.recurrent import LightCell
from lnn_hw.rules.conventions import conventions_in
from lnn_hw.rules.events import EventSettings
from lnn_hw.rules.parser import parse, theory_of
from lnn_hw.rules.theory import check_trigger

HEAD = "rate 100 Hz\ninput x: 0 .. 100 step 1\ninput go: bit\noutput y: 0 .. 100 step 1\n"
ECHO = HEAD + "always y is x\ndecide when go\n"


def sent(text, *columns):
    """The rows that have a result, and their codes, which the reference must give too."""
    model = file.loads(file.dumps(compile_rules(printed(text))))
    codes = codes_of(model.inputs, columns)
    rows, found = decisions(model.graph, codes)
    reference = reference_decisions(model.graph, np, codes)
    assert np.array_equal(rows, reference[0]) and np.array_equal(found, reference[1])
    return rows.tolist(), found


def test_the_statements_are_printed_and_saved():
    text = ECHO + "labels mark events within 150 ms\nevent delay 0.9 s\nevent rate 3 Hz queue 2\n"
    theory = printed(text + "send when real\nif x > 5 then real\n")
    assert theory.events == EventSettings(90, Fraction(3), 2, "real")
    assert (theory.conventions.marks_events, theory.conventions.mark_tolerance) == (True, 15)
    assert conventions_in(text, theory.inputs, 3) == theory.conventions
    model = file.loads(file.dumps(compile_rules(theory)))
    assert (model.event_delay, model.graph.pacing) == (90, Pacing(33, 3))
    assert [field.name for field in model.outputs] == ["y", "events_lost"]


def test_a_saved_model_with_a_hidden_bit_knows_its_rules():
    text = ECHO + "send when real\nif x > 5 then real\n"
    model = file.loads(file.dumps(compile_rules(parse(text), text)))
    assert compile_rules(theory_of(model), text) == model


def test_marked_events_may_have_one_label_and_need_a_trigger():
    theory = printed("input x: 0 .. 9\noutput y: knock\nlabels mark events\n")
    assert theory.outputs[0].labels == ("knock",) and theory.timed
    with pytest.raises(LnnError, match="Give recordings to learn a trigger"):
        check_trigger(theory)
    check_trigger(parse(ECHO + "labels mark events"))


def served(arrivals, spacing, queue):
    """The events that one server takes, if it needs `spacing` for each and `queue` may wait."""
    taken, finishes = [], []
    for time in arrivals:
        finishes = [end for end in finishes if end > time]
        if len(finishes) <= queue:
            finishes.append(max([time, *finishes]) + spacing)
            taken.append(time)
    return taken


@pytest.mark.parametrize(("hertz", "queue"), [(10, 0), (10, 1), (7, 3), (100, 0), (50, 1)])
def test_events_that_come_too_soon_wait_or_are_counted(hertz, queue):
    random = np.random.default_rng(hertz + queue)
    go = (random.random(3000) < np.repeat(random.random(30) ** 3, 100)).astype(int)
    x = random.integers(0, 101, 3000)
    text = ECHO + f"event rate {hertz} Hz queue {queue}\n"
    taken = served(np.flatnonzero(go).tolist(), 100 // hertz, queue)
    lost = go.copy()
    lost[taken] = 0
    for lines, wanted in (
        ("", taken),
        ("send when real\nif x > 60 then real", [row for row in taken if x[row] > 60]),
    ):
        rows, codes = sent(text + lines, x, go)
        assert rows == wanted and (codes[:, 0] == x[rows]).all()
        counts = np.diff(np.cumsum(lost)[rows], prepend=0)
        assert codes[:, 1].tolist() == np.minimum(counts, 255).tolist()


@pytest.mark.parametrize("hidden", ["", "send when real\nif x > 30 then real\n"])
def test_trips_are_never_lost_and_keep_to_the_event_rate(hidden):
    random = np.random.default_rng(0)
    x, go = random.integers(0, 101, 2000), (random.random(2000) < 0.1).astype(int)
    text = HEAD + "otherwise y is 50\ndecide when go\nevent rate 10 Hz\n" + hidden
    rows, codes = sent(text + "always if x > 90 then y <= 100 - x", x, go)
    events = [
        row for row in served(np.flatnonzero(go).tolist(), 10, 1) if x[row] > 30 or not hidden
    ]
    # Each trip has its result at once, or ten samples after that of the trip before it.
    turns = {}
    for trip in np.flatnonzero(np.diff((x > 90).astype(int), prepend=0) == 1).tolist():
        if trip > max(turns, default=-1):
            turns[max(trip, max(turns, default=-10) + 10)] = trip
    assert rows == sorted({*events, *turns} - set(range(2000, 2010)))
    pacing = compile_rules(parse(text + "always if x > 90 then y is 0")).graph.pacing
    for first, last in combinations(range(0, len(rows), 3), 2):
        assert last - first < pacing.burst + (rows[last] - rows[first]) // pacing.spacing
    assert sum(row > trip for row, trip in turns.items()) > 20
    for row, y in zip(rows, codes[:, 0], strict=True):
        if row in turns:
            assert y == 100 - x[turns[row] : row + 1].max()


def test_a_trip_that_waits_at_the_end_of_a_stream_is_explained_and_sent(tmp_path):
    text = "rate 100 Hz\ninput x: 0 .. 100\ninput go: bit\noutput y: a | b | stop\ndecide when go\n"
    text += "event rate 10 Hz\nsend when real\nif x > 5 then real and y is b\n"
    train(text + "always if x > 90 then y is stop\n", out=tmp_path)
    rows = pd.DataFrame({"x": [0, 9, 95, 0, 95, 0, 0], "go": [1, 1, 0, 0, 0, 0, 0]})
    found = predict(tmp_path, rows, why=True).query("due == 1")
    assert found.y.to_dict() == {1: "b", 2: "stop", 6: "stop"}
    assert "x > 90" in found.why[6] and "real: " in found.why[1]


def test_the_count_of_lost_events_saturates():
    _, codes = sent(ECHO + "event rate 0.25 Hz queue 0", [0] * 401, [1] * 401)
    assert codes[:, 1].tolist() == [0, 255]


def test_under_every_recording_an_event_rate_changes_no_unit():
    text = HEAD + "every recording up to 40\nalways y is max(x over recording)\n"
    model = compile_rules(printed(text + "event rate 2 Hz"))
    assert model.units == compile_rules(printed(text)).units
    assert model.graph.pacing == Pacing(50, 1, 40)
    in_a_stream = ECHO + "restart when go up to 40"
    for unpaused in (text, text + "event rate 5 Hz", in_a_stream):
        assert compile_rules(printed(unpaused)).graph.pacing == Pacing.of_recordings(40)


def test_a_trip_is_sent_though_the_event_is_not_genuine():
    text = HEAD + "otherwise y is x\nsend when real\nif x in 10 .. 20 then real\n"
    text += "always if x > 90 then y is 0\n"
    x, go = [5, 15, 95, 95, 5, 5], [1, 1, 0, 1, 1, 0]
    assert results(text + "decide when go", x, go) == [None, 15, 0, None, None, None]
    assert results(text + "every 2", x, go) == [None, 15, None, 0, None, None]


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        ("", [5, 95, None, None]),
        ("if x > 90 then not real", [5, None, None, None]),
        ("always if x > 90 then not real", [5, None, None, None]),
        ("always if x > 90 then real", [None, 95, None, None]),
    ],
)
def test_only_what_the_rules_rule_out_is_withheld(lines, wanted):
    assert results(f"{ECHO}send when real\n{lines}", [5, 95, 0, 95], [1, 1, 0, 0]) == wanted


def test_previous_skips_withheld_results_and_decisions_count_them():
    text = HEAD + "always y is previous(y) + 1\ninfer y: default 0\ndecide when go\n"
    text += "send when real\nif x > 5 for 2 decisions then real\n"
    assert results(text, [9, 9, 0, 9, 9, 9], [1] * 6) == [None, 1, None, None, 2, 3]


def test_a_learned_head_may_decide_what_is_sent():
    model = compile_rules(parse(ECHO + "send when real"))
    head = Head((Sum("no", {}, 50), Sum("yes", {"x": 1})), ("no", "yes"))
    codes = codes_of(model.inputs, [[10, 60, 70, 40], [1, 1, 0, 1]])
    assert decisions(with_head(model, "real", head).graph, codes)[0].tolist() == [1]


@pytest.mark.parametrize(
    ("name", "function"), [("sum", np.sum), ("max", np.max), ("mean", np.mean), ("std", np.std)]
)
def test_windows_over_a_recording_start_afresh_after_a_restart(name, function):
    random = np.random.default_rng(1)
    x, go = random.integers(0, 101, 200), (random.random(200) < 0.1).astype(int)
    text = f"input x: 0 .. 100 step 1\ninput go: bit\nq = {name}(x over recording)\n"
    values, _ = quantity(text + "restart when go up to 100", x, go)
    clips = np.split(x, np.flatnonzero(go) + 1)
    wanted = [function(clip[: k + 1]) for clip in clips for k in range(len(clip))]
    assert values == pytest.approx(wanted, rel=0.003, abs=0.01)


def test_a_restart_may_read_the_windows_that_it_restarts():
    text = HEAD + "total = sum(x over recording)\nalways y is total\nrestart when total >= 10\n"
    assert results(text, [4, 4, 4, 4, 9, 1], [0] * 6) == [4, 8, 12, 4, 13, 1]
    assert parse(text).longest == 0


@pytest.mark.parametrize("period", [1, 3])
def test_a_restart_reaches_a_recurrent_head(period):
    cell = LightCell("cell", ("x",), ((0, 0), (1, 1)), (0, 0), ((1,),), 2, 6, period)
    model = with_head(compile_rules(parse(HEAD + "restart when go")), "y", Head((cell,), ("cell",)))
    x = np.random.default_rng(0).integers(0, 101, 60) // np.repeat([1, 4, 2, 9, 1], 12)
    ends, starts = np.arange(60) % 12 == 11, np.arange(60) % 12 == 0
    joined = reference_results(model.graph, np, np.c_[x, ends])[ends]
    assert np.array_equal(joined, reference_results(model.graph, np, np.c_[x, 0 * x], starts)[ends])
    assert not np.array_equal(joined, reference_results(model.graph, np, np.c_[x, 0 * x])[ends])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("event rate 5 Hz", "'event rate' is for events and clips"),
        ("every 4\nevent rate 5 Hz", "'event rate' is for events and clips"),
        ("decide when go\nevent rate 500 Hz", "faster than samples"),
        ("decide when go\nevent rate 5 ms", "a rate is a frequency"),
        ("decide when go\nevent rate 5 Hz queue 99", "the queue"),
        ("decide when go\nevent rate 5 Hz\nevents_lost = x", "adds the output 'events_lost'"),
        ("every recording\nevent rate 5 Hz", "Add a limit"),
        ("event delay 3", "nothing here finds events"),
        ("decide when go\nevent delay 3\nevent delay 4", "set twice"),
        ("labels mark events within 3 events", "cannot count events"),
        ("send when real", "Add 'decide when'"),
        ("decide when go\nsend when go", "declares a hidden bit"),
        ("every recording\nrestart when go", "each recording is one clip"),
    ],
)
def test_a_statement_that_makes_no_sense_is_refused(lines, message):
    with pytest.raises(LnnError, match=rf"<rules>:\d+:\d+: .*{message}"):
        parse(HEAD + lines)
