"""The files for firmware and FPGA projects, with the tools that would read them."""

import ctypes
import os
import subprocess

import numpy as np
import pytest
import yaml
from folders import make_folder, model_of
from strategies import random_codes

from lnn_hw import words
from lnn_hw.data.reader import read_rows
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.integration import files as integration
from lnn_hw.model.ports import layout
from lnn_hw.tools import conda, icarus
from lnn_hw.tools.process import capture

pytestmark = pytest.mark.slow
AWKWARD = r"""
input wire, clk, "int", "a b", a_b, "*/ ??/": -2 .. 3 V step 0.1
input "Temp °C", "温度", "2nd", valid: 0 .. 3.3 bits 12
input "class": bit
input grade: "=SUM(A1)" | "<b>" | "say \"hi\" \\" | "??=" | "é"
output "module": "a b" | a_b | "%s\\"
soft = wire - clk > 0.5 +- 1
if soft and "class" then "module" is "a b"
if "Temp °C" > 1 or grade is "<b>" then "module" is "%s\\"
otherwise "module" is a_b
"""
STRICT = "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror"


def library(folder, cxx, source, before=""):
    """Compiles C that includes the folder's header, as C99 and as C++."""
    (folder / "user.c").write_text(f'{before}\n#include "lnn_core.h"\n{source}')
    for options in ["-x", "c++", "-fsyntax-only"], ["-x", "c", "-std=c99", "-shared", "-fPIC"]:
        done = capture([cxx, *options, *STRICT, "user.c", "-o", "user.so"], folder)
        assert done.returncode == 0, done.stdout
    return ctypes.CDLL(str(folder / "user.so"))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("awkward"), AWKWARD, expose=["soft"])


@pytest.fixture(scope="module")
def firmware(awkward, cxx):
    source = """
    int pack(const double *v, uint8_t *sample) {
        lnn_core_readings r = {v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9],
                               (int)v[10], (int)v[11]};
        return lnn_core_pack(&r, sample);
    }
    double soft(const uint8_t *result) { return lnn_core_unpack(result).soft; }
    const char *answer(const uint8_t *result) {
        return lnn_core_module_label((unsigned)lnn_core_unpack(result).module);
    }
    const char *grade(unsigned code) { return lnn_core_grade_label(code); }
    int second(void) { return LNN_CORE_MODULE_A_B_2; }
    """
    built = library(awkward, cxx, source)
    built.soft.restype = ctypes.c_double
    built.answer.restype = built.grade.restype = ctypes.c_char_p
    return built


def pack(firmware, row, size=13):
    sample = ctypes.create_string_buffer(size)
    return firmware.pack((ctypes.c_double * len(row))(*row), sample), sample.raw


def test_c_packs_readings_just_as_predict_reads_them(awkward, firmware):
    ports, rng = Folder(awkward).ports, np.random.default_rng(0)
    # Many of the first readings lie half way between two codes, and some beyond the range.
    halves = (rng.integers(-44, 64, (500, 6)) * 0.05).round(2)
    rows = np.hstack([halves, rng.uniform(-0.1, 3.4, (500, 4)), rng.integers(0, [2, 5], (500, 2))])
    labels = ports.model.inputs[-1].labels
    table = {
        field.name: list(column) for field, column in zip(ports.inputs.fields, rows.T, strict=True)
    }
    table["grade"] = [labels[int(code)] for code in table["grade"]]
    read = read_rows(table, ports.model.inputs, labelled=False)
    clamped, samples = zip(*(pack(firmware, row, ports.inputs.size) for row in rows), strict=True)
    assert list(samples) == [word.tobytes() for word in ports.inputs.pack(read.codes)]
    assert sum(clamped) == sum(read.clamped.values()) > 0


@pytest.mark.parametrize(("place", "value"), [(0, float("nan")), (11, 5), (11, -1)])
def test_c_refuses_what_is_no_reading(firmware, place, value):
    assert pack(firmware, [value if k == place else 0 for k in range(12)])[0] == -1


def test_c_unpacks_results_and_keeps_labels_as_text(awkward, firmware):
    model = Folder(awkward).model
    assert firmware.soft(bytes([63 << 2])) == pytest.approx(1)
    assert firmware.second() == 1
    assert [firmware.answer(bytes([k])).decode() for k in range(4)] == ["a b", "a_b", "%s\\", ""]
    assert tuple(firmware.grade(k).decode() for k in range(5)) == model.inputs[-1].labels


