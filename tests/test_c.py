"""The model as C: every operation against the reference, and `generate --c` with `verify`."""

import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from folders import ROOM, TIMED, command, make_folder, model_of
from graphs import (
    MAKERS,
    STRICT_C,
    TIMED_MAKERS,
    ends,
    expected,
    random_codes,
    random_graph,
    recurrent_graph,
    run_c,
    tuned_graph,
    unsigned,
)
from lnn_hw.sim.c_bench import CBench, Command

import lnn_hw
from lnn_hw.cli import summary
from lnn_hw.errors import LnnError
from lnn_hw.firmware import HEADER, SOURCE
from lnn_hw.firmware.source import c_files
from lnn_hw.flow.folder import Folder
from lnn_hw.flow.generate import generate
from lnn_hw.flow.verify import Mismatch, verify
from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder
from lnn_hw.graph.ops import Range
from lnn_hw.graph.reference import reference_decisions
from lnn_hw.model.ports import layout
from lnn_hw.report import page
from lnn_hw.tools import c_compiler
from lnn_hw.verification import c_model, verilog
from lnn_hw.verification.cases import Case
from lnn_hw.verification.subject import Subject
from lnn_hw.verification.vectors import Vectors

ROOT = Path(__file__).parents[1]
GUIDE = dict(re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs/guides/c.md").read_text()))


def check(graph, folder, rows=200, level="-O0"):
    codes = random_codes(graph, rows)
    np.testing.assert_array_equal(run_c(graph, codes, folder, level), expected(graph, codes))


@pytest.mark.slow
@pytest.mark.parametrize("kind", MAKERS | TIMED_MAKERS)
def test_each_operation_with_numbers_that_differ_from_turn_to_turn(kind, tmp_path):
    g, rng, outputs = Builder([1, 4, 7, 10, 13]), random.Random(0), []
    inputs = [g.add(ops.Input(k, bits)) for k, bits in enumerate(g.inputs)]
    pool = [g.dot([(x, 1)], offset) for x in inputs for offset in (0, -5)]
    for turn in range(8):
        g.origin = f"turn {turn}"
        outputs.append(unsigned(g, (MAKERS | TIMED_MAKERS)[kind](g, rng, lambda: rng.choice(pool))))
    check(g.finish(outputs), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_random_graphs(seed, tmp_path):
    graph = random_graph(seed, steps=16, timed=seed % 4 > 0)
    check(graph, tmp_path, level="-O0" if seed % 5 else "-O2")


def test_filters_cells_and_what_the_model_learns(tmp_path):
    check(recurrent_graph(6, 12, block=16), tmp_path)
    check(tuned_graph(), tmp_path)


def test_last_starts_a_new_stream_where_the_core_would_need_a_reset(tmp_path):
    graph = model_of(TIMED).graph
    codes = random_codes(graph, 200)
    first = np.r_[True, ends(codes)[:-1]]
    found = run_c(graph, codes, tmp_path, last=ends(codes))
    np.testing.assert_array_equal(found, reference_decisions(graph, np, codes, first)[1])


def test_the_widest_values(tmp_path):
    """One input spans nine bytes, and the terms of one sum are far wider than 64 bits."""
    g = Builder([7, 60, 31, 32])
    a, b, c, d = (g.add(ops.Input(k, bits)) for k, bits in enumerate(g.inputs))
    near = [g.add(ops.Clamp(1 << 59, (1 << 59) + 9), g.dot([(x, 1)], 1 << 59)) for x in (a, c)]
    values = [
        b,
        g.add(ops.Shift(70), g.dot([(b, -1), (a, 1)])),
        g.add(ops.Multiply(), g.dot([(c, -1)], -1), a),
        g.add(ops.Extreme(largest=False), g.dot([(c, -1)], -1), g.dot([(d, -1)])),
        g.add(ops.Compare(1 << 31), d),
        g.add(ops.Divide(20), d, a),
        g.add(ops.TNorm(31), c, c, within=Range(0, (1 << 31) - 1)),
        g.dot([(near[0], 1 << 20), (near[1], -1 << 20)]),
    ]
    check(g.finish([unsigned(g, x) for x in values]), tmp_path)


def test_stored_examples(tmp_path):
    g, rng = Builder([3, 8, 12]), np.random.default_rng(0)
    point = [g.add(ops.Input(k, bits)) for k, bits in enumerate(g.inputs)]
    examples = tuple(map(tuple, rng.integers(0, [8, 256, 4096], (20, 3)).tolist()))
    check(g.finish([g.add(ops.NearestExample(examples * 2, 3, 6), *point)]), tmp_path)


def test_the_code_does_not_grow_with_filters_or_weights():
    def statements(size):
        text = c_files(recurrent_graph(size, size, block=64), [16])[SOURCE]
        return text[text.index("static void section") :].count(";")

    assert statements(64) <= statements(32) < 150


def test_a_rules_name_stays_text(tmp_path):
    g, outputs = Builder([8]), []
    x = g.add(ops.Input(0, 8))
    for k, name in enumerate(["*/ a /*", "b\n#error c", "d\\", "e??/", "\r°\u202e\0", "{{ c }}"]):
        g.origin = name
        outputs += [g.add(ops.Compare(9 + k), x), g.add(ops.Multiply(), x, outputs[-1] if k else x)]
    check(g.finish(outputs), tmp_path)
    text = (tmp_path / SOURCE).read_text()
    assert text.isascii() and r'"b\n#error c"' in text


@pytest.fixture(scope="module")
def tunable(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("c"), GUIDE["rules"], c=True)


@pytest.fixture
def folder(tunable, tmp_path, monkeypatch):
    """A copy in which `verify` spends no time on the Verilog."""
    passed = verilog.Verdict({"vectors": 1, "mismatches": 0, "under_cocotb": 1, "kinds": {}})
    monkeypatch.setattr(verilog, "check", lambda *_: passed)
    return shutil.copytree(tunable, tmp_path / "a model")


def test_the_guides_example_prints_what_it_says(folder):
    (folder / "example.c").write_text(GUIDE["c"])
    call = [c_compiler.find(), *STRICT_C, "example.c", SOURCE, "-o", "example"]
    subprocess.run(call, cwd=folder, check=True)
    assert subprocess.check_output(folder / "example", text=True).split() == ["0", "1", "1"]


@pytest.mark.slow
def test_verify_says_how_many_results_it_compared(folder, capsys):
    section = verify(folder)
    assert section["c"]["mismatches"] == 0 and section["c"]["values"] == {"hot": 2}
    assert Folder(folder).report()["verify"]["c"]["results"] > 1000
    summary.verified(section)
    assert f"{section['c']['results']:,} results were compared" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (r"result\[0\] = ", "result[0] = 1 ^ ", "the C: +hot = "),
        (r"due = 1", "due = 0", "no result, though one is due"),
        (r"int due = 0", "int due = 1", "a result that is not due"),
        (r"\{ s->first = 1; \}", "{ s->first |= 0; }", "in the run"),
        (r"\(uint64_t\)defaults\d+\[k\]", "1", "a tunable does not hold"),
        (r"return due;", "return due", "does not compile"),
    ],
)
def test_verify_fails_on_a_corrupted_file(folder, old, new, message):
    text, count = re.subn(old, new, (folder / SOURCE).read_text())
    assert count == 1
    (folder / SOURCE).write_text(text)
    with pytest.raises(Mismatch, match=f"(?s){SOURCE} differs.*{message}"):
        verify(folder)
    assert Folder(folder).report()["verify"]["c"]["mismatches"] > 0


