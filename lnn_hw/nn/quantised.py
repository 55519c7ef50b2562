"""Dense neurons that round where the hardware does, and the integer units that equal them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lnn_hw.model.quantise import gptq_factors, round_with_feedback
from lnn_hw.model.units.basic import Sum, Unit
from lnn_hw.model.units.neurons import Knots, Neuron
from lnn_hw.nn.columns import Column
from lnn_hw.nn.dense import Dense
from lnn_hw.rules.structure import unused

MAX_INDEX_BITS = 8
# Error feedback goes link by link, so a batch of networks with more links than this does without.
MAX_FEEDBACK_LINKS = 20_000
# Each source's variance is raised by this share, so that rounding moves no large weight onto a
# source that is nearly the same.
DAMPING = 0.02


@dataclass(frozen=True)
class Precision:
    """The number formats of a quantised network's weights and activations.

    A weight is a power of two times a signed number of `weight_bits` bits. That number is a sum of
    at most `digits` signed powers of two, each of which costs an adder.
    """

    weight_bits: int = 8
    activation_bits: int = 8
    digits: int = 8

    @property
    def step_bits(self) -> int:
        """A sigmoid's table has `2**step_bits` entries for each unit of its input."""
        return self.index_bits - (4 if self.activation_bits > 4 else 3)

    @property
    def index_bits(self) -> int:
        return min(self.activation_bits + (2 if self.activation_bits > 4 else 1), MAX_INDEX_BITS)

    @property
    def top(self) -> int:
        return (1 << self.activation_bits) - 1

    def table(self) -> Tensor:
        """The sigmoid at the middle of each step."""
        half = 1 << (self.index_bits - 1)
        middles = (torch.arange(-half, half) + 0.5) / 2.0**self.step_bits
        return (middles.sigmoid() * self.top).round()


def signed_digits(value: int) -> int:
    """The fewest signed powers of two that add up to a value."""
    return (3 * abs(value) ^ abs(value)).bit_count()


@cache
def _nearest(bits: int, digits: int) -> Tensor:
    """For `k`, the allowed magnitude nearest to anything from `k / 2` to `(k + 1) / 2`."""
    most = 1 << (bits - 1)
    allowed = torch.tensor([k for k in range(most + 1) if signed_digits(k) <= digits]).float()
    return allowed[(torch.arange(2 * most)[:, None] / 2 + 0.25 - allowed).abs().argmin(1)]


def _straight_through(rounded: Tensor, exact: Tensor) -> Tensor:
    """The rounded value, with the exact one's gradient."""
    return rounded + (exact - exact.detach())


class QuantisedDense(Dense):
    """A copy of a dense network, for quantisation-aware training.

    `units` holds the worth of one code of each input. The scores share one scale. An input whose
    usual readings have a small share of its deviation, in `spreads`, needs large weights. They get
    a coarser grid, so that they leave the neuron's other weights their bits.
    """

    widths: Tensor
    exponents: Tensor
    grid: Tensor

    def __init__(
        self, dense: Dense, units: Tensor, precision: Precision, spreads: Tensor | float = 1.0
    ) -> None:
        super().__init__(dense.hidden, dense.mask.clone(), torch.Generator())
        self.weight.data, self.bias.data = dense.weight.data.clone(), dense.bias.data.clone()
        self.precision, self.entries = precision, precision.table()
        activations = torch.full((*units.shape[:-1], sum(self.hidden)), 1 / precision.top)
        usual = torch.cat([units.double() / spreads, activations], -1)[..., None]
        units = torch.cat([units.double(), activations], -1)[..., None]
        # A weight is `mantissa * 2**(exponent - width)` for each code of its source.
        self.register_buffer("widths", -usual.log2().round())
        ratio = (units * 2**self.widths).float()
        largest = (super().weights().detach() * ratio).abs().amax(-2, keepdim=True)
        scores = largest[..., sum(self.hidden) :]
        scores.copy_(scores.amax(-1, keepdim=True).expand_as(scores))
        most = 1.15 * 2 ** (precision.weight_bits - 1)
        self.register_buffer("exponents", (largest.clamp(min=1e-3) / most).log2().ceil())
        self.register_buffer("grid", 2**self.exponents / ratio)

    def mantissas(self) -> Tensor:
        exact = super().weights().detach() / self.grid
        nearest = _nearest(self.precision.weight_bits, self.precision.digits)
        return exact.sign() * nearest.take((2 * exact.abs()).clamp(max=len(nearest) - 1).long())

    @torch.no_grad()
    def round_weights(self, mean: Tensor, covariance: Tensor) -> None:
        """Rounds each neuron's weights with error feedback, given the moments of the sources.

        The network is a batch. The largest terms go first, and the bias takes up the mean error.
        """
        if self.mask.sum() > MAX_FEEDBACK_LINKS:
            return
        exact = super().weights().double().numpy()
        rounded, grids, moments = exact.copy(), self.grid.numpy(), covariance.double().numpy()
        for member, neuron in self.mask.any(-2).nonzero().tolist():
            sizes = np.abs(exact[member, :, neuron]) * np.sqrt(moments[member].diagonal())
            links = np.flatnonzero(self.mask[member, :, neuron])
            links = links[np.argsort(-sizes[links], kind="stable")]
            hessian = moments[member][np.ix_(links, links)]
            hessian += np.diag(DAMPING * hessian.diagonal() + 1e-6)
            rounded[member, links, neuron] = round_with_feedback(
                exact[member, links, neuron],
                gptq_factors(hessian),
                partial(self._on_grid, grids[member, links, neuron].tolist()),
            )
        self.bias.add_(mean[..., None, :] @ torch.from_numpy(exact - rounded).float())
        self.weight.copy_(torch.from_numpy(rounded))

    def _on_grid(self, grids: list[float], link: int, weight: float) -> float:
        nearest = _nearest(self.precision.weight_bits, self.precision.digits).numpy()
        mantissa = nearest[min(int(2 * abs(weight) / grids[link]), len(nearest) - 1)]
        return math.copysign(float(mantissa) * grids[link], weight)

    def weights(self) -> Tensor:
        return _straight_through(self.mantissas() * self.grid, super().weights())

    def activate(self, sums: Tensor) -> Tensor:
        half = len(self.entries) // 2
        index = (sums.detach() * 2.0**self.precision.step_bits).floor().clamp(-half, half - 1)
        rounded = (self.entries / self.precision.top).take(index.long() + half)
        return _straight_through(rounded, sums.sigmoid())


