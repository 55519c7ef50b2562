"""Learns which label follows which in a stream, and fuses that with a candidate's scores."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.evaluate import decisions, evaluate
from lnn_hw.learn.objectives import Classification
from lnn_hw.learn.select import as_chosen, setting_by_member
from lnn_hw.learn.split import FINAL, FOLDS
from lnn_hw.learn.task import Candidate, Task, TaskStream
from lnn_hw.model.network import trace
from lnn_hw.model.splice import Head, needed
from lnn_hw.model.units.basic import Choice, Sum, Unit
from lnn_hw.model.units.recurrent import Part
from lnn_hw.model.units.transitions import Transitions
from lnn_hw.nn.signals import read_traced
from lnn_hw.rules.elements import RECORDING
from lnn_hw.rules.fields import Field

# Scores are shifted to at most twice this deviation. A nat of surprise may cost these shares of it.
SPREAD, STRENGTHS = 32, (1 / 32, 1 / 16, 1 / 11, 1 / 8, 1 / 5, 1 / 3, 1 / 2)
MOST_LABELS, MOST_DECISIONS = 32, 200_000
# Fewer real changes than this cannot show what a delay costs.
LEAST_CHANGES = 2 * FOLDS
# If the count of false changes falls by so many of its standard errors, that is worth so much of
# the score in choosing.
SURE, STEADINESS = 3, 0.01
# A sequence may cost the saved model this much more on its own rows than validation has shown.
MOST_FIT_LOST = 0.02


def label_sequences(task: Task, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidate that would be chosen, with a model of transitions, if labels last."""
    stream, objective = task.stream, task.objective
    if stream is None or not isinstance(objective, Classification) or not _suited(task, stream):
        return []
    targets = objective.targets
    follows = np.diff(stream.decisions.recordings()[stream.kept]) == 0
    if (follows & (np.diff(targets) != 0)).sum() < LEAST_CHANGES:
        return []

    def false_changes(results: NDArray) -> NDArray[np.bool_]:
        return np.r_[False, follows & (np.diff(results) != 0) & (np.diff(targets) == 0)]

    chosen = as_chosen(task, candidates)
    head, final_scores = _scores(task, chosen, stream)
    scores = final_scores.copy()
    # On a row that has a label, the member that did not see it stands in for the last one.
    unseen = _centred(chosen.scores @ objective.contrast.T)
    scale = (scores[stream.kept] * unseen).sum() / (np.square(unseen).sum() or 1)
    scores[stream.kept] = unseen * scale
    surprises = [_surprises(task, follows & rows[1:] & rows[:-1]) for rows in task.training]
    costs = np.multiply.outer(np.array(STRENGTHS) * scores.std(), surprises).round().astype(int)
    tried = [task.pooled(by_member) for by_member in _results(scores, costs[:, :FOLDS], stream)]
    losses = [task.errors(objective.contrast[x]) + false_changes(x) / len(targets) for x in tried]
    best = setting_by_member(task, losses)
    decided = objective.contrast[task.pooled(np.array(tried)[best])]
    results = task.results(decided)
    before, after = false_changes(chosen.results).sum(), false_changes(results).sum()
    if before - after <= SURE * math.sqrt(before):
        return []
    final_costs = costs[best[FINAL], FINAL]
    # The last member may lean on ties more than the others do. Rules leave the first label to a
    # tie, which the label before would now win instead. Only that member's own results show this.
    ((smoothed,),) = _results(final_scores, final_costs[None, None], stream)
    held_out_loss = max(float(objective.errors(results).sum()) - chosen.error, 0)
    if objective.errors(smoothed).sum() > chosen.fit + held_out_loss + MOST_FIT_LOST:
        return []
    more = _units(f"{task.output.name} in sequence", head.scores, final_costs)
    fused = replace(
        chosen,
        kind=f"{chosen.kind}, with label sequences",
        scores=decided,
        results=results,
        errors=objective.errors(results),
        head=Head((*head.units, *more), tuple(unit.name for unit in more[1:])),
        floats=None,
        float_error=None,
        rules_error=chosen.rules_error if chosen.head else chosen.error,
        nats=math.inf,
        # The user's own rules stay as they are unless the score gains.
        credit=0 if chosen.trust else STEADINESS,
    )
    return [task.priced(fused)]


