"""The tests that a learner may add to a theory: thresholds on its numbers, and labels of inputs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal as OneOf

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.model.compiler.linear import Scaled
from lnn_hw.nn.signals import read_quantities
from lnn_hw.rules.elements import Concept, Is, Quantity
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.structure import names_in, unused
from lnn_hw.rules.theory import Theory


@dataclass(frozen=True)
class Axis:
    """A number that concepts can be placed on. A cut lies just above one of its codes.

    It `snaps` if the compiler rounds a threshold to a code, as it does a reading.
    """

    quantity: Quantity
    scale: Scaled
    deviation: float
    snaps: bool = False

    def cut(self, concept: Concept) -> int:
        """The highest code on the lower side of a concept's threshold."""
        code = (concept.threshold - self.scale.offset) / self.scale.step
        code = Fraction(round(code)) if self.snaps else code
        cut = math.floor(code) if concept.op in (">", "<=") else math.ceil(code) - 1
        return min(max(cut, -(1 << 60)), 1 << 60)

    def threshold(self, op: str, span: tuple[int, int]) -> Fraction:
        """The shortest decimal for the roundest cut of a span, which takes the fewest cells."""
        low, high = span
        spare = (low ^ (high + 1)).bit_length() - 1 if low * (high + 1) >= 0 else 62
        cut = min(max((high + 1 >> spare << spare) - 1, low), high)
        # It must part the codes there, whichever way it is rounded.
        middle = cut + Fraction(49 if op in (">", "<=") else 151, 200)
        return shortest(self.scale.offset + middle * self.scale.step, self.scale.step * 49 / 200)

    def concept(self, op: OneOf[">", "<"], span: tuple[int, int]) -> Concept:
        """A crisp concept with its threshold in a span. Its spread lets later training move it."""
        spread = Fraction(max(self.deviation / 4, 1)) * self.scale.step
        return Concept(self.quantity, op, self.threshold(op, span), shortest(spread, spread / 3), 1)


def axes_of(
    theory: Theory, rows: Rows, more: Iterable[Quantity] = ()
) -> tuple[list[Axis], NDArray[np.int64]]:
    """Every numeric input that can vary, named quantity and any `more`, with their codes."""
    numbers = [field for field in theory.inputs if field.kind == "number" and field.top]
    quantities = list(dict.fromkeys([*(f.name for f in numbers), *theory.quantities, *more]))
    codes, scales = read_quantities(theory, quantities, rows)
    snapping = {field.name for field in numbers if field.grid == "default"}
    columns = zip(quantities, scales, codes.std(0).tolist(), strict=True)
    return [Axis(q, scale, size, scale.name in snapping) for q, scale, size in columns], codes


def label_tests(theory: Theory) -> dict[str, Is]:
    """The tests `input is label` that the theory does not have yet, by a free name."""
    present = {(s.input, s.label) for s in theory.signals.values() if isinstance(s, Is)}
    pairs = ((f.name, label) for f in theory.inputs if f.kind == "labels" for label in f.labels)
    taken = names_in(theory)
    return {unused(f"{k} is {y}", taken): Is(k, y) for k, y in pairs if (k, y) not in present}
