"""The check from pins to pins for a fast converter, which also times the decision pin."""

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lnn_hw import words
from lnn_hw.hdl.links.sensors import LEARN, SensorLink
from lnn_hw.hdl.links.top import Top
from lnn_hw.sensors.emulated_converters import EmulatedConverter
from lnn_hw.sensors.emulation import NEVER
from lnn_hw.verification.pin_streams import HEAD, PinRun
from lnn_hw.verification.rig import (
    Rig,
    compare_pins,
    expected_results,
    feed_core,
    nearest_counts,
    wrong,
)
from lnn_hw.verification.subject import Streams, Subject

if TYPE_CHECKING:
    from lnn_hw.sim.chip import Chip

# A stream is followed by enough samples for this many more cycles than its last result may take.
SPARE_CYCLES = 4


def as_converted(link: SensorLink, subject: Subject, streams: Streams) -> Streams:
    """Returns the nearest streams that the converter can deliver to the core.

    With a trigger, each stream becomes one clip that fires it.
    """
    sensed = streams.astype(np.int64)
    if trigger := link.trigger:
        short = max(trigger.samples - sensed.shape[1], 0)
        sensed = np.pad(sensed[:, : trigger.samples], [(0, 0), (0, short), (0, 0)], "edge")
        quiet, loud = (np.maximum, np.minimum) if trigger.falling else (np.minimum, np.maximum)
        column, (calm, firing) = sensed[..., trigger.channel], _around_level(link)
        column[:, : trigger.before] = quiet(column[:, : trigger.before], calm)
        column[:, trigger.before] = loud(column[:, trigger.before], firing)
    columns = [link.inputs.index(reading.input) for reading in link.plan.readings]
    sensed[..., columns] = nearest_counts(link, sensed)[1]
    if link.learn_at is not None:
        sensed[..., link.learn_at] = sensed[:, :1, link.learn_at]
    if subject.framed:
        sensed[..., -1] = 0
        sensed[:, -1, -1] = bool(trigger)
    return sensed


def _around_level(link: SensorLink) -> tuple[int, int]:
    """Returns a code that does not fire the trigger, and one that does.

    Both are far enough from its level to stay on their side when they are rounded to a count.
    """
    trigger = link.trigger
    assert trigger
    field = link.inputs[trigger.channel]
    gain = next(reading.gain for reading in link.plan.readings if reading.input == field)
    slack, direction = 0 if gain <= 1 else int(gain) + 1, -1 if trigger.falling else 1
    return trigger.level - direction * slack, trigger.level + direction * (1 + slack)


