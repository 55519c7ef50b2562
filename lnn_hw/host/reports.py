"""What a board with a sensor sends unasked, and the few commands that it takes.

Both use the coding of `frames`. docs/guides/links.md has the pictures.
"""

from dataclasses import dataclass
from typing import NamedTuple

from lnn_hw.host import frames
from lnn_hw.host.frames import CRC_SLOTS, SLOT_BITS

# A report's number has at least this many bits, and takes any padding too.
NUMBER_BITS = 8
# A sample's place is widened to at least this many bits, where a `Detail` does not fit in it.
DETAIL_BITS = 16
# The bits of a command, which is a byte whose lowest bit is 1. Other bytes hold data.
LAST, RESTART, OFFER, LEAVE = 1, 2, 3, 4
# `KEY_BYTES` of the byte `KEY` in a row start a test. During a test, it only restarts the core.
KEY, KEY_BYTES = 0xA5, 4
# The command that ends a test. Its later bits are 1, so the line is idle from then on.
END_OF_TEST = bytes([1 | 1 << RESTART | 0xFF << LEAVE & 0xFF])


def command(*bits: int) -> bytes:
    """Returns the command byte with some bits set. With none set, it only fills time."""
    return bytes([1 | sum(1 << bit for bit in bits)])


def loading(value: int, bits: int) -> bytes:
    """Returns the data bytes that shift a value into a register of `bits` bits, highest first."""
    count = frames.slots(bits)
    return frames.encode(int(f"{value:0{SLOT_BITS * count}b}"[::-1], 2), count)


class Report(NamedTuple):
    """What a board tells of one sample. `fresh` says that the result came since the last report.

    One with a `fault` has a `Detail` in place of its sample. `over` says that a converter's input
    has been out of range since the last report. `counts` are running totals, which wrap round.
    """

    fault: bool
    fresh: bool
    number: int
    sample: int
    result: int
    over: bool = False
    counts: tuple[int, ...] = ()


class Detail(NamedTuple):
    """What a report with a fault tells. Without `check`, a build tells only `foreign`.

    `foreign` says that an I2C part has answered with the wrong identity. `testing` says that a host
    is feeding the core. `overran` says that the last fault was a sample which the core did not take
    in time, and `cause` is the reader's code for its own last fault. A report that is `identifying`
    carries a piece of a part's `identity`.
    """

    foreign: int
    testing: int
    overran: int
    identifying: int
    cause: int
    identity: int


@dataclass(frozen=True)
class Reports:
    """The layout of one build's reports, each of which is a `Report` and its CRC.

    A build that `skips` reports only the samples that find the line free, but numbers them all.
    """

    hash: int
    sample_bits: int
    result_bits: int
    skips: bool = False
    number_bits: int = NUMBER_BITS
    over_bits: int = 0
    counters: int = 0
    counter_bits: int = 0
    cause_bits: int = 0

    @property
    def _later_widths(self) -> tuple[int, ...]:
        counters = [self.counter_bits] * self.counters
        return self.over_bits, *counters, self.sample_bits, self.result_bits

    @property
    def slots(self) -> int:
        return frames.slots(2 + self.number_bits + sum(self._later_widths))

    @property
    def size(self) -> int:
        """The number of bytes in a report."""
        return self.slots + CRC_SLOTS

    @property
    def widths(self) -> tuple[int, ...]:
        """The bits of `fault`, `fresh`, `number`, `over`, each count, `sample` and `result`."""
        later = self._later_widths
        return 1, 1, SLOT_BITS * self.slots - 2 - sum(later), *later

    def parse(self, frame: bytes) -> Report | None:
        body = frame[: self.slots]
        if frame[self.slots :] != frames.check_bytes(frames.crc(frames.seed(self.hash), body)):
            return None
        fault, fresh, number, over, *counts, sample, result = _split(
            frames.decode(body), self.widths
        )
        return Report(bool(fault), bool(fresh), number, sample, result, bool(over), tuple(counts))

    def detail(self, report: Report) -> Detail:
        return Detail(*_split(report.sample, (1, 1, 1, 1, self.cause_bits, self.sample_bits)))

    def between(self, earlier: Report, later: Report) -> int:
        """Returns how far the number has advanced from one report to another."""
        return (later.number - earlier.number) % (1 << self.widths[2])


def _split(value: int, widths: tuple[int, ...]) -> list[int]:
    fields = []
    for width in widths:
        fields.append(value & (1 << width) - 1)
        value >>= width
    return fields
