"""Each concept's truth value against its reading, over a histogram of the user's rows."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.graph import ops
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.reference import reference_values
from lnn_hw.model.compiler.knowledge import compile_knowledge, compiled_signals
from lnn_hw.model.network import Model
from lnn_hw.model.origin import origin_of
from lnn_hw.model.tracer import Tracer
from lnn_hw.model.units.basic import Unit
from lnn_hw.report.network import CONCEPTS, live
from lnn_hw.rules.elements import Concept, ShapeMembership
from lnn_hw.rules.parser import theory_of
from lnn_hw.rules.phrases import Phrases

MOST_CHARTS, MOST_CURVES, MOST_CLASSES, MOST_ROWS = 12, 5, 10, 20_000
BINS, POINTS = 48, 300

Points = list[tuple[float, float]]
Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class MembershipCurve:
    """A concept's truth value against its reading.

    `written` is the curve before training, where that moved it. Both axes run from 0 to 1.
    """

    name: str
    learned: Points
    written: Points


@dataclass(frozen=True)
class Chart:
    """The curves of the concepts on one quantity.

    `bars` holds a histogram for each class.
    """

    title: str
    ticks: Ticks
    curves: list[MembershipCurve]
    bars: dict[str, list[float]]


def charts(model: Model, rows: Rows | None) -> list[Chart]:
    used, by_source = live(model), defaultdict(list)
    axes = _axes(model)
    for unit in model.units:
        if unit.kind in CONCEPTS and unit.name in used:
            source = used[unit.name][0]
            least, most = model.graph.nodes[model.graph.names[source]].range
            if least < most and source in axes:
                by_source[source].append(unit)
    written: dict[str, Unit] = {}
    with suppress(LnnError):
        written = {unit.name: unit for unit in compile_knowledge(theory_of(model, True)).units}
    sources, signals = list(by_source)[:MOST_CHARTS], None
    if rows and sources:
        block, spread = model.longest or model.every, slice(0, None, len(rows) // MOST_ROWS + 1)
        rows = rows.excerpt(10 * MOST_ROWS * block, block) if model.timed else rows.take(spread)
        due, values = decisions(model.graph, rows.codes, rows.first, signals=sources)
        rows, signals = rows.take(due), values.T if len(due) else None

    drawn = []
    for k, source in enumerate(sources):
        units, bounds = by_source[source], model.graph.nodes[model.graph.names[source]].range
        readings = None if signals is None else signals[k]
        lo, hi = _window(bounds, units, readings)
        codes = np.unique(np.linspace(lo, hi, POINTS).round().astype(np.int64))
        curves = []
        for unit in units[:MOST_CURVES]:
            old = written.get(unit.name)
            moved = old and old != unit and getattr(old, "source", None) == source
            before = _points(old, bounds, codes) if old and moved else []
            curves.append(MembershipCurve(unit.name, _points(unit, bounds, codes), before))
        title, offset, step = axes[source]
        bars = _bars(model, rows, readings, lo, hi) if rows and readings is not None else {}
        drawn.append(Chart(title, ticks(offset + step * lo, offset + step * hi), curves, bars))
    return drawn


def _axes(model: Model) -> dict[str, tuple[str, float, float]]:
    """The signals that are numbers to the user: each one's title, its code 0 and its step."""
    axes = {}
    with suppress(LnnError):
        theory = origin_of(model)
        compiled, phrases = compiled_signals(theory), Phrases(theory)
        for name, signal in theory.signals.items():
            if isinstance(signal, Concept | ShapeMembership):
                scaled = compiled.signal(compiled.linear(signal.quantity, name), name)
                title = phrases.quantity(signal.quantity)
                axes[scaled.name] = title, float(scaled.offset), float(scaled.step)
        for name in theory.quantities.keys() & compiled.named.keys():
            scaled = compiled.named[name]
            axes[scaled.name] = name, float(scaled.offset), float(scaled.step)
    for field in model.inputs:
        if field.kind == "number":
            title = f"{field.name} ({field.unit})" if field.unit else field.name
            axes[field.name] = title, float(field.low), float(field.step)
    return axes


def ticks(first: float, last: float) -> Ticks:
    """Round values between two ends, each with its place from 0 to 1."""
    lo, hi = sorted((first, last))
    power = 10 ** np.floor(np.log10((hi - lo) / 5))
    step = next(power * k for k in (1, 2, 5, 10) if (hi - lo) / (power * k) <= 5)
    values = np.arange(np.ceil(lo / step), np.floor(hi / step + 1e-9) + 1) * step + 0.0
    return [((value - first) / (last - first), f"{value:.6g}") for value in values]


def log_ticks(first: float, last: float) -> Ticks:
    """Round values between two ends, each with its place on a logarithmic axis."""
    ratio = last / first
    steps = [1, 3] if ratio > 300 else [1, 2, 5] if ratio > 10 else [1, 1.5, 2, 3, 5, 7]
    values = np.outer(10.0 ** np.arange(-9, 10), steps).ravel()
    return [(np.log(x / first) / np.log(ratio), f"{x:g}") for x in values if first <= x <= last]


def _truth(unit: Unit, bounds: ops.Range, codes: NDArray) -> NDArray:
    g = Tracer([bounds.width])
    code = g.add(ops.Input(0, bounds.width), within=ops.Range(0, bounds.hi - bounds.lo))
    g.define(unit.source, g.dot([(code, 1)], bounds.lo))  # type: ignore[attr-defined]
    g.define(unit.name, unit.forward(g))
    truth = g.truths[unit.name]
    return reference_values(g.finish([]), np, codes[:, None] - bounds.lo)[truth.node] / truth.true


def _points(unit: Unit, bounds: ops.Range, codes: NDArray) -> Points:
    places = (codes - codes[0]) / max(codes[-1] - codes[0], 1)
    return list(zip(places, _truth(unit, bounds, codes.clip(*bounds)), strict=True))


def _window(bounds: ops.Range, units: list[Unit], readings: NDArray | None) -> tuple[int, int]:
    """The codes that hold nearly all the rows, and everywhere that a curve moves."""
    if readings is None:
        return bounds.lo, max(bounds.hi, bounds.lo + 1)
    codes = np.linspace(*bounds, 4096).astype(np.int64).clip(*bounds)
    moving = [codes[1:][np.diff(_truth(unit, bounds, codes)) != 0] for unit in units]
    shown = np.concatenate([np.quantile(readings, [0.002, 0.998]), *moving])
    margin = np.ptp(shown) / 12 + 1
    lo = max(int(shown.min() - margin), bounds.lo)
    return lo, max(min(int(shown.max() + margin), bounds.hi), lo + 1)


def _bars(model: Model, rows: Rows, readings: NDArray, lo: int, hi: int) -> dict[str, list[float]]:
    """Each class is scaled to its own peak, or a rare one could not be seen."""
    output = model.outputs[0]
    classes = {"rows": np.ones(len(rows), bool)}
    if 0 < len(output.labels) <= MOST_CLASSES and output.name in rows.targets:
        labels = ("no", "yes") if output.kind == "bit" else output.labels
        classes = {label: rows.targets[output.name] == code for code, label in enumerate(labels)}
    bins = min(BINS, hi - lo + 1)
    counts = {
        k: np.histogram(readings[c], bins, (lo - 0.5, hi + 0.5))[0] for k, c in classes.items()
    }
    return {label: list(count / max(count.max(), 1)) for label, count in counts.items()}
