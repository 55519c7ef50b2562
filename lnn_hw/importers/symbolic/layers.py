"""The layers of neural networks, on symbolic values, for every front end."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import sparse, special

from lnn_hw.importers.limits import MAX_TAPS
from lnn_hw.importers.symbolic.network import (
    Clip,
    Greatest,
    Positive,
    SmoothFunction,
    Softmax,
    TapReduction,
    extents,
    pooled,
)
from lnn_hw.importers.symbolic.values import Tensor, Values, joined, moved

SIGMOID, TANH = SmoothFunction(special.expit, 8, 0.25), SmoothFunction(np.tanh, 4, 1)
ERF = SmoothFunction(special.erf, 4, 2)
# What is left of these once a ReLU is taken away is flat at both ends, and so fits a table.
GELUS = {
    "none": SmoothFunction(lambda x: x * special.ndtr(x) - x.clip(0), 4, 0.5),
    "tanh": SmoothFunction(
        lambda x: x * special.expit(1.59577 * x + 0.071355 * x**3) - x.clip(0), 4, 0.5
    ),
}
SILU = SmoothFunction(lambda x: x * special.expit(x) - x.clip(0), 16, 0.5)
ELU = SmoothFunction(lambda x: np.expm1(x.clip(max=0)), 8, 1)
SELU_ALPHA, SELU_GAIN = 1.6732632, 1.050701
SOFTPLUS = SmoothFunction(lambda x: np.logaddexp(0, -np.abs(x)), 8, 0.5)


def clip(x: Values, least: float = -np.inf, most: float = np.inf) -> Values:
    if not least <= most:
        raise ValueError(f"its limits are {least} and {most}")
    return x.each(Clip(least, most), lambda values: values.clip(least, most))


def relu(x: Values) -> Values:
    return clip(x, 0)


def leaky_relu(x: Values, slope: Tensor | float) -> Values:
    x = x.settled()
    return x * slope + relu(x) * (1 - slope)


def maximum(a: Tensor, b: Tensor) -> Values:
    return relu(a - b) + b


def absolute(x: Values) -> Values:
    return leaky_relu(x, -1)


def power(x: Values, exponent: Tensor | float) -> Values:
    if isinstance(exponent, Values) or np.unique(exponent).tolist() not in ([1], [2], [3], [4]):
        raise ValueError("its exponent is not 1, 2, 3 or 4")
    x = x if np.max(exponent) == 1 else x.settled()
    return reduce(lambda product, _: product * x, range(1, int(np.max(exponent))), x)


def positive(x: Values) -> Values:
    return x.each(Positive(), lambda values: (values > 0).astype(float))


def where(truth: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return (a - b) * truth + b


def curve(x: Values, shape: SmoothFunction) -> Values:
    if x.network.probe:
        return x.network.probe(x, shape)
    # A layer's neurons share one table, which need not reach where none of them can get.
    needed = 2.0 ** math.ceil(math.log2(16 * x.extent().reach + 2**-20))
    return x.each(replace(shape, reach=min(shape.reach, needed)), shape.function)


def smooth_relu(x: Values, rest: SmoothFunction, scale: float = 1) -> Values:
    x = x.settled()
    return relu(x) + curve(x, rest) * scale


def selu(x: Values, alpha: float = SELU_ALPHA, gain: float = SELU_GAIN) -> Values:
    return smooth_relu(x, ELU, alpha) * gain


def hard_sigmoid(x: Values, slope: float = 1 / 6, middle: float = 0.5) -> Values:
    return clip(x * slope + middle, 0, 1)


def softmax(x: Values, axis: int) -> Values:
    last = x.moveaxis(axis, -1)
    rows = last.reshape(-1, last.shape[-1])
    shares = special.softmax(rows.examples, 1)
    columns = [rows.computed(Softmax(k), shares[:, k]) for k in range(rows.shape[1])]
    return joined(columns).reshape(-1, *last.shape[:-1]).moveaxis(0, axis)


def batch_norm(
    x: Values,
    mean: Tensor,
    variance: NDArray,
    gain: Tensor | float,
    bias: Tensor | float,
    epsilon: float,
) -> Values:
    return ((x.moveaxis(1, -1) - mean) / np.sqrt(variance + epsilon) * gain + bias).moveaxis(-1, 1)


def same_padding(
    sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> list[tuple[int, int]]:
    """The padding that gives a result for every stride. Any odd one comes last."""
    totals = (
        max(0, (-(-size // stride) - 1) * stride + (width - 1) * dilation + 1 - size)
        for size, width, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True)
    )
    return [(total // 2, total - total // 2) for total in totals]


def pad(x: Values, pads: Sequence[Sequence[int]], mode: Any = "constant") -> Values:
    x.check_size(math.prod(n + int(a) + int(b) for n, (a, b) in zip(x.shape, pads, strict=True)))
    return moved(lambda places: np.pad(places, pads, mode), x)


def patches(
    x: Values,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[tuple[int, int]],
    dilations: Sequence[int],
    ceil: bool = False,
) -> NDArray[np.int64]:
    """The places that a kernel covers, as the last axis, at each position over the last axes.

    Padding is -1. With `ceil`, a last patch may overhang the padding too, and -2 marks where.
    """
    if min(*kernel, *strides, *dilations) < 1 or np.min(pads) < 0:
        raise ValueError("its kernel, stride, dilation or padding is out of range")
    lead, overhangs, spans, counts = len(x.shape) - len(kernel), [], [], []
    for size, width, stride, (before, after), dilation in zip(
        x.shape[lead:], kernel, strides, pads, dilations, strict=True
    ):
        spans.append((width - 1) * dilation + 1)
        room = size + before + after - spans[-1]
        steps = room // stride
        if ceil and room % stride > 0 and (steps + 1) * stride < size + before:
            steps += 1
        overhangs.append((0, max(0, steps * stride - room)))
        counts.append((max(0, steps + 1) * width, size + before + after + overhangs[-1][1]))
    for sizes in zip(*counts, strict=True):
        x.check_size(math.prod((*x.shape[:lead], *sizes)))
    places = np.pad(x.places, [(0, 0)] * lead + [*pads], constant_values=-1)
    places = np.pad(places, [(0, 0)] * lead + overhangs, constant_values=-2)
    windows: Any = sliding_window_view(places, spans, tuple(range(lead, places.ndim)))
    chosen = windows[..., *(slice(None, None, step) for step in (*strides, *dilations))]
    return chosen.reshape(*chosen.shape[: places.ndim], -1)


def _padded(x: Values, places: NDArray[np.int64]) -> Values:
    return joined([x, np.zeros(2)]).take(places)


def convolve(
    x: Values,
    weights: NDArray,
    bias: Tensor | None,
    strides: Sequence[int],
    pads: Sequence[tuple[int, int]],
    dilations: Sequence[int],
    groups: int,
) -> Values:
    """Convolves `x`, whose axes are the batch, the channels, and then those to slide along."""
    filters, channels, *kernel = weights.shape
    if x.shape[1] != channels * groups or len(x.shape) != weights.ndim or filters % groups:
        raise ValueError(f"values of shape {x.shape} meet filters of shape {weights.shape}")
    if math.prod(x.shape[2:]) == 1:
        x.network.unslid = x.network.layer
    places = np.moveaxis(patches(x, kernel, strides, pads, dilations), 1, -2)
    read = _padded(x.settled(), places.reshape(*places.shape[:-2], groups, -1))
    matrices = x.lift(weights).bias.reshape(groups, filters // groups, -1)
    by_group = [read[..., k, :].mapped(matrix.T) for k, matrix in enumerate(matrices)]
    y = joined(by_group).reshape(groups, *by_group[0].shape).moveaxis(0, -2)
    y = y.reshape(*y.shape[:-2], filters)
    return (y if bias is None else y + bias).moveaxis(-1, 1)


def max_pool(x: Values, places: NDArray[np.int64]) -> Values:
    """The greatest of each patch. Padding never wins."""
    if places.max(-1).min() < 0:
        raise ValueError("a patch holds only padding")
    x, results = x.settled(), []
    terms = [list(_runs(x, np.unique(patch[patch >= 0]), "max")) for patch in _rows(places)]
    order = sorted(range(len(terms)), key=lambda row: len(terms[row]))
    for count, rows in groupby(order, lambda row: len(terms[row])):
        y = _of_terms(x, [[term] for row in rows for term in terms[row]]).reshape(-1, count)
        results.append(y if count == 1 else y.computed(Greatest(), y.examples.max(1)))
    return joined(results).take(np.argsort(order).reshape(places.shape[:-1]))


def sum_pool(x: Values, places: NDArray[np.int64]) -> Values:
    """The sum of each patch."""
    x = x.settled()
    sums = [list(_runs(x, patch[patch >= 0], "sum")) for patch in _rows(places)]
    return _of_terms(x, sums).reshape(*places.shape[:-1])


def average_pool(x: Values, places: NDArray[np.int64], count_padding: bool = False) -> Values:
    least_counted = -1 if count_padding else 0  # `patches` marks padding with -1.
    return sum_pool(x, places) / (places >= least_counted).sum(-1)


def pooled_last(x: Values) -> Values:
    """Moves a weighted sum of many sum pools before the pooling, so that less is stored.

    A few weighted sums of many pools equal a few pools of weighted sums. Values of any other form
    are returned as they are.
    """
    network, taps = x.network, np.unique(x.weights.indices)
    pools = [(network.signals[signal], delay) for signal, delay in network.taps[taps].tolist()]
    runs = {
        pool.op for pool, _ in pools if isinstance(pool.op, TapReduction) and pool.op.op == "sum"
    }
    if len(runs) != 1 or any(pool.op not in runs for pool, _ in pools) or x.size >= len(taps):
        return x
    (run,) = runs
    members = [
        [network.find(pool.forms[0].signals[0], delay + k * run.spacing) for pool, delay in pools]
        for k in range(run.count)
    ]
    sums = Values.of_taps(network, np.array(members)).mapped(x.weights[:, taps].toarray().T)
    return sum_pool(sums, sums.places.T).reshape(*x.shape) + x.bias


def along(x: Values, axes: Sequence[int], keep: bool) -> NDArray[np.int64]:
    """The patches of a reduction over some axes, or over all if none is named."""
    axes = sorted(range(len(x.shape))[axis] for axis in axes) or range(len(x.shape))
    shape = [1 if k in axes else n for k, n in enumerate(x.shape) if keep or k not in axes]
    return np.moveaxis(x.places, axes, range(-len(axes), 0)).reshape(*shape, -1)


def _rows(places: NDArray[np.int64]) -> NDArray[np.int64]:
    return places.reshape(-1, places.shape[-1])


# A tap, its weight and a bias.
_Term = tuple[int, float, float]


def _runs(x: Values, places: NDArray[np.int64], op: Literal["sum", "max"]) -> Iterator[_Term]:
    """Settled values as terms, where evenly spaced taps of one signal have become one term."""
    network, alike = x.network, dict[tuple[int, float, float], list[tuple[int, int]]]()
    for place in places.tolist():
        start, end = x.weights.indptr[place : place + 2]
        if start == end:
            yield 0, 0.0, x.bias.flat[place]
            continue
        signal, delay = network.taps[tap := x.weights.indices[start]].tolist()
        key = signal, x.weights.data[start], x.bias.flat[place]
        alike.setdefault(key, []).append((delay, tap))
    for (signal, weight, bias), members in alike.items():
        delays, taps = zip(*sorted(members), strict=True)
        gaps = set(np.diff(delays).tolist())
        if len(gaps) != 1 or 0 in gaps:
            yield from ((tap, weight, bias) for tap in taps)
            continue
        run = TapReduction("min" if op == "max" and weight < 0 else op, len(taps), gaps.pop())
        results = getattr(np.array([network.examples[tap] for tap in taps]), run.op)(0)
        if (signal, run) not in network.runs:
            network.runs[signal, run] = network.part(run, signal, pooled(extents(results[None])))
        tap = network.tap(network.runs[signal, run], delays[0], results)
        yield tap, weight, bias * (len(taps) if op == "sum" else 1)


def _of_terms(x: Values, sums: list[list[_Term]]) -> Values:
    rows = np.arange(len(sums)).repeat([len(terms) for terms in sums])
    taps, weights, biases = np.array([term for terms in sums for term in terms]).reshape(-1, 3).T
    matrix = sparse.csr_array((weights, (rows, taps.astype(int))), (len(sums), MAX_TAPS))
    matrix.eliminate_zeros()
    return Values(x.network, matrix, np.bincount(rows, biases, len(sums)).astype(float))
