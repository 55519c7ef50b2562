"""What a rule file knows, as a flat list of named truth signals.

The parser makes a `Theory`, training returns a better one, the printer turns either back into
text, and `model/compiler` turns either into integers. Its parts are defined in `elements.py`.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from lnn_hw.errors import LnnError
from lnn_hw.rules.clocks import reads_events
from lnn_hw.rules.conventions import Conventions
from lnn_hw.rules.elements import (
    RECORDING,
    AnySignal,
    Bound,
    Concept,
    Conclusion,
    EachEvent,
    Estimate,
    Extremum,
    Feature,
    Formula,
    Gate,
    Inference,
    LastSampleSignal,
    Lately,
    Literal,
    Points,
    Previous,
    Quantity,
    Remembering,
    Restriction,
    Rule,
    ShapeMembership,
    Tunable,
    Was,
    parts,
)
from lnn_hw.rules.events import EventSettings
from lnn_hw.rules.features import FEATURES
from lnn_hw.rules.fields import Field
from lnn_hw.rules.order import in_order
from lnn_hw.rules.reserved import DUE, EVENT, LOST, RESTART, URGENT, deciders, silence, verdict

# The version of `model.json`, and of the meaning of the rules inside it.
FORMAT = 3


@dataclass(frozen=True)
class Theory:
    """The knowledge of one rule file: its ports, its definitions and its conclusions.

    Each quantity and signal comes after those that it reads. Names are unique across all.
    `rules` and `restrictions` conclude labels; `estimates`, `bounds` and `inference` concern
    numbers. `groups` are named sets of labels. The column `recording` tells separate streams apart,
    and there are `rate` samples in a second.

    A result is due on `every` so many samples, or where `due` holds. Sums over a recording have
    room for the `longest` number of samples, which is 0 if the length does not matter.

    The named signals in `normal` are the ways of being healthy, for the output that is an anomaly.
    `conventions` say how recordings are read, and which of them share a person or a machine.
    `events` say how often events may come, and which of their results are sent. The outputs of
    `formulas` are not among the `outputs`, since no table has them and nothing learns them.

    The rules of a saved model keep the meaning that they had in its `format`. See `migration.py`.
    """

    inputs: tuple[Field, ...]
    outputs: tuple[Field, ...]
    quantities: Mapping[str, Quantity]
    signals: Mapping[str, AnySignal]
    rules: tuple[Rule, ...]
    estimates: tuple[Estimate, ...] = ()
    bounds: tuple[Bound, ...] = ()
    inference: Mapping[str, Inference] = field(default_factory=dict)
    every: int = 1
    recording: str = ""
    points: tuple[Points, ...] = ()
    restrictions: tuple[Restriction, ...] = ()
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    rate: Fraction | None = None
    due: Literal | None = None
    longest: int = 0
    normal: tuple[str, ...] = ()
    conventions: Conventions = field(default_factory=Conventions)
    format: int = FORMAT
    events: EventSettings = field(default_factory=EventSettings)
    formulas: tuple[Formula, ...] = ()

    @property
    def ports(self) -> tuple[Field, ...]:
        """The outputs that are sent. The bit of `send when` is hidden, unless it is alone."""
        return tuple(o for o in self.outputs if o.name != self.events.send_when) or self.outputs

    @property
    def hidden(self) -> str:
        """The name of the hidden bit that withholds results, if there is one."""
        return self.events.send_when if self.ports != self.outputs else ""

    @property
    def lacks_trigger(self) -> bool:
        """Whether labels mark events that no line finds, so that training has to."""
        return self.conventions.marks_events and not self.due and self.every == 1

    @property
    def loses_events(self) -> bool:
        """Whether an event that comes too soon is lost, and counted."""
        return bool(self.events.rate and self.rate and self.due and self.block is None)

    @property
    def conclusions(self) -> tuple[Conclusion, ...]:
        """Every line that concludes something about an output."""
        return (*self.rules, *self.estimates, *self.points, *self.restrictions, *self.bounds)

    @property
    def interlocks(self) -> list[Rule | Restriction | Bound]:
        return [*(rule for rule in self.rules if rule.always), *self.restrictions, *self.bounds]

    @property
    def block(self) -> int | None:
        """The window from one result to the next, where they are apart but no event marks them."""
        if (
            self.due
            and not self.due.negated
            and isinstance(self.signals.get(self.due.name), LastSampleSignal)
        ):
            return RECORDING
        return self.every if self.every > 1 else None

    def guards(self) -> list[Literal]:
        """The conditions of the interlocks."""
        return [lock.condition for lock in self.interlocks if lock.condition]

    def tripping_guards(self) -> list[Literal]:
        """The conditions of the interlocks that can trip between results.

        One that reads only earlier results cannot. Nor can one on the hidden bit, which only says
        what becomes of an event.
        """
        inputs, hidden = {field.name for field in self.inputs}, self.hidden
        guards = (x.condition for x in self.interlocks if x.condition and x.output != hidden)
        return [
            guard
            for guard in dict.fromkeys(guards)
            if self.sources([guard]) & inputs or any(map(reads_events, self.inside([guard])))
        ]

    def facts(self) -> dict[str, Concept]:
        """The comparisons that have no spread."""
        return {k: s for k, s in self.signals.items() if isinstance(s, Concept) and not s.spread}

    def exact(self) -> list[object]:
        """The parts that must not be rounded: facts, and interlocks' conditions and values."""
        return [*self.facts(), *self.guards(), *(bound.value for bound in self.bounds)]

    def tripping(self, guard: Literal) -> Literal:
        """An interlock's condition as it was written. The parser holds it until the next result."""
        match self.signals.get(guard.name):
            case Lately("any", literal, self.block, named=False) if not guard.negated:
                return literal
        return guard

    def holds_value(self, bound: Bound) -> bool:
        """Whether an interlock waits for the end of a block, with a value that may change."""
        guard = bound.condition
        waits = guard is not None and self.tripping(guard) != guard
        inputs = {field.name for field in self.inputs}
        return waits and any(
            isinstance(part, Feature | Literal | Tunable)
            or (isinstance(part, str) and part in inputs)
            for part in self.inside([bound.value])
        )

    def default(self, output: Field) -> Fraction:
        """A number's value where no rule fires."""
        declared = self.inference.get(output.name, Inference()).default
        return (output.low + output.high) / 2 if declared is None else declared

    def reads(self, name: str) -> list[str]:
        """The names in the definition of a quantity or a signal."""
        inside = parts(self.signals.get(name, self.quantities.get(name)))
        return [p if isinstance(p, str) else p.name for p in inside if isinstance(p, str | Literal)]

    def order(self) -> list[str]:
        """Quantities and signals together, each after those that it reads."""
        return in_order({name: self.reads(name) for name in (*self.quantities, *self.signals)})

    def inside(self, roots: Iterable[object]) -> Iterator[object]:
        """The parts of some names, quantities or literals, and of all that they read."""
        seen, pending = set(), list(roots)
        while pending:
            for part in parts(pending.pop()):
                yield part
                name = part.name if isinstance(part, Literal) else part
                if isinstance(name, str) and name not in seen:
                    seen.add(name)
                    pending.append(self.signals.get(name, self.quantities.get(name)))

    def sources(self, roots: Iterable[object]) -> set[str]:
        """The names of all the inputs, quantities and signals `inside` some roots."""
        names = (p.name if isinstance(p, Literal) else p for p in self.inside(roots))
        return {name for name in names if isinstance(name, str)}

    def cone(self, names: Iterable[str]) -> set[str]:
        """The given signals, and all the signals and bit inputs that they read."""
        roots = set(names)
        return roots | {part.name for part in self.inside(roots) if isinstance(part, Literal)}

    def recalled(self) -> set[str]:
        """The outputs whose earlier results are read."""
        return {part.output for part in self.parts() if isinstance(part, Was | Previous)}

    def opaque(self) -> set[str]:
        """Signals that a classifier takes as given, computed by the integer model."""
        opaque_kinds = ShapeMembership | Extremum | Remembering
        return {name for name, signal in self.signals.items() if isinstance(signal, opaque_kinds)}

    def locked(self) -> set[str]:
        """The names of the signals that a classifier's training must not touch.

        They are the `fixed` signals, and all that an interlock, an event, a feature or an opaque
        signal reads.
        """
        under = (x for part in self.parts() if isinstance(part, Feature) for x in part.operands)
        guards = [*self.guards(), self.due, self.events.restart, *under]
        roots = self.opaque() | {guard.name for guard in guards if isinstance(guard, Literal)}
        return self.cone(roots) | {name for name, signal in self.signals.items() if signal.fixed}

    @property
    def timed(self) -> bool:
        """Whether the order of rows matters."""
        if self.every > 1 or self.due or self.recording or self.rate:
            return True
        if self.conventions.marks_events:
            return True
        return any(output.ahead for output in self.outputs) or any(
            FEATURES[p.op].timed
            if isinstance(p, Feature)
            else isinstance(p, Remembering | Previous | EachEvent)
            for p in self.parts()
        )

    def parts(self) -> Iterator[object]:
        """Everything that is written in a definition or in a value."""
        lines: list[Estimate | Bound | Formula] = [*self.estimates, *self.bounds, *self.formulas]
        values = (line.value for line in lines)
        for root in (*self.quantities.values(), *self.signals.values(), *values):
            yield from parts(root)

    def reserved(self) -> set[str]:
        """The names of the outputs, and of the signals that decide them."""
        names = (name for output in self.outputs for name in (output.name, *deciders(output)))
        added = [formula.output.name for formula in self.formulas]
        return {DUE, EVENT, RESTART, URGENT, *names, *added, *([LOST] if self.events.rate else [])}

    def beliefs(self, output: Field) -> list[Rule]:
        """The rules that are joined into the verdicts on a bit or a label."""
        return [r for r in self.rules if r.output == output.name and not (r.always or r.first)]

    def _sends_by_default(self) -> bool:
        """Whether no line could set the hidden bit, so that every result would be withheld."""
        lines = (line for line in self.conclusions if line.output == self.hidden)
        return all(isinstance(line, Rule) and line.label == "0" for line in lines)

    def verdicts(self, output: Field) -> dict[str, Gate]:
        """The gates that join the beliefs about an output: see `verdict` for their names.

        Interlocks and `first` rules take no part. A bit that has rules for one value only is
        otherwise the other.
        """
        if not output.labels:
            tests = [rule.condition for rule in self.estimates if rule.output == output.name]
            silent = Gate("and", tuple(~test for test in tests if test))
            return {silence(output): silent} if None in tests else {}
        beliefs = self.beliefs(output)
        reasons = {
            label: tuple(r.condition for r in beliefs if r.label == label and r.condition)
            for label in output.labels
        }
        fallback = next((rule.label for rule in beliefs if rule.condition is None), None)
        if not beliefs and output.name == self.hidden and self._sends_by_default():
            fallback = "1"
        if fallback is None and output.kind == "bit":
            fallback = next((label for label in output.labels if not reasons[label]), None)
        gates = {}
        if fallback is not None:
            silent = Gate("and", tuple(~c for group in reasons.values() for c in group))
            gates[silence(output)] = silent
            reasons[fallback] += (Literal(silence(output)),)
        return gates | {verdict(output, k): Gate("or", reasons[k]) for k in output.labels}


def check_trigger(theory: Theory) -> None:
    """Refuses rules that are to be compiled with no data, if nothing in them finds their events."""
    if theory.lacks_trigger:
        raise LnnError(
            "The rules say that labels mark events, but not how to find one. Give recordings to "
            "learn a trigger from, or write it yourself with 'decide when'."
        )
