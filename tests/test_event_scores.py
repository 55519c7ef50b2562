"""The scores of events are those that anyone would compute from what `predict` prints."""

from io import StringIO

import numpy as np
import pandas as pd
import pytest
import soundfile

from lnn_hw.cli.scores import print_scores
from lnn_hw.data.rows import Rows
from lnn_hw.flow.estimators import Classifier
from lnn_hw.flow.predict import write_predictions
from lnn_hw.flow.report import write_report
from lnn_hw.flow.suggest import suggest
from lnn_hw.flow.train import train
from lnn_hw.learn.events.scores import F1, NOTHING, Outcomes, Tally, confusion_of, score_of
from lnn_hw.learn.split import split_rows
from lnn_hw.rules.parser import parse

RATE, SAMPLES = 1000, 20_000
HEAD = "input x: -2048 .. 2047 step 1\nrate 1000 Hz\nwav scale 32768 counts\n"
FINDING = "decide when since(starts(x > 100)) == 20\nlabels mark events within 10 ms\n"
KINDS = f"{HEAD}output y: soft | hard\n{FINDING}"
RULES = f"{KINDS}if max(x over 32) > 600 +- 50 then y is hard\notherwise y is soft\n"


def write_knocks(folder, seed, recordings=4, numbers=False):
    """Some knocks are too faint to find, some have no mark, and some an empty or a wrong label."""
    rng = np.random.default_rng(seed)
    folder.mkdir()
    for k in range(recordings):
        x, lines = rng.integers(-9, 10, SAMPLES).astype(np.int16), []
        for start in np.arange(100, SAMPLES - 200, 200) + rng.integers(100, size=99):
            hard, fate = rng.random() < 0.2, rng.random()
            x[start : start + 5] = height = (
                50 if fate < 0.1 else rng.integers(200, 500) + 600 * hard
            )
            label = "hard" if hard != (fate > 0.97) else "soft"
            label = "" if 0.1 < fate < 0.15 else str(height / 100) if numbers else label
            time = (start + rng.integers(-3, 4)) / RATE
            if not 0.15 < fate < 0.22:
                lines.append(f"{time}\t{time}\t{label}\n")
        soundfile.write(folder / f"{k}.wav", x, RATE)
        (folder / f"{k}.txt").write_text("".join(lines))
    return folder


def scored_by_hand(model, folder, delay):
    """Pairs of a true label and an answer, in which None stands for a missed or a false event."""
    write_predictions(model, folder, out := StringIO())
    pairs = []
    for name, rows in pd.read_csv(StringIO(out.getvalue())).groupby("recording"):
        rows = rows.reset_index()
        results = dict(rows.y[rows.due == 1].items())
        for line in (folder / name).with_suffix(".txt").read_text().split("\n")[:-1]:
            time, _, label = line.split("\t")
            near = [k for k in results if abs(k - delay - float(time) * RATE) <= 10.01]
            answer = results.pop(near[0]) if near else None
            if label:
                pairs.append((label, answer))
        pairs += [(None, answer) for answer in results.values()]
    return pairs


def f1(pairs, label):
    return 2 * pairs.count((label, label)) / sum(pair.count(label) for pair in pairs)


@pytest.mark.parametrize("more", ["", "event rate 4 Hz\n"])
def test_the_test_score_counts_missed_false_and_lost_events(tmp_path, more, capsys):
    folder = write_knocks(tmp_path / "test", 0)
    report = train(RULES + more, test=folder, out=tmp_path / "model")
    pairs, events = scored_by_hand(tmp_path / "model", folder, 20), report["events"]
    assert (report["metric"], report["event_delay"]) == ("mean F1", 20)
    assert report["test_score"] == pytest.approx((f1(pairs, "soft") + f1(pairs, "hard")) / 2)
    assert report["test_interval"][0] < report["test_score"] < report["test_interval"][1] < 1
    truths, answers = zip(*pairs, strict=True)
    assert (events["missed"], events["false"]) == (answers.count(None), truths.count(None))
    assert events["false_an_hour"] == pytest.approx(truths.count(None) * 3600 / 80)
    assert (events["lost"] > 0) == bool(more)
    right = pairs.count(("hard", "hard"))
    assert report["per_label"]["hard"] == pytest.approx(
        {
            "recall": right / truths.count("hard"),
            "precision": right / answers.count("hard"),
            "count": truths.count("hard"),
        }
    )
    print_scores(report)
    assert f"False events: {truths.count(None)}," in capsys.readouterr().out


def write_pulses(path, starts, height=300):
    x = np.zeros(4000, np.int16)
    x[starts] = height
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, x, RATE)


@pytest.mark.parametrize("gate", ["", "send when genuine\nif x < 50 then genuine\n"])
def test_lost_events_count_beyond_the_counter_and_after_the_last_result(tmp_path, gate):
    starts = np.arange(10, 3900, 5)
    write_pulses(tmp_path / "test" / "a.wav", starts)
    (tmp_path / "test" / "a.txt").write_text("0.01\t0.01\tsoft\n")
    rules = RULES.replace("== 20", "== 2") + "event rate 0.5 Hz queue 0\n" + gate
    report = train(rules, test=tmp_path / "test", out=tmp_path / "model")
    assert report["events"]["lost"] == len(starts) - 2


def test_an_event_that_is_marked_twice_is_named(tmp_path):
    for name, times in ("a", [0.5, 1.5, 3]), ("b", [0.5, 1.5, 1.503]):
        write_pulses(tmp_path / "test" / f"{name}.wav", [500, 1500])
        (tmp_path / "test" / f"{name}.txt").write_text("".join(f"{t}\t{t}\tsoft\n" for t in times))
    report = train(RULES, test=tmp_path / "test", out=tmp_path / "model")
    assert report["events"]["missed"] == 2
    assert any("(1). The first is at 1.503 s in 'b.wav'" in note for note in report["notes"])


