"""The groups that `init` proposes from paths and columns, and the columns that it leaves out."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from lnn_hw import init
from lnn_hw.data.groups import identity
from lnn_hw.data.reader import rows_for
from lnn_hw.rules.parser import parse

NAMES = ["ann", "bo", "cy", "di", "ed", "flo"]


def recorded(folder, form, crossed, **options):
    """The group that a draft gives each recording, and its machine, of six with three takes."""
    machines = {}
    for k, take, y in product(range(6), range(3), range(2)):
        if crossed or y == k % 2:
            known = {"label": ["ok", "bad"][y], "name": NAMES[k], "letter": "ABCDEF"[k]}
            path = form.format(k=k, take=take, count=3 * k + take, half=k // 3, y=y, **known)
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text("x\n3\n1\n4\n")
            machines[path] = k
    rows = rows_for(parse(init(folder, **options)), folder, training=True)
    groups = None if rows.groups is None else rows.groups[rows.first].tolist()
    return groups, [machines[name] for name in rows.names]


def same_partition(a, b):
    return a is not None and len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


@pytest.mark.parametrize("crossed", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        "bearing{k}_run{take}",
        "run{take}_bearing{k}",
        "widget{k}_run{count}",
        "run{take}_widget{k}",
        "machine_{letter}_run{take}",
        "machine{letter}_run{take}",
        "person0{k}_run{take}",
        "run{k}_00{take}",
        "motor{k}/{take}",
        "pump_{k}/{take}",
        "id_0{k}/{take}",
        "{name}/{take}",
        "{name}/session{take}/1",
        "raw/{name}/{take}",
        "unit{k}-{take}",
        "P{k}_{take}",
        "{name}{take}",
        "{y}_{name}_{take}",
        "{label}_{k}_{take}",
        "gear{take}_{name}",
        "{take}00rpm/{name}_1",
        "take{take}_{name}",
        "2024-03-0{k}_10-0{take}-00",
    ],
)
def test_paths_show_the_enclosing_group(tmp_path, form, crossed):
    assert same_partition(*recorded(tmp_path, f"{{label}}/{form}.csv", crossed))


@pytest.mark.parametrize("crossed", [False, True])
@pytest.mark.parametrize(
    "form",
    ["{count}", "clip{count}", "audio{count}", "{label}_{count}", "load{half}_{count}"],
)
def test_labels_takes_and_settings_are_no_groups(tmp_path, form, crossed):
    assert recorded(tmp_path, f"{{label}}/{form}.csv", crossed)[0] is None


def test_subfolders_are_groups_only_if_they_are_healthy_machines(tmp_path):
    form, every = "motor{k}/run{take}.csv", {"healthy_folders": ["*"]}
    assert same_partition(*recorded(tmp_path / "a", form, False, **every))
    assert recorded(tmp_path / "b", "motor{k}/{take}.csv", False)[0] is None
    assert recorded(tmp_path / "c", "{name}/{take}.csv", False, **every)[0] is None


def test_spellings_of_a_path_are_one_group(tmp_path):
    for path in ("a/person3_1", "a/Person03_2", "b/person_3_1", "a/person30_1", "b/PERSON30_1"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / f"{path}.csv").write_text("x\n3\n1\n4\n")
    rows = rows_for(parse(init(tmp_path)), tmp_path, training=True)
    assert same_partition(rows.groups[rows.first], ["30" in name for name in rows.names])


MACHINE = np.repeat(np.arange(8), 12)
NUMBERS = np.array([3, 11, 5, 8, 21, 14, 2, 17])[MACHINE]
OPERATOR = np.array(NAMES)[np.arange(96) // 3 % 4]


def table(**columns):
    """Eight machines, each of one label."""
    x = np.random.default_rng(0).normal(size=96).round(2)
    return pd.DataFrame({"x": x, "y": np.array(["ok", "bad"])[MACHINE % 2]} | columns)


def drafted(frame, **options):
    theory = parse(init(frame, "y", **options))
    return theory.conventions.group_column, [field.column for field in theory.inputs]


@pytest.mark.parametrize("title", ["motor", "pump", "unit", "serial", "sensor_id", "BearingID"])
@pytest.mark.parametrize("values", [NUMBERS, [f"M{k}" for k in NUMBERS]])
def test_a_column_of_machines_is_the_group_in_any_order(title, values):
    frame = table(**{title: values})
    assert drafted(frame) == drafted(frame.sample(frac=1, random_state=0)) == (title, ["x"])


@pytest.mark.parametrize("values", [MACHINE + 1, np.array([*NAMES, "gus", "hal"])[MACHINE]])
def test_structure_shows_groups_under_any_title(values):
    assert drafted(table(Anlage=values)) == ("Anlage", ["x"])
    assert drafted(table(Anlage=values), groups="") == ("", ["x", "Anlage"])


@pytest.mark.parametrize(
    "title, values",
    [
        ("gear", NUMBERS),
        ("gear_no", NUMBERS),
        ("product_grade", [f"G{k}" for k in MACHINE]),
        ("motor", 1000 + 100 * MACHINE),
        ("motor", NUMBERS / 7),
        ("pump", MACHINE // 4),
        ("fan", np.array(["low", "high"])[MACHINE // 4]),
        ("colour", OPERATOR),
        ("humid", np.arange(96) * 5 % 7),
    ],
)
def test_settings_and_readings_stay_inputs(title, values):
    assert drafted(table(**{title: values})) == ("", ["x", title])


def test_of_two_columns_neither_is_an_input():
    crossing = table(operator=OPERATOR, machine=NUMBERS)
    assert drafted(crossing) == ("machine", ["x"])
    assert drafted(crossing, groups="operator") == ("operator", ["x"])
    undecided = init(crossing.assign(y=np.arange(96) % 2), "y")
    assert "could be operator or machine" in undecided and "--groups machine" in undecided
    assert drafted(table(machine=NUMBERS, site=MACHINE // 2 + 1)) == ("site", ["x"])
    assert drafted(table(machine=MACHINE // 4)) == ("machine", ["x"])
    # Runs would hide that each label has a single machine.
    assert drafted(table(run=MACHINE + 1, machine=MACHINE % 2 + 1)) == ("machine", ["x"])
    assert drafted(table(run=np.arange(96) // 4 % 3, widget_id=NUMBERS)) == ("widget_id", ["x"])


@pytest.mark.parametrize("name", ["ann", 1])
def test_a_single_subject_is_declared(name):
    frame = table(subject=name)
    assert drafted(frame) == ("subject", ["x"])
    assert rows_for(parse(init(frame, "y")), frame, training=True).group_names == (str(name),)
    assert "only one subject" in init(frame.assign(machine=NUMBERS), "y")


@pytest.mark.parametrize("seed", range(3))
def test_spellings_in_a_column_are_one_group(tmp_path, seed):
    forms = np.random.default_rng(seed).choice(["s{}", "S{}", " s{:02} ", "S_{:03}"], 96)
    frame = table(subject=[form.format(k) for form, k in zip(forms, NUMBERS, strict=True)])
    frame.to_csv(tmp_path / "a.csv", index=False)
    for data in (frame, tmp_path / "a.csv"):
        rows = rows_for(parse(init(data, "y")), data, training=True)
        assert same_partition(rows.groups, MACHINE) and len(rows.group_names) == 8


def test_different_names_stay_apart():
    names = ["s1_1", "s11", "s101", "s10", "s1", "1.5", "1.05", "-1", "1", "0"]
    assert len(set(map(identity, names))) == len(names)
