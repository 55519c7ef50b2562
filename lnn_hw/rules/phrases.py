"""Writes conditions, quantities, shapes and types as rule text."""

from collections.abc import Iterable
from dataclasses import replace
from enum import IntEnum, auto
from fractions import Fraction
from typing import NamedTuple

from lnn_hw.rules import spelling
from lnn_hw.rules.clocks import HALF, Clocks, is_clocked
from lnn_hw.rules.elements import (
    DEFAULT_MEMBER_BITS,
    DEFAULT_TRUTH_BITS,
    RECORDING,
    SHARED,
    AnySignal,
    Arithmetic,
    Concept,
    EachEvent,
    Extremum,
    Feature,
    Gate,
    Is,
    LastSampleSignal,
    Latch,
    Lately,
    Literal,
    Previous,
    Quantity,
    ShapeMembership,
    Tunable,
    Was,
)
from lnn_hw.rules.features import FEATURES, Band, Hertz, Order, Weights
from lnn_hw.rules.fields import Field
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.spelling import number
from lnn_hw.rules.structure import names_in
from lnn_hw.rules.theory import FORMAT, Theory
from lnn_hw.rules.unconverted import Unconverted


class Precedence(IntEnum):
    """The levels of how tightly a piece of text binds, from the loosest."""

    UNTIL = auto()
    FOR = auto()
    OR = auto()
    XOR = auto()
    AND = auto()
    NOT = auto()
    TEST = auto()
    SUM = auto()
    PRODUCT = auto()
    SIGNED = auto()
    HELD = auto()
    PAST = auto()
    ATOM = auto()


class Phrase(NamedTuple):
    """A piece of rule text, and the `level` of precedence at which it binds.

    `pieces` are the parts between which a long line may break, inside the `opening`.
    """

    text: str
    level: Precedence
    pieces: tuple[str, ...] = ()
    opening: str = "("

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


