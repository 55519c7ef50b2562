"""Adds lines to a theory, under names that the user has not taken."""

from dataclasses import replace
from fractions import Fraction

from lnn_hw.learn.frontend.proposals import numbered
from lnn_hw.rules.elements import AnySignal, Concept, Feature, Gate, Literal, Quantity
from lnn_hw.rules.structure import names_in
from lnn_hw.rules.theory import Theory


class RuleWriter:
    """Adds definitions to a theory. Its `theory` has all that were added so far."""

    def __init__(self, theory: Theory) -> None:
        self.theory, self._taken = theory, names_in(theory) | theory.reserved()

    def quantity(self, stem: str, quantity: Quantity) -> str:
        name = self._name(stem)
        self.theory = replace(self.theory, quantities={**self.theory.quantities, name: quantity})
        return name

    def signal(self, stem: str, signal: AnySignal, named: bool = True) -> Literal:
        name, signal = self._name(stem), replace(signal, named=named)
        self.theory = replace(self.theory, signals={**self.theory.signals, name: signal})
        return Literal(name)

    def part(self, signal: AnySignal) -> Literal:
        """A signal with no line of its own, which is printed where it is read."""
        return self.signal(f"trigger part {len(self._taken)}", signal, named=False)

    def after(self, condition: Literal, samples: int) -> Gate:
        """The gate for `since(condition) == samples`."""
        since, count = Feature("since", condition), Fraction(samples)
        ends = Concept(since, ">=", count), Concept(since, "<=", count)
        return Gate("and", tuple(map(self.part, ends)))

    def _name(self, stem: str) -> str:
        name = numbered(stem, self._taken)
        self._taken.add(name)
        return name
