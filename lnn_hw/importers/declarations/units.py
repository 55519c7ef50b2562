"""Refuses a model that was fitted in other units than the rules declare.

A model gets its inputs, and gives its numbers, in their declared units. Its own names for its
columns may state others, and so may the table that it was probably fitted on.
"""

from collections.abc import Sequence

from lnn_hw.data.columns import Wanted, conversion, split_unit
from lnn_hw.data.sources import Table
from lnn_hw.errors import LnnError
from lnn_hw.importers.declarations.feed import ExampleFeed
from lnn_hw.importers.declarations.matching import has_names
from lnn_hw.importers.declarations.table import titles_and_units
from lnn_hw.importers.source import SourceModel
from lnn_hw.rules.fields import Field
from lnn_hw.rules.source import shown


def check_units(
    source: SourceModel, feed: ExampleFeed, data: Table, reads: Sequence[str] | None
) -> None:
    """Refuses a model whose units differ from the declared ones, or may do so.

    A name in `reads` may state the model's unit, as in `a [V]`.
    """
    if feed.hybrid:
        return
    theory, count = feed.theory, len(feed.readings)
    converted = _converted_columns(data, feed)
    names = list(source.names or ()) if has_names(source, theory) else []
    asked = [reads] if isinstance(reads, str) else list(reads or ())
    names, asked = (titles if len(titles) == count else [""] * count for titles in (names, asked))
    inputs = {field.name: field for field in theory.inputs}
    for reading, name, read in zip(feed.readings, names, asked, strict=True):
        if not (field := inputs.get(reading.title)):
            continue
        stating = [title for title in (name, read) if split_unit(title)[1]]
        for title in stating:
            if conversion(f"The {source.title}", field, unit := split_unit(title)[1]):
                raise LnnError(
                    f"The {source.title} reads {shown(title)}, and the rules declare "
                    f"'{field.name}' in {field.unit}. Declare it in {unit}. Tables and sensors "
                    "that state another unit are converted to it."
                )
        if field in converted and not stating:
            title, unit = converted[field]
            # A model that has another name for the column was fitted on another table.
            if name in ("", title):
                raise LnnError(
                    f"{_doubt(source, field, unit)} give `reads` with that unit, as in "
                    f"'{field.name} [{field.unit}]'."
                )
    for field in theory.outputs:
        if field in converted and not field.ahead:
            raise LnnError(f"{_doubt(source, field, converted[field][1])} convert that column.")


def _converted_columns(data: Table, feed: ExampleFeed) -> dict[Field, tuple[str, str]]:
    """The title and the unit of each column that is converted as the table is read."""
    fields = (*feed.theory.inputs, *feed.theory.outputs)
    header, stated = titles_and_units(data, feed.theory)
    matched = zip(fields, Wanted("", fields).matches(header), strict=True)
    return {
        field: (header[k], stated[k])
        for field, places in matched
        for k in places
        if conversion("the data", field, stated[k])
    }


def _doubt(source: SourceModel, field: Field, unit: str) -> str:
    return (
        f"The table has '{field.name}' in {unit}, the rules declare {field.unit}, and the "
        f"{source.title} does not say in which it was fitted. If in {unit}, declare '{field.name}' "
        f"in {unit}. If in {field.unit},"
    )
