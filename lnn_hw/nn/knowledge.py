"""The knowledge side: a theory as concepts and layers of L-neurons."""

from dataclasses import replace
from fractions import Fraction
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from lnn_hw.data.rows import Rows
from lnn_hw.model import units
from lnn_hw.model.knowledge import compile_knowledge
from lnn_hw.nn.concepts import Concepts
from lnn_hw.nn.logic import NEUTRAL, LNeurons
from lnn_hw.nn.signals import read_truths, read_values
from lnn_hw.rules.structure import depths, gates_of, names_in, unused
from lnn_hw.rules.theory import AnySignal, Concept, Gate, Literal, Theory


class Knowledge(torch.nn.Module):
    """Maps what `read` returns to the truth of every signal in `names`.

    A gate sits in the layer of its depth, beside `spare` neutral neurons, and can read everything
    before that layer. Facts, interlocks and `fixed` signals get no gradient.
    """

    def __init__(self, theory: Theory, spare: int = 0) -> None:
        super().__init__()
        self.source = theory = _plain_gates(theory)
        gates, locked = gates_of(theory), theory.locked()
        self.ramps = {
            name: s
            for name, s in theory.signals.items()
            if isinstance(s, Concept) and s.spread and s.bits > 1
        }
        bits = [field.name for field in theory.inputs if field.kind == "bit"]
        self.facts = bits + [k for k in theory.signals if k not in gates and k not in self.ramps]
        self.concepts = Concepts(
            [float(c.threshold) for c in self.ramps.values()],
            [float(c.spread if c.op[0] == ">" else -c.spread) for c in self.ramps.values()],
        )
        _freeze(self.concepts, [name in locked for name in self.ramps])
        self.names = [*self.ramps, *self.facts]
        self.layers = torch.nn.ModuleList()
        depth = depths(gates)
        for level, group in groupby(sorted(gates, key=depth.__getitem__), depth.__getitem__):
            own = {name: gates[name] for name in group}
            for k in range(spare):
                own[unused(f"spare {level}.{k + 1}", names_in(theory))] = Gate("and", ())
            layer = _Layer(own, self.names, locked)
            self.layers.append(layer)
            self.names += [*layer.logic, *layer.counting]

    def read(self, rows: Rows) -> Tensor:
        """Each fuzzy concept's quantity, and then each fact."""
        values = read_values(self.source, [c.quantity for c in self.ramps.values()], rows)
        return torch.from_numpy(np.hstack([values, read_truths(self.source, self.facts, rows)]))

    def forward(self, x: Tensor) -> Tensor:
        return self.deduce(self.premises(x))

    def premises(self, x: Tensor) -> Tensor:
        """The truth of each concept and fact."""
        return torch.cat([self.concepts(x), x[..., len(self.ramps) :].float()], -1)

    def deduce(self, truths: Tensor) -> Tensor:
        for layer in self.layers:
            truths = torch.cat([truths, layer(truths)], -1)
        return truths

    def moved(self) -> dict[str, Concept]:
        """The concepts that training has moved."""
        c = self.concepts
        numbers = c.thresholds.tolist(), c.spreads.tolist(), (c.shift != 0) | (c.stretch != 0)
        return {
            name: replace(old, threshold=Fraction(at), spread=abs(Fraction(spread)))
            for (name, old), at, spread, changed in zip(self.ramps.items(), *numbers, strict=True)
            if changed
        }

    def units(self) -> list[units.Unit]:
        """The integer units. An L-neuron that has left plain logic stays fractional."""
        theory = replace(self.source, signals={**self.source.signals, **self.moved()})
        compiled = {unit.name: unit for unit in compile_knowledge(theory).units}
        layers = [layer for layer in self.layers if isinstance(layer, _Layer)]
        trained = {u.name: u for layer in layers for u in layer.trained(self.names)}
        if not trained:
            return list(compiled.values())
        # A trained neuron may read any earlier layer, so all that is not locked goes by layer.
        early = {*self.ramps, *self.facts, *theory.cone(theory.locked())}
        late = [name for name in self.names if name not in early]
        return [
            trained.get(k) or compiled[k] for k in (*(k for k in compiled if k not in late), *late)
        ]


class _Layer(torch.nn.Module):
    """The gates of one depth: L-neurons for `and` and `or`, and a clamped sum for `at least`."""

    def __init__(self, gates: dict[str, Gate], sources: list[str], locked: set[str]) -> None:
        super().__init__()
        index = {name: place for place, name in enumerate(sources)}
        self.logic = {name: gate for name, gate in gates.items() if gate.op != "at least"}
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
        if not self.counting:
            return self.neurons(truths)
        counts = (truths @ self.signs + self.offsets).clamp(0, 1)
        return torch.cat([self.neurons(truths), counts], -1)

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
    def share(value: float) -> Fraction:
        one = 1 << units.BLEND_BITS
        return Fraction(round(min(max(value, 0), 1) * one), one)

    literals = zip(sources, map(share, n.tolist()), strict=False)
    return units.LNeuron(name, tuple(a for a in literals if a[1] != NEUTRAL), share(alpha.item()))


def _freeze(module: torch.nn.Module, frozen: list[bool]) -> None:
    """Stops the gradient of some rows of each of a module's parameters."""
    if any(frozen):
        rows = torch.tensor(frozen).nonzero()[:, 0]
        for parameter in module.parameters():
            parameter.register_hook(lambda gradient: gradient.index_fill(0, rows, 0))


def _plain_gates(theory: Theory) -> Theory:
    """Spells out what one L-neuron cannot hold: `xor`, and a signal that a gate reads twice."""
    signals: dict[str, AnySignal] = {}
    taken, locked = names_in(theory), theory.locked()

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
        if (test := rule.condition) and not rule.always:
            rule = replace(rule, condition=part(test.name, test)) if test.name in used else rule
            used.add(test.name)
        rules.append(rule)
    return replace(theory, signals=signals, rules=tuple(rules))
