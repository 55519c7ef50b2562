"""Prunes a dense network and cuts its bits, while it keeps the float network's answers.

Each trial makes every member cheaper in one way, and trains it a little to imitate its own float
version. Training on the labels again would give another network, which may validate as well and
yet differ widely on new recordings. A trial passes if it loses little of the score, and changes
few answers. Each label counts as much as it does in the score, however rare it is.
"""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from lnn_hw.learn.learners.dense.network import MemberNetworks
from lnn_hw.learn.learners.dense.pruning import (
    Saliency,
    prune_links,
    prune_neurons,
    without_outliers,
)
from lnn_hw.learn.options import Options
from lnn_hw.learn.sampling import crossed
from lnn_hw.learn.split import FINAL
from lnn_hw.model.quantise import Ladder, cheapest
from lnn_hw.nn.dense import Dense
from lnn_hw.nn.quantised import Precision, QuantisedDense

MAX_TRIALS, STEPS, RATE = 24, 150, 0.02
# Compression may spend this share of the tolerance. The rest is a reserve, since the trials that
# passed may have been lucky.
SPEND = 0.6
# This share of the changed answers counts as errors: most lie where either answer is a guess. With
# few rows, validation hardly sees a loss, so a larger share counts.
DRIFT, FEW_ROWS_DRIFT = 0.1, 0.2
# So many rows are drawn to tell what each link is worth, and as many are made up near them.
SAMPLE_ROWS = 2000
# From dear to cheap: weight bits with their signed digits, activation bits, and input noise.
WEIGHTS = ((8, 3), (7, 2), (6, 2), (5, 1), (3, 1))
ACTIVATIONS = (7, 6, 5, 4, 3, 2, 1)
FIRST_NOISE, NOISES = 0.02, (0.06, 0.12, 0.25, 0.5, 1.0, 2.0)
# The start for a network that loses too much even at 8 bits.
FINEST_WEIGHT_BITS, FINEST_NOISE = 12, 0.002
# Each round of pruning keeps this share of the links, or of the neurons.
KEEP, ROUNDS = 0.8, range(1, 2 * MAX_TRIALS)


@dataclass(frozen=True)
class CompressedNetwork:
    """A compressed network, and the settings that made it.

    `noise` is how far one step of any input may move the scores.
    """

    network: MemberNetworks
    precision: Precision
    noise: float
    link_rounds: int = 0
    neuron_rounds: int = 0


def compress(floats: MemberNetworks, tolerance: float, rng: np.random.Generator) -> MemberNetworks:
    """The cheapest integer network found that is within `tolerance` of the float one."""
    options, compressor = floats.task.options, _Compressor(floats, tolerance, rng)
    precision = Precision(options.weight_bits or 8, options.activation_bits or 8)
    coarse = min(precision.weight_bits, precision.activation_bits, options.input_bits or 8) < 8
    first = CompressedNetwork(compressor.student, precision, FIRST_NOISE)
    start = compressor.changed(first)
    spent = compressor.recover(start, STEPS * (8 if coarse else 1))
    if spent > 1 and not coarse:
        finest = Precision(options.weight_bits or FINEST_WEIGHT_BITS, precision.activation_bits)
        finer = compressor.changed(replace(first, precision=finest, noise=FINEST_NOISE))
        if compressor.recover(finer, STEPS) < spent:
            start = finer
    compressor.allow_losses_of(start)

    def passes(state: CompressedNetwork) -> bool:
        return compressor.recover(state, STEPS) <= 1

    return cheapest(start, compressor.ladders(), passes, MAX_TRIALS).network


@dataclass(frozen=True)
class _Behaviour:
    """A network's errors and answers, by which it is compared with the float network.

    `unseen_error` and `unseen` are those of the members on rows that they have not seen.
    `fit_error` and `fitted` are those of the last member on its training rows, and `probes` are its
    answers on made-up rows near them.
    """

    unseen_error: float
    fit_error: float
    unseen: NDArray
    fitted: NDArray
    probes: NDArray


