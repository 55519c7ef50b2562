"""Groups of recordings, healthy subfolders, and the statements that declare them."""

import numpy as np
import pandas as pd
import pytest

from lnn_hw import init
from lnn_hw.data.reader import rows_for
from lnn_hw.errors import LnnError
from lnn_hw.rules.conventions import conventions_in
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

RULES = "input x: 0 .. 9 step 1\noutput y: a | b\n"


def written(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x\n3\n1\n4\n")
    return folder


@pytest.mark.parametrize(
    "line",
    [
        'groups from "who \\"is\\" it"',
        r'groups matching "person\d+"',
        r'groups matching "a\\\b\""',
        'healthy folders idle | "full load"',
        'time from "ts" in ms',
        'time from "ts" step 0.01',
        "wav scale none",
        "wav scale of x: 32768 counts\nwav scale of a: 1 / 3",
    ],
)
def test_conventions_print_as_they_were_written(line):
    text = f"{RULES}input a: -2 .. 2 g\ntime = x\ngroups = x\n{line}\n"
    theory = parse(text)
    assert line in to_text(theory)
    assert conventions_in(text, theory.inputs, theory.format) == theory.conventions


@pytest.mark.parametrize(
    "line, message",
    [
        ('groups matching "("', "3:17: .* is not a regular expression"),
        ('groups from a\ngroups matching "b"', "'groups' is set twice"),
        ("wav scale 8 g", "is in 'g', and 'x' declares no unit"),
        ("wav scale of z: 1", "no numeric input is called 'z'"),
        ("wav scale 0", "above zero"),
        ("time from t in Hz", "not a unit of time"),
    ],
)
def test_a_bad_convention_is_refused(line, message):
    with pytest.raises(LnnError, match=message):
        parse(RULES + line)


def test_paths_name_groups_that_survive_slicing(tmp_path):
    theory = parse(RULES + r'groups matching "p\d+"')
    rows = rows_for(theory, written(tmp_path, "a/p1.csv", "a/p2.csv", "b/p1_p2.csv"), training=True)
    assert rows.group_names == ("p1", "p2")
    assert rows.groups.tolist() == [0] * 3 + [1] * 3 + [0] * 3
    assert rows.take(slice(2, 5)).groups.tolist() == [0, 1, 1]
    excerpt = rows.excerpt(4)
    assert len(excerpt.groups) == len(excerpt) < len(rows)
    written(tmp_path, "b/stray.csv")
    assert rows_for(theory, tmp_path).groups[-3:].tolist() == [-1] * 3
    with pytest.raises(LnnError, match=r"stray\.csv: nothing in its path matches"):
        rows_for(theory, tmp_path, training=True)
    with pytest.raises(LnnError, match=r"nothing in 'b/stray\.csv' matches"):
        init(tmp_path, groups=r"p\d+")
    assert rows_for(parse(RULES), tmp_path).groups is None


@pytest.mark.parametrize("as_file", [False, True])
def test_a_column_names_groups_that_only_training_needs(tmp_path, as_file):
    def read(frame, more="", **options):
        frame.to_csv(tmp_path / "a.csv", index=False)
        theory = parse(RULES + "groups from who\n" + more)
        return rows_for(theory, tmp_path / "a.csv" if as_file else frame, **options)

    frame = pd.DataFrame({"who": ["ann", "bo", "ann"], "x": [1, 2, 3], "y": list("aba")})
    for more in ("", "recording from who"):
        rows = read(frame, more, training=True)
        assert rows.groups.tolist() == [0, 1, 0] and rows.group_names == ("ann", "bo")
    gappy, bare = frame.assign(who=["ann", None, "bo"]), frame[["x", "y"]]
    assert read(gappy).groups.tolist() == [0, -1, 1] and read(bare).groups is None
    for table, message in ((gappy, "'who', the cell is empty"), (bare, "no column 'who'")):
        with pytest.raises(LnnError, match=message):
            read(table, training=True)


def test_a_column_of_groups_is_never_an_input():
    k = np.arange(60)
    frame = pd.DataFrame({"Subject": k % 6, "lot": k % 5, "x": k * 7 % 11, "y": k % 2})
    for groups, column, inputs in ((None, "Subject", ["lot", "x"]), ("lot", "lot", ["x"])):
        theory = parse(init(frame, "y", groups=groups))
        assert theory.conventions.group_column == column
        assert [field.name for field in theory.inputs] == inputs
    with pytest.raises(LnnError, match="Did you mean 'Subject'"):
        init(frame, "y", groups="subjetc")


@pytest.mark.parametrize(
    "names",
    [
        ("no_fault", "fault"),
        ("normal load", "idle"),
        ("healthy", "healthy_2"),
        ("ok", "ball"),
        ("0", "1"),
        ("gut", "defekt"),
    ],
)
def test_health_is_never_guessed_from_part_of_a_name(tmp_path, names):
    written(tmp_path, *(f"{name}/1.csv" for name in names))
    plain = parse("input x: 0 .. 9\noutput anomaly: anomaly")
    for read in (lambda: init(tmp_path, healthy=True), lambda: rows_for(plain, tmp_path)):
        with pytest.raises(LnnError, match="nothing says which of the subfolders"):
            read()
    assert len(rows_for(plain, tmp_path, labelled=False)) == 6
    rows = rows_for(parse(init(tmp_path, healthy_folders=names[:1])), tmp_path)
    faulty = dict(zip(rows.names, rows.targets["anomaly"][rows.first], strict=True))
    assert faulty == {f"{names[0]}/1.csv": 0, f"{names[1]}/1.csv": 1}
    assert f"healthy: '{names[0]}'. As faults: '{names[1]}'" in rows.notes[0]
    for every in (names, ["*"]):
        rows = rows_for(parse(init(tmp_path, healthy_folders=every)), tmp_path)
        assert not rows.targets["anomaly"].any()
