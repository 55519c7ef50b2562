"""Pictures of a stream: each label's spectrum with the model's bands, and one recording."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.frontend.spectra import spectra
from lnn_hw.model.network import Model
from lnn_hw.report.curves import Points, Ticks, log_ticks, ticks
from lnn_hw.rules.elements import Feature, parts
from lnn_hw.rules.features import FEATURES, Band
from lnn_hw.rules.fields import Field
from lnn_hw.rules.parser import theory_of

MOST_INPUTS, MOST_LABELS, LONGEST_BLOCK, COLUMNS = 6, 16, 1024, 900


@dataclass(frozen=True)
class Spectrum:
    """The mean spectrum of one input for each label, with the bands that the model reads.

    `curves` are by label number. `bands` have a name and two edges. Axes run from 0 to 1.
    """

    input: str
    curves: dict[int, Points]
    bands: list[tuple[str, float, float]]
    frequencies: Ticks
    levels: Ticks


@dataclass(frozen=True)
class TimelinePicture:
    """One recording, with its labels and the model's decisions.

    `traces` outline the inputs. Labels come as `strips` of runs, and numbers as `lines`.
    """

    name: str
    wrong: int
    decisions: int
    traces: dict[str, Points]
    strips: dict[str, list[tuple[float, float, int]]]
    lines: dict[str, Points]
    times: Ticks


@dataclass(frozen=True)
class SignalPictures:
    """The pictures of a stream: some inputs' spectra, and one recording."""

    output: Field
    spectra: list[Spectrum]
    timeline: TimelinePicture


def draw(model: Model, rows: Rows | None) -> SignalPictures | None:
    """The pictures of some rows, or None unless they are a stream."""
    if rows is None or not model.timed or len(rows) < 2:
        return None
    output = model.outputs[0]
    targets = rows.targets.get(output.name)
    classes = np.zeros(len(rows), int)
    if targets is not None and 0 < len(output.labels) <= MOST_LABELS:
        classes = targets
    bands = _bands(model)
    numbers = [k for k, field in enumerate(model.inputs) if field.kind == "number"]
    shown = sorted(numbers, key=lambda k: -len(bands.get(model.inputs[k].name, ())))[:MOST_INPUTS]
    input_spectra = (_spectrum(model, rows, k, classes, bands) for k in shown if model.rate)
    return SignalPictures(
        output, list(filter(None, input_spectra)), _timeline(model, rows, sorted(shown))
    )


def _bands(model: Model) -> dict[str, list[tuple[str, Band]]]:
    """For each input, the bands that are taken straight from it, with the quantity's name."""
    by_input: dict[str, list[tuple[str, Band]]] = {}
    for name, quantity in theory_of(model).quantities.items() if model.written else ():
        for part in parts(quantity):
            if isinstance(part, Feature) and isinstance(part.operand, str):
                settings = FEATURES[part.op].grouped(part.settings)
                named_bands = [(name, value) for kind, value in settings if kind is Band]
                by_input.setdefault(part.operand, []).extend(named_bands)
    return by_input


def _spectrum(
    model: Model,
    rows: Rows,
    column: int,
    classes: NDArray,
    bands: dict[str, list[tuple[str, Band]]],
) -> Spectrum | None:
    field, rate = model.inputs[column], float(model.rate or 1)
    length = min(LONGEST_BLOCK, int(np.median(np.diff(rows.bounds()))) // 2, max(model.every, 256))
    if length < 16 or not len((blocks := spectra(rows, column, length, rate, classes >= 0)).rows):
        return None
    input_bands, decibels = (
        bands.get(field.name, []),
        10 * np.log10(blocks.power * float(field.step) ** 2),
    )
    labels = classes[blocks.rows]
    means = {int(label): decibels[labels == label].mean(axis=0) for label in np.unique(labels)}
    least, most = np.min(list(means.values())) - 1, np.max(list(means.values())) + 1
    first, last = blocks.frequencies[[0, -1]]
    # Low bands would be slivers on an even scale.
    stretched = any(band.high < last / 16 for _, band in input_bands)

    def place(hertz: NDArray) -> NDArray:
        scaled = np.log(hertz / first) / np.log(last / first) if stretched else hertz / last
        return scaled.clip(0, 1)

    across = place(blocks.frequencies)
    return Spectrum(
        field.name,
        {
            k: list(zip(across, (mean - least) / (most - least), strict=True))
            for k, mean in means.items()
        },
        [
            (name, low, high)
            for name, band in input_bands
            for low, high in [place(np.array(band, float))]
        ],
        log_ticks(first, last) if stretched else ticks(0, last),
        ticks(least, most),
    )


def _timeline(model: Model, rows: Rows, columns: list[int]) -> TimelinePicture:
    """The picture of the recording with the most wrong decisions, which a reader looks for."""
    output, bounds = model.outputs[0], rows.bounds()
    due, results = decisions(model.graph, rows.codes, rows.first)
    answers = results[:, 0] if output.labels else output.values(results[:, 0])
    targets, wrong = rows.targets.get(output.name), np.zeros(len(due))
    if targets is not None:
        misses = targets[due] != answers if output.labels else np.abs(targets[due] - answers)
        wrong = np.where(rows.known(output.name)[due], misses, 0)
    recordings = np.searchsorted(bounds, due, "right") - 1
    worst = int(np.bincount(recordings, wrong, len(bounds) - 1).argmax())
    start, end, in_worst = bounds[worst], bounds[worst + 1], recordings == worst
    edges = np.unique(np.linspace(start, end, COLUMNS, endpoint=False).astype(int))
    across = (edges - start) / (end - start)
    traces = {}
    for column in columns:
        codes = rows.codes[start:end, column]
        high, low = (f.reduceat(codes, edges - start) for f in (np.maximum, np.minimum))
        heights = (np.r_[high, low[::-1]] - low.min()) / max(high.max() - low.min(), 1)
        traces[model.inputs[column].name] = list(
            zip([*across, *across[::-1]], heights, strict=True)
        )
    # A decision is drawn over the rows that led to it. A wrong one is never hidden by a right one.
    ends = np.searchsorted(due[in_worst], edges)
    series = {} if targets is None else {"label": targets[edges]}
    series["decision"] = np.append(answers[in_worst], -1 if output.labels else np.nan)[ends]
    if output.labels:
        missed = in_worst & (wrong > 0)
        series["decision"][np.searchsorted(edges, due[missed], "right") - 1] = answers[missed]
    strips = {title: _runs(values, across) for title, values in series.items() if output.labels}
    lines = {
        title: [(x, y) for x, y in zip(across, heights, strict=True) if np.isfinite(y)]
        for title, values in ({} if output.labels else series).items()
        for heights in [((values - float(output.low)) / float(output.high - output.low)).clip(0, 1)]
    }
    name = rows.names[worst] if rows.names else ""
    times = ticks(0, (end - start) / float(model.rate or 1))
    return TimelinePicture(
        name, int((wrong[in_worst] > 0).sum()), int(in_worst.sum()), traces, strips, lines, times
    )


def _runs(labels: NDArray, across: NDArray) -> list[tuple[float, float, int]]:
    """The start, the end and the label of each stretch that has one."""
    places, runs, start = [*across, 1.0], [], 0
    for label, group in groupby(labels.tolist()):
        end = start + len(list(group))
        if label >= 0:
            runs.append((places[start], places[end], label))
        start = end
    return runs
