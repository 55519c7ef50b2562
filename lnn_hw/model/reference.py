"""The PyTorch reference, which hardware must equal bit for bit."""

import torch

from lnn_hw.graph.graph import Graph

# Every node's value is held for this many rows at a time.
BLOCK = 1 << 13


class Reference(torch.nn.Module):
    """Maps input codes to output codes through a model's own, unoptimised graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        blocks = (self.graph.values(torch, block) for block in codes.long().split(BLOCK))
        return torch.cat([torch.stack([v[i] for i in self.graph.outputs], 1) for v in blocks])

    def signals(self, codes: torch.Tensor) -> dict[str, torch.Tensor]:
        """Every named signal, in the order of computing."""
        values = self.graph.values(torch, codes.long())
        return {name: values[place] for name, place in self.graph.names.items()}
