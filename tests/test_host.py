"""The real serial driver, through a pseudo-terminal, against the simulated top level."""

import os
import random
import select
import subprocess
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from folders import ROOM, model_of
from strategies import random_codes

from lnn_hw import LnnError, predict, verify
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.host import frames, lines
from lnn_hw.host.driver import Driver
from lnn_hw.model.ports import layout

pytestmark = pytest.mark.slow


class Noise:
    """Loses, damages or adds to a share of the bytes."""

    def __init__(self, share):
        self.rng, self.share, self.faults = random.Random(0), share, 0

    def __call__(self, data):
        rng, passed = self.rng, bytearray()
        for byte in data:
            if rng.random() >= self.share:
                passed.append(byte)
                continue
            self.faults += 1
            other = rng.randrange(256)
            passed += bytes(rng.choice([[], [other], [byte ^ 1 << other % 8], [byte, other]]))
        return bytes(passed)


@contextmanager
def board(command, noise=bytes):
    """A serial device. Bytes pass through `noise` on their way to the board, and back."""
    far, near = os.openpty()
    done = threading.Event()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as top:
        onward = {far: top.stdin.fileno(), top.stdout.fileno(): far}

        def relay():
            while not done.is_set():
                for source in select.select(list(onward), [], [], 0.02)[0]:
                    os.write(onward[source], noise(os.read(source, 4096)))

        thread = threading.Thread(target=relay)
        thread.start()
        try:
            yield os.ttyname(near)
        finally:
            done.set()
            thread.join()
            os.close(near)
            os.close(far)


class NoisyLine:
    """Straight to the simulated board, which answers each byte, so no test waits for a timeout."""

    name = "the noisy line"

    def __init__(self, top, noise):
        self.top, self.noise = top, noise

    def exchange(self, data):
        self.top.stdin.write(sent := self.noise(data))
        self.top.stdin.flush()
        return self.noise(self.top.stdout.read(len(sent)))


@contextmanager
def noisy_line(command, noise):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as top:
        yield NoisyLine(top, noise)


def test_the_crc_is_the_published_crc_14_darc():
    # The catalogue's check value, for bytes sent lowest bit first, with the register reflected.
    message = int.from_bytes(b"123456789", "little") << 5  # leading zeros fill eleven slots
    assert frames.decode(frames.check_bytes(frames.crc(0, frames.encode(message, 11)))) == 0x082D


def test_ten_thousand_frames_with_faults_give_no_wrong_answer(top_of):
    ports, command = top_of("parallel")
    codes, noise = random_codes(ports.model.inputs, 10_000), Noise(0.01)
    with noisy_line(command, noise) as line:
        driver = Driver(line, ports, wait=1)
        results = driver.evaluate(codes)
    np.testing.assert_array_equal(results, evaluate(ports.graph, codes))
    assert noise.faults > 2500
    assert driver.retries > 2000


def test_a_model_with_state_takes_each_sample_once_despite_faults(top_of):
    ports, command = top_of("timed")
    codes, first = random_codes(ports.model.inputs, 300), np.arange(300) % 100 == 0
    with noisy_line(command, Noise(0.01)) as line:
        driver = Driver(line, ports, wait=1)
        results = np.concatenate(
            [driver.evaluate(codes[:51]), driver.evaluate(codes[51:], first[51:])]
        )
    np.testing.assert_array_equal(results[1::2], evaluate(ports.graph, codes, first)[1::2])
    assert driver.retries > 10


def test_a_board_that_was_reset_in_mid_stream_is_not_believed(top_of):
    ports, command = top_of("timed")
    with board(command) as device, lines.open_serial(device, 1_000_000, 5) as line:
        driver = Driver(line, ports, wait=1)
        driver.sent = 7
        with pytest.raises(LnnError, match="reset in mid-stream"):
            driver.evaluate(np.array([[1]]))


def test_the_driver_waits_longer_for_a_slower_core_than_it_expected(top_of):
    ports, command = top_of("folded")
    codes = random_codes(ports.model.inputs, 200)
    with board(command) as device, lines.open_serial(device, 1_000_000, 5) as line:
        results = Driver(line, ports, wait=0).evaluate(codes)
    np.testing.assert_array_equal(results, evaluate(ports.graph, codes))


def test_an_open_port_is_never_set_up_again(monkeypatch):
    """pyserial does so for any new timeout, which damages bytes in an FTDI bridge."""
    with board(["cat"]) as device, lines.open_serial(device, 1_000_000, 5) as line:
        monkeypatch.setattr(line.port, "_reconfigure_port", lambda: pytest.fail("set up again"))
        data = bytes(range(250)) * 20
        assert line.exchange(data) == data
        assert line.listen() == b""


def test_a_board_with_another_model_is_refused(top_of):
    ports, command = top_of("parallel")
    other = layout(model_of(ROOM.replace("900", "901")))
    with board(command) as device, lines.open_serial(device, 1_000_000, 5) as line:
        with pytest.raises(LnnError, match=f"another model .hash {ports.hash:08x}"):
            Driver(line, other)


@pytest.mark.parametrize(
    ("noise", "message"), [(lambda _: b"", "nothing answers"), (bytes, "not an lnn-hw design")]
)
def test_silence_and_a_loop_back_are_errors(noise, message):
    with board(["cat"], noise) as device, lines.open_serial(device, 1_000_000, 0.05) as line:
        with pytest.raises(LnnError, match=message):
            Driver(line, layout(model_of(ROOM)))


def test_a_port_that_is_not_there_is_an_error(generated, tmp_path):
    with pytest.raises(LnnError, match=r"ttyUSB9: cannot open the port \(No such file"):
        verify(generated("parallel"), port=str(tmp_path / "ttyUSB9"))


def test_predict_and_verify_use_the_board(top_of, generated, monkeypatch):
    monkeypatch.setattr(lines, "TIMEOUT", 5)
    ports, command = top_of("parallel")
    folder, rows = generated("parallel"), random_codes(ports.model.inputs, 100)
    with board(command) as device:
        assert predict(folder, rows, port=device).equals(predict(folder, rows))
        section = verify(folder, rows, port=device, vectors=100)
    assert (section["mismatches"], section["kinds"]["rows"]) == (0, 100)


def test_verify_fails_on_a_board_that_computes_otherwise(copy_of, cxx):
    folder = copy_of("timed")
    verilog = folder / "lnn_core.v"
    text = verilog.read_text().replace("module lnn_core(", "module right(")
    verilog.write_text(
        text + "module lnn_core(input clk, rst, s_axis_tvalid, m_axis_tready, output s_axis_tready,"
        " m_axis_tvalid, input [7:0] s_axis_tdata, output [7:0] m_axis_tdata);"
        " right core(.clk(clk), .rst(rst), .s_axis_tdata(~s_axis_tdata),"
        + ", ".join(f".{w}({w})" for w in ("s_axis_tvalid", "s_axis_tready", "m_axis_tdata"))
        + ", .m_axis_tvalid(m_axis_tvalid), .m_axis_tready(m_axis_tready)); endmodule"
    )
    with pytest.raises(LnnError, match="The board on sim differs"):
        verify(folder, port="sim", vectors=1)
