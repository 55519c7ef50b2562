"""The steps of `lnn-hw check` that talk to a board with a sensor. `findings` puts them in words."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import ceil

import numpy as np
from numpy.typing import NDArray

from lnn_hw.hdl.links.bursts import CLIPPER_CYCLES
from lnn_hw.hdl.links.link import LINK_CYCLES, CorePace
from lnn_hw.hdl.links.sensors import SensorLink
from lnn_hw.host import reports
from lnn_hw.host.listener import Listener, SensorLine
from lnn_hw.host.reports import Detail, Report

# A slow sensor is watched for `WATCHED_PERIODS`, but for no more than `LONGEST_WATCH` seconds.
WATCHED_PERIODS, LONGEST_WATCH = 12, 20


@dataclass
class Watch:
    """What a board has reported since its sensors were last set up.

    Attributes:
        pieces: The pieces of the sensors' identity registers, in the order in which they came.
        samples: Each good report, with the time at which it came.
        faults: The detail of each fault that came after the first good report.
        last: The detail of the latest fault.
        damaged: The number of damaged reports after the first good one.
    """

    pieces: list[int] = field(default_factory=list)
    samples: list[tuple[float, Report]] = field(default_factory=list)
    faults: list[Detail] = field(default_factory=list)
    last: Detail | None = None
    damaged: int = 0


class Checkup:
    """A session of `lnn-hw check` with a board that reads a sensor."""

    def __init__(self, line: SensorLine, link: SensorLink, pace: CorePace) -> None:
        assert link.reports
        self.line, self.link, self.pace, self.layout = line, link, pace, link.reports
        self.listener, self._leftovers = Listener(line, link.reports), list[Report | None]()
        self.patience = line.start_seconds + min(4 / link.reader.rate, LONGEST_WATCH)

    def overhear(self) -> tuple[Report | None, int]:
        """Waits for a report. Returns it or None, and the number of other frames before it."""
        others = 0
        for report in self.listener.during(self.patience):
            if report:
                return report, others
            others += 1
        return None, others

    @contextmanager
    def testing(self) -> Iterator[Detail | None]:
        """Disconnects the core from its sensor meanwhile. Yields the board's answer, if any."""
        # Each key asks for a report, and the line may be busy with another for the first few.
        keys = bytes([reports.KEY]) * (reports.KEY_BYTES + 3 * self.layout.size)
        try:
            answers = (
                self.layout.detail(report)
                for report in self._after(keys)
                if report and report.fault
            )
            yield next((detail for detail in answers if detail.testing), None)
        finally:
            self._leftovers = self.listener.tell(self._idle(self.layout.size) + reports.END_OF_TEST)

    def results(self, counts: NDArray, ended: bool, due: Sequence[int]) -> list[int]:
        """Sends unsigned counts, and returns the core's results. The rows `due` should have one."""
        link, byte_cycles = self.link, 10 * self.link.bit_cycles
        lead = link.converter.cycles + CLIPPER_CYCLES + LINK_CYCLES
        pause = ceil((lead + self.pace.live_interval) / byte_cycles)
        wait = ceil((lead + self.pace.span) / byte_cycles) + self.layout.size + 1
        script = [reports.command(reports.RESTART), self._idle(2 * self.layout.size)]
        for row, sample in enumerate(counts.tolist()):
            flags = [reports.LAST] if ended and row == len(counts) - 1 else []
            script += [
                reports.loading(self._raw(sample), link.reader.raw_bits),
                reports.command(reports.OFFER, *flags),
                reports.command(*flags) * (wait if row in due else pause),
            ]
        # The report of one more restart tells that all before it have come.
        script += [reports.command(*flags) * wait, reports.command(reports.RESTART)]
        list(self.listener.during(self.line.watch_seconds / 16))
        result_words, restarts = [], 0
        for report in self._after(b"".join(script)):
            if report and report.fresh:
                result_words.append(report.result)
            elif report and (restarts := restarts + 1) == 2:
                break
        return result_words

    def watch(self) -> Watch:
        """Records the board's reports, from a fresh set-up of its sensors.

        The end of a test starts that set-up. A build that takes no tests is asked for one, if its
        sensors have an identity to read.
        """
        heard, self._leftovers = self._leftovers, []
        # Until the new start shows, reports are those that were still on their way.
        has_started = self.link.takes_tests or not self.link.reader.identities
        if not has_started:
            heard = self.listener.tell(reports.command(reports.RESTART))
        watch, deadline = Watch(), self.line.now() + self.patience
        seconds = max(self.line.watch_seconds, WATCHED_PERIODS / self.link.reader.rate)
        starting: list[Report] = []
        while self.line.now() < deadline:
            for report in heard:
                if report is None:
                    if watch.samples:
                        watch.damaged += 1
                elif not report.fault and has_started:
                    if not watch.samples:
                        deadline = self.line.now() + min(seconds, LONGEST_WATCH)
                    watch.samples.append((self.line.now(), report))
                elif report.fault and not (detail := self.layout.detail(report)).testing:
                    has_started, watch.last = True, detail
                    if watch.samples:
                        watch.faults.append(detail)
                    elif detail.identifying:
                        starting.append(report)
            heard = self.listener.hear()
        watch.pieces = self._identity_pieces(starting)
        return watch

    def rate(self, watch: Watch) -> float | None:
        """Returns the samples a second by the host's clock, or None if too few came in a row."""
        if watch.faults or len(watch.samples) < 4:
            return None
        times, seen = zip(*watch.samples, strict=True)
        numbers = np.cumsum([0, *map(self.layout.between, seen, seen[1:])])
        # Reports come in batches, and only the last of each has just arrived.
        latest = dict(zip(times, numbers.tolist(), strict=True))
        if len(latest) <= 2:
            return None
        return float(np.polyfit(np.array([*latest]) - times[0], [*latest.values()], 1)[0])

    def _identity_pieces(self, notes: list[Report]) -> list[int]:
        """Returns the pieces of identity from the attempt at set-up that got furthest.

        Within one attempt, the reports' numbers have no gap.
        """
        runs: list[list[Report]] = [[]]
        for note in notes:
            if runs[-1] and self.layout.between(runs[-1][-1], note) != 1:
                runs.append([])
            runs[-1].append(note)
        return [self.layout.detail(note).identity for note in max(reversed(runs), key=len)]

    def _after(self, data: bytes) -> Iterator[Report | None]:
        yield from self.listener.tell(data)
        yield from self.listener.during(self.line.watch_seconds / 2)

    def _idle(self, count: int) -> bytes:
        return reports.command() * count

    def _raw(self, counts: Sequence[int]) -> int:
        """Packs a sample's unsigned counts into the bits that the sensor's reader would hold."""
        reader, raw = self.link.reader, 0
        for reading, places, count in zip(reader.readings, reader.places, counts, strict=True):
            count ^= reading.signed << reading.bits - 1
            raw |= sum((count >> k & 1) << place for k, place in enumerate(places))
        return raw
