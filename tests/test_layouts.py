"""Recordings as people save them: `init` works out the layout, and later commands follow it."""

import json

import layouts
import numpy as np
import pytest
from layouts import PLAIN, RATE, TIMED, UNTIMED, clips, lines, named, table, write
from scipy.io import savemat, wavfile

from lnn_hw import init, predict, train
from lnn_hw.data import extent, survey
from lnn_hw.data.reader import held_back_rows, rows_for
from lnn_hw.errors import LnnError
from lnn_hw.rules.conventions import conventions_in
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

FIELDS = "input ax, ay, az: -8 .. 8\noutput label: idle | wave\n"


def learned_from(folder, **options):
    """All that training is given, apart from names."""
    theory = parse(init(folder, **options))
    rows = rows_for(theory, folder, training=True)
    grids = [(field.low, field.high, field.step) for field in theory.inputs]
    arrays = rows.codes, rows.targets["label"], rows.first
    timing = theory.rate, theory.longest, theory.every
    return grids, theory.outputs[0].labels, timing, [array.tolist() for array in arrays]


@pytest.mark.slow
@pytest.mark.parametrize("layout", [*UNTIMED, *TIMED])
def test_a_layout_gives_training_what_plain_subfolders_do(tmp_path, layout):
    PLAIN(tmp_path / "plain", clips())
    (UNTIMED | TIMED)[layout](tmp_path / "other", clips())
    found = learned_from(tmp_path / "other", rate=RATE if layout in UNTIMED else None)
    assert found == learned_from(tmp_path / "plain", rate=RATE)


def touched(folder, names):
    for k, name in enumerate(names):
        write(folder / name, table(clips(1, k)[0][2]))
    return folder


def labels_in(folder, **options):
    theory = parse(init(folder, **options))
    rows = rows_for(theory, folder)
    return [theory.outputs[0].labels[k] for k in rows.targets["label"][rows.first]]


@pytest.mark.parametrize(
    "names, labels",
    [
        ("jab.csv up-down.csv", "jab up-down"),
        ("class1_01.csv class1_02.csv class2_01.csv", "class1 class1 class2"),
        ("class1.csv class2.csv class3.csv", "class1 class2 class3"),
        ("1_1.csv 1_2.csv 2_1.csv 2_2.csv", "1 1 2 2"),
        ("jab_9bc1.csv jab_a8f3.csv tip_c3d2.csv", "jab jab tip"),
        ("alice/jab.csv alice/tip.csv bob/jab.csv", "jab tip jab"),
        ("p1_run_1.csv p1_walk_up_1.csv p2_run_1.csv p2_walk_up_1.csv", "run walk_up run walk_up"),
        ("fan_1.csv fan_2.csv pump_1.csv", "fan fan pump"),
        ("a(1).csv a(2).csv b_2024-03-01T10-00-00.csv", "a a b"),
        ("person1/jab/1.csv person1/tip/1.csv person2/jab/1.csv", "jab tip jab"),
        ("S1/jab_1.csv S1/tip_1.csv S2/jab_1.csv", "jab tip jab"),
        ("2024-03-01/jab.csv 2024-03-01/tip.csv 2024-03-02/jab.csv", "jab tip jab"),
        ("person1/1.csv person2/1.csv", "person1 person2"),
        ("bus/1.csv car/1.csv train/1.csv", "bus car train"),
        ("ok/ann/1.csv ok/bob/1.csv worn/ann/1.csv worn/bob/1.csv", "ok ok worn worn"),
        ("jab/ann_1.csv jab/bob_1.csv tip/ann_1.csv tip/bob_1.csv", "jab jab tip tip"),
    ],
)
def test_labels_are_found_in_paths(tmp_path, names, labels):
    assert labels_in(touched(tmp_path, names.split())) == labels.split()


