"""`explain`: what a model has learned, as a rule file."""

import numpy as np

from lnn_hw.data.reader import Table, rows_for
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import File, Folder
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.sampling import anywhere
from lnn_hw.model.network import Model
from lnn_hw.model.stored import without_examples
from lnn_hw.progress import step

RANDOM_ROWS = 3000


def explain(
    directory: File,
    data: Table = None,
    *,
    dense: bool = False,
    method: str = "best",
    test: Table = None,
) -> str:
    """Describes what a model has learned, as a summary followed by the rules that the chip runs.

    With `dense`, it instead extracts rules that approximate the whole model, including its neural
    network.

    Args:
        directory: The model's folder.
        data: Typical rows, which need no labels. The summary is then measured on these rows, and
            not on the training rows. With `dense`, the rules are fitted to these rows, and not to
            random readings.
        dense: Whether to fit rules to the network's answers. The text says how often they agree
            with it.
        method: With `dense`, how to extract the rules: `"best"`, `"m-of-n"`, `"subset"` or
            `"search"`.
        test: With `dense`, further rows on which to measure the agreement.

    Returns:
        The text of a rule file.
    """
    from lnn_hw.explanation.earlier import current_text, learned_text

    stored_model = Folder(directory).model
    model = without_examples(stored_model)
    if not dense:
        if test is not None or method != "best":
            raise LnnError("Test rows and a method serve only to read the dense side. Add --dense.")
        return f"{_summary(stored_model, data)}\n{learned_text(model)}"

    from lnn_hw.explanation.extract import agreement, extract, rule_count

    rows = _random(model, 0) if data is None else _read(model, data)
    checks = {} if data is None else {"rows that they were fitted on": rows}
    if test is not None:
        checks["test rows"] = _read(model, test)
    with step("Reading the dense side"):
        extracted = extract(model, rows, method)  # type: ignore[arg-type]
    header = [
        f"Read from the whole network by {extracted.method}. Rules: {rule_count(extracted.theory)}."
    ]
    for title, checked_rows in (checks or {"new random readings": _random(model, 1)}).items():
        if len(agrees := agreement(model, extracted.theory, checked_rows)):
            header.append(f"They agree with it on {agrees.mean():.1%} of {len(agrees):,} {title}.")
    return current_text(extracted.theory, header="\n".join(header))


def _summary(model: Model, data: Table) -> str:
    """Returns the model's summary as comment lines, so that a rule file can start with it."""
    from lnn_hw.explanation.measuring import summarised
    from lnn_hw.explanation.summary import summary_lines

    if data is not None:
        rows = _read(model, data)
        if not len(decisions(model.graph, rows.codes, rows.first)[0]):
            raise LnnError("No result is due on any of these rows. Bring longer recordings.")
        model = summarised(model, rows)
    return "".join(f"# {line}\n" for line in "\n".join(summary_lines(model)).splitlines())


def _read(model: Model, table: Table) -> Rows:
    return rows_for(model, table, labelled=False)


def _random(model: Model, seed: int) -> Rows:
    return anywhere(model.inputs, RANDOM_ROWS * min(model.every, 256), np.random.default_rng(seed))
