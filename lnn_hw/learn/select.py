"""The only place where training chooses between models."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.hdl.core import Resources
from lnn_hw.learn.cost import LINK_CELLS, Budget
from lnn_hw.learn.split import FINAL, FOLDS
from lnn_hw.learn.task import Candidate, Task

T = TypeVar("T")

# Beyond `--tolerance`, no more than this is given up for a smaller core, however few the rows.
MOST_GIVEN_UP = 0.01
# The standard errors by which trusted rules must lose before they are given up.
USER_RULE_MARGIN_SE = 1.5
# A few recordings make those errors so large that any loss would be forgiven. So in a stream, rules
# are given up once they lose this much.
MOST_FORGIVEN_IN_STREAMS = 0.04
# If rows are few and a network has the shortest description length, each set of rules is charged
# with the errors of this many rows.
HANDICAP_ROWS = 4
# The user's own rules are spared that while they validate within this of the best.
HEAD_START = 0.025
# Cores within this ratio count as equally large, since a folded one hardly grows with its logic.
SAME_SIZE = 1.05
# To double a design must gain so many times the `--tolerance`: by default one point of a label's
# score, or 3% of a number's RMSE.
LABEL_KNEE, NUMBER_KNEE = 2, 6


@dataclass(frozen=True)
class Selection:
    """The `chosen` model of a task, with the candidates that it was chosen from.

    `tried` holds every candidate, `eligible` those that the options allow, and `pool` those of them
    that the budget left to choose from.
    """

    task: Task
    chosen: Candidate
    tried: Sequence[Candidate]
    eligible: Sequence[Candidate]
    pool: Sequence[Candidate]


def winners(
    task: Task, candidates: Sequence[Candidate], samples: NDArray, thrifty: bool = True
) -> NDArray[np.int64]:
    """The number of the candidate that is chosen on each sample of the task's rows.

    Trusted rules win if validation cannot tell them from the best. Otherwise the knee of the
    frontier does, or any smaller model that validation cannot tell from the best. A choice that is
    not `thrifty` takes the best.
    """
    errors = task.resampler.errors(np.array([c.errors for c in candidates]), samples)
    errors = errors - [c.credit for c in candidates]
    sizes = np.broadcast_to([task.size(c) for c in candidates], errors.shape)
    if not thrifty:
        return np.lexsort((sizes, errors))[:, 0]
    trust, judged = np.broadcast_to([c.trust for c in candidates], errors.shape), errors
    briefest = min(candidates, key=lambda c: c.nats)
    if task.few_rows and briefest.is_network and briefest.nats < math.inf:
        near = errors <= errors.min(1, keepdims=True) + HEAD_START
        trust = trust * (near & [c.as_written for c in candidates])
        handicapped = (trust == 0) & [not c.is_network for c in candidates]
        judged = errors + np.where(handicapped, HANDICAP_ROWS / len(task.rows), 0)

    best, slack = judged.argmin(1), task.objective.slack
    least = np.take_along_axis(errors, best[:, None], 1)
    by_best = {k: [standard_error(task, c, candidates[k]) for c in candidates] for k in set(best)}
    doubt = np.array([by_best[k] for k in best])
    # Every model of a number adds to the user's rules, so those need no favour.
    favoured = (trust > 0) & bool(task.output.labels)
    margin = (USER_RULE_MARGIN_SE * doubt).clip(0, MOST_FORGIVEN_IN_STREAMS if task.stream else 1)
    doubt = np.where(favoured, margin, doubt.clip(0, slack(least, MOST_GIVEN_UP)))
    allowed = np.maximum(doubt, slack(least, task.options.tolerance))
    rivals = judged - judged.min(1, keepdims=True) <= allowed + 1e-12
    # A model that is not finished yet is taken to be as large as any that is.
    known = np.minimum(sizes, sizes.max(where=np.isfinite(sizes), initial=0))
    knees = (judged + size_penalty(task, known, least)).argmin(1)
    rivals[np.arange(len(rivals)), knees] = True
    rivals &= trust == np.where(rivals, trust, 0).max(1, keepdims=True)
    rivals &= sizes <= SAME_SIZE * np.where(rivals, sizes, np.inf).min(1, keepdims=True)
    return np.lexsort((sizes, errors, ~rivals))[:, 0]


def size_penalty(task: Task, size: Any, error: Any) -> Any:
    """What a core's size counts for beside an error of about that much. Both may be arrays."""
    knee = LABEL_KNEE if task.output.labels else NUMBER_KNEE
    return task.objective.slack(error, knee * task.options.tolerance) * np.log2(
        1 + size / LINK_CELLS
    )


def select(task: Task, candidates: Sequence[Candidate], thrifty: bool = True) -> Candidate:
    """The winner on the task's rows themselves."""
    return candidates[winners(task, candidates, task.resampler.whole(), thrifty)[0]]


def as_chosen(task: Task, candidates: Sequence[Candidate]) -> Candidate:
    """The candidate that training would keep, for a wrapper to build on.

    Each fold's held-out scores are those of the candidate that would have won without that fold,
    brought to the same spread. So the luck in the choice does not pass into the wrapper's score.
    """
    pool = affordable(task, candidates)
    samples = task.resampler.marked(task.training)
    picks = [pool[k] for k in winners(task, pool, samples, not task.options.spends)]
    spreads = [float(np.abs(pick.scores - _middle(pick.scores)).mean()) or 1 for pick in picks]
    scores = [p.scores * spreads[FINAL] / spread for p, spread in zip(picks, spreads, strict=True)]
    results = task.pooled([pick.results for pick in picks])
    errors = task.objective.errors(results)
    return replace(picks[FINAL], scores=task.pooled(scores), results=results, errors=errors)


