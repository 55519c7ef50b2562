"""The knowledge side: a theory as concepts and layers of L-neurons."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import groupby
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from lnn_hw.data.rows import Rows
from lnn_hw.model.compiler.knowledge import compile_knowledge
from lnn_hw.model.units import basic as units
from lnn_hw.nn.concepts import Concepts
from lnn_hw.nn.logic import NEUTRAL, LNeurons
from lnn_hw.nn.memberships import (
    Knob,
    Knobs,
    membership,
    reshaped,
    shape_values,
    with_distinct_terms,
)
from lnn_hw.nn.signals import read_truths, read_values, value_ranges
from lnn_hw.rules.elements import AnySignal, Concept, Extremum, Gate, Literal, ShapeMembership
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.structure import depths, names_in, unused
from lnn_hw.rules.theory import Theory


class Knowledge(torch.nn.Module):
    """A theory as a network of concepts and L-neurons.

    It maps what `read` returns to the truth of every signal in `names`. A gate sits in the layer of
    its depth, beside `spare` neutral neurons, and can read everything before that layer. Facts,
    interlocks and `fixed` signals get no gradient. A `batch` makes independent copies, whose
    results come in as many leading dimensions.
    """

    def __init__(self, theory: Theory, spare: int = 0, batch: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.written, self.batch = theory, batch
        self.source = theory = _plain_gates(theory)
        signals, self.frozen = theory.signals.items(), _frozen(theory)
        gates: dict[str, Any] = {k: s for k, s in signals if isinstance(s, Gate | Extremum)}
        for output in theory.outputs:
            gates |= theory.verdicts(output)
        self.ramps = {
            k: s for k, s in signals if isinstance(s, Concept) and s.spread and s.bits > 1
        }
        self.members = {k: s for k, s in signals if isinstance(s, ShapeMembership)}
        self.facts = [field.name for field in theory.inputs if field.kind == "bit"]
        self.facts += [k for k in theory.signals if k not in {*gates, *self.ramps, *self.members}]
        self.concepts = Concepts(
            [float(c.threshold) for c in self.ramps.values()],
            [float(c.spread if c.op[0] == ">" else -c.spread) for c in self.ramps.values()],
        )
        _freeze(self.concepts, [name in self.frozen for name in self.ramps])
        self.names = [*self.ramps, *self.members, *self.facts]
        self.layers = torch.nn.ModuleList()
        depth = depths(gates)
        for level, group in groupby(sorted(gates, key=depth.__getitem__), depth.__getitem__):
            layer_gates = {name: gates[name] for name in group}
            for k in range(spare):
                layer_gates[unused(f"spare {level}.{k + 1}", names_in(theory))] = Gate("and", ())
            layer = _GateLayer(layer_gates, self.names, self.frozen)
            self.layers.append(layer)
            self.names += [*layer.logic, *layer.counting, *layer.extremes]
        for parameter in self.parameters() if batch else ():
            parameter.data = parameter.data.expand(*batch, 1, *parameter.shape).clone()
        self.spans = value_ranges(theory, [member.quantity for member in self.members.values()])
        self.shapes = Knobs(self._shape_values, batch)

    def read(self, rows: Rows) -> Tensor:
        """The quantity of each fuzzy concept and membership, and then each fact."""
        fuzzy: list[Concept | ShapeMembership] = [*self.ramps.values(), *self.members.values()]
        values = read_values(self.source, [signal.quantity for signal in fuzzy], rows)
        return torch.from_numpy(np.hstack([values, read_truths(self.source, self.facts, rows)]))

    def forward(self, x: Tensor) -> Tensor:
        _, readings, facts = x.split([len(self.ramps), len(self.members), len(self.facts)], -1)
        shapes = zip(self.members.values(), self._shape_values(self.shapes.tensors()), strict=True)
        members = (
            membership(m.shape, v, readings[..., k])[..., None] for k, (m, v) in enumerate(shapes)
        )
        ramps = self.concepts(x)
        others = (part.to(ramps.dtype).expand(*ramps.shape[:-1], -1) for part in (*members, facts))
        truths = torch.cat([ramps, *others], -1)
        for layer in self.layers:
            truths = torch.cat([truths, layer(truths)], -1)
        return truths

    @property
    def movable(self) -> bool:
        return bool(self.ramps.keys() - self.frozen or self.shapes.keys)

    def moves(self) -> list[Tensor]:
        """The parameters of the concepts and memberships."""
        return [self.concepts.shift, self.concepts.stretch, self.shapes.moves]

    def distance(self) -> Tensor:
        """For each copy in a batch, the squared distance of its `moves` from their start."""
        shift, stretch, shapes = (part.square().sum((-2, -1)) for part in self.moves())
        return shift + stretch + shapes

    def start_at(self, theories: Sequence[Theory]) -> None:
        """Takes each copy's thresholds from a theory that has the same concepts."""
        ramps: list[Any] = [[t.signals.get(k, c) for k, c in self.ramps.items()] for t in theories]
        thresholds = [[[float(concept.threshold) for concept in copy]] for copy in ramps]
        self.concepts.first_thresholds = torch.tensor(thresholds, dtype=torch.float64)

    @torch.no_grad()
    def wake_spares(self, rng: np.random.Generator) -> list[int]:
        """Leans each spare neuron toward two random literals, as a neutral one has no gradient.

        Holds the verdicts as they are, and returns the places of the spares.
        """
        spares, reserved = [], self.source.reserved()
        for layer in cast(list[_GateLayer], self.layers):
            _freeze(layer.neurons, [name in reserved for name in layer.logic], len(self.batch) + 1)
            known = [k for k in range(layer.neurons.n.shape[-1]) if self.names[k] not in reserved]
            for k, name in enumerate(layer.logic):
                if name not in self.source.signals and name not in reserved:
                    spares.append(self.names.index(name))
                    for source in rng.permutation([j for j in known if j not in spares])[:2]:
                        layer.neurons.n[..., k, source] = rng.choice([0.2, 0.8])
        return spares

    def tuned(self, copy: tuple[int, ...] = ()) -> Theory:
        """The written theory, with the concepts and memberships of one copy in short decimals."""
        c, signals = self.concepts, dict(self.written.signals)
        numbers = (part[copy].flatten().tolist() for part in (c.thresholds, c.spreads.abs()))
        for (name, old), at, spread in zip(self.ramps.items(), *numbers, strict=True):
            if (at, spread) != (float(old.threshold), float(old.spread)):
                spread = shortest(spread, spread / 200)
                signals[name] = replace(old, threshold=shortest(at, spread / 400), spread=spread)
        values = self._shape_values(self.shapes.decimals(copy))
        for (name, member), parameters in zip(self.members.items(), values, strict=True):
            signals[name] = replace(member, shape=reshaped(member.shape, parameters))
        return with_distinct_terms(replace(self.written, signals=signals))

    def rounded(self, copy: tuple[int, ...] = ()) -> Theory:
        """Like `tuned`, with each L-neuron as the nearest gate. Spares that learned are added."""
        signals = {**self.source.signals, **self._tuned_premises(copy)}
        for layer in cast(list[_GateLayer], self.layers):
            n, alpha = (
                part[copy].reshape(start.shape)
                for part, start in zip(layer.neurons.exact(), layer.start, strict=True)
            )
            for k, (name, gate) in enumerate(layer.logic.items()):
                used = (n[k] != NEUTRAL).nonzero()[:, 0].tolist()
                literals = tuple(Literal(self.names[j], bool(n[k, j])) for j in used)
                if name in self.source.signals or (literals and name not in self.source.reserved()):
                    op: Any = "and" if alpha[k] else "or"
                    named = gate.named or name not in self.source.signals
                    signals[name] = replace(gate, op=op, literals=literals, named=named)
        theory = replace(self.source, signals=signals)
        return replace(theory, signals={k: signals[k] for k in theory.order() if k in signals})

    def units(self) -> list[units.Unit]:
        """The integer units. An L-neuron that has left plain logic stays fractional."""
        theory = replace(self.source, signals={**self.source.signals, **self._tuned_premises(())})
        compiled = {unit.name: unit for unit in compile_knowledge(theory).units}
        layers = cast(list[_GateLayer], self.layers)
        trained = {u.name: u for layer in layers for u in layer.trained(self.names)}
        if not trained:
            return list(compiled.values())
        # A trained neuron may read any earlier layer, so all that is not locked goes by layer.
        early = {*self.ramps, *self.members, *self.facts, *theory.cone(self.frozen)}
        late = [name for name in self.names if name not in early]
        return [
            trained.get(k) or compiled[k] for k in (*(k for k in compiled if k not in late), *late)
        ]

    def _tuned_premises(self, copy: tuple[int, ...]) -> dict[str, AnySignal]:
        signals = self.tuned(copy).signals
        return {name: signals[name] for name in (*self.ramps, *self.members)}

    def _shape_values(self, knob: Knob) -> list[list[Any]]:
        return [
            shape_values(member.shape, member.quantity, span, name in self.frozen, knob)
            for (name, member), span in zip(self.members.items(), self.spans, strict=True)
        ]


