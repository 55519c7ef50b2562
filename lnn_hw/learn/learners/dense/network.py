"""A dense network for every member of a task, trained in one batch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lnn_hw.data.rows import Rows
from lnn_hw.learn.descent import descend, generator
from lnn_hw.learn.learners.dense.wiring import InitialWeights
from lnn_hw.learn.objectives import Regression
from lnn_hw.learn.select import setting_by_member
from lnn_hw.learn.split import FINAL
from lnn_hw.learn.task import Task
from lnn_hw.model.compiler.knowledge import compile_knowledge
from lnn_hw.model.splice import Head
from lnn_hw.model.units import fuzzy as fuzzy_units
from lnn_hw.model.units.basic import Sum
from lnn_hw.nn.columns import Columns, columns_of
from lnn_hw.nn.dense import DENSE_COUPLING, Dense
from lnn_hw.nn.quantised import QuantisedDense, coarsen, dense_units
from lnn_hw.rules.elements import Inference
from lnn_hw.rules.reserved import estimate
from lnn_hw.rules.structure import names_in, unused
from lnn_hw.rules.theory import Theory

RATE = 0.05
# Distillation: the teacher's share of the loss, and how hard it holds the student to the rules.
IMITATION, STRICTNESS = 0.8, 3.0


@dataclass(frozen=True)
class MemberNetworks:
    """The dense networks of all members of a task, as one batch with its training data.

    Each member reads the `columns` of its own theory, padded to the widest. `codes`, `offsets`,
    `wanted` and `weights` run over members and then rows, with the task's own rows first. A score
    is its offset plus `gain` times the network's. If the rules teach, `ruling` holds their scores
    and a weight for each row. `anchor` and `strength` are the prior on the weights, and `shifts`
    the low bits that each input loses.
    """

    task: Task
    columns: tuple[Columns, ...]
    codes: tuple[NDArray[np.signedinteger], ...]
    offsets: NDArray[np.float64]
    gain: float
    wanted: Tensor
    weights: Tensor
    ruling: tuple[Tensor, Tensor] | None
    dense: Dense
    anchor: Tensor
    strength: Tensor
    shifts: NDArray[np.int64]

    @cached_property
    def inputs(self) -> Tensor:
        inputs = torch.zeros(len(self.codes), len(self.codes[0]), self.shifts.shape[1])
        for member_inputs, columns, codes, shifts in zip(
            inputs, self.columns, self.codes, self.shifts, strict=True
        ):
            shifts = shifts[: len(columns.items)]
            member_inputs[:, : len(columns.items)] = columns.scale(
                coarsen(codes, shifts) if shifts.any() else codes
            )
        return inputs

    def code_units(self) -> Tensor:
        """By member, the worth of one code of each column."""
        units = _padded(
            [torch.tensor([c.unit for c in columns.items]).double() for columns in self.columns]
        )
        return units.where(units > 0, 1)

    def train(self, steps: int, rate: float, rng: np.random.Generator) -> None:
        objective, x = self.task.objective, self.inputs

        def loss(rows: Tensor, factors: Tensor) -> Tensor:
            scores = self.dense(x[:, rows])
            nats = objective.loss(scores, self.wanted[:, rows]) * self.weights[:, rows]
            if self.ruling is not None:
                # The teacher is the student, projected toward the rules (Hu et al., 2016).
                rule_scores, weights = (part[:, rows] for part in self.ruling)
                teacher = objective.expected(scores.detach() + STRICTNESS * rule_scores)
                nats = (1 - IMITATION) * nats + IMITATION * weights * objective.loss(
                    scores, teacher
                )
            distance = (self.dense.weight - self.anchor).abs()
            prior = distance * torch.addcmul(self.strength[0], self.strength[1], distance)
            return (nats * factors).sum() + prior.sum()

        drawn = self.weights if self.ruling is None else self.weights + self.ruling[1]
        descend(self.dense.parameters(), loss, drawn.sum(0).double().numpy(), steps, rate, rng)

    @torch.no_grad()
    def scores(self, count: int | None = None) -> NDArray:
        """Each member's scores on the first `count` rows, or on all."""
        batches = [self.dense(x) for x in self.inputs[:, :count].split(4096, 1)]
        return self.offsets[:, :count] + self.gain * torch.cat(batches, -2).numpy()

    @torch.no_grad()
    def final_scores(self, rows: Rows) -> NDArray:
        """The last member's scores on any rows."""
        columns = self.columns[FINAL]
        dense = self.dense.member(FINAL, len(columns.items))
        codes = coarsen(columns.codes(rows), self.shifts[FINAL, : len(columns.items)])
        batches = [dense(x) for x in columns.scale(codes).split(4096)]
        return (
            _offsets(self.task, [columns.theory], rows)[0] + self.gain * torch.cat(batches).numpy()
        )

    def head(self) -> Head:
        """The last member's network as integer units. It must be quantised already."""
        assert isinstance(self.dense, QuantisedDense)
        columns, objective = self.columns[FINAL], self.task.objective
        width, theory = len(columns.items), columns.theory
        final, shifts = self.dense.member(FINAL, width), self.shifts[FINAL, :width].tolist()
        taken = names_in(theory) | theory.reserved() | {unit.name for unit in columns.units}
        if not isinstance(objective, Regression):
            units, scores, _ = dense_units(final, columns.items, shifts, taken)
            if len(objective.output.labels) == 2:
                units.append(Sum(unused("score 0", taken), {}))
                scores.insert(0, units[-1].name)
            return Head((*columns.units, *units), tuple(scores))
        code = -round(math.log2(objective.unit * self.gain))
        units, (score,), step = dense_units(final, columns.items, shifts, taken, code - 2)
        output, knowledge, shift = objective.output, compile_knowledge(theory), code - step
        terms = {knowledge.numbers[0].source: 1 << shift, score: 1}
        units.append(
            Sum(unused(f"{output.name} corrected", taken), terms, (1 << shift - 1) - 1, shift)
        )
        if theory.inference.get(output.name, Inference()).default is not None:
            # Where no rule fires, the declared default stands.
            ruled = next(unit for unit in knowledge.units if unit.name == estimate(output))
            assert isinstance(ruled, fuzzy_units.Number)
            name = unused(f"{output.name} or its default", taken)
            units.append(replace(ruled, name=name, source=units[-1].name))
        return Head((*columns.units, *units), (units[-1].name,))