class Phrases:
    """A writer of one theory's conditions and quantities as text.

    Signals that have no name are written out where they are used.
    """

    def __init__(self, theory: Theory) -> None:
        self.theory = theory
        self.unconverted = Unconverted(theory)
        self._clocks = Clocks(theory.quantities, theory.signals)
        self._holds_values = any(map(is_clocked, theory.parts()))
        self._bodies: dict[str, Phrase] = {}
        # A user's own name hides a built-in one.
        self._has_partly = "partly" not in names_in(theory)
        for name in theory.order():
            if name in theory.signals:
                self._bodies[name] = self._signal(theory.signals[name])
            else:
                quantity = self.unconverted.define(name, theory.quantities[name])
                self._bodies[name] = self._quantity(quantity)

    def condition(self, literal: Literal) -> str:
        return self._literal(literal).text

    def quantity(self, quantity: Quantity) -> str:
        return self._quantity(self.unconverted.quantity(quantity)).text

    def _sides(self, a: Quantity, b: Quantity, concept: Concept) -> list[str]:
        sides = self.unconverted.compared(a, b, soft=bool(concept.spread))
        texts = [self._quantity(side).text for side in sides]
        if self.theory.rate and isinstance(b, Fraction) and self._clocks.is_period(sides[0]):
            # A period is compared with a time, and only a plain number can have a unit.
            if b and "/" not in texts[1]:
                texts[1] += " s"
            elif b:
                texts[0] = f"1 * {self._quantity(sides[0]).at(Precedence.SIGNED)}"
        return texts

    def _unit(self, operands: Iterable[Quantity | Literal]) -> str:
        """The unit after a length in samples, which is needed only for a value held at events."""
        if self._holds_values and any(self._clocks.of(x).is_held for x in operands):
            return " samples"
        return ""

    def _unnamed(self, literal: Literal) -> AnySignal | None:
        signal = self.theory.signals.get(literal.name)
        return None if signal is None or signal.named else signal

    def _literal(self, literal: Literal) -> Phrase:
        signal = self._unnamed(literal)
        body = self._bodies[literal.name] if signal else self._quantity(literal.name)
        if not literal.negated:
            return body
        match signal:
            case Is():
                text = f"{spelling.name(signal.input)} is not {spelling.label(signal.label)}"
                return Phrase(text, Precedence.TEST)
            case Was():
                text = f"{spelling.name(signal.output)} was not {spelling.label(signal.label)}"
                return Phrase(text, Precedence.TEST)
            case Gate(op="xor"):
                return Phrase(
                    " == ".join(self._texts(signal.literals, Precedence.ATOM)), Precedence.TEST
                )
            case Gate(op="at least", literals=[_, *_]) if (
                0 < signal.count <= len(signal.literals) + 1
            ):
                return self._count("at most", signal.count - 1, signal)
        return Phrase(f"not {body.at(Precedence.SUM)}", Precedence.NOT)

    def _texts(self, literals: Iterable[Literal], level: int) -> list[str]:
        return [self._literal(literal).at(level) for literal in literals]

    def _beside(self, literal: Literal, level: int) -> str:
        """An operand of `for` or `until`, where `or` and `xor` need parentheses."""
        phrase = self._literal(literal)
        loose = phrase.level in (Precedence.OR, Precedence.XOR) and self.theory.format == FORMAT
        return phrase.at(Precedence.AND if loose else level)

    def _signal(self, signal: AnySignal) -> Phrase:
        match signal:
            case Concept() if signal == SHARED and self._has_partly:
                return Phrase("partly", Precedence.ATOM)
            case Concept(quantity, ">", threshold, 0) if threshold == HALF and _is_truth(quantity):
                return self._quantity(quantity)
            case Concept(quantity=Arithmetic("-", (a, b)), threshold=0) if not any(
                isinstance(side, Fraction) for side in (a, b)
            ):
                text = f" {signal.op} ".join(self._sides(a, b, signal)) + _softness(signal)
            case Concept():
                sides = self._sides(signal.quantity, signal.threshold, signal)
                text = f" {signal.op} ".join(sides) + _softness(signal)
            case Is():
                text = f"{spelling.name(signal.input)} is {spelling.label(signal.label)}"
            case ShapeMembership():
                bits = f" bits {signal.bits}" if signal.bits != DEFAULT_MEMBER_BITS else ""
                text = f"{self.quantity(signal.quantity)} is {shape_text(signal.shape)}{bits}"
            case Extremum():
                return Phrase(
                    f"{signal.op}({', '.join(self._texts(signal.literals, 0))})", Precedence.ATOM
                )
            case Was():
                text = f"{spelling.name(signal.output)} was {spelling.label(signal.label)}"
            case LastSampleSignal():
                return Phrase("last_sample", Precedence.ATOM)
            case Latch():
                pair = (self._beside(side, Precedence.FOR) for side in (signal.set, signal.clear))
                return Phrase(" until ".join(pair), Precedence.UNTIL)
            case Lately("starts" | "ends" as op, literal):
                return Phrase(f"{op}({self.condition(literal)})", Precedence.ATOM)
            case Lately("for" | "decisions" as op, literal, length):
                unit = " decisions" if op == "decisions" else self._unit([literal])
                return Phrase(
                    f"{self._beside(literal, Precedence.OR)} for {length}{unit}", Precedence.FOR
                )
            case Lately(op, literal, length):
                return _window(op, self._literal(literal), length, self._unit([literal]))
            case Gate():
                return self._gate(signal)
        return Phrase(text, Precedence.TEST)

    def _gate(self, gate: Gate) -> Phrase:
        if gate.op == "at least":
            if 0 <= gate.count <= len(gate.literals) and gate.literals:
                return self._count("at least", gate.count, gate)
            return Phrase("true" if gate.count <= 0 else "false", Precedence.ATOM)
        if not gate.literals:
            return Phrase("true" if gate.op == "and" else "false", Precedence.ATOM)
        if len(gate.literals) == 1:
            return self._literal(gate.literals[0])
        if gate.op == "and" and len(gate.literals) == 2 and (pair := self._pair(*gate.literals)):
            return pair
        # Parentheses are kept even where precedence would do: they read better.
        first, *rest = self._texts(gate.literals, Precedence.NOT)
        if gate.op == "xor" and self._literal(gate.literals[0]).level == Precedence.XOR:
            first = self._literal(gate.literals[0]).text
        pieces = (first, *(f"{gate.op} {text}" for text in rest))
        return Phrase(" ".join(pieces), Precedence[gate.op.upper()], pieces)

    def _pair(self, left: Literal, right: Literal) -> Phrase | None:
        """The conjunction of two literals as `in`, `==` or `exactly`, if it says one of those."""
        a, b = self._unnamed(left), self._unnamed(right)
        if (
            isinstance(a, Concept)
            and isinstance(b, Concept)
            and not (left.negated or right.negated)
        ):
            mirrored = replace(a, op="<=", threshold=b.threshold)
            # A range that is narrower than its spread is not read as a product.
            narrowest = a.spread if self.theory.format == FORMAT else 0
            is_range = a.op == ">=" and b == mirrored and a.threshold + narrowest <= b.threshold
            if is_range and not self._clocks.is_period(a.quantity):
                span = f"in {number(a.threshold)} .. {number(b.threshold)}"
                span = f"== {number(a.threshold)}" if a.threshold == b.threshold else span
                subject = self._sides(a.quantity, a.threshold or b.threshold, a)[0]
                return Phrase(f"{subject} {span}{_softness(a)}", Precedence.TEST)
        if isinstance(a, Gate) and a.op == "at least" and right.negated and not left.negated:
            exact = b == replace(a, count=a.count + 1) and 0 <= a.count <= len(a.literals)
            return self._count("exactly", a.count, a) if exact and a.literals else None
        return None

    def _count(self, word: str, count: int, gate: Gate) -> Phrase:
        *first, last = self._texts(gate.literals, 0)
        opening, pieces = f"{word} {count} of (", (*(f"{text}," for text in first), last)
        return Phrase(f"{opening}{' '.join(pieces)})", Precedence.ATOM, pieces, opening)

    def _quantity(self, quantity: Quantity | Literal) -> Phrase:
        if isinstance(quantity, Literal):
            return self._literal(quantity)
        if isinstance(quantity, str):
            return Phrase(spelling.name(quantity), Precedence.ATOM)
        if isinstance(quantity, Feature):
            return self._feature(quantity)
        if isinstance(quantity, Previous):
            return Phrase(f"previous({spelling.name(quantity.output)})", Precedence.ATOM)
        if isinstance(quantity, EachEvent):
            return Phrase("each_event", Precedence.ATOM)
        if isinstance(quantity, Tunable):
            return Phrase(
                f"{number(quantity.default)} in {type_text(quantity.field)}", Precedence.TEST
            )
        if not isinstance(quantity, Arithmetic):
            return Phrase(number(quantity), Precedence.SIGNED if quantity < 0 else Precedence.ATOM)
        first, *rest = operands = [self._quantity(operand) for operand in quantity.operands]
        match quantity.op:
            case "+":
                terms = map(self._term, quantity.operands[1:])
                return Phrase(first.at(Precedence.PRODUCT) + "".join(terms), Precedence.SUM)
            case "-":
                return Phrase(
                    " - ".join(x.at(Precedence.PRODUCT) for x in operands), Precedence.SUM
                )
            case "*":
                return Phrase(
                    " * ".join(x.at(Precedence.SIGNED) for x in operands), Precedence.PRODUCT
                )
            case "/":
                text = f"{first.at(Precedence.PRODUCT)} / {rest[0].at(Precedence.SIGNED)}"
                return Phrase(text, Precedence.PRODUCT)
            case "neg":
                return Phrase(f"-{first.at(Precedence.HELD)}", Precedence.SIGNED)
        return Phrase(f"{quantity.op}({', '.join(x.text for x in operands)})", Precedence.ATOM)

    def _feature(self, feature: Feature) -> Phrase:
        first, *rest = operands = [self._quantity(operand) for operand in feature.operands]
        constant = isinstance(feature.operands[-1], Fraction)
        numbers = not any(isinstance(x, Literal) for x in feature.operands)
        if feature.op == "ratio" and numbers and not constant:
            # It goes in parentheses wherever a product would take it apart.
            return Phrase(
                f"{first.at(Precedence.SIGNED)} / {rest[0].at(Precedence.SIGNED)}", Precedence.SUM
            )
        if feature.op == "at":
            return Phrase(
                f"{first.at(Precedence.PAST)} at {rest[0].at(Precedence.ATOM)}", Precedence.HELD
            )
        texts = [operand.text for operand in operands]
        for kind, value in FEATURES[feature.op].grouped(feature.settings):
            if kind in (Band, Hertz):
                texts.append(" .. ".join(map(_hertz, value if kind is Band else [value])))
            elif kind is Weights:
                texts += map(number, value)
            else:
                prefix = "order " if kind is Order else ""
                texts.append(prefix + number(Fraction(value)))
        unit = " event" if feature.length == 1 else " events"
        if not feature.events:
            unit = self._unit(feature.operands) if feature.length else ""
        return _window(feature.op, first._replace(text=", ".join(texts)), feature.length, unit)

    def _term(self, quantity: Quantity) -> str:
        """A later term of a sum, with its sign."""
        sign = "-"
        match quantity:
            case Arithmetic("neg", (inner,)):
                quantity = inner
            case Arithmetic("*", (Fraction() as factor, *rest)) if factor < 0:
                quantity = Arithmetic("*", (-factor, *rest))
            case Fraction() if quantity < 0:
                quantity = -quantity
            case _:
                sign = "+"
        return f" {sign} {self._quantity(quantity).at(Precedence.PRODUCT)}"


