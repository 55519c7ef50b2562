"""The shapes of the dense side: which links exist, and where their weights start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lnn_hw.learn.objectives import Classification
from lnn_hw.learn.task import Task
from lnn_hw.nn.columns import Columns, readers
from lnn_hw.nn.dense import RULE_COUPLING, chain
from lnn_hw.rules.elements import Gate, Is, Literal
from lnn_hw.rules.structure import depths, fallback_of

HIDDEN = (20,)
# The output layer first trusts the rules nine times as much as the neurons. That start is scaled up
# by this, so that the rules begin by being fairly sure.
GAIN = 4.0
# The weight of a link that a rule makes. Towell and Shavlik's 4 lets one miss silence a rule.
OMEGA = 2.0
# Priors on a weight's distance from its start, as (L1, L2) against the sum of the rows' losses.
PRIORS = ((0.02, 0.002), (0.2, 0.0), (0.0, 0.15))
KBANN_PRIORS = ((1.5, 1.0), (0.03, 0.003))


@dataclass(frozen=True)
class InitialWeights:
    """The links of a dense network and their starting weights, laid out as in `Dense`.

    Training starts near `weight` and `bias`, and the weights are pulled toward `weight` by one of
    the `priors`. `noise` scales the random part of the start.
    """

    hidden: tuple[int, ...]
    mask: Tensor
    weight: Tensor
    bias: Tensor
    noise: float = 1.0
    priors: tuple[tuple[float, float], ...] = PRIORS


def layered(columns: Columns, task: Task, rules: bool = True) -> InitialWeights:
    """The paper's hybrid or, without `rules`, a plain network.

    Unless the user has given sizes, scores also read the inputs: a straight line is often enough.
    """
    hidden = task.options.hidden
    sizes = HIDDEN if hidden is None else tuple(hidden)
    verdicts, neurons = columns.verdicts(), sum(sizes)
    mask = chain(readers(columns, sizes), sizes, len(verdicts) or 1)
    if hidden is None:
        mask[: columns.plain, neurons:] = True
    weight = torch.zeros(mask.shape)
    if rules:
        weight[verdicts, range(neurons, neurons + len(verdicts))] = RULE_COUPLING * GAIN
    else:
        mask[columns.plain : len(columns.items)] = False
    return _contrasted(task, InitialWeights(sizes, mask, weight, torch.zeros(mask.shape[1])))


def kbann(columns: Columns, task: Task) -> InitialWeights:
    """The network in which each gate is a sigmoid neuron, with weak links to every input."""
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
    beliefs, fallback = theory.beliefs(task.output), fallback_of(theory, task.output)
    for code, label in enumerate(task.output.labels):
        reasons = [rule.condition for rule in beliefs if rule.label == label and rule.condition]
        at_least(len(order) + code, 0.5 if code == fallback else 1, reasons, OMEGA)
    mask = weight != 0
    mask[: columns.plain, : len(order) or None] = True
    return _contrasted(task, InitialWeights(hidden, mask, weight, bias, 0.05, KBANN_PRIORS))


def _contrasted(task: Task, wiring: InitialWeights) -> InitialWeights:
    """Turns the output neurons, one for each label, into one for each score of the objective."""
    if not isinstance(task.objective, Classification):
        return wiring
    contrast = torch.tensor(task.objective.contrast).float()
    matrix = torch.block_diag(torch.eye(sum(wiring.hidden)), contrast)
    mask = wiring.mask.float() @ matrix.abs() > 0
    return replace(wiring, mask=mask, weight=wiring.weight @ matrix, bias=wiring.bias @ matrix)
