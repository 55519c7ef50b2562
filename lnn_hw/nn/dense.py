"""Ordinary neurons and the merging output layer."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import accumulate, pairwise
from typing import Self

import torch
from torch import Tensor

# The paper's start: the output layer trusts the rules nine times as much as the dense side.
RULE_COUPLING, DENSE_COUPLING = 0.9, 0.1


class Dense(torch.nn.Module):
    """Layers of sigmoid neurons and a last layer of raw scores, all in one masked matrix.

    `mask[source, neuron]` tells which links exist. The sources are the inputs and then the hidden
    neurons; the neurons are the hidden ones and then the scores. So a neuron may read any input and
    any earlier layer. A leading dimension of `mask` makes a batch of independent networks.
    """

    mask: Tensor

    def __init__(
        self, hidden: Sequence[int], mask: Tensor, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        self.hidden = tuple(hidden)
        self.inputs = mask.shape[-2] - sum(hidden)
        self.register_buffer("mask", mask.float().contiguous())
        bound = (3 / self.mask.sum(-2, keepdim=True).clamp(min=1)).sqrt()
        noise = 2 * torch.rand(mask.shape, generator=generator) - 1
        self.weight = torch.nn.Parameter(noise * bound * self.mask)
        self.bias = torch.nn.Parameter(torch.zeros(*mask.shape[:-2], 1, mask.shape[-1]))

    def layers(self) -> list[slice]:
        """The neurons of each hidden layer."""
        return [slice(*ends) for ends in pairwise(accumulate(self.hidden, initial=0))]

    def weights(self) -> Tensor:
        return self.weight * self.mask

    def activate(self, sums: Tensor) -> Tensor:
        return sums.sigmoid()

    def outputs(self, x: Tensor) -> list[Tensor]:
        """Each hidden layer's activations, and then the scores."""
        # Rows run along the last dimension here, so that each layer's sums are contiguous.
        first, *later = self.weights().mT.split([self.inputs, *self.hidden], -1)
        # Unlike `@`, this does not copy the rows for each network that shares them.
        sums, results = torch.einsum("...nk,...rk->...nr", first, x) + self.bias.mT, []
        for layer, weights in zip(self.layers(), later, strict=True):
            size = layer.stop - layer.start
            layer_sums, rest = sums.split([size, sums.shape[-2] - size], -2)
            results.append(self.activate(layer_sums))
            sums = rest + weights[..., layer.stop :, :] @ results[-1]
        return [part.mT for part in (*results, sums)]

    def forward(self, x: Tensor) -> Tensor:
        return self.outputs(x)[-1]

    def repeated(self, count: int) -> Self:
        """A batch of copies."""
        batch = deepcopy(self)
        for tensor in [*batch.parameters(), *batch.buffers()]:
            tensor.data = torch.stack([tensor.data] * count)
        return batch

    def member(self, index: int | tuple[Tensor, ...], inputs: int | None = None) -> Self:
        """A copy of one entry of a batch. Only its first `inputs` are kept, if that is given."""
        network = deepcopy(self)
        network.inputs = inputs or self.inputs
        for name, tensor in [*network.named_parameters(), *network.named_buffers()]:
            entry = tensor.data[index]
            if name not in ("bias", "exponents"):
                entry = torch.cat(
                    [entry[..., : network.inputs, :], entry[..., self.inputs :, :]], -2
                )
            tensor.data = entry.clone()
        return network

    @torch.no_grad()
    def favour(self, verdicts: Sequence[tuple[int, int, float]], gain: float = 1.0) -> None:
        """Starts the output layer with nine times as much trust in the rules as in the neurons.

        Each of the `verdicts` is the number of an input, the number of a score, and a sign.
        """
        merging = self.weight[..., sum(self.hidden) :]
        merging.copy_(merging.sign() * DENSE_COUPLING * gain)
        merging[..., : self.inputs, :] = 0
        for source, score, sign in verdicts:
            merging[..., source, score] = sign * RULE_COUPLING * gain


def chain(readers: Sequence[int], hidden: Sequence[int], scores: int) -> Tensor:
    """The mask of layers that each read the one before. Layer `readers[i]` also reads input `i`."""
    sizes = torch.tensor([*hidden, scores])
    layer = torch.arange(len(sizes)).repeat_interleave(sizes)
    return torch.cat([torch.tensor(readers).long(), layer[: sum(hidden)] + 1])[:, None] == layer
