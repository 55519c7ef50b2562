"""Checks what a model leaves unsaid against the labels of the user's rows.

A model with no names is read in declared order: its columns, its classes and its inputs' labels.
Where another interpretation suits the rows clearly better, the declaration is wrong.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtrc

from lnn_hw.data.cells import is_number
from lnn_hw.data.columns import Wanted
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.importers.integer.check import SourceCheck, answers
from lnn_hw.importers.source import SourceHead
from lnn_hw.learn.objectives import class_weights
from lnn_hw.rules import spelling
from lnn_hw.rules.fields import Field

# Another interpretation must win a sign test at this significance, and must remove at least this
# share of the error.
SIGNIFICANCE, LEAST_GAIN = 0.01, 0.1


def check_labels(check: SourceCheck, rows: Rows, order: Sequence[int] | None) -> None:
    """Refuses a declaration that the rows' targets contradict. `order` is from `table_order`."""
    ends = check.feed.decisions(rows)
    labelled = [
        (place, head, has_target)
        for place, head in enumerate(check.heads)
        if head.output.name in rows.targets
        and (has_target := rows.known(head.output.name)[ends]).any()
    ]
    if not labelled:
        return
    present = check.given if rows is check.rows else check.answers(rows)
    others = list(_other_interpretations(check, rows, order))
    for place, head, has_target in labelled:
        output, declared = head.output, present[has_target, place]
        targets = rows.targets[output.name][ends][has_target]
        if not output.labels:
            targets = (targets - float(output.low)) / float(output.step)
        rivals = [(codes[has_target, place], remedy) for codes, remedy in others]
        if output.labels and not head.by_name:
            rivals.append(_other_classes(head, declared.astype(np.int64), targets))
        better = [rival for rival in rivals if _is_better(output, rival[0], declared, targets)]
        if better:
            codes, remedy = min(better, key=lambda rival: _error(output, rival[0], targets))
            raise LnnError(
                f"As declared, the {check.source.title} {_score(output, declared, targets)} "
                f"on your rows. It {_score(output, codes, targets)} {remedy}"
            )


def assumptions(
    check: SourceCheck, labelled_rows: Sequence[Rows], order: Sequence[int] | None
) -> Iterator[str]:
    """States where the declared order was followed with no labels to confirm it, and is unusual."""
    title = check.source.title
    confirmed = {name for rows in labelled_rows for name in rows.targets if rows.known(name).any()}
    if order and not confirmed:
        yield (
            f"The {title} names no columns, so it reads {check.feed}, as the rules declare them. "
            "The table has them in another order."
        )
    for head in check.heads:
        output = head.output
        if head.outliers:
            yield f"'{output.name}' is {output.labels[head.codes[0]]} for the {title}'s outliers."
        elif (
            output.name not in confirmed and not head.by_name and _are_unsorted_texts(output.labels)
        ):
            labels = ", ".join(output.labels[code] for code in head.codes)
            yield f"The {title} names no labels, so its classes are {labels}, in this order."


def table_order(check: SourceCheck, header: Sequence[str]) -> list[int] | None:
    """The model's inputs in the order of a table's columns, if that is not the declared one."""
    inputs = check.feed.theory.inputs
    if [reading.title for reading in check.feed.readings] != [field.name for field in inputs]:
        return None
    places = Wanted("", tuple(inputs)).matches(header)
    order = sorted(range(len(inputs)), key=places.__getitem__)
    return order if all(places) and order != sorted(order) else None