def coarsen(codes: NDArray, shifts: NDArray) -> NDArray[np.float64]:
    """Codes that have lost their lowest bits, each amid the codes that it stands for."""
    return (codes >> shifts << shifts) + ((1 << shifts) - 1) / 2


def dense_units(
    network: QuantisedDense,
    columns: Sequence[Column],
    shifts: Sequence[int],
    taken: set[str],
    coarsest: int = 0,
) -> tuple[list[Unit], list[str], int]:
    """The units of one network that reads `coarsen`ed columns, and the names of its scores.

    Last comes the power of two that one code of a score is worth, which is at most `coarsest`.
    What no score depends on is left out.
    """
    mantissas, hidden = network.mantissas().double().numpy(), sum(network.hidden)
    live = live_sources(network, mantissas)
    padding = [0] * hidden
    cut = np.array([*shifts, *padding])
    powers = network.exponents.double().numpy() - network.widths.numpy()
    centres = np.array([*(column.centre for column in columns), *padding]) - (2.0**cut - 1) / 2
    biases = network.bias.detach().double().numpy()[0] - centres @ (mantissas * 2**powers)
    powers = np.where(mantissas != 0, powers + cut[:, None], np.inf)

    units: list[Unit] = []
    names = [column.name for column in columns]
    for k in np.flatnonzero(live[: len(columns)] & (cut[: len(columns)] > 0)).tolist():
        names[k] = unused(f"{columns[k].name} coarse", taken)
        units.append(Sum(names[k], {columns[k].name: 1}, 0, int(cut[k])))

    def weights(neuron: int, least: float) -> dict[str, int]:
        column = mantissas[:, neuron]
        return {
            names[k]: int(column[k]) << int(powers[k, neuron] - least) for k in column.nonzero()[0]
        }

    step, table = -network.precision.step_bits, tuple(map(int, network.entries))
    activation = Knots(-len(table) // 2, 0, table)
    for depth, layer in enumerate(network.layers(), 1):
        for k in range(layer.start, layer.stop):
            names.append(unused(f"neuron {depth}.{k - layer.start + 1}", taken))
            if live[len(columns) + k]:
                least = min(powers[:, k].min(), step)
                bias, shift = math.floor(biases[k] / 2**least), int(step - least)
                units.append(Neuron(names[-1], weights(k, least), bias, shift, activation))
    scores: list[str] = []
    least = min(powers[:, hidden:].min(), coarsest)
    base = biases[hidden] if len(biases) > hidden + 1 else 0.0
    for k in range(hidden, len(biases)):
        scores.append(unused(f"score {len(scores) + 1}", taken))
        # Rounded up, so that a score beats the first, or zero, exactly where its float does.
        units.append(Sum(scores[-1], weights(k, least), math.ceil((biases[k] - base) / 2**least)))
    return units, scores, int(least)


def live_sources(network: Dense, weights: NDArray) -> NDArray[np.bool_]:
    """Which inputs and hidden neurons some score depends on."""
    live = np.ones(weights.shape[-1], bool)
    for layer in reversed(network.layers()):
        live[layer] = weights[network.inputs :][layer][:, live].any(1)
    return np.asarray(weights[:, live].any(1))