def setting_by_member(task: Task, losses: Sequence[NDArray] | NDArray) -> NDArray[np.int64]:
    """By member, the setting of a learner with the least held-out loss on the member's own rows.

    `losses` are by setting and row. So no fold has a say in the setting that it is scored with.
    """
    return (np.asarray(losses) @ task.training.T).argmin(0)


def standard_error(task: Task, a: Candidate, b: Candidate) -> float:
    """The standard error of the paired difference between two candidates.

    The rows of a group or a stretch err together, so that between the folds may be the larger.
    """
    gaps = a.errors - b.errors
    by_fold = np.bincount(task.folds, gaps, FOLDS).std(ddof=1) * np.sqrt(FOLDS)
    return float(max(gaps.std() * np.sqrt(len(gaps)), by_fold))


def affordable(task: Task, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The finished candidates that fit the budget, or all the finished ones if none does."""
    return list(filter(task.fits, candidates)) or [c for c in candidates if c.cost]


def frontier(task: Task, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The finished candidates that no smaller one equals, the smallest first."""
    front: list[Candidate] = []
    for candidate in sorted(
        (c for c in candidates if c.cost), key=lambda c: (task.size(c), c.error)
    ):
        if not front or candidate.error < front[-1].error:
            front.append(candidate)
    return front


def selection_of(
    task: Task, tried: Sequence[Candidate], eligible: Sequence[Candidate]
) -> Selection:
    pool = affordable(task, eligible)
    return Selection(task, select(task, pool, not task.options.spends), tried, eligible, pool)


def fitted_together(
    selections: Sequence[Selection], finish: Callable[[Sequence[Selection]], tuple[T, Resources]]
) -> T:
    """The whole model, with smaller candidates for as long as it overflows the budget.

    `finish` makes it from the outputs' selections, and tells its cost. Each step goes to the output
    that loses least for the room that it frees. Where the budget is only a chip's and nothing fits
    it, the first choice stands, and `generate` will name the parts that cost most.
    """
    task = selections[0].task
    first, cost = finish(selections)
    model = first
    while not task.budget.holds(cost):
        steps = [(k, step) for k, now in enumerate(selections) if (step := _smaller(now))]
        if not steps and not task.options.spends:
            return first
        if not steps:
            scores = (
                f"{s.chosen.kind} for {s.task.output.name}, which scores "
                f"{s.task.objective.score(s.chosen.error):.3f}"
                for s in selections
            )
            raise _nothing_fits(task.budget, cost, "model", "; ".join(scores))
        k, step = min(steps, key=lambda pair: _loss_by_room(selections[pair[0]], pair[1]))
        selections = [*selections[:k], step, *selections[k + 1 :]]
        model, cost = finish(selections)
    return model


def first_fitting(
    budget: Budget, models: Iterable[tuple[T, Resources]], required: bool, name: str
) -> T:
    """The first of some models that fits the budget.

    The models have no labels to be scored on, and come richest first. If none fits, that is an
    error where the budget is `required`. Otherwise the first one stands.
    """
    tried = []
    for model, cost in models:
        if budget.holds(cost):
            return model
        tried.append((model, cost))
    if not required:
        return tried[0][0]
    smallest = min((cost for _, cost in tried), key=budget.chip.size)
    raise _nothing_fits(budget, smallest, f"detector for {name}", "it watches the fewest signals")


def _middle(scores: NDArray) -> NDArray | float:
    """The mean of each row's scores, or 0 for the one score of two labels, a difference."""
    return scores.mean(1, keepdims=True) if scores.shape[1] > 1 else 0


def _smaller(selection: Selection) -> Selection | None:
    """The selection among the candidates that take less of some resource, and no more in all."""
    task, chosen = selection.task, selection.chosen
    if task.fits(chosen):
        pool = [c for c in selection.pool if task.size(c) < task.size(chosen)]
    else:  # Nothing fits even alone, so only the nearest miss is of interest.
        nearest = min(selection.pool, key=lambda c: task.budget.load(c.cost or Resources()))
        pool = [] if len(selection.pool) == 1 else [nearest]
    if not pool:
        return None
    return replace(selection, chosen=select(task, pool, not task.options.spends), pool=pool)


def _loss_by_room(before: Selection, after: Selection) -> float:
    freed = before.task.size(before.chosen) - after.task.size(after.chosen)
    return (1 - before.chosen.error / max(after.chosen.error, 1e-12)) / max(freed, 1)


def _nothing_fits(budget: Budget, smallest: Resources, noun: str, about: str) -> LnnError:
    most = budget.most
    if smallest.cycles > most.cycles:
        return LnnError(
            f"No {noun} keeps up with {budget.rate:,.10g} samples a second within the budget. The "
            f"nearest takes {smallest.cycles:,} cycles a sample, and there are {most.cycles:,}."
        )
    return LnnError(
        f"No {noun} fits in {Resources(most.cells, most.rams).in_words()}. The smallest takes "
        f"{smallest.in_words()}: {about}. Allow at least that much."
    )
