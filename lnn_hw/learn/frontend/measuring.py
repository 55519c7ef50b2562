"""Computes a search's proposals on its decisions, in the chip's own integers."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.frontend.extent import snippet_index
from lnn_hw.learn.frontend.proxy import Floats
from lnn_hw.learn.frontend.signals import QuantityProbe
from lnn_hw.learn.frontend.warm_up import warm
from lnn_hw.rules.elements import Quantity
from lnn_hw.rules.theory import Theory


def measured(
    probe: QuantityProbe,
    names: Sequence[str],
    rows: Rows,
    places: NDArray,
    lead: int = 0,
    cold: int = 0,
) -> Floats:
    """A row of values at `places` for each of some names of a probe, on a scale of its own.

    All but the first `cold` of them are warmed up by a `lead`.
    """
    if not names:
        return np.zeros((0, len(places)), np.float32)
    probe = probe.only(names)
    # A ratio has far more bits than a float, so codes are counted from as near to zero as can be.
    lows, highs = np.array([probe.graph.nodes[place].range for place in probe.graph.outputs]).T
    origins = np.clip(0, lows, highs)
    read = partial(probe.codes, stored=lambda codes: (codes - origins).astype(np.float32))
    codes = read(rows, places)[1]
    warm(places, codes, range(cold, len(names)), read, rows, lead)
    return codes.T


def as_clips(rows: Rows, places: NDArray, length: int) -> Rows:
    """The samples up to each place as a recording of their own."""
    index = snippet_index(rows, places, length).ravel()
    first = np.arange(len(index)) % length == 0
    return Rows(rows.codes[index], {name: y[index] for name, y in rows.targets.items()}, first)


def measured_on_clips(theory: Theory, features: Mapping[str, Quantity], clips: Rows) -> Floats:
    """Computes features of the inputs alone, at the end of each of some equally long clips.

    Events may be few among the samples, and this skips all that lies between them.
    """
    ends = clips.bounds()[1:] - 1
    bare = Theory(theory.inputs, (), features, {}, (), every=int(ends[0]) + 1, rate=theory.rate)
    if not features:
        return np.zeros((0, len(ends)), np.float32)
    return measured(QuantityProbe.of(bare, list(features)), list(features), clips, ends)
