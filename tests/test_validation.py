"""The validation score predicts the field: groups, the luck of the choice, and the interval."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from typer.testing import CliRunner

from lnn_hw import explain, generate, predict, train, write_report
from lnn_hw.cli import app
from lnn_hw.data.reader import rows_for
from lnn_hw.data.rows import Rows
from lnn_hw.hdl.core import Resources
from lnn_hw.learn import remarks
from lnn_hw.learn.assessment import Assessment
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.frontend import bank
from lnn_hw.learn.frontend.lengths import equalised
from lnn_hw.learn.learning_curve import doublings
from lnn_hw.learn.make_task import make_task
from lnn_hw.learn.options import Options
from lnn_hw.learn.preparation import prepared_tasks
from lnn_hw.learn.split import MEMBERS
from lnn_hw.learn.validation import corrected
from lnn_hw.nn.signals import read_quantities
from lnn_hw.rules.elements import Feature
from lnn_hw.rules.parser import parse

TABLE = "input a, b: -8 .. 8 step 0.01\noutput y: p | q\n"
CLIPS = "input x: -2048 .. 2047 step 1\noutput y: p | q\nrate 100 Hz\nevery recording up to 999\n"
CLIPS += "recording from clip\n"


def task_of(labels, groups=None, codes=None):
    theory = parse(TABLE)
    codes = np.arange(2 * len(labels)).reshape(-1, 2) % 1600 if codes is None else codes
    names = () if groups is None else tuple(map(str, range(groups.max() + 1)))
    rows = Rows(codes, {"y": labels}, groups=groups, group_names=names)
    return make_task(theory, theory.outputs[0], rows, Options())


def assessed(task, results):
    return Assessment(
        task.objective, task.rows, task.split, results[None], np.ones((1, len(results)))
    )


def clips(parts, labels, **columns):
    index = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    table = {
        "x": np.concatenate(parts).round(),
        "clip": index,
        "y": np.array([*"pq"])[labels][index],
    }
    return pd.DataFrame(table | {name: values[index] for name, values in columns.items()})


def test_the_best_of_many_guessers_scores_as_a_guesser():
    task, rng = task_of(np.arange(60) % 2), np.random.default_rng(0)
    start, best, estimates = task.rules("any", task.theories), [], []
    for _ in range(25):
        guesses = rng.integers(2, size=(30, 60))
        candidates = [
            replace(start, results=x, errors=task.objective.errors(x), cost=Resources(k + 1))
            for k, x in enumerate(guesses)
        ]
        best.append(1 - min(candidate.error for candidate in candidates))
        estimates.append(corrected(task, candidates, thrifty=True).score)
    assert np.mean(best) > 0.6 and abs(np.mean(estimates) - 0.5) < 0.03


@pytest.mark.parametrize(("count", "size"), [(6, 60), (30, 10)])
def test_the_interval_holds_the_mean_of_new_groups(count, size):
    groups, labels = np.repeat(np.arange(count), size), np.arange(count * size) % 2
    task, rng, held = task_of(labels, groups), np.random.default_rng(0), 0
    for _ in range(200):
        right = rng.random(len(labels)) < rng.beta(4, 1, count)[groups]
        low, high = assessed(task, np.where(right, labels, 1 - labels)).interval()
        held += low <= 0.8 <= high
    assert 0.84 <= held / 200 <= 0.97


def test_a_flawless_score_on_a_few_groups_is_less_sure_than_on_many():
    def low(count):
        labels = np.arange(600) % 2
        return assessed(task_of(labels, np.arange(600) * count // 600), labels).interval()[0]

    assert low(3) < 0.8 < low(10) < 0.97 < low(100) < 1


def test_one_group_that_outweighs_the_others_gives_a_wide_interval():
    labels, results = np.arange(320) % 2, (np.arange(320) + (np.arange(320) % 20 == 7)) % 2
    equal, unequal = np.arange(320) * 6 // 320, (np.arange(320) // 4 - 74).clip(0)
    lows = [assessed(task_of(labels, groups), results).interval()[0] for groups in (equal, unequal)]
    assert lows[0] > 0.8 and lows[1] < 0.5


def test_labels_and_groups_are_scored_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    labels, groups = 1 * (rng.random(300) < 0.3), rng.integers(5, size=300)
    results = np.where(rng.random(300) < 0.1 + 0.1 * groups, 1 - labels, labels)
    found = assessed(task_of(labels, groups), results)
    precision, recall, _, count = metrics.precision_recall_fscore_support(labels, results)
    for k, scores in enumerate(found.per_label().values()):
        assert scores == pytest.approx(
            {"recall": recall[k], "precision": precision[k], "count": count[k]}
        )
    assert found.whole_confusion() == metrics.confusion_matrix(labels, results).tolist()
    expected = {
        str(k): metrics.balanced_accuracy_score(labels[groups == k], results[groups == k])
        for k in range(5)
    }
    assert list(found.per_group()) == sorted(expected, key=expected.get)
    assert {k: x["score"] for k, x in found.per_group().items()} == pytest.approx(expected)


@pytest.mark.parametrize("helpful", ["groups", "recordings"])
def test_the_learning_curve_tells_more_groups_from_more_rows(helpful):
    rng = np.random.default_rng(0)
    theory = parse(TABLE.replace("a, b", ", ".join(f"x{k}" for k in range(60))))
    groups = np.repeat(np.arange(40), 20 if helpful == "groups" else 4)
    labels = np.arange(len(groups)) % 2
    x = rng.normal(size=(len(labels), 60))
    if helpful == "groups":  # The rows of a group are nearly copies, so more of them tell nothing.
        x = rng.normal(size=(40, 2, 60))[groups, labels] + 0.05 * x
    x += 0.35 * labels[:, None]
    rows = Rows((800 + 100 * x).astype(np.int64), {"y": labels}, groups=groups)
    gains = doublings(make_task(theory, theory.outputs[0], rows, Options()), error=0.2)
    assert gains[helpful].helps and (helpful == "recordings" or not gains["recordings"].helps)


def test_a_member_reads_only_the_features_that_it_found():
    rng, theory = np.random.default_rng(0), parse(CLIPS)
    rows = rows_for(theory, clips(list(100 * rng.normal(size=(16, 64))), np.arange(16) % 2))
    (task,) = prepared_tasks(theory, rows, Options(), Budget.of(Options(), 100), 0, None)[1]
    assert len(np.unique(task.offered, axis=0)) > 1
    for member in MEMBERS:
        codes = read_quantities(task.theories[member], [f.name for f in task.inputs], task.rows)[0]
        numbers = [field.kind == "number" for field in task.inputs]
        assert ((np.ptp(codes, axis=0) > 0) == task.offered[member])[numbers].all()


@pytest.mark.slow
def test_clips_of_noise_cannot_be_told_from_chance(few_learners, tmp_path):
    sections = [
        train(CLIPS, clips(list(100 * rng.normal(size=(24, 64))), np.arange(24) % 2), out=tmp_path)
        for rng in map(np.random.default_rng, range(4))
    ]
    assert np.mean([section["validation_score"] for section in sections]) < 0.65
    assert sum("cannot be told from chance" in str(section["notes"]) for section in sections) >= 3


@pytest.mark.slow
def test_a_model_that_knows_its_groups_by_heart_does_not_validate(tmp_path):
    rng = np.random.default_rng(0)
    person, labels = np.repeat(np.arange(12), 40), np.repeat(np.arange(12) % 2, 40)
    table = pd.DataFrame({"a": person - 6 + rng.normal(0, 0.05, 480), "b": rng.normal(size=480)})
    table = table.assign(person=person, y=np.array([*"pq"])[labels]).sample(frac=1, random_state=0)
    by_rows = train(TABLE, table, out=tmp_path, network="rules")
    by_groups = train(TABLE + 'groups from "person"\n', table, out=tmp_path, network="rules")
    assert by_groups["validation_score"] < 0.55 and by_rows["validation_score"] > 0.9
    assert (
        by_groups["held_out"].startswith("whole groups, of 12")
        and len(by_groups["per_group"]) == 12
    )


@pytest.mark.slow
def test_one_recording_for_each_label_is_called_meaningless(few_learners, tmp_path):
    rng, rules = np.random.default_rng(0), CLIPS.replace("recording up to 999", "32")
    table = clips([gain * rng.normal(size=2048) for gain in (50, 200)], np.arange(2))
    section = train(rules, table, out=tmp_path)
    assert section["validation_interval"] == [0, 1] and "meaningless" in section["notes"][0]
    assert (predict(tmp_path, table).dropna().y.to_numpy() == table.y[31::32]).all()


def test_the_start_of_a_recording_does_not_show_in_the_features_that_are_found(monkeypatch):
    """A long window of steady noise rises while it fills, which would tell the first label."""
    rising = bank.Proposal(0, "rising", bank.level(Feature("change", "x", 1), 256))
    monkeypatch.setattr(bank, "FAMILIES", [lambda *_: iter([rising])])
    rng, theory = np.random.default_rng(0), parse(CLIPS.replace("recording up to 999", "32"))
    table = clips(list(100 * rng.normal(size=(4, 2048))), np.zeros(4, int))
    rows = rows_for(theory, table.assign(y=np.where(table.index % 2048 < 1024, "p", "q")))
    view, (task,) = prepared_tasks(theory, rows, Options(), Budget.of(Options(), 100), 0, None)
    cold, warm = (each.codes[:, 1].reshape(4, 64) for each in (view.decisions(rows), task.rows))
    assert (cold[:, 8:] == warm[:, 8:]).all() and (cold[:, 0] < cold[:, 8:].min()).all()
    assert abs(warm[:, 0].mean() - warm[:, 8:].mean()) < (warm - cold)[:, 0].mean() / 5


def test_steady_clips_are_cut_to_lengths_that_tell_nothing_and_gestures_are_not():
    rng, labels, theory = np.random.default_rng(0), np.arange(20) % 2, parse(CLIPS)
    lengths = rng.integers(100, 140, 20) * (1 + 2 * labels)
    noise = [100 * rng.normal(size=n) for n in lengths]

    def kept(theory, parts):
        rows, notes = equalised(theory, rows_for(theory, clips(parts, labels)))
        return np.diff(rows.bounds()), notes

    cut, (note,) = kept(theory, noise)
    assert abs(cut[::2].mean() - cut[1::2].mean()) < 2 and "were cut" in note
    assert (kept(theory, [x * np.hanning(len(x)) ** 2 for x in noise])[0] == lengths).all()
    asking = parse(CLIPS + "samples = sum(true over recording)\n")
    assert (kept(asking, noise)[0] == lengths).all()


@pytest.mark.slow
@pytest.mark.parametrize("network", ["weighted", "recurrent"])
def test_a_model_of_cut_clips_scores_on_whole_ones_as_it_validated(network, tmp_path):
    def draw(seed):
        """The short clips are a little louder, so the longer ones still have the higher peaks."""
        rng, labels = np.random.default_rng(seed), np.arange(48) % 2
        return clips([(130 - 30 * y) * rng.normal(size=48 + 700 * y) for y in labels], labels)

    hidden = (6,) if network == "recurrent" else None
    section = train(CLIPS, draw(0), test=draw(1), out=tmp_path, network=network, hidden=hidden)
    assert section["decisions"] == 48
    assert section["test_score"] > section["validation_interval"][0]


def test_independent_streams_have_no_rows_in_common_and_a_copy_has():
    theory = parse("input x: 0 .. 3 step 1\noutput y: bit\nrate 10 Hz\n")
    ours, theirs = (Rows(x, {}) for x in np.random.default_rng(0).integers(4, size=(2, 5000, 1)))
    assert not remarks.repeated_rows(theory, ours, theirs, np.arange(5000))
    (note,) = remarks.repeated_rows(theory, ours, ours.take(slice(2000, 3000)), np.arange(1000))
    assert note.startswith("969 of the 1,000 test rows")


@pytest.mark.slow
def test_train_prints_and_reports_what_an_engineer_reads(few_learners, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(48) % 2
    person = np.array([f"<p{k}>" for k in range(6)]).repeat(8)
    noise = list((60 + 60 * labels[:, None]) * rng.normal(size=(48, 64)))
    clips(noise, labels, person=person).to_csv(data := tmp_path / "clips.csv", index=False)
    (rules := tmp_path / "clips.rules").write_text(CLIPS + 'groups from "person"\n')
    arguments = "train", str(rules), str(data), "--out", str(tmp_path / "m"), "--rams", "5"
    printed = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    for text in (
        "on 48 clips, holding out whole groups, of 6",
        "90% interval",
        "precision",
        "RAMs",
    ):
        assert text in printed
    assert "Worst group: <p" in printed and "Learned from 48 clips" in explain(tmp_path / "m")
    assert generate(tmp_path / "m", board="icebreaker")["estimate"]["rams"] <= 5
    page = write_report(tmp_path / "m", data).read_text()
    assert "Each group" in page and "&lt;p3&gt;" in page and "<p3>" not in page
    assert "Held-out clips" in page and "(code)" not in page and "score 0" not in page
