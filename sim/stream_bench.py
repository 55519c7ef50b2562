"""The cocotb bench: drives a core's ports, holds it to their rules, and records its results."""

import json
import random
from collections.abc import Iterator
from dataclasses import asdict
from itertools import repeat
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import First, Timer
from lnn_hw.sim.job import JOB, LAST, RECORDS, CoreTiming, Record, Stream

PERIOD = 10_000  # in steps of 1 ps


class Broken(Exception):
    """The error for a core that breaks a rule of its ports."""


@cocotb.test()
async def streams(dut: Any) -> None:
    job = json.loads(Path(JOB).read_bytes())
    Clock(dut.clk, PERIOD, impl="gpi").start(start_high=False)
    records = []
    try:
        for stream in job["streams"]:
            records.append(Record())
            await StreamRun(dut, CoreTiming(**job["timing"]), Stream(**stream), records[-1]).play()
    except Broken as error:
        records[-1].fault = str(error)
        await Timer(2 * PERIOD)  # so that the waveform shows what followed
        raise
    finally:
        Path(RECORDS).write_text(json.dumps([asdict(record) for record in records]))


def pauses(rng: random.Random, share: float, longest: int) -> Iterator[bool]:
    """Yields whether to hold back in each cycle. Most runs are short, and some outlast the core."""
    while True:
        length = rng.randint(1, 2 * longest if rng.random() < 0.1 else 3)
        yield from repeat(rng.random() < share, length)


def known(wire: Any) -> int:
    """Returns a wire's value, or raises `Broken` if a bit is X or Z."""
    bits = str(wire.value)
    try:
        return int(bits, 2)
    except ValueError:
        raise Broken(f"{wire._name} is {bits}, with bits that are X or Z") from None


class StreamRun:
    """The playing of one stream, from its reset to its last result."""

    def __init__(self, dut: Any, timing: CoreTiming, stream: Stream, record: Record) -> None:
        self.dut, self.timing, self.stream, self.record = dut, timing, stream, record
        self.rng = random.Random(stream.seed)
        self.watched = {name: dut._get(name) for name in stream.watch}
        self.last, self.tunable = dut._get(LAST), dut._get("tune_valid") is not None
        self.offering = self.asking = self.taking = False
        self.stalled_result: int | None = None
        self.owed = self.cycle = self.last_sign_of_life = 0

    async def play(self) -> None:
        dut, stream, record = self.dut, self.stream, self.record
        edge = dut.clk.rising_edge
        dut.rst.value, dut.s_axis_tvalid.value, dut.m_axis_tready.value = 1, 0, 0
        if self.tunable:
            self.ask(0, None, valid=False)
        self.scramble()
        await edge
        dut.rst.value = 0
        start = get_sim_time()
        gaps, stalls = (pauses(self.rng, p, self.timing.span) for p in (stream.gaps, stream.stalls))
        smooth = not (stream.gaps or stream.stalls or stream.cut or stream.watch)
        while self.cycle != stream.cut:
            self.drive(next(gaps), next(stalls))
            await edge
            self.cycle = int(get_sim_time() - start) // PERIOD
            moved = self.observe()
            done = len(record.accepted) + len(record.answers)
            finished = done == len(stream.words) + len(stream.requests) and not self.owed
            if finished and self.cycle > self.last_sign_of_life + self.timing.span + 2:
                return
            if smooth and not (moved or self.asking):
                # A folded core works for many cycles, and Python need not wake for them.
                changes = dut.s_axis_tready.value_change, dut.m_axis_tvalid.value_change
                await First(*changes, Timer(self.timing.span * PERIOD + 1))

    def put(self, word: int) -> None:
        last, self.dut.s_axis_tdata.value = divmod(word, 1 << len(self.dut.s_axis_tdata))
        if self.last is not None:
            self.last.value = last

    def scramble(self) -> None:
        """Puts random bits on the sample port, which the core must ignore while it is not valid."""
        self.put(self.rng.getrandbits(len(self.dut.s_axis_tdata) + 1))

    def ask(self, address: int, value: int | None, valid: bool = True) -> None:
        dut = self.dut
        dut.tune_valid.value = self.asking = valid
        dut.tune_write.value, dut.tune_data.value = value is not None, value or 0
        if dut._get("tune_address") is not None:
            dut.tune_address.value = address

    def drive(self, gap: bool, stall: bool) -> None:
        sent, asked = len(self.record.accepted), len(self.record.answers)
        if not (self.offering or self.asking):
            requests = self.stream.requests[asked : asked + 1]
            if requests and requests[0][0] == sent:
                self.ask(*requests[0][1:])
            self.offering = not (gap or self.asking) and sent < len(self.stream.words)
            self.dut.s_axis_tvalid.value = self.offering
            if self.offering:
                self.put(self.stream.words[sent])
            else:
                self.scramble()
            if (self.offering or self.asking) and not self.owed:
                self.last_sign_of_life = self.cycle
        if self.taking == stall:
            self.dut.m_axis_tready.value = self.taking = not stall

    def observe(self) -> bool:
        """Reads the ports as the clock edge finds them. Returns whether anything happened."""
        dut, record = self.dut, self.record
        for name, wire in self.watched.items():
            if wire is not None:
                changes = record.changes.setdefault(name, [])
                if not changes or changes[-1][1] != str(wire.value):
                    changes.append((self.cycle, str(wire.value)))
        answered = self.asking and bool(known(dut.tune_ready))
        if answered:
            refused = known(dut.tune_refused)
            record.answers.append((0 if refused else known(dut.tune_value), refused))
            self.ask(0, None, valid=False)
        accepted = bool(known(dut.s_axis_tready)) and self.offering
        if accepted:
            self.owed += self.stream.due[len(record.accepted)]
            record.accepted.append(self.cycle)
            self.offering = False
        result = known(dut.m_axis_tdata) if known(dut.m_axis_tvalid) else None
        if self.stalled_result not in (None, result):
            raise Broken("a result changed or vanished while it waited for m_axis_tready")
        if result is not None and not self.owed:
            raise Broken("a result came that belongs to no sample since the reset")
        self.stalled_result = None if self.taking else result
        if result is not None and self.taking:
            self.owed -= 1
            record.results.append(result)
            record.delivered.append(self.cycle)
        if accepted or answered or result is not None:
            self.last_sign_of_life = self.cycle
            return True
        waited = self.cycle - self.last_sign_of_life
        if (self.offering or self.asking or self.owed) and waited > self.timing.patience:
            ready = "tune_ready" if self.asking else "s_axis_tready"
            wire = "m_axis_tvalid" if self.owed else ready
            raise Broken(f"the core hangs: {wire} stayed low for {waited} cycles")
        return False