def _suited(task: Task, stream: TaskStream) -> bool:
    """Whether label sequences can be learned for a task.

    Validation needs the scores of every labelled decision from a member that did not see it.
    """
    return (
        task.network == "auto"
        and stream.theory.block != RECORDING
        and len(task.output.labels) <= MOST_LABELS
        and len(stream.decisions) <= MOST_DECISIONS
        and len(stream.kept) == stream.decisions.known(task.output.name).sum()
    )


def _scores(task: Task, chosen: Candidate, stream: TaskStream) -> tuple[Head, NDArray]:
    """Units that give the candidate's scores in few bits, and their values at all decisions."""
    units, names, trues, codes = _read(task, chosen, stream)
    gains = (SPREAD * trues.max() / trues).round().astype(int)
    scores = _centred(codes * gains)
    shift = max(math.floor(math.log2(max(scores.std(), 1) / SPREAD)), 0)
    narrow = [
        Sum(f"{task.output.name} evidence.{k + 1}", {name: int(gain)}, 0, shift)
        for k, (name, gain) in enumerate(zip(names, gains, strict=True))
    ]
    return Head((*units, *narrow), tuple(unit.name for unit in narrow)), scores / 2**shift


def _read(
    task: Task, chosen: Candidate, stream: TaskStream
) -> tuple[Sequence[Unit], Sequence[str], NDArray, NDArray]:
    """The units and the names of a candidate's scores, what counts as 1 in each, and the codes."""
    if chosen.front and chosen.head and task.assemble:  # Its head reads the samples themselves.
        model, rows, name = task.assemble([chosen])[1], stream.rows, task.output.name
        (names,) = (u.scores for u in model.units if isinstance(u, Choice) and u.name == name)
        codes = decisions(model.graph, rows.codes, rows.first, signals=names)[1]
        return chosen.head.units, chosen.head.scores, np.ones(len(names)), codes
    model = task.model(chosen.theory, chosen.head)
    (names,) = (unit.scores for unit in model.units if isinstance(unit, Choice))
    g = trace(model.inputs, units := needed(model.units, names))
    trues = np.array([g.truths[name].true if name in g.truths else 1 for name in names])
    return units, names, trues, read_traced(g, names, stream.decisions)


def _centred(scores: NDArray) -> NDArray:
    return scores - scores.mean(1, keepdims=True)


def _surprises(task: Task, pairs: NDArray) -> NDArray:
    """By label and the label before, how many nats less likely that is than no change.

    A change counts for both directions, so the order in which labels were recorded is not learned.
    The labels of a group share half of their changes, as words do in a class-based language model.
    """
    labels, targets = task.output.labels, task.objective.targets
    counts = np.zeros((len(labels), len(labels)))
    np.add.at(counts, (targets[1:][pairs], targets[:-1][pairs]), 1)
    counts = (counts + counts.T) / 2
    alike, other = np.eye(len(labels)), 1 - np.eye(len(labels))
    for group in task.theory.groups.values():
        members = np.isin(labels, group)
        alike = np.maximum(alike, np.outer(members, members))
    shared = alike @ (counts * other) @ alike / (alike @ other @ alike).clip(1)
    return np.log((counts.diagonal() + 1) / ((counts + shared) / 2 + 1)).clip(0) * other


def _units(name: str, scores: tuple[str, ...], costs: NDArray) -> list[Unit]:
    unit = Transitions(name, scores, tuple(map(tuple, costs.tolist())))
    return [unit, *(Part(f"{name}.{k + 1}", name, k) for k in range(len(scores)))]


def _results(scores: NDArray, costs: NDArray, stream: TaskStream) -> NDArray:
    """By strength and member, what the hardware's own units decide on the task's rows."""
    codes = (scores - scores.min()).round().astype(np.int64)
    span = Fraction(0), Fraction(int(codes.max()) + 1), Fraction(1)
    names = tuple(f"score {k}" for k in range(codes.shape[1]))
    units, choices = list[Unit](), list[Choice]()
    for place in product(*map(range, costs.shape[:2])):
        units += (sequence := _units(f"sequence {place}", names, costs[place]))
        choices.append(Choice(f"choice {place}", tuple(unit.name for unit in sequence[1:])))
    g = trace([Field(x, x, "number", (), *span, "step") for x in names], [*units, *choices])
    g.close(None)
    graph = g.finish(g.names[choice.name] for choice in choices)
    results = evaluate(graph, codes, stream.decisions.first)[stream.kept]
    return results.T.reshape(*costs.shape[:2], -1)
