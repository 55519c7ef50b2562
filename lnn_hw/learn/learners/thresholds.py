"""The user's own rules: as written, with thresholds moved, and tuned by gradient descent."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lnn_hw.learn.descent import descend
from lnn_hw.learn.drafts import with_bits
from lnn_hw.learn.evidence import rule_nats
from lnn_hw.learn.learners.repair.search import MovedThresholds, RepairSearch, searchable
from lnn_hw.learn.objectives import Classification, Regression
from lnn_hw.learn.select import setting_by_member
from lnn_hw.learn.split import FINAL, MEMBERS
from lnn_hw.learn.task import TUNED, WRITTEN, Candidate, Task
from lnn_hw.nn.conclusions import Conclusions
from lnn_hw.nn.knowledge import Knowledge
from lnn_hw.rules.reserved import verdict
from lnn_hw.rules.structure import movable
from lnn_hw.rules.theory import Theory

RATE = 0.08
# A verdict lies between 0 and 1, so this many times it is the most that the rules can be sure.
GAIN, ROBUSTNESS = 8.0, 0.8
# How firmly a number's rules are held to what was written, against the evidence of one row.
PRIORS = (0.5, 8.0)


def written_rules(task: Task, _: Sequence[Candidate]) -> list[Candidate]:
    """The user's rules as written, and the versions of them in which only numbers have moved."""
    theory, bits = task.theory, task.options.truth_bits
    believed = bool(theory.beliefs(task.output) or theory.estimates or theory.points)

    def candidate(kind: str, members: Sequence[Theory], trust: int) -> Candidate:
        sized = {id(t): with_bits(t, bits) if bits else t for t in members}
        rules = task.rules(kind, [sized[id(t)] for t in members], as_written=True)
        return replace(rules, trust=trust if believed else 0)

    starts = list(task.theories)
    if isinstance(task.objective, Regression):
        tuned = _tuned_for_number(task, task.objective) if believed and not theory.points else None
        written = candidate("rules as written", starts, WRITTEN)
        return [written, candidate("rules tuned", tuned, TUNED)] if tuned else [written]
    candidates = [replace(candidate("as written", starts, WRITTEN), nats=rule_nats(task, theory))]
    if not (believed and searchable(theory) and np.ptp(task.objective.targets)):
        return candidates
    if movable(theory):
        searches = RepairSearch.by_member(task, task.rng("search"))
        outcomes = tuple(searches[member].thresholds(member) for member in MEMBERS)
        starts = [searches[member].theory(outcomes[member]) for member in MEMBERS]
        nats = rule_nats(task, starts[FINAL]) + outcomes[FINAL].edits
        moved = replace(candidate("thresholds moved", starts, TUNED), nats=nats)
        candidates.append(MovedThresholds(**vars(moved), outcomes=outcomes))
    assert isinstance(task.objective, Classification)
    if candidates[-1].error > task.options.tolerance and bits != 1:
        soft = _tuned_for_labels(task, task.objective, starts)
        for truth_bits in ([bits] if bits else [3, 5]) if soft else ():
            members = [with_bits(theory, truth_bits) for theory in soft]
            error = task.errors(task.pooled(task.rule_scores(members, task.rows)), False).sum()
            if bits or error < candidates[-1].error - task.options.tolerance:
                candidates.append(candidate("thresholds moved, soft", members, TUNED))
    return candidates


def _tuned_for_labels(
    task: Task, objective: Classification, starts: Sequence[Theory]
) -> list[Theory]:
    """Each member's theory with its fuzzy concepts tuned by gradient descent, if any can move."""
    knowledge = Knowledge(task.theory, batch=(len(MEMBERS),))
    if not knowledge.movable:
        return []
    knowledge.start_at(starts)
    x, moves = knowledge.read(task.rows), knowledge.moves()
    verdicts = [knowledge.names.index(verdict(task.output, y)) for y in task.output.labels]
    contrast, wanted, weights = (
        torch.tensor(part).float() for part in (objective.contrast, objective.wanted, task.weights)
    )

    def loss(rows: Tensor, factors: Tensor) -> Tensor:
        nats = objective.loss(GAIN * knowledge(x[rows])[..., verdicts] @ contrast, wanted[rows])
        # Bounded, unlike cross-entropy: rows that no rule explains must not drag the concepts.
        right = ((-ROBUSTNESS * nats).exp() * weights[:, rows] * factors).sum()
        return knowledge.distance().sum() / len(x) - right / ROBUSTNESS

    descend(moves, loss, task.weights.sum(0), 150, RATE, task.rng("tuning"))
    return [knowledge.tuned((member,)) for member in MEMBERS]


def _tuned_for_number(task: Task, objective: Regression) -> list[Theory]:
    """Each member's theory with its memberships and consequents tuned, as in ANFIS (Jang, 1993).

    Each member takes the better of two priors.
    """
    module = Conclusions(task.theory, task.rows, (len(PRIORS), len(MEMBERS)))
    if not any(part.numel() for part in module.moves()):
        return []
    x, step = module.read(task.rows), float(task.output.step)
    y = torch.tensor(float(task.output.low) + step * objective.unit * objective.wanted[:, 0])
    weights, priors = torch.tensor(task.weights), torch.tensor(PRIORS)[:, None] / len(x)

    def loss(rows: Tensor, factors: Tensor) -> Tensor:
        squares = ((module(x[rows]) - y[rows]).square() * weights[:, rows] * factors).sum(-1)
        # The logarithm makes the prior count for more, the noisier the rows are.
        return ((squares + step**2 / 12).log() + priors * module.distance()).sum()

    descend(module.moves(), loss, task.weights.sum(0), 300, RATE, task.rng("tuning"))
    tuned = [[module.tuned((k, member)) for member in MEMBERS] for k in range(len(PRIORS))]
    errors = [task.errors(task.pooled(task.rule_scores(theories, task.rows))) for theories in tuned]
    return [tuned[k][member] for member, k in enumerate(setting_by_member(task, errors))]
