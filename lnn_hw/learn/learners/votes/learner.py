"""Lowers the price of a cell step by step, and keeps the models that validation favours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.learners.votes.lessons import MadeUp
from lnn_hw.learn.learners.votes.members import (
    LabelMember,
    NothingToLearn,
    NumberMember,
    VoteMember,
)
from lnn_hw.learn.learners.votes.model import Poll
from lnn_hw.learn.learners.weighted.learner import adds_points, sums_of_ramps
from lnn_hw.learn.select import select, size_penalty
from lnn_hw.learn.split import FINAL, MEMBERS, each_member
from lnn_hw.learn.task import Candidate, Task
from lnn_hw.rules.theory import Theory

KIND = "truth tables"
# A cell first costs so many nats for each row, and then less by `FALL` at each step.
FIRST_PRICE, FALL = 0.03, 0.7
# The last price, in nats, with a forest's rows and without.
LAST_PRICE, LAST_UNTAUGHT_PRICE = 0.02, 0.1
# A path ends once its model has grown so many times, and by so many cells, for no better score.
PATIENCE, PATIENCE_CELLS = 2, 30
# With `MANY_ROWS`, validation is so precise that `STALE_STEPS` with no better score end it too.
MANY_ROWS, STALE_STEPS = 5000, 3
# The models of so many last steps also vote together, which evens out their errors.
JOINED = 5
# Of two models within this ratio of cells, only the better is finished.
ALIKE = 1.1
# The votes for a number start from the smallest model whose RMSE is within this share of the best.
NEAR = 0.08
# A lead of this much in score is more than votes make up.
FAR = 0.04


Polls = tuple[Poll, ...]


@dataclass(frozen=True, eq=False)
class PriceStep:
    """Each member's polls at one price, with their scores and the last member's rough `cells`."""

    members: Sequence[VoteMember]
    polls: Sequence[Polls]
    scores: NDArray
    error: float
    cells: float


def truth_tables(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """Votes of truth tables over thresholds and the user's conditions, from a few cells on."""
    # A flag for close calls needs a graded score for each label.
    if not adds_points(task) or (task.output.labels and task.options.flags_doubt):
        return []
    if _features_fall_short(task, earlier):
        return []
    rules = select(task, [candidate for candidate in earlier if candidate.as_written])
    made_up = None if task.taught else MadeUp.of(task)
    if not task.output.labels:
        return _for_number(task, rules, made_up)
    steps = list(_path(task, rules.members, made_up, joins=True))
    if made_up:
        # A forest blurs a sharp boundary, so a second path does without.
        steps += _path(task, rules.members, None)
    return _candidates(task, steps)


def _features_fall_short(task: Task, earlier: Sequence[Candidate]) -> bool:
    """Whether a model that reads the samples themselves is far ahead of all on the task's features.

    Votes read those features too, and their search takes longer than any other.
    """
    direct = [c.error for c in earlier if c.front is not None and task.fits(c)]
    on_features = min(c.error for c in earlier if c.front is None)
    return bool(direct) and min(direct) + task.objective.slack(min(direct), FAR) < on_features


def _for_number(task: Task, rules: Candidate, made_up: MadeUp | None) -> list[Candidate]:
    """Sums of ramps, and votes that correct them. A slope would take many votes."""
    sums = sums_of_ramps(task, rules)
    finished = [rules, *(candidate for candidate in sums if candidate.members)]
    best = min(finished, key=lambda candidate: candidate.error)
    allowed = best.error + task.objective.slack(best.error, NEAR)
    starts = [next(candidate for candidate in finished if candidate.error <= allowed)]
    if task.options.spends and starts[0] is not best:
        starts.append(best)
    candidates = [replace(candidate, members=()) for candidate in sums]
    for start in starts:
        candidates += _candidates(task, list(_path(task, start.members, made_up)))
    return candidates


