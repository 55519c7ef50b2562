"""Estimates how the chosen model will score in the field, though the same rows chose it.

The best of many candidates is partly the luckiest. Bootstrap bias correction (Tsamardinos,
Greasidou and Borboudakis, 2018) takes that luck out, with no more training: the choice is made
again on many samples of the held-out results, and each winner is scored on what its sample lacks.
"""

from collections.abc import Sequence

import numpy as np

from lnn_hw.learn.assessment import Assessment
from lnn_hw.learn.select import Selection, frontier, select, winners
from lnn_hw.learn.task import Candidate, Task

DRAWS = 400
# The frontier that users see has at most so many smaller models, each this much smaller.
LANDMARKS, LANDMARK_RATIO = 3, 0.7


def validated(selection: Selection) -> Assessment:
    """The held-out results of the choice that training made, free of the luck in that choice."""
    task = selection.task
    pool = _with_unfinished(selection, selection.pool, selection.chosen)
    return corrected(task, pool, thrifty=not task.options.spends)


def corrected(task: Task, candidates: Sequence[Candidate], thrifty: bool) -> Assessment:
    """Gives each row the results of the candidates that win the samples which lack its cluster."""
    resampler = task.resampler
    samples = resampler.bootstrap(DRAWS, task.rng("bootstrap"))
    wins = np.zeros((len(candidates), resampler.count))
    np.add.at(wins, winners(task, candidates, samples, thrifty), samples == 0)
    # A lone cluster is in every sample.
    wins[winners(task, candidates, resampler.whole(), thrifty)[0], wins.sum(0) == 0] = 1
    wins /= wins.sum(0)
    winning = np.flatnonzero(wins.any(1)).tolist()
    results = np.array([candidates[k].results for k in winning])
    return Assessment(
        task.objective, task.rows, task.split, results, wins[winning][:, task.clusters]
    )


def by_kind(selection: Selection) -> dict[str, float]:
    """For each kind of model that was tried, the score of choosing the best of that kind."""
    kinds: dict[str, list[Candidate]] = {}
    for candidate in selection.tried:
        kinds.setdefault(candidate.kind, []).append(candidate)
    return {kind: corrected(selection.task, alike, False).score for kind, alike in kinds.items()}


def scored_frontier(selection: Selection, chosen: Assessment) -> list[tuple[Candidate, float]]:
    """The chosen model and a few others, the smallest first, each better than the one before.

    The score of each other one is what training would report with a budget of its size.
    """
    task, selected = selection.task, selection.chosen
    models, marks = frontier(task, selection.eligible), [selected]
    for model in reversed(models):
        if len(marks) <= LANDMARKS and task.size(model) < LANDMARK_RATIO * task.size(marks[-1]):
            marks.append(model)
    if task.size(models[-1]) > task.size(selected):
        marks.insert(0, models[-1])
    listed: list[tuple[Candidate, Assessment]] = []
    for model in reversed(marks):
        if model is selected:
            listed = [
                *(pair for pair in listed if pair[1].error > chosen.error),
                (selected, chosen),
            ]
            continue
        within = [c for c in selection.eligible if task.size(c) <= task.size(model)]
        best = select(task, within, thrifty=False)
        assessment = corrected(task, _with_unfinished(selection, within, best), thrifty=False)
        if not listed or assessment.error < listed[-1][1].error:
            listed.append((model, assessment))
    return [(model, assessment.score) for model, assessment in listed]


def _with_unfinished(
    selection: Selection, pool: Sequence[Candidate], chosen: Candidate
) -> list[Candidate]:
    """Some candidates were never finished because they validated worse. They competed, too."""
    return [*pool, *(c for c in selection.eligible if not c.cost and c.error >= chosen.error)]
