"""The rounding of quantised models, which the import copies so as to give the same decisions."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from lnn_hw.importers.symbolic import layers
from lnn_hw.importers.symbolic.network import (
    AffineExpression,
    Clip,
    ImportedNetwork,
    LookupSignal,
    NetworkSignal,
    Product,
    Round,
    SmoothFunction,
    Softmax,
)
from lnn_hw.importers.symbolic.values import Values

# A weight of eight bits is at most this far from its zero point. A table has one more entry.
MAX_CODE = 255
# The exponentials in a softmax are rounded to multiples of one over this.
_ONE = 1 << 16
_DECAY = SmoothFunction(lambda x: np.exp(-x.clip(0)), 16, 1)


def rounded(x: Values, least: int, most: int) -> Values:
    """The nearest whole numbers, within limits. Half way between two, it is the greater."""
    network, first = x.network, len(x.network.signals)
    read = [network.signals[signal] for signal in network.taps[x.weights.indices, 0]]
    if any(isinstance(signal.op, Softmax) for signal in read):
        return _rounded_softmax(x, read, least, most)

    def nearest(values: NDArray) -> NDArray:
        return np.floor(values + 0.5).clip(least, most)

    # Operations that only move elements leave them rounded.
    done, single = np.zeros(x.size, bool), np.flatnonzero(x.terms == 1)
    starts = x.weights.indptr[single]
    fits = [_within(read[start], least, most) for start in starts]
    is_unscaled = np.isclose(x.weights.data[starts], 1, 0, 1e-9) & (abs(x.bias.flat[single]) < 1e-9)
    done[single] = np.array(fits, bool) & is_unscaled
    y = x.changed(x.terms == 0, lambda constants: nearest(constants.bias))
    y = y.changed((x.terms > 0) & ~done, lambda rest: rest.each(Round(least, most), nearest))
    for number in range(first, len(network.signals)):
        network.signals[number] = _fused_with_activation(network, network.signals[number])
    return y


def rounded_to_even(x: Values, least: int, most: int) -> Values:
    """As `rounded`, but with ties to the even number, as in ONNX. Only a mean has many ties."""
    weights = x.weights.data
    count = round(1 / weights[0]) if len(weights) and weights[0] > 1 / MAX_CODE else 1
    if count and count % 2 == 0 and np.allclose(weights * count, 1, 0, 1e-9):
        even = rounded(x / 2, least // 2, most // 2 + 1) * 2
        x += (even - x) / (4 * count)
    return rounded(x, least, most)


def _rounded_softmax(x: Values, read: list[NetworkSignal], least: int, most: int) -> Values:
    """Rounds a softmax's results, if the steps of its logits are small enough to make ties.

    A softmax can only end a model, so its rounding matters only where it makes two scores tie.
    """
    network, forms, gain = x.network, read[0].forms, x.weights.data[0]
    delay = network.taps[x.weights.indices[0], 1]
    logits = Values.of_forms(network, forms, delay)
    ops = [network.signals[number].op for form in forms for number in form.signals]
    one_row = len(set(x.weights.indices)) == len(forms) and (x.terms == 1).all()
    if not one_row or (logits.terms != 1).any() or not all(isinstance(op, Round) for op in ops):
        return x
    step = logits.weights.data[0]
    if special.softmax(logits.examples, 0).max(0).min() * gain * -np.expm1(-step) > 1:
        return x
    codes = logits / step
    gaps = rounded(layers.max_pool(codes, codes.places[None]) - codes, 0, MAX_CODE)
    powers = rounded(layers.curve(gaps * step, _DECAY) * _ONE, 0, _ONE) / _ONE
    # The sum lies between 1 and the number of scores, and a curve's table lies around zero.
    middle = 2 ** math.ceil(math.log2(len(forms) / 2))
    reciprocal = SmoothFunction(lambda total: 1 / (total + middle + 1).clip(1), middle, 1)
    scale = layers.curve(powers @ np.ones((len(forms), 1)) - middle - 1, reciprocal)
    places = [getattr(signal.op, "place", 0) for signal in read]
    y = rounded((powers * scale)[places] * gain, least, most)
    for tap, share in zip(y.weights.indices, x.weights.indices, strict=True):
        (number, _), (source, _) = network.taps[[tap, share]]
        unrounded = AffineExpression.of(source, network.signals[source].extent).scaled(gain)
        network.signals[number] = replace(network.signals[number], op=Round(least, most, unrounded))
    return y.reshape(*x.shape)


def _within(signal: NetworkSignal, least: int, most: int) -> bool:
    """Whether a signal is a whole number within some limits."""
    if isinstance(op := signal.op, LookupSignal):
        return least <= min(op.values) and max(op.values) <= most
    return isinstance(op, Round) and least <= op.least and op.most <= most


def _fused_with_activation(network: ImportedNetwork, signal: NetworkSignal) -> NetworkSignal:
    """Fuses a `Round` with the activation before it, so that the activation adds no error."""
    (form,), op = signal.forms, signal.op
    assert isinstance(op, Round)
    inner = [network.signals[number] for number in form.signals]
    if not all(isinstance(source_signal.op, Round) for source_signal in inner):
        sources: set[int] = set()
        values = _on_every_code(network, form, sources)
        if values is not None:
            codes = network.signals[source := sources.pop()].op
            assert isinstance(codes, Round)
            entries = np.round(values).clip(op.least, op.most).astype(int).tolist()
            read = AffineExpression.of(source, network.signals[source].extent)
            return replace(signal, op=LookupSignal(codes.least, tuple(entries), form), forms=[read])
    if len(inner) == 1 and isinstance(clip := inner[0].op, Clip) and inner[0].forms:
        gain = float(form.weights[0])
        ends = np.sort(np.array([clip.least, clip.most]) * gain + form.bias)
        least, most = np.floor(ends + 0.5).clip(op.least, op.most).astype(int).tolist()
        unclipped = inner[0].forms[0].scaled(gain, form.bias)
        return replace(signal, op=Round(least, most, form), forms=[unclipped])
    return signal


def _on_every_code(
    network: ImportedNetwork, form: AffineExpression, sources: set[int]
) -> NDArray | None:
    """A form's value for each code of a `Round` signal, if it depends on nothing else.

    That signal is added to the `sources`.
    """
    if form.delays.any() or not 0 < len(form.signals) <= 2:
        return None
    total = np.array(form.bias)
    for number, weight in zip(form.signals.tolist(), form.weights, strict=True):
        signal = network.signals[number]
        if isinstance(op := signal.op, Round):
            sources.add(number)
            if len(sources) > 1 or op.most - op.least > MAX_CODE:
                return None
            total = total + weight * np.arange(op.least, op.most + 1)
            continue
        if not isinstance(op, Clip | SmoothFunction | Product) or not signal.forms:
            return None
        arguments = []
        for part in signal.forms:
            if (values := _on_every_code(network, part, sources)) is None:
                return None
            arguments.append(values)
        if isinstance(op, Clip):
            total = total + weight * arguments[0].clip(op.least, op.most)
        elif isinstance(op, SmoothFunction):
            total = total + weight * op.function(arguments[0])
        else:
            total = total + weight * arguments[0] * arguments[1]
    return total


def along_axis(values: ArrayLike, rank: int, axis: int) -> NDArray[np.float64]:
    """Scales or zero points, of which there is one, or one for each place along an axis."""
    flat = np.ravel(values).astype(float)
    if flat.size == 1:
        return flat.reshape(())
    return flat.reshape(-1, *[1] * (rank - 1 - range(rank)[axis]))


def common_factor(weights: NDArray[np.float64]) -> float:
    """The largest number of which all weights are small whole multiples, or 0 if there is none."""
    largest = np.abs(weights).max()
    codes = np.outer(np.arange(1, MAX_CODE + 1), np.unique(weights) / largest)
    are_integers = np.abs(codes - codes.round()).max(1) < 1e-6
    return float(largest / (are_integers.argmax() + 1)) if are_integers.any() else 0.0
