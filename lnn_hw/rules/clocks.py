"""Tells at which events a value changes: the clock on which a window over events ticks."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from fractions import Fraction

from lnn_hw.rules.elements import (
    AnySignal,
    Arithmetic,
    Concept,
    EachEvent,
    Extremum,
    Feature,
    Gate,
    LastSampleSignal,
    Lately,
    Literal,
    Quantity,
    ShapeMembership,
    Tunable,
    parts,
)
from lnn_hw.rules.features import FEATURES

# A condition has an event wherever it becomes true.
Clock = Literal | EachEvent
HALF = Fraction(1, 2)
# The condition `each_event`.
EACH_EVENT = Concept(EachEvent(), ">", HALF)
# These features have the unit of their operand, and on a steady one its value too.
LEVELS = ("at", "ago", "mean", "median", "min", "max", "ema", "peak")


@dataclass(frozen=True)
class Clocking:
    """A description of when a value changes.

    Attributes:
        clocks: The distinct clocks at whose events some part of it is held.
        is_live: Whether some part of it may change on any sample.
        has_period: Whether some part of it is a `period`, which is long until it is measured.
        is_late: Whether that is a period of its own clock, so that it starts at the second event.
    """

    clocks: tuple[Clock, ...] = ()
    is_live: bool = False
    has_period: bool = False
    is_late: bool = False

    @property
    def is_held(self) -> bool:
        """Whether the value changes at events alone."""
        return bool(self.clocks) and not self.is_live


def is_clocked(part: object) -> bool:
    """Whether a part of a definition is a feature that changes only at events."""
    return isinstance(part, Feature) and (part.events or part.op in ("at", "period"))


def reads_events(part: object) -> bool:
    """Whether a part of a definition is such a feature, or is `each_event`."""
    return is_clocked(part) or isinstance(part, EachEvent)


class Clocks:
    """The clocks of the values of one rule file. Its definitions may still be growing."""

    def __init__(
        self, quantities: Mapping[str, Quantity], signals: Mapping[str, AnySignal]
    ) -> None:
        self._quantities, self._signals = quantities, signals
        self._known: dict[Feature, Clocking] = {}

    def of(self, root: object) -> Clocking:
        """The clocking of a quantity or a literal."""
        clockings, seen, pending = [], set[str](), [root]
        while pending:
            match part := pending.pop():
                case Literal(name) | str(name):
                    if name not in seen:
                        seen.add(name)
                        pending.append(self._signals.get(name, self._quantities.get(name)))
                case Feature() if is_clocked(part):
                    clockings.append(self.of_feature(part))
                case Feature() if not FEATURES[part.op].timed:
                    pending += part.operands
                case Arithmetic():
                    pending += part.operands
                case Concept() | ShapeMembership():
                    pending.append(part.quantity)
                case Gate() | Extremum():
                    pending += part.literals
                case Fraction() | Tunable():
                    pass
                case _:
                    clockings.append(Clocking(is_live=True))
        return self._joined(clockings)

    def of_feature(self, feature: Feature) -> Clocking:
        """The clocking of a feature that `is_clocked`. With several clocks it has no meaning."""
        if feature not in self._known:
            if feature.op == "period":
                clocking = Clocking((self.clock(feature.operand),), has_period=True, is_late=True)
            elif feature.op == "at":
                inner, clock = self.of(feature.operand), self.clock(feature.others[0])
                has_same_clock = [*map(self._meaning, inner.clocks)] == [self._meaning(clock)]
                clocking = Clocking(
                    (clock,), False, inner.has_period, inner.is_late and has_same_clock
                )
            else:
                inner = self._joined([self.of(operand) for operand in feature.operands])
                clocking = replace(inner, clocks=inner.clocks or (EachEvent(),), is_live=False)
            self._known[feature] = clocking
        return self._known[feature]

    def clock(self, condition: object) -> Clock:
        """The clock of a condition, whichever way `each_event` is given."""
        if isinstance(condition, EachEvent):
            return condition
        literal = Literal(condition) if isinstance(condition, str) else condition
        assert isinstance(literal, Literal), "a clock is a condition"
        signal = self._signals.get(literal.name)
        if signal and not literal.negated and _bare(signal) == EACH_EVENT:
            return EachEvent()
        return literal

    def reads_each_event(self, root: object) -> bool:
        """Whether a value depends on the events of `decide when`, on any sample."""
        seen, pending = set[str](), [root]
        while pending:
            for part in parts(pending.pop()):
                if isinstance(part, EachEvent):
                    return True
                is_window = isinstance(part, Feature) and part.events
                if is_window and EachEvent() in self.of(part).clocks:
                    return True
                name = part.name if isinstance(part, Literal) else part
                if isinstance(name, str) and name not in seen:
                    seen.add(name)
                    pending.append(self._signals.get(name, self._quantities.get(name)))
        return False

    def is_pulse(self, literal: Literal) -> bool:
        """Whether a condition is known never to hold on two samples in a row."""
        pending, seen = [literal], {literal}
        while pending:
            literal = pending.pop()
            match None if literal.negated else self._signals.get(literal.name):
                case Lately("starts" | "ends") | LastSampleSignal():
                    return True
                case Gate("and", literals):
                    pending += set(literals) - seen
                    seen.update(literals)
        return False

    def is_period(self, quantity: object) -> bool:
        """Whether a quantity is a `period`, or a level, a sum or a difference of some."""
        seen, pending = set[str](), [quantity]
        while pending:
            match part := pending.pop():
                case str() if part in self._quantities:
                    if part not in seen:
                        seen.add(part)
                        pending.append(self._quantities[part])
                case Feature("period"):
                    pass
                case Feature(op, operand) if op in (*LEVELS, "sum", "change", "range", "std"):
                    pending.append(operand)
                case Arithmetic("+" | "-" | "neg" | "abs" | "min" | "max", operands):
                    pending += operands
                case _:
                    return False
        return True

    def _joined(self, clockings: list[Clocking]) -> Clocking:
        clocks = {self._meaning(clock): clock for part in clockings for clock in part.clocks}
        return Clocking(
            tuple(clocks.values()),
            any(part.is_live for part in clockings),
            any(part.has_period for part in clockings),
            any(part.is_late for part in clockings),
        )

    def _meaning(self, part: object) -> Hashable:
        """A key that is equal for conditions that are written alike, whatever their names."""
        if isinstance(part, Literal):
            signal = self._signals.get(part.name)
            if signal is None or signal.named:
                return part
            return self._meaning(_bare(signal)), part.negated
        if isinstance(part, tuple):
            return tuple(map(self._meaning, part))
        if is_dataclass(part):
            values = (getattr(part, field.name) for field in fields(part) if field.compare)
            return type(part).__name__, *map(self._meaning, values)
        return part


def _bare(signal: AnySignal) -> AnySignal:
    return replace(signal, named=False, fixed=False)