class Player:
    """A player of streams through a top level's emulated converter. Each starts at power-up."""

    def __init__(self, chip: "Chip", top: Top) -> None:
        assert isinstance(top.link, SensorLink)
        self.chip, self.top, self.link = chip, top, top.link
        self.decision = top.link.delay_report(top.pace).get("decision")
        self.has_heard = False

    @cached_property
    def origin(self) -> int:
        """The number of the converter's first sample that reaches the core."""
        self.chip.power_up()
        rig = Rig(self.chip, self.top, lambda _: [0] * len(self.link.plan.readings))
        rig.start()
        assert isinstance(rig.parts, EmulatedConverter)
        sampled = self.chip.cycles - self.link.arrival_cycles
        if sampled not in rig.parts.times:
            raise wrong("a sample does not take the time that is stated")
        return rig.parts.times.index(sampled)

    def __call__(self, stream: NDArray, direct: int) -> PinRun:
        link, codes = self.link, stream[:, : len(self.link.inputs)]
        learning = link.learn_at is not None and bool(codes[0, link.learn_at])
        if trigger := link.trigger:
            # The trigger counts the samples of a clip, so all of them must pass it.
            rest = codes[:1].copy()
            rest[0, trigger.channel] = _around_level(link)[0]
            short = max(trigger.samples - len(codes), 0)
            codes, direct = np.concatenate([rest, codes, codes[-1:].repeat(short, axis=0), rest]), 0
        counts = nearest_counts(link, np.delete(codes, slice(HEAD, HEAD + direct), axis=0))[0]
        return self.play_counts(counts, learning, codes[HEAD : HEAD + direct])

    def play_counts(
        self, counts: NDArray, learning: bool = False, direct: NDArray | None = None
    ) -> PinRun:
        """Plays samples through the converter, and checks the pins and the reports.

        Each row of `counts` holds the unsigned counts of one sample. The converter then stays at
        the last row. The input codes in `direct` go straight into the core once it has had `HEAD`
        samples.
        """
        chip, top, link, origin, rows = self.chip, self.top, self.link, self.origin, counts.tolist()
        skipped = 0 if direct is None else len(direct)
        chip.power_up()
        rig = Rig(chip, top, lambda number: rows[min(max(number - origin, 0), len(rows) - 1)])
        if link.learn_at is not None:
            chip[LEARN] = learning
        rig.watched += ("decision",) if top.ports else ()
        rig.start()
        toggles, start, period = chip.toggles, chip.cycles, link.reader.spacing
        first = start - link.arrival_cycles
        # The cycle from which the pins show each new state: the decision pin, and the result.
        log = [(start, 0, 0)]

        def run(until: int) -> None:
            while chip.cycles < until:
                rig.step(until)
                if chip["fault"]:
                    raise wrong("a sample is lost")
                if top.ports and log[-1][1:] != (state := (chip["decision"], chip["result"])):
                    log.append((chip.cycles, *state))

        stale: list[int] = []
        if direct is not None and skipped:
            run(first + HEAD * period + link.offer_cycles)
            feed_core(chip, top, direct, pause=True)
            stale, rig.shown = rig.shown[-1:], rig.shown[-1:]
        played = first + len(rows) * period + link.arrival_cycles
        run(played)
        activity = (chip.toggles - toggles) / (chip.cycles - start)
        if link.plan.bus == "parallel":
            # Its pins stay as they are from here on, so nothing needs to follow its clock.
            rig.parts.react, rig.parts.wakes = lambda: None, NEVER  # type: ignore[method-assign]
            rig.watched = tuple(name for name in rig.watched if name != "sck")
        run(played + (self.decision["cycles"] if self.decision else 0) + SPARE_CYCLES)
        must_hear = link.reports and not self.has_heard
        if link.reports and must_hear:
            run(chip.cycles + 2 * (link.report_cycles(link.reports, link.baud) + period))

        readings = link.reader.readings
        codes = np.array(
            [
                [reading.code(count) for reading, count in zip(readings, row, strict=True)]
                for row in rows
            ]
        )
        if link.learn_at is not None:
            codes = np.insert(codes, link.learn_at, learning, axis=1)
        results, needed = list[int](), list[int]()
        if top.ports:
            stays = (chip.cycles - first) // period + 1 - len(codes)
            core_inputs = np.pad(codes, [(0, stays), (0, 0)], "edge")
            if direct is not None and skipped:
                core_inputs = np.insert(core_inputs, HEAD, direct, axis=0)
            due, results = self._expected(core_inputs)
            later = [k for k, row in enumerate(due) if not skipped or row >= HEAD + skipped]
            needed = [results[k] for k in later if due[k] < len(rows) + skipped]
            compare_pins(rig.shown, stale + needed, stale + [results[k] for k in later])
            if not skipped:
                self._compare_decisions(log, first + period * np.array(due, np.int64), results)
        if must_hear:
            self._compare_report(rig, codes[-1], results)
        return PinRun(len(rows), needed, link.reader.rate, activity, skipped)

    def _expected(self, codes: NDArray) -> tuple[list[int], list[int]]:
        """Returns the rows of an unbroken stream that make a result due, and those results."""
        ports, trigger = self.top.ports, self.link.trigger
        assert ports
        if not trigger:
            rows, results = expected_results(ports, [codes], False)
            return rows.tolist(), results
        starts = np.array(trigger.starts(codes, self.link.result_spacing), np.int64)
        if not len(starts):
            return [], []
        rows, results = expected_results(ports, [codes[k : k + trigger.samples] for k in starts])
        return (starts[rows // trigger.samples] + rows % trigger.samples).tolist(), results

    def _compare_decisions(
        self, log: list[tuple[int, int, int]], sampled: NDArray, results: list[int]
    ) -> None:
        """Checks that the pin pulses the stated time after each due sample, with its result."""
        assert self.decision
        label, now = self.link.duties.decision, self.chip.cycles
        # The pad's flip-flop takes the last of the stated cycles.
        times = (sampled + self.decision["cycles"] - 1).tolist()
        pulses = [
            (time, word)
            for time, word in zip(times, results, strict=True)
            if not label or label.is_in_word(word)
        ]
        changes, levels, shown = np.array(log).T
        if not self.decision["fixed"]:
            rises = changes[1:][np.diff(levels) > 0]
            owed = [time for time, _ in pulses if time <= now]
            if not len(owed) <= len(rises) <= len(pulses) or (rises[: len(owed)] > owed).any():
                raise wrong("the decision pin does not pulse in time for each result")
            return
        cycles = np.arange(changes[0], now + 1)
        state, wanted = np.searchsorted(changes, cycles, "right") - 1, np.zeros(len(cycles), int)
        for time, word in (pulse for pulse in pulses if pulse[0] <= now):
            wanted[time - changes[0] :][: self.link.pulse_cycles] = 1
            if shown[state[time - changes[0]]] != word:
                raise wrong("the result pins do not show the result as the decision pin rises")
        if not np.array_equal(levels[state], wanted):
            raise wrong("the decision pin does not pulse at the stated time")

    def _compare_report(self, rig: Rig, codes: NDArray, results: list[int]) -> None:
        """Checks that the latest report holds the last reading, and the counts of the labels."""
        layout, link, self.has_heard = self.link.reports, self.link, True
        assert layout
        if not (reports := rig.reports()):
            raise wrong("no report comes")
        if layout.sample_bits:
            reported = words.unpack(
                link.widths, words.from_ints([reports[-1].sample], -(-layout.sample_bits // 8))
            )
            if not np.array_equal(
                np.minimum(reported[0], [field.top for field in link.inputs]), codes
            ):
                raise wrong("the reports do not hold the converter's readings")
        labels, tally = link.duties.labels[: layout.counters], Counter[object]()
        totals = {(0,) * len(labels)}
        for word in results if labels else ():
            tally.update(label for label in labels if label.is_in_word(word))
            totals.add(tuple(tally[label] % (1 << layout.counter_bits) for label in labels))
        if reports[-1].counts not in totals:
            raise wrong("the reports do not count the results of each label")
