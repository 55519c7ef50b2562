"""`lower` and `import`: a model from another library to `model.json`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lnn_hw.boards import Board
from lnn_hw.data.reader import Table, rows_for
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.explanation.measuring import summarised
from lnn_hw.flow.folder import MODEL, File, Folder, Section
from lnn_hw.flow.train import chip_of, rule_text
from lnn_hw.graph.evaluate import decisions
from lnn_hw.importers.convert import (
    TOLERANCE,
    Imported,
    binding,
    check_of,
    convert,
    source_of,
    translate,
)
from lnn_hw.importers.declarations import table
from lnn_hw.importers.declarations.labels import assumptions, check_labels, table_order
from lnn_hw.importers.declarations.matching import has_names, stated_feed
from lnn_hw.importers.declarations.ranges import check_ranges, check_steps
from lnn_hw.importers.declarations.units import check_units
from lnn_hw.importers.integer.check import SourceCheck, worst
from lnn_hw.importers.integer.listing import APART, listing
from lnn_hw.importers.integer.translation import TranslatedModel
from lnn_hw.importers.source import SourceModel
from lnn_hw.learn.options import Network, Options, check_seed
from lnn_hw.learn.results import results, score
from lnn_hw.learn.unread import is_belief
from lnn_hw.model.compiler import interlocks
from lnn_hw.model.compiler.knowledge import compile_knowledge
from lnn_hw.model.network import Model
from lnn_hw.progress import say, step
from lnn_hw.rules.parser import parse
from lnn_hw.rules.theory import Theory


def lower(
    module: Any,
    rules: File,
    data: Table,
    *,
    test: Table = None,
    out: File = "build",
    reads: Sequence[str] | None = None,
    shape: Sequence[int] | None = None,
    bits: int | None = None,
    tolerance: float | None = None,
    tune: bool = False,
    cells: int | None = None,
    board: File | Board | None = None,
    network: Network = "auto",
    unlabelled: Table = None,
    seed: int = 0,
) -> Section:
    """Converts a model from another library to an integer model, and compares it with the original.

    This is the function behind the command `import`.

    Args:
        module: A PyTorch or Keras model, a fitted model of scikit-learn, XGBoost or LightGBM, or
            the path of an `.onnx`, `.tflite` or `.keras` file.
        rules: The path or the text of a rule file. It declares the inputs, the outputs and any
            features. Its interlocks override the imported model.
        data: Typical readings. They need labels only for `tune`. If they have labels, those are
            used to check the order of the model's classes and columns.
        test: Labelled rows that are used only for scoring.
        out: The folder to write the model to.
        reads: The inputs or quantities that the model takes, in order, if it does not name them
            itself. A name such as `"a [V]"` also gives the unit that the model expects.
        shape: The shape of one example, if the model leaves that open.
        bits: The precision of the integer model, from 2 to 24 bits. The default is the fewest bits
            that keep within the `tolerance`.
        tolerance: The share of each label's results that may differ from the original. The default
            is 0.005, or 0 for trees. With `tune`, it is also the score that may be given up for
            less hardware.
        tune: Whether to train further. The candidates are the model as it is, the model tuned and
            pruned, and the usual learners with the model as their teacher. The result need not
            agree with the original.
        cells: With `tune`, keeps the best model that fits in this many logic cells.
        board: With `tune`, keeps the best model that fits this board.
        network: With `tune`, the kind of model to teach, as in `train`.
        unlabelled: With `tune`, more readings, which the imported model labels for the learners.
        seed: With `tune`, the random seed. The same seed gives the same model.

    Returns:
        The `train` section of the folder's `report.json`.
    """
    written, place = rule_text(rules)
    theory, folder = parse(written, place), Folder(out)
    interlocks.check(theory)
    if bits is not None and not 2 <= bits <= 24:
        raise LnnError(f"bits is {bits}. Choose a value from 2 to 24.")
    check_seed(seed)
    limit = TOLERANCE if tolerance is None else tolerance
    options = Options(network, tolerance=limit, cells=cells, chip=chip_of(board))
    if tune and bits:
        raise LnnError("Tuning chooses the bits by the score. Drop `bits`, or limit the `cells`.")
    if not tune and (options.spends or network != "auto" or unlabelled is not None):
        raise LnnError("`cells`, `board`, `network` and `unlabelled` are for tuning. Add `tune`.")
    folder.claim([MODEL])
    source = source_of(module)
    rows = rows_for(theory, data, labelled=tune, exact=True)
    test_rows = None if test is None else rows_for(theory, test, exact=True)
    unlabelled_rows = None if unlabelled is None else rows_for(theory, unlabelled, labelled=False)
    with step(f"Importing the {source.title}"):
        translation = translate(source, theory, rows, reads, _shape(shape))
        check_units(source, translation.feed, data, reads)
        if tune:
            check, notes = check_of(source, translation, rows, {}), list[str]()
        else:
            check, notes = _checked(source, translation, data, rows, test_rows, reads, limit)
            if not bits:
                check_steps(check, limit)
        imported = convert(translation, check, bits, tolerance, faithful=not tune)
    if tune:
        model, section, long_listing = _tuned(
            imported, rows, test_rows, unlabelled_rows, options, seed
        )
    else:
        model, section, long_listing = _as_it_is(imported, test_rows, limit)
    model = summarised(model, rows)
    section["notes"] += notes
    if test_rows is not None:
        scores = _source_scores(check, test_rows)
        # Unless it was tuned, the original is the float form of the model.
        for key in ("source_score",) if tune else ("source_score", "float_score"):
            section[key] = _headline(theory, scores)
            for name, output_scores in section["outputs"].items():
                output_scores[key] = scores[name]
    section["reads"], section["gaps"] = str(imported.check.feed), []
    section["cell_budget"] = cells
    for note in section["notes"]:
        say(note)
    folder.save(
        replace(model, written=written), section, {APART: long_listing} if long_listing else None
    )
    return section


def _checked(
    source: SourceModel,
    translation: TranslatedModel,
    data: Table,
    rows: Rows,
    tested: Rows | None,
    reads: Sequence[str] | None,
    tolerance: float,
) -> tuple[SourceCheck, list[str]]:
    """Refuses declarations that do not suit the model.

    Returns the comparison with the original, and a note on each thing that had to be assumed.
    """
    feed, theory = translation.feed, translation.feed.theory
    named, columns = has_names(source, theory), {}
    if named and not reads and feed.window == 1:
        columns = table.named_columns(data, theory, source.names or ())
    targets = {output.name: table.targets_of(data, theory, output) for output in theory.outputs}
    rows = replace(rows, targets={name: y for name, y in targets.items() if y is not None})
    check, order = check_of(source, translation, rows, columns), None
    if not named and not reads:
        order = table_order(check, table.header_of(data, theory))
    labelled = [rows] if tested is None else [rows, tested]
    for some_rows in labelled:
        check_labels(check, some_rows, order)
    check_ranges(check, tolerance)
    return check, list(assumptions(check, labelled, order))


def _as_it_is(imported: Imported, tested: Rows | None, limit: float) -> tuple[Model, Section, str]:
    """Returns the untuned model, its section of the report, and its listing.

    The listing is empty unless it is too long to be kept in the model's learned rules.
    """
    check, on_data, over_ranges = imported.check, imported.given, imported.elsewhere
    theory, title = check.feed.theory, check.source.title
    outputs = {output.name: imported.whole for output in theory.outputs}
    learned, long_listing = listing(
        theory if check.source.hybrid else binding(theory), title, outputs
    )
    model = replace(imported.whole.bound(), learned=learned)
    section = results(theory, model, None, tested)
    for scores in (section, *section.get("outputs", {}).values()):
        for unmeasured in ("float_agreement", "float_confusion"):
            scores.pop(unmeasured, None)
        scores["learned_rules_score"] = None
    if not check.source.hybrid and (beliefs := sum(map(is_belief, theory.conclusions))):
        section["notes"].append(
            f"The {title} decides in place of {beliefs:,} of your rules. Start a rule with `first` "
            "or `always` to let it overrule the model."
        )
    for difference, where in (
        (on_data, "on your readings"),
        (over_ranges, "over the declared ranges"),
    ):
        if difference.share > limit:
            section["notes"].append(
                f"The integer model differs from the {title} {difference} {where}."
            )
    if ties := int((~check.counted).sum()):
        section["notes"].append(
            f"Training left {ties:,} of your rows right on the boundary of the {title}. They may "
            "get either label, and are not counted as differences."
        )
    if imported.noisy:
        section["notes"].append(
            "Some of that model's own rounding cannot be copied. It changes up to "
            f"{check.noise:.2%} of its results when the readings move by half a step of 8 bits. "
            "Import the model from before it was quantised to have no such noise."
        )
    overruled = _overruled(model, imported.whole.free, check.rows)
    if overruled:
        section["notes"].append(
            f"The interlocks overrule the {title} in {overruled:.2%} of your decisions."
        )
    section |= {
        "chosen": "lowered",
        "bits": imported.bits,
        "float_difference": on_data.share,
        "rounding_difference": worst(check.rounding).share,
        "range_difference": over_ranges.share,
        "overruled": overruled,
    }
    return model, section, long_listing


def _overruled(bound: Model, free: Model, rows: Rows) -> float:
    """Returns the share of the rows' decisions in which an interlock changes a result."""
    with_rules, without = (decisions(m.graph, rows.codes, rows.first)[1] for m in (bound, free))
    return float((with_rules[:, : without.shape[1]] != without).any(1).mean())


