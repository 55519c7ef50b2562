"""The implicit modules: networks that learn what the rules for a number leave unexplained."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lnn_hw.data.rows import Rows
from lnn_hw.learn.descent import descend, generator
from lnn_hw.learn.options import Options
from lnn_hw.learn.problem import FINAL, MEMBERS
from lnn_hw.learn.pruning import Worth, prune_links, prune_neurons
from lnn_hw.model.units import Sum, Unit
from lnn_hw.nn.columns import Columns, columns_of
from lnn_hw.nn.dense import Dense, chain
from lnn_hw.nn.quantised import Precision, QuantisedDense, coarsen, dense_units
from lnn_hw.nn.signals import read_signals, read_values
from lnn_hw.rules.structure import names_in, unused
from lnn_hw.rules.theory import Concept, Theory

RATE, RETRAINING_RATE, RETRAINING_STEPS, MAX_TRIALS = 0.04, 0.01, 200, 16
# The L1 and L2 penalties, against the sum of the squared errors of a residual of spread one.
SPARSITY, DECAY = 0.04, 0.004
# The rest of the tolerance is left for the luck of the steps that were kept.
SPEND = 0.5
FUZZY_BITS, MOST_FUZZY_SETS = 5, 64
# From dear to cheap: weight bits with their signed digits, activation bits, and input noise.
WEIGHTS, ACTIVATIONS, NOISES = ((8, 3), (7, 2), (6, 1)), (8, 6, 4), (0.03, 0.12, 0.3)


@dataclass(frozen=True)
class Lesson:
    """`rows` are the labelled ones and then any probes. The others run over members, then rows.

    `wanted` is in units of `2**scale` output codes, and `noise` is roughly its share that no
    network should fit. `risk` judges each member's results.
    """

    rows: Rows
    wanted: Tensor
    counted: Tensor
    scale: int
    noise: float
    risk: Callable[[NDArray], float]


@dataclass(frozen=True)
class Network:
    """Every member of one implicit module. `shifts` are the low bits that each input loses."""

    lesson: Lesson
    columns: Columns
    codes: NDArray[np.int64]
    dense: Dense
    shifts: NDArray[np.int64]

    def results(self, codes: NDArray | None = None) -> NDArray[np.float64]:
        """By member, in output codes."""
        x = self.columns.scale(coarsen(self.codes if codes is None else codes, self.shifts))
        with torch.no_grad():
            scores = torch.cat([self.dense(block)[..., 0] for block in x.split(4096)], 1)
        return scores.double().numpy() * 2.0**self.lesson.scale

    def train(self, steps: int, rate: float, rng: np.random.Generator) -> None:
        x, dense, lesson = (
            self.columns.scale(coarsen(self.codes, self.shifts)),
            self.dense,
            self.lesson,
        )

        def loss(rows: Tensor, _: Tensor) -> Tensor:
            errors = (dense(x[rows])[..., 0] - lesson.wanted[:, rows]) * lesson.counted[:, rows]
            size = dense.weight.abs()
            return errors.square().mean(1).sum() + (
                size * (SPARSITY + DECAY * size)
            ).sum() * lesson.noise / len(x)

        descend(dense.parameters(), loss, np.ones(len(x)), steps, rate, rng)

    def units(self, name: str, estimate: str, taken: set[str]) -> list[Unit]:
        """The last member. Its final unit, `name`, adds its result to the rules' `estimate`."""
        assert isinstance(self.dense, QuantisedDense)
        final = self.dense.member(FINAL)
        units, (score,) = dense_units(final, self.columns.items, self.shifts.tolist(), taken)
        # The score's step is that of its finest weight.
        cuts = torch.tensor([*self.shifts, *[0] * sum(final.hidden)])
        powers = final.exponents[0, -1] - final.widths[:, 0] + cuts
        step = self.lesson.scale + int(min([0, *powers[final.mantissas()[:, -1] != 0].tolist()]))
        shift = max(-step, 0)
        weights = {estimate: 1 << shift, score: 1 << max(step, 0)}
        # That step may be coarse, so what the score's bias lost to it is given back.
        columns, probe = self.columns, self.lesson.rows.take(np.arange(len(self.codes))[:2000])
        scores = read_signals(columns.theory.inputs, [*columns.units, *units], [score], probe)[:, 0]
        lost = np.median(self.results(self.codes[:2000])[FINAL] - scores * 2.0**step)
        return [*units, Sum(name, weights, math.floor((lost + 0.5) * 2**shift), shift)]