def trained(
    task: Task,
    theories: Sequence[Theory],
    wire: Callable[[Columns], InitialWeights],
    teachers: Sequence[Theory],
    rng: np.random.Generator,
) -> MemberNetworks:
    """Trains under each of the wiring's priors, and each member keeps the best for its rows.

    If the task has unlabelled rows, each member's `teachers` theory guides it on them.
    """
    data, objective = task.dataset, task.objective
    rows, wanted, weights, ruling = data.rows, data.wanted, data.weights, None
    if task.unlabelled is not None and task.output.labels:
        rows, more = Rows(np.vstack([rows.codes, task.unlabelled.codes]), {}), len(task.unlabelled)
        wanted, weights = (
            np.pad(wanted, ((0, 0), (0, more), (0, 0))),
            np.pad(weights, ((0, 0), (0, more))),
        )
        ruling = _ruling(task, teachers, rows)
    columns_by_id = {id(t): columns_of(t, task.rows) for t in {id(t): t for t in theories}.values()}
    codes = {key: _narrow(columns.codes(rows)) for key, columns in columns_by_id.items()}
    columns = tuple(columns_by_id[id(theory)] for theory in theories)
    offsets, gain = _offsets(task, theories, rows), 1.0
    if isinstance(objective, Regression):
        residual_rms = math.sqrt(np.square(wanted - offsets)[FINAL, :, 0] @ weights[FINAL])
        gain = 2.0 ** round(math.log2(max(residual_rms, 1 / objective.unit) / 2))

    wirings = [wire(member_columns) for member_columns in columns]
    hidden, priors = wirings[FINAL].hidden, wirings[FINAL].priors
    mask, anchor = (
        _stacked([getattr(w, k) for w in wirings], sum(hidden)) for k in ("mask", "weight")
    )
    dense = Dense(hidden, mask, generator(rng))
    with torch.no_grad():
        dense.weight[..., sum(hidden) :] *= 3 * DENSE_COUPLING
        dense.weight.mul_(wirings[FINAL].noise).add_(anchor)
        dense.bias.add_(torch.stack([wiring.bias for wiring in wirings])[:, None])
    if not task.options.prune:
        # Weights that are all to be kept are held near their random start, not near zero.
        anchor, priors = dense.weight.detach().clone(), ((0.0, 0.003), (0.0, 0.1))
    network = MemberNetworks(
        task,
        columns,
        tuple(codes[id(theory)] for theory in theories),
        offsets,
        gain,
        torch.tensor((wanted - offsets) / gain).float(),
        torch.tensor(weights).float(),
        ruling,
        dense.repeated(len(priors)),
        anchor,
        torch.tensor(priors).T[..., None, None, None] / min(data.evidence, 4000),
        np.zeros((len(mask), dense.inputs), np.int64),
    )
    steps = int(np.clip(30 * math.sqrt(data.evidence), 400, 1500)) * (1 + (len(hidden) > 1))
    network.train(steps, RATE, rng)
    scores = network.scores(len(task.rows))
    best = setting_by_member(task, [objective.smooth_errors(task.pooled(s)) for s in scores])
    picked = torch.tensor(best), torch.arange(len(best))
    return replace(
        network, dense=network.dense.member(picked), strength=network.strength[:, best, 0]
    )


