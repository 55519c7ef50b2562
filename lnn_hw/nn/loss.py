"""The loss of a hybrid network."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from lnn_hw.nn.dense import Dense
from lnn_hw.nn.logic import logic_layers

_squared_error = partial(torch.nn.functional.mse_loss, reduction="sum")


@dataclass(frozen=True)
class HybridLoss:
    """Weighted cross-entropy and three penalties (equation 12), whose weights are the fields.

    `alpha` and `n` pull L-neurons toward plain logic, and `l2` shrinks ordinary neurons.
    """

    alpha: float = 10.0
    n: float = 10.0
    l2: float = 1e-5

    def __call__(
        self, network: torch.nn.Module, scores: Tensor, labels: Tensor, weights: Tensor
    ) -> Tensor:
        """`weights` has an entry for each class. Take it from all rows, not from the batch."""
        errors = torch.nn.functional.cross_entropy(scores, labels, reduction="none")
        return (weights[labels] * errors).mean() + self.penalty(network)

    def penalty(self, network: torch.nn.Module, members: int = 1) -> Tensor:
        """The sum of the three penalties, over all `members` if the network is a batch."""
        total = torch.zeros(())
        layers = logic_layers(network)
        neurons, entries = (sum(getattr(a, k).numel() for a in layers) for k in ("alpha", "n"))
        for layer in layers:
            n, alpha = layer.exact()
            total = total + members * self.alpha / neurons * _squared_error(
                layer.alpha, alpha
            )  # equation 13
            total = total + members * self.n / entries * _squared_error(layer.n, n)  # equation 14
        for module in network.modules():
            if isinstance(module, Dense | torch.nn.Linear):
                total = total + self.l2 * sum(p.square().sum() for p in module.parameters())
        return total
