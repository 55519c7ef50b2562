"""The study's units of work. Each returns one record for each method and trial."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.training import learn
from lnn_hw.nn.loss import HybridLoss
from lnn_hw.nn.signals import answers
from study.networks import EPOCHS, train_together
from study.task import BARE, LABELS, STRINGS, Trial, snapped

OURS, OURS_BARE = "ours", "ours, no rules"
Record = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """Some trials of one method, which a worker runs together."""

    method: str
    trials: tuple[Trial, ...]
    loss: HybridLoss = field(default_factory=HybridLoss)
    epochs: int = EPOCHS


def run(job: Job) -> list[Record]:
    start = time.process_time()
    if job.method in (OURS, OURS_BARE):
        by_method: dict[str, Any] = {job.method: [_ours(job.method, trial) for trial in job.trials]}
    else:
        by_method = train_together(job.method, job.trials, job.loss, job.epochs)
    seconds = (time.process_time() - start) / len(job.trials)
    return [
        asdict(trial)
        | {"method": method, "j": trial.youden(decisions), "seconds": seconds}
        | {"exact": bool((decisions == LABELS).all())}
        for method, by_trial in by_method.items()
        for trial, decisions in zip(job.trials, by_trial, strict=True)
    ]


def _ours(method: str, trial: Trial) -> NDArray:
    """The integer model that `train` makes with its default settings."""
    theory = snapped(trial.layers()) if method == OURS else BARE
    return answers(learn(theory, trial.rows(), seed=trial.number).model, Rows(STRINGS, {}))[:, 0]