def _path(
    task: Task, theories: Sequence[Theory], made_up: MadeUp | None, joins: bool = False
) -> Iterator[PriceStep]:
    """The steps to a little beyond the knee, and with a budget to spend, on to the best that fits.

    So a budget only ever adds models. With `joins`, each stretch ends in a joined model.
    """
    kind = LabelMember if task.output.labels else NumberMember
    members: Sequence[VoteMember]
    try:
        members = each_member(lambda number: kind(task, theories[number], number, made_up))
    except NothingToLearn:
        return
    falling, steps = _falling(task, members, bool(made_up or task.taught)), list[PriceStep]()
    most = task.budget.most.cells
    for thrifty in (True, False) if task.options.spends else (True,):
        before, limit = len(steps), task.budget.chip.cells if thrifty else most
        while not _ended(task, steps, thrifty, limit) and (step := next(falling, None)):
            steps.append(step)
        yield from steps[before:]
        latest = steps[-JOINED:]
        is_new, fits = len(steps) > before, sum(step.cells for step in latest) < limit
        if joins and is_new and fits and len(latest) == JOINED:
            yield _joined(task, latest)


def _falling(task: Task, members: Sequence[VoteMember], taught: bool) -> Iterator[PriceStep]:
    """The steps at ever lower prices. Each member goes on from its circuit of the last step."""
    price = FIRST_PRICE * len(task.rows)
    while price > (LAST_PRICE if taught else LAST_UNTAUGHT_PRICE):
        members, polls = zip(*each_member(partial(_settled, members, price)), strict=True)
        yield _step(task, members, polls, members[FINAL].annealer.cells())
        price *= FALL


def _ended(task: Task, steps: Sequence[PriceStep], thrifty: bool, limit: int) -> bool:
    """Whether a path is over a limit of cells, or has long passed its best step."""

    def merit(step: PriceStep) -> float:
        return step.error + (size_penalty(task, step.cells, step.error) / 2 if thrifty else 0)

    if not steps:
        return False
    best = min(steps, key=lambda step: step.error)
    has_grown = steps[-1].cells > best.cells + PATIENCE_CELLS
    if thrifty and len(task.rows) >= MANY_ROWS and has_grown and best not in steps[-STALE_STEPS:]:
        return True
    return steps[-1].cells > min(limit, PATIENCE * min(steps, key=merit).cells + PATIENCE_CELLS)


def _settled(members: Sequence[VoteMember], price: float, number: int) -> tuple[VoteMember, Polls]:
    members[number].annealer.settle(price)
    return members[number], members[number].annealer.polls()


def _step(
    task: Task, members: Sequence[VoteMember], polls: Sequence[Polls], cells: float
) -> PriceStep:
    scores = [
        member.scores(member_polls) for member, member_polls in zip(members, polls, strict=True)
    ]
    error = float(task.errors(task.pooled(scores)).sum())
    return PriceStep(members, polls, np.array(scores), error, cells)


def _joined(task: Task, steps: Sequence[PriceStep]) -> PriceStep:
    """The step in which each poll has the votes that it had in all of some steps."""
    polls = [
        tuple(map(Poll.joined, zip(*(step.polls[member] for step in steps), strict=True)))
        for member in MEMBERS
    ]
    return _step(task, steps[-1].members, polls, sum(step.cells for step in steps))


def _candidates(task: Task, steps: Sequence[PriceStep]) -> list[Candidate]:
    """A candidate for each step.

    A step is finished only if it validates better than all those of no greater size.
    """
    pareto_front: list[PriceStep] = []
    for step in sorted(steps, key=lambda step: (step.cells, step.error)):
        if not pareto_front or step.error < pareto_front[-1].error:
            pareto_front.append(step)
    distinct: list[PriceStep] = []
    for step in reversed(pareto_front):
        if not distinct or ALIKE * step.cells < distinct[-1].cells:
            distinct.append(step)
    finished = [
        task.candidate(KIND, step.members[FINAL].theory(step.polls[FINAL]), step.scores)
        for step in reversed(distinct)
    ]
    others = (step for step in steps if step not in distinct)
    return finished + [task.candidate(KIND, task.theory, s.scores, finished=False) for s in others]
