"""Memories whose initial contents survive synthesis."""

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_

from amaranth import C, Cat, Module, Signal, Value
from amaranth.lib.memory import Memory

from lnn_hw.hdl.core import Target

# The attribute of a memory whose words are never used before they are written.
SCRATCH = "scratch"
# The shape of each of the UP5K's single-port RAMs.
SPRAM_WORDS, SPRAM_BITS = 1 << 14, 16


def depth_for(length: int, width: int, target: Target) -> int:
    """The depth of a memory that takes the fewest blocks, in as few banks as that allows."""
    power_of_two = 1 << max(1, length - 1).bit_length()
    if target.blocks(power_of_two, width) == target.blocks(length, width):
        return power_of_two
    deepest = 1 << (target.ram_bits // 2).bit_length() - 1
    depths = (-(-length // (deepest >> k)) * (deepest >> k) for k in range(4))
    return min(depths, key=lambda depth: target.blocks(depth, width))


def padded(entries: Sequence[int], width: int, target: Target) -> list[int]:
    """The entries, with zeros after them up to the depth that `depth_for` gives."""
    return [*entries, *[0] * (depth_for(len(entries), width, target) - len(entries))]


def scratch(
    m: Module, name: str, length: int, width: int, target: Target, single_port: bool = False
) -> Memory:
    """A memory that may hold anything at power-up: block RAM, or the UP5K's single-port RAM."""
    depth = depth_for(length, width, target)
    attrs: dict[str, str | int] = {"ram_style": "block", "no_rw_check": 1, SCRATCH: 1}
    if single_port:
        depth, attrs["ram_style"] = -(-length // SPRAM_WORDS) * SPRAM_WORDS, "huge"
    m.submodules[name] = memory = Memory(shape=width, depth=depth, init=[], attrs=attrs)
    return memory


def filled(
    m: Module, name: str, entries: Sequence[int], width: int, target: Target, spare: int = 0
) -> Memory:
    """A block RAM whose low `width` bits start as `entries`, but for those in the mask `spare`.

    On an iCE40, Yosys 0.71 corrupts the contents of a block in which some bits of each word are
    unused, and it drops columns that are constant. So every column of the block gets a pattern.
    """
    bank = len(entries) & -len(entries)
    word = min(16, max(2, target.ram_bits // bank)) if target.ice40 else 1
    padded = -(-width // word) * word
    spare |= (1 << padded) - (1 << width)
    init = [entry % (1 << width) & ~spare | spare * (k & 1) for k, entry in enumerate(entries)]
    attrs: dict[str, str | int] = {"ram_style": "block", "no_rw_check": 1}
    m.submodules[name] = memory = Memory(shape=padded, depth=len(init), init=init, attrs=attrs)
    return memory


def read_only(
    m: Module,
    name: str,
    entries: Sequence[int],
    width: int,
    target: Target,
    address: Value,
    enable: Value | int = 1,
) -> Value:
    """Adds a ROM, and returns the entry that was addressed at the last enabled clock edge."""
    ones, varying = reduce(and_, entries), reduce(or_, entries) & ~reduce(and_, entries)
    port = filled(m, name, entries, width, target, ~varying % (1 << width)).read_port()
    word = Signal(len(port.data), name=f"{name}_word0")
    m.d.comb += [port.addr.eq(address), port.en.eq(enable), word.eq(port.data)]
    return Cat(word[k] if varying >> k & 1 else C(ones >> k & 1, 1) for k in range(width))
