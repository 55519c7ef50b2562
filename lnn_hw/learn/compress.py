"""Quantisation-aware training that knows the cost.

Each step makes every member cheaper in one way and trains it a little more. The step stands if the
rows that the members have not seen score within the tolerance of the float network.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lnn_hw.learn.descent import cross_entropy, descend, log_shares
from lnn_hw.learn.networks import Trained
from lnn_hw.learn.options import Options
from lnn_hw.learn.problem import FEW_ROWS, FINAL
from lnn_hw.learn.pruning import Worth, prune_links, prune_neurons
from lnn_hw.learn.scores import winners
from lnn_hw.nn.dense import Dense
from lnn_hw.nn.quantised import Precision, QuantisedDense, coarsen

MAX_TRIALS, STEPS, RATE = 26, 100, 0.02
# The rest of the tolerance is left for the luck of the steps that were kept.
SPEND = 0.6
# From dear to cheap: weight bits with their signed digits, activation bits, and input noise.
WEIGHTS = ((8, 3), (7, 2), (6, 2), (5, 1), (3, 1))
ACTIVATIONS = (6, 5, 4, 3, 2, 1)
FIRST_NOISE, NOISES = 0.02, (0.06, 0.12, 0.25, 0.5, 1.0, 2.0)


@dataclass(frozen=True)
class Compressed:
    """`shifts` holds, by member, the low bits that each input loses."""

    network: QuantisedDense
    shifts: NDArray[np.int64]
    noise: float
    score: float = 0.0


Step = Callable[[Compressed], Compressed]
Way = Generator[Step, bool, None]


class _Trainer:
    def __init__(self, trained: Trained, options: Options, rng: np.random.Generator) -> None:
        self.trained, self.options, self.rng = trained, options, rng
        self.course = course = trained.course
        self.problem, self.units = course.problem, course.units()
        self.few = self.problem.count < FEW_ROWS
        self.rows, self.codes = course.codes.shape[1], course.codes
        if self.few:
            self.codes = np.concatenate([course.codes, course.read(self.problem.probes)], 1)
        x = course.scale(self.codes)
        self.sample = x[:, :: 1 + x.shape[1] // 2000]
        with torch.no_grad():
            self.floats = log_shares(trained.dense(x), self.problem.sizes).exp()
        self.widths = np.ones(self.units.shape, np.int64)
        for own, columns in zip(self.widths, course.columns, strict=True):
            g = columns.tracer
            own[: len(columns.items)] = [max(g.range(g.names[k]).width, 1) for k in columns.names]
        self.scaled = self.widths, x
        self.best = self.problem.score(trained.unseen)
        self.fit = self.problem.score(course.decisions(trained.dense, x)[FINAL])

    def make(self, dense: Dense, precision: Precision, noise: float) -> Compressed:
        if self.options.input_bits:
            shifts = self.widths - self.options.input_bits
        else:
            shifts = Worth.of(dense, self.sample).shifts(dense, self.units, noise).numpy()
        network = QuantisedDense(dense, self.units, self.problem.sizes, precision)
        return Compressed(network, shifts.clip(0, self.widths - 1), noise)

    def recover(self, state: Compressed, steps: int, enough: float) -> tuple[Compressed, float]:
        """Trains a state that loses more than `enough`. Returns it with what it then loses."""
        state, loss = self._judged(state)
        if loss > enough:
            self._train(state, steps)
            return self._judged(state)
        return state, loss

    def _train(self, state: Compressed, steps: int) -> None:
        """With few rows, the float network teaches what it makes of them and of the probes."""
        network, course, sizes = state.network, self.course, self.problem.sizes
        x, probes = self._inputs(state), self.codes.shape[1] - self.rows
        weights = course.row_weights()

        def loss(rows: Tensor, factors: Tensor) -> Tensor:
            scores = network(x[:, rows])
            if self.few:
                return cross_entropy(scores, self.floats[:, rows] / len(rows), sizes)
            return course.loss(scores, rows, factors) + self.trained.penalty(network)

        if self.few:
            weights = np.concatenate([weights / weights.sum(), np.full(probes, 3 / probes)])
        descend(network.parameters(), loss, weights, steps, RATE, self.rng)

    def _judged(self, state: Compressed) -> tuple[Compressed, float]:
        """The loss is that on validation rows or, where they are few, what the probes predict."""
        problem, x = self.problem, self._inputs(state)
        decisions = self.course.decisions(state.network, x)
        state = replace(state, score=problem.score(problem.pooled(decisions)))
        loss = self.best - state.score
        if not self.few:
            # The last member has no unseen rows. It may lose a little of what it overfits.
            overfit = max(self.fit - self.best, 0)
            return state, max(loss, self.fit - problem.score(decisions[FINAL]) - overfit / 10)
        with torch.no_grad():
            labels = winners(state.network.member(FINAL)(x[FINAL]).numpy(), problem.sizes)
        floats = self.floats[FINAL].numpy()
        best, each = winners(floats, problem.sizes), np.ones(labels.shape) / labels.size
        regret = (floats * (problem.spread(best, each) - problem.spread(labels, each))).sum()
        # A network that is unsure of everything would regret nothing, so changes count too.
        regret = max(regret, (labels != best).mean() / 5)
        return state, max(regret, loss - 1 / problem.count)

    def pruned(self, state: Compressed, keep: float, neurons: bool) -> Compressed:
        dense = deepcopy(state.network)
        worth = Worth.of(dense, self.sample)
        if neurons:
            prune_neurons(dense, worth, keep)
        else:
            hidden = np.full((len(self.widths), sum(dense.hidden)), dense.precision.activation_bits)
            prune_links(
                dense, worth, torch.tensor(np.hstack([self.widths - state.shifts, hidden])), keep
            )
        return self.make(dense, dense.precision, state.noise)

    def _inputs(self, state: Compressed) -> Tensor:
        if not np.array_equal(self.scaled[0], state.shifts):
            self.scaled = (
                state.shifts,
                self.course.scale(coarsen(self.codes, state.shifts[:, None])),
            )
        return self.scaled[1]


def compress(
    trained: Trained, options: Options, tolerance: float, rng: np.random.Generator
) -> Compressed:
    trainer = _Trainer(trained, options, rng)
    precision = Precision(options.weight_bits or 8, options.activation_bits or 8)
    coarse = min(precision.weight_bits, precision.activation_bits, options.input_bits or 8) < 8
    # Unless the user asks for more, errors may double at most, so a flawless network stays so.
    most = 1 - trainer.best if tolerance <= Options.tolerance else 1
    allowed = min(SPEND * tolerance, most) + 1e-9
    state = trainer.make(trained.dense, precision, FIRST_NOISE)
    state, loss = trainer.recover(state, STEPS * (10 if coarse else 1), allowed / 2)
    allowed = max(allowed, loss)
    # Each way of saving is a queue of ever bolder steps. They take turns until each has failed.
    ways = deque((way, next(way)) for way in _ways(trainer, options))
    for _ in range(MAX_TRIALS):
        if not ways:
            break
        way, step = ways.popleft()
        cheaper = step(state)
        changed = cheaper.network.precision != state.network.precision or (
            cheaper.network.mask.sum() < state.network.mask.sum() or cheaper.noise != state.noise
        )
        if changed:
            cheaper, loss = trainer.recover(cheaper, STEPS * (1 if trainer.few else 2), allowed / 2)
        if kept := changed and loss <= allowed:
            state = cheaper
            # What further training gains is not ours to spend.
            trainer.best = max(trainer.best, state.score - allowed / 2)
        try:
            ways.append((way, way.send(kept)))
        except StopIteration:
            continue
    return state


def _ways(trainer: _Trainer, options: Options) -> Iterator[Way]:
    def ladder(steps: list[Step]) -> Way:
        """From the third step on while they stand, or else back until one does."""
        onward = yield steps[2]
        for step in steps[3:] if onward else steps[1::-1]:
            if (yield step) != onward:
                return

    def pruning(neurons: bool) -> Way:
        for keep in (0.6, 0.8):
            while (yield partial(trainer.pruned, keep=keep, neurons=neurons)):
                pass

    def precise(**changes: int) -> Step:
        return lambda s: trainer.make(s.network, replace(s.network.precision, **changes), s.noise)

    def noisy(noise: float) -> Step:
        return lambda state: trainer.make(state.network, state.network.precision, noise)

    if options.prune:
        yield pruning(neurons=False)
        if trainer.trained.dense.hidden:
            yield pruning(neurons=True)
    if not options.activation_bits and trainer.trained.dense.hidden:
        yield ladder([precise(activation_bits=bits) for bits in ACTIVATIONS])
    if not options.input_bits and trainer.widths.max() > 1:
        yield ladder([noisy(noise) for noise in NOISES])
    if not options.weight_bits:
        yield ladder([precise(weight_bits=bits, digits=digits) for bits, digits in WEIGHTS])
