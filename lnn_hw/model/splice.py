"""Joins lists of units that were compiled apart."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Literal, get_origin

from lnn_hw.model.network import Model
from lnn_hw.model.units.basic import Choice, Unit
from lnn_hw.model.units.events import Restart
from lnn_hw.rules.fields import Field
from lnn_hw.rules.structure import unused


@dataclass(frozen=True)
class Head:
    """The units that compute, from the inputs, the `scores` of labels or the code of a number."""

    units: tuple[Unit, ...]
    scores: tuple[str, ...]


def with_head(model: Model, output: str, head: Head) -> Model:
    """The model in which a head decides an output. Its interlocks and `first` rules still apply."""
    place = next(k for k, unit in enumerate(model.units) if unit.name == output)
    before, (last, *after) = model.units[:place], model.units[place:]
    taken = {f.name for f in (*model.inputs, *model.outputs)} | {u.name for u in model.units}
    added, names = _new_units(before, needed(head.units, head.scores), taken)
    scores = tuple(names.get(name, name) for name in head.scores)
    changes: dict[str, Any] = (
        {"scores": scores} if isinstance(last, Choice) else {"source": scores[0]}
    )
    return replace(model, units=(*before, *added, replace(last, **changes), *after))


def chained(inputs: Sequence[Field], heads: Sequence[Head]) -> tuple[list[Unit], list[str]]:
    """The units of several heads, with none twice, and the names that their scores now have."""
    units, scores, taken = list[Unit](), list[str](), {field.name for field in inputs}
    for head in heads:
        added, names = _new_units(units, needed(head.units, head.scores), taken)
        units, scores = units + added, scores + [names.get(name, name) for name in head.scores]
    return units, scores


def apart(units: Sequence[Unit], taken: Collection[str], keep: Collection[str] = ()) -> list[Unit]:
    """The units, renamed so that none has a `taken` name. Those in `keep` stay as they are."""
    used, names = {*taken, *(unit.name for unit in units)}, {}
    for unit in units:
        if unit.name in taken and unit.name not in keep:
            names[unit.name] = unused(unit.name, used)
            used.add(names[unit.name])
    return [_with_names_mapped(unit, lambda name: names.get(name, name)) for unit in units]


def needed(units: Sequence[Unit], names: Collection[str]) -> list[Unit]:
    """The named units and those that they read."""
    wanted = read_by(units, names)
    return [unit for unit in units if unit.name in wanted]


def read_by(units: Sequence[Unit], names: Collection[str]) -> set[str]:
    """The given names, and those of all the units and inputs that they depend on."""
    # No unit names the one that ends clips, but any with a window over its recording obeys it.
    wanted = {*names, *(unit.name for unit in units if isinstance(unit, Restart))}
    for unit in reversed(units):
        if unit.name in wanted:
            _with_names_mapped(unit, wanted.add)
    return wanted


def _new_units(
    known: Sequence[Unit], more: Sequence[Unit], taken: set[str]
) -> tuple[list[Unit], dict[str, str]]:
    """The units of `more` that compute something new, and the new name of each unit of `more`."""

    def meaning(unit: Any) -> str:
        return repr(replace(unit, name=""))

    by_meaning, names, added = {meaning(u): u.name for u in reversed(known)}, dict[str, str](), []
    # Two known units may be equal, so what reads the later one is known under the earlier too.
    first_equal = {unit.name: by_meaning[meaning(unit)] for unit in known}
    for unit in known:
        key = meaning(_with_names_mapped(unit, lambda name: first_equal.get(name, name)))
        first_equal[unit.name] = by_meaning.setdefault(key, unit.name)
    for unit in more:
        renamed = _with_names_mapped(unit, lambda name: names.get(name, name))
        if meaning(renamed) not in by_meaning:
            added.append(renamed := replace(renamed, name=unused(unit.name, taken)))
            taken.add(by_meaning.setdefault(meaning(renamed), renamed.name))
        names[unit.name] = by_meaning[meaning(renamed)]
    return added, names


def _with_names_mapped(part: Any, change: Callable[[str], Any]) -> Any:
    """A unit with a function applied to its name and to each name that it reads."""
    if isinstance(part, str):
        return change(part)
    if isinstance(part, dict):
        weights: dict[str, int] = {}
        for name, weight in part.items():
            weights[change(name)] = weights.get(change(name), 0) + weight
        return weights
    if isinstance(part, tuple):
        return tuple(_with_names_mapped(item, change) for item in part)
    if is_dataclass(part) and not isinstance(part, type):
        field_names = (
            field.name for field in fields(part) if get_origin(field.type) is not Literal
        )
        return replace(
            part, **{name: _with_names_mapped(getattr(part, name), change) for name in field_names}
        )
    return part
