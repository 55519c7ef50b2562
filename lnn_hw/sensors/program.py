"""The program of the bus sequencer, which has a word for each bit on the bus."""

from dataclasses import dataclass, field
from enum import IntEnum
from fractions import Fraction

from lnn_hw.errors import LnnError
from lnn_hw.sensors.faults import Fault
from lnn_hw.sensors.matching import ConfiguredPart, SensorPlan

# What it means if an expected bit is wrong. A word's `index` is the place here, plus 4 for each
# part before its own.
CHECKS = Fault.NO_ACKNOWLEDGE, Fault.WRONG_IDENTITY, Fault.LOST_SETTING, Fault.BAD_FRAME
# The bits of each word in a part's `frame`.
FRAME_WORD = 24


class BusOp(IntEnum):
    """What one word of a bus program does.

    The first eight operations clock a bit. All but SEND and EDGE leave the data line to the part.
    """

    SEND = 0  # Sends `level`. On I2C it fails unless the line follows.
    SKIP = 1
    EXPECT = 2  # Fails unless the bit is `level`. `index` tells what that means: see `CHECKS`.
    KEEP = 3  # Shifts the bit into segment `index`.
    COMPARE = 4  # Does so too, and notes a difference from the bit that falls out.
    POLL = 5  # Notes a difference unless the bit is `level`.
    PACE = 6  # Does so too. A 0 also shows that no reading has been missed until now.
    # For a part with a `frame`, PACE reads its ready pin with no clock, and DROP checks the CRC.
    EDGE = 7  # I2C's start condition if `level` is 1, else its stop condition.
    REST = 8  # Like all that follow, it ends an SPI transfer.
    SELECT = 9  # The exception: it starts an SPI transfer with part `index`.
    REPEAT = 10  # Jumps to target `index` if a difference was noted, or at `level` 0 if none was.
    DROP = 11  # Marks the sample as lost if a difference was noted.
    LAP = 12  # Restarts the watchdog, and forgets any difference.
    # At `level` 0, PAUSE reports the start of segment 0 instead.
    PAUSE = 13  # Waits for one unit of time.
    SLEEP = 14  # Waits until the next sample is nearly due.
    OFFER = 15  # Hands over the sample, and jumps to target 0.


@dataclass(frozen=True)
class BusWord:
    """One word of a bus program. Its `op` says what `level` and `index` mean."""

    op: BusOp
    level: int = 1
    index: int = 0


@dataclass
class BusProgram:
    """The words that set up some parts and read their samples, with the times that they take.

    The set-up starts at word 0, where any failure leads back to, and each sample at target 0. Each
    read has a shift register, whose length is in `segments`. `places` gives the segment and the
    position of each bit of a part's field, lowest first. A pause lasts `pause` cycles.
    """

    pause: int
    words: list[BusWord] = field(default_factory=list)
    targets: list[int] = field(default_factory=lambda: [0])
    segments: list[int] = field(default_factory=list)
    places: dict[tuple[int, str], list[tuple[int, int]]] = field(default_factory=dict)
    # The words of the pacing part's poll, and the most that follow it in a sample without faults.
    poll_words: int = 0
    read_words: int = 0
    # The seconds of a sample that go to waiting for conversions.
    waiting: Fraction = Fraction(0)
    # The usual seconds of a sample for which the bus asks whether a conversion has ended.
    polling: Fraction = Fraction(0)
    # For each free-running part but the first: the words that must fit in one of its periods.
    windows: list[tuple[ConfiguredPart, int]] = field(default_factory=list)
    # The part and the bits of each piece of an identity that the set-up reports, highest first.
    identities: list[tuple[int, int]] = field(default_factory=list)


def spi_mode(plan: SensorPlan) -> int:
    lists = [device.sensor.part.spi.modes for device in plan.devices if device.sensor.part.spi]
    for mode in lists[0]:
        if all(mode in modes for modes in lists):
            return mode
    raise LnnError("--sensor: these parts have no SPI mode in common, so they cannot share a bus.")
