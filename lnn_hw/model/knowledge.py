"""Turns a theory into integer units."""

import hashlib
import math
from dataclasses import dataclass, replace
from fractions import Fraction

from lnn_hw.model.network import Model
from lnn_hw.model.quantities import Quantities, Scaled
from lnn_hw.model.units import AtLeast, Between, Choice, Interlock, LNeuron, Ramp, Unit
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Concept, Gate, Is, Literal, Theory, verdict


@dataclass(frozen=True)
class Knowledge:
    """The knowledge side in integers.

    `units` holds every quantity, signal and verdict under the theory's own name for it.
    `choices` holds each output as the rules alone decide it. A hybrid replaces their scores.
    """

    units: tuple[Unit, ...]
    choices: tuple[Choice, ...]
    quantities: dict[str, Scaled]


def compile_knowledge(theory: Theory) -> Knowledge:
    compiler = _Compiler(theory)
    for name, signal in theory.signals.items():
        compiler.signal(name, signal)
    for output in theory.outputs:
        for name, gate in theory.verdicts(output).items():
            compiler.signal(name, gate)
    choices = tuple(_choice(theory, output) for output in theory.outputs)
    return Knowledge(tuple(compiler.quantities.units), choices, compiler.quantities.named)


def compile_rules(theory: Theory, written: str = "", learned: str = "") -> Model:
    """The model that decides by the rules alone."""
    knowledge = compile_knowledge(theory)
    units = (*knowledge.units, *knowledge.choices)
    return Model(theory.inputs, theory.outputs, units, written, learned)


def _choice(theory: Theory, output: Field) -> Choice:
    interlocks = tuple(
        Interlock(*rule.condition, output.labels.index(rule.label))
        for rule in theory.rules
        if rule.always and rule.condition and rule.output == output.name
    )
    return Choice(output.name, tuple(verdict(output, k) for k in output.labels), interlocks)


class _Compiler:
    def __init__(self, theory: Theory) -> None:
        self.fields = {field.name: field for field in theory.inputs}
        self.quantities = Quantities(theory)
        # Rounded products are not associative. So that the order of rules never matters, operands
        # are multiplied in the order of these digests of their meaning.
        self.digests = {name: name for name in self.fields}

    def signal(self, name: str, signal: Concept | Is | Gate) -> None:
        signal = replace(signal, named=False, fixed=False)
        meaning: object = signal
        unit: Unit
        match signal:
            case Concept():
                unit = self._concept(name, signal)
            case Is():
                code = self.fields[signal.input].labels.index(signal.label)
                unit = Between(name, signal.input, code, code)
            case Gate():
                ordered = sorted(signal.literals, key=self._key)
                meaning = signal.op, signal.count, [self._key(literal) for literal in ordered]
                unit = self._gate(name, signal, ordered)
        self.digests[name] = hashlib.sha256(repr(meaning).encode()).hexdigest()
        self.quantities.append(unit)

    def _key(self, literal: Literal) -> tuple[str, bool]:
        return self.digests[literal.name], literal.negated

    def _gate(self, name: str, gate: Gate, literals: list[Literal]) -> Unit:
        if gate.op == "at least":
            return AtLeast(name, tuple((a.name, a.negated) for a in literals), gate.count)
        if gate.op == "xor":
            a, b = literals
            literals = []
            for pair in ([a, ~b], [~a, b]):
                literals.append(Literal(self.quantities.fresh(name)))
                self.quantities.append(_neuron(literals[-1].name, "and", pair))
        return _neuron(name, gate.op, literals)

    def _concept(self, name: str, concept: Concept) -> Unit:
        source = self.quantities.scaled(concept.quantity, name)
        threshold = (concept.threshold - source.offset) / source.step
        field = self.fields.get(source.name)
        if field and field.grid == "default" and 0 <= threshold <= field.top and not field.labels:
            # Readings are rounded to this input's codes, so a threshold must be too: otherwise a
            # reading exactly on it would fall on either side by chance.
            threshold = Fraction(round(threshold))
        # From here on the concept rises: it is true from code `first` of `sign * source`.
        sign = 1 if (concept.op[0] == ">") == (source.step > 0) else -1
        threshold *= sign
        first = math.ceil(threshold) if concept.op[-1] == "=" else math.floor(threshold) + 1
        spread = concept.spread / abs(source.step)
        if spread < 1 or concept.bits == 1:
            reach = self.quantities.reach(source.name) + 1
            first = min(max(first, -reach), reach)
            return Between(name, source.name, *((first, None) if sign > 0 else (None, -first)))
        gain, shift = _slope(concept.bits, spread, first - threshold)
        # half + slope * (x - first + 1/2), which crosses one half exactly where the fact would.
        bias = (1 << (concept.bits - 1 + shift)) - gain * first + gain // 2
        return Ramp(name, source.name, sign * gain, bias, shift, concept.bits)


def _neuron(name: str, op: str, literals: list[Literal]) -> LNeuron:
    conditioned = tuple((a.name, Fraction(a.negated)) for a in literals)
    return LNeuron(name, conditioned, Fraction(op == "and"))


def _slope(bits: int, spread: Fraction, gap: Fraction) -> tuple[int, int]:
    """The shortest `gain / 2**shift` for a ramp that saturates within `spread` of its threshold.

    It lies within one step of the real ramp, give or take the rounding of the threshold, which
    is `gap` below the first true code.
    """
    half = 1 << (bits - 1)
    ideal = half / spread
    room = min(math.ceil(spread - gap), math.ceil(spread + gap) - 1)
    least = max(Fraction(half - 1) / spread, Fraction(half - 1, max(room, 1)))
    most = max(ideal, least) * (half + 1) / half
    shift = 0
    while (gain := math.floor(least * (1 << shift)) + 1) > most * (1 << shift):
        shift += 1
    nearest = round(ideal * (1 << shift))
    return (nearest if gain <= nearest <= most * (1 << shift) else gain), shift
