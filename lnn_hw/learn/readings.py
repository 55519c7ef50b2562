"""What a learner of rules may read, as integer features, and the cuts that it may place on them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.hdl.prices import node_cells
from lnn_hw.learn.concepts import Axis, axes_of, label_tests
from lnn_hw.learn.cost import gate_cells
from lnn_hw.learn.drafts import TheoryDraft, with_bits
from lnn_hw.model.compiler.knowledge import compile_knowledge
from lnn_hw.nn.signals import code_ranges, read_quantities, read_truths
from lnn_hw.rules.elements import Concept, Literal
from lnn_hw.rules.theory import Theory

MAX_CUTS = 255


@dataclass(frozen=True)
class FeatureReadings:
    """The features of a theory: its `axes`, counted from their `lows`, and then its crisp `tests`.

    Attributes:
        base: The theory that learned lines are added to. A label's beliefs have become conditions
            to read, while a number's stay, to be corrected.
        whole: The same with a test for every label of an input.
        tops: Each feature's highest code.
    """

    base: Theory
    whole: Theory
    axes: list[Axis]
    lows: list[int]
    tests: list[str]
    tops: list[int]

    @classmethod
    def of(cls, theory: Theory, rows: Rows) -> "FeatureReadings":
        """The features of a theory with one output."""
        rules = tuple(rule for rule in theory.rules if rule.always or rule.first or rule.fixed)
        base = replace(theory, rules=rules)
        if theory.outputs[0].labels:
            base = replace(with_bits(base, 1), points=())
        whole = replace(base, signals={**base.signals, **label_tests(base)})
        truths = compile_knowledge(whole).tracer.truths
        bits = [field.name for field in base.inputs if field.kind == "bit"]
        tests = [name for name in (*bits, *whole.signals) if truths[name].bits == 1]
        axes, _ = axes_of(base, rows)
        ranges = code_ranges(base, [axis.quantity for axis in axes])
        tops = [high - low for low, high in ranges] + [1] * len(tests)
        return cls(base, whole, axes, [low for low, _ in ranges], tests, tops)

    def codes(self, rows: Rows) -> NDArray[np.int64]:
        """By feature, the code of each row."""
        numbers, _ = read_quantities(self.whole, [axis.quantity for axis in self.axes], rows)
        numbers -= np.array(self.lows, int)
        kind = np.int32 if np.abs(numbers).max(initial=0) < 1 << 29 else np.int64
        truths = read_truths(self.whole, self.tests, rows).astype(int)
        return np.c_[numbers, truths].T.astype(kind, "C")

    def cells(self, paid: Collection[str]) -> list[float]:
        """About how many cells each feature takes, beside those for the names that are `paid`."""
        knowledge = compile_knowledge(self.whole)
        sources = {name: scale.name for name, scale in knowledge.quantities.items()}
        tracer, inputs = knowledge.tracer, [field.name for field in self.base.inputs]

        def nodes(names: Iterable[object]) -> list[int]:
            traced = (sources.get(name, name) for name in map(str, names))
            return [tracer.names[name] for name in traced if name in tracer.names]

        roots = nodes([*(axis.quantity for axis in self.axes), *self.tests])
        graph = tracer.finish([*roots, *nodes([*inputs, *paid])])
        shared = set(graph.cone(graph.outputs[len(roots) :]))
        cones = (set(graph.cone([root])) - shared for root in graph.outputs[: len(roots)])
        return [sum(node_cells(graph, place) for place in cone) for cone in cones]

    def draft(self) -> TheoryDraft:
        return TheoryDraft(self.base, self.whole.signals)

    def literal(self, draft: TheoryDraft, feature: int, code: int, below: bool) -> Literal:
        """The test that a feature has reached a code, or with `below`, that it has not."""
        if feature >= len(self.axes):
            return Literal(self.tests[feature - len(self.axes)], below)
        axis, last_below = self.axes[feature], self.lows[feature] + code - 1
        at = axis.threshold(">=", (last_below, last_below))
        return draft.add(Concept(axis.quantity, "<" if below else ">=", at, Fraction(0)))


@dataclass(frozen=True)
class Cuts:
    """The places at which tests may split the features.

    By feature, the `codes` at which a test may first hold, and the `cells` of each such test.
    """

    codes: list[NDArray[np.int64]]
    cells: NDArray[np.float64]

    @classmethod
    def of(cls, codes: NDArray, tops: list[int], weights: NDArray) -> "Cuts":
        """The cuts between the codes of the rows that have a weight."""
        cuts = [_roundest(column[weights > 0], weights[weights > 0]) for column in codes]
        cells = np.full((len(codes), MAX_CUTS), np.inf)
        for k, feature_cuts in enumerate(cuts):
            significant_bits = tops[k].bit_length() - np.log2(feature_cuts & -feature_cuts)
            cells[k, : len(feature_cuts)] = gate_cells(significant_bits)
        return cls(cuts, cells)

    def bins(self, codes: NDArray) -> NDArray[np.uint8]:
        """By feature, how many cuts each row has reached."""
        bins = [np.searchsorted(*pair, "right") for pair in zip(self.codes, codes, strict=True)]
        return np.array(bins, np.uint8).reshape(codes.shape)


def _roundest(codes: NDArray, weights: NDArray) -> NDArray[np.int64]:
    """Between each two quantiles, the roundest code, which is the cheapest to compare with."""
    ends, places = np.unique(codes, return_inverse=True)
    if len(ends) > MAX_CUTS + 1:
        shares = np.bincount(places, weights).cumsum()
        quantiles = np.searchsorted(shares, np.linspace(0, shares[-1], MAX_CUTS + 1))
        ends = ends[np.unique(quantiles.clip(max=len(ends) - 1))]
        low, high = ends[:-1], ends[1:]
    else:
        # No row tells where in a gap the cut belongs, so it keeps away from both sides.
        margin = np.diff(ends) // 4
        low, high = ends[:-1] + margin, ends[1:] - margin
    differing = np.floor(np.log2(low ^ high)).astype(np.int64)
    return high >> differing << differing
