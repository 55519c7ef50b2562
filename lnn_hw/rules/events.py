"""The statements about events: their delay, their rate, which are sent, and where clips end."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from lnn_hw.rules import spelling
from lnn_hw.rules.elements import Literal

DEFAULT_QUEUE = 1


@dataclass(frozen=True)
class EventSettings:
    """A rule file's statements about its events.

    Attributes:
        delay: How many samples after an event its result comes. Only scores depend on it.
        rate: The most events or clips in a second.
        queue: How many events may wait while another is worked on. Any more are lost.
        send_when: The hidden bit output without which an event has no result.
        restart: After a sample on which this holds, windows over a recording start afresh.
        longest_clip: How many samples their sums then have room for, or 0 for the default.
    """

    delay: int | None = None
    rate: Fraction | None = None
    queue: int = DEFAULT_QUEUE
    send_when: str = ""
    restart: Literal | None = None
    longest_clip: int = 0

    def lines(self) -> Iterator[str]:
        """The statements of the rate and the delay, as a rule file has them."""
        if self.rate:
            line = f"event rate {spelling.number(self.rate).strip('()')} Hz"
            yield line if self.queue == DEFAULT_QUEUE else f"{line} queue {self.queue}"
        if self.delay is not None:
            yield f"event delay {self.delay} samples"


def spacing(sample_rate: Fraction, event_rate: Fraction) -> int:
    """The samples that each event has to itself. Events that keep to their rate are never lost."""
    return max(math.floor(sample_rate / event_rate), 1)
