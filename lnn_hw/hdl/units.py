"""Small pieces of hardware that several cores use."""

from collections.abc import Sequence

from amaranth import Module, Mux, Signal, Value


def register(m: Module, value: Value, name: str, enable: Value | None = None) -> Signal:
    """Returns a value delayed by a register, which has no reset."""
    delayed = Signal(value.shape(), name=name, reset_less=True)
    m.d.sync += delayed.eq(value if enable is None else Mux(enable, value, delayed))
    return delayed


def pick(select: Value, choices: Sequence[Value | int]) -> Value:
    """A multiplexer for `choices[select]`. Beyond the choices it gives whichever costs least."""
    for bit in select:
        pairs = (choices[k : k + 2] for k in range(0, len(choices), 2))
        choices = [Mux(bit, pair[1], pair[0]) if len(pair) > 1 else pair[0] for pair in pairs]
    return Value.cast(choices[0])


def tree_sum(m: Module, terms: Sequence[Value], width: int, name: str) -> Value:
    """The low `width` bits of the sum, after a register for each halving of the terms."""
    while len(terms) > 1:
        sums = [sum(terms[k + 1 : k + 2], terms[k]) for k in range(0, len(terms), 2)]
        terms = [
            register(m, total if len(total) <= width else total[:width], f"{name}{len(sums)}_{k}")
            for k, total in enumerate(sums)
        ]
    return terms[0]
