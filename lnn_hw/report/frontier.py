"""The validation score of each model that training weighed, against its size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lnn_hw.report.curves import Ticks, log_ticks, ticks


@dataclass(frozen=True)
class FrontierPlot:
    """The plot of one output's `models`, by size and score.

    `places` holds their positions. Both axes run from 0 to 1, and that of size is logarithmic.
    """

    output: str
    metric: str
    models: Sequence[Mapping[str, Any]]
    places: list[tuple[float, float]]
    sizes: Ticks
    scores: Ticks


def plots(train: Mapping[str, Any]) -> list[FrontierPlot]:
    """A plot for each output that was trained."""
    drawn = []
    for name, output in train.get("outputs", {}).items():
        if models := output.get("frontier"):
            cells = np.array([model.get("size", model["cells"]) for model in models])
            scores = np.array([model["score"] for model in models])
            least, most = max(cells.min(), 1) / 1.3, max(cells.max(), 1) * 1.3
            margin = np.ptp(scores) / 15 or 0.01
            low, high = scores.min() - margin, scores.max() + margin
            across = np.log(cells.clip(1) / least) / np.log(most / least)
            places = list(zip(across, (scores - low) / (high - low), strict=True))
            axes = log_ticks(least, most), ticks(low, high)
            drawn.append(FrontierPlot(name, output["metric"], models, places, *axes))
    return drawn
