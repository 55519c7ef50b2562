"""A recording's unit, scale and rate are those of the rule file, or it is refused."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from folders import make_folder

from lnn_hw import LnnError, init, predict, train, tune
from lnn_hw.data import sidecar
from lnn_hw.data.reader import rows_for
from lnn_hw.rules.parser import parse

SUBTYPES = ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")
SHARES = np.array([0.5, -0.25, 0, 3 / 128])


def readings(rules, source):
    theory = parse(rules + "\noutput y: bit")
    return rows_for(theory, source, labelled=False, exact=True).readings[:, 0]


@pytest.mark.parametrize(
    "rules, full_scale",
    [
        ("input x: -32768 .. 32767 step 1", 32768),
        ("input x: -32768 .. 32767\noutput z: bit\nalways if x > 0.5 then z", 32768),
        ("input x: -1 .. 1", 1),
        ("input x: -8 .. 7.999755859375 g bits 16", 8),
        ("input x: -80 .. 80 m/s2\nwav scale 8 g", 8 * 9.80665),
        ("input x: -8 .. 8 g bits 16\nwav scale 1", 1),
    ],
)
def test_one_sound_reads_the_same_in_every_format(tmp_path, rules, full_scale):
    for subtype in SUBTYPES:
        soundfile.write(tmp_path / "a.wav", SHARES, 100, subtype)
        assert readings(rules, tmp_path / "a.wav").tolist() == (SHARES * full_scale).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_no_declaration_reads_two_formats_differently(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        shares = SHARES / rng.choice([1, 16, 256])
        for subtype in ("PCM_16", "FLOAT"):
            soundfile.write(tmp_path / f"{subtype}.wav", shares, 100, subtype)
        reach, unit = (
            round(2 ** rng.uniform(0, 16), rng.choice([0, 2])),
            rng.choice(["", "g", "counts"]),
        )
        grid = rng.choice(["", "step 1", "step 0.01", "bits 12", "bits 16", "bits 24"])
        read = []
        for path in tmp_path.iterdir():
            try:
                read.append(readings(f"input x: -{reach} .. {reach} {unit} {grid}", path).tolist())
            except LnnError as error:
                assert "wav scale" in str(error)
        assert read and read[0] == read[-1]


@pytest.mark.parametrize("trained, given", [("PCM_16", "FLOAT"), ("FLOAT", "PCM_24")])
def test_a_saved_model_keeps_the_scale_of_its_draft(tmp_path, trained, given):
    for label, level in (("quiet", 1 / 1024), ("loud", 1 / 512)):
        (tmp_path / "d" / label).mkdir(parents=True)
        soundfile.write(tmp_path / "d" / label / "1.wav", SHARES * level, 100, trained)
    limit = 12 if trained == "PCM_16" else 12 / 32768
    rule = f"if x > 2 * {limit:.8f} then label is loud\notherwise label is quiet"
    train(init(tmp_path / "d", every=1) + rule, out=tmp_path / "m")
    soundfile.write(tmp_path / "new.wav", [1 / 1024, 1 / 2048], 100, given)
    assert predict(tmp_path / "m", tmp_path / "new.wav").label.tolist() == ["loud", "quiet"]


@pytest.mark.parametrize(
    "rules, subtype, written, read",
    [
        ("input x: -163.84 .. 163.835 step 0.005", "FLOAT", 1.5, 1.5),
        ("input x: -500 .. 500 Pa step 0.01", "FLOAT", 7.5, 7.5),
        ("input x: -40.96 .. 40.958 step 0.002", "PCM_24", 1 / 1024, 32),
        ("input x: -100 .. 100", "PCM_16", 1 / 1024, 32),
    ],
)
def test_a_file_that_suits_its_input_needs_no_scale(tmp_path, rules, subtype, written, read):
    soundfile.write(tmp_path / "a.wav", [written], 100, subtype)
    assert readings(rules, tmp_path / "a.wav").tolist() == [read]


def test_floats_that_are_readings_never_mix_with_pcm(tmp_path):
    soundfile.write(tmp_path / "a.wav", [40.5, -3, 0.25], 100, "FLOAT")
    theory = parse(init(tmp_path / "a.wav", healthy=True))
    assert theory.conventions.wav_scales == {"x": None}
    assert rows_for(theory, tmp_path / "a.wav", exact=True).readings[0] == 40.5
    with pytest.raises(LnnError, match="wav scale none"):
        readings("input x: -50 .. 50 g bits 16", tmp_path / "a.wav")
    soundfile.write(tmp_path / "b.wav", SHARES, 100)
    with pytest.raises(LnnError, match=r"b\.wav: nothing says what a sample at full scale"):
        rows_for(theory, tmp_path)


@pytest.mark.parametrize("form", ["WAV", "RF64", "WAVEX"])
def test_a_file_that_was_cut_off_is_named(tmp_path, capsys, form):
    soundfile.write(path := tmp_path / "a.wav", np.zeros(100), 100, format=form)
    assert len(readings("input x: -1 .. 1", path)) == 100
    assert "cut off" not in capsys.readouterr().err
    path.write_bytes(path.read_bytes()[:-80])
    assert len(readings("input x: -1 .. 1", path)) == 60
    assert "cut off. It holds 60 samples, and lacks 80 of the 200 bytes" in capsys.readouterr().err


def stamped(form, seconds):
    """A title and a column of stamps."""
    moments = pd.Timestamp("2024-03-01 23:59:59") + pd.to_timedelta(seconds, unit="s")
    return {
        "seconds": ("time", seconds),
        "commas": ("Time [s]", [f"{t:.4f}".replace(".", ",") for t in seconds]),
        "millis": ("millis", (1000 * seconds).round()),
        "camel": ("timestampUs", (1e6 * seconds).round()),
        "epoch": ("ts", (1.7e18 + 1e9 * seconds).astype(np.int64)),
        "minutes": ("elapsed (min)", seconds / 60),
        "moments": ("datetime", moments),
        "zone": ("Timestamp", moments.strftime("%Y-%m-%dT%H:%M:%S.%f+02:00")),
        "american": ("Date Time", moments.strftime("%m/%d/%Y %I:%M:%S.%f %p")),
        "of day": ("Time", moments.strftime("%H:%M:%S.%f")),
        "coarse": ("time", moments.strftime("%H:%M:%S")),
    }[form]


@pytest.mark.parametrize(
    "form",
    [
        *("seconds", "commas", "millis", "camel", "epoch", "minutes"),
        *("moments", "zone", "american", "of day", "coarse"),
    ],
)
def test_stamps_at_another_rate_are_refused(tmp_path, form):
    rng, rules = np.random.default_rng(0), "input x: 0 .. 9\nrate 100 Hz"
    for rate in (100, 50, 115):
        seconds = (np.arange(490) + rng.uniform(0, 0.3, 490)) / rate
        title, column = stamped(form, seconds)
        frame = pd.DataFrame({title: column, "x": rng.integers(9, size=490)})
        frame.to_csv(tmp_path / "a.csv", index=False)
        for source in (frame, tmp_path / "a.csv"):
            if rate == 100:
                assert len(readings(rules, source)) == 490
                continue
            with pytest.raises(LnnError, match="the rate declared is 100"):
                readings(rules, source)


@pytest.mark.parametrize("seed", range(12))
def test_a_loggers_faults_are_not_another_rate(seed):
    rng = np.random.default_rng(seed)
    rate, rows = rng.choice([25, 100, 400, 800]), rng.choice([200, 3000])
    seconds = np.arange(rows) / rate
    seconds = [
        np.sort(seconds + rng.uniform(0, 2 / rate, rows)),  # Jitter.
        np.cumsum(1 + (rng.random(rows) < 0.03) * rng.integers(1, 50, rows)) / rate,  # Gaps.
        np.arange(rows) // 16 * 16 / rate + np.arange(rows) % 16 / 1e5,  # Bursts.
        np.arange(rows) % 60 / rate,  # New starts.
    ][seed % 4]
    table = {"t_us": (1e6 * seconds).round(), "x": np.zeros(rows)}
    assert len(readings(f"input x: 0 .. 9\nrate {rate} Hz", table)) == rows
    with pytest.raises(LnnError, match="samples a second"):
        readings(f"input x: 0 .. 9\nrate {2 * rate} Hz", table)


def test_other_ways_to_stamp_rows_are_checked_too(tmp_path):
    rules, k = "input x: 0 .. 9\nrate 100 Hz", np.arange(40)
    clock = [f"10:15:00.{20 * n:03}" for n in k]
    (tmp_path / "monitor.txt").write_text("".join(f"{t} -> 1\n" for t in clock))
    (tmp_path / "bare.csv").write_text("".join(f"{t},1\n" for t in clock))
    (tmp_path / "units.csv").write_text("time,x\nms,V\n" + "".join(f"{20 * n},1\n" for n in k))
    late = np.cumsum([10] * 900 + [20] * 900)
    (tmp_path / "late.csv").write_text("t_ms,x\n" + "".join(f"{t},1\n" for t in late))
    indexed = pd.DataFrame({"x": k % 9}, pd.to_timedelta(20 * k, unit="ms"))
    for source in (indexed, *tmp_path.iterdir()):
        with pytest.raises(LnnError, match="the rate declared is 100"):
            readings(rules, source)
    rounded = {"t_ms": np.arange(400) * 5 // 4, "x": np.zeros(400)}
    assert len(readings(rules.replace("100", "800"), rounded)) == 400
    with pytest.raises(LnnError, match="it has 80"):
        readings(rules.replace("100", "1000"), rounded)


def clips(folder, title, step, header=True):
    rng = np.random.default_rng(0)
    for label in "ab":
        (folder / label).mkdir(parents=True, exist_ok=True)
        frame = pd.DataFrame({title: np.arange(50) * step, "x": rng.integers(9, size=50)})
        frame.to_csv(folder / label / "1.csv", index=False, header=header)
    return folder


def test_init_settles_the_rate_and_never_guesses_a_unit_of_time(tmp_path):
    assert parse(init(clips(tmp_path, "time_ms", 20))).rate == 50
    with pytest.raises(LnnError, match=r"it has 50 samples a second, and .* is 1,000"):
        init(tmp_path, rate=1000)
    unknown, known = parse(init(clips(tmp_path, "time", 20))), parse(init(tmp_path, rate=50))
    assert unknown.rate is None and known.conventions.time_unit == "ms"
    assert parse(init(clips(tmp_path, "zeit", 20), rate=50)).conventions.time_column == "zeit"
    clips(tmp_path, "time", 0.02)
    for theory, message in ((unknown, "rise by 0.02 a row"), (known, r"it has 50,000 samples")):
        with pytest.raises(LnnError, match=message):
            rows_for(theory, tmp_path)


@pytest.mark.parametrize(
    "column",
    [
        lambda k, rng: 1000 * (k // 100) + np.cumsum(rng.uniform(0.008, 0.012, len(k))),
        lambda k, rng: np.cumsum(rng.exponential(size=len(k))),
        lambda k, rng: k % 256,
        lambda k, rng: k % 50 * 0.02,
        lambda k, rng: k // 25,
        lambda k, rng: 500 - k,
        lambda k, rng: rng.permutation(k),
        lambda k, rng: 1.7e12 + rng.integers(10**9, size=len(k)),
        lambda k, rng: np.where(k == 7, "oops", (k / 100).astype(str)),
        lambda k, rng: np.where(k == 7, 9e9, k / 100),
    ],
    ids=range(10),
)
def test_a_stamp_or_a_counter_is_never_an_input(column):
    k, rng = np.arange(400), np.random.default_rng(0)
    walk, warming = np.cumsum(rng.normal(size=400)), (k / 20 + rng.normal(size=400)).round(1)
    table = {"w": column(k, rng), "walk": walk, "T": warming, "y": k // 200}
    assert [f.name for f in parse(init(table, "y", every=10)).inputs] == ["walk", "T"]


def test_shuffled_stamps_are_no_inputs_but_a_duration_is():
    rng = np.random.default_rng(0)
    table = {"time": rng.permutation(99) / 50, "timestamp": rng.random(99)}
    table |= {"orderId": rng.permutation(9999)[:99], "elapsed": rng.exponential(size=99)}
    theory = parse(init(table | {"y": rng.integers(2, size=99)}, "y"))
    assert [field.name for field in theory.inputs] == ["elapsed"]


def test_a_counter_is_left_out_of_a_table_with_no_header(tmp_path):
    theory = parse(init(clips(tmp_path, "time", 20, header=False), rate=50))
    rows = rows_for(theory, tmp_path, exact=True)
    assert (
        rows.readings[:50].tolist()
        == pd.read_csv(tmp_path / "a/1.csv", header=None)[[1]].values.tolist()
    )
    with pytest.raises(LnnError, match="it has 100 samples a second"):
        rows_for(theory, clips(tmp_path, "time", 10, header=False))


def test_a_plain_table_may_be_sorted_by_a_reading():
    rng = np.random.default_rng(0)
    table = {"x": np.sort(rng.normal(size=99)), "age": np.sort(rng.integers(20, 60, 99))}
    assert len(parse(init(table | {"y": rng.integers(2, size=99)}, "y")).inputs) == 2
    assert len(parse(init({"x": np.linspace(0, 1, 99), "y": table["age"]}, "y")).inputs) == 1


@pytest.mark.parametrize(
    "text, expected",
    [
        ("ax [g]\n1\n", 1),
        ("ax(mg)\n1000\n", 1),
        ("ax [m/s²]\n9.80665\n", 1),
        ("ax,other\nmg,V\n500,1\n", 0.5),
        ("ax,other\nV,V\n500,1\n", "is in 'V', and the rules declare 'g'"),
        ("ax,other\ncounts,V\n500,1\n", "is in 'counts', and the rules declare 'g'"),
    ],
)
def test_a_column_is_converted_to_its_inputs_unit(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    rules = 'input ax from "ax [g]": -2 .. 2 g'
    if isinstance(expected, str):
        with pytest.raises(LnnError, match=expected):
            readings(rules, tmp_path / "a.csv")
    else:
        assert readings(rules, tmp_path / "a.csv").tolist() == pytest.approx([expected])


def test_units_convert_in_frames_and_never_mix_in_a_folder(tmp_path):
    assert readings("input heat: 0 .. 200 degC", {"Heat [°F]": [212]}).tolist() == [100]
    for name, unit in (("a", "g"), ("b", "mg")):
        (tmp_path / f"{name}.csv").write_text(f"x,z\n{unit},V\n1,1\n2,3\n")
    with pytest.raises(LnnError, match=r"b\.csv: its column 'x' is in 'mg', and .* 'g'"):
        readings("input x: 0 .. 9", tmp_path)
    (declaration,) = (line for line in init(tmp_path, "z").splitlines() if line.startswith("input"))
    assert parse(declaration + "\noutput z: bit").inputs[0].unit == "g"
    assert readings(declaration, tmp_path).tolist() == pytest.approx([1, 2, 0.001, 0.002])


def test_a_sidecar_gives_the_rate_the_units_and_the_ranges(tmp_path):
    def signals(rate, unit):
        return sidecar.Sidecar(
            rate=rate, columns={"x": sidecar.RecordedSignal(unit=unit, range=(-16, 16))}
        )

    sidecar.write(clips(tmp_path, "n", 1), signals(200, "g"))
    theory = parse(init(tmp_path, healthy_folders=["*"]))
    (x,) = theory.inputs
    assert (theory.rate, x.unit, x.low, x.high) == (200, "g", -16, 16)
    assert readings("input x: 0 .. 9000 mg", tmp_path / "a" / "1.csv").max() == 8000
    with pytest.raises(LnnError, match="it has 200 samples a second"):
        init(tmp_path, rate=100)
    for other in (signals(100, "g"), signals(200, "mg")):
        with pytest.raises(LnnError, match="Record into another folder"):
            sidecar.merged(tmp_path, other, 0.05)


def test_a_model_keeps_the_rate_of_its_recordings(tmp_path):
    rules = "input x: 0 .. 9 step 1\noutput label: a | b\nevery 5\n"
    train(
        rules, clips(tmp_path / "d", "time_ms", 20), out=tmp_path, features=False, network="rules"
    )
    with pytest.raises(LnnError, match=r"it has 100 samples a second, and .* is 50"):
        predict(tmp_path, clips(tmp_path / "new", "time_ms", 10))


@pytest.mark.filterwarnings("error")
def test_damaged_stamps_are_refused_or_read(tmp_path):
    rng, outcomes = np.random.default_rng(0), set()
    odd = [
        "",
        "nan",
        "inf",
        "1e308",
        "-1e308",
        "1e-320",
        "0",
        "25:61",
        "2024-13-45",
        "1,5",
        "9" * 400,
    ]
    for _ in range(80):
        title, column = stamped(
            rng.choice(["seconds", "epoch", "zone", "coarse"]), np.arange(30) / 4
        )
        cells = np.array(list(map(str, column)), object)
        damaged = rng.random(30) < rng.choice([0.05, 0.5, 1])
        cells[damaged] = rng.choice(rng.choice(odd, 3), damaged.sum())
        frame = pd.DataFrame(
            {title: cells, "x": rng.integers(9, size=30), "y": rng.integers(2, size=30)}
        )
        frame.to_csv(tmp_path / "a.csv", index=False)
        try:
            draft = init(tmp_path / "a.csv", "y", rate=rng.choice([None, 4, 9]), every=2)
        except LnnError:
            outcomes.add("refused")
            continue
        theory = parse(draft)
        assert [field.name for field in theory.inputs] == ["x"] or damaged.sum() > 3
        if len(theory.inputs) == 1:
            outcomes.add(len(rows_for(theory, tmp_path / "a.csv")))
    assert outcomes == {"refused", 30}


def test_a_tunable_is_set_in_any_unit_of_its_kind(tmp_path):
    rules = "input t: 0 .. 99 s step 1\noutput y: bit\ntunable delay = 12 in 10 .. 20 s step 1\n"
    folder = make_folder(tmp_path, rules + "if t > delay then y\n")
    refusals = {"2": "be 2\\.", "250ms": "be 0.25", "0.1 min": "be 6\\.", "x": "sets nothing"}
    for text, message in (refusals | {"2 g": "is in s, so it cannot be set in 'g'"}).items():
        with pytest.raises(LnnError, match=message):
            tune(folder, {"delay": text}, port="sim")
