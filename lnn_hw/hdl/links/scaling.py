# amaranth: UnusedElaboratable=no
"""Turns a sensor's counts into the codes of a model's inputs, exactly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, inf, lcm

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from lnn_hw.hdl.digits import signed_digits
from lnn_hw.sensors.matching import CountScaling


@dataclass(frozen=True)
class FixedPoint:
    """A count's scaling in fixed point, which rounds exactly as the fractions would.

    `factor * count + addend` is a code plus a half, with `point` bits after the point. It is too
    high by less than `2 ** slack` of its lowest bit. That is less than any two exact values differ
    by, so the code lay half way if all the bits from `slack` to the point are 0.
    """

    factor: int
    addend: int
    point: int
    slack: int
    count_bits: int
    code_bits: int

    @classmethod
    def of(cls, reading: CountScaling) -> "FixedPoint":
        gain, offset = reading.gain, reading.offset + Fraction(1, 2)
        denominator = lcm(gain.denominator, offset.denominator)
        slack = 0 if denominator.bit_count() == 1 else reading.bits
        point = slack + (denominator - 1).bit_length()
        factor, addend = (ceil(exact * (1 << point)) for exact in (gain, offset))
        return cls(factor, addend, point, slack, reading.bits, reading.input.width)

    @property
    def bits(self) -> int:
        """The bits of the sum, with its sign."""
        highest = self.factor * ((1 << self.count_bits) - 1) + self.addend
        needed = max(abs(self.addend), abs(highest)).bit_length()
        return 1 + max(needed, self.point + self.code_bits)


class CountScaler(wiring.Component):
    """The hardware that turns a sensor's counts into the codes of a model's inputs.

    `done` pulses `cycles` after `start`, when `sample` holds the codes of the counts in `raw`. Each
    pulse may come one cycle before its word does. A code above an input's highest is left to the
    core, which reads it as that one.
    """

    cycles = cells = 0
    # The cycles that it needs between samples, for which `raw` must hold still.
    interval = 0

    def __init__(self, readings: Sequence[CountScaling], places: Sequence[Sequence[int]]) -> None:
        self.readings, self.places = readings, places
        super().__init__(
            {
                "raw": In(1 + max(max(bits) for bits in places)),
                "start": In(1),
                "sample": Out(sum(reading.input.width for reading in readings)),
                "done": Out(1),
            }
        )

    def _count(self, index: int) -> Value:
        """A reading's count, made unsigned."""
        *low, high = (self.raw[place] for place in self.places[index])
        return Cat(*low, high ^ self.readings[index].signed)


def converter(
    readings: Sequence[CountScaling], places: Sequence[Sequence[int]], hold: float = inf
) -> CountScaler:
    """The smallest scaler that is done while the counts `hold` still, for so many cycles."""
    if all((r.gain, r.offset, r.bits) == (1, 0, r.input.width) for r in readings):
        return DirectWiring(readings, places)
    choices = Scaler(readings, places), PipelinedScaler(readings, places)
    return min(
        (scaler for scaler in choices if scaler.interval <= hold), key=lambda scaler: scaler.cells
    )