def _narrow(codes: NDArray) -> NDArray:
    """The codes in the narrowest signed type that holds them."""
    return codes.astype(np.min_scalar_type(-1 - int(np.abs(codes).max(initial=0))))


def _offsets(task: Task, theories: Sequence[Theory], rows: Rows) -> NDArray:
    """What each network's scores are added to: the rules' result for a number, else zero.

    For a label, the network reads the rules' verdicts as inputs instead.
    """
    if task.output.labels:
        return np.zeros((len(theories), len(rows), task.objective.size), np.float32)
    return task.rule_scores(theories, rows)


def _ruling(task: Task, teachers: Sequence[Theory], rows: Rows) -> tuple[Tensor, Tensor]:
    """By member, the scores that favour the rules' label on each row, and each row's weight."""
    labels, all_rows = (
        task.objective.results(task.rule_scores(teachers, rows)),
        np.ones(len(rows), bool),
    )
    taught = [replace(task.objective, targets=targets) for targets in labels]
    scores = np.stack([objective.wanted for objective in taught])
    scores = 2 * scores - 1 if task.objective.size == 1 else scores
    return torch.tensor(scores).float(), torch.tensor(
        np.stack([t.shares(all_rows) for t in taught])
    ).float()


def _padded(tensors: Sequence[Tensor], dimension: int = -1) -> Tensor:
    """Stacks tensors, after padding each with zeros to the longest along one `dimension`."""
    most = max(tensor.shape[dimension] for tensor in tensors)
    pads = ((0, 0) * (-1 - dimension) + (0, most - tensor.shape[dimension]) for tensor in tensors)
    return torch.stack([torch.nn.functional.pad(*pair) for pair in zip(tensors, pads, strict=True)])


def _stacked(matrices: Sequence[Tensor], neurons: int) -> Tensor:
    """Pads each member's rows for inputs, and keeps those for hidden neurons last."""
    inputs, hidden = zip(
        *(m.float().split([len(m) - neurons, neurons]) for m in matrices), strict=True
    )
    return torch.cat([_padded(inputs, -2), torch.stack(hidden)], -2)
