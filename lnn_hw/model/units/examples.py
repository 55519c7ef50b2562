"""The units of a second opinion from stored examples."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field as Check

from lnn_hw.graph import ops
from lnn_hw.graph.ops import Range
from lnn_hw.model.tracer import Names, Tracer
from lnn_hw.model.units.basic import Between
from lnn_hw.rules.fields import Field

MAX_EXAMPLES = 4096

Example = tuple[Annotated[int, Check(ge=0, lt=1 << 16)], ...]
Number = Annotated[int, Check(ge=0, lt=MAX_EXAMPLES)]


def number(output: Field) -> str:
    """The name of the output that holds the nearest example's number."""
    return f"{output.name}_example"


def flag(output: Field) -> str:
    return f"{output.name}_unsure"


@dataclass(frozen=True)
class Nearest:
    """The closest of one label's examples, as `distance << number_bits | number`.

    They are numbered from `first`, and `rows` tells which training row each one is, from 1.
    """

    name: str
    features: Names
    examples: Annotated[tuple[Example, ...], Check(min_length=1, max_length=MAX_EXAMPLES)]
    rows: tuple[int, ...]
    first: Number
    number_bits: Annotated[int, Check(ge=1, le=MAX_EXAMPLES.bit_length())]
    kind: Literal["nearest"] = "nearest"

    def forward(self, g: Tracer) -> int:
        features = [g.names[name] for name in self.features]
        fits = self.first + len(self.examples) <= 1 << self.number_bits
        if (
            not fits
            or len(self.rows) != len(self.examples)
            or min(g.range(x).lo for x in features) < 0
        ):
            raise ValueError(f"the examples of {self.name!r} make no sense")
        return g.add(ops.NearestExample(self.examples, self.first, self.number_bits), *features)


@dataclass(frozen=True)
class LowBits:
    """The lowest `bits` of a signal."""

    name: str
    source: str
    bits: Annotated[int, Check(ge=1, le=32)]
    kind: Literal["low bits"] = "low bits"

    def forward(self, g: Tracer) -> int:
        x = g.names[self.source]
        rest = ops.Dot((1, -(1 << self.bits))), x, g.add(ops.Shift(self.bits), x)
        return g.add(*rest, within=Range(0, (1 << self.bits) - 1))


@dataclass(frozen=True)
class Margin:
    """The lead of the highest score, or else of the one that is `chosen`, over the others."""

    name: str
    scores: Annotated[tuple[str, ...], Check(min_length=2)]
    chosen: str = ""
    kind: Literal["margin"] = "margin"

    def forward(self, g: Tracer) -> int:
        best, *others = (g.names[name] for name in self.scores)
        if self.chosen:
            return self._of_chosen(g, [best, *others])
        beaten = []
        for score in others:
            best, loser = (g.extreme([best, score], largest) for largest in (True, False))
            beaten.append(loser)
        lead = ops.Dot((1, -1)), best, g.extreme(beaten, largest=True)
        return g.add(*lead, within=Range(0, 1 << 62))

    def _of_chosen(self, g: Tracer, scores: list[int]) -> int:
        worst, chosen_scores, others = g.const(min(g.range(score).lo for score in scores)), [], []
        for code, score in enumerate(scores):
            test = Between("", self.chosen, code, code).forward(g).node
            chosen_scores.append(g.add(ops.Select(), test, score, worst))
            others.append(g.add(ops.Select(), test, worst, score))
        return g.dot(
            [(g.extreme(chosen_scores, largest=True), 1), (g.extreme(others, largest=True), -1)]
        )
