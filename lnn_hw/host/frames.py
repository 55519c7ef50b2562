"""The frames that a host and a board exchange, over a UART or SPI. docs/links.md has the picture.

The board answers each byte with one byte. A byte's first bit on the wire, its lowest here, is set
only at the start of a frame, and the other seven carry the frame's bits, lowest first.
"""

from dataclasses import dataclass

from lnn_hw.model.ports import Ports

SLOT_BITS = 7
# x^14 + x^11 + x^2 + 1, which finds any three wrong bits in a frame of up to 8,000.
CRC_BITS, CRC_POLYNOMIAL = 14, 0x805
CRC_SLOTS = CRC_BITS // SLOT_BITS
HASH_SLOTS = 5
# The bits of a frame's first slot. The board takes no notice of the other four.
IDENTIFY, RESTART, TOGGLE = 0, 1, 2
# An answer starts with a 1, and then tells whether the sample had a result.
STATUS_BITS = 2
DEFAULT_BAUD = 115_200


def slots(bits: int) -> int:
    return -(-bits // SLOT_BITS)


def encode(value: int, count: int) -> bytes:
    return bytes((value >> SLOT_BITS * k & 0x7F) << 1 for k in range(count))


def decode(data: bytes) -> int:
    return sum(byte >> 1 << SLOT_BITS * k for k, byte in enumerate(data))


def crc(state: int, data: bytes) -> int:
    for byte in data:
        for place in range(1, 8):
            feedback = (state >> CRC_BITS - 1 ^ byte >> place) & 1
            state = (state << 1 & (1 << CRC_BITS) - 1) ^ CRC_POLYNOMIAL * feedback
    return state


def check_bytes(state: int) -> bytes:
    """A CRC as it is sent, highest bit first."""
    return encode(int(f"{state:0{CRC_BITS}b}"[::-1], 2), CRC_SLOTS)


def identify() -> bytes:
    """The board echoes the first byte, and answers the others with its hash."""
    return bytes([1 | 2 << IDENTIFY]) + bytes(HASH_SLOTS)


@dataclass(frozen=True)
class Frames:
    """The frames of one design. Its hash seeds the CRC, so those of another fail their check."""

    hash: int
    sample_bits: int
    result_bits: int
    stateful: bool = False
    stride: int = 1

    @classmethod
    def of(cls, ports: Ports) -> "Frames":
        bits = sum(ports.inputs.widths), sum(ports.outputs.widths)
        return cls(ports.hash, *bits, ports.graph.stateful, ports.graph.stride)

    @property
    def seed(self) -> int:
        return self.hash % ((1 << CRC_BITS) - 1) + 1

    @property
    def sample_slots(self) -> int:
        return slots(self.sample_bits)

    @property
    def answer_slots(self) -> int:
        return slots(STATUS_BITS + self.result_bits)

    def request(self, sample: int, flags: int = 0) -> bytes:
        """A header, the sample and their CRC. The board echoes these."""
        body = bytes([1 | flags << 1]) + encode(sample, self.sample_slots)
        return body + check_bytes(crc(self.seed, body))

    def result(self, request: bytes, rest: bytes) -> int | None:
        """The result in what came after a request's echo, or None unless all of it is right.

        That is zeros while the core worked, the answer, the CRC of request and answer, and zeros.
        """
        rest = rest.lstrip(b"\0")
        answer = rest[: self.answer_slots]
        right = answer + check_bytes(crc(self.seed, request[:-CRC_SLOTS] + answer))
        if rest != right.ljust(len(rest), b"\0") or not decode(answer) & 1:
            return None
        return decode(answer) >> STATUS_BITS