TRIPS = """
input x: 0 .. 100 step 1
output y, high: bit
tunable limit = 50 in 0 .. 100
every 4
recording from "run"
always if x > 90 then y
if mean(x over 6) > limit then high
"""


@pytest.mark.slow
def test_a_trip_in_an_unfinished_block_is_a_result_as_in_predict(folder):
    ports = Folder(make_folder(folder, TRIPS)).ports
    rng = np.random.default_rng(0)
    x, last = rng.integers(0, 101, 400), np.r_[rng.random(399) < 0.15, True]
    wanted = lnn_hw.predict(folder, {"x": x, "run": np.r_[0, last[:-1].cumsum()]})
    bench = CBench(folder, "lnn_core", 1, 1, tunable=True)
    bench.compile(c_compiler.find(), SOURCE, STRICT_C)
    rows, results = bench.run(bytes([Command.POWER_UP, *np.c_[last, x].ravel().tolist()]))
    assert rows.tolist() == np.flatnonzero(wanted["due"]).tolist()
    np.testing.assert_array_equal(ports.outputs.unpack(results), wanted[["y", "high"]].iloc[rows])
    assert verify(folder)["c"]["kinds"][c_model.UNFINISHED] > 0

    for name, text in c_files(ports.graph, ports.outputs.widths).items():
        (folder / name).write_text(text)
    with pytest.raises(Mismatch, match=r"'unfinished blocks'.* no result, though one is due"):
        verify(folder)


@pytest.mark.slow
def test_a_mismatch_in_the_c_shows_in_the_report(folder):
    def html():
        return page.render(Folder(folder).ports, Folder(folder).report(), "", None, "rows")

    verify(folder)
    assert 'good">' in html()
    (folder / SOURCE).write_text((folder / SOURCE).read_text().replace("due = 1", "due = 0"))
    with pytest.raises(Mismatch):
        verify(folder)
    assert 'good">' not in html() and "Mismatches in the Verilog and the C" in html()


def test_verify_says_if_there_is_no_compiler_or_no_file(folder, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    summary.verified(verify(folder))
    assert "not checked, since there is no C compiler" in capsys.readouterr().out
    (folder / HEADER).unlink()
    with pytest.raises(LnnError, match=r"is missing\. Run `lnn-hw generate .* --c`"):
        verify(folder)


@pytest.mark.slow
@pytest.mark.parametrize("saved", ["anomaly-2", "examples-1", "layers-2", "statistics-2"])
def test_saved_models_of_several_kinds(saved, tmp_path):
    shutil.copy(ROOT / "tests/saved" / f"{saved}.json", tmp_path / "model.json")
    ports = layout(Folder(tmp_path).model)
    files = {k: x.encode() for k, x in c_files(ports.graph, ports.outputs.widths, "pump$1").items()}
    subject = Subject(ports)
    streams = np.random.default_rng(0).integers(0, subject.limits + 1, (4, 2000, len(subject.tops)))
    verdict = c_model.check(files, "pump_1", subject, Vectors([Case("random", streams)]))
    assert not verdict.problem and verdict.section["results"] > 100


@pytest.mark.slow
def test_the_c_is_written_on_request_and_then_kept_up_to_date(tmp_path):
    make_folder(tmp_path, ROOM)
    assert not (tmp_path / SOURCE).exists()
    (tmp_path / HEADER).write_text("mine")
    with pytest.raises(LnnError, match="is in the way"):
        generate(tmp_path, c=True)
    (tmp_path / HEADER).unlink()
    assert SOURCE in command("generate", tmp_path, "--c", "--name", "room").stdout
    assert "int room_step(room_state *" in (tmp_path / HEADER).read_text()
    make_folder(tmp_path, TIMED)
    assert f"{Folder(tmp_path).ports.hash:08x}" in (tmp_path / SOURCE).read_text()
