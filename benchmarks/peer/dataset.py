"""The rows that every maker trains on, and the form in which a peer hands back a classifier."""

import inspect
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from pathlib import Path
from types import ModuleType

import joblib
import numpy as np
from alkaid.trace import FVArray, HWConfig, trace
from alkaid.types import CombLogic
from sklearn.model_selection import train_test_split
from sklearn.utils.class_weight import compute_sample_weight

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.progress import step
from lnn_hw.rules.theory import Theory
from peer.pareto import front

HARDWARE = HWConfig(1, 1, -1)
SOLVER = {"binary_lut_width": 4}
HELD_OUT = 0.25


@dataclass(frozen=True)
class Dataset:
    """The input codes that our core would get, their widths, and the label numbers."""

    widths: tuple[int, ...]
    codes: np.ndarray
    labels: np.ndarray
    test_codes: np.ndarray
    test_labels: np.ndarray

    @staticmethod
    def of(theory: Theory, train: Rows, test: Rows) -> "Dataset":
        output, *others = theory.outputs
        if others or not output.labels or theory.timed:
            raise LnnError("The peers take a table with one output of labels, and no windows.")
        parts = ((rows.codes, rows.targets[output.name].astype(np.int64)) for rows in (train, test))
        return Dataset(tuple(field.width for field in theory.inputs), *chain(*parts))

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def weights(self) -> np.ndarray:
        return compute_sample_weight("balanced", self.labels)

    def validation(self) -> "Dataset":
        """The training rows alone, with a share of each label's held out as if to test on."""
        codes, held_codes, labels, held_labels = train_test_split(
            self.codes, self.labels, test_size=HELD_OUT, random_state=0, stratify=self.labels
        )
        return Dataset(self.widths, codes, labels, held_codes, held_labels)

    def score(self, predicted: np.ndarray) -> float:
        """The balanced accuracy on the test rows."""
        counts = np.bincount(self.test_labels)
        right = np.bincount(self.test_labels, predicted.ravel() == self.test_labels)
        return float(np.mean(right[counts > 0] / counts[counts > 0]))


@dataclass(frozen=True)
class Classifier:
    """A peer's circuit from input codes to a label number, with alkaid's estimate of its cost.

    `validation` is the score of its setting on held-out training rows, and `score` its test score.
    """

    maker: str
    label: str
    validation: float
    score: float
    cost: float
    logic: CombLogic = field(repr=False)

    @staticmethod
    def traced(
        maker: str, label: str, validation: float, inputs: FVArray, scores: FVArray, data: Dataset
    ) -> "Classifier":
        """It is scored by alkaid's own evaluator, on the circuit."""
        logic = trace(inputs, decide(scores))
        score = data.score(logic.predict(data.test_codes.astype(float), n_threads=1))
        return Classifier(maker, label, validation, score, logic.cost, logic)


def validation_frontier(designs: Iterable[Classifier]) -> list[Classifier]:
    """The designs that validate better than all those that alkaid takes to be smaller."""
    return front(designs, attrgetter("cost"), attrgetter("validation"))


def symbolic_inputs(data: Dataset, solver: dict = SOLVER) -> FVArray:
    widths = np.array(data.widths)
    return FVArray.from_kif(0 * widths, widths, 0 * widths, HARDWARE, solver_options=solver)


def decide(scores: np.ndarray) -> np.ndarray:
    """Two classes need only the sign of the last score. It serves arrays and circuits alike."""
    if scores.shape[-1] <= 2:
        return scores[..., -1:] >= 0
    return np.argmax(scores, axis=-1, keepdims=True)


def swept(peer: ModuleType, data: Dataset, work: Path) -> tuple[list[Classifier], float]:
    """A peer's sweep and its CPU seconds, kept under `work` by the digest of its rows and code."""
    kept = work / f"sweep-{joblib.hash([data, inspect.getsource(peer)])}.pickle"
    if not kept.exists():
        start = time.process_time()
        with step(f"Sweeping {peer.__name__}"):
            found = peer.sweep(data)
        work.mkdir(parents=True, exist_ok=True)
        joblib.dump((found, time.process_time() - start), kept)
    return joblib.load(kept)
