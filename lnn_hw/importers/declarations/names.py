"""Matches a model's names for its columns and its results to what the rules declare.

The model's names are treated as the header of a table, so they match just as `predict` matches one.
"""

import re
from collections.abc import Sequence

from lnn_hw.data.columns import Wanted
from lnn_hw.errors import LnnError
from lnn_hw.rules.fields import Field
from lnn_hw.rules.source import listing, shown, suggestion

# What XGBoost and LightGBM put before a column's number, where they were given no names.
PLACEHOLDERS = ("", "f", "Column_")


def matches(names: Sequence[str], fields: Sequence[Field]) -> list[list[Field]]:
    """For each of a model's names, the fields that would read a column of that name."""
    # LightGBM stores a space as an underscore, and ONNX converters do so with all punctuation.
    columns = {field.column for field in fields}
    originals = {
        re.sub(pattern, "_", column): column
        for pattern in (r"\W", " ")
        for column in sorted(columns)
    }
    header = [name if name in columns else originals.get(name, name) for name in names]
    matched: list[list[Field]] = [[] for _ in names]
    for field, places in zip(fields, Wanted("", tuple(fields)).matches(header), strict=True):
        for place in places:
            matched[place].append(field)
    return matched


def are_placeholders(names: Sequence[str], fields: Sequence[Field]) -> bool:
    """Whether a library made these names up, so that the model has none."""
    numbered = ([f"{stem}{k}" for k in range(len(names))] for stem in PLACEHOLDERS)
    return list(names) in numbered and not all(matches(names, fields))


def columns_by_name(title: str, names: Sequence[str], fields: Sequence[Field]) -> list[str]:
    """The declared name of each of a model's columns. Each must match a field of its own."""
    matched, remedy = matches(names, fields), "name what the model reads with `reads`."
    owners: dict[str, str] = {}
    for name, candidates in zip(names, matched, strict=True):
        if not candidates:
            advice = suggestion(
                name,
                (field.column for field in fields),
                f'Declare it, write NAME from "Column" for the input that it is, or {remedy}',
            )
            raise LnnError(
                f"The {title} reads {shown(name)}, and the rules declare no input or quantity of "
                f"that name. {advice}"
            )
        if len(candidates) > 1:
            raise LnnError(
                f"The {title} reads {shown(name)}, which could be any of "
                f"{listing(field.name for field in candidates)}. Rename one, or {remedy}"
            )
        if (declared := candidates[0].name) in owners:
            raise LnnError(
                f"The {title} reads {shown(owners[declared])} and {shown(name)}, which both match "
                f"'{declared}'. Declare an input for each, or {remedy}"
            )
        owners[declared] = name
    return list(owners)


def check_order(
    title: str, names: Sequence[str], reads: Sequence[str], fields: Sequence[Field]
) -> None:
    """Refuses `reads` that put an input in the place of another of the model's columns."""
    for place, (read, candidates) in enumerate(zip(reads, matches(names, fields), strict=True)):
        declared = {field.name for field in candidates}
        if read not in declared and declared.intersection(reads):
            raise LnnError(
                f"Column {place + 1} of the {title} is {shown(names[place])}, and `reads` puts "
                f"'{read}' there. Its columns are {listing(names)}. Drop `reads`, or follow them."
            )


def outputs_by_name(title: str, names: Sequence[str], outputs: Sequence[Field]) -> list[Field]:
    """Returns the outputs in the order of a model's results.

    Results that match no output by name get the remaining outputs, in declared order.
    """
    if len(names) != len(outputs):
        return list(outputs)
    matched = matches(names, outputs)
    named = [field for candidates in matched for field in candidates]
    if len(set(named)) < len(named) or max(map(len, matched)) > 1:
        raise LnnError(
            f"The {title} calls its results {listing(names)}, which do not match one output each. "
            "Give each output the name of its result."
        )
    others = (output for output in outputs if output not in named)
    return [candidates[0] if candidates else next(others) for candidates in matched]