@pytest.mark.parametrize(
    "pattern, option",
    [
        ("{who}/{label}/1.csv", "folder:2"),
        ("{who}/{label}_1.csv", "name"),
        ("{who}_{label}_1.csv", "name:2"),
    ],
)
def test_of_two_plausible_labels_the_user_chooses(tmp_path, pattern, option):
    pairs = [(who, label) for who in ("kim", "lee") for label in ("sit", "walk")]
    touched(tmp_path, [pattern.format(who=who, label=label) for who, label in pairs])
    with pytest.raises(LnnError, match=rf"--labels {option} \('sit', 'walk'"):
        init(tmp_path)
    for given in (option, "sit|walk"):
        assert labels_in(tmp_path, labels=given) == ["sit", "walk"] * 2
    with pytest.raises(LnnError, match=r"gives no label to 'kim.walk"):
        init(tmp_path, labels="sit")


@pytest.mark.parametrize(
    "names",
    [
        "1.csv 2.csv",
        "log_1_1.csv log_1_2.csv log_2_1.csv log_2_2.csv",
        "data1.csv data2.csv",
        "log_a_1.csv log_a_2.csv",
        "run1/a.csv run2/a.csv",
        "person1_run1.csv person1_run2.csv person2_run3.csv",
    ],
)
def test_numbers_of_takes_and_sessions_are_no_labels(tmp_path, names):
    with pytest.raises(LnnError, match="nothing says what the labels are"):
        init(touched(tmp_path, names.split()))


def test_a_column_of_words_may_be_the_labels_too(tmp_path):
    for day in ("monday", "tuesday"):
        write(tmp_path / f"{day}.csv", "x,activity\n1,sit\n2,walk\n")
    with pytest.raises(LnnError, match="--target with that column, or --labels name"):
        init(tmp_path)


def test_a_file_of_faults_is_not_learned_as_healthy(tmp_path):
    touched(tmp_path, ["abnormal.csv", "regular.csv"])
    with pytest.raises(LnnError, match="--healthy-folder"):
        init(tmp_path, healthy=True)
    rows = rows_for(parse(init(tmp_path, healthy_folders=["regular"])), tmp_path)
    assert rows.targets["anomaly"][rows.first].tolist() == [1, 0]


@pytest.mark.parametrize(
    "pattern", ["{part}ing/{label}.{k}.csv", "{label}/{part}/{k}.csv", "{label}_{k}_{part}.csv"]
)
def test_the_test_part_is_scored_and_never_learned_from(tmp_path, pattern):
    loud = [(label, k, values * 1.2) for label, k, values in clips(2, seed=1)]
    for part, some in (("train", clips()), ("test", loud)):
        named(pattern.replace("{part}", part))(tmp_path / "split", some)
    PLAIN(tmp_path / "plain", clips())
    assert learned_from(tmp_path / "split") == learned_from(tmp_path / "plain")
    draft = init(tmp_path / "split")
    assert len(held_back_rows(parse(draft), None, tmp_path / "split").names) == 4
    assert len(held_back_rows(parse(draft), tmp_path / "split", None).names) == 4
    assert len(rows_for(parse(draft), tmp_path / "split", labelled=False).names) == 16


def test_train_scores_the_test_part_of_the_ucr_archive(tmp_path):
    for part, some in (("TRAIN", clips(8)), ("TEST", clips(3, seed=1))):
        rows = [[f"{1 + (y == 'wave'):.7e}", *v[: 32 - k, 0], *["NaN"] * k] for y, k, v in some]
        write(tmp_path / "d" / f"Waves_{part}.tsv", lines(rows, "\t"))
    draft = init(tmp_path / "d")
    assert "output label: 1 | 2" in draft and "of 24 to 31 samples" in draft
    rules = draft + "if max(x over recording) > 1.8 then label is 2\notherwise label is 1\n"
    train(rules, test=tmp_path / "d", out=tmp_path / "m")
    results = predict(tmp_path / "m", tmp_path / "d" / "Waves_TEST.tsv")
    assert results.label.dropna().tolist() == ["2", "1"] * 3
    # New clips have no label before them, and lose no sample to it.
    write(tmp_path / "new.tsv", lines([values[:, 0] for _, _, values in clips(3)], "\t"))
    assert predict(tmp_path / "m", tmp_path / "new.tsv").due.tolist() == ([0] * 31 + [1]) * 6
    assert len(predict(tmp_path / "m", write(tmp_path / "t.csv", "x\n1\n2\n"))) == 2