def test_an_unmarked_recording_in_which_no_event_is_found_is_named(tmp_path):
    for name, height in ("soft/a", 300), ("soft/faint", 50), ("hard/b", 900):
        write_pulses(tmp_path / "test" / f"{name}.wav", [500, 1500], height)
    report = train(RULES, test=tmp_path / "test", out=tmp_path / "model")
    assert any("1 of the 3 test recordings: 'soft/faint.wav'." in note for note in report["notes"])


def test_rules_that_find_no_event_score_nothing(tmp_path):
    deaf = RULES.replace("x > 100", "x > 2000")
    report = train(deaf, test=write_knocks(tmp_path / "test", 0, 1), out=tmp_path / "model")
    assert report["test_score"] == report["events"]["recall"] == 0


def test_a_label_that_is_a_row_off_is_scored_and_a_spare_one_is_missed(tmp_path):
    rules = "input x: 0 .. 1 step 1\noutput y: lo | hi\nevery 10\nif x > 0 then y is hi\n"
    x, labels = np.arange(200) // 10 % 2, np.full(200, "", object)
    labels[np.arange(20) * 10 + 8] = np.tile(["lo", "hi"], 10)
    labels[3] = "lo"
    report = train(rules + "otherwise y is lo\n", test={"x": x, "y": labels}, out=tmp_path)
    assert report["per_label"]["lo"] == pytest.approx(
        {"recall": 10 / 11, "precision": 1, "count": 11}
    )
    assert report["test_score"] == pytest.approx((10 / 11 + 1) / 2)
    assert report["missed_labels"] == 1


def test_the_report_draws_events_and_keeps_labels_as_text(tmp_path):
    folder = write_knocks(tmp_path / "test", 0, 2)
    for track in folder.glob("*.txt"):
        track.write_text(track.read_text().replace("hard", "<b>"))
    report = train(RULES.replace("hard", '"<b>"'), test=folder, out=tmp_path / "model")
    page = write_report(tmp_path / "model", folder).read_text()
    missed = report["confusion"]["y"][0][-1]
    assert f"Missed soft: {missed}<" in page and "soft taken for &lt;b&gt;" in page
    assert "The shape of each label" in page and "curve written output" in page
    assert "soft taken for <b>" not in page and "nan" not in page


@pytest.mark.slow
def test_validation_counts_the_missed_and_false_events_of_the_training_recordings(tmp_path):
    folder, out = write_knocks(tmp_path / "train", 0), tmp_path / "model"
    rules = RULES.replace("labels mark events within 10 ms\n", "")
    report = train(rules, folder, out=out, network="rules", features=False, repair=False)
    pairs = scored_by_hand(out, folder, report["event_delay"])
    # The rules part the heights in any fold, so held-out results equal the last model's.
    assert report["validation_score"] == pytest.approx((f1(pairs, "soft") + f1(pairs, "hard")) / 2)
    assert report["validation"]["confusion"] == report["confusion"]["y"]
    assert report["events"]["missed"] == sum(answer is None for _, answer in pairs) > 0
    for row, name in suggest(out, folder, count=3)[["row", "recording"]].to_numpy():
        assert soundfile.read(folder / name, dtype="int16")[0][row - 1] > 100


def test_a_number_is_scored_on_the_events_that_were_found(tmp_path):
    folder = write_knocks(tmp_path / "test", 0, 2, numbers=True)
    rules = f"{HEAD}output y: 0 .. 12 step 0.01\n{FINDING}otherwise y is max(x over 32) / 100\n"
    report = train(rules, test=folder, out=tmp_path / "model")
    assert report["metric"] == "RMSE" and report["test_score"] < 0.01
    assert 0.8 < report["events"]["recall"] < 0.95
    assert "Missed: " in write_report(tmp_path / "model", folder).read_text()


def test_an_estimator_answers_where_it_finds_an_event():
    x, y = np.zeros((4000, 1)), np.full(4000, "", "U4")
    x[50::100, 0], y[50::100] = np.tile([300, 900], 20), np.tile(["soft", "hard"], 20)
    options = {"features": False, "repair": False}
    found = Classifier(RULES, network="rules", options=options).fit(x, y)
    assert found.classes_.tolist() == ["hard", "soft"]
    assert found.predict(x).tolist() == np.roll(y, 20).tolist()


def test_the_interval_holds_the_score_on_new_recordings():
    rng, (output,) = np.random.default_rng(0), parse(RULES).outputs

    def outcomes(recordings):
        """Recordings differ in their labels, and in how well their events are found and known."""
        rare, wrong, missed, false = rng.beta(1, 9, (4, recordings)).repeat(100, 1)
        draws = rng.random((4, 100 * recordings))
        truths = (draws[0] < rare).astype(int)
        answers = np.where(draws[2] < missed, NOTHING, truths ^ (draws[1] < wrong))
        truths = np.where((draws[3] < false) & (answers != NOTHING), NOTHING, truths)
        return Outcomes.of(np.arange(len(truths)), truths, answers)

    in_the_field, held = score_of(confusion_of(output, outcomes(2000)), F1), 0
    rows = Rows(np.zeros((1600, 1), np.int64), {}, np.arange(1600) % 100 == 0)
    for _ in range(200):
        low, high = Tally(output, F1, rows, outcomes(16), split_rows(rows, None, True)).interval()
        held += low <= in_the_field <= high
    assert 170 <= held <= 199
