"""Membership functions whose parameters can be trained."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from lnn_hw.rules.elements import ShapeMembership
from lnn_hw.rules.shapes import Shape, smooth
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.theory import Theory

# Gives a parameter's value: from its key, its written value, its natural step, and whether it is a
# size, which grows by factors. A step of zero holds it still.
Knob = Callable[[Hashable, Fraction, float, bool], Any]


class Knobs(torch.nn.Module):
    """The trainable numbers of some shapes or rules, as distances from their written values.

    The distances are in natural steps. The numbers are those that `build` asks its knob for. A
    `batch` makes independent copies.
    """

    def __init__(self, build: Callable[[Knob], object], batch: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.keys: dict[Hashable, int] = {}

        def enrol(key: Hashable, written: Fraction, step: float, size: bool) -> Fraction:
            if step:
                self.keys.setdefault(key, len(self.keys))
            return written

        build(enrol)
        self.moves = torch.nn.Parameter(torch.zeros(*batch, 1, len(self.keys)))

    def tensors(self) -> Knob:
        """The knob that gives each number as a tensor with a gradient."""
        moves, still = self.moves.unbind(-1), self.moves.sum(-1) * 0

        def knob(key: Hashable, written: Fraction, step: float, size: bool) -> Tensor:
            move = moves[self.keys[key]].double() * step if step else still.double()
            return float(written) * move.exp() if size else float(written) + move

        return knob

    def decimals(self, copy: tuple[int, ...]) -> Knob:
        """The knob that gives one copy's numbers as short decimals."""

        def knob(key: Hashable, written: Fraction, step: float, size: bool) -> Fraction:
            move = self.moves[copy][0, self.keys[key]].item() * step if step else 0.0
            value = float(written) * math.exp(move) if size else float(written) + move
            within = abs(value) / 300 if size else step / 300
            return (
                written if abs(value - written) <= within or not step else shortest(value, within)
            )

        return knob


def shape_values(
    shape: Shape, owner: Hashable, span: Sequence, fixed: bool, knob: Knob
) -> list[Any]:
    """The parameters of a smooth shape, or the places of a straight one's corners.

    Corners that the shapes of one `owner` share move together, so that no gap opens between them.
    Those on a vertical edge, or not inside `span`, stay.
    """
    if corners := [x for x, _ in shape.corners()]:
        step, counts = float(span[1] - span[0]) / 12, Counter(corners)
        free = [not fixed and counts[x] == 1 and span[0] < x < span[1] for x in corners]
        return [
            knob((owner, x), x, step if moves else 0.0, False)
            for x, moves in zip(corners, free, strict=True)
        ]
    values = []
    for k, (x, width) in enumerate(zip(shape.values, shape.scales(), strict=True)):
        step = 0.4 if width is None else width / 2
        values.append(knob((owner, shape, k), x, 0.0 if fixed else step, width is None))
    return values


def membership(shape: Shape, values: list[Tensor], x: Tensor) -> Tensor:
    """The truth of `x` in a shape that has the given `shape_values`."""
    if not (corners := shape.corners()):
        return smooth(torch, shape.kind, x, values)
    truth = float(corners[0][1]) + 0 * (x + values[0])
    places = pairwise(accumulate(values, torch.maximum))
    for (a, b), ((left, before), (right, after)) in zip(places, pairwise(corners), strict=True):
        if left == right:
            truth = truth + float(after - before) * (x >= a if after > before else x > a)
        elif before != after:
            truth = truth + float(after - before) * ((x - a) / (b - a + 1e-12)).clamp(0, 1)
    return truth.clamp(0, 1)


def reshaped(shape: Shape, values: list[Fraction]) -> Shape:
    """The shape that has the given `shape_values`."""
    if shape.corners():
        values = list(accumulate(values, max))
    if shape.kind == "points":
        values = [v for pair in zip(values, shape.values[1::2], strict=True) for v in pair]
    return replace(shape, values=tuple(values))


def with_distinct_terms(theory: Theory) -> Theory:
    """Drops the name of a term whose uses were tuned apart."""
    members = {
        k: signal for k, signal in theory.signals.items() if isinstance(signal, ShapeMembership)
    }
    versions = defaultdict(set)
    for value in (*(m.shape for m in members.values()), *(r.value for r in theory.estimates)):
        if isinstance(value, Shape):
            versions[value.name].add(value)

    def unnamed_if_split(value: Any) -> Any:
        split = isinstance(value, Shape) and len(versions[value.name]) > 1
        return replace(value, name="") if split else value

    return replace(
        theory,
        signals={
            **theory.signals,
            **{k: replace(m, shape=unnamed_if_split(m.shape)) for k, m in members.items()},
        },
        estimates=tuple(
            replace(rule, value=unnamed_if_split(rule.value)) for rule in theory.estimates
        ),
    )
