"""The hybrid of Łuczak et al. (2021), in which L-neurons and ordinary neurons learn together."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from lnn_hw.learn.descent import descend, generator
from lnn_hw.learn.drafts import with_bits
from lnn_hw.learn.learners.dense import wiring
from lnn_hw.learn.learners.dense.learner import MAX_KBANN_GATES, best_rules, dense, hybrid
from lnn_hw.learn.split import MEMBERS
from lnn_hw.learn.task import Candidate, Task
from lnn_hw.nn.columns import columns_of
from lnn_hw.nn.dense import Dense
from lnn_hw.nn.knowledge import Knowledge
from lnn_hw.nn.logic import clamp_logic, round_logic
from lnn_hw.nn.loss import HybridLoss
from lnn_hw.rules.structure import gates_of

SPARES, STEPS, ROUNDINGS, RATE = 2, 240, 3, 0.05
# The bits of each tuned concept's truth value.
TRUTH_BITS = 4


def joint(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """Learns the gates and concepts. The dense side is then trained again on the rounded rules."""
    theory, objective, rng = task.theory, task.objective, task.rng("joint")
    if not theory.beliefs(task.output) or len(gates_of(theory)) > MAX_KBANN_GATES:
        return [] if task.options.open else hybrid(task, earlier)
    knowledge, columns = Knowledge(theory, SPARES, (len(MEMBERS),)), columns_of(theory, task.rows)
    spares, random = knowledge.wake_spares(rng), generator(rng)
    start = wiring.layered(columns, task)
    # The spare neurons are further inputs of every ordinary neuron.
    mask, weight = (
        torch.cat([torch.full((len(spares), part.shape[1]), fill), part.float()])
        for part, fill in ((start.mask, 1.0), (start.weight, 0.0))
    )
    neurons = Dense(start.hidden, mask.expand(len(MEMBERS), -1, -1), random)
    neurons.weight.data.mul_(0.3).add_(weight)
    network, penalties = (
        torch.nn.ModuleList([knowledge, neurons]),
        HybridLoss(alpha=1, n=1, l2=1e-4),
    )
    x, scaled = (
        knowledge.read(task.rows),
        columns.scale(columns.codes(task.rows))[:, : columns.plain],
    )
    # The columns are the last member's, and each other member reads only those that it shares.
    withheld = [{f.name for f in member.inputs if not f.top} for member in task.theories]
    names = columns.names[: columns.plain]
    offered = torch.tensor([[name not in hidden for name in names] for hidden in withheld])
    signals = [knowledge.names.index(name) for name in columns.names[columns.plain :]]
    wanted, weights = torch.tensor(objective.wanted).float(), torch.tensor(task.weights).float()

    def loss(rows: Tensor, factors: Tensor) -> Tensor:  # equation 12
        truths = knowledge(x[rows])
        readings = scaled[rows] * offered[:, None]
        scores = neurons(torch.cat([truths[..., spares], readings, truths[..., signals]], -1))
        nats = (objective.loss(scores, wanted[rows]) * weights[:, rows] * factors).sum()
        return nats + penalties.penalty(network, len(MEMBERS)) + knowledge.distance().sum() / len(x)

    def after(step: int) -> None:
        clamp_logic(knowledge)
        if (step + 1) % (STEPS // ROUNDINGS) == 0:
            round_logic(knowledge)

    descend(network.parameters(), loss, task.weights.sum(0), STEPS, RATE, rng, after)
    bits = task.options.truth_bits or TRUTH_BITS
    theories = [with_bits(knowledge.rounded((member,)), bits) for member in MEMBERS]
    wire = partial(wiring.layered, task=task)
    return [dense(task, "joint hybrid", theories, wire, best_rules(task, earlier).members)]
