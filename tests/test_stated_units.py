"""What tables, sounds and imported models state of their units, scales and times."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

from lnn_hw import lower, predict
from lnn_hw.data.reader import rows_for
from lnn_hw.errors import LnnError
from lnn_hw.model import file
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.parser import parse, theory_of


def readings(declared, source):
    theory = parse(f"{declared}\noutput y: bit")
    return rows_for(theory, source, labelled=False, exact=True).readings[:, 0].tolist()


@pytest.mark.parametrize(
    "declared, stated, expected",
    [
        ("kPa", "MPa", 8000),
        ("V", "-", 8),
        ("ppm", "PPM", 8),
        ("", "psig", 8),
        ("bar", "psig", None),
        ("W", "mw", None),
        ("ppm", "ppb", None),
        ("lux", "V", None),
    ],
)
def test_a_stated_unit_is_converted_or_refused(tmp_path, declared, stated, expected):
    (path := tmp_path / "x.csv").write_text(f"a,b\n{stated},V\n8,8\n")
    if expected:
        assert readings(f"input a: 0 .. 9000 {declared}", path) == [expected]
    else:
        with pytest.raises(LnnError, match=f"is in '{stated}', and the rules declare"):
            readings(f"input a: 0 .. 9000 {declared}", path)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_wide_counts_need_a_scale(tmp_path, subtype):
    soundfile.write(path := tmp_path / "x.wav", [0.5, -0.25], 8000, subtype)
    declared = "input x: -8388608 .. 8388607 counts step 1"
    with pytest.raises(LnnError, match="'wav scale 8388608' for counts of 24 bits"):
        readings(declared, path)
    assert readings(f"{declared}\nwav scale 8388608", path) == [1 << 22, -(1 << 21)]
    text = f"{declared}\noutput y: bit"
    saved = replace(compile_rules(parse(text)), written=text, format=2)
    assert rows_for(saved, path, labelled=False, exact=True).readings[0, 0] == 1 << 14


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("title", ["when", "Zeit [s]", "czas pomiaru (ms)", "Time (s)"])
def test_stamps_are_found_by_their_unit_or_their_form(tmp_path, title, as_file):
    def read(rate, order=1, declared="rate 100 Hz\n"):
        times = np.arange(200)[::order] / rate * (1000 if "ms" in title else 1)
        if title == "when":
            times = pd.Timestamp("2024-01-01") + pd.to_timedelta(times, "s")
        frame = pd.DataFrame({title: times, "a": 6, "wait [s]": np.arange(200) % 7})
        frame.to_csv(path := tmp_path / "x.csv", index=False)
        return readings(f"{declared}input a: 0 .. 9", path if as_file else frame)

    assert read(100) == read(50, -1, declared="") == [6] * 200
    with pytest.raises(LnnError, match="it has 50 samples a second"):
        read(50)
    for rate in (50, 100):
        with pytest.raises(LnnError, match="its newest row comes first"):
            read(rate, -1)


def test_an_input_in_seconds_is_no_stamp():
    frame = pd.DataFrame({"wait [ms]": np.arange(50.0, 0, -1) * 100})
    assert readings("rate 100 Hz\ninput wait: 0 .. 9 s", frame)[0] == 5


MILLIVOLTS = pd.DataFrame(
    np.random.default_rng(0).integers(0, 101, (200, 2)) * 100.0, columns=["a [mV]", "b [mV]"]
)
VOLTS = pd.DataFrame(MILLIVOLTS.to_numpy() / 1000, columns=["a", "b"])
IN_VOLTS = "input a, b: 0 .. 10 V step 0.1\noutput y: bit"


def tree(fitted_on):
    return DecisionTreeClassifier(max_depth=3).fit(fitted_on, (VOLTS.a + 2 * VOLTS.b > 15) * 1)


@pytest.mark.parametrize(
    "fitted_on, data, reads",
    [
        (MILLIVOLTS, MILLIVOLTS, None),
        (MILLIVOLTS, MILLIVOLTS, ["a", "b"]),
        (MILLIVOLTS, VOLTS, None),
        (MILLIVOLTS.to_numpy(), MILLIVOLTS, None),
        (MILLIVOLTS.to_numpy(), VOLTS, ["a [mV]", "b [mV]"]),
    ],
)
def test_a_model_of_another_unit_is_refused(tmp_path, fitted_on, data, reads):
    with pytest.raises(LnnError, match=r"eclare (it|'a') in mV"):
        lower(tree(fitted_on), IN_VOLTS, data, reads=reads, out=tmp_path)


@pytest.mark.parametrize(
    "fitted_on, rules, reads",
    [
        (MILLIVOLTS, IN_VOLTS.replace("10 V step 0.1", "10000 mV step 100"), None),
        (VOLTS, IN_VOLTS, None),
        (VOLTS.to_numpy(), IN_VOLTS, ["a [V]", "b [V]"]),
    ],
)
def test_a_model_of_the_declared_unit_agrees(tmp_path, fitted_on, rules, reads):
    model = tree(fitted_on)
    lower(model, rules, MILLIVOLTS, reads=reads, out=tmp_path)
    assert predict(tmp_path, MILLIVOLTS).y.tolist() == model.predict(fitted_on).tolist()


def test_a_linear_model_of_mixed_units(tmp_path):
    x = pd.DataFrame({"a": VOLTS.a, "b": MILLIVOLTS["b [mV]"]})
    model = LinearRegression().fit(x, y := 0.5 * x.a + x.b / 4000)
    rules = "input a: 0 .. 10 V step 0.1\ninput b: 0 .. 10000 mV step 100\noutput y: 0 .. 8 V"
    with pytest.raises(LnnError, match="The table has 'y' in mV"):
        lower(model, rules, x.assign(**{"y [mV]": y * 1000}), out=tmp_path)
    lower(model, rules, x, out=tmp_path)
    saved = file.loads((tmp_path / "model.json").read_text())
    assert parse(saved.learned) == theory_of(saved)
