"""A host's end of a UART or of SPI, on the pins of a `Chip`."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from lnn_hw.sim.chip import Chip


def uart_levels(data: bytes) -> list[int]:
    """Returns the line's level for each bit of some bytes, and for two idle bits after them."""
    return [*((0x200 | byte << 1) >> k & 1 for byte in data for k in range(10)), 1, 1]


class UartDecoder:
    """A UART receiver that works from the times of the edges. A bit takes `divisor` cycles."""

    def __init__(self, chip: "Chip", divisor: int) -> None:
        self.chip, self.divisor, self.edges = chip, divisor, list[int]()

    def watch(self) -> None:
        """Records any edge of `tx`. Call it whenever `tx` may have changed."""
        if self.chip["tx"] == len(self.edges) % 2:
            self.edges.append(self.chip.cycles)

    def add(self, start: int, levels: NDArray) -> None:
        """Follows the levels that `tx` had after each cycle from `start` on."""
        before = np.uint8(1 - len(self.edges) % 2)
        self.edges += (start + 1 + np.flatnonzero(np.diff(levels, prepend=before))).tolist()

    def take(self) -> bytes:
        """Returns the bytes that have been completed since the last call."""
        edges, data, at = np.array(self.edges), bytearray(), 0
        middles = self.divisor * np.arange(1, 10) + self.divisor // 2
        while at < len(edges) and edges[at] + 9 * self.divisor <= self.chip.cycles:
            *passed, at = np.searchsorted(edges, edges[at] + middles, "right").tolist()
            data.append(sum((1 - count % 2) << k for k, count in enumerate(passed)))
        del self.edges[:at]
        return bytes(data)


class UartLine:
    """A `host.driver.Line` to the UART of a simulated chip."""

    name = "the netlist"

    def __init__(self, chip: "Chip", divisor: int) -> None:
        self.chip, self.receiver = chip, UartDecoder(chip, divisor)

    def exchange(self, data: bytes) -> bytes:
        receiver, start = self.receiver, self.chip.cycles
        levels = np.array(uart_levels(data))[:, None]
        receiver.add(start, self.chip.play(("rx",), levels, receiver.divisor, "tx").ravel())
        return receiver.take()


class SpiLine:
    """A `host.driver.Line` to the SPI port of a simulated chip."""

    name = "the netlist"

    def __init__(self, chip: "Chip", bit_cycles: int) -> None:
        self.chip, self.bit_cycles = chip, bit_cycles

    def exchange(self, data: bytes) -> bytes:
        self.chip["cs"] = 1
        sent = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
        levels = np.column_stack([sent.repeat(2), np.tile([0, 1], len(sent))])
        heard = self.chip.play(("copi", "sck"), levels, self.bit_cycles // 2, "cipo")
        # Each bit is read just before the clock rises.
        return np.packbits(heard[::2, -1], bitorder="little").tobytes()
