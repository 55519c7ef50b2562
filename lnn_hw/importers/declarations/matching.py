"""Works out what a model reads, from its shape and its column names, and never by a guess."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.importers.declarations.feed import ExampleFeed
from lnn_hw.importers.declarations.names import are_placeholders, check_order, columns_by_name
from lnn_hw.importers.limits import MAX_TAPS, brief
from lnn_hw.importers.source import Shape, SourceModel
from lnn_hw.importers.symbolic.network import InputSignal
from lnn_hw.model.compiler.knowledge import CompiledRules
from lnn_hw.model.compiler.linear import Scaled
from lnn_hw.model.network import Model
from lnn_hw.model.units.basic import Unit
from lnn_hw.rules.elements import RECORDING
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_WINDOW
from lnn_hw.rules.theory import Theory

# A model of recordings of any length is translated on at most this many samples.
TRACED_SAMPLES = 64


def choose_feed(
    source: SourceModel,
    theory: Theory,
    knowledge: CompiledRules,
    rows: Rows,
    reads: Sequence[str] | None,
    shape: Shape | None,
) -> ExampleFeed:
    """The one feed that suits a model. Where several do, the user must say which."""
    rules = _rules(theory, knowledge, source.hybrid.units if source.hybrid else knowledge.units)
    if hybrid := source.hybrid:
        spans = (rules.graph.nodes[rules.graph.names[c.name]].range for c in hybrid.columns)
        columns = [InputSignal("", c.name, c.offset, c.step, *next(spans)) for c in hybrid.columns]
        return _with_decisions(
            ExampleFeed(theory, rules, columns, (len(columns),), hybrid=hybrid), rows
        )
    lengths, window, faults = np.diff(rows.bounds()), theory.every, []
    clips, equal = theory.block == RECORDING, lengths.min() == lengths.max()
    if clips:
        window = int(lengths.min() if equal else min(lengths.min(), TRACED_SAMPLES))
    takes_any_length = not shape and (source.shape is None or None in source.shape)
    names_given = source.names if has_names(source, theory) else None
    groups = _names(source.title, names_given, theory, knowledge, reads)
    for options in groups:
        feeds: dict[tuple, ExampleFeed] = {}
        for names in options:
            readings = [_reading(name, theory, knowledge) for name in names]
            for layout in _layouts(len(names), source.shape, shape, window, source.channels_last):
                feed = ExampleFeed(theory, rules, readings, *layout)
                takes_recordings = (
                    clips and feed.window == window > 1 and (equal or takes_any_length)
                )
                feed = replace(feed, whole_recordings=bool(takes_recordings))
                if fault := _misfit(source, feed):
                    faults.append(fault)
                else:
                    feeds.setdefault((*names, feed.window, feed.by_reading), feed)
            # A model that suits a window of the inputs was not made for a window of features.
            if any(feed.window > 1 for feed in feeds.values()):
                break
        if len(feeds) > 1:
            raise LnnError(
                f"The {source.title} could read {', or '.join(map(str, feeds.values()))}. "
                "Say which, with `reads` or `shape`."
            )
        if feeds:
            return _with_decisions(feeds.popitem()[1], rows)
    count = len(groups[0][0])
    takes = " x ".join(str(n or "any") for n in shape or source.shape or ())
    cause = faults[0] if faults else f"it takes {takes} values"
    size = math.prod(n or 0 for n in source.shape or ())
    samples = size // count if size > count and size % count == 0 else 64
    raise LnnError(
        f"The {source.title} cannot read {count} inputs a row ({cause}). Declare what it reads, "
        f"name that with `reads`, or give a window's `shape`, such as ({samples}, {count}) if it "
        f"goes sample by sample, or ({count}, {samples}) if input by input."
    )


def stated_feed(
    theory: Theory,
    knowledge: CompiledRules,
    rows: Rows,
    reads: Sequence[str] | None,
    shape: Shape | None,
) -> ExampleFeed:
    """The feed for a model that is yet to be trained. By default it reads any quantities."""
    first, *rest = (
        names for group in _names("model", None, theory, knowledge, reads) for names in group
    )
    names = rest[0] if rest and not shape else first
    readings = [_reading(name, theory, knowledge) for name in names]
    for layout in _layouts(len(names), (len(names),), shape, theory.every):
        return _with_decisions(
            ExampleFeed(theory, _rules(theory, knowledge, knowledge.units), readings, *layout), rows
        )
    raise LnnError(f"{len(names)} readings fill no shape {shape}. Give ({len(names)}, samples).")


def _rules(theory: Theory, knowledge: CompiledRules, units: Sequence[Unit]) -> Model:
    names = {unit.name for unit in units}
    rest = (unit for unit in knowledge.units if unit.name not in names)
    return knowledge.model(theory, (*units, *rest, *knowledge.choices, *knowledge.numbers))


def _misfit(source: SourceModel, feed: ExampleFeed) -> str:
    """Returns why a model cannot run on a feed, or "" if it can.

    A model whose rows depend on each other cannot.
    """
    if source.shape is not None:
        stated = [n for n in source.shape if n]
        fits = math.prod(stated) == math.prod(feed.shape)
        if None in source.shape:
            pairs = zip(source.shape, feed.shape, strict=False)
            fits = len(feed.shape) == len(source.shape) and all(a in (None, b) for a, b in pairs)
        return (
            "" if fits else f"it takes {' x '.join(str(n or 'any') for n in source.shape)} values"
        )
    ranges = [reading.values(np.array([reading.least, reading.most])) for reading in feed.readings]
    least, most = np.sort(ranges).T
    columns = np.random.default_rng(0).uniform(least, most, (3 * feed.window, len(ranges)))
    examples = feed.windows(columns, np.arange(1, 4) * feed.window - 1)
    try:
        three, two = (source.run(batch) for batch in (examples, examples[1:]))
        for a, b in zip(three, two, strict=True):
            if len(a) != 3 or not np.allclose(a[1:], b, 1e-3, 1e-3 * np.abs(a).max(), True):
                return "its rows depend on each other, so its first axis is not the batch"
        sizes = [y[0].size for y in three]
    except Exception as error:  # It is the user's own code.
        return brief(error)
    most = sum(len(output.labels) or 1 for output in feed.theory.outputs)
    if sum(sizes) > most:
        return f"it gives {sum(sizes)} values, and the outputs take {most}"
    return ""


def _with_decisions(feed: ExampleFeed, rows: Rows) -> ExampleFeed:
    """Returns the feed, or refuses it if no result is due on the rows."""
    if not len(feed.decisions(rows)):
        needs = max(feed.window, feed.theory.every)
        raise LnnError(
            f"No result is due on these rows, after the {needs} that the model needs. Give a "
            "longer recording, or one with the event that decides."
        )
    return feed


def _reading(title: str, theory: Theory, knowledge: CompiledRules) -> InputSignal:
    for field in theory.inputs:
        if field.name == title and field.labels:
            return InputSignal(title, title, *_label_values(field), 0, field.top)
    g = knowledge.tracer
    scaled = knowledge.quantities.get(title)
    scaled = scaled or Scaled(title, Fraction(0), Fraction(1, g.truths[title].true))
    return InputSignal(
        title, scaled.name, scaled.offset, scaled.step, *g.range(g.names[scaled.name])
    )


def _label_values(field: Field) -> tuple[Fraction, Fraction]:
    """The offset and the step of an input's labels: their own values, or else 0, 1, 2 and so on."""
    try:
        values = [Fraction(repr(float(label))) for label in field.labels]
    except ValueError:
        return Fraction(0), Fraction(1)
    steps = {b - a for a, b in pairwise(values)} or {Fraction(1)}
    if len(steps) > 1 or 0 in steps:
        raise LnnError(
            f"The labels of '{field.name}' are numbers that are not evenly spaced, and a model "
            f"reads their values. Declare a range: {float(min(values)):g} .. "
            f"{float(max(values)):g} with a step."
        )
    return values[0], steps.pop()


