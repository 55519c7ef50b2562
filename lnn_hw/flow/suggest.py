"""`suggest`: the rows that are most worth labelling next."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.reader import Table, rows_for
from lnn_hw.data.rows import Rows
from lnn_hw.data.sources import is_folder
from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import File, Folder
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.active_learning import doubts, event_doubts, ranked, shortlist
from lnn_hw.learn.options import check_seed
from lnn_hw.model.network import Model
from lnn_hw.model.stored import without_examples

if TYPE_CHECKING:
    from pandas import DataFrame

# Long recordings are searched for events only in excerpts, of about this many readings in all.
MOST_READINGS = 4_000_000


def suggest(directory: File, data: Table, *, count: int = 20, seed: int = 0) -> "DataFrame":
    """Picks the unlabelled rows that are most worth labelling next.

    Args:
        directory: The model's folder.
        data: The rows or recordings to pick from. They need no labels.
        count: The number of rows to pick.
        seed: The random seed. The same seed gives the same rows.

    Returns:
        A data frame with the most useful row first. It has the number of each `row`, counted from
        1, and the model's `doubt` about it. For a folder, rows are counted within their
        `recording`. An event is given by the row on which it happened, and not by the row of its
        result.
    """
    from pandas import DataFrame

    if count < 1:
        raise LnnError(f"The count is {count}. Ask for at least one row.")
    check_seed(seed)
    model, rng = without_examples(Folder(directory).model), np.random.default_rng(seed)
    rows = rows_for(model, data, labelled=False)
    if model.event_delay is None:
        chosen, doubt = _ranked_rows(model, rows, count, rng)
    else:
        chosen, doubt = _ranked_events(model, rows, rng)
    chosen, doubt = chosen[:count], doubt[:count]
    table = DataFrame({"row": chosen + 1, "doubt": doubt.round(3)})
    if is_folder(data):
        recordings = rows.recordings()[chosen]
        table["row"] -= rows.bounds()[recordings]
        table["recording"] = [rows.names[k] for k in recordings]
    return table


def _ranked_events(model: Model, rows: Rows, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Returns the row number of each event, the most useful first, and the doubt about each."""
    numbers, first = rows.excerpt_index(MOST_READINGS // len(model.inputs))
    rows = rows.in_pieces(numbers, first)
    if not len(decisions(model.graph, rows.codes, rows.first)[0]):
        raise LnnError("The model finds no event in these rows. Bring recordings that have some.")
    due, doubt, boundary = event_doubts(model, rows, rng)
    order = ranked(doubt, boundary, rng)
    events = due - np.clip(model.event_delay or 0, 0, rows.ages()[due])
    return numbers[events[order]], doubt[order]


def _ranked_rows(
    model: Model, rows: Rows, count: int, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Returns the numbers of rows that have a result, the most useful first, and their doubts.

    It need not rank all the rows, but it ranks enough of them to pick `count`.
    """
    numbers = np.arange(len(rows))
    if not model.graph.stateful:
        numbers = shortlist(model, rows, count, rng)
        rows = rows.take(numbers)
    doubt, boundary = doubts(model, rows, rng)
    order = ranked(doubt, boundary, rng)
    order = order[np.isin(order, decisions(model.graph, rows.codes, rows.first)[0])]
    if not model.graph.stateful:
        # The same readings again would teach nothing new.
        order = order[np.sort(np.unique(rows.codes[order], axis=0, return_index=True)[1])]
    return numbers[order], doubt[order]
