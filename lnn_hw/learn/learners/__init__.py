"""The one list of learners. To add one, write its function and give it a line here."""

from collections.abc import Callable
from dataclasses import dataclass

from lnn_hw.learn.task import Learner, Task


@dataclass(frozen=True)
class LearnerEntry:
    """A learner, and the conditions under which it runs.

    `networks` are the values of `--network` under which its candidates may be chosen. A learner
    that others start from is `basic`, and runs under any `--network`. No learner runs on a task
    unless it `applies` to it.
    """

    learn: Learner
    networks: tuple[str, ...]
    basic: bool = False
    applies: Callable[[Task], bool] = lambda task: True


def stages() -> list[list[LearnerEntry]]:
    """The learners by stage. Those of a stage run side by side, and see all earlier candidates."""
    from lnn_hw.learn.learners.dense.ensemble import ensemble
    from lnn_hw.learn.learners.dense.joint import joint
    from lnn_hw.learn.learners.dense.learner import hybrid, kbann, plain
    from lnn_hw.learn.learners.kernels.learner import kernels
    from lnn_hw.learn.learners.linear import decides_on_events, linear_score
    from lnn_hw.learn.learners.recurrent.learner import recurrent
    from lnn_hw.learn.learners.repair.learner import repair
    from lnn_hw.learn.learners.thresholds import written_rules
    from lnn_hw.learn.learners.votes.learner import truth_tables
    from lnn_hw.learn.learners.weighted.learner import one_input_tables

    return [
        [LearnerEntry(written_rules, ("auto", "rules"), basic=True)],
        [
            LearnerEntry(repair, ("auto", "rules"), True, lambda task: task.network in _REPAIRING),
            LearnerEntry(
                truth_tables, ("auto", "weighted"), applies=lambda task: task.stream is None
            ),
            LearnerEntry(one_input_tables, ("auto", "weighted")),
            LearnerEntry(linear_score, ("auto", "weighted"), applies=decides_on_events),
        ],
        [
            LearnerEntry(kernels, ("auto", "kernels"), applies=_may_add_features),
            LearnerEntry(recurrent, ("auto", "recurrent"), applies=_may_add_features),
            LearnerEntry(hybrid, ("auto", "hybrid", "layers"), applies=_has_rules_or_few_rows),
            LearnerEntry(joint, ("auto", "joint"), applies=_has_few_rows),
            LearnerEntry(kbann, ("auto", "kbann"), applies=_has_few_rows),
            LearnerEntry(plain, ("auto", "plain", "layers")),
            LearnerEntry(ensemble, ("combine",)),
        ],
        # On a stream, the votes wait to see whether a learner of its samples is far ahead.
        [
            LearnerEntry(
                truth_tables, ("auto", "weighted"), applies=lambda task: task.stream is not None
            )
        ],
    ]


def _may_add_features(task: Task) -> bool:
    """Whether a learner may make features. Under `--no-features`, `--network` must name it."""
    return task.options.features or task.network != "auto"


def _has_few_rows(task: Task) -> bool:
    """With many rows, a network that is shaped like the rules is trained only on request."""
    return task.few_rows or task.network != "auto"


def _has_rules_or_few_rows(task: Task) -> bool:
    theory = task.theory
    return bool(theory.rules or theory.estimates or theory.signals) or _has_few_rows(task)


_REPAIRING = "auto", "rules", "hybrid", "layers"
