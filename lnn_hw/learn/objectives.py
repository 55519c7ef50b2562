"""What is to be learned of one output: a label or a number. Learners see only this interface."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.model.compiler.knowledge import compile_knowledge
from lnn_hw.model.network import extend
from lnn_hw.model.units.basic import Sum
from lnn_hw.nn.signals import read_traced
from lnn_hw.rules.fields import Field
from lnn_hw.rules.structure import unused
from lnn_hw.rules.theory import Theory

if TYPE_CHECKING:
    from torch import Tensor


class Derivatives(NamedTuple):
    """Each row's loss, and its derivatives with respect to the row's scores.

    The Hessian has `curvature` on its diagonal, and `-outer(coupling, coupling)` off it.
    """

    loss: NDArray
    gradient: NDArray
    curvature: NDArray
    coupling: NDArray | None = None


@dataclass(frozen=True)
class Objective(ABC):
    """The targets of one output, with the loss and the score by which models are judged.

    A model gives each row `size` scores, from which its result follows: a code of `output`.
    Interlocks then hold each row's result between `low` and `high`.
    """

    output: Field
    targets: NDArray
    low: NDArray
    high: NDArray

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def wanted(self) -> NDArray:
        """For each row, what `loss` should be given for its target."""

    @abstractmethod
    def shares(self, rows: NDArray) -> NDArray:
        """What each of the marked rows counts for in the score. They add up to one."""

    @abstractmethod
    def results(self, scores: NDArray) -> NDArray: ...

    @abstractmethod
    def rule_scores(self, theory: Theory, rows: Rows) -> NDArray:
        """The scores that a theory's beliefs and points give any rows."""

    @abstractmethod
    def mistakes(self, results: NDArray, targets: NDArray) -> NDArray: ...

    @abstractmethod
    def score(self, error: float) -> float:
        """The figure that users see for the sum of all rows' `errors`."""

    @abstractmethod
    def slack(self, error: Any, tolerance: float) -> Any:
        """How far an error, or each of an array, may grow before the score has lost `tolerance`."""

    @abstractmethod
    def loss(self, scores: "Tensor", wanted: "Tensor") -> "Tensor":
        """The loss of each row, in nats."""

    @abstractmethod
    def expected(self, scores: "Tensor") -> "Tensor":
        """What a model with these scores would teach another: the `wanted` that they fit best."""

    @abstractmethod
    def derivatives(self, scores: NDArray, wanted: NDArray) -> Derivatives: ...

    def weights(self, rows: NDArray) -> NDArray:
        """The `shares`, with zero for the rows that an interlock decides, which teach nothing."""
        free = self.shares(rows) * (self.low < self.high)
        return free / (free.sum() or 1)

    def errors(self, results: NDArray) -> NDArray:
        """Each row's part of the error."""
        return self.row_shares * self.mistakes(results.clip(self.low, self.high), self.targets)

    def smooth_errors(self, scores: NDArray) -> NDArray:
        """Errors that tell the settings of one learner apart, where a count would be too coarse."""
        return self.errors(self.results(scores))

    @property
    def strata(self) -> NDArray[np.int64]:
        """Numbers the sets of rows that each have a fixed share of the score."""
        return np.zeros(len(self.targets), np.int64)

    @cached_property
    def row_shares(self) -> NDArray:
        """What each row counts for in the score of all of them."""
        return self.shares(np.ones(len(self.targets), bool))