def test_many_numbered_classes_stay_labels(tmp_path):
    path = write(tmp_path / "A_TRAIN.tsv", lines([k % 15, *v[:, 0]] for _, k, v in clips(30)))
    assert len(parse(init(path)).outputs[0].labels) == 15


@pytest.mark.parametrize("channels", [1, 3])
def test_a_buffer_on_each_line_is_a_clip(tmp_path, channels):
    path = write(tmp_path / "a.csv", lines(v[:, :channels].ravel() for _, _, v in clips(20)))
    theory = parse(init(path, healthy=True, rate=RATE))
    assert len(theory.inputs) == channels and len(rows_for(theory, path).names) == 40
    assert len(parse(init(path, healthy=True, lines="samples")).inputs) == 32 * channels
    write(path, "?" + path.read_text())
    with pytest.raises(LnnError, match=r"a\.csv:1: reading 1 is '\?"):
        init(path, healthy=True, rate=RATE)


@pytest.mark.parametrize("header", [[], [[f"{c}{k}" for c in "xyz" for k in range(32)]]])
def test_channels_may_follow_one_another_whole(tmp_path, header):
    values = [v + np.array([0, 20, 40]) for _, _, v in clips(20)]
    path = write(tmp_path / "a.csv", lines([*header, *(v.T.ravel() for v in values)]))
    rows = rows_for(parse(init(path, healthy=True, rate=RATE)), path, exact=True)
    assert np.allclose(rows.readings, np.concatenate(values))


def test_rows_of_several_sensors_are_not_taken_for_one(tmp_path):
    rows = [[("acc", "gyro")[k % 2], *row] for k, row in enumerate(clips(1)[0][2])]
    with pytest.raises(LnnError, match="each row is from one of the sensors 'acc', 'gyro'"):
        init(write(tmp_path / "a.csv", table(rows, ("source", *"xyz"))), healthy=True, rate=RATE)


def test_wide_lines_that_could_be_either_are_asked_about(tmp_path):
    noise = np.random.default_rng(0).normal(size=(60, 48)).round(3)
    path = write(tmp_path / "a.csv", lines(noise))
    with pytest.raises(LnnError, match=r"--lines clips.*--lines samples"):
        init(path, healthy=True)
    with pytest.raises(LnnError, match="--channels"):
        init(path, healthy=True, lines="clips")
    assert len(parse(init(path, healthy=True, channels=3)).inputs) == 3
    write(path, lines(noise.cumsum(axis=0)))
    assert len(parse(init(path, healthy=True, rate=RATE)).inputs) == 48
    np.save(path := tmp_path / "a.npy", noise[:3])
    with pytest.raises(LnnError, match="--lines channels"):
        init(path, healthy=True)
    theory = parse(init(path, healthy=True, lines="channels"))
    assert np.allclose(rows_for(theory, path, exact=True).readings, noise[:3].T)


def test_empty_lines_between_unequal_stretches_are_asked_about(tmp_path):
    uneven = [(label, k, values[: 4 + 4 * k]) for label, k, values in clips()]
    UNTIMED["empty lines"](tmp_path, uneven)
    with pytest.raises(LnnError, match=r"8 to 28.*--empty-lines split"):
        init(tmp_path)
    assert len(labels_in(tmp_path, empty_lines="split")) == 12
    assert len(labels_in(tmp_path, empty_lines="skip")) == 2


def test_rules_without_the_new_lines_read_a_folder_as_they_always_did(tmp_path):
    named("{label}/{k}.csv", lambda v: table(v[:9]) + "\n" + lines(v[9:]))(tmp_path, clips(1))
    np.save(tmp_path / "idle" / "cache.npy", np.zeros((5, 3)))
    assert rows_for(parse(FIELDS), tmp_path).names == ("idle/1.csv", "wave/1.csv")
    split = rows_for(parse(FIELDS + "split at empty lines"), tmp_path)
    assert split.names[:2] == ("idle/1.csv:2", "idle/1.csv:12")


def test_a_label_column_that_the_logger_left_empty_is_not_the_target(tmp_path):
    content = lambda values: table([[*row, ""] for row in values], (*layouts.AXES, "Label"))  # noqa: E731
    named("{label}/{k}.csv", content)(tmp_path, clips(1))
    assert labels_in(tmp_path) == ["idle", "wave"]