def fuzzified(theory: Theory, rows: Rows, sets: int) -> Theory:
    """Adds overlapping ramps along each numeric input, at quantiles of its readings."""
    numbers = [field for field in theory.inputs if field.kind == "number"]
    sets, signals = max(2, min(sets, MOST_FUZZY_SETS // max(len(numbers), 1))), dict(theory.signals)
    for field, column in zip(
        numbers, read_values(theory, [f.name for f in numbers], rows).T, strict=True
    ):
        knots = np.unique(np.quantile(column, np.linspace(0.01, 0.99, sets + 1)))
        for k, (a, b) in enumerate(pairwise(knots), 1):
            # A width of a power of two codes makes the ramp a mere slice of the reading's bits.
            spread = field.step * 2 ** max(0, math.ceil(math.log2((b - a) / float(field.step) / 2)))
            centre = field.low + field.step * field.code((a + b) / 2)
            name = unused(f"{field.name} set {k}", names_in(theory))
            signals[name] = Concept(field.name, ">=", centre, Fraction(spread), FUZZY_BITS)
    return replace(theory, signals=signals)


def fit(
    lesson: Lesson, theory: Theory, hidden: tuple[int, ...], steps: int, rng: np.random.Generator
) -> Network:
    """Sigmoid layers on the theory's inputs and signals, which also reach the result directly."""
    columns = columns_of(theory, lesson.rows)
    codes = columns.codes(lesson.rows)
    items = (
        replace(c, centre=centre) for c, centre in zip(columns.items, codes.mean(0), strict=True)
    )
    columns = replace(columns, items=tuple(items))
    mask = chain([0] * codes.shape[1], hidden, 1)
    mask[: codes.shape[1], -1] = True
    dense = Dense(hidden, mask.expand(len(MEMBERS), *mask.shape), generator(rng))
    dense.weight.data[..., -1] *= 0.1
    network = Network(lesson, columns, codes, dense, np.zeros(codes.shape[1], np.int64))
    network.train(steps, RATE, rng)
    return network


def compress(network: Network, options: Options, rng: np.random.Generator) -> Network:
    """Takes ever bolder steps of each kind in turn, while the risk stays within the tolerance."""
    risk, items = network.lesson.risk, network.columns.items
    units = torch.tensor([column.unit for column in items], dtype=torch.float64).expand(
        len(MEMBERS), -1
    )
    sample = network.columns.scale(network.codes[:: 1 + len(network.codes) // 2000])
    sample = sample.expand(len(MEMBERS), -1, -1)
    widths = np.array([max(int(np.ptp(column)).bit_length(), 1) for column in network.codes.T])

    def attempt(dense: Dense, levels: dict[str, int], cut: str = "") -> Network:
        dense = deepcopy(dense)
        worth = Worth.of(dense, sample)
        if cut == "neurons":
            prune_neurons(dense, worth, 0.75)
        elif cut == "links":
            prune_links(dense, worth, torch.ones(dense.mask.shape[:2]), 0.7)
        shifts = worth.shifts(dense, units, NOISES[levels["inputs"]])[FINAL].numpy()
        shifts = widths - options.input_bits if options.input_bits else shifts
        bits, digits = (
            (options.weight_bits, 8) if options.weight_bits else WEIGHTS[levels["weights"]]
        )
        precision = Precision(bits, options.activation_bits or ACTIVATIONS[levels["sums"]], digits)
        dense = QuantisedDense(dense, units, [1], precision)
        cheaper = replace(network, dense=dense, shifts=shifts.clip(0, widths - 1))
        cheaper.train(RETRAINING_STEPS, RETRAINING_RATE, rng)
        return cheaper

    levels = {"weights": 0, "sums": 0, "inputs": 0}
    best = attempt(network.dense, levels)
    allowed = max(risk(network.results()) * (1 + SPEND * options.tolerance), risk(best.results()))
    ways = [*(["links", "neurons"] if options.prune else []), *levels]
    for way in _turns(ways):
        bolder = levels | {way: levels[way] + 1} if way in levels else levels
        cheaper = attempt(best.dense, bolder, way)
        if kept := risk(cheaper.results()) <= allowed:
            best, levels = cheaper, bolder
        if not kept or levels.get(way) == len(WEIGHTS) - 1:
            ways.remove(way)
    return best


def _turns(ways: list[str]) -> Iterator[str]:
    """Goes round a list that shrinks meanwhile."""
    for _ in range(MAX_TRIALS):
        if ways:
            ways.append(ways.pop(0))
            yield ways[-1]
