"""Keeps the meaning of printed rules whose units disagree."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from lnn_hw.errors import LnnError
from lnn_hw.rules.dimensions import JOINS, Dimensions
from lnn_hw.rules.elements import Arithmetic, Feature, Quantity
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import FORMAT, Theory


class Unconverted:
    """A rewriter of quantities, so that reading their text neither converts nor refuses any.

    Training and earlier formats compute on plain numbers. Where units disagree, those get `1 *`.
    """

    def __init__(self, theory: Theory) -> None:
        self.inputs, self.outputs = _by_name(theory.inputs), _by_name(theory.outputs)
        self.outputs |= _by_name([formula.output for formula in theory.formulas])
        self.rate, self.converts = theory.rate, theory.format == FORMAT
        self._dimensions = Dimensions(self)

    def error(self, at: int, message: str) -> LnnError:
        return LnnError(message)

    def define(self, name: str, quantity: Quantity) -> Quantity:
        self._dimensions.define(name, quantity := self.quantity(quantity))
        return quantity

    def quantity(self, quantity: Any) -> Any:
        if not isinstance(quantity, Arithmetic | Feature):
            return quantity
        operands = tuple(map(self.quantity, quantity.operands))
        if quantity.op in JOINS:
            operands = self._unchanged_by(
                operands, lambda values_read: self._dimensions.joined(0, quantity.op, values_read)
            )
        if isinstance(quantity, Arithmetic):
            return replace(quantity, operands=operands)
        return replace(quantity, operand=operands[0], others=operands[1:])

    def compared(self, a: Quantity, b: Quantity, soft: bool) -> tuple[Quantity, ...]:
        sides = self.quantity(a), self.quantity(b)
        return self._unchanged_by(
            sides,
            lambda values_read: self._dimensions.compared(0, values_read[0], values_read[1], soft),
        )

    def assigned(self, value: Quantity, output: str) -> Quantity:
        values, field = (self.quantity(value),), self.outputs[output]
        return self._unchanged_by(
            values, lambda values_read: (self._dimensions.assigned(0, values_read[0], field),)
        )[0]

    def _unchanged_by(self, operands: tuple, read: Callable[[tuple], tuple]) -> tuple:
        """The operands in a form that `read` neither converts nor refuses.

        If it would do either, each operand that has a unit becomes a plain number.
        """
        try:
            if read(operands) == operands:
                return operands
        except LnnError:
            pass
        return tuple(_as_number(x) if self._dimensions.of(x) else x for x in operands)


def _as_number(quantity: Quantity) -> Quantity:
    return Arithmetic("*", (Fraction(1), quantity))


def _by_name(fields: Sequence[Field]) -> dict[str, Field]:
    return {field.name: field for field in fields}
