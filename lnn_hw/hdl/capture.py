"""A pipeline that watches every sample, in front of a folded engine that works on each event."""

from collections.abc import Sequence
from dataclasses import replace

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring

from lnn_hw.graph.capture import Capture, Track
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.tapes import Tape
from lnn_hw.hdl.core import Core, Resources, Target
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.memories import scratch
from lnn_hw.hdl.parallel import ParallelCore
from lnn_hw.hdl.units import pick, register
from lnn_hw.words import positions

# The cycles that an event takes beside the engine's own and those of the queue.
HANDOVER_CYCLES = 4


class CaptureCore(Core):
    """A core in which a pipeline watches every sample, and a folded engine works on each event.

    The pipeline, or `front`, runs the trigger and the filters, and writes the signals that windows
    read to several banks of block RAM at once. An event freezes one bank, and waits in a queue with
    the front's values on its sample. The engine scans that bank, which then fills again.

    The graph's pacing tells how soon a bank can be needed again. So the engine may keep one for
    `allowance` samples, and the front is stopped if it takes longer. That happens only if samples
    come sooner than `interval`, or results are not taken.
    """

    steady = False
    lead = 1
    inner: FoldedCore

    def __init__(
        self,
        graph: Graph,
        parts: Capture,
        output_widths: Sequence[int],
        target: Target,
        lanes: int,
    ) -> None:
        super().__init__(graph, output_widths)
        assert graph.pacing and target.cycles
        spacing, burst = graph.pacing.spacing, graph.pacing.burst
        self.parts, self.target, self.probes, self._queue_length = parts, target, {}, burst
        widths = [max(parts.front.nodes[x].range.hi.bit_length(), 1) for x in parts.front.outputs]
        self.front = ParallelCore(parts.front, widths, target)
        handover = burst + HANDOVER_CYCLES
        for_each_event = replace(target, cycles=max((spacing - 1) * target.cycles - handover, 1))
        self.inner = FoldedCore(parts.back, output_widths, for_each_event, lanes)
        self.event_cycles = cycles = self.inner.interval + handover
        history = max((track.history for track in parts.tracks), default=0)

        def banks(interval: int) -> int:
            """The banks for the events that can wait, and for the time to scan and refill one."""
            return burst - 1 + -(-(_samples_in(cycles, interval) + history) // spacing)

        self.interval = max(self.front.interval, -(-cycles // max(spacing - 1, 1)))
        if target.cycles > self.interval and banks(self.interval) > banks(target.cycles):
            self.interval = target.cycles
        self.banks, self.allowance = banks(self.interval), _samples_in(cycles, self.interval)
        self.latency = self.front.latency + burst * cycles

        cells = burst * (sum(parts.back.inputs) + 2)
        if parts.tracks:
            cells += self.allowance.bit_length() + 6 * self.banks + 8
            cells += sum(self.banks * track.tape.bounds.width * 2 // 3 for track in parts.tracks)
        rams = sum(target.blocks(t.tape.samples, t.tape.bounds.width) for t in parts.tracks)
        self.estimate = self.front.estimate + self.inner.estimate
        self.estimate += Resources(cells, self.banks * rams)

    @property
    def response(self) -> int:
        return self.interval + self.front.latency + self.event_cycles

    def elaborate(self, platform: object) -> Module:
        # Neither core is a submodule, so that their named signals stay at the top.
        front, engine = self.front, self.inner
        m = front.elaborate(platform)
        engine.build(m)
        wiring.connect(m, wiring.flipped(self.samples), front.samples)
        wiring.connect(m, engine.results, wiring.flipped(self.results))
        if self.tunables:
            wiring.connect(m, wiring.flipped(self.tuning), front.tuning)

        fields = zip(positions(front.output_widths), front.output_widths, strict=True)
        outputs = [front.results.payload[start : start + width] for start, width in fields]
        moves, event = Signal(name="sample_moves"), Signal(name="event_found")
        m.d.comb += [
            moves.eq(front.results.valid & front.results.ready),
            event.eq(moves & outputs[0]),
        ]
        widths = self.parts.back.inputs
        event_values = Cat(
            _resized(outputs[k], w) for k, w in zip(self.parts.held, widths, strict=False)
        )
        has_room = self._queue(m, event, event_values)
        overdue = self._banks(m, moves, event, outputs) if self.parts.tracks else C(0, 1)
        m.d.comb += front.results.ready.eq((has_room | ~outputs[0]) & ~overdue)
        return m

    def _queue(self, m: Module, event: Value, event_values: Value) -> Value:
        """Queues events in a chain of registers before the engine. Returns whether it has room."""
        engine = self.inner
        filled = [Signal(name=f"event_waits{k}") for k in range(self._queue_length)]
        takes: list[Value] = [engine.samples.ready]
        for place in reversed(filled):
            takes.insert(0, takes[0] | ~place)
        for k, (before, place) in enumerate(zip([event, *filled], filled, strict=False)):
            m.d.sync += place.eq(Mux(takes[k], before, place))
            if len(event_values):
                event_values = register(m, event_values, f"event_values{k}", takes[k])
        m.d.comb += [engine.samples.valid.eq(filled[-1]), engine.samples.payload.eq(event_values)]
        return takes[0]

    def _banks(self, m: Module, moves: Value, event: Value, outputs: list[Value]) -> Value:
        """Writes, freezes and reads the banks. Returns whether the engine has used up its time."""
        engine = self.inner
        frozen = Signal(self.banks, name="frozen")
        following, scanned = (Signal(self.banks, name=n, init=1) for n in ("to_freeze", "scanned"))
        working, done = Signal(name="engine_works"), Signal(name="event_done")
        m.d.comb += done.eq(working & engine.idle)
        m.d.sync += [
            working.eq(engine.samples.ready | working & ~done),
            frozen.eq(frozen & ~Mux(done, scanned, 0) | Mux(event, following, 0)),
            following.eq(Mux(event, following.rotate_left(1), following)),
            scanned.eq(Mux(done, scanned.rotate_left(1), scanned)),
        ]
        words = {}
        for track in self.parts.tracks:
            banks = [
                self._bank(m, track, number, outputs, moves & ~frozen[number])
                for number in range(self.banks)
            ]
            words[track.tape] = banks[0]
            for chosen, word in zip(scanned[1:], banks[1:], strict=True):
                words[track.tape] = Mux(chosen, word, words[track.tape])
        m.d.comb += engine.captured_word.eq(self._addressed(m, words))

        kept = Signal(range(self.allowance + 1), name="samples_kept")
        m.d.sync += kept.eq(Mux(done | ~frozen.any(), 0, kept + moves))
        # It counts up from 0, so it is complete when the allowance's bits are first all set.
        return kept & self.allowance == self.allowance

    def _bank(
        self, m: Module, track: Track, number: int, outputs: list[Value], writes: Value
    ) -> Value:
        """Adds one bank of one signal. Returns the word that the engine asked for a cycle ago."""
        tape, engine = track.tape, self.inner
        name, bits = f"capture{tape.number}_bank{number}", (tape.samples - 1).bit_length()
        memory = scratch(m, name, tape.samples, tape.bounds.width, self.target)
        write, read = memory.write_port(), memory.read_port()
        m.d.comb += [
            write.addr.eq(outputs[track.age][:bits]),
            write.data.eq(outputs[track.value]),
            write.en.eq(writes),
            read.addr.eq(engine.captured_address[:bits]),
            read.en.eq(engine.reads_captured),
        ]
        return read.data

    def _addressed(self, m: Module, words: dict[Tape, Value]) -> Value:
        """Chooses, from a word of each tape, that of the tape which the engine addressed."""
        storage, address = self.inner.plan.storage, self.inner.captured_address
        if len(words) == 1:
            return next(iter(words.values()))
        # Each tape has twice its length in addresses, and they follow each other.
        tapes = sorted(words, key=storage.bases.__getitem__)
        bits = min(tape.samples for tape in tapes).bit_length()
        choices = [words[tape] for tape in tapes for _ in range(2 * tape.samples >> bits)]
        return pick(register(m, address[bits:], "scanned_tape"), choices)


def _samples_in(cycles: int, interval: int) -> int:
    return -(-cycles // interval) + 1


def _resized(value: Value, width: int) -> Value:
    return Cat(value, C(0, width))[:width]