def readable(theory: Theory) -> list[Field]:
    """The inputs, quantities and named conditions, as the fields that a name could match."""
    conditions = [name for name, signal in theory.signals.items() if signal.named]
    derived = (Field(name, name, "number") for name in (*theory.quantities, *conditions))
    return [*theory.inputs, *derived]


def has_names(source: SourceModel, theory: Theory) -> bool:
    return bool(source.names) and not are_placeholders(source.names or (), readable(theory))


def _names(
    title: str,
    columns: Sequence[str] | None,
    theory: Theory,
    knowledge: CompiledRules,
    reads: Sequence[str] | None,
) -> list[list[list[str]]]:
    """The lists of names that a model might read, in groups of falling priority."""
    fields = readable(theory)
    if reads:
        declared = {field.name for field in fields}
        names = [
            name if name in declared else columns_by_name(title, [name], fields)[0]
            for name in ([reads] if isinstance(reads, str) else reads)
        ]
        if columns and len(columns) == len(names):
            check_order(title, columns, names, fields)
        return [[names]]
    if columns:
        return [[columns_by_name(title, columns, fields)]]
    inputs = [field.name for field in theory.inputs]
    features = [k for k in theory.quantities if _varies(_reading(k, theory, knowledge))]
    used = {name for feature in features for name in theory.reads(feature)}
    final = [name for name in features if name not in used]
    others = [names for names in (features, final, inputs + features, inputs + final) if features]
    others = [list(names) for names in dict.fromkeys(map(tuple, others))]
    return [[inputs, *others]] if theory.timed else [[inputs], others]


def _varies(reading: InputSignal) -> bool:
    return reading.least < reading.most


def _layouts(
    count: int,
    stated: tuple[int | None, ...] | None,
    asked: Shape | None,
    every: int,
    channels_last: bool = False,
) -> Iterator[tuple[Shape, bool]]:
    """Each shape that `count` readings could fill, and whether it goes reading by reading."""
    if asked:
        shapes = [asked]
    elif stated is None:
        shapes = [
            (count,),
            (count, every),
            (every, count),
        ]
        if count == 1:
            shapes.append((every,))
    elif None in stated:
        sizes = dict.fromkeys((count, every) if every > 1 else (count,))
        shapes = [tuple(size if n is None else n for n in stated) for size in sizes]
    else:
        shapes = [tuple(n or 0 for n in stated)]
    for shape in dict.fromkeys(shapes):
        axes, size = [n for n in shape if n != 1], math.prod(shape)
        if min(shape, default=1) < 1 or size > MAX_TAPS or size > count * MAX_WINDOW:
            continue
        # A flat model with a multiple of the readings is more often a mistake than a window.
        if size == count or (count == 1 and (asked or len(shape) > 1 or every > 1)):
            yield shape, False
        elif len(axes) == 2 and count in axes:
            yield shape, axes[1] != count if channels_last else axes[0] == count