class DirectWiring(CountScaler):
    """A scaler that is only wires, for inputs that are declared in the sensor's own steps."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        counts = map(self._count, range(len(self.readings)))
        m.d.comb += [self.sample.eq(Cat(*counts)), self.done.eq(self.start)]
        return m


class PipelinedScaler(CountScaler):
    """A scaler that takes a sample on every cycle.

    Each reading has a tree of adders, and a stage that rounds.
    """

    def __init__(self, readings: Sequence[CountScaling], places: Sequence[Sequence[int]]) -> None:
        super().__init__(readings, places)
        self.forms = [FixedPoint.of(reading) for reading in readings]
        # A whole gain and offset need no rounding, so the count itself may be all that is summed.
        for k, reading in enumerate(readings):
            if reading.gain.denominator == reading.offset.denominator == 1:
                unrounded = {"factor": int(reading.gain), "addend": int(reading.offset), "point": 0}
                self.forms[k] = replace(self.forms[k], **unrounded)
        terms = [len(signed_digits(form.factor)) + (1 if form.addend else 0) for form in self.forms]
        self.cycles = 1 + (max(terms) - 1).bit_length()
        adders = sum((count - 1) * f.bits for count, f in zip(terms, self.forms, strict=True))
        self.cells = adders + len(self.sample) + self.cycles

    def elaborate(self, platform: object) -> Module:
        m = Module()
        steps = Signal(self.cycles)
        m.d.sync += steps.eq(Cat(self.start, steps))
        m.d.comb += self.done.eq(steps[-1])
        codes = [Signal(form.code_bits, reset_less=True, name="code") for form in self.forms]
        m.d.comb += self.sample.eq(Cat(codes))
        for index, (form, code) in enumerate(zip(self.forms, codes, strict=True)):
            total = self._sum(m, form, self._count(index))
            integer = total[form.point :]
            halfway = total[form.slack : form.point] == 0 if form.point else Const(0)
            rounded = Cat(integer[0] & ~halfway, integer[1 : len(code)])
            beyond = integer[len(code) : -1].any().replicate(len(code))
            with m.If(self.done):
                m.d.sync += code.eq(Mux(total[-1], 0, rounded | beyond))
        return m

    def _sum(self, m: Module, form: FixedPoint, count: Value) -> Value:
        """`factor * count + addend`, with its sign, one cycle before the codes are due."""
        terms = [(sign, count << shift) for shift, sign in signed_digits(form.factor)]
        terms.sort(key=lambda term: -term[0])
        if form.addend:
            terms.append((1, Const(form.addend)))
        for _ in range(self.cycles - 1):
            pairs, terms = [terms[k : k + 2] for k in range(0, len(terms), 2)], []
            for (sign, value), *others in pairs:
                for other_sign, other in others:
                    value = value + other if other_sign == sign else value - other
                held = Signal(value.shape(), reset_less=True, name="partial")
                m.d.sync += held.eq(value)
                terms.append((sign, held))
        total = Signal(signed(form.bits), name="total")
        m.d.comb += total.eq(terms[0][1])
        return total


class Scaler(CountScaler):
    """A bit-serial scaler. One adder serves all readings in turn, from the lowest bit up."""

    def __init__(self, readings: Sequence[CountScaling], places: Sequence[Sequence[int]]) -> None:
        super().__init__(readings, places)
        self.forms = [FixedPoint.of(reading) for reading in readings]
        self.steps = max(form.bits for form in self.forms)
        self.factor_bits = max(form.factor for form in self.forms).bit_length()
        self.cycles = self.interval = len(readings) * (self.steps + 2) + 1
        self.cells = 50 + self.factor_bits + len(self.sample) + len(self.raw)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        running, field = Signal(), Signal(range(len(self.forms)))
        step = Signal(range(self.steps + 2), reset_less=True)
        finishing = Signal(reset_less=True)
        m.d.sync += [
            step.eq(Mux(running & ~finishing, step + 1, 0)),
            finishing.eq(running & (step & self.steps == self.steps) & ~finishing),
            self.done.eq(finishing & running & (field == len(self.forms) - 1)),
        ]
        with m.If(finishing & running):
            last = field == len(self.forms) - 1
            m.d.sync += [field.eq(Mux(last, 0, field + 1)), running.eq(~last)]
        with m.If(self.start):
            m.d.sync += running.eq(1)

        def chosen(values: Sequence[Value | int]) -> Value:
            result = Value.cast(values[-1])
            for index, value in enumerate(values[:-1]):
                result = Mux(field == index, value, result)
            return result

        def due(name: str, masks: Sequence[int]) -> Signal:
            """For each step, that bit of the present reading's mask. It comes a cycle later."""
            bit, size = Signal(name=name, reset_less=True), 1 << len(step)
            tables = [Const(mask & (1 << self.steps) - 1, size) for mask in masks]
            mask_bits = [table.bit_select(step, 1) for table in tables]
            m.d.sync += bit.eq(
                running & (mask_bits[0] if len(set(masks)) == 1 else chosen(mask_bits))
            )
            return bit

        forms = self.forms
        carry = due("addend", [form.addend for form in forms])
        in_count = due("in_count", [(1 << form.count_bits) - 1 for form in forms])
        in_fraction = due("in_fraction", [(1 << f.point) - (1 << f.slack) for f in forms])
        in_code = due("in_code", [(1 << f.code_bits) - 1 << f.point for f in forms])
        above = due("above", [-1 << form.point + form.code_bits for form in forms])
        place = step[: (max(form.count_bits for form in forms) - 1).bit_length()]
        count_bit = Signal(reset_less=True)
        m.d.sync += count_bit.eq(
            chosen([self._count(k).bit_select(place, 1) for k in range(len(forms))])
        )

        factors = [Const(form.factor, self.factor_bits) for form in forms]
        factor = factors[0] if len({form.factor for form in forms}) == 1 else chosen(factors)
        rest = Signal(self.factor_bits, reset_less=True)
        total = (Cat(carry, rest) + Cat(carry, Mux(count_bit & in_count, factor, 0)))[1:]
        bit, idle = total[0], finishing | ~running
        halfway, beyond, negative = (
            Signal(reset_less=True, name=n) for n in ("half", "big", "neg")
        )
        m.d.sync += [
            rest.eq(Mux(idle, 0, total[1:])),
            halfway.eq(idle | halfway & ~(in_fraction & bit) & ~in_code),
            beyond.eq(~idle & (beyond | above & bit)),
            negative.eq(bit),
        ]

        codes = [Signal(form.code_bits, reset_less=True, name="code") for form in forms]
        m.d.comb += self.sample.eq(Cat(codes))
        for index, code in enumerate(codes):
            # Clearing the lowest bit of a code that lay half way makes it the even one.
            shifted = Cat(code[1:], bit & ~halfway) | finishing.replicate(len(code))
            with m.If((field == index) & (in_code | finishing & beyond)):
                m.d.sync += code.eq(Mux(finishing & negative, 0, shifted))
        return m
