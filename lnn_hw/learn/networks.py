"""Trains the dense side. All members, under several penalties, learn in one batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lnn_hw.data.rows import Rows
from lnn_hw.learn.descent import cross_entropy, descend, generator, log_shares
from lnn_hw.learn.problem import FINAL, Problem
from lnn_hw.learn.scores import winners
from lnn_hw.learn.wiring import Wiring
from lnn_hw.nn.columns import Columns, columns_of
from lnn_hw.nn.dense import DENSE_COUPLING, Dense
from lnn_hw.nn.signals import decide
from lnn_hw.rules.theory import Theory

# The penalties where no weight is to be pruned.
KEEPING = ((0.0, 0.003), (0.0, 0.1))
RATE = 0.05
# Distillation: the teacher's share of the loss, and how hard it holds the student to the rules.
IMITATION, STRICTNESS = 0.8, 3.0


@dataclass(frozen=True)
class Course:
    """What the members of one design read and are taught.

    `codes` and `wanted` run over members, then rows: the labelled ones, then any others. Members
    with fewer columns than the widest are padded. `ruling` marks the rules' label on each row, with
    the weight that the teacher has there.
    """

    problem: Problem
    columns: tuple[Columns, ...]
    codes: NDArray[np.int64]
    wanted: Tensor
    ruling: Tensor | None

    def scale(self, codes: NDArray) -> Tensor:
        parts = [c.scale(x[:, : len(c.items)]) for c, x in zip(self.columns, codes, strict=True)]
        return _padded(parts, -1)

    def read(self, rows: Rows) -> NDArray[np.int64]:
        return _read(self.columns, rows)

    def units(self) -> Tensor:
        """The worth of one code of each column, by member."""
        units = [
            torch.tensor([c.unit for c in own.items], dtype=torch.float64) for own in self.columns
        ]
        padded = _padded(units, -1)
        return padded.where(padded > 0, 1)

    def loss(self, scores: Tensor, rows: Tensor, factors: Tensor) -> Tensor:
        sizes, wanted = self.problem.sizes, self.wanted[:, rows]
        if self.ruling is not None:
            # The teacher is the student, projected toward the rules (Hu et al., 2016).
            ruling = self.ruling[:, rows]
            teacher = log_shares(scores.detach() + STRICTNESS * ruling.sign(), sizes).exp()
            weight = ruling.sum(-1, keepdim=True) / len(sizes)
            wanted = (1 - IMITATION) * wanted + IMITATION * weight * teacher
        return cross_entropy(scores, wanted * factors[:, None], sizes)

    def row_weights(self) -> NDArray:
        total = self.wanted if self.ruling is None else self.wanted + self.ruling
        return total.sum((0, 2)).double().numpy()

    def decisions(self, network: Dense, x: Tensor) -> NDArray[np.int64]:
        """By member, for the labelled rows."""
        with torch.no_grad():
            return winners(network(x[:, : len(self.problem.rows)]).numpy(), self.problem.sizes)


@dataclass(frozen=True)
class Trained:
    """`dense` holds every member. `penalty` gives the cost of a network's weights."""

    title: str
    course: Course
    dense: Dense
    anchor: Tensor
    strength: Tensor
    unseen: NDArray[np.int64]

    def penalty(self, network: Dense) -> Tensor:
        return _penalty(network, self.anchor, self.strength)


def course_of(problem: Problem, theories: Sequence[Theory], teachers: Sequence[Theory]) -> Course:
    """Each member reads its own theory's signals. With unlabelled rows, it has a teacher."""
    known: dict[int, Columns] = {}
    for theory in theories:
        if id(theory) not in known:
            known[id(theory)] = columns_of(theory, problem.rows)
    columns, rows = tuple(known[id(theory)] for theory in theories), problem.rows
    wanted, ruling = problem.lessons, None
    if problem.unlabelled is not None:
        rows = Rows(np.concatenate([rows.codes, problem.unlabelled.codes]), {})
        wanted = np.pad(wanted, ((0, 0), (0, len(problem.unlabelled)), (0, 0)))
        labels = [decide(teacher, rows) for teacher in teachers]
        ruling = torch.tensor(np.stack([problem.balanced(own) for own in labels])).float()
    return Course(problem, columns, _read(columns, rows), torch.tensor(wanted).float(), ruling)


