"""The loss of a hybrid network."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lnn_hw.nn.dense import Dense
from lnn_hw.nn.logic import logic_layers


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
        """For `members` networks in one batch, it is the sum of their penalties."""
        total = torch.zeros(())
        if layers := logic_layers(network):
            gaps = [(layer.n - n, layer.alpha - a) for layer in layers for n, a in [layer.exact()]]
            n, alpha = (torch.cat([gap[k].flatten() for gap in gaps]) for k in (0, 1))
            total = total + members * self.alpha * alpha.square().mean()  # equation 13
            total = total + members * self.n * n.square().mean()  # equation 14
        for module in network.modules():
            if isinstance(module, Dense | torch.nn.Linear):
                total = total + self.l2 * sum(p.square().sum() for p in module.parameters())
        return total
