"""Folders of recordings: reading them, `init` and `predict`."""

import shutil
from contextlib import suppress
from fractions import Fraction
from io import StringIO

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.io import wavfile

from lnn_hw import init, predict, train
from lnn_hw.data import excerpts, folders, reader, wav
from lnn_hw.data.reader import read_rows, rows_for
from lnn_hw.errors import LnnError
from lnn_hw.flow.predict import write_predictions
from lnn_hw.rules.parser import parse

RULES = "input x: -2000 .. 2000 step 1\noutput kind: hum | rattle\n"
CLIPS = {"hum/2": [5, -7, 9], "hum/10": [1, 2], "rattle/day 1/a": [-1500, 1800, 0, 3]}


def written(folder, suffix=".wav", header="x\n"):
    for name, samples in CLIPS.items():
        path = folder / (name + suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".wav":
            wavfile.write(path, 8000, np.int16(samples))
        else:
            path.write_text(header + "".join(f"{x}\n" for x in samples))
    return folder


@pytest.mark.parametrize("suffix, header", [(".wav", ""), (".csv", "x\n"), (".txt", "")])
def test_subfolders_are_labels(tmp_path, capsys, monkeypatch, suffix, header):
    monkeypatch.setattr(wav, "BLOCK_SAMPLES", 1)
    written(tmp_path, suffix, header)
    for stray in ("README.txt", "hum/.DS_Store", "hum/._2.wav", "hum/photo.jpg"):
        (tmp_path / stray).write_text("?")
    rows = rows_for(parse(RULES), tmp_path)
    assert (rows.codes[:, 0] - 2000).tolist() == [5, -7, 9, 1, 2, -1500, 1800, 0, 3]
    assert rows.targets["kind"].tolist() == [0] * 5 + [1] * 4
    assert rows.bounds().tolist() == [0, 3, 5, 9]
    assert rows.names == tuple(name + suffix for name in CLIPS)
    assert rows.take(np.array([4, 8])).names == rows.names[1:]
    assert "(2): 'README.txt', 'hum/photo.jpg'" in capsys.readouterr().err


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32"])
def test_every_width_of_sample_gives_the_same_counts(tmp_path, subtype):
    soundfile.write(tmp_path / "a.wav", [[-1, 0], [0.5, -0.25]], 100, subtype)
    theory = parse("input a: -32768 .. 32767 step 1\ninput b: -8 .. 8 g bits 16\noutput y: bit")
    rows = rows_for(theory, tmp_path / "a.wav", labelled=False)
    assert rows.codes.tolist() == [[0, 32768], [49152, 24576]]


def test_float_samples_are_read_as_they_are(tmp_path):
    wavfile.write(path := tmp_path / "a.wav", 100, np.float32([0.25, -0.5]))
    theory = parse("input x: -1 .. 1 step 0.25\noutput y: bit")
    assert rows_for(theory, path, labelled=False).codes.tolist() == [[5], [2]]
    wavfile.write(path, 100, np.float32([250, -0.5]))
    assert rows_for(parse(RULES), path, labelled=False).codes.tolist() == [[2250], [2000]]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("rattle/z.wav", (16000, [1, 2]), r"z\.wav: it has 16,000 samples a second, and .* 8,000"),
        ("rattle/z.wav", (8000, [[1, 2]]), r"z\.wav: it has 2 channels"),
        ("rattle/z.wav", (8000, [9000] * 30), r"z\.wav: 30 of 30 readings .* unit is probably"),
        ("rattle/z.wav", "RIFF", r"z\.wav: this cannot be read as a \.wav file"),
        ("ratle/z.wav", (8000, [1]), r"z\.wav: as the name of its subfolder, .* mean 'rattle'"),
        ("z.wav", (8000, [1]), r"z\.wav: a \.wav file has no column 'kind'"),
        ("hum/z.csv", "y\n1\n", r"z\.csv: the table has no column 'x'"),
        ("a/" * 9 + "z.csv", "x\n1\n", "nested over 8 deep"),
    ],
    ids=range(8),
)
def test_a_file_that_does_not_belong_is_refused_by_name(tmp_path, name, content, message):
    (path := written(tmp_path) / name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        wavfile.write(path, content[0], np.int16(content[1]))
    with pytest.raises(LnnError, match=message):
        rows_for(parse(RULES), tmp_path)


def test_tables_of_another_rate_or_with_other_columns_are_refused(tmp_path, monkeypatch):
    def table(name, step, **more):
        times = np.arange(50) * step + np.arange(50) % 2
        frame = pd.DataFrame({"time_ms": times, "x": np.arange(50) % 7, "kind": "hum", **more})
        frame.to_csv(tmp_path / name, index=False)

    table("a.csv", 10)
    table("b.csv", 20)
    with pytest.raises(LnnError, match=r"b\.csv: it has another rate: its times rise by 20"):
        rows_for(parse(RULES), tmp_path)
    for read in (lambda: rows_for(parse(RULES), tmp_path), lambda: init(tmp_path, "kind")):
        table("b.csv", 10, z=1)
        with pytest.raises(LnnError, match=r"b\.csv: its columns are not those of .* it has 'z'"):
            read()
    monkeypatch.setattr(folders, "MAX_FILES", 1)
    with pytest.raises(LnnError, match="over 1 files"):
        init(tmp_path, "kind")


def test_only_a_stream_may_lack_labels(tmp_path):
    theory = parse(RULES + "output load: 0 .. 9")
    frame = pd.DataFrame({"x": [1, 2, 3], "kind": ["rattle", None, "hum"], "load": [None, 2, 3]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    for source in (frame, tmp_path / "a.csv"):
        rows = read_rows(source, theory.inputs, theory.outputs, stream=True)
        assert rows.targets["kind"].tolist() == [1, -1, 0]
        assert rows.known("load").tolist() == [False, True, True]
        with pytest.raises(LnnError, match="empty"):
            read_rows(source, theory.inputs, theory.outputs)
    assert rows_for(theory, tmp_path).known("kind").tolist() == [True, False, True]
    with pytest.raises(LnnError, match="no row has a value for 'load'"):
        read_rows(frame[:1], theory.inputs, theory.outputs, stream=True)


def test_init_drafts_a_folder(tmp_path):
    draft = init(written(tmp_path), every=2)
    for line in ("input x: -2048 .. 2047 step 1", "label: hum | rattle", "rate 8000 Hz\nevery 2\n"):
        assert line in draft
    assert parse(draft).every == 2 and parse(init(tmp_path, rate=8000)).longest == 16
    with pytest.raises(LnnError, match=r"2\.wav: it has 8,000 samples a second"):
        init(tmp_path, rate=12000)
    with pytest.raises(LnnError, match="nothing says what the labels are"):
        init(tmp_path / "hum")


@pytest.mark.parametrize(
    "title, names, rate, found",
    [
        ("run_id", [7, 3, 9, 4], None, True),
        ("where", list("abcd"), 50, True),
        ("where", list("abcd"), None, False),
        ("speed", [100, 200, 300, 400], 50, False),
        ("run", [0, 1, 0, 1], 50, False),
    ],
)
def test_init_recognises_a_column_that_names_recordings(title, names, rate, found):
    k = np.arange(40)
    table = {title: np.repeat(names, 10), "time": k % 10 / 50, "x": k * 7 % 11, "y": k // 20}
    draft = init(table, "y", rate=rate)
    assert (f'recording from "{title}"' in draft) == found
    # Names that each have one block of rows and one label are groups, even in a plain table.
    assert (f"input {title}" in draft) == (title in ("speed", "run"))
    assert "input time" not in draft
    assert ("every recording" in draft) == bool(found and rate)


def test_the_last_result_is_the_recordings(tmp_path, monkeypatch):
    monkeypatch.setattr(wav, "BLOCK_SAMPLES", 1)
    rules = RULES + "every recording up to 4\nif min(x over recording) < -5 then kind is rattle"
    train(rules, out=tmp_path / "m")
    write_predictions(tmp_path / "m", written(tmp_path / "clips") / "hum", out := StringIO())
    assert out.getvalue().split() == (
        [
            "kind,due,recording",
            ",0,2.wav",
            ",0,2.wav",
            "rattle,1,2.wav",
            ",0,10.wav",
            "hum,1,10.wav",
        ]
    )
    results = predict(tmp_path / "m", tmp_path / "clips/rattle/day 1/a.wav", why=True)
    assert results.kind.fillna("").tolist() == ["", "", "", "rattle"] and "min(x" in results.why[3]
    with pytest.raises(LnnError, match="a recording has over 4 samples"):
        predict(tmp_path / "m", {"x": range(5)})


def test_predict_starts_afresh_with_each_file(tmp_path):
    rules = "input x: -2000 .. 2000 step 1\noutput top: -2000 .. 2000 step 1\n"
    train(rules + "otherwise top is max(x over 9)", out=tmp_path / "m")
    results = predict(tmp_path / "m", written(tmp_path / "clips"))
    assert results.top.tolist() == [5, 5, 9, 1, 2, -1500, 1800, 1800, 1800]
    assert results.recording.value_counts().to_dict() == {
        f"{k}.wav": len(v) for k, v in CLIPS.items()
    }
    assert predict(tmp_path / "m", tmp_path / "clips/hum/10.wav").to_dict("list") == {"top": [1, 2]}


def test_a_healthy_draft_leaves_room_for_faults_and_needs_no_labels():
    k = np.arange(60)
    frame = pd.DataFrame({"n": k, "heat": 20 + k * 7 % 11 / 10, "valve": 3.5, "anomaly": 0})
    theory = parse(init(frame, healthy=True) + "input learn: bit")
    (heat, valve, _), (output,) = theory.inputs, theory.outputs
    assert heat.low <= 17 and heat.high >= 24 and heat.step == Fraction(1, 10)
    assert valve.low < 3.5 < valve.high and output.anomaly
    assert rows_for(theory, frame).targets["anomaly"].tolist() == [0] * 60
    faulty = frame[["heat", "valve"]] * 100
    for table in (faulty, faulty.to_numpy()):
        rows = rows_for(theory, table)
        assert not rows.known("anomaly").any() and rows.codes[0].tolist()[::2] == [heat.top, 0]


@pytest.mark.parametrize("suffix, header", [(".wav", ""), (".csv", "x\n"), (".txt", "")])
def test_subfolders_tell_anomalies_only_if_one_is_called_healthy(tmp_path, suffix, header):
    theory = parse(
        init(written(tmp_path, suffix, header) / "hum", healthy=True) + "input learn: bit"
    )
    assert not theory.longest and theory.inputs[0].step == 1
    assert not rows_for(theory, tmp_path / "hum").known("anomaly").any()
    (tmp_path / "hum").rename(tmp_path / "Healthy")
    assert rows_for(theory, tmp_path).targets["anomaly"].tolist() == [0] * 5 + [1] * 4


def damaged_folder(folder, seed):
    """True if `init` accepts a folder with one damaged file. Its draft must then be a rule file."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(["PCM_U8", "PCM_16", "PCM_24", "FLOAT", "DOUBLE", "ULAW", "IMA_ADPCM"])
    for label in ("a", "b"):
        (folder / label).mkdir(exist_ok=True)
        soundfile.write(path := folder / label / "1.wav", rng.uniform(-1, 1, (40, 2)), 8000, kind)
    content = bytearray(path.read_bytes())
    for start in rng.integers(rng.choice([48, 100]), size=rng.integers(1, 4)):
        size, extremes = rng.choice([1, 2, 4]), [0, 1, 0xFF, 0x7F, 0x80, rng.integers(256)]
        content[start : start + size] = rng.choice(extremes, size).tolist()
    path.write_bytes(content[: rng.choice([None, None, rng.integers(len(content))])])
    if rng.random() < 0.5:
        shutil.copy(path, folder / "a" / "1.wav")
    try:
        draft = init(folder, every=rng.choice([None, 8]), healthy=rng.random() < 0.3)
    except LnnError:
        return False
    theory = parse(draft)
    with suppress(LnnError):
        codes = rows_for(theory, folder).codes
        assert (codes >= 0).all() and (codes <= [field.top for field in theory.inputs]).all()
    return True


@pytest.mark.filterwarnings("error")
def test_damaged_recordings_are_refused_or_work(tmp_path):
    assert {damaged_folder(tmp_path, seed) for seed in range(60)} == {True, False}


def test_training_reads_pieces_from_all_over_a_long_stream(tmp_path, monkeypatch):
    monkeypatch.setattr(excerpts, "MOST_SAMPLES", 3000)
    monkeypatch.setattr(wav, "BLOCK_SAMPLES", 999)
    monkeypatch.setattr("lnn_hw.data.rows.PIECE_ROWS", 256)
    for name, samples in (("hum/1", np.arange(30000)), ("rattle/1", -np.arange(300))):
        (tmp_path / name).parent.mkdir()
        wavfile.write(tmp_path / f"{name}.wav", 8000, np.int16(samples))
    theory = parse("input x: -32768 .. 32767 step 1\noutput kind: hum | rattle\nevery 4")
    rows = rows_for(theory, tmp_path, training=True)
    values, is_hum = rows.codes[:, 0] - 32768, rows.targets["kind"] == 0
    assert 2700 < len(rows) <= 3000 and "of the 30,300 samples" in rows.notes[0]
    assert (is_hum == (rows.origins() == 0)).all() and not is_hum.all()
    starts = values[rows.first & is_hum]
    assert (starts % 256 == 0).all() and np.diff([*starts, 30000]).max() < 6000
    assert (np.abs(np.diff(values))[~rows.first[1:]] == 1).all()
    assert len(rows_for(theory, tmp_path)) == 30300


def test_a_folder_beyond_the_limits_is_refused(tmp_path, monkeypatch):
    written(tmp_path)
    monkeypatch.setattr(reader, "MAX_READINGS", 17)
    with pytest.raises(LnnError, match="over 17 readings"):
        rows_for(parse(RULES), tmp_path)
    (tmp_path / "hum" / "loop").symlink_to(tmp_path)
    with pytest.raises(LnnError, match="nested over 8 deep"):
        init(tmp_path)
