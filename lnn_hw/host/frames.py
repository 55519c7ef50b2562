"""The frames that a host and a board exchange, over a UART or SPI.

The board answers each byte with one byte. A byte's first bit on the wire, its lowest here, is set
only at the start of a frame, and the other seven carry the frame's bits, lowest first.
docs/guides/links.md has the picture.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from lnn_hw.model.ports import Ports

SLOT_BITS = 7
# x^14 + x^11 + x^2 + 1, which finds any three wrong bits in a frame of up to 8,000.
CRC_BITS, CRC_POLYNOMIAL = 14, 0x805
CRC_SLOTS = CRC_BITS // SLOT_BITS
HASH_SLOTS = 5
NUMBER_SLOTS = 2
NUMBER_BITS = NUMBER_SLOTS * SLOT_BITS
# The most numbered frames that are sent before one of them is answered.
WINDOW = 1024
# The bits of a frame's first slot. The board takes no notice of those that it has no use for.
IDENTIFY, RESTART, TOGGLE, TUNE, LAST = 0, 1, 2, 5, 6
# An answer starts with a 1, and then tells whether the sample had a result.
STATUS_BITS = 2
DEFAULT_BAUD = 115_200

FRAME = re.compile(b"[%s][^%s]*" % ((re.escape(bytes(range(1, 256, 2))),) * 2))
_REVERSED = [int(f"{value:07b}"[::-1], 2) for value in range(1 << SLOT_BITS)]


def slots(bits: int) -> int:
    """Returns the number of bytes on the line that carry this many bits."""
    return -(-bits // SLOT_BITS)


def encode(value: int, count: int) -> bytes:
    return bytes([(value >> shift & 0x7F) << 1 for shift in range(0, SLOT_BITS * count, SLOT_BITS)])


def decode(data: bytes) -> int:
    return sum(byte >> 1 << SLOT_BITS * k for k, byte in enumerate(data))


def _advanced(state: int) -> int:
    for _ in range(SLOT_BITS):
        state = (state << 1 & (1 << CRC_BITS) - 1) ^ CRC_POLYNOMIAL * (state >> CRC_BITS - 1)
    return state


_CRC_TABLE = [_advanced(high << SLOT_BITS) for high in range(1 << SLOT_BITS)]


def crc(state: int, data: bytes) -> int:
    for byte in data:
        state = (state & 0x7F) << SLOT_BITS ^ _CRC_TABLE[state >> SLOT_BITS ^ _REVERSED[byte >> 1]]
    return state


def check_bytes(state: int) -> bytes:
    """Returns a CRC as it is sent, highest bit first."""
    return bytes([_REVERSED[state >> SLOT_BITS] << 1, _REVERSED[state & 0x7F] << 1])


def seed(design_hash: int) -> int:
    """Returns the CRC's initial value for a design, so that another design's frames fail."""
    return design_hash % ((1 << CRC_BITS) - 1) + 1


def identify() -> bytes:
    """Returns the request for a board's hash, which comes back after the first byte's echo."""
    return bytes([1 | 2 << IDENTIFY]) + bytes(HASH_SLOTS)


class Answer(NamedTuple):
    """A board's answer to one request.

    For a sample, `fresh` is whether it had a result, and `value` is the latest result. For a
    tunable, `fresh` is whether the access was accepted, and `value` is the code that it had before.
    """

    fresh: bool
    value: int


@dataclass(frozen=True)
class Frames:
    """The layout of one design's frames.

    `stride` is the samples for each result, or 0 if that varies. A `framed` core is told of the
    last sample of a recording, and `due_at_last` if just that one has a result. `numbered` frames
    need no answer, so a host need not wait for round trips. `tunables` holds their widths.
    """

    hash: int
    sample_bits: int
    result_bits: int
    stateful: bool = False
    stride: int = 1
    framed: bool = False
    due_at_last: bool = False
    numbered: bool = False
    tunables: tuple[int, ...] = ()

    @classmethod
    def of(cls, ports: Ports) -> "Frames":
        graph = ports.graph
        # A model of an earlier format has no pacing, and keeps the frames that its boards know.
        at_last = graph.of_recordings and graph.due == graph.event and graph.pacing is not None
        return cls(
            ports.hash,
            sum(ports.inputs.widths),
            sum(ports.outputs.widths),
            graph.stateful,
            graph.stride,
            graph.framed,
            at_last,
            bool(ports.model.rate) and (graph.stride > 1 or at_last),
            tuple(max(register.bounds.width, 1) for register in graph.tunables),
        )

    @property
    def seed(self) -> int:
        return seed(self.hash)

    @property
    def on_events(self) -> bool:
        """Whether only the core knows which samples have a result."""
        return not (self.stride or self.due_at_last)

    @property
    def address_bits(self) -> int:
        return max((len(self.tunables) - 1).bit_length(), 1)

    @property
    def code_bits(self) -> int:
        return max(self.tunables, default=0)

    @property
    def payload_bits(self) -> int:
        """The bits of a sample, or of an access to a tunable: a code, an address and `write`."""
        return max(self.sample_bits, self.code_bits and self.code_bits + self.address_bits + 1)

    @property
    def number_slots(self) -> int:
        return NUMBER_SLOTS if self.numbered else 0

    @property
    def sample_slots(self) -> int:
        return slots(self.payload_bits)

    @property
    def answer_slots(self) -> int:
        return slots(STATUS_BITS + max(self.result_bits, self.code_bits))

    @property
    def request_bytes(self) -> int:
        return 1 + self.number_slots + self.sample_slots + CRC_SLOTS

    @property
    def answer_bytes(self) -> int:
        return self.answer_slots + CRC_SLOTS

    def request(self, sample: int, flags: int = 0, number: int = 0) -> bytes:
        """Returns a request: a header, any number, the sample and a CRC. The board echoes it."""
        fields = sample << NUMBER_BITS | number % (1 << NUMBER_BITS) if self.numbered else sample
        body = bytes([1 | flags << 1]) + encode(fields, self.number_slots + self.sample_slots)
        return body + check_bytes(crc(self.seed, body))

    def access(self, address: int, code: int | None, flags: int = 0) -> bytes:
        """Returns the request that reads a tunable, and then writes any `code` to it."""
        command = (code is not None) << self.address_bits | address
        return self.request(command << self.code_bits | (code or 0), flags | 1 << TUNE)

    def answer(self, request: bytes, rest: bytes) -> Answer | None:
        """Returns the answer in the bytes after a request's echo, or None if they are damaged.

        They should be zeros while the core worked, the answer, the CRC of the request and the
        answer, and more zeros.
        """
        rest = rest.lstrip(b"\0")
        answer = rest[: self.answer_slots]
        right = answer + check_bytes(crc(self.seed, request[:-CRC_SLOTS] + answer))
        if rest != right.ljust(len(rest), b"\0") or not decode(answer) & 1:
            return None
        return Answer(bool(decode(answer) & 2), decode(answer) >> STATUS_BITS)
