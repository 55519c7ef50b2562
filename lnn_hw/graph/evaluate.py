"""Fast evaluation of a graph's outputs with NumPy."""

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.graph import Graph


def evaluate(graph: Graph, codes: NDArray) -> NDArray[np.int64]:
    """The output codes, with a column for each output, for each row of input codes."""
    values = graph.values(np, codes.astype(np.int64))
    return np.stack([values[place] for place in graph.outputs], axis=1)