def test_edge_impulse_may_label_stretches_or_nothing(tmp_path, capsys):
    spans = [("idle", 0, 9), ("wave", 10, 31)]
    several = [{"label": y, "startIndex": a, "endIndex": b} for y, a, b in spans]
    labels = {"a": {"type": "multi-label", "labels": several}, "b": {"type": "unlabeled"}}
    for name in labels:
        write(tmp_path / f"{name}.json", json.dumps(layouts.sample(clips(1)[0][2])))
    files = [{"path": f"{name}.json", "label": label} for name, label in labels.items()]
    write(tmp_path / "info.labels", json.dumps({"files": files}))
    theory = parse(init(tmp_path))
    assert rows_for(theory, tmp_path).targets["label"].tolist() == [0] * 10 + [1] * 22
    assert not theory.longest and "no label (1): 'b.json'" in capsys.readouterr().err


def test_files_that_may_be_simultaneous_are_asked_about(tmp_path):
    touched(tmp_path, [f"{y}/{place}.csv" for y in ("sit", "walk") for place in ("ankle", "wrist")])
    with pytest.raises(LnnError, match='--join "ankle" --join "wrist"'):
        init(tmp_path)
    assert len(parse(init(tmp_path, join=[])).inputs) == 3
    theory = parse(init(tmp_path, join=["ankle", "wrist"]))
    assert len(theory.inputs) == 6
    (tmp_path / "sit" / "wrist.csv").unlink()
    with pytest.raises(LnnError, match=r"sit.\*\.csv: this recording has no file for 'wrist'"):
        rows_for(theory, tmp_path)


@pytest.mark.parametrize(
    "pattern, sensors",
    [
        ("{y}/{k}_{sensor}.csv", ("ankle", "wrist")),
        ("{y}_{sensor}_{k}.csv", ("left_hip", "right_hip")),
        ("{y}/{k}/{sensor}.csv", ("bmi160", "lis3mdl")),
    ],
)
def test_the_sensors_that_a_question_names_can_be_joined(tmp_path, pattern, sensors):
    takes = [(y, k, sensor) for y in ("sit", "walk") for k in (1, 2) for sensor in sensors]
    touched(tmp_path, [pattern.format(y=y, k=k, sensor=sensor) for y, k, sensor in takes])
    with pytest.raises(LnnError, match='give --join "{}" --join "{}"\\.'.format(*sensors)):
        init(tmp_path)
    assert labels_in(tmp_path, join=sensors) == ["sit", "sit", "walk", "walk"]


def takes_of(folder, pattern, words, is_timed=True, rows=lambda take, place: 32):
    """Two takes of each of two labels, with a file for each word."""
    for label, take, values in clips(2):
        for place, word in enumerate(words):
            part = values[: rows(take, place)] + place
            content = table(layouts.timed(part), ("time [s]", *layouts.AXES))
            name = pattern.format(label=label, take=take, word=word)
            write(folder / name, content if is_timed else table(part))
    return folder


@pytest.mark.parametrize(
    "pattern, words, options",
    [
        ("{label}/{label}{take}_{word}.csv", ["back", "front"], {}),
        ("{label}/{label}{take}_{word}.csv", ["back", "front"], {"is_timed": False}),
        ("{label}_{take}_{word}.csv", ["left", "right"], {}),
        ("{label}/{word}-{take}.csv", ["boom", "cab"], {}),
        ("{label}/{take}/{word}.csv", ["boom", "cab"], {}),
        ("{label}/{take}_{word}.csv", ["a", "b"], {"is_timed": False, "rows": lambda k, _: 16 * k}),
    ],
)
def test_files_that_may_be_sensors_or_takes_are_asked_about(tmp_path, pattern, words, options):
    takes_of(tmp_path, pattern, words, **options)
    labels = "idle|wave"
    with pytest.raises(LnnError, match='give --join "{}" --join "{}". If not'.format(*words)):
        init(tmp_path, labels=labels)
    assert labels_in(tmp_path, labels=labels, join=words) == ["idle"] * 2 + ["wave"] * 2
    assert labels_in(tmp_path, labels=labels, join=[]) == ["idle"] * 4 + ["wave"] * 4