def _other_interpretations(
    check: SourceCheck, rows: Rows, order: Sequence[int] | None
) -> Iterator[tuple[NDArray, str]]:
    """The source's answers if it was trained in another usual way, each with its remedy."""
    source, feed, heads = check.source, check.feed, check.heads
    if feed.hybrid:
        return
    if order:
        reordered = replace(feed, readings=[feed.readings[k] for k in order])
        names = ", ".join(reading.title for reading in reordered.readings)
        yield (
            answers(source, reordered, heads, rows),
            f"if it reads the table's columns in their order: {names}. Name them with `reads`.",
        )

    # scikit-learn's encoders number texts in sorted order.
    read = {reading.title for reading in feed.readings}
    codes, declarations = rows.codes.copy(), []
    for k, field in enumerate(feed.theory.inputs):
        if field.name in read and _are_unsorted_texts(field.labels):
            codes[:, k] = np.argsort(np.argsort(field.labels))[codes[:, k]]
            declarations.append(_declaration("input", field, sorted(field.labels)))
    if declarations:
        yield (
            answers(source, feed, heads, replace(rows, codes=codes)),
            f"if its inputs' labels are in sorted order. Declare {', '.join(declarations)}.",
        )

    # A network that was fitted to 0 and 1 by least squares gives no logit.
    if any(_is_logit(head) for head in heads):
        heads_at_half = [replace(head, middle=0.5) if _is_logit(head) else head for head in heads]
        at_half = answers(source, feed, heads_at_half, rows)
        # A logit that was trained with class weights can gain from any higher threshold.
        heads_above_one = [replace(head, middle=1.5) if _is_logit(head) else head for head in heads]
        logits = [_is_logit(head) for head in heads]
        if (
            answers(source, feed, heads_above_one, rows)[:, logits].mean()
            < at_half[:, logits].mean() / 4
        ):
            yield (
                at_half,
                "if its value decides at 0.5, and not at 0 as a logit does. Subtract 0.5 from its "
                "result, or clamp it to 0 .. 1.",
            )


def _is_logit(head: SourceHead) -> bool:
    single = head.place.stop - head.place.start == 1
    return bool(head.codes) and head.classes is None and single and not head.middle


def _are_unsorted_texts(labels: Sequence[str]) -> bool:
    return list(labels) != sorted(labels) and not all(map(is_number, labels))


def _other_classes(head: SourceHead, predicted: NDArray, targets: NDArray) -> tuple[NDArray, str]:
    """The answers under the best match of the source's classes to the labels, and its remedy."""
    output, size = head.output, len(head.output.labels)
    agreement = np.zeros((size, size))
    np.add.at(agreement, (predicted, targets), class_weights(targets))
    # Where the rows say nothing of a class, it takes its place in sorted order.
    agreement[np.arange(size), np.argsort(output.labels)] += 1e-9
    labels = linear_sum_assignment(agreement, maximize=True)[1]
    meant = [output.labels[labels[code]] for code in head.codes]
    if head.outliers:
        remedy = "with its two labels swapped. Correct the labels, or declare the outliers' last."
    elif output.kind == "bit":
        remedy = "with 0 and 1 swapped. Correct the model or the labels."
    elif head.codes != list(range(len(meant))) or any(map(is_number, output.labels)):
        remedy = f"if its classes stand for {', '.join(meant)}. Fit it on the labels themselves."
    else:
        meant += [label for label in output.labels if label not in meant]
        remedy = (
            f"with its classes in another order. Declare {_declaration('output', output, meant)}."
        )
    return labels[predicted], remedy


def _declaration(keyword: str, field: Field, labels: Sequence[str]) -> str:
    return f"`{keyword} {spelling.name(field.name)}: {' | '.join(map(spelling.label, labels))}`"


def _is_better(output: Field, rival: NDArray, present: NDArray, targets: NDArray) -> bool:
    """Whether some answers are clearly nearer the targets than the present ones, by a sign test."""
    gains = _mistakes(output, present, targets) - _mistakes(output, rival, targets)
    wins, losses = int((gains > 0).sum()), int((gains < 0).sum())
    if wins == 0 or bdtrc(wins - 1, wins + losses, 0.5) > SIGNIFICANCE:
        return False
    return _error(output, rival, targets) < (1 - LEAST_GAIN) * _error(output, present, targets)


def _mistakes(output: Field, codes: NDArray, targets: NDArray) -> NDArray[np.float64]:
    return (codes != targets).astype(float) if output.labels else np.square(codes - targets)


def _error(output: Field, codes: NDArray, targets: NDArray) -> float:
    """The balanced error rate, or the mean squared error in steps."""
    weights = class_weights(targets) if output.labels else None
    return float(np.average(_mistakes(output, codes, targets), weights=weights))


def _score(output: Field, codes: NDArray, targets: NDArray) -> str:
    error = _error(output, codes, targets)
    if output.labels:
        return f"has a balanced accuracy of {1 - error:.3f} for '{output.name}'"
    return f"has an RMSE of {error**0.5 * float(output.step):.4g} for '{output.name}'"
