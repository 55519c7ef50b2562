"""What a model's stored examples are, and what the model is without them."""

from dataclasses import replace

from lnn_hw.model.network import Model
from lnn_hw.model.splice import needed, read_by
from lnn_hw.model.units import examples
from lnn_hw.model.units.basic import Choice, Sum, Unit
from lnn_hw.model.units.examples import Margin, Nearest
from lnn_hw.rules.fields import Field


def example_rows(model: Model) -> list[int]:
    """The training row of each example, by its number. Rows count from 1."""
    return [row for unit in model.units if isinstance(unit, Nearest) for row in unit.rows]


def advised(model: Model) -> Field | None:
    """The output on which the examples give their opinion."""
    return flagged(model) if example_rows(model) else None


def flagged(model: Model) -> Field | None:
    """The output that has a flag for close calls."""
    added = any(isinstance(unit, Margin) for unit in model.units)
    names = {output.name for output in model.outputs if added}
    return next((output for output in model.outputs if examples.flag(output) in names), None)


def without_examples(model: Model) -> Model:
    """The model without its stored examples, and without its flag for close calls."""
    if (output := flagged(model)) is None:
        return model
    ports = examples.number(output), examples.flag(output)
    # A total weighs the network's own score first.
    network_scores = {u.name: next(iter(u.weights), "") for u in model.units if isinstance(u, Sum)}
    units: list[Unit] = [
        replace(unit, scores=tuple(network_scores.get(total, total) for total in unit.scores))
        if isinstance(unit, Choice) and unit.name == output.name
        else unit
        for unit in model.units
    ]
    outputs = tuple(field for field in model.outputs if field.name not in ports)
    others = {unit.name for unit in units} - read_by(model.units, ports)
    remaining = needed(
        units,
        others | {field.name for field in outputs} | {model.due, model.send_when, model.urgent},
    )
    return replace(model, outputs=outputs, units=tuple(remaining))