def train_dense(
    title: str,
    course: Course,
    wire: Callable[[Columns], Wiring],
    sparse: bool,
    rng: np.random.Generator,
) -> Trained:
    """Unless it is to be `sparse`, weights are held near their random start, not near zero."""
    problem, wirings = course.problem, [wire(columns) for columns in course.columns]
    hidden = wirings[FINAL].hidden
    mask, anchor = (
        _stacked([getattr(wiring, part) for wiring in wirings], sum(hidden))
        for part in ("mask", "weight")
    )
    dense = Dense(hidden, mask, generator(rng))
    penalties = wirings[FINAL].penalties if sparse else KEEPING
    with torch.no_grad():
        dense.weight[..., sum(hidden) :] *= 3 * DENSE_COUPLING
        dense.weight.mul_(wirings[FINAL].noise).add_(anchor)
        dense.bias.add_(torch.stack([wiring.bias for wiring in wirings])[:, None])
    if not sparse:
        anchor = dense.weight.detach().clone()
    dense = dense.repeated(len(penalties))
    x = course.scale(course.codes)
    strength = torch.tensor(penalties).T[..., None, None, None] / min(x.shape[1], 4000)

    def loss(rows: Tensor, factors: Tensor) -> Tensor:
        return course.loss(dense(x[:, rows]), rows, factors) + _penalty(dense, anchor, strength)

    steps = int(np.clip(30 * np.sqrt(x.shape[1]), 400, 1500)) * (1 + (len(hidden) > 1))
    descend(dense.parameters(), loss, course.row_weights(), steps, RATE, rng)

    wanted = torch.tensor(problem.spread(problem.labels, problem.weights * (problem.forced < 0)))
    choices = [dense.member(k) for k in range(len(penalties))]
    with torch.no_grad():
        unseen = [problem.pooled(c(x[:, : len(problem.rows)]).numpy()) for c in choices]
    # The chance given to the right label is steadier than a count of errors, and as bounded.
    sharp = (torch.tensor(4 * scores / (scores.std(1).mean() + 1e-6)) for scores in unseen)
    shares = [log_shares(scores, problem.sizes).exp() for scores in sharp]
    k = int(np.argmax([(wanted * share).sum() for share in shares]))
    return Trained(
        title, course, choices[k], anchor, strength[:, k], winners(unseen[k], problem.sizes)
    )


def _penalty(network: Dense, anchor: Tensor, strength: Tensor) -> Tensor:
    distance = (network.weight - anchor).abs()
    return (distance * torch.addcmul(strength[0], strength[1], distance)).sum()


def _read(columns: Sequence[Columns], rows: Rows) -> NDArray[np.int64]:
    codes = {
        id(own): torch.from_numpy(own.codes(rows)) for own in {id(c): c for c in columns}.values()
    }
    return _padded([codes[id(own)] for own in columns], -1).numpy()


def _padded(parts: Sequence[Tensor], dimension: int) -> Tensor:
    most = max(part.shape[dimension] for part in parts)
    pads = ((0, 0) * (-1 - dimension) + (0, most - part.shape[dimension]) for part in parts)
    return torch.stack([torch.nn.functional.pad(*pair) for pair in zip(parts, pads, strict=True)])


def _stacked(matrices: Sequence[Tensor], neurons: int) -> Tensor:
    """Pads each member's rows for inputs, and keeps those for hidden neurons last."""
    inputs, hidden = zip(
        *(m.float().split([len(m) - neurons, neurons]) for m in matrices), strict=True
    )
    return torch.cat([_padded(inputs, -2), torch.stack(hidden)], -2)