class _GateLayer(torch.nn.Module):
    """The gates of one depth: L-neurons for `and` and `or`, a sum for `at least`, and extremes."""

    def __init__(self, gates: dict[str, Any], sources: list[str], locked: set[str]) -> None:
        super().__init__()
        index = {name: place for place, name in enumerate(sources)}
        self.logic = {name: gate for name, gate in gates.items() if gate.op in ("and", "or")}
        self.extremes = {name: gate for name, gate in gates.items() if gate.op in ("min", "max")}
        self.places = [
            [(index[a.name], a.negated) for a in g.literals] for g in self.extremes.values()
        ]
        self.counting = {name: gate for name, gate in gates.items() if gate.op == "at least"}
        self.neurons = LNeurons(len(sources), len(self.logic))
        for k, gate in enumerate(self.logic.values()):
            self.neurons.rule(k, gate.op, [(index[a.name], a.negated) for a in gate.literals])
        self.start = self.neurons.exact()
        _freeze(self.neurons, [name in locked for name in self.logic])
        self.signs = torch.zeros(len(sources), len(self.counting))
        self.offsets = torch.tensor([1.0 - gate.count for gate in self.counting.values()])
        for k, gate in enumerate(self.counting.values()):
            for name, negated in gate.literals:
                self.signs[index[name], k] += -1 if negated else 1
                self.offsets[k] += negated

    def forward(self, truths: Tensor) -> Tensor:
        results = [self.neurons(truths)] if self.logic else []
        if self.counting:
            results.append((truths @ self.signs.to(truths.dtype) + self.offsets).clamp(0, 1))
        for gate, places in zip(self.extremes.values(), self.places, strict=True):
            operands = torch.stack(
                [1 - truths[..., k] if n else truths[..., k] for k, n in places], -1
            )
            results.append((operands.amax if gate.op == "max" else operands.amin)(-1, keepdim=True))
        return torch.cat(results, -1) if len(results) > 1 else results[0]

    def trained(self, names: list[str]) -> list[units.LNeuron]:
        """The neurons that are spare, or no longer the gate that they started as."""
        n, alpha = self.neurons.n.detach(), self.neurons.alpha.detach()
        changed = (n != self.start[0]).any(1) | (alpha != self.start[1]) | (n == NEUTRAL).all(1)
        return [
            integer_neuron(name, names, n[k], alpha[k])
            for k, name in enumerate(self.logic)
            if changed[k]
        ]


