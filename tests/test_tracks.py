"""Label tracks and sparse label columns are read as people make them."""

import numpy as np
import pandas as pd
import pytest
import soundfile

from lnn_hw.data.reader import rows_for
from lnn_hw.demos import knocks
from lnn_hw.errors import LnnError
from lnn_hw.flow.init import init
from lnn_hw.rules.parser import parse

SPANS = 'input x: -32768 .. 32767 step 1\noutput y: knock | "door slam"\nrate 100 Hz\n'
EVENTS = SPANS + "labels mark events\n"
TRACK = "0.5\t0.5\tknock\n1.25\t1.5\tdoor slam\n3\t3\t\n"


def take(folder, name="take", track=TRACK, samples=400):
    folder.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(len(name)).integers(-999, 999, samples, np.int16)
    soundfile.write(folder / f"{name}.wav", noise, 100)
    if track is not None:
        (folder / f"{name}.txt").write_bytes(track.encode() if isinstance(track, str) else track)
    return folder


def marks_of(rows, name="y"):
    return [(k, rows.marks[k], rows.targets[name][k]) for k in rows.mark_places()]


@pytest.mark.parametrize(
    "track",
    [
        TRACK,
        TRACK.replace(".", ","),
        TRACK.replace("\n", "\r\n").encode("utf-8-sig"),
        TRACK.encode("utf-16"),
        TRACK.encode("utf-16-le"),
        TRACK.replace("\t", "  "),
        TRACK.replace("\n", "\n\\\t200.0\t4000.0\n"),
        "".join(reversed(TRACK.splitlines(True))) + "\n" + TRACK + "0.501\t0.501\tKnock\n0.5\t0.5",
    ],
)
def test_each_form_of_a_track_gives_the_same_marks(tmp_path, track):
    for source in take(tmp_path, track=track), tmp_path / "take.wav":
        rows = rows_for(parse(EVENTS), source)
        assert marks_of(rows) == [(50, 1, 0), (125, 25, 1), (300, 1, -1)]
        assert rows.known("y").sum() == 2


def test_two_labels_at_one_time_are_both_kept(tmp_path):
    rows = rows_for(parse(EVENTS), take(tmp_path, track="1\t1\tknock\n1\t1\tdoor slam\n"))
    assert marks_of(rows) == [(100, 1, 0), (101, 1, 1)]


def test_an_empty_track_has_no_event_and_a_missing_one_says_nothing(tmp_path):
    take(take(take(tmp_path, "a", TRACK + "9\t9\tknock\n"), "b", ""), "c", None)
    rows = rows_for(parse(EVENTS), tmp_path)
    assert (rows.names, len(rows.mark_places())) == (("a.wav", "b.wav"), 3)
    assert "c.wav" in rows.notes[0] and "a.txt:4" in rows.notes[1]
    assert len(rows_for(parse(EVENTS), tmp_path, labelled=False).names) == 3


def test_spans_label_their_rows_and_the_inner_of_two_wins(tmp_path):
    track = "0\t2\tknock\n0.5\t0.6\tdoor slam\n1.9\t3\tdoor slam\n3.5\t9\tknock\n"
    rows = rows_for(parse(SPANS), take(tmp_path, track=track))
    expected = np.repeat([0, 1, 0, -1, 1, -1, 0], [50, 10, 130, 10, 100, 50, 50])
    assert rows.targets["y"].tolist() == expected.tolist()
    assert rows.marks is None and "overlap" in rows.notes[0]


def test_a_track_is_placed_across_the_blocks_of_a_long_recording(tmp_path):
    track = "2600\t2700\tknock\n2900\t2900\tdoor slam\n"
    folder = take(tmp_path, track=track, samples=300_000)
    assert marks_of(rows_for(parse(EVENTS), folder)) == [(260_000, 10_000, 0), (290_000, 1, 1)]
    assert rows_for(parse(SPANS), folder).known("y").sum() == 10_001


@pytest.mark.parametrize(
    ("rules", "track", "cause"),
    [
        (SPANS, "1\t1\tknock\n", "points.*--events"),
        (EVENTS, "1\t1\tknock\nhello\n", "take.txt:2: 'hello' is no line"),
        (EVENTS, "2\t1\tknock\n", "take.txt:1: .* not its length"),
        (EVENTS, "1\t1\tknok\n", "take.txt:1: .*Did you mean 'knock'"),
        (EVENTS, "500\t500\tknock\n1250\t1250\tknock\n", "outside the recording"),
        (EVENTS, "1\t1\t\n", "no mark has a value"),
    ],
)
def test_a_track_that_cannot_be_meant_is_refused(tmp_path, rules, track, cause):
    with pytest.raises(LnnError, match=cause):
        rows_for(parse(rules), take(tmp_path, track=track))


