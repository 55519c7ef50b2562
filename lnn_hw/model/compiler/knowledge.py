"""Turns a theory into integer units."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any

from lnn_hw.errors import LnnError
from lnn_hw.model.compiler import outputs
from lnn_hw.model.compiler.concepts import concept_unit, member_unit
from lnn_hw.model.compiler.inference import infer
from lnn_hw.model.compiler.linear import Scaled
from lnn_hw.model.compiler.quantities import Quantities
from lnn_hw.model.compiler.triggers import add_triggers, pacing_of
from lnn_hw.model.format2.quantities import Format2Quantities
from lnn_hw.model.network import Model
from lnn_hw.model.normal import Check, compile_normal, score_field
from lnn_hw.model.tracer import Tracer
from lnn_hw.model.units.basic import AtLeast, Between, Choice, LNeuron, Recent, Unit
from lnn_hw.model.units.events import LOST_FIELD
from lnn_hw.model.units.fuzzy import Number, Zadeh
from lnn_hw.model.units.memory import Earlier, Lasting, LastSample, SetReset, Tripped
from lnn_hw.model.units.signals import Running
from lnn_hw.rules.clocks import reads_events
from lnn_hw.rules.elements import (
    RECORDING,
    AnySignal,
    Arithmetic,
    Concept,
    Extremum,
    Feature,
    Gate,
    Is,
    LastSampleSignal,
    Latch,
    Lately,
    Literal,
    Quantity,
    ShapeMembership,
    Was,
)
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_DURATION
from lnn_hw.rules.reserved import DUE, URGENT
from lnn_hw.rules.terms import terms_of
from lnn_hw.rules.theory import FORMAT, Theory


@dataclass(frozen=True)
class CompiledRules:
    """A theory's rules as integer units.

    `units` holds every quantity, signal and verdict under the theory's own name for it. `choices`
    and `numbers` hold each output as the rules alone decide it: a hybrid replaces their scores or
    their source. `flags` are further outputs, which hold a formula, tell where no rule for a number
    fires, count lost events, or hold an anomaly's score, whose parts are the `checks`. `tracer`
    holds the graph of `units`. `deciding` stands in for the condition of each interlock whose
    trips may wait.
    """

    tracer: Tracer
    units: tuple[Unit, ...]
    choices: tuple[Choice, ...]
    quantities: dict[str, Scaled]
    numbers: tuple[Number, ...] = ()
    flags: tuple[Field, ...] = ()
    checks: tuple[Check, ...] = ()
    deciding: dict[Literal, Literal] = field(default_factory=dict)

    def model(
        self, theory: Theory, units: Iterable[Unit], written: str = "", learned: str = ""
    ) -> Model:
        """A model with the theory's ports. `units` is all of its units."""
        return Model(
            theory.inputs,
            (*theory.ports, *self.flags),
            tuple(units),
            written,
            learned,
            every=theory.every,
            recording=theory.recording,
            rate=theory.rate,
            due=DUE if theory.due else "",
            longest=theory.longest,
            format=theory.format,
            send_when=theory.hidden,
            urgent=URGENT if URGENT in self.tracer.names else "",
            event_delay=theory.events.delay,
            event_rate=theory.events.rate,
            pacing=pacing_of(theory),
        )


def compiled_signals(theory: Theory) -> Quantities:
    """The builder that holds a theory's quantities and signals, but not yet its outputs."""
    return _Compiler(theory).quantities


def compile_knowledge(theory: Theory) -> CompiledRules:
    compiler, choices, numbers, flags = _Compiler(theory), [], [], []
    q, checks = compiler.quantities, list[Check]()
    for line in theory.formulas:
        with _rescalable(line.output.name):
            flags.append(outputs.formula(q, line))
    for output in theory.outputs:
        with _rescalable(output.name):
            for name, gate in theory.verdicts(output).items():
                compiler.signal(name, gate)
            if output.anomaly:
                choice, checks = compile_normal(
                    q, theory, output, outputs.choice(q, theory, output)
                )
                choices.append(choice)
                flags.append(score_field(output))
            elif output.labels:
                choices.append(outputs.choice(q, theory, output))
            else:
                believed, flag = infer(q, theory, output, compiler.key)
                numbers.append(outputs.number(q, theory, output, believed))
                flags += [flag] if flag else []
    if theory.loses_events:
        flags.append(LOST_FIELD)
    deciding = {guard: q.deciding(guard) for guard in q.waiting}
    contents = (*q.units,), (*choices,), q.named, (*numbers,), (*flags,), (*checks,)
    return CompiledRules(q.tracer, *contents, deciding)


