"""Runs cases on the bulk bench, 512 streams at a time. Unlike cocotb, it knows no X or Z."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.sim import bulk_bench, circuit
from lnn_hw.sim.bitsliced import COPIES, power_up
from lnn_hw.sim.bulk_bench import SAMPLE, Script, Transfers
from lnn_hw.sim.job import LAST, CoreTiming
from lnn_hw.tools import gates
from lnn_hw.verification import bursts
from lnn_hw.verification.cases import (
    CLIPS,
    CODES,
    DURATIONS,
    EVENTS,
    Case,
    Outcome,
    in_cycles,
    inexact,
)
from lnn_hw.verification.subject import Streams, Subject, Words
from lnn_hw.words import to_limbs

Advance = Callable[[int], None]
# For a model with no memory, each copy gets up to `LONGEST` samples in a round. Up to `ROUGH` of
# the first ones meet gaps and stalls.
LONGEST, ROUGH = 4096, 64
# The cycles to spend on timing a core that is mostly far quicker than its stated interval.
TIMED_CYCLES = 50_000
# Clips are played in real time if one takes no more cycles than this.
LONGEST_CLIP_CYCLES = 2_000_000


def load(folder: Path, commands: Sequence[str], top: str) -> circuit.SimulatedDesign:
    """Runs Yosys commands that read a design, and returns its module `top` for simulation."""
    return circuit.read(gates.flatten(folder, commands, top))


class _DueResults(NamedTuple):
    """The results that are due: each one's copy, its sample, and its number within that copy."""

    copy: NDArray
    sample: NDArray
    number: NDArray


def _round_of(case: Case) -> tuple[int, bool]:
    """Returns a key that is equal for cases which can run side by side.

    They must have one length. Those that are also played in real time run apart from the others.
    """
    return case.length, case.kind in (EVENTS, CLIPS)


