"""The register map of a core on a processor's bus. It yields the hardware, the C and a table."""

from dataclasses import dataclass

from lnn_hw.errors import LnnError
from lnn_hw.host.frames import Frames

WORD_BITS = 32
# The bit of TUNE that asks for a write. The tunable's address is below it.
TUNE_WRITE = 31


@dataclass(frozen=True)
class Flag:
    """One named bit of a register."""

    name: str
    bit: int
    about: str


@dataclass(frozen=True)
class BusRegister:
    """A register of `words` words from the word `address`. `access` is "r", "w" or "rw"."""

    name: str
    address: int
    words: int
    access: str
    about: str
    flags: tuple[Flag, ...]

    def bit(self, name: str) -> int:
        return next(flag.bit for flag in self.flags if flag.name == name)


def register_map(layout: Frames) -> dict[str, BusRegister]:
    if layout.code_bits > WORD_BITS:
        raise LnnError(f"--bus: a tunable has over {WORD_BITS} bits. Give it a coarser step.")
    registers: dict[str, BusRegister] = {}

    def add(name: str, access: str, about: str, *flags: Flag, bits: int = WORD_BITS) -> None:
        address = sum(register.words for register in registers.values())
        registers[name] = BusRegister(name, address, -(-bits // WORD_BITS), access, about, flags)

    add("HASH", "r", "The model's hash.")
    add(
        "STATUS",
        "r",
        "What the core is doing.",
        Flag("BUSY", 0, "The core has not yet taken the latest sample, or access to a tunable."),
        Flag("READY", 1, "RESULT holds a result. The core can stall until it is released."),
        Flag(
            "REFUSED",
            2,
            "A write came while BUSY, was not a whole word, or was out of range. It changed "
            "nothing, and neither do later samples and tunables until CLEAR.",
        ),
    )
    last = []
    if layout.framed:
        last.append(Flag("LAST", 3, "Marks the next sample as the last of its recording."))
    add(
        "CONTROL",
        "w",
        "Each bit that is set acts once.",
        Flag("RELEASE", 0, "Drops the result, to make room for the next."),
        Flag("RESTART", 1, "Starts a new stream, and drops all samples and results in flight."),
        Flag("CLEAR", 2, "Clears REFUSED."),
        *last,
    )
    add("INTERRUPT", "rw", "It is off at first.", Flag("ENABLE", 0, "`irq` is high while READY."))
    sample = "The sample, lowest word first. Writing its last word submits it."
    add("SAMPLE", "w", sample, bits=layout.sample_bits)
    add("RESULT", "r", "The result, lowest word first, or 0 unless READY.", bits=layout.result_bits)
    if layout.tunables:
        add("CODE", "rw", "The code to write to a tunable. After an access, the one that it had.")
        write = Flag("WRITE", TUNE_WRITE, "Writes CODE to it as well.")
        add("TUNE", "w", "Reads the tunable at this address into CODE.", write)
    return registers
