"""The faults that the FPGA can tell apart when it reads a part."""

from enum import Enum, auto


class Fault(Enum):
    """A cause for which a sample can be lost."""

    NO_ACKNOWLEDGE = auto()
    WRONG_IDENTITY = auto()
    LOST_SETTING = auto()
    BAD_FRAME = auto()
    BAD_CHECKSUM = auto()
    DATA_HELD_LOW = auto()
    CLOCK_HELD_LOW = auto()
    NO_READING = auto()
    MISSED_READING = auto()
    STILL_LINE = auto()
    PINNED = auto()
    NEVER_BUSY = auto()
    STILL_BUSY = auto()
