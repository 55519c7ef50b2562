"""The shapes of the dense side: which links exist, and where their weights start."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from lnn_hw.nn.columns import Columns, readers
from lnn_hw.nn.dense import RULE_COUPLING, chain
from lnn_hw.rules.structure import beliefs, depths, fallback_of, labelled
from lnn_hw.rules.theory import Gate, Is, Literal

HIDDEN = (20,)
# The 9:1 start is scaled up, so that the rules begin by being fairly sure.
GAIN = 4.0
# The weight of a link that a rule makes. Towell and Shavlik's 4 lets one miss silence a rule.
OMEGA = 2.0
# Priors on a weight's distance from its start, as (L1, L2) against the sum of the rows' losses.
PENALTIES = ((0.02, 0.002), (0.2, 0.0), (0.0, 0.15))
KBANN_PENALTIES = ((1.5, 1.0), (0.03, 0.003))


@dataclass(frozen=True)
class Wiring:
    """Laid out as in `Dense`. Training starts near `weight` and `bias`, and is pulled toward them.

    `noise` scales the random part of the start.
    """

    hidden: tuple[int, ...]
    mask: Tensor
    weight: Tensor
    bias: Tensor
    noise: float = 1.0
    penalties: tuple[tuple[float, float], ...] = PENALTIES


def layered(columns: Columns, hidden: Sequence[int] | None, rules: bool) -> Wiring:
    """The paper's hybrid or, without `rules`, a plain network.

    Unless the user has given sizes, scores also read the inputs: a straight line is often enough.
    """
    sizes = HIDDEN if hidden is None else tuple(hidden)
    verdicts, neurons = columns.verdicts(), sum(sizes)
    mask = chain(readers(columns, sizes), sizes, len(verdicts))
    if hidden is None:
        mask[: columns.plain, neurons:] = True
    weight = torch.zeros(mask.shape)
    if rules:
        weight[verdicts, range(neurons, neurons + len(verdicts))] = RULE_COUPLING * GAIN
    else:
        mask[columns.plain : len(columns.items)] = False
    return _one_score_for_two(columns, Wiring(sizes, mask, weight, torch.zeros(mask.shape[1])))


def kbann(columns: Columns) -> Wiring:
    """Each gate becomes a sigmoid neuron, which also has weak links to every input."""
    theory, locked = columns.theory, columns.theory.locked()
    used = theory.cone(rule.condition.name for rule in theory.rules if rule.condition)
    gates = {
        name: gate
        for name, gate in theory.signals.items()
        if isinstance(gate, Gate) and gate.op != "xor" and name in used - locked
    }
    depth = depths(gates)
    order = sorted(gates, key=depth.__getitem__)
    hidden = tuple(list(depth.values()).count(k + 1) for k in range(max(depth.values(), default=0)))
    inputs, labels = len(columns.items), len(columns.verdicts())
    tests = {column.meaning: k for k, column in enumerate(columns.items)}
    source = {name: k for k, name in enumerate(columns.names)}
    source |= {
        k: tests[Is(s.input, s.label)] for k, s in theory.signals.items() if isinstance(s, Is)
    }
    source |= {name: inputs + k for k, name in enumerate(order)}
    weight = torch.zeros(inputs + len(order), len(order) + labels)
    bias = torch.zeros(len(order) + labels)

    def at_least(neuron: int, need: float, literals: Sequence[Literal], omega: float) -> None:
        for name, negated in literals:
            weight[source[name], neuron] += -omega if negated else omega
        bias[neuron] = omega * (sum(a.negated for a in literals) - need + 0.5)

    for k, name in enumerate(order):
        gate = gates[name]
        need = {"and": len(gate.literals), "or": 1}.get(gate.op, gate.count)
        at_least(k, need, gate.literals, OMEGA)
    k = len(order)
    for output in labelled(theory):
        for code, label in enumerate(output.labels):
            reasons = [
                r.condition for r in beliefs(theory, output) if r.label == label and r.condition
            ]
            at_least(k, 0.5 if code == fallback_of(theory, output) else 1, reasons, OMEGA)
            k += 1
    mask = weight != 0
    mask[: columns.plain, : len(order) or None] = True
    return _one_score_for_two(columns, Wiring(hidden, mask, weight, bias, 0.05, KBANN_PENALTIES))


def _one_score_for_two(columns: Columns, wiring: Wiring) -> Wiring:
    """Of two scores only the difference matters, so the first has no links and costs nothing."""
    sizes = [len(output.labels) for output in labelled(columns.theory)]
    for first, size in zip(accumulate(sizes, initial=sum(wiring.hidden)), sizes, strict=False):
        if size == 2:
            wiring.mask[:, first + 1] |= wiring.mask[:, first]
            wiring.weight[:, first + 1] -= wiring.weight[:, first]
            wiring.bias[first + 1] -= wiring.bias[first]
            wiring.mask[:, first], wiring.weight[:, first], wiring.bias[first] = False, 0, 0
    return wiring
