"""Tables as people save them, `predict` and `init`."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from lnn_hw import init, predict, train
from lnn_hw.data import files, ranges, sources, survey
from lnn_hw.data.reader import read_rows
from lnn_hw.errors import LnnError
from lnn_hw.flow.predict import write_predictions
from lnn_hw.rules.parser import parse

RULES = (
    'input air from "Air [°C]": -5 .. 1500 step 0.1\n'
    'input door: bit\ninput grade: Low | 2 | "a,b"\n'
    'output y: ok | "=SUM(A1)" | "<b>, x"\n'
    'if air > 20.3 then y is "=SUM(A1)"\nif door and air < 0 then y is "<b>, x"\n'
)
THEORY = parse(RULES)
CLEAN = 'Air [°C],door,grade,y\n20.3,0,Low,ok\n-1.5,1,2,"<b>, x"\n1200,1,"a,b",=SUM(A1)\n'
BODY = CLEAN.partition("\n")[2]
TABS = "air\tdoor\tgrade\ty\n"
CODES, LABELS = [[253, 0, 0], [35, 1, 1], [12050, 1, 2]], [0, 2, 1]


def saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / "t.csv"


def read(source, theory=THEORY, **options):
    return read_rows(source, theory.inputs, theory.outputs, recording=theory.recording, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        "Rig 4, door open\n\n" + CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",\n"),
        "Air [°C],door,grade,y\n" + BODY.replace("\n", ",\n"),
        '"Air [°C]","door","grade","y"\n"1",' + BODY.replace("\n", '\n"2",', 2),
        "Air [°C];door;grade;y\n20,3;0;Low;ok\n-1,5;1;2;<b>, x\n1.200;1;a,b;'=SUM(A1)\n",
        "air\tdoor\tgrade\ty\n20.3\t0\tLow\tok\n-1.5\t1\t2\t<b>, x\n1,200\t1\ta,b\t=SUM(A1)\n",
        '"Air [°C]"  door grade y\n 20.3 0 Low ok\n-1.5  1\t2 "<b>, x"\n1.2e3 1 a,b =SUM(A1)\n',
        'Y ,note, GRADE,Door, air [°c]\nOK,"two\nlines", low ,no,20.3\n"<b>, x",, 2.0,TRUE,-1.5\n'
        '=SUM(A1),x, "a,b",1.0, 1200\n',
        BODY,
        "Rig 4\n" + BODY,
        "20,3;0;Low;ok\n-1,5;1;2;<b>, x\n1200;1;a,b;=SUM(A1)\n",
    ],
    ids=range(14),
)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, text):
    rows = read(saved(tmp_path, text))
    assert (rows.codes.tolist(), rows.targets["y"].tolist()) == (CODES, LABELS)


def test_workbooks_frames_and_arrays(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN)).astype({"door": bool})
    frame.replace("=SUM(A1)", "'=SUM(A1)").to_excel(tmp_path / "t.xlsx", startrow=2)
    columns = {name: list(column) for name, column in frame.items()}
    for source in (tmp_path / "t.xlsx", frame, frame.iloc[:, ::-1], frame.to_numpy(), columns):
        rows = read(source)
        assert (rows.codes.tolist(), rows.targets["y"].tolist()) == (CODES, LABELS)
    frame.loc[1, "Air [°C]"] = np.nan
    with pytest.raises(LnnError, match=r"at index 1 of column 'Air \[°C\]', 'nan' is not a number"):
        read(frame)
    for source in ([1, 2, 3], (np.ones((5, 3)), np.ones(5))):
        with pytest.raises(LnnError, match="not a table"):
            read(source)
    (tmp_path / "t.xlsx").write_text(CLEAN)
    with pytest.raises(LnnError, match="the workbook cannot be read"):
        read(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    "text, message",
    [
        (CLEAN.replace("-1.5", ""), "t.csv:3: in column 'Air [°C]', the cell is empty."),
        (CLEAN.replace("-1.5", "NaN"), "t.csv:3: in column 'Air [°C]', 'NaN' is not a number."),
        (CLEAN.replace("-1.5", "1e999"), "'1e999' is not a number."),
        (CLEAN.replace("Low", "Lwo"), "'Lwo' is not a label of 'grade'. Did you mean 'Low'?"),
        (CLEAN.replace("20.3,0", "20.3,2"), "t.csv:2: in column 'door', '2' is not a label"),
        (CLEAN.replace("-1.5", "-1,5"), "t.csv:3: the row has 5 cells, where 4 are expected."),
        (CLEAN + "3,1\n", "t.csv:5: the row has 2 cells"),
        (CLEAN.replace("door", "dor"), "no column 'door'. Did you mean 'dor'?"),
        ("door," + CLEAN.replace("\n", "\n1,", 3), "columns 1 and 3 are both called 'door'"),
        ("air;door;grade;y\n1,200;1;2;ok\n", "'1,200' could be 1200 or 1.2."),
        ("air;door;grade;y\n950;1;2;ok\n1.200;1;2;ok\n", "'1.200' could be 1.2 or 1200."),
        ('air,door,grade,y,note\n1,1,2,ok,"open\n2,1,2,ok,x\n', "t.csv:2: a quote opens here"),
        ('note,air,door,grade,y\n",1,1,2,ok\n",2,1,2,ok\n', "t.csv:2: a quote opens here"),
        ("air,door,grade,y\n1,1,1,2,ok\n2,0,1,2,ok\n", "Give the header one name for each column"),
        ("t,air,door,grade,y\n1,1,2,ok\n", "t.csv:2: the row has 4 cells, where 5 are expected"),
        ("1,1,2,ok\n" + CLEAN, "t.csv:1: this row lies above the header, which is on line 2"),
        (CLEAN.replace("20.3", "#N/A"), "t.csv:2: in column 'Air [°C]', '#N/A' is not a number"),
        (CLEAN + "End of log\n", "t.csv:5: the row has 1 cells"),
        (
            TABS + "1.200\t1\t2\tok\n" * 600 + "950,5\t1\t2\tok\n",
            ":602: in column 'Air [°C]', '950,5'",
        ),
        (
            TABS + "9,5\t1\t2\tok\n" * 600 + "1.25\t1\t2\tok\n",
            "'1.25' does not have the decimal mark",
        ),
        ("7," + BODY.replace("\n", "\n7,", 2), "5 columns and no header"),
        (CLEAN.encode("utf-16"), "not a table in UTF-8"),
        ("", "the table is empty"),
        (CLEAN.partition("\n")[0], "the table has no rows"),
    ],
    ids=range(24),
)
def test_what_is_missing_or_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(LnnError) as error:
        read(saved(tmp_path, text))
    assert message in str(error.value)


LOG = [(20 + k * 7 % 9 / 2, k % 2) for k in range(700)]


def logged(head, row):
    return head + "".join(
        row.format(*values, f"10:{k // 60:02}:{k % 60:02}") for k, values in enumerate(LOG)
    )


@pytest.mark.parametrize(
    "text, skipped",
    [
        (logged("temp,door\nVolt,-\n", "{:.2e},{}\n"), "line 2 (units)"),
        (logged("Rig\t4\n***\t\nX\ttemp\tdoor\tComment\n", "{2}\t{0}\t{1}\n"), "lines 1, 2 (above"),
        (logged("", "{2},{0},{1}\n"), ""),
        (logged("", "2027-01-02 {2} {0} {1}\n"), ""),
        (logged("10:15:00.000 -> temp,door\n", "{2}.120 -> {0},{1}\n"), ""),
        (logged("", "[{2}] {0};{1}\n"), ""),
        (logged("# rig 4\n# temp door\n", "{} {}\n"), "line 1 (above"),
        (logged("# temp in degC, and the door\n", "{},{}\n"), "line 1 (above"),
        (
            logged("t,temp,door\n", '{2},{0},{1}\n#{2},99,"1\n'),
            "3, 5, 7, 9, 11 and 695 more (comment)",
        ),
        (logged("id,temp,door\n", "#1,{},{}\n"), ""),
        (logged("temp,door\n", "\n{},{}\n") + "\n\n", "2, 4, 6, 8, 10 and 695 more (empty)"),
        (logged("", "temp,door\nC,\n{},{}\n"), "and 694 more (the header again)"),
    ],
    ids=range(12),
)
def test_logger_files_are_read_and_their_other_lines_named(
    tmp_path, capsys, monkeypatch, text, skipped
):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 300)
    path = saved(tmp_path, text)
    rows = read(path, parse("input temp: 0 .. 50 step 0.5\noutput door: bit"))
    assert list(zip(rows.codes[:, 0] / 2, rows.targets["door"], strict=True)) == LOG
    said = capsys.readouterr().err
    assert skipped in said and bool(said) == bool(skipped)
    named = "temp,door" in text or "temp\tdoor" in text or "temp door" in text
    draft = parse(
        init(
            path,
            "door" if named else str(2 + text[:30].startswith(("1", "2")) + text.startswith("2")),
        )
    )
    assert [(f.low, f.high, float(f.step)) for f in draft.inputs] == [(19, 25, 0.1)]
    assert len(read(path, draft)) == len(LOG)


def test_init_reads_units_and_names_a_stray_word(tmp_path):
    text = logged("temp,door\n[degC],\n", "{},{}\n").replace("21.5", "ovf", 1)
    draft = init(saved(tmp_path, text), "door")
    assert "input temp: 19 .. 25 degC step 0.1" in draft and "(1): line 6 ('ovf')" in draft


def test_a_draft_covers_the_rows_beyond_its_survey(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "MOST_CELLS", 100)
    text = "x,y\n" + "1,a\n3,b\n" * 200 + "-70.25,c\n"
    draft = parse(init(saved(tmp_path, text), "y"))
    rows = read(tmp_path / "t.csv", draft)
    assert draft.inputs[0].values(rows.codes[-1, 0]) == -70.25 and rows.targets["y"][-1] == 2


def test_one_column(tmp_path):
    theory = parse("input x: 0 .. 9 step 0.5\noutput y: bit")
    for text in ("x\n1,5\n2,5\n\n", "1.5\n2.5"):
        assert read(saved(tmp_path, text), theory, labelled=False).codes.tolist() == [[3], [5]]
    assert read(saved(tmp_path, "1,0\n2,1\n"), theory, labelled=False).codes.tolist() == [[2], [4]]
    with pytest.raises(LnnError, match=r"t\.csv:3: in column 'x', the cell is empty"):
        read(saved(tmp_path, "x\n1\n\n2\n"), theory, labelled=False)


def test_no_header_follows_the_declared_order(tmp_path):
    theory = parse("output y: u | v\ninput a, b: 0 .. 9 step 1")
    for text in ("v,1,2\n", "1,2\n"):
        assert read(saved(tmp_path, text), theory, labelled=False).codes.tolist() == [[1, 2]]


@pytest.mark.parametrize("mark", ".,")
def test_the_range_tells_three_decimals_from_thousands(tmp_path, mark):
    theory = parse("input volts: 0 .. 5 step 0.001\noutput y: bit")
    text = "volts;y\n3.297;1\n1.200;0\n".replace(".", mark)
    assert read(saved(tmp_path, text), theory).codes[:, 0].tolist() == [3297, 1200]


def test_a_draft_takes_the_decimal_mark_from_any_column(tmp_path):
    text = "speed;volts;heat;y\n950;3,297;20,5;1\n1.200;1,200;21,5;0\n"
    speed, volts, _ = parse(init(saved(tmp_path, text), "y")).inputs
    assert 1200 <= speed.high < 1400
    assert 3.297 <= volts.high < 4


def test_a_predicted_number_is_the_decimal_that_the_command_prints(tmp_path):
    train("input x: 0 .. 9 step 0.1\noutput y: -1 .. 9 step 0.1\notherwise y is x", out=tmp_path)
    readings = np.arange(91) / 10
    assert predict(tmp_path, {"x": readings})["y"].tolist() == readings.tolist()


def test_one_input_with_no_header_is_read_only_where_its_commas_are_clear(tmp_path):
    def codes(step, text):
        theory = parse(f"input t: 0 .. 40 step {step}\noutput hot: bit")
        return read(saved(tmp_path, text), theory, labelled=False).codes[:, 0].tolist()

    assert codes(0.1, "21,5\n20,0\n") == [215, 200]
    assert codes(0.1, "21,1\n20\n20,1\n") == [211, 200, 201]
    assert codes(0.1, "21,1\n20.5,0\n") == [210, 205]
    assert codes(1, "21,1\n20,0\n") == [21, 20]
    with pytest.raises(LnnError, match=":1: '21,1' could be one reading, or"):
        codes(0.1, "21,1\n20,0\n")
    assert "output column2: bit" in init(tmp_path / "t.csv", "2")


@pytest.mark.parametrize("kind", ["U1", "U2", "U9", object, "string", "category"])
def test_labels_of_any_array_type_get_their_codes(kind):
    letters = list("abcdefghijklmnop")
    theory = parse(f"input g: {' | '.join(letters)}\noutput y: bit")
    for codes in np.random.default_rng(0).integers([[3], [16]], size=(2, 400)):
        texts = np.array(letters)[codes]
        column = texts.astype(kind) if str(kind)[0] == "U" else pd.Series(texts, dtype=kind)
        assert (read({"g": column}, theory, labelled=False).codes[:, 0] == codes).all()
        column[300] = "?" if str(kind)[0] == "U" else None
        with pytest.raises(LnnError, match="at index 300 of column 'g'"):
            read({"g": column}, theory, labelled=False)


def test_names_that_differ_only_in_case_are_not_confused():
    theory = parse("input t, T: 0 .. 9 step 1\noutput y: bit")
    assert read({"T": [1], "t": [2], "y": [0]}, theory).codes.tolist() == [[2, 1]]
    with pytest.raises(LnnError, match="no column 't'"):
        read({"T": [1], "y": [0]}, theory)


def test_every_decimal_step_has_its_own_code():
    theory = parse("input x: -40.3 .. 295.7 step 0.01\noutput y: bit")
    readings = [float(f"{k}e-2") for k in range(-4030, 29571)]
    assert (read({"x": readings}, theory, labelled=False).codes[:, 0] == range(33601)).all()


def test_clamped_readings_are_counted_and_a_wrong_unit_stops(capsys):
    theory = parse("input x: 0 .. 50 degC step 1\noutput y: bit")
    rows = read({"x": [-3, 50, 51, 1e300]}, theory, labelled=False)
    assert (rows.codes[:, 0].tolist(), rows.clamped) == ([0, 50, 50, 50], {"x": 3})
    assert "3 of 4 readings of 'x' lie outside 0 .. 50 degC" in capsys.readouterr().err
    with pytest.raises(LnnError, match=r"30 of 40 readings .* the unit is probably wrong"):
        read({"x": [295] * 30 + [20] * 10}, theory, labelled=False)
    assert len(read({"x": [295] * 30}, theory, labelled=False, clamp=True)) == 30


def test_a_forecast_never_looks_into_the_next_recording():
    theory = parse(
        "input x: 0 .. 9 step 1\noutput later from x ahead 2: 0 .. 9\nrecording from run"
    )
    rows = read({"run": list("aaaabbccc"), "x": range(9)}, theory)
    assert rows.codes[:, 0].tolist() == [0, 1, 6]
    assert rows.targets["later"].tolist() == [2, 3, 8]
    assert rows.first.tolist() == [True, False, True]


@pytest.mark.slow
def test_predict_writes_labels_that_no_spreadsheet_runs(tmp_path):
    train(RULES, out=tmp_path / "m")
    script = (
        "import sys, lnn_hw.cli\ntry: lnn_hw.cli.main()\nfinally: assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "predict", tmp_path / "m", saved(tmp_path, CLEAN)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == 'y\nok\n"<b>, x"\n\'=SUM(A1)\n'
    frame = pd.read_csv(io.StringIO(CLEAN)).set_axis([7, 8, 9]).drop(columns="y")
    assert predict(tmp_path / "m", frame)["y"].to_dict() == {7: "ok", 8: "<b>, x", 9: "=SUM(A1)"}
    assert predict(tmp_path / "m", frame[:0]).shape == (0, 1)


def test_long_arrays_are_read_in_blocks(tmp_path, monkeypatch):
    train(RULES, out=tmp_path)
    air = np.repeat([-99, 30, 1], [40, 300, 30]).astype(np.float32)
    table = {"air": air, "door": air < 0, "grade": ["Low"] * 369 + [" 2"]}
    whole = predict(tmp_path, table, why=True)
    assert whole["y"].value_counts().to_dict() == {"<b>, x": 40, "=SUM(A1)": 300, "ok": 30}
    monkeypatch.setattr(sources, "BLOCK_ROWS", 50)
    monkeypatch.setattr(ranges, "CACHED_ROWS", 16)
    assert predict(tmp_path, table, why=True).equals(whole)
    assert read(table, labelled=False).codes[-2:, 2].tolist() == [0, 1]
    air[333] = np.inf
    with pytest.raises(LnnError, match="at index 333 of column"):
        predict(tmp_path, table)


def test_predict_carries_a_stream_across_its_blocks(tmp_path, monkeypatch):
    rules = "input x: 0 .. 9 step 1\noutput total: 0 .. 50 step 1\nrecording from run\nevery 3\n"
    train(rules + "otherwise total is sum(x over 5)", out=tmp_path / "m")
    frame = pd.DataFrame({"run": np.arange(900) // 100, "x": np.arange(900) ** 2 % 10})
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 50)
    out = io.StringIO()
    write_predictions(tmp_path / "m", saved(tmp_path, frame.to_csv()), out)
    results = pd.read_csv(io.StringIO(out.getvalue()))
    runs = frame.x.to_numpy().reshape(9, 100)
    sums = [np.convolve(np.pad(x, (4, 0), "edge"), np.ones(5), "valid") for x in runs]
    due = np.arange(900) % 100 % 3 == 2
    assert (results.due == due).all() and results.total[~due].isna().all()
    assert (results.total[due] == np.concatenate(sums)[due]).all()
    assert results.equals(predict(tmp_path / "m", frame))


def test_init_drafts_rules_that_read_the_table(tmp_path):
    k = np.arange(100)
    frame = pd.DataFrame(
        {
            "id": k,
            "when": [f"12:{n}" for n in k],
            "Temp [°C]": k * 37 % 100 / 10 - 3,
            "if": np.sin(k) * 1e4,
            "open": np.where(k % 3, "yes", "no"),
            "kind": np.array(["a b", "c"])[k % 2],
            "same": 1,
            "holes": np.where(k % 9, k % 4, np.nan),
            "reason": (k % 4 == 0) * 1,
            "Fault": (k % 4 == 0) * 2,
        }
    )
    path = saved(tmp_path, frame.to_csv(index=False, sep=";", decimal=","))
    text = init(path, "fault")
    theory = parse(text.replace("# if", "if"))
    assert [field.column for field in theory.inputs] == [
        "Temp [°C]",
        "if",
        "open",
        "kind",
        "reason",
    ]
    assert 'input Temp from "Temp [°C]": -4 .. 8 °C step 0.1' in text
    assert "input reason: bit    # may give the answer away" in text
    assert theory.outputs[0].labels == ("0", "2") and text.count("Left out") == 4
    assert read(path, theory).clamped == {} and init(frame, "Fault") == text
    with pytest.raises(LnnError, match="Did you mean 'Fault'"):
        init(path, "Fualt")
    assert "output column2: bit" in init(saved(tmp_path, "1.5,0\n2.5,1\n"), "2")


def test_init_keeps_a_column_with_a_few_gaps_and_names_their_rows(tmp_path):
    lines = [f"{k * 7 % 30},{'none' if k % 3 else 'some'},{k % 2}" for k in range(30)]
    lines[3], lines[20] = "NA,some,1", "5,,0"
    text = init(saved(tmp_path, "\n".join(["x,kind,y", *lines])), "y")
    assert "has no value (2): line 5 ('NA'), line 22 (empty)" in text
    assert "input x: 0 .. 31 step 1" in text and "input kind: none | some" in text
