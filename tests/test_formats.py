"""What is particular to each format of file. test_layouts.py reads an ordinary one of each."""

import json
import pickle

import layouts
import numpy as np
import pandas as pd
import pytest
from layouts import clips, write
from scipy.io import savemat

from lnn_hw import init
from lnn_hw.data import limits
from lnn_hw.data.reader import rows_for
from lnn_hw.errors import LnnError
from lnn_hw.rules.parser import parse

VALUES = clips(1)[0][2]


def read(path, **options):
    theory = parse(init(path, healthy=True, **options))
    return theory, rows_for(theory, path, exact=True)


@pytest.mark.parametrize(
    "scope",
    [layouts.rigol, layouts.rigol_dho, layouts.siglent, layouts.keysight, layouts.tektronix],
)
def test_an_oscilloscope_states_its_channels_units_and_rate(tmp_path, scope):
    theory, _ = read(path := write(tmp_path / "a.csv", scope(VALUES)))
    assert [(f.name, f.unit) for f in theory.inputs] == [(f"CH{k}", "V") for k in (1, 2, 3)]
    millivolts = "input CH3: 0 .. 9000 mV\noutput y: bit\n"
    rows = rows_for(parse(millivolts), path, labelled=False, exact=True)
    assert np.allclose(rows.readings[:, 0], VALUES[:, 2] * 1000)
    with pytest.raises(LnnError, match="it has 100 samples a second"):
        rows_for(parse(millivolts + "rate 1 kHz"), path, labelled=False)
    write(path, scope(VALUES).replace(str(VALUES[-1, 2]), "9..9"))
    with pytest.raises(LnnError, match=r"a\.csv:\d+: in column \d, '9..9' is not a number"):
        read(path)


def test_segments_of_labview_that_follow_at_once_are_one_stream(tmp_path):
    _, rows = read(write(tmp_path / "a.lvm", layouts.lvm([VALUES] * 3, pause=0.32)))
    assert rows.bounds().tolist() == [0, 96]
    changed = layouts.lvm([VALUES]) + layouts.lvm_segment(VALUES).replace("0,01\t", "0,02\t")
    with pytest.raises(LnnError, match="different rates"):
        read(write(tmp_path / "a.lvm", changed))


def test_labview_s_own_times_give_the_rate_where_its_header_has_none(tmp_path):
    head = "LabVIEW Measurement,\nSeparator,Comma\nY_Unit_Label,Volts,,g\nDelta_X,1.0,,1.0\n"
    rows = ([k / 20, a, k / 20, b] for k, (a, b, _) in enumerate(VALUES))
    text = f"{head}X_Value,u,X_Value,a,Comment\n{layouts.lines(rows)}"
    theory, rows = read(write(tmp_path / "a.lvm", text), every=4)
    assert theory.rate == 20 and [f.unit for f in theory.inputs] == ["Volts", "g"]
    assert np.allclose(rows.readings, VALUES[:, :2])


def lvm_at(rate, printed, has_times=False, segments=1):
    """Consecutive segments at a true rate, whose step is `printed` in their headers."""
    text, values = "LabVIEW Measurement\t\n", np.tile(VALUES, (4, 1))
    for first in range(0, segments * len(values), len(values)):
        head = [["Channels", 3], ["X0", *[first / rate] * 3], ["Delta_X", *[printed] * 3]]
        times = (f"{(first + k) / rate:.6f}" if has_times else "" for k in range(len(values)))
        rows = ([time, *row] for time, row in zip(times, values, strict=True))
        text += layouts.lines([*head, ["X_Value", *layouts.AXES], *rows], "\t")
    return text


@pytest.mark.parametrize(
    "rate, printed, has_times",
    [
        (51_200, "2.0E-5", True),
        (50_000, "0.000020", True),
        (12_800, "0,000078", True),
        (128, "0.01", True),
        (1000, "0.001000", True),
        (1000, "0.001000", False),
        (1000, "1E-3", False),
        (25_000, "0.000040", False),
        (51_200, "1.953125E-5", False),
    ],
)
def test_labview_s_rate_comes_from_an_exact_step_or_its_times(tmp_path, rate, printed, has_times):
    theory, rows = read(write(tmp_path / "a.lvm", lvm_at(rate, printed, has_times, 2)), every=4)
    assert theory.rate == rate and len(theory.inputs) == 3
    assert rows.bounds().tolist() == [0, 256]


def lvm_with_times(times, printed="0.010000", second_times=None):
    """One segment of two channels, which each have an X column."""
    head = [["LabVIEW Measurement"], ["Delta_X", printed, "", printed]]
    pairs = zip(times, times if second_times is None else second_times, strict=True)
    body = ([f"{a:.6f}", k % 7, f"{b:.6f}", k % 5] for k, (a, b) in enumerate(pairs))
    return layouts.lines([*head, ["X_Value", "x", "X_Value", "y"], *body], "\t")


@pytest.mark.parametrize("first", [0, 90])
@pytest.mark.parametrize("step", [0.001, 0.005, 0.013, 0.02, 0.1])
def test_labview_s_times_must_agree_with_its_header(tmp_path, step, first):
    times = np.cumsum(np.where(np.arange(128) < first, 0.01, step))
    with pytest.raises(LnnError, match=rf"Delta_X is 0.01 s, but .* {step} s apart"):
        read(write(tmp_path / "a.lvm", lvm_with_times(times)), every=4)


def test_labview_s_channels_must_share_their_times(tmp_path):
    times = np.arange(128) / 100
    for others in (times + 5, 2 * times):
        with pytest.raises(LnnError, match="channels have different times"):
            read(write(tmp_path / "a.lvm", lvm_with_times(times, second_times=others)), every=4)


