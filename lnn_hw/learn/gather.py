"""Runs the learners on a task, and gathers their candidates."""

from collections.abc import Sequence
from dataclasses import replace

import joblib
import numpy as np

from lnn_hw.learn.descent import one_thread
from lnn_hw.learn.learners import LearnerEntry, stages
from lnn_hw.learn.select import affordable, select
from lnn_hw.learn.task import Candidate, Learner, Task
from lnn_hw.learn.wrappers.label_sequences import label_sequences
from lnn_hw.progress import step

# A network that is over the budget loses bits again, with more tolerance, up to so many times.
COMPRESSIONS = 4


def gather(task: Task, more: Sequence[Learner] = ()) -> tuple[list[Candidate], list[Candidate]]:
    """All the candidates that were tried, and those of them that the options allow.

    `more` learners join the last stage. Jobs run in threads, or on the active joblib backend.
    """
    tried, eligible = list[Candidate](), list[Candidate]()
    plan = stages()
    plan[-1] += [LearnerEntry(learn, (task.network,)) for learn in more]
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
        with step("Cutting bits and weights"):
            later = _compressed(task, eligible)
        later += label_sequences(task, [*eligible, *later])
    return [*tried, *later], [*eligible, *later]


def _run(learn: Learner, task: Task, earlier: Sequence[Candidate]) -> Sequence[Candidate]:
    with one_thread():
        return learn(task, earlier)


def _settled(task: Task, eligible: list[Candidate]) -> bool:
    """Whether no later learner could change the choice, or has anything to learn from."""
    if task.output.labels and not np.ptp(task.objective.targets) and task.options.open:
        return True
    if task.output.labels and not np.ptp(task.rows.codes, axis=0).any() and task.options.open:
        return True
    if not eligible or task.options.spends:
        return False
    flawless = task.objective.slack(0, task.options.tolerance)
    return any(candidate.trust and candidate.error <= flawless for candidate in eligible)


def _compressed(task: Task, eligible: list[Candidate]) -> list[Candidate]:
    """Quantises the best float network, unless it would not be chosen even then."""
    if not (floats := [candidate for candidate in eligible if candidate.compress]):
        return []
    best, nats = select(task, floats, thrifty=False), min(candidate.nats for candidate in floats)
    assert best.compress
    tolerance, rivals = task.options.tolerance, affordable(task, eligible)
    loss = task.objective.slack(best.error, tolerance / 2) / len(best.errors)
    hoped = replace(best, errors=best.errors + loss, nats=nats)
    if task.options.spends:
        hoped, rivals = best, list(filter(task.fits, rivals))
    if select(task, [*rivals, hoped], not task.options.spends) is not hoped:
        return []
    small = list[Candidate]()
    for _ in range(COMPRESSIONS):
        small.append(replace(best.compress(tolerance), nats=nats))
        if not task.options.spends or task.fits(small[-1]):
            break
        tolerance = 3 * tolerance + 0.005
    return small