@pytest.mark.parametrize(
    "pattern, words, options",
    [
        ("{label}{take}.csv", [""], {}),
        ("{label}/{word}_{take}.csv", ["ann", "bob"], {}),
        ("{label}/{word}_{take}.csv", ["fast", "slow"], {}),
        ("{label}/{word}_{take}.csv", ["kim", "lee"], {"is_timed": False}),
        ("{label}/{take}_{word}.csv", ["back", "front"], {"rows": lambda _, k: 16 + 16 * k}),
    ],
)
def test_files_that_are_plainly_takes_are_not_asked_about(tmp_path, pattern, words, options):
    assert len(labels_in(takes_of(tmp_path, pattern, words, **options))) == 4 * len(words)


def test_files_of_different_sensors_are_never_takes_of_one(tmp_path):
    touched(tmp_path, ["sit/acc_101.csv", "sit/gyro_102.csv", "walk/acc_7.csv", "walk/gyro_8.csv"])
    with pytest.raises(LnnError, match="sensors 'acc', 'gyro', and nothing shows which belong"):
        init(tmp_path)


def test_sensors_that_take_turns_may_be_numbered(tmp_path):
    rows = [[(1, 4)[k % 2], *row] for k, row in enumerate(clips(1)[0][2])]
    with pytest.raises(LnnError, match="one of the sensors '1', '4'"):
        init(write(tmp_path / "a.csv", table(rows, ("type", *"xyz"))), healthy=True, rate=RATE)


def test_folders_of_one_take_each_are_asked_about(tmp_path):
    touched(tmp_path, [f"{y}_{k}/data.csv" for y in ("sit", "walk") for k in (1, 2)])
    with pytest.raises(LnnError, match="or --labels folder:1") as error:
        init(tmp_path)
    assert labels_in(tmp_path, labels=str(error.value).split('"')[1]) == ["sit"] * 2 + ["walk"] * 2


def test_the_index_of_a_frame_of_clips_is_neither_label_nor_sample(tmp_path):
    def indexed(clips):
        return table([[k, *v[:, 0]] for k, v in enumerate(clips)], ["", *range(32)])

    layouts.for_each_label(indexed)(tmp_path / "frames", clips())
    named("{label}/{k}.csv", lambda values: table(values[:, :1], "x"))(tmp_path / "plain", clips())
    assert learned_from(tmp_path / "frames", lines="clips") == learned_from(tmp_path / "plain")


def test_labels_may_be_one_hot(tmp_path):
    layouts.one_hot(tmp_path, clips(2))
    assert labels_in(tmp_path) == ["1", "0"] * 2


@pytest.mark.parametrize("axes", [(2, 1, 0), (1, 2, 0)])
def test_matlab_clips_that_do_not_come_first_are_refused(tmp_path, axes):
    walks = np.random.default_rng(0).normal(size=(20, 64, 3)).cumsum(axis=1)
    savemat(path := tmp_path / "a.mat", {"epochs": walks})
    assert "Recordings: 20 in 1 file, of 64" in init(path, healthy=True)
    savemat(path, {"epochs": walks.transpose(axes)})
    with pytest.raises(LnnError, match="the first axis does not seem to count the clips"):
        init(path, healthy=True)


@pytest.mark.parametrize("header", ["x [{}]\n", "x\n({})\n"])
def test_a_draft_covers_files_in_other_units(tmp_path, header):
    write(tmp_path / "sit" / "1.csv", header.format("V") + "0.5\n-0.5\n" * 8)
    write(tmp_path / "walk" / "1.csv", header.format("mV") + "9000\n-9000\n" * 8)
    theory = parse(init(tmp_path))
    assert theory.inputs[0].unit == "V" and 9 <= theory.inputs[0].high < 20
    assert rows_for(theory, tmp_path, exact=True).readings.max() == 9


def test_a_column_of_runs_holds_where_the_stamps_also_start_again(tmp_path):
    rows = [[f"{y}{k}", *row, y] for y, k, values in clips() for row in layouts.timed(values)]
    path = write(tmp_path / "a.csv", table(rows, ("run", "time [s]", *"xyz", "label")))
    assert 'recording from "run"' in init(path, rate=RATE)


