"""Measures what each link, neuron and input bit of a network is worth, and prunes the least."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lnn_hw.nn.dense import Dense

RIDGE = 0.02
# An input is clipped as far beyond these quantiles as they lie apart.
USUAL_QUANTILES = (0.05, 0.95)


def without_outliers(inputs: Tensor, rows: NDArray) -> tuple[Tensor, Tensor]:
    """Some `rows` of each member's inputs with their tails clipped, and the inputs' usual spreads.

    A few huge readings, as of a ratio, inflate an input's deviation. They only saturate neurons,
    and would make these seem deaf to the usual readings. A spread is the share of the deviation
    that is left without them.
    """
    sample = inputs[:, rows]
    low, high = torch.from_numpy(
        np.quantile(sample.numpy(), USUAL_QUANTILES, 1)[:, :, None]
    ).float()
    # An input that is nearly always the same, such as a rare condition, matters by its exceptions.
    width = torch.where(high > low, high - low, torch.inf)
    ends = low - width, high + width
    deviations = [x.std(1, correction=0) for x in (inputs.clamp(*ends), inputs)]
    spreads = torch.where(deviations[0] > 0, deviations[0] / deviations[1], 1)
    return sample.clamp(*ends), spreads


@dataclass(frozen=True)
class Saliency:
    """The statistics that tell how much each part of a network matters to its scores.

    By member, they are the sources' `mean` and `covariance`, and each neuron's `effect`.
    """

    mean: Tensor
    covariance: Tensor
    effect: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, network: Dense, x: Tensor) -> "Saliency":
        *hidden, scores = network.outputs(x)
        sources = torch.cat([x.expand(*scores.shape[:-1], -1), *hidden], -1)
        centred = sources - (mean := sources.mean(-2))[..., None, :]
        covariance = centred.mT @ centred / centred.shape[-2]
        sums = (centred @ network.weights()).square().mean(-2).clamp(min=1e-12)
        squares = network.weights()[..., network.inputs :, :].square()
        effect = torch.ones(*scores.shape[:-2], squares.shape[-1])
        for layer, activations in reversed(list(zip(network.layers(), hidden, strict=True))):
            slopes = activations.var(-2, correction=0) / sums[..., layer]
            passed = (squares[..., layer, :] * effect[..., None, :]).sum(-1)
            effect[..., layer] = slopes.clamp(max=1 / 16) * passed
        return cls(mean, covariance, effect.sqrt())

    @property
    def deviation(self) -> Tensor:
        return self.covariance.diagonal(dim1=-2, dim2=-1).sqrt()

    def links(self, network: Dense) -> Tensor:
        """How far each link moves the scores."""
        return (
            network.weights().detach().abs() * self.deviation[..., None] * self.effect[..., None, :]
        )

    def shifts(self, network: Dense, units: Tensor, noise: float) -> Tensor:
        """How many low bits each input can lose before one step moves the scores by `noise`."""
        reach = network.weights().detach()[..., : network.inputs, :] * self.effect[..., None, :]
        return (noise / (reach.norm(dim=-1) * units).clamp(min=1e-30)).log2().floor().long()


@torch.no_grad()
def prune_links(network: Dense, saliency: Saliency, bits: Tensor, keep: float) -> None:
    """Keeps a share of each member's links. One from a source of more `bits` must be worth more."""
    _cut(network, saliency, _weakest(saliency.links(network) / bits[..., None].sqrt(), keep, 2))


@torch.no_grad()
def prune_neurons(network: Dense, saliency: Saliency, keep: float) -> None:
    """Keeps the share `keep` of each member's hidden neurons, those that matter most."""
    weak = _weakest(saliency.links(network)[..., network.inputs :, :].norm(dim=-1), keep, 1)
    cut = torch.zeros_like(network.mask, dtype=torch.bool)
    cut[..., network.inputs :, :] = weak[..., None]
    cut[..., : weak.shape[-1]] |= weak[..., None, :]
    _cut(network, saliency, cut)


def _weakest(values: Tensor, keep: float, dimensions: int) -> Tensor:
    """Marks all but the largest share `keep` of each member's values that are not yet near zero."""
    flat = values.flatten(-dimensions)
    ranks = flat.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    counts = [math.floor(keep * count) for count in (flat > 1e-3).sum(-1).tolist()]
    return (ranks >= torch.tensor(counts)[:, None]).reshape(values.shape)


def _cut(network: Dense, saliency: Saliency, links: Tensor) -> None:
    """Removes links. Each neuron's other links and bias make up for them, by least squares."""
    old = network.weights().detach()
    network.mask = network.mask * ~links
    new, lost = old * network.mask, saliency.covariance @ (old * links)
    for member, neuron in (lost.any(-2) & network.mask.any(-2)).nonzero().tolist():
        remaining = network.mask[member, :, neuron].nonzero()[:, 0]
        moments = saliency.covariance[member][remaining[:, None], remaining].double()
        moments += (RIDGE * moments.diagonal() + 1e-6).diag()
        new[member, remaining, neuron] += torch.linalg.solve(
            moments, lost[member, remaining, neuron].double()
        ).float()
    network.bias.add_(saliency.mean[..., None, :] @ (old - new))
    network.weight.copy_(new)
