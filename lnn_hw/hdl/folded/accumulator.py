"""The folded engine's arithmetic: a shifting operand, lanes that weigh it, and the accumulator.

A weight is taken from its lowest symbol up, while the operand moves left. Each lane takes two bits
of the symbol as a Booth digit from -2 to 2, so a weight in two's complement needs no recoding.
"""

from typing import NamedTuple

from amaranth import C, Cat, Module, Mux, Signal, Value

from lnn_hw.hdl.folded.instructions import LEAP_BITS, ROUNDS, SCALES, SHIFTS, WEIGHS, Action
from lnn_hw.hdl.folded.sequencer import InstructionSequencer
from lnn_hw.hdl.units import register

LOADS = {Action.LOAD, Action.LOAD_IF, Action.LOAD_UNLESS, Action.LOAD_NEGATED}
SUBTRACTS = {Action.LOAD_NEGATED, Action.SUBTRACT}
ADDS = LOADS | {Action.ADD, Action.ADD_IF, Action.SUBTRACT}
NEGATES = {Action.NEGATE, Action.MAGNITUDE}


class Addend(NamedTuple):
    """A number, which is its `bits` plus a `carry`."""

    bits: Value
    carry: Value


def accumulate(m: Module, control: InstructionSequencer, value: Value, acc: Signal) -> None:
    """Drives the accumulator. `value` is the cell that the instruction of a cycle ago has read."""
    lag, does = control.path.lag, control.does
    operand, product, negative = _weighed(m, control, value, len(acc))
    sign, flag = acc[-1], Signal(name="flag", reset_less=True)
    compares = does({Action.COMPARE}, lag)
    tested = control.later(operand[0], "tested", lag - 2)
    with m.If(compares | does({Action.TEST}, lag)):
        m.d.sync += flag.eq(Mux(compares, ~sign, tested))

    # Two controls tell what is kept of the accumulator, so that one LUT does it for each bit.
    fresh = does(LOADS | {Action.COMPARE}) | does(SCALES | {Action.TIMES}) & control.first
    drops = control.later(fresh | does(SHIFTS), "drops", lag)
    alters = does(SHIFTS | NEGATES, lag)
    moved = acc.shift_right(1)
    if control.path.leaps:
        leaps = control.later(control.leaping, "leaps", lag)
        moved = Mux(leaps, acc.shift_right(1 << LEAP_BITS), moved)
    kept = Signal.like(acc, name="kept")
    m.d.comb += kept.eq(Mux(drops, Mux(alters, moved, 0), Mux(alters, ~acc, acc)))

    rounds = control.later(does(ROUNDS) & control.last, "rounds", lag)
    one = control.later(negative, "negative", lag - 2) | does(NEGATES, lag - 1)
    total = _sum(kept, product, control.later(one, "carries") | rounds & acc[0])
    unchanged = (
        does({Action.LOAD_IF, Action.SCALE_IF, Action.ADD_IF}, lag) & ~flag
        | does({Action.LOAD_UNLESS, Action.SCALE_UNLESS}, lag) & flag
        | does({Action.MAGNITUDE}, lag) & ~sign
    )
    zero = Mux(sign, does({Action.FLOOR}, lag), does({Action.CEILING}, lag))
    with m.If(~unchanged):
        m.d.sync += acc.eq(Mux(zero, 0, Cat(total[0] | compares & ~sign, total[1:])))


def _weighed(
    m: Module, control: InstructionSequencer, value: Value, bits: int
) -> tuple[Value, Value, Value]:
    """Multiplies the operand by a symbol of its weight.

    Returns the operand, the product, which comes `lag` cycles after the issue, and a carry. The
    operand is held as its complement whenever the first lane's digit is negative, so that lane only
    has to choose between it and its double. Its product then lacks a carry, which the third result
    gives a cycle after the issue.
    """
    does, size = control.does, control.path.symbol_bits
    unit_weight = Cat(does(ADDS), does(SUBTRACTS).replicate(size - 1))
    weighs = does(WEIGHS) & ~control.gapping
    symbol = control.later(Mux(weighs, control.symbol, unit_weight), "digits")
    if factor_bits := control.code.machine.factor_bits:
        factor = Signal(range(-1 << factor_bits - 1, 0), name="factor", reset_less=True)
        takes, times = does({Action.FACTOR}, 1), does({Action.TIMES}, 1)
        with m.If(takes | times):
            m.d.sync += factor.eq(Mux(takes, value, factor.shift_right(size)))
        lowest = Signal(size, name="factor_digits")
        m.d.comb += lowest.eq(factor)
        symbol = Mux(times, lowest, symbol)
    goes_on = control.later(does(WEIGHS | {Action.TIMES}) & ~control.first, "goes_on")
    booth = Signal(size + 1, name="booth")
    m.d.comb += booth.eq(Cat(goes_on & register(m, symbol[-1], "borrowed"), symbol))

    inverted = register(m, booth[2], "inverted")
    operand, flips = Signal(bits, name="operand", reset_less=True), Signal(name="flips")
    moved = Cat(inverted.replicate(size), operand)[:bits].as_signed()
    m.d.comb += flips.eq(booth[2] ^ inverted & goes_on)
    m.d.sync += operand.eq(Mux(goes_on, moved, value) ^ flips.as_signed())

    terms, negatives = [], []
    for lane in range(control.path.lanes):
        digit = booth[2 * lane : 2 * lane + 3]
        once = register(m, digit[0] ^ digit[1], f"once{lane}")
        twice = register(m, (digit == 0b011) | (digit == 0b100), f"twice{lane}")
        negatives.append(digit[2] & ~digit[:2].all())
        single, double = (Cat(inverted.replicate(2 * lane + k), operand)[:bits] for k in (0, 1))
        product = single & once.replicate(bits) | double & twice.replicate(bits)
        if lane:
            differs = (digit[2] ^ booth[2]) & digit.any() & ~digit.all()
            product ^= register(m, differs, f"differs{lane}").replicate(bits)
        terms.append(Addend(product, register(m, negatives[-1], f"lane_negative{lane}")))
    while len(terms) > 1:
        pairs = (terms[k : k + 2] for k in range(0, len(terms), 2))
        terms = [_joined(m, pair, f"sum{len(terms)}_{k}") for k, pair in enumerate(pairs)]
    return operand, terms[0].bits, negatives[0]


def _joined(m: Module, terms: list[Addend], name: str) -> Addend:
    """The sum of one or two terms, a cycle later. Its adder takes in one carry."""
    bits = terms[0].bits if len(terms) == 1 else _sum(terms[0].bits, *terms[1])
    return Addend(register(m, bits, name), register(m, terms[0].carry, f"{name}_carry0"))


def _sum(a: Value, b: Value, carry: Value) -> Value:
    """`a + b + carry` in the width of `a`, on one carry chain."""
    return (Cat(C(1, 1), a) + Cat(carry, b))[1 : len(a) + 1]
