"""Joins lists of units that were compiled apart."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from lnn_hw.model.units import Unit
from lnn_hw.rules.structure import unused

_NOT_NAMES = ("kind", "op", "implication", "aggregation")


def apart(units: Sequence[Unit], taken: Collection[str], keep: Collection[str] = ()) -> list[Unit]:
    """The units, renamed so that none has a `taken` name. Those in `keep` stay as they are."""
    used, names = {*taken, *(unit.name for unit in units)}, {}
    for unit in units:
        if unit.name in taken and unit.name not in keep:
            name = unused(unit.name, used)
            used.add(name)
            names[unit.name] = name
    return [_mapped(unit, lambda name: names.get(name, name)) for unit in units]


def needed(units: Sequence[Unit], names: Collection[str]) -> list[Unit]:
    """The named units and those that they read."""
    wanted = set(names)
    for unit in reversed(units):
        if unit.name in wanted:
            _mapped(unit, wanted.add)
    return [unit for unit in units if unit.name in wanted]


def _mapped(part: Any, change: Callable[[str], Any]) -> Any:
    """A unit with a function applied to its name and to each name that it reads."""
    if isinstance(part, str):
        return change(part)
    if isinstance(part, dict):
        return {change(name): weight for name, weight in part.items()}
    if isinstance(part, tuple):
        return tuple(_mapped(item, change) for item in part)
    if is_dataclass(part) and not isinstance(part, type):
        own = (field.name for field in fields(part) if field.name not in _NOT_NAMES)
        return replace(part, **{name: _mapped(getattr(part, name), change) for name in own})
    return part
