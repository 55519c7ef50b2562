"""A block RAM for a sample that is too wide to be worth a flip-flop for each bit."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value

from lnn_hw.hdl.core import Target
from lnn_hw.hdl.memories import scratch
from lnn_hw.hdl.units import pick


def stored_sample(
    m: Module,
    widths: Sequence[int],
    start: Value,
    shift: Value,
    data: Value,
    asked: Value,
    swap: Value | None,
) -> Value:
    """Keeps a sample in block RAM, and returns it one field at a time.

    Only the field that was `asked` for a cycle ago is right in the result. The sample's bits come
    after `start`, the lowest first, as `data` at each `shift`. Each field has a word of memory.
    With `swap` there are two samples, and its pulse makes the one just written the one to read.
    """
    widest, bits = max(widths), (len(widths) - 1).bit_length()
    field, place = Signal(bits, name="field"), Signal(range(widest), name="place")
    word = Signal(widest, name="word")
    ends = Signal(name="ends_field")
    m.d.sync += ends.eq(place == pick(field, [width - 1 for width in widths]))
    with m.If(start):
        m.d.sync += [field.eq(0), place.eq(0)]
    with m.Elif(shift):
        m.d.sync += [word.eq(Cat(word[1:], data)), place.eq(Mux(ends, 0, place + 1))]
        m.d.sync += field.eq(field + ends)

    to: Value = field
    source: Value = asked[:bits]
    if swap is not None:
        half = Signal(name="half")
        m.d.sync += half.eq(half ^ swap)
        to, source = Cat(to, ~half), Cat(source, half)
    memory = scratch(m, "sample", 1 << len(to), widest, Target())
    write, read = memory.write_port(), memory.read_port()
    m.d.comb += [
        write.addr.eq(to),
        write.data.eq(Cat(word[1:], data)),
        write.en.eq(shift),
        read.addr.eq(source),
    ]
    return Cat(read.data[widest - width :] for width in widths)