@dataclass(frozen=True)
class Bulk:
    """The bulk bench for one design, which compares its results and timing with the reference."""

    design: circuit.SimulatedDesign
    subject: Subject
    timing: CoreTiming

    def run(self, cases: Sequence[Case], advance: Advance = lambda _: None) -> list[Outcome]:
        """Returns an outcome for each case, but stops after a fault in the timing or the ports.

        `advance` is called with the number of samples that have been played since its last call.
        """
        outcomes: list[Outcome] = []
        for key in dict.fromkeys(map(_round_of, cases)):
            alike = [case for case in cases if _round_of(case) == key]
            kinds = {case.kind for case in alike}
            streams = np.concatenate([case.streams for case in alike])
            rounds = list(self._rounds(streams, kinds, advance))
            rows, results, expected = (np.concatenate([p[k] for p in rounds]) for k in range(3))
            fault, start = rounds[-1][3], 0
            for case in alike:
                in_case = np.flatnonzero((start <= rows) & (rows < start + case.samples))
                in_case = in_case[np.argsort(rows[in_case])]
                outcomes.append(
                    Outcome(case, rows[in_case] - start, results[in_case], expected[in_case], fault)
                )
                fault, start = "", start + case.samples
            if rounds[-1][3]:
                break
        return outcomes

    def _rounds(
        self, streams: Streams, kinds: set[str], advance: Advance
    ) -> Iterator[tuple[NDArray, Words, Words, str]]:
        """Yields each round's due samples, results, expected results and fault."""
        remembers = self.subject.remembers
        size = min(COPIES, max(CODES // streams[0].size, 1)) if remembers else COPIES * LONGEST
        for start in range(0, len(streams), size):
            part = batch = streams[start : start + size]
            if not remembers:
                # The copies take the samples in turn, and the last step is filled up.
                steps = -(-len(part) // COPIES)
                batch = np.resize(part, (steps, COPIES, part.shape[2])).swapaxes(0, 1).copy()
            rows, results, expected, fault = self._judge(batch, kinds, advance)
            if not remembers:
                rows = rows % batch.shape[1] * COPIES + rows // batch.shape[1]
            yield rows + start * streams.shape[1], results, expected, fault
            if fault:
                return

    def _judge(
        self, streams: Streams, kinds: set[str], advance: Advance
    ) -> tuple[NDArray, Words, Words, str]:
        """Plays one round, and returns its due samples, results, expected results and fault.

        Some `kinds` of stream are played again after a reset, and must give the same results.
        """
        subject, size = self.subject, self.subject.ports.outputs.size
        rows, expected = subject.expect(streams)
        ports = "s_axis_tdata", "m_axis_tdata", LAST, "tune_valid"
        widths = subject.ports.inputs.width, 8 * size, subject.framed, bool(subject.tunables)
        if tuple(len(self.design.ports.get(name, ())) for name in ports) != widths:
            return rows[:0], expected[:0], expected[:0], "the ports are not as ports.json says"
        copies, length, _ = streams.shape
        copy, sample = np.divmod(rows, length)
        due_counts = np.bincount(copy, minlength=copies)
        number = np.arange(len(rows)) - (due_counts.cumsum() - due_counts)[copy]
        script, steps, calm = self.script(streams)

        def report(done: int) -> None:
            advance(done * copies * length // len(script.addresses))

        state = power_up(self.design.circuit)
        transfers = bulk_bench.play(
            self.design, self.timing, script, due_counts.max(), report, state
        )
        came = number < transfers.counts[copy]
        results = transfers.results[number[came], copy[came]].view(np.uint8)[:, :size]
        if (transfers.counts > due_counts).any():
            fault = "a result came that belongs to no sample since the reset"
        elif (transfers.accepted < 0).any() or not came.all():
            fault = "the core hangs, or drops a result"
        else:
            fault = self._late(streams, transfers, steps, calm, _DueResults(copy, sample, number))
        # Only a core that works on several samples at once can fall behind in a burst.
        has_bursts = EVENTS in kinds and self.timing.latency > self.timing.interval
        clips = self.timing.clips if CLIPS in kinds else ()
        clips = clips if clips and clips[2] <= LONGEST_CLIP_CYCLES else ()
        if fault or not (has_bursts or clips or DURATIONS in kinds):
            return rows[came], results, expected[came], fault

        if clips:
            script, steps, calm = self.script(streams, calm=0)
            samples, interval, cycles = clips
            script.spacing[steps[1:]] = interval
            script.spacing[steps[samples]] = cycles - (samples - 1) * interval
        elif has_bursts:
            script, steps, calm = self.script(streams, calm=0)
        replayed = bulk_bench.play(
            self.design, self.timing, script, due_counts.max(), lambda _: None, state
        )
        if (replayed.counts != transfers.counts).any() or (
            replayed.results != transfers.results
        ).any():
            fault = "the same samples gave other results after a reset, which left some state"
            if has_bursts or clips:
                fault = "the same samples gave other results when they came in real time"
        elif clips:
            fault = self._late_clips(replayed, steps)
        elif has_bursts:
            fault = self._late(streams, replayed, steps, calm, _DueResults(copy, sample, number))
        return rows[came], results, expected[came], fault

    def script(self, streams: Streams, calm: int | None = None) -> tuple[Script, NDArray, int]:
        """Returns the script, the step of each sample, and the first sample at full pace.

        The samples before that one, whose number is `calm`, meet gaps and stalls. For a core that
        is not steady, full pace is its stated interval.
        """
        subject, stated, rng = self.subject, self.timing, np.random.default_rng(0)
        copies, length, _ = streams.shape
        limbs = to_limbs(subject.words(streams)).reshape(copies, length, -1).swapaxes(0, 1)
        before, tunable = np.nonzero(subject.writes(streams))
        values = np.zeros((len(before), *limbs.shape[1:]), np.uint64)
        values[..., 0] = streams[:, before, subject.inputs + tunable].T
        addresses = np.insert(np.full(length, SAMPLE), before, tunable)
        steps, count = np.flatnonzero(addresses == SAMPLE), len(addresses)
        sparse = subject.graph.stride != 1
        if calm is None:
            quarters = 3 if sparse else 2
            calm = length * quarters // 4 if subject.remembers else min(length // 4, ROUGH)
            if stated.interval > 2 * stated.pace:
                calm = max(calm, length - max(TIMED_CYCLES // stated.interval, 16))

        def pauses(share: float, brief: int, long: float) -> NDArray:
            most = np.where(rng.random(count) < long, 2 * stated.span, brief)
            chosen = (rng.random(count) < share) & (np.arange(count) < steps[calm])
            return ((most + 1) ** rng.random(count)).astype(np.int64) * chosen

        idle = pauses(0.25, min(stated.interval, 2 * stated.pace) + 2, min(0.1, 16 / (calm + 1)))
        stall = pauses(1, 3, 0.5) if sparse else pauses(0.5, 3, 0.1)
        idle[steps[calm]] = stated.patience
        spacing = (np.arange(count) > steps[calm]) * (0 if stated.steady else stated.interval)
        sent = np.ascontiguousarray(np.insert(limbs, before, values, axis=0))
        return Script(sent, addresses, idle, spacing, stall), steps, calm

    def _late(
        self,
        streams: Streams,
        transfers: Transfers,
        steps: NDArray,
        calm: int,
        due_results: _DueResults,
    ) -> str:
        """Describes a miss of the stated timing from the sample `calm` on, or returns ""."""
        stated, timed = self.timing, due_results.sample >= calm
        accepted, offered = transfers.accepted[steps[calm:]], transfers.offered[steps[calm:]]
        promised = np.ones(accepted.shape[1], bool)
        if stated.pacing:
            # The promise is not for clips that end too soon after each other.
            promised = bursts.keep_to(self.subject, streams, calm, *stated.pacing)
        timed &= promised[due_results.copy]
        copy, sample = due_results.copy[timed], due_results.sample[timed] - calm
        delivered = transfers.delivered[due_results.number[timed], copy]
        if stated.steady:
            due, uninterrupted = np.zeros(accepted.shape, bool), np.diff(steps[calm:]) == 1
            due[sample, copy] = True
            intervals = np.diff(accepted, axis=0)[uninterrupted]
            return inexact(
                stated, delivered - accepted[sample, copy], intervals, due[:-1][uninterrupted]
            )
        if (wait := (accepted[:, promised] - offered[:, None]).max(initial=0)) > stated.lead:
            return f"a sample waited {in_cycles(wait)}, and the stated most is {stated.lead}"
        if (wait := (delivered - offered[sample]).max(initial=0) - stated.lead) > stated.latency:
            return f"the latency is {in_cycles(wait)}, and the stated most is {stated.latency}"
        return ""

    def _late_clips(self, transfers: Transfers, steps: NDArray) -> str:
        """Checks the timing of two clips of the greatest length, which came as soon as they may."""
        samples, _, cycles = self.timing.clips
        offered = transfers.offered[steps]
        if wait := (transfers.accepted[steps] - offered[:, None]).max():
            waited = in_cycles(wait)
            return f"a sample of a clip waited {waited}, though the queue must take it at once"
        if (took := (transfers.delivered - offered[::samples, None]).max()) > cycles:
            return f"a clip took {took} cycles, and the stated most is {cycles}"
        return ""
