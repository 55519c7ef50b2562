"""Finds the rules that a model was compiled from, so that their names are those of its units."""

from contextlib import suppress
from dataclasses import replace

from lnn_hw.errors import LnnError
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.network import Model
from lnn_hw.model.units.basic import Choice, Unit
from lnn_hw.model.units.fuzzy import Number
from lnn_hw.rules.parser import theory_of
from lnn_hw.rules.theory import Theory


def origin_of(model: Model) -> Theory:
    """The learned rules or the written ones, whichever give more of the model's own units.

    A condition is named after its line, as in `rule 2`, and the learned rules may list the lines
    in another order. A trained model has their names, and any other those of the written rules.
    """
    learned = theory_of(model)
    if model.written and model.learned not in ("", model.written):
        # Rules that left something to training may not compile alone.
        with suppress(LnnError):
            written = theory_of(model, written=True)
            shared = _shared_units(written, model) if written.conclusions else 0
            if shared and shared > _shared_units(learned, model):
                return written
    return learned


def _shared_units(theory: Theory, model: Model) -> int:
    model_units = {unit.name: _without_head(unit) for unit in model.units}
    return sum(
        model_units.get(unit.name) == _without_head(unit) for unit in compile_rules(theory).units
    )


def _without_head(unit: Unit) -> Unit:
    """An output's unit without what a network replaces, which leaves its interlocks."""
    if isinstance(unit, Choice):
        return replace(unit, scores=())
    return replace(unit, source="") if isinstance(unit, Number) else unit