def compile_rules(theory: Theory, written: str = "", learned: str = "") -> Model:
    """The model that decides by the rules alone."""
    k = compile_knowledge(theory)
    return k.model(theory, (*k.units, *k.choices, *k.numbers), written, learned)


@contextmanager
def _rescalable(name: str) -> Iterator[None]:
    try:
        yield
    except OverflowError:
        raise LnnError(f"'{name}' needs numbers of too many digits. Rescale its parts.") from None


class _Compiler:
    """A compiler of each quantity and signal of a theory, in order, and then of its triggers."""

    def __init__(self, theory: Theory) -> None:
        self.theory = theory
        self.fields = {port.name: port for port in (*theory.inputs, *theory.outputs)}
        self.quantities = (Quantities if theory.format == FORMAT else Format2Quantities)(theory)
        # The conditions of the interlocks that are held until the end of a block.
        self.held_guards = {
            guard.name for guard in theory.guards() if theory.tripping(guard) != guard
        }
        # Rounded products are not associative. So that neither the order of rules nor their names
        # matter, operands are multiplied in the order of digests of their meaning.
        self.keys = {name: (name, False) for name in self.fields}
        for name in _in_order(theory):
            with _rescalable(name):
                if name in theory.signals:
                    self.signal(name, theory.signals[name])
                else:
                    self.quantities.define(name, theory.quantities[name])
        add_triggers(self.quantities, partial(self._rises, DUE, from_zero=True))

    def signal(self, name: str, signal: AnySignal) -> None:
        q = self.quantities
        unit: Unit
        meaning: object
        match signal:
            case Concept():
                unit = concept_unit(q, name, _short_counted(signal))
                softness = (signal.spread, signal.bits) if signal.spread else ()
                meaning = (
                    self._canonical_text(signal.quantity),
                    signal.op,
                    signal.threshold,
                    softness,
                )
            case ShapeMembership():
                unit = member_unit(q, name, signal)
                shape = signal.shape.kind, signal.shape.values
                meaning = self._canonical_text(signal.quantity), shape, signal.bits
            case Is():
                code = self.fields[signal.input].labels.index(signal.label)
                unit, meaning = Between(name, signal.input, code, code), (signal.input, code)
            case Was():
                unit, meaning = self._was(name, signal), (signal.output, "was", signal.label)
            case LastSampleSignal():
                unit, meaning = LastSample(name), "last"
            case Latch():
                unit = SetReset(name, signal.set, signal.clear)
                meaning = "until", self.key(signal.set), self.key(signal.clear)
            case Lately("ends", literal):
                unit = self._rises(name, ~literal, from_zero=False)
                meaning = "starts", signal.length, self.key(~literal)
            case Lately():
                unit = self._lately(name, signal)
                meaning = signal.op, signal.length, self.key(signal.literal)
            case Gate() | Extremum():
                ordered = sorted(signal.literals, key=self.key)
                unit = self._gate(name, signal, ordered)
                meaning = signal.op, getattr(signal, "count", 0), [*map(self.key, ordered)]
        self.keys[name] = hashlib.sha256(repr(meaning).encode()).hexdigest(), False
        if isinstance(signal, Gate) and signal.op in ("and", "or") and len(signal.literals) == 1:
            self.keys[name] = self.key(signal.literals[0])
        q.append(unit)

    def key(self, literal: Literal) -> tuple[str, bool]:
        digest, negated = self.keys[literal.name]
        return digest, negated != literal.negated

    def _canonical_text(self, quantity: Quantity | Literal) -> str:
        """A text for a quantity that ignores how a sum is written and what truths are called."""
        if isinstance(quantity, Literal):
            return str(self.key(quantity))
        terms = []
        for atom, coefficient in terms_of(quantity).items():
            if isinstance(atom, Arithmetic):
                atom = f"{atom.op}({', '.join(map(self._canonical_text, atom.operands))})"
            elif isinstance(atom, Feature):
                is_counted = atom.events
                inside = ", ".join(
                    [*map(self._canonical_text, atom.operands), *map(str, atom.settings)]
                )
                atom = f"{atom.op}({inside} over {atom.length})"
                atom += " events" if is_counted else ""
            terms.append(f"{coefficient} * {atom}")
        return " + ".join(sorted(terms))

    def _crisp(self, literal: Literal, owner: str) -> Literal:
        """The crisp literal that tells whether a literal is over one half."""
        return Literal(self.quantities.crisp(literal, owner))

    def _was(self, name: str, was: Was) -> Unit:
        """The unit of `output was label`.

        Before the first result, a bit was 0 and an output with labels had none.
        """
        output = self.fields[was.output]
        top, initial = (1, 0) if output.kind == "bit" else (output.top + 1, output.top + 1)
        code = output.labels.index(was.label)
        return Between(
            name, self.quantities.part(Earlier("", output.name, top, initial), name), code, code
        )

    def _lately(self, name: str, lately: Lately) -> Unit:
        q, length = self.quantities, lately.length
        from_zero = q.starts_from_zero(lately.literal)
        if lately.op == "starts":
            return self._rises(name, lately.literal, from_zero)
        source = q.part(_neuron("", "and", [lately.literal]), name)
        if lately.op in ("for", "decisions"):
            return Lasting(name, source, length, lately.op == "decisions")
        op: Any = {"any": "max", "all": "min", "ago": "ago"}[lately.op]
        if length == RECORDING:
            return Running(name, op, source, 1)
        if name in self.held_guards and self.theory.format == FORMAT:
            return Tripped(name, source, length)
        return Recent(name, op, source, length, from_zero=from_zero)

    def _rises(self, name: str, literal: Literal, from_zero: bool) -> LNeuron:
        """The unit that is true where a literal is over one half, and was not a sample before."""
        now = self._crisp(literal, name)
        before = Lasting("", now.name, 2) if from_zero else Recent("", "ago", now.name, 1)
        return _neuron(name, "and", [now, ~Literal(self.quantities.part(before, name))])

    def _gate(self, name: str, gate: Gate | Extremum, literals: list[Literal]) -> Unit:
        operands = tuple((a.name, a.negated) for a in literals)
        if isinstance(gate, Extremum):
            return Zadeh(name, gate.op, operands)
        if gate.op == "at least":
            return AtLeast(name, operands, gate.count)
        if gate.op == "xor":
            (a, b), q = literals, self.quantities
            pairs = [a, ~b], [~a, b]
            literals = [Literal(q.append(_neuron(q.fresh(name), "and", pair))) for pair in pairs]
        return _neuron(name, gate.op, literals)


def _in_order(theory: Theory) -> list[str]:
    """The names of a theory's definitions, in the order of compiling.

    A value over events needs the signals of `decide when` without naming them, so those come first.
    """
    order = theory.order()
    if not theory.due or not any(map(reads_events, theory.parts())):
        return order
    trigger_sources = theory.sources([theory.due])
    return sorted(order, key=lambda name: name not in trigger_sources)


def _short_counted(concept: Concept) -> Concept:
    """Stops the counter of a `since` just beyond the constant that it is compared with."""
    match concept.quantity:
        case Feature("since", _, None) as since:
            most = min(max(math.floor(concept.threshold + concept.spread) + 1, 1), MAX_DURATION)
            return replace(concept, quantity=replace(since, length=most))
    return concept


def _neuron(name: str, op: str, literals: list[Literal]) -> LNeuron:
    conditioned = tuple((a.name, Fraction(a.negated)) for a in literals)
    return LNeuron(name, conditioned, Fraction(op == "and"))
