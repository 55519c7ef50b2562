"""The unit that weighs the scores of labels by what was likely at the decisions before."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field as Check

from lnn_hw.graph import ops
from lnn_hw.model.tracer import Entries, Names, Tracer
from lnn_hw.model.units.basic import tournament
from lnn_hw.model.units.recurrent import with_parts


@dataclass(frozen=True)
class Transitions:
    """A unit that makes the scores of labels pay for each change of label.

    Its parts are the scores of the best sequence of labels that ends in each, less a constant.
    A sequence goes on with its own label for nothing, or leaves the one that was leading for
    `costs[label][leader]`. This is Viterbi's recursion without the changes between other labels.
    """

    name: str
    scores: Names
    costs: Annotated[tuple[Entries, ...], Check(min_length=2)]
    kind: Literal["transitions"] = "transitions"

    def forward(self, g: Tracer) -> int:
        if any(len(row) != len(self.scores) or min(row) < 0 for row in self.costs):
            raise ValueError(f"the costs of {self.name!r} make no sense")
        lags = [g.register(ops.Range(0, max(*row, 1))) for row in self.costs]
        pairs = zip(self.scores, lags, strict=True)
        totals = [g.dot([(g.names[score], 1), (lag, -1)]) for score, lag in pairs]
        top, leader = tournament(g, totals)
        for lag, total, row in zip(lags, totals, self.costs, strict=True):
            ways = g.dot([(top, 1), (total, -1)]), g.add(ops.Table(0, row), leader)
            least = g.add(ops.Extreme(largest=False), *ways)
            g.at_decisions(lag, lambda least=least: least)  # type: ignore[misc]
        return with_parts(g, self.name, totals)
