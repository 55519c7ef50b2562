"""Where a threshold belongs, given what each cut of its feature costs in nats."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from lnn_hw.learn.learners.repair.search_state import drift

# How far a cut leans away from the side on which a wrong row costs more.
LEAN = 0.7


def cut_below(cuts: NDArray, codes: NDArray | float) -> NDArray:
    """The number of the highest cut at or below each code, or else of the first cut."""
    return np.maximum(np.searchsorted(cuts, codes, "right") - 1, 0)


def place(cuts: NDArray, costs: NDArray, anchor: NDArray | None) -> tuple[int, int]:
    """The codes around the middle of a cut's posterior, which are all about as good."""
    edges, prior = _prior(cuts, anchor)
    energy = costs[cut_below(cuts, edges[:-1])]
    mass = np.cumsum([0, *np.exp(energy.min() - energy) * prior])
    # Where a wrong row costs more on one side, the cut keeps further from that side.
    median, rises = cut_below(cuts, np.interp(mass[-1] / 2, mass, edges)), np.diff(costs)
    below, above = (side[side > 1e-9][:3] for side in (-rises[:median][::-1], rises[median:]))
    share = below.mean() / (below.mean() + above.mean()) if len(below) and len(above) else 0.5
    middle = 0.5 + LEAN * (share - 0.5)
    low, high = np.floor(np.interp((middle + np.array([-0.08, 0.08])) * mass[-1], mass, edges))
    return int(low), int(high)


def support(cuts: NDArray, costs: NDArray, anchor: NDArray) -> float:
    """The evidence for a written threshold, in nats.

    It is how much better that explains the labels than a threshold drawn from its `+-` would.
    """
    edges, prior = _prior(cuts, anchor)
    drawn = logsumexp(-costs[cut_below(cuts, edges[:-1])], b=prior / prior.sum())
    return float(-costs[cut_below(cuts, anchor[0])] - drawn)


def _prior(cuts: NDArray, anchor: NDArray | None) -> tuple[NDArray, NDArray]:
    """Stretches of codes, and the weight of each. An `anchor` is a written code and its spread."""
    around = [] if anchor is None else anchor[0] + anchor[1] * np.linspace(-8, 8, 257)
    extra = np.concatenate([np.linspace(cuts[0], cuts[-1] + 1, 1025), around]).clip(-(2**61), 2**61)
    edges = np.union1d(cuts, extra.astype(np.int64))
    if anchor is None:
        return edges, np.diff(edges)
    return edges, np.diff(edges) * np.exp(-drift((edges[:-1] - anchor[0]) / anchor[1]))