def _is_truth(quantity: Quantity) -> bool:
    """Whether a quantity is written as a condition: `each_event`, or a truth held at events."""
    if isinstance(quantity, Feature) and quantity.op in ("at", "ago", "min", "max"):
        return is_clocked(quantity) and isinstance(quantity.operand, Literal)
    return isinstance(quantity, EachEvent)


def _window(op: str, operand: Phrase, length: int | None, unit: str) -> Phrase:
    if op == "ago":
        return Phrase(f"{operand.at(Precedence.ATOM)} ago {length}{unit}", Precedence.PAST)
    if length is None:
        return Phrase(f"{op}({operand.text})", Precedence.ATOM)
    over = "recording" if length == RECORDING else f"{length}{unit}"
    return Phrase(f"{op}({operand.text} over {over})", Precedence.ATOM)


def _hertz(value: Fraction) -> str:
    """A frequency as text. A quotient cannot have a unit, and is in hertz without one."""
    text = number(value)
    return text if text.startswith("(") else f"{text} Hz"


def _softness(concept: Concept) -> str:
    if not concept.spread:
        return ""
    bits = f" bits {concept.bits}" if concept.bits != DEFAULT_TRUTH_BITS else ""
    return f" +- {number(concept.spread)}{bits}"


def shape_text(shape: Shape) -> str:
    if shape.name:
        return spelling.name(shape.name)
    values = [number(value) for value in shape.values]
    if shape.kind == "points":
        values = [f"{x}: {y}" for x, y in zip(values[::2], values[1::2], strict=True)]
    return f"{shape.kind}({', '.join(values)})"


def type_text(field: Field) -> str:
    if field.kind == "bit":
        return "anomaly" if field.anomaly else "bit"
    if field.kind == "labels":
        return " | ".join(map(spelling.label if field.top else spelling.quoted, field.labels))
    unit = spelling.quoted if field.unit.replace(".", "").isdecimal() else spelling.label
    grid = {"default": "", "step": f" step {number(field.step)}", "bits": f" bits {field.width}"}
    span = f"{number(field.low)} .. {number(field.high)}"
    if field.unit:
        span += f" {unit(field.unit)}"
    return span + grid[field.grid]
