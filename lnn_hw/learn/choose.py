"""Runs the learners on a task, and chooses among their candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import joblib
import numpy as np

from lnn_hw.learn.descent import one_thread
from lnn_hw.learn.label_sequences import with_label_sequences
from lnn_hw.learn.learners import Entry, stages
from lnn_hw.learn.select import frontier, select
from lnn_hw.learn.task import Candidate, Learner, Task
from lnn_hw.progress import step


@dataclass(frozen=True)
class Selection:
    """`tried` holds every candidate, and `frontier` the ones that are best for their cells."""

    task: Task
    chosen: Candidate
    tried: list[Candidate]
    frontier: list[Candidate]


def choose(task: Task, more: Sequence[Learner] = ()) -> Selection:
    """`more` learners join the last stage. Jobs run in threads, or on the active joblib backend."""
    tried, eligible = list[Candidate](), list[Candidate]()
    plan = stages()
    plan[-1] += [Entry(learn, (task.network,)) for learn in more]
    with one_thread(), step(f"Learning {task.output.name}", sum(map(len, plan))) as advance:
        for stage in plan:
            entries = [
                e for e in stage if e.applies(task) and (e.basic or task.network in e.networks)
            ]
            if tried and not more and _settled(task, eligible):
                break
            if tried:
                _ = task.dataset, task.protection  # Computed once, before the jobs share them.
            jobs = [joblib.delayed(_run)(entry.learn, task, tuple(tried)) for entry in entries]
            results = joblib.Parallel(-1, prefer="threads", return_as="generator")(jobs)
            for entry, candidates in zip(entries, results, strict=True):
                tried += candidates
                eligible += candidates if task.network in entry.networks else []
                advance(1)
        # With no rules, what was written is only a start.
        eligible = [c for c in eligible if c.trust or not c.as_written] or eligible or tried
        ready = [candidate for candidate in eligible if candidate.compress is None]
        with step("Cutting bits and weights"):
            ready += (small := _compressed(task, eligible, ready))
    if (chosen := with_label_sequences(task, plain := select(task, ready))) is not plain:
        small, ready = [*small, chosen], [chosen, *ready]
    return Selection(task, chosen, [*tried, *small], frontier(ready))


def _run(learn: Learner, task: Task, earlier: Sequence[Candidate]) -> Sequence[Candidate]:
    with one_thread():
        return learn(task, earlier)


def _settled(task: Task, eligible: list[Candidate]) -> bool:
    """Whether no later learner could change the choice, or has anything to learn from."""
    if task.output.labels and not np.ptp(task.objective.targets) and task.options.open:
        return True
    if task.output.labels and not np.ptp(task.rows.codes, axis=0).any() and task.options.open:
        return True
    if not eligible or task.options.cells is not None:
        return False
    flawless = task.objective.slack(0, task.options.tolerance)
    return any(candidate.trust and candidate.error <= flawless for candidate in eligible)


def _compressed(task: Task, eligible: list[Candidate], ready: list[Candidate]) -> list[Candidate]:
    """The best float network in integers, unless the choice would pass it over even then."""
    floats = [candidate for candidate in eligible if candidate.compress]
    best = min(floats, key=lambda candidate: candidate.error, default=None)
    if best is None or best.compress is None:
        return []
    budget, nats = task.options.cells, min(candidate.nats for candidate in floats)
    if budget is None:
        loss = task.objective.slack(best.error, task.options.tolerance / 2) / len(best.errors)
        hoped = replace(best, errors=best.errors + loss, nats=nats)
        wanted = select(task, [*ready, hoped]) is hoped
    else:
        wanted = all(c.error > best.error for c in ready if (c.cells or 0) <= budget)
    if not wanted:
        return []
    small, tolerance = list[Candidate](), task.options.tolerance
    for _ in range(4):
        small.append(replace(best.compress(tolerance), nats=nats))
        if budget is None or (small[-1].cells or 0) <= budget:
            break
        tolerance = 3 * tolerance + 0.005
    return small
