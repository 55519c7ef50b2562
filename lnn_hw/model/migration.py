"""Rewrites the units of a `model.json` of format 1 or 2 as today's, which compute the same."""

from typing import Any

SavedUnit = dict[str, Any]


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """A copy of a file's content with today's units. Damaged parts are left to the validation."""
    if not isinstance(units := content.get("units"), list):
        return content
    return content | {"units": [_unit(unit) if isinstance(unit, dict) else unit for unit in units]}


def _unit(unit: SavedUnit) -> SavedUnit:
    match unit:
        case {"kind": "neuron", "first": first, "table": table, **rest}:
            return _neuron(rest, {"first": first, "spacing": 0, "values": table})
        case {"kind": "activation", "function": knots, **rest}:
            return _neuron(rest, knots)
        case {"kind": "clipped", "least": least, "most": most, **rest}:
            return _neuron(rest, {"least": least, "most": most})
        case {"kind": "strided", **rest}:
            period = rest.pop("when", None) or 1
            return rest | {"kind": "recent", "period": period}
    return unit


def _neuron(weighted_sum: SavedUnit, activation: object) -> SavedUnit:
    return weighted_sum | {"kind": "neuron", "activation": activation}
