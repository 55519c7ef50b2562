"""The one list of learners. To add one, write its function and give it a line here."""

from collections.abc import Callable
from dataclasses import dataclass

from lnn_hw.learn.task import Learner, Task


@dataclass(frozen=True)
class Entry:
    """`networks` are the values of `--network` under which its candidates may be chosen.

    A learner that others start from is `basic`, and always runs.
    """

    learn: Learner
    networks: tuple[str, ...]
    basic: bool = False
    applies: Callable[[Task], bool] = lambda task: True


def stages() -> list[list[Entry]]:
    """Learners of one stage run side by side, and see the candidates of all earlier stages."""
    from lnn_hw.learn.learners.dense.ensemble import ensemble
    from lnn_hw.learn.learners.dense.joint import joint
    from lnn_hw.learn.learners.dense.learner import hybrid, kbann, plain
    from lnn_hw.learn.learners.kernels.learner import kernels
    from lnn_hw.learn.learners.linear import decides_on_events, linear_score
    from lnn_hw.learn.learners.recurrent.learner import recurrent
    from lnn_hw.learn.learners.repair.learner import repair
    from lnn_hw.learn.learners.thresholds import written_rules
    from lnn_hw.learn.learners.weighted.learner import one_input_tables, weighted_rules

    return [
        [Entry(written_rules, ("auto", "rules"), basic=True)],
        [
            Entry(repair, ("auto", "rules"), True, lambda task: task.network in _REPAIRING),
            Entry(weighted_rules, ("auto", "weighted")),
            Entry(one_input_tables, ("auto", "weighted")),
            Entry(linear_score, ("auto", "weighted"), applies=decides_on_events),
        ],
        [
            Entry(kernels, ("auto", "kernels")),
            Entry(recurrent, ("auto", "recurrent")),
            Entry(hybrid, ("auto", "hybrid", "layers")),
            Entry(joint, ("auto", "joint")),
            Entry(kbann, ("auto", "kbann")),
            Entry(plain, ("auto", "plain", "layers")),
            Entry(ensemble, ("combine",)),
        ],
    ]


_REPAIRING = "auto", "rules", "hybrid", "layers"
