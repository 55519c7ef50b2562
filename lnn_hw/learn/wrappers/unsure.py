"""Gives a classifier stored examples, and a flag for close calls and for "none of these"."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.false_alarms import limit
from lnn_hw.learn.options import Options
from lnn_hw.learn.select import Selection, as_chosen
from lnn_hw.learn.wrappers.examples import Opinion, by_label, leads, mean_lead, second_opinion
from lnn_hw.model.network import Model, trace
from lnn_hw.model.splice import needed
from lnn_hw.model.units import examples
from lnn_hw.model.units.basic import Between, Choice, Combine, Sum, Unit
from lnn_hw.model.units.examples import MAX_EXAMPLES, LowBits, Margin, Nearest
from lnn_hw.rules.fields import BIT_LABELS, Field
from lnn_hw.rules.limits import MAX_FIELDS
from lnn_hw.rules.structure import names_in, unused
from lnn_hw.rules.theory import Theory

# The share of rows that are close calls, unless the options give one.
CLOSE_CALLS = 0.08

Add = Callable[[Unit], str]


def flagged_output(theory: Theory, options: Options) -> Field:
    """The first output with labels. Options that cannot apply to it are refused."""
    option = "--unsure" if options.neighbours is None else "--neighbours"
    output = next((f for f in theory.outputs if len(f.labels) > 1 and not f.anomaly), None)
    if output is None:
        raise LnnError(f"{option} gives a second opinion on labels, and no output has any.")
    if (
        options.neighbours is not None
        and not len(output.labels) <= options.neighbours <= MAX_EXAMPLES
    ):
        raise LnnError(
            f"--neighbours is {options.neighbours}. Choose from {len(output.labels)}, one for "
            f"each label, to {MAX_EXAMPLES:,}."
        )
    for name in names_in(theory) & {examples.number(output), examples.flag(output)}:
        raise LnnError(f"{option} adds an output called '{name}'. Rename yours.")
    return output


def with_flag(model: Model, choice: Selection, rows: Rows) -> tuple[Model, Selection]:
    """The model with the flag and any examples, and the selection of what then decides.

    Limits are set on the out-of-fold scores, and then scaled to the model's integers.

    A reading is none of the labels where an anomaly output says so, or far from all examples.
    """
    output, options = choice.task.output, choice.task.options
    place, last = next((k, u) for k, u in enumerate(model.units) if u.name == output.name)
    assert isinstance(last, Choice)
    taken, added, ports = {*model.graph.names}, list[Unit](), []

    def add(unit: Unit) -> str:
        added.append(replace(unit, name=unused(unit.name, taken)))
        taken.add(added[-1].name)
        return added[-1].name

    chosen, factors = choice.chosen, _common_scale(model, last)
    due, codes = decisions(model.graph, rows.codes, rows.first, signals=last.scores)
    integers = (codes * [factors[name] for name in last.scores])[rows.known(output.name)[due]]
    scores, share = by_label(chosen.scores), options.unsure or CLOSE_CALLS
    scale, held_out = mean_lead(integers) / mean_lead(scores), leads(scores, scores.argmax(1))
    reasons, distances = [field.name for field in model.outputs if field.anomaly], list[str]()
    weight = doubting = 0.0
    if options.neighbours:
        base = as_chosen(choice.task, choice.pool)
        opinion = second_opinion(choice.task, base, len(model.inputs), options.neighbours, share)
        numbers = _row_numbers(rows, choice.task.rows.take(opinion.kept), output)
        labels = choice.task.objective.targets[opinion.kept]
        distances, nearest, port = _search(model, output, opinion, labels, numbers, add)
        far = limit(opinion.distances.min(1), options.false_alarms)
        reasons.append(add(Between("far from all examples", nearest, math.floor(far) + 1)))
        chosen, ports, held_out = opinion.candidate, [port], opinion.leads
        weight, doubting = opinion.weight, opinion.doubting

    def less_distances(title: str, ratio: float) -> tuple[tuple[str, ...], int]:
        """Adds units for the scores less `ratio` times the distances.

        The ratio becomes one of small whole numbers, for which the scores are made finer. Returns
        the units' names, and how many times finer they are.
        """
        finer = 1 << max(0, 2 - math.floor(math.log2(ratio or 4)))
        against = [{name: -round(ratio * finer)} for name in distances] if ratio else repeat({})
        pairs = enumerate(zip(last.scores, against, strict=False))
        sums = (
            Sum(f"{title} {k}", {name: factors[name] * finer, **less}) for k, (name, less) in pairs
        )
        return tuple(map(add, sums)), finer

    totals, _ = less_distances(f"{output.name} total", weight * scale)
    doubts, finer = less_distances(f"{output.name} support", doubting * scale)
    lead = add(
        Margin(f"{output.name} lead", doubts, add(Choice(f"{output.name} by totals", totals)))
    )
    close = -limit(-held_out, share) * scale * finer
    reasons.append(add(Between("close call", lead, None, round(close) - 1)))
    flag = Combine(name := examples.flag(output), "max", tuple(reasons))
    ports.append(Field(name, name, "bit", BIT_LABELS, position=2 * MAX_FIELDS + 1))
    units = *model.units[:place], *added, replace(last, scores=totals), *model.units[place + 1 :]
    model = replace(model, outputs=(*model.outputs, *ports), units=(*units, flag))
    if not options.neighbours:
        return model, choice
    # No model without the examples can be had, so none belongs on the frontier.
    chosen = replace(chosen, cost=choice.task.budget.cost(model.graph))
    return model, Selection(choice.task, chosen, [*choice.tried, chosen], [chosen], [chosen])


def _common_scale(model: Model, choice: Choice) -> dict[str, int]:
    """Each score's factor, which puts truth values of unequal bits on one scale."""
    truths = trace(model.inputs, model.units).truths
    if not all(name in truths for name in choice.scores):
        return dict.fromkeys(choice.scores, 1)
    true = math.lcm(*(truths[name].true for name in choice.scores))
    return {name: true // truths[name].true for name in choice.scores}


def _row_numbers(rows: Rows, stored: Rows, output: Field) -> NDArray[np.int64]:
    """For each example, the first of the rows that has its readings and its label, from 1."""
    width = rows.codes.shape[1]
    both = [np.c_[table.codes[:, :width], table.targets[output.name]] for table in (rows, stored)]
    _, firsts, kinds = np.unique(np.vstack(both), axis=0, return_index=True, return_inverse=True)
    return firsts[kinds[len(rows) :]] + 1


def _search(
    model: Model, output: Field, opinion: Opinion, labels: NDArray, numbers: NDArray, add: Add
) -> tuple[list[str], str, Field]:
    """The distance to each label, the least of them, and the port of the nearest's number."""
    names: dict[str, str] = {}
    for unit in needed(opinion.units, opinion.features):
        source = unit.source  # type: ignore[attr-defined]
        names[unit.name] = add(replace(unit, source=names.get(source, source)))
    features, g = (
        tuple(names[name] for name in opinion.features),
        trace(model.inputs, opinion.units),
    )
    farthest = sum(g.range(g.names[name]).hi for name in opinion.features)
    bits, searches, distances = max(1, (len(labels) - 1).bit_length()), [], []
    for k in range(len(output.labels)):
        distance = Sum(f"distance to label {k}", {}, farthest)
        if len(of_label := np.flatnonzero(labels == k)):
            points = tuple(map(tuple, opinion.points[of_label].tolist()))
            place = tuple(numbers[of_label].tolist()), int(of_label[0]), bits
            searches.append(add(Nearest(f"nearest of label {k}", features, points, *place)))
            distance = Sum(distance.name, {searches[-1]: 1}, 0, bits)
        distances.append(add(distance))
    nearest = add(Combine("nearest example", "min", tuple(searches)))
    name, top = add(LowBits(examples.number(output), nearest, bits)), Fraction((1 << bits) - 1)
    port = Field(name, name, "number", high=top, grid="step", position=2 * MAX_FIELDS)
    return distances, add(Sum("least distance", {nearest: 1}, 0, bits)), port