def test_a_counter_that_overflows_starts_no_stream(tmp_path):
    rows = [[(65_400 + 10 * k) % 2**16, *row] for k, row in enumerate(clips(1)[0][2])]
    path = write(tmp_path / "a.csv", table(rows, ("time [ms]", *"xyz")))
    assert "Recordings: 1, of 32" in init(path, healthy=True, rate=RATE)


def test_init_says_what_it_understood_and_what_gives_no_result(tmp_path, capsys):
    some = [(y, k, values[:20] if y == "idle" else values) for y, k, values in clips(2)]
    named("{label}_person{k}.csv")(tmp_path, some)
    draft, said = init(tmp_path, rate=RATE, every=24), capsys.readouterr().err
    for sentence in (
        "Recordings: 4, of 20 to 32 samples.",
        "Labels: 'idle' (2), 'wave' (2).",
        "Groups: 'person1', 'person2'.",
        "Channels: ax, ay, az.",
        "Rate: 100 Hz.",
    ):
        assert sentence in said and sentence in draft
    for notes in (said, " ".join(rows_for(parse(draft), tmp_path).notes)):
        assert "shorter than 'every 24' give no result (2): 'idle_person1.csv'" in notes
        assert "No recording of 'idle' gives a result, since the longest has 20" in notes
    train(draft + "otherwise label is wave", out=tmp_path / ".model")
    predict(tmp_path / ".model", tmp_path)
    assert "give no result (2): 'idle_person1.csv'" in capsys.readouterr().err


def test_a_draft_covers_the_files_beyond_its_survey(tmp_path, monkeypatch):
    PLAIN(tmp_path, clips())
    write(tmp_path / "idle" / "3.csv", table([[70.0625, 0, 0]] * 50))
    write(tmp_path / "wave" / "2.csv", table([[0, -90, 0]] * 9, layouts.AXES[::-1]))
    whole = init(tmp_path)
    for module in (survey, extent):
        monkeypatch.setattr(module, "MOST_FILES", 2)
    assert init(tmp_path) == whole


def test_a_draft_covers_the_sounds_beyond_its_survey(tmp_path, monkeypatch):
    for k, (peak, kind) in enumerate([(9, np.int16), (-5000, np.int16), (9 << 27, np.int32)] * 2):
        (tmp_path / "ab"[k % 2]).mkdir(exist_ok=True)
        wavfile.write(
            tmp_path / "ab"[k % 2] / f"{k}.wav", 8000, np.linspace(0, peak, 99 + k, dtype=kind)
        )
    whole = init(tmp_path)
    for module in (survey, extent):
        monkeypatch.setattr(module, "MOST_FILES", 2)
    assert init(tmp_path) == whole
    monkeypatch.setattr("lnn_hw.data.detect.timing.MOST_RECORDINGS", 2)
    wavfile.write(tmp_path / "a" / "3.wav", 9000, np.int16([1, 2]))
    with pytest.raises(LnnError, match="9,000 samples a second"):
        init(tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        "read files npy | flac",
        'join files Accelerometer | "Raw Data"',
        "train on train | val\ntest on test",
        "labels from folder 2",
        "labels from file name part 3",
        'labels from "meta/a.csv" column "class"',
        r'labels matching "_(\w+)\."',
        "lines hold clips of 3 channels, skip 1, label last",
        "lines hold clips of 2 channels in blocks",
        "lines hold channels",
        "split at empty lines\nsplit at gaps over 0.25 s\nresample",
    ],
)
def test_a_statement_prints_as_written_and_stays_with_a_saved_model(line):
    theory = parse(text := f"{FIELDS}rate 50 Hz\n{line}\n")
    assert line in to_text(theory)
    assert conventions_in(text, theory.inputs, 3) == theory.conventions


@pytest.mark.parametrize(
    "line, message",
    [
        ("resample", "needs the sample rate"),
        ("labels from folder 9", "from 1 to 8"),
        ("labels from folder 1\nlabels from file name", "set twice"),
        ('labels matching "("', "not a regular expression"),
        ("split at gaps over 3 Hz", "a gap is a time"),
    ],
)
def test_a_faulty_statement_is_refused(line, message):
    with pytest.raises(LnnError, match=message):
        parse(FIELDS + line)