class _Compressor:
    """Makes cheaper versions of one float network, and measures what they lose."""

    def __init__(self, floats: MemberNetworks, tolerance: float, rng: np.random.Generator) -> None:
        self.task, self.rng, self.student = floats.task, rng, _student(floats)
        objective, rows = self.task.objective, self.task.rows
        self.shares = objective.shares(np.ones(len(rows), bool))
        drawn = rng.choice(len(rows), SAMPLE_ROWS, p=self.shares)
        self.probes = crossed(self.task.theory.inputs, rows.codes[drawn], SAMPLE_ROWS, 0.2, rng)
        chances = self.student.weights[FINAL].double().numpy() + 1e-12
        sampled = rng.choice(len(chances), SAMPLE_ROWS, p=chances / chances.sum())
        self.sample, self.spreads = without_outliers(floats.inputs, sampled)
        self.units = floats.code_units()
        self.widths = np.ones(self.units.shape, np.int64)
        for widths, columns in zip(self.widths, floats.columns, strict=True):
            g = columns.tracer
            widths[: len(columns.items)] = [
                max(g.range(g.names[k]).width, 1) for k in columns.names
            ]
        self.floats = self._behaviour(floats)
        self.allowed_error = objective.slack(self.floats.unseen_error, SPEND * tolerance)
        self.allowed_drift = self.allowed_error / (FEW_ROWS_DRIFT if self.task.few_rows else DRIFT)
        if tolerance <= Options.tolerance:
            # Errors may double at most, so a flawless network stays so.
            self.allowed_error = min(self.allowed_error, self.floats.unseen_error)

    def changed(self, state: CompressedNetwork, dense: Dense | None = None) -> CompressedNetwork:
        """The state with a network that is quantised by its settings, from `dense` if given."""
        dense = state.network.dense if dense is None else dense
        saliency = Saliency.of(dense, self.sample)
        if bits := self.task.options.input_bits:
            shifts = self.widths - bits
        else:
            shifts = saliency.shifts(dense, self.units, state.noise).numpy()
        quantised = QuantisedDense(dense, self.units, state.precision, self.spreads)
        quantised.round_weights(saliency.mean, saliency.covariance)
        network = replace(self.student, dense=quantised, shifts=shifts.clip(0, self.widths - 1))
        return replace(state, network=network)

    def recover(self, state: CompressedNetwork, steps: int) -> float:
        """Trains a state if that helps. Returns the share of the allowance that it then spends."""
        before = self._spent(state.network)
        if before <= 0.5:
            return before
        untrained = deepcopy(state.network.dense.state_dict())
        state.network.train(steps, RATE, self.rng)
        after = self._spent(state.network)
        if after > before:
            state.network.dense.load_state_dict(untrained)
        return min(before, after)

    def allow_losses_of(self, start: CompressedNetwork) -> None:
        """Allows what the dearest network already loses, such as to bits that the user fixed."""
        lost, drift = self._losses(start.network)
        self.allowed_error = max(self.allowed_error, lost)
        self.allowed_drift = max(self.allowed_drift, drift)

    def ladders(self) -> list[Ladder[CompressedNetwork]]:
        """The ways of saving that the user has left open."""

        def with_activations(state: CompressedNetwork, bits: int) -> CompressedNetwork:
            precision = replace(state.precision, activation_bits=bits)
            return self.changed(replace(state, precision=precision))

        def with_noise(state: CompressedNetwork, noise: float) -> CompressedNetwork:
            return self.changed(replace(state, noise=noise))

        def with_weights(state: CompressedNetwork, setting: tuple[int, int]) -> CompressedNetwork:
            precision = replace(state.precision, weight_bits=setting[0], digits=setting[1])
            return self.changed(replace(state, precision=precision))

        options, hidden = self.task.options, self.student.dense.hidden
        ladders: list[Ladder[CompressedNetwork]] = []
        # The weights go first, while there is room: each digit that they lose is an adder.
        if not options.weight_bits:
            ladders.append(Ladder(WEIGHTS, with_weights))
        if options.prune:
            ladders.append(Ladder(ROUNDS, self._with_fewer_links, stride=2))
        if options.prune and hidden:
            ladders.append(Ladder(ROUNDS, self._with_fewer_neurons, stride=2))
        if not options.activation_bits and hidden:
            ladders.append(Ladder(ACTIVATIONS, with_activations))
        if not options.input_bits and self.widths.max() > 1:
            ladders.append(Ladder(NOISES, with_noise))
        return ladders

    def _with_fewer_links(self, state: CompressedNetwork, rounds: int) -> CompressedNetwork:
        dense = deepcopy(state.network.dense)
        hidden = np.full((len(self.widths), sum(dense.hidden)), state.precision.activation_bits)
        bits = torch.tensor(np.hstack([self.widths - state.network.shifts, hidden]))
        keep = KEEP ** (rounds - state.link_rounds)
        prune_links(dense, Saliency.of(dense, self.sample), bits, keep)
        return self.changed(replace(state, link_rounds=rounds), dense)

    def _with_fewer_neurons(self, state: CompressedNetwork, rounds: int) -> CompressedNetwork:
        dense = deepcopy(state.network.dense)
        keep = KEEP ** (rounds - state.neuron_rounds)
        prune_neurons(dense, Saliency.of(dense, self.sample), keep)
        return self.changed(replace(state, neuron_rounds=rounds), dense)

    def _spent(self, network: MemberNetworks) -> float:
        """The share of the allowance that a network uses up, in errors or in changed answers."""
        lost, drift = self._losses(network)
        return max(lost / (self.allowed_error + 1e-9), drift / (self.allowed_drift + 1e-9))

    def _losses(self, network: MemberNetworks) -> tuple[float, float]:
        """How much more a network errs than the float one, and how far its answers have drifted."""
        objective, floats, compressed = self.task.objective, self.floats, self._behaviour(network)
        # Validation cannot see a loss of less than one row. So the last member must also keep its
        # error on its training rows, apart from a tenth of what it overfits.
        one_row = objective.slack(floats.unseen_error, 1 / len(self.task.rows))
        overfit = max(floats.unseen_error - floats.fit_error, 0)
        lost = max(
            compressed.unseen_error - floats.unseen_error - one_row,
            compressed.fit_error - floats.fit_error - overfit / 10,
        )
        # Gains and losses that cancel on these rows need not do so on new ones.
        unseen = objective.mistakes(compressed.unseen, floats.unseen) @ self.shares
        fitted = objective.mistakes(compressed.fitted, floats.fitted) @ self.shares
        probed = objective.mistakes(compressed.probes, floats.probes).mean()
        return float(lost), float(max(unseen, (fitted + probed) / 2))

    def _behaviour(self, network: MemberNetworks) -> _Behaviour:
        task, data, objective = self.task, self.task.dataset, self.task.objective
        scores = network.scores(len(data.rows))
        unseen, fitted = task.pooled(scores), objective.results(scores[FINAL])
        wrong = objective.mistakes(fitted, objective.results(data.wanted[FINAL]))
        return _Behaviour(
            task.errors(unseen).sum(),
            wrong @ data.weights[FINAL],
            objective.results(unseen),
            fitted[: len(task.rows)],
            objective.results(network.final_scores(self.probes)),
        )


@torch.no_grad()
def _student(floats: MemberNetworks) -> MemberNetworks:
    """The same network, with each member's own answers in place of the labels and the rules."""
    scores = torch.cat([floats.dense(x) for x in floats.inputs.split(4096, 1)], -2)
    weights = floats.weights if floats.ruling is None else (floats.weights + floats.ruling[1]) / 2
    wanted = floats.task.objective.expected(scores)
    return replace(floats, wanted=wanted, weights=weights, ruling=None)
