"""What a model's stored examples are, and what the model is without them."""

from dataclasses import replace

from lnn_hw.model import examples
from lnn_hw.model.examples import Nearest
from lnn_hw.model.network import Model
from lnn_hw.model.units import Choice, Sum, Unit
from lnn_hw.rules.fields import Field


def example_rows(model: Model) -> list[int]:
    """The training row of each example, by its number. Rows count from 1."""
    return [row for unit in model.units if isinstance(unit, Nearest) for row in unit.rows]


def advised(model: Model) -> Field | None:
    """The output on which the examples give their opinion."""
    names = {output.name for output in model.outputs} if example_rows(model) else ()
    return next((output for output in model.outputs if examples.number(output) in names), None)


def without_examples(model: Model) -> Model:
    if (output := advised(model)) is None:
        return model
    added = examples.number(output), examples.flag(output)
    # A total weighs the network's own score first.
    own = {u.name: next(iter(u.weights), "") for u in model.units if isinstance(u, Sum)}
    units: list[Unit] = []
    for unit in model.units:
        if isinstance(unit, Choice) and unit.name == output.name:
            units.append(replace(unit, scores=tuple(own[total] for total in unit.scores)))
        elif unit.name not in added and not unit.name.startswith(examples.part(output, "")):
            units.append(unit)
    outputs = tuple(field for field in model.outputs if field.name not in added)
    return replace(model, outputs=outputs, units=tuple(units))