@pytest.mark.parametrize("leap", [40, 100_000, -1000])
@pytest.mark.parametrize("rate, printed", [(100, "0.010000"), (51_200, "0.000020")])
def test_a_leap_in_labview_s_times_starts_a_new_stream(tmp_path, rate, printed, leap):
    times = (np.arange(2000) + np.repeat([0, leap], 1000)) / rate
    theory, rows = read(write(tmp_path / "a.lvm", lvm_with_times(times, printed)), every=4)
    assert theory.rate == rate and rows.bounds().tolist() == [0, 1000, 2000]


@pytest.mark.parametrize(
    "later, bounds",
    [("2024/03/02 00:00:00,22", [0, 64]), ("2024/03/03 00:00:00,22", [0, 32, 64])],
)
def test_labview_s_dates_tell_whether_a_segment_follows_at_once(tmp_path, later, bounds):
    text = "LabVIEW Measurement\t\n"
    for date, time in map(str.split, ("2024/03/01 23:59:59,90", later)):
        head = [["Channels", 3], ["Date", date], ["Time", time], ["Delta_X", *["0.010000"] * 3]]
        body = (["", *row] for row in VALUES)
        text += layouts.lines([*head, ["X_Value", *layouts.AXES], *body], "\t")
    assert read(write(tmp_path / "a.lvm", text), every=4)[1].bounds().tolist() == bounds


@pytest.mark.parametrize(
    "rate, printed, limits",
    [(51_200, "2.0E-5", "48,780 to 51,280"), (25_600, "0.000039", "25,320 to 25,970")],
)
def test_a_rounded_step_of_labview_with_no_times_needs_a_rate(tmp_path, rate, printed, limits):
    path = write(tmp_path / "a.lvm", lvm_at(rate, printed, segments=2))
    with pytest.raises(LnnError, match=f"{limits} samples a second. Give .* --rate"):
        read(path, every=4)
    theory, rows = read(path, every=4, rate=rate)
    assert theory.rate == rate and rows.bounds().tolist() == [0, 256]
    with pytest.raises(LnnError, match=f"it has {limits} samples a second"):
        read(path, every=4, rate=int(0.94 * rate))
    with pytest.raises(LnnError, match=f"it has {limits} samples a second"):
        rows_for(parse("input ax: -8 .. 8\noutput y: bit\nrate 1 kHz"), path, labelled=False)
    write(tmp_path / "signals.toml", f"rate = {rate}")
    assert read(path, every=4)[0].rate == rate


def test_matlab_files_may_number_their_variables(tmp_path, capsys):
    for k in (97, 105):
        savemat(tmp_path / f"{k}.mat", {f"X{k:03}_DE": VALUES[:, :1], f"X{k:03}RPM": 1797})
    theory, rows = read(tmp_path)
    assert [field.name for field in theory.inputs] == ["DE"] and len(rows) == 64
    savemat(tmp_path / "a.mat", {"x": VALUES.T, "gains": [1, 2]})
    assert np.allclose(read(tmp_path / "a.mat")[1].readings, VALUES)
    assert "skipped 'gains'" in capsys.readouterr().err


def test_a_parquet_table_is_a_plain_table_or_has_its_rate_in_its_index(tmp_path):
    index = pd.date_range("2024-01-01", periods=32, freq="20ms", tz="UTC")
    frame = pd.DataFrame({"x": VALUES[:, 0], "y": ["a", "b"] * 16}, index)
    frame.to_parquet(path := tmp_path / "a.parquet")
    assert parse(init(path, "y", every=2)).rate == 50
    rows = rows_for(parse(init(path, "y")), path)
    assert rows.first is None and rows.targets["y"].tolist() == [0, 1] * 16


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "plain.npy", "plain.npz"])
def test_no_pickle_is_loaded(tmp_path, name):
    trap, path = Trap(tmp_path / "sprung"), tmp_path / name
    if name.startswith("plain"):
        write(path, pickle.dumps(trap))
    else:
        (np.save if name.endswith("npy") else np.savez)(path, np.array([trap, trap]))
    with pytest.raises(LnnError, match="cannot be read as"):
        read(path)
    assert not trap.path.exists()


@pytest.mark.parametrize("layout", ["npy", "npz", "parquet", "mat", "tdms", "ts", "lvm", "rigol"])
def test_a_file_beyond_the_limit_or_cut_short_is_refused(tmp_path, monkeypatch, layout):
    (layouts.UNTIMED | layouts.TIMED)[layout](tmp_path, clips())
    path = next(tmp_path.rglob("*.*"))
    with monkeypatch.context() as patch, pytest.raises(LnnError, match="over 50 readings"):
        patch.setattr(limits, "MAX_FILE_READINGS", 50)
        read(path)
    with pytest.raises(LnnError, match=path.name):
        read(write(path, path.read_bytes()[:60]))


def test_a_sample_of_edge_impulse_may_be_one_flat_list(tmp_path):
    payload = {"interval_ms": 0.0625, "sensors": [{"name": "audio", "units": "wav"}]}
    path = write(tmp_path / "a.json", json.dumps({"payload": payload | {"values": [5, -900, 7]}}))
    theory, rows = read(path)
    assert theory.rate == 16000 and rows.readings[:, 0].tolist() == [5, -900, 7]
    write(path, json.dumps({"payload": payload | {"values": [5, [1, 2]]}}))
    with pytest.raises(LnnError, match=r"values.1 is not one number for each sensor"):
        read(path)


def test_labels_with_impossible_characters_are_refused(tmp_path):
    layouts.npy_pair(tmp_path, layouts.clips(2))
    path = tmp_path / "y.npy"
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    with pytest.raises(LnnError, match=r"y\.npy: its texts are damaged"):
        init(tmp_path)