@pytest.mark.parametrize("spi", [False, True])
def test_c_exchanges_frames_with_the_simulated_board(copy_of, cxx, top_of, spi):
    folder = copy_of("timed")
    source = """
    static lnn_core_link link;
    void open_link(uint8_t (*transfer)(void *, uint8_t), int spi) {
        link.transfer = transfer;
        link.spi = (uint8_t)spi;
    }
    int is_ours(void) { return lnn_core_identify(&link) == LNN_CORE_HASH; }
    int exchange(const uint8_t *sample, uint8_t *result) {
        return lnn_core_exchange(&link, sample, result);
    }
    """
    firmware, (ports, command) = library(folder, cxx, source), top_of("timed")
    codes, rng = random_codes(ports.model.inputs, 60), np.random.default_rng(0)
    results, failures, result = [], 0, ctypes.create_string_buffer(1)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as top:

        def on_wire(byte):
            """SPI sends the highest bit first, and the simulated UART the lowest."""
            return int(f"{byte:08b}"[::-1], 2) if spi else byte

        @ctypes.CFUNCTYPE(ctypes.c_uint8, ctypes.c_void_p, ctypes.c_uint8)
        def transfer(_, byte):
            top.stdin.write(bytes([on_wire(byte) ^ 16 * (rng.random() < noise)]))
            return on_wire(top.stdout.read(1)[0] ^ 16 * (rng.random() < noise))

        firmware.open_link(transfer, spi)
        noise = 0
        assert firmware.is_ours()
        noise = 0.01
        for sample in ports.inputs.pack(codes):
            while (status := firmware.exchange(sample.tobytes(), result)) < 0:
                failures += 1
                assert failures < 60
            results += list(result.raw) * status
    assert results == words.to_ints(ports.outputs.pack(evaluate(ports.graph, codes)[1::2]))
    assert failures > 0


def run_bench(folder, sources, top):
    icarus.compile_design(folder, sources, top)
    return icarus.run(folder, seconds=60)


@pytest.mark.parametrize("name", ["parallel", "timed"])
def test_the_verilog_bench_passes_alone_and_fails_on_another_core(copy_of, name):
    folder = copy_of(name)
    assert "PASS: " in run_bench(folder, ["lnn_core_tb.v", CORE], "lnn_core_tb").stdout
    other = layout(model_of(Folder(folder).model.written.replace(" > ", " < ")))
    (folder / "other_tb.v").write_text(
        integration.files(other, "lnn_core", 9, 1, 10)["lnn_core_tb.v"]
    )
    done = run_bench(folder, ["other_tb.v", CORE], "lnn_core_tb")
    assert done.returncode != 0
    assert "FAIL: result" in done.stdout


def test_two_cores_with_different_names_share_a_design(generated, tmp_path, cxx):
    first, second = generated("parallel"), generated("folded")
    benches = [
        (folder / "lnn_core_tb.v").read_text().replace("$finish;", "") for folder in (first, second)
    ]
    both = """module both; lnn_core_tb a(); other_tb b();
        initial begin
            wait (a.sent == a.SAMPLES && a.waited > a.PATIENCE);
            wait (b.sent == b.SAMPLES && b.waited > b.PATIENCE) $finish;
        end
    endmodule"""
    (tmp_path / "both.v").write_text("\n".join([*benches, both]))
    done = run_bench(tmp_path, ["both.v", str(first / CORE), str(second / CORE)], "both")
    assert (done.returncode, done.stdout.count("PASS: ")) == (0, 2)
    (tmp_path / "lnn_core.h").write_text((first / "lnn_core.h").read_text())
    source = (
        f'#include "{second}/lnn_core.h"\nint same(void) {{ return OTHER_HASH == LNN_CORE_HASH; }}'
    )
    assert library(tmp_path, cxx, source).same()


def lint(folder, source):
    # Linting needs none of the compilers that Verilator's package asks for.
    compilers = "gcc", "gxx", "binutils", "sysroot", "kernel", "python", "libgcc-d", "libstdcxx-d"
    verilator = conda.program("verilator", "verilator >=5.036", without=compilers)
    path = {"PATH": f"{verilator.parent}{os.pathsep}{os.environ['PATH']}"}
    done = capture([verilator, "--lint-only", "-Wall", source, CORE], folder, os.environ | path)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("name", ["parallel", "folded", "timed", "awkward"])
def test_verilator_lints_the_core_and_its_example(generated, awkward, name):
    lint(awkward if name == "awkward" else generated(name), "lnn_core_example.v")


def test_the_fusesoc_core_names_files_that_exist(generated):
    folder = generated("folded")
    header, text = (folder / "lnn_core.core").read_text().split("\n", 1)
    core = yaml.safe_load(text)
    assert (header, core["targets"]["default"]["toplevel"]) == ("CAPI=2:", "other")
    assert all(
        (folder / f).is_file() for group in core["filesets"].values() for f in group["files"]
    )
