"""L-neurons. Equation numbers are those of Łuczak et al., Sensors 21(18), 6168, 2021."""

from collections.abc import Iterable

import torch
from torch import Tensor

PASS, NEUTRAL, NEGATE = 0.0, 0.5, 1.0
# A layer with more inputs than this skips its neutral entries.
WIDE = 8


def condition(x: Tensor, n: Tensor, z: float) -> Tensor:
    """Variable conditioning: `x` at `n = 0`, `z` at `n = 1/2` and `1 - x` at `n = 1`."""
    return -((2 * n - 1) ** 3) * x + ((1 - 2 * n) ** 2 * n + 4 * n * (1 - n) * z)  # equation 5


def t_norm(v: Tensor) -> Tensor:
    return v.prod(-1)  # equations 9 and 10


def t_conorm(v: Tensor) -> Tensor:
    return 1 - t_norm(1 - v)


class LNeurons(torch.nn.Module):
    """A layer of L-neurons, which maps truth values to truth values.

    `n[k, i]` conditions input `i` of neuron `k`, and `alpha[k]` blends its `and` (1) with its `or`
    (0). Every neuron starts as a spare, which ignores all its inputs, until it is given a `rule`.
    """

    def __init__(self, inputs: int, neurons: int) -> None:
        super().__init__()
        self.n = torch.nn.Parameter(torch.full((neurons, inputs), NEUTRAL))
        self.alpha = torch.nn.Parameter(torch.ones(neurons))

    @torch.no_grad()
    def rule(self, neuron: int, op: str, literals: Iterable[tuple[int, bool]]) -> None:
        """Makes a neuron the `and` or the `or` of literals: an input and whether it is negated."""
        self.alpha[..., neuron] = {"and": 1.0, "or": 0.0}[op]
        self.n[..., neuron, :] = NEUTRAL
        for index, negated in literals:
            self.n[..., neuron, index] = NEGATE if negated else PASS

    def forward(self, truths: Tensor) -> Tensor:
        x = truths.unsqueeze(-2)
        n: Tensor = self.n
        if n.shape[-1] > WIDE and n.numel():
            # A neutral entry has no effect and no gradient, and in a wide layer most are neutral.
            active = (n != NEUTRAL).reshape(-1, *n.shape[-2:]).any(0).float()
            places = active.topk(int(active.sum(-1).max()), sorted=False).indices
            x, n = truths[..., places], n.gather(-1, places.expand(*n.shape[:-1], -1))
        conjunction, disjunction = t_norm(condition(x, n, 1)), t_conorm(condition(x, n, 0))
        return self.alpha * conjunction + (1 - self.alpha) * disjunction  # equation 11

    def exact(self) -> tuple[Tensor, Tensor]:
        """The nearest `n` and `alpha` that are plain logic."""
        return (2 * self.n.detach()).round() / 2, (self.alpha.detach() + 0.5).floor()


def logic_layers(network: torch.nn.Module) -> list[LNeurons]:
    return [module for module in network.modules() if isinstance(module, LNeurons)]


@torch.no_grad()
def clamp_logic(network: torch.nn.Module) -> None:
    """Keeps every `n` and `alpha` within [0, 1]. Call it after each step of the optimiser."""
    for layer in logic_layers(network):
        layer.n.clamp_(0, 1)
        layer.alpha.clamp_(0, 1)


@torch.no_grad()
def round_logic(network: torch.nn.Module, *, alpha: bool = False) -> None:
    """Rounds every `n`, as the paper does every 100 epochs, and on request every `alpha`."""
    for layer in logic_layers(network):
        exact_n, exact_alpha = layer.exact()
        layer.n.copy_(exact_n)
        if alpha:
            layer.alpha.copy_(exact_alpha)
