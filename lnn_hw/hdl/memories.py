"""Memories whose initial contents survive synthesis."""

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_

from amaranth import C, Cat, Module, Signal, Value
from amaranth.lib.memory import Memory

from lnn_hw.hdl.core import Target

# The attribute of a memory whose words are never used before they are written.
SCRATCH = "scratch"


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
    """The entry at the address of the last edge that was enabled."""
    ones, varying = reduce(and_, entries), reduce(or_, entries) & ~reduce(and_, entries)
    port = filled(m, name, entries, width, target, ~varying % (1 << width)).read_port()
    word = Signal(len(port.data), name=f"{name}_word0")
    m.d.comb += [port.addr.eq(address), port.en.eq(enable), word.eq(port.data)]
    return Cat(word[k] if varying >> k & 1 else C(ones >> k & 1, 1) for k in range(width))