def _tuned(
    imported: Imported,
    rows: Rows,
    tested: Rows | None,
    unlabelled: Rows | None,
    options: Options,
    seed: int,
) -> tuple[Model, Section, str]:
    """Trains from the imported model, and returns the same three things as `_as_it_is`."""
    from lnn_hw.explanation.describe import describe
    from lnn_hw.importers.tuning.learner import tuned

    theory, title = imported.check.feed.theory, imported.check.source.title
    trained, forms = tuned(imported, rows, unlabelled, options, seed)
    if forms:
        kinds = (f"Chosen for {name}: {trained.choices[name].chosen.kind}." for name in forms)
        learned, long_listing = listing(trained.theory, title, forms, "\n".join(kinds))
    else:
        learned, long_listing = describe(theory, trained), ""
    model = replace(trained.model, learned=learned)
    section = results(theory, model, rows, tested, trained)
    section["notes"].append(
        f"If the {title} was trained on these rows, the validation scores are too high."
    )
    return model, section | {"seed": seed}, long_listing


def read_examples(
    rules: File,
    data: Table,
    *,
    reads: Sequence[str] | None = None,
    shape: Sequence[int] | None = None,
) -> tuple[Any, Any]:
    """Returns labelled examples as a model on the chip would read them, for training elsewhere.

    There is one example for each result that has a label.

    Args:
        rules: The path or the text of a rule file.
        data: Labelled rows or recordings.
        reads: The inputs or quantities to return. The default is the rule file's quantities, as the
            chip computes them. If it has none, or if there is a `shape`, the default is its inputs.
        shape: The shape of one window of samples, such as `(3, 64)` for three inputs.

    Returns:
        The examples and their labels. The examples are a data frame, or an array if there is a
        `shape`. The labels are a series, or a data frame if there are several outputs.
    """
    theory = parse(*rule_text(rules))
    rows = rows_for(theory, data, exact=True)
    feed = stated_feed(theory, compile_knowledge(binding(theory)), rows, reads, _shape(shape))
    ends, (columns, places) = feed.decisions(rows), feed.columns(rows, exact=True)
    known = np.all([rows.known(output.name)[ends] for output in theory.outputs], 0)
    x, ends = feed.windows(columns, places[known]), ends[known]
    labels = pd.DataFrame(
        {output.name: rows.targets[output.name][ends] for output in theory.outputs}
    )
    for output in theory.outputs:
        if output.kind == "labels":
            labels[output.name] = np.array(output.labels)[labels[output.name]]
    # An input whose name is another's column goes by its own column, as it does in a table.
    taken = {field.column for field in theory.inputs}
    titles = {field.name: field.column for field in theory.inputs if field.name in taken}
    names = [titles.get(reading.title, reading.title) for reading in feed.readings]
    return x if shape else pd.DataFrame(x, columns=names), labels.squeeze(axis="columns")


def _source_scores(check: SourceCheck, rows: Rows) -> dict[str, float | None]:
    """Returns the original model's score for each output, on the results with a full window."""
    ends, scores = check.feed.decisions(rows), dict[str, float | None]()
    for head, codes in zip(check.heads, check.answers(rows).T, strict=True):
        name, known = head.output.name, rows.known(head.output.name)[ends]
        wanted = rows.targets[name][ends][known]
        scores[name] = score(head.output, wanted, codes[known]) if known.any() else None
    return scores


def _headline(theory: Theory, scores: dict[str, float | None]) -> float | None:
    """Returns the mean score of the label outputs, or the first output's if that is a number."""
    labels = [output for output in theory.outputs if output.labels]
    averaged = [
        scores[output.name]
        for output in (labels if theory.outputs[0].labels else theory.outputs[:1])
    ]
    return None if None in averaged else float(np.mean(np.array(averaged)))


def _shape(shape: Sequence[int] | None) -> tuple[int, ...] | None:
    if shape is not None and not (np.ndim(shape) == 1 and all(n == int(n) > 0 for n in shape)):
        raise LnnError(f"The shape is {shape}. Give the sizes of one example, such as (3, 64).")
    return None if shape is None else tuple(map(int, shape))