@dataclass(frozen=True)
class Classification(Objective):
    """The objective of an output that has labels.

    The highest score wins. Two labels have one score: the second's lead over the first.
    """

    balanced: bool = True

    @property
    def size(self) -> int:
        return self.contrast.shape[1]

    @cached_property
    def contrast(self) -> NDArray:
        """The matrix that turns a value for each label into the scores."""
        count = len(self.output.labels)
        return np.array([[-1.0], [1.0]]) if count == 2 else np.eye(count)

    @property
    def wanted(self) -> NDArray:
        return self.contrast.clip(0)[self.targets]

    def shares(self, rows: NDArray) -> NDArray:
        return class_weights(self.targets, rows) if self.balanced else rows / (rows.sum() or 1)

    def results(self, scores: NDArray) -> NDArray:
        if len(self.output.labels) == 2:
            return (scores[..., 0] > 0).astype(np.int64)
        return scores.argmax(-1)

    def rule_scores(self, theory: Theory, rows: Rows) -> NDArray:
        knowledge = compile_knowledge(theory)
        g, names = knowledge.tracer, knowledge.choices[0].scores
        trues = [g.truths[name].true if name in g.truths else 1 for name in names]
        return read_traced(g, names, rows) / trues @ self.contrast

    def mistakes(self, results: NDArray, targets: NDArray) -> NDArray:
        return results != targets

    @property
    def strata(self) -> NDArray[np.int64]:
        return self.targets if self.balanced else super().strata

    def smooth_errors(self, scores: NDArray) -> NDArray:
        """The chance that sharpened scores give a wrong label."""
        centred = scores - scores.mean(1, keepdims=True) if self.size > 1 else scores
        sharp = 4 * scores / (np.abs(centred).mean() + 1e-6)
        wrong = 1 - np.exp(-self.derivatives(sharp, self.wanted).loss)
        return wrong * self.weights(np.ones(len(scores), bool))

    def score(self, error: float) -> float:
        return 1 - error

    def slack(self, error: Any, tolerance: float) -> Any:
        return tolerance

    def loss(self, scores: "Tensor", wanted: "Tensor") -> "Tensor":
        from torch.nn.functional import softplus

        if self.size == 1:
            return (softplus(scores) - wanted * scores)[..., 0]
        # Along a short last dimension, PyTorch's softmax is many times slower.
        return -(wanted.mT * scores.mT.log_softmax(-2)).sum(-2)

    def expected(self, scores: "Tensor") -> "Tensor":
        return scores.sigmoid() if self.size == 1 else scores.mT.softmax(-2).mT

    def derivatives(self, scores: NDArray, wanted: NDArray) -> Derivatives:
        if self.size == 1:
            chance = (1 + np.tanh(scores / 2)) / 2
            loss = np.logaddexp(0, scores) - wanted * scores
            return Derivatives(loss[:, 0], chance - wanted, chance * (1 - chance))
        scores = scores - scores.max(1, keepdims=True)
        odds = np.exp(scores.clip(-30))
        chances = odds / (total := odds.sum(1, keepdims=True))
        loss = np.log(total[:, 0]) - (wanted * scores).sum(1)
        return Derivatives(loss, chances - wanted, chances * (1 - chances), chances)


@dataclass(frozen=True)
class Regression(Objective):
    """The objective of an output that is a number.

    `targets` are codes, unrounded. The one score is the code in steps of `unit`.
    """

    @property
    def size(self) -> int:
        return 1

    @cached_property
    def unit(self) -> float:
        """A power of two near half the targets' deviation, so that scaling back is a shift."""
        return 2.0 ** round(math.log2(max(float(self.targets.std()) / 2, 1)))

    @property
    def wanted(self) -> NDArray:
        return self.targets.clip(self.low, self.high)[:, None] / self.unit

    def shares(self, rows: NDArray) -> NDArray:
        return rows / (rows.sum() or 1)

    def results(self, scores: NDArray) -> NDArray:
        return np.floor(scores[..., 0] * self.unit + 0.5).clip(0, self.output.top)

    def rule_scores(self, theory: Theory, rows: Rows) -> NDArray:
        knowledge = compile_knowledge(theory)
        return read_traced(knowledge.tracer, [knowledge.numbers[0].source], rows) / self.unit

    def mistakes(self, results: NDArray, targets: NDArray) -> NDArray:
        return np.square(results - targets)

    def score(self, error: float) -> float:
        return math.sqrt(error) * float(self.output.step)

    def slack(self, error: Any, tolerance: float) -> Any:
        return error * ((1 + tolerance) ** 2 - 1)

    def loss(self, scores: "Tensor", wanted: "Tensor") -> "Tensor":
        return (scores - wanted)[..., 0].square() / 2

    def expected(self, scores: "Tensor") -> "Tensor":
        return scores

    def derivatives(self, scores: NDArray, wanted: NDArray) -> Derivatives:
        errors = scores - wanted
        return Derivatives(np.square(errors[:, 0]) / 2, errors, np.ones_like(errors))


def class_weights(labels: NDArray, rows: NDArray | None = None) -> NDArray[np.float64]:
    """Weights that add up to one, and give each class that the marked rows have an equal share."""
    rows = np.ones(len(labels), bool) if rows is None else rows
    shares = rows / np.maximum(np.bincount(labels, rows)[labels], 1)
    return shares / (shares.sum() or 1)


def objective_of(theory: Theory, output: Field, rows: Rows, balanced: bool = True) -> Objective:
    """The objective of the only output of a `theory`, on some rows.

    The limits that interlocks set are found by asking for the lowest result and the highest.
    """
    knowledge = compile_knowledge(theory)
    g, ends = knowledge.tracer, []
    for bias in (0, 1):
        extend(g, Sum(name := unused("end", g.names), {}, bias * output.top))
        ends.append(name)
    probes = []
    for end in ends:
        last: Any = (*knowledge.choices, *knowledge.numbers)[0]
        changes = {"scores": (*[ends[0]] * output.top, end)} if output.labels else {"source": end}
        extend(g, replace(last, name=unused("result", g.names), **changes))
        probes.append(next(reversed(g.names)))
    low, high = read_traced(g, probes, rows).T
    targets = rows.targets[output.name]
    if output.labels:
        return Classification(output, targets, low, high, balanced)
    return Regression(output, (targets - float(output.low)) / float(output.step), low, high)
