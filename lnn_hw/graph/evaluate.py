"""Fast evaluation of a graph's outputs with NumPy."""

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.graph import Graph
from lnn_hw.graph.state import Past


def evaluate(
    graph: Graph, codes: NDArray, first: NDArray | None = None, past: Past | None = None
) -> NDArray[np.int64]:
    """The output codes for each row of input codes. See `Graph.values` for `first` and `past`."""
    values = graph.values(np, codes.astype(np.int64), first, past)
    return np.stack([values[place] for place in graph.outputs], axis=1)
