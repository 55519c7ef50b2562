"""What each link, neuron and input bit of a dense network is worth, and the loss of the least."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lnn_hw.nn.dense import Dense


@dataclass(frozen=True)
class Worth:
    """By member: each source's `mean` and `deviation`, and each neuron's `effect` on the scores."""

    mean: Tensor
    deviation: Tensor
    effect: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, network: Dense, x: Tensor) -> "Worth":
        *hidden, scores = network.outputs(x)
        sources = torch.cat([x, *hidden], -1)
        squares = network.weights()[..., network.inputs :, :].square()
        effect = torch.ones(*scores.shape[:-2], squares.shape[-1])
        for layer in reversed(network.layers()):
            # A sigmoid's slope is a quarter at most.
            effect[..., layer] = (squares[..., layer, :] * effect[..., None, :] ** 2).sum(
                -1
            ).sqrt() / 4
        return cls(sources.mean(-2), sources.std(-2, correction=0), effect)

    def links(self, network: Dense) -> Tensor:
        return (
            network.weights().detach().abs() * self.deviation[..., None] * self.effect[..., None, :]
        )

    def shifts(self, network: Dense, units: Tensor, noise: float) -> Tensor:
        """How many low bits each input can lose before one step moves the scores by `noise`."""
        reach = network.weights().detach()[..., : network.inputs, :] * self.effect[..., None, :]
        return (noise / (reach.norm(dim=-1) * units).clamp(min=1e-30)).log2().floor().long()


@torch.no_grad()
def prune_links(network: Dense, worth: Worth, bits: Tensor, keep: float) -> None:
    """Keeps a share of each member's links. One from a source of more `bits` must be worth more."""
    _cut(network, worth, _weakest(worth.links(network) / bits[..., None].sqrt(), keep, 2))


@torch.no_grad()
def prune_neurons(network: Dense, worth: Worth, keep: float) -> None:
    weak = _weakest(worth.links(network)[..., network.inputs :, :].norm(dim=-1), keep, 1)
    cut = torch.zeros_like(network.mask, dtype=torch.bool)
    cut[..., network.inputs :, :] = weak[..., None]
    cut[..., : weak.shape[-1]] |= weak[..., None, :]
    _cut(network, worth, cut)


def _weakest(values: Tensor, keep: float, dimensions: int) -> Tensor:
    flat = values.flatten(-dimensions)
    ranks = flat.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    counts = [math.floor(keep * count) for count in (flat > 1e-3).sum(-1).tolist()]
    return (ranks >= torch.tensor(counts)[:, None]).reshape(values.shape)


def _cut(network: Dense, worth: Worth, links: Tensor) -> None:
    """The bias takes over what the links brought on average."""
    network.bias += worth.mean[..., None, :] @ (network.weights() * links)
    network.mask = network.mask * ~links
