"""Uneven and differing rates, gaps, and sensors that are joined on their time stamps."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from layouts import table, write

from lnn_hw import init
from lnn_hw.data.reader import rows_for
from lnn_hw.errors import LnnError
from lnn_hw.rules.parser import parse


def motion(seconds):
    return np.sin(2 * np.pi * 1.5 * seconds)


def log(path, seconds, signal=motion, title="x", **more):
    columns = [seconds.round(6), signal(seconds).round(5), *more.values()]
    return write(path, table(zip(*columns, strict=True), ("time [s]", title, *more)))


def read(path, **options):
    theory = parse(init(path, **options))
    return theory, rows_for(theory, path, exact=True)


@pytest.mark.parametrize("seed", range(4))
def test_uneven_samples_are_put_on_even_steps(tmp_path, seed):
    seconds = np.r_[0, np.random.default_rng(seed).uniform(0.003, 0.017, 900).cumsum()]
    theory, rows = read(log(tmp_path / "a.csv", seconds), healthy=True, every=8)
    assert abs(theory.rate - 100) <= 3 and abs(len(rows) - seconds[-1] * theory.rate) <= 1
    assert np.allclose(
        rows.readings[:, 0], motion(np.arange(len(rows)) / float(theory.rate)), atol=0.01
    )


def test_a_damaged_stamp_does_not_hide_that_the_samples_are_uneven(tmp_path):
    seconds = np.random.default_rng(0).uniform(0.003, 0.017, 900).cumsum()
    path = log(tmp_path / "a.csv", seconds)
    write(path, path.read_text().replace(f"\n{seconds[700].round(6)},", "\n#N/A,"))
    with pytest.raises(LnnError, match=r"a\.csv:702: in column 'time \[s\]'"):
        read(path, healthy=True, every=8)


def test_stamps_that_only_jitter_leave_the_rows_as_they_are(tmp_path):
    seconds = np.arange(900) / 100 + np.random.default_rng(0).uniform(0, 0.006, 900)
    draft = init(path := log(tmp_path / "a.csv", seconds), healthy=True, every=8)
    assert "resample" not in draft
    rows = rows_for(parse(draft + "resample"), path, exact=True)
    assert np.allclose(rows.readings[:, 0], motion(seconds), atol=1e-5)


def test_a_faster_recording_is_brought_to_the_slower_rate_without_aliasing(tmp_path):
    log(tmp_path / "a" / "1.csv", np.arange(200) / 50)
    log(tmp_path / "b" / "1.csv", np.arange(800) / 200, lambda t: motion(t) + motion(32 * t))
    theory, rows = read(tmp_path)
    slow, fast = rows.readings[:, 0].reshape(2, 200)
    assert theory.rate == 50 and np.allclose(slow[10:-10], fast[10:-10], atol=0.01)


def test_one_steady_rate_is_changed_only_on_request(tmp_path):
    bits = np.arange(400) // 50 % 2
    path = log(tmp_path / "a.csv", np.arange(400) / 100, y=bits)
    with pytest.raises(LnnError, match=r"100 samples a second.* 250.*--resample"):
        init(path, "y", rate=250)
    _, rows = read(path, target="y", rate=250, resample=True)
    assert rows.targets["y"].tolist() == bits[np.arange(998) * 2 // 5].tolist()


def test_a_gap_starts_a_new_stream_of_the_same_recording(tmp_path):
    seconds = np.r_[np.arange(100), np.arange(400, 450)] / 100
    theory, rows = read(log(tmp_path / "a.csv", seconds), healthy=True, every=8)
    assert theory.rate == 100 and rows.bounds().tolist() == [0, 100, 150]
    assert not rows.origins().any()
    assert np.allclose(rows.readings[:, 0], motion(seconds), atol=1e-5)


def test_a_data_frame_is_resampled_as_its_file_is(tmp_path):
    steps = np.random.default_rng(0).uniform(0.003, 0.017, 900)
    steps[500] = 3
    theory, rows = read(path := log(tmp_path / "a.csv", steps.cumsum()), healthy=True, every=8)
    framed = rows_for(theory, pd.read_csv(path))
    assert len(rows.names) == 2 and rows.first.tolist() == framed.first.tolist()
    assert (rows.codes == framed.codes).all()


def test_sensors_are_joined_where_all_have_readings(tmp_path, capsys):
    log(tmp_path / "Accelerometer.csv", np.arange(1000) / 100)
    log(tmp_path / "Gyroscope.csv", np.r_[np.arange(100, 400), np.arange(700, 1200)] / 119 + 0.003)
    log(tmp_path / "Barometer.csv", np.arange(101) / 10, np.square, "p")
    log(tmp_path / "Location.csv", np.arange(10.0), title="latitude")
    theory, rows = read(tmp_path, healthy=True, rate=100)
    seconds = np.r_[np.arange(85, 336), np.arange(589, 1000)] / 100
    assert [f.name for f in theory.inputs] == ["Accelerometer_x", "p", "Gyroscope_x"]
    assert rows.bounds().tolist() == [0, 251, 662]
    assert np.allclose(rows.readings[:, ::2], motion(seconds)[:, None], atol=0.002)
    # The slow sensor holds its last reading, and never shows the next one early.
    assert np.allclose(rows.readings[:, 1], (np.floor(seconds * 10 + 1e-6) / 10) ** 2)
    said = capsys.readouterr().err
    assert "Not joined" in said and "'Location'" in said and "The rest is left out" in said


def test_a_column_of_labels_in_each_sensor_s_file_is_no_input(tmp_path):
    for name in ("acc", "gyro"):
        log(tmp_path / f"{name}.csv", np.arange(60) / 100, state=["sit", "run"] * 30)
    theory, rows = read(tmp_path, target="state")
    assert [field.name for field in theory.inputs] == ["acc_x", "gyro_x"]
    assert rows.targets["state"].tolist() == [1, 0] * 30
    with pytest.raises(LnnError, match="no column 'x'"):
        rows_for(
            parse("input x: -1 .. 1\noutput state: run | sit\njoin files acc | gyro"), tmp_path
        )


@pytest.mark.parametrize(
    "seconds, message",
    [
        (np.arange(100) / 100 + 60, "no time in common"),
        (np.r_[np.arange(50), np.arange(50)] / 100, "start again"),
        (np.arange(100)[::-1] / 100, "newest row comes first"),
    ],
)
def test_files_that_cannot_be_joined_are_refused(tmp_path, seconds, message):
    log(tmp_path / "acc.csv", np.arange(100) / 100)
    log(tmp_path / "gyro.csv", seconds)
    rules = 'input x from "gyro x": -1 .. 1\noutput y: bit\nrate 100 Hz\njoin files acc | gyro\n'
    with pytest.raises(LnnError, match=message):
        rows_for(parse(rules + "resample"), tmp_path, labelled=False)


def test_sounds_of_two_rates_and_formats_are_one_sound(tmp_path):
    for name, rate in (("a/1.flac", 8000), ("b/1.wav", 11025)):
        (tmp_path / name).parent.mkdir()
        soundfile.write(tmp_path / name, motion(np.arange(rate) / rate * 300) / 2, rate)
    theory, rows = read(tmp_path)
    flac, wav = rows.readings[:, 0].reshape(2, 8000)
    assert theory.rate == 8000 and flac.max() > 16000 and np.abs(flac - wav)[20:-20].max() < 40
