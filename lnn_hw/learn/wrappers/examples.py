"""Chooses examples for a task, and how much say they have beside the chosen candidate."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from lnn_hw.graph.evaluate import evaluate
from lnn_hw.learn.objectives import Classification
from lnn_hw.learn.sampling import stratified
from lnn_hw.learn.select import setting_by_member
from lnn_hw.learn.split import FINAL, each_member
from lnn_hw.learn.task import Candidate, Task
from lnn_hw.learn.wrappers.neighbours import choose_examples, learn_metric
from lnn_hw.model.network import trace
from lnn_hw.model.units.basic import Between, Ramp, Unit

MAX_ROWS, MAX_FEATURES = 4000, 32
# The bits of the feature that counts most, and of the least that is kept.
FEATURE_BITS, FAINTEST_BITS = 8, 4
# The weights that are tried for the examples' votes, as multiples of the candidate's scores.
VOTE_WEIGHTS = 0, 0.25, 0.5, 1, 2, 4, 8, 16, 64


@dataclass(frozen=True)
class Opinion:
    """The stored examples of a task, and the candidate that results from consulting them.

    The task's rows that are `kept` lie at `points`, in the `features` that `units` compute.
    `distances` are each row's to each label's nearest example, from the member that did not see it.
    `candidate` has lost `weight` times those from its scores. With `doubting` times those, its
    results have the `leads` that best tell its errors.
    """

    units: tuple[Unit, ...]
    features: tuple[str, ...]
    kept: NDArray[np.int64]
    points: NDArray[np.int64]
    distances: NDArray
    weight: float
    candidate: Candidate
    doubting: float
    leads: NDArray


def second_opinion(task: Task, chosen: Candidate, inputs: int, most: int, share: float) -> Opinion:
    """Chooses up to `most` examples, and their weight beside the `chosen` candidate.

    They are compared on the first so many `inputs`. A `share` of the results is to be flagged.
    """
    labels, objective = task.objective.targets, task.objective
    sampled = stratified(labels, MAX_ROWS, task.rng("examples"))
    units, features = _features(task, inputs, sampled)
    x = _signals(task, units, features)

    def examples(member: int) -> NDArray[np.int64]:
        training = sampled[task.training[member, sampled]]
        return training[
            choose_examples(x[training], labels[training], most, task.rng("examples", member))
        ]

    members = each_member(examples)
    distances = np.full((len(x), len(task.output.labels)), float(x.max(0).sum()))
    for fold, example_rows in enumerate(members[:FINAL]):
        held_out = task.folds == fold
        for label in np.unique(labels[example_rows]):
            distances[held_out, label] = cdist(
                x[held_out], x[example_rows[labels[example_rows] == label]], "cityblock"
            ).min(1)
    assert isinstance(objective, Classification)
    votes = -distances @ objective.contrast
    unit = mean_lead(by_label(chosen.scores)) / mean_lead(by_label(votes))
    totals = {multiple * unit: chosen.scores + multiple * unit * votes for multiple in VOTE_WEIGHTS}
    best = setting_by_member(task, [task.errors(x, not chosen.as_written) for x in totals.values()])
    weight, scores = list(totals)[best[FINAL]], task.pooled(np.array([*totals.values()])[best])
    decided = task.results(scores, not chosen.as_written)
    candidate = replace(
        chosen,
        kind=f"{chosen.kind} with examples",
        scores=scores,
        results=decided,
        errors=objective.errors(decided),
    )
    results = objective.results(scores)
    options = {k: leads(by_label(scores), results) for k, scores in totals.items()}
    wrong = results != labels
    doubting = max(
        options, key=lambda k: (options[k] < np.quantile(options[k], share))[wrong].sum()
    )
    stored = tuple(units), tuple(features), members[FINAL], x[members[FINAL]], distances
    return Opinion(*stored, weight, candidate, doubting, options[doubting])


def by_label(scores: NDArray) -> NDArray:
    """The scores with a column for each label. In a task, two labels share one score."""
    return np.c_[0 * scores, scores] if scores.shape[1] == 1 else scores


def leads(scores: NDArray, results: NDArray) -> NDArray:
    """By how much the score of each row's result is over the highest of the others."""
    is_result = results[:, None] == np.arange(scores.shape[1])
    return scores[is_result] - np.where(is_result, -np.inf, scores).max(1)


def mean_lead(scores: NDArray) -> float:
    """The mean lead of the highest score, which puts unlike scores on one scale."""
    return max(float(leads(scores, scores.argmax(1)).mean()), 1e-9)


def _signals(task: Task, units: list[Unit], names: list[str]) -> NDArray[np.int64]:
    g = trace(task.theory.inputs, units)
    return evaluate(g.finish(g.names[name] for name in names), task.rows.codes)


def _features(task: Task, inputs: int, sampled: NDArray) -> tuple[list[Unit], list[str]]:
    """Each input, or each label of one, on its learned scale. The faintest are left out."""
    fields = task.theory.inputs[:inputs]
    units: list[Unit] = [
        Between(f"{field.name} has code {code}", field.name, code, code)
        for field in fields
        if field.kind == "labels"
        for code in range(len(field.labels))
    ]
    names = [*(f.name for f in fields if f.kind != "labels"), *(unit.name for unit in units)]
    x = _signals(task, units, names)[sampled]
    metric = learn_metric(x, task.objective.targets[sampled], task.rng("metric"))
    lows, highs = np.floor(metric.lows), np.ceil(metric.highs)
    lengths = metric.scales * (highs - lows) + 1e-9
    all_bits = FEATURE_BITS + np.log2(lengths / lengths.max()).round().astype(int)
    ramps = []
    for k in sorted(np.argsort(-lengths, kind="stable")[:MAX_FEATURES]):
        if (bits := int(all_bits[k])) >= FAINTEST_BITS:
            slope = ((1 << bits) - 1) / max(1, highs[k] - lows[k])
            shift = max(0, 2 - math.floor(math.log2(slope)))
            gain = round(slope * 2**shift)
            ramps.append(
                Ramp(f"{names[k]} for examples", names[k], gain, -gain * int(lows[k]), shift, bits)
            )
    return [*units, *ramps], [ramp.name for ramp in ramps]