def test_points_mark_events_for_rules_that_find_their_own(tmp_path):
    rows = rows_for(parse(SPANS + "decide when x > 990\n"), take(tmp_path))
    assert len(rows.mark_places()) == 3


@pytest.mark.parametrize("origin", [0, 50])
def test_a_table_that_lost_rows_is_marked_by_its_stamps(tmp_path, origin):
    times = 50 + np.delete(np.arange(400), np.s_[20:40]) / 100
    pd.DataFrame({"time (s)": times, "x": np.arange(380) % 7}).to_csv(
        tmp_path / "a.csv", index=False
    )
    (tmp_path / "a.txt").write_text(f"{origin + 1}\t{origin + 1}\tknock\n")
    rows = rows_for(parse(init(tmp_path, events=True)), tmp_path)
    assert marks_of(rows, "label") == [(80, 1, 0)]


def test_a_text_file_that_is_a_table_stays_a_recording(tmp_path):
    for name in "a.csv", "a.txt":
        (tmp_path / name).write_text("x,y\n1,knock\n2,knock\n")
    assert rows_for(parse(SPANS), tmp_path).names == ("a.csv", "a.txt")


@pytest.mark.parametrize("text", ["", "5 1\n7 2\n"])
def test_a_column_of_labels_holds_against_a_file_that_looks_like_a_track(tmp_path, text):
    (tmp_path / "a.csv").write_text("x,y\n1,knock\n2,tap\n5,tap\n")
    (tmp_path / "a.txt").write_text(text)
    theory = parse(init(tmp_path / "a.csv", "y"))
    assert rows_for(theory, tmp_path / "a.csv").targets["y"].tolist() == [0, 1, 1]


def test_a_run_of_equal_labels_in_a_column_is_one_event():
    labels = ["", "knock", "knock", "door slam", "", "", "knock", ""]
    rows = rows_for(parse(EVENTS), {"x": np.arange(8), "y": labels})
    assert marks_of(rows) == [(1, 2, 0), (3, 1, 1), (6, 1, 0)]
    with pytest.raises(LnnError, match="every row has a label"):
        rows_for(parse(EVENTS), {"x": np.arange(2), "y": ["knock", "door slam"]})


def test_drafts_for_spans_and_for_events(tmp_path):
    spans = take(tmp_path / "spans", track="0\t2\tquiet\n2\t4\tknock\n")
    assert parse(init(spans, every=16)).outputs[0].labels == ("knock", "quiet")
    points = take(tmp_path / "points", track="".join(f"{k}\t{k}\tknock\n" for k in range(4)))
    theory = parse(init(points, events=True, event_rate=5))
    assert theory.lacks_trigger and theory.conventions.mark_tolerance == 20
    assert (theory.outputs[0].labels, theory.events.rate) == (("knock",), 5)
    with pytest.raises(LnnError, match="--events"):
        init(points)


def test_the_demo_marks_its_knocks_and_overwrites_nothing(tmp_path):
    data, _ = knocks.write_recordings(tmp_path)
    theory = parse(init(data, events=True))
    rows = rows_for(theory, data)
    assert set(theory.outputs[0].labels) == set(knocks.KNOCKS)
    around = np.abs(
        rows.codes[rows.mark_places()[:, None] + np.arange(-30, 60), 0] + int(theory.inputs[0].low)
    )
    assert (around.max(1) > 80).all()
    with pytest.raises(LnnError, match="in the way"):
        knocks.write_recordings(tmp_path, seed=1)


def test_numbers_as_labels_give_a_number_for_each_event(tmp_path):
    folder = take(tmp_path, track="1\t1\t2,5\n2\t2\t7,25\n3\t3\t\n")
    theory = parse(init(folder, events=True))
    rows = rows_for(theory, folder)
    assert theory.outputs[0].kind == "number" and len(rows.mark_places()) == 3
    assert rows.targets["label"][rows.known("label")].tolist() == [2.5, 7.25]


def test_folders_with_no_marks_label_all_their_events_or_their_clips(tmp_path):
    for label in "knock", "tap":
        take(tmp_path / label, track=None)
    theory = parse(init(tmp_path, events=True))
    rows = rows_for(theory, tmp_path)
    assert theory.lacks_trigger and rows.marks is None and rows.known("label").all()
    clips = parse(init(tmp_path, event_rate=0.1))
    assert (clips.longest, float(clips.events.rate)) == (400, 0.1)