def integer_neuron(name: str, sources: list[str], n: Tensor, alpha: Tensor) -> units.LNeuron:
    """The integer unit of an L-neuron, with its `n` and `alpha` rounded to `BLEND_BITS` bits."""

    def share(value: float) -> Fraction:
        one = 1 << units.BLEND_BITS
        return Fraction(round(min(max(value, 0), 1) * one), one)

    literals = zip(sources, map(share, n.tolist()), strict=False)
    return units.LNeuron(name, tuple(a for a in literals if a[1] != NEUTRAL), share(alpha.item()))


def _freeze(module: torch.nn.Module, frozen: list[bool], leading: int = 0) -> None:
    """Stops the gradient of some rows of each of a module's parameters."""
    for parameter in module.parameters() if any(frozen) else ():
        free = ~torch.tensor(frozen).reshape(-1, *[1] * (parameter.dim() - leading - 1))
        parameter.register_hook(lambda gradient, free=free: gradient * free)


def _frozen(theory: Theory) -> set[str]:
    """The `fixed` signals, and all that an interlock or a rule over time reads."""
    fuzzy = {k for k, s in theory.signals.items() if isinstance(s, ShapeMembership | Extremum)}
    # Those two kinds are locked only against the discrete search.
    return replace(
        theory,
        signals={k: _as_gate(theory, k) if k in fuzzy else s for k, s in theory.signals.items()},
    ).locked()


def _as_gate(theory: Theory, name: str) -> Gate:
    signal = theory.signals[name]
    return Gate("and", getattr(signal, "literals", ()), fixed=signal.fixed)


def _plain_gates(theory: Theory) -> Theory:
    """Spells out what one L-neuron cannot hold: `xor`, and a signal that a gate reads twice."""
    signals: dict[str, AnySignal] = {}
    taken, locked = names_in(theory), _frozen(theory)

    def part(owner: str, *literals: Literal) -> Literal:
        name = unused(f"{owner} part", taken)
        taken.add(name)
        signals[name] = Gate("and", once(owner, literals), fixed=owner in locked)
        return Literal(name)

    def once(owner: str, literals: tuple[Literal, ...]) -> tuple[Literal, ...]:
        names = [a.name for a in literals]
        return tuple(part(owner, a) if a.name in names[:k] else a for k, a in enumerate(literals))

    for name, signal in theory.signals.items():
        if isinstance(signal, Gate) and signal.op == "xor":
            a, b = signal.literals
            signal = replace(signal, op="or", literals=(part(name, a, ~b), part(name, ~a, b)))
        elif isinstance(signal, Gate) and signal.op != "at least":
            signal = replace(signal, literals=once(name, signal.literals))
        signals[name] = signal
    rules, used = [], set[str]()
    for rule in theory.rules:
        if (test := rule.condition) and not (rule.always or rule.first):
            rule = replace(rule, condition=part(test.name, test)) if test.name in used else rule
            used.add(test.name)
        rules.append(rule)
    return replace(theory, signals=signals, rules=tuple(rules))
