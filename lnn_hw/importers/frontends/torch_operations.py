"""What each of PyTorch's operations computes, on symbolic values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils._pytree import tree_leaves

from lnn_hw.importers.source import SourceResult
from lnn_hw.importers.symbolic import layers
from lnn_hw.importers.symbolic.recurrent import recurrent
from lnn_hw.importers.symbolic.values import Values, joined
from lnn_hw.model.units.recurrent import CellKind


def _only_if(wanted: bool, result: Callable[[], Any]) -> Any:
    if not wanted:
        raise ValueError
    return result()


def _convolution(
    x: Values,
    weights: NDArray,
    bias: NDArray | None,
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    transposed: bool,
    _: Any,
    groups: int,
) -> Values:
    if transposed or isinstance(weights, Values):
        raise ValueError
    strides, padding, dilations = (
        _per_axis(k, weights.ndim - 2) for k in (strides, padding, dilations)
    )
    return layers.convolve(x, weights, bias, strides, [(p, p) for p in padding], dilations, groups)


def _per_axis(value: int | Sequence[int], axes: int) -> list[int]:
    return np.broadcast_to(value, axes).tolist()


def _patches(
    axes: int, x: Values, kernel: Any, strides: Any, padding: Any, dilations: Any, ceil: bool
) -> NDArray[np.int64]:
    sizes = (_per_axis(part, axes) for part in (kernel, strides or kernel, padding, dilations))
    kernel, strides, padding, dilations = sizes
    return layers.patches(x, kernel, strides, [(p, p) for p in padding], dilations, ceil)


def _max_pool(axes: int) -> Callable[..., Values]:
    return lambda x, *sizes: layers.max_pool(x, _patches(axes, x, *sizes))


def _average_pool(axes: int) -> Callable[..., Values]:
    def pool(
        x: Values,
        kernel: Any,
        strides: Any,
        pads: Any,
        ceil: bool,
        count: bool,
        divisor: Any = None,
    ) -> Values:
        places = _patches(axes, x, kernel, strides, pads, 1, ceil)
        return (
            layers.sum_pool(x, places) / divisor
            if divisor
            else layers.average_pool(x, places, count)
        )

    return pool


def _adaptive(pool: Callable[[Values, NDArray], Values]) -> Callable[..., Values]:
    def adaptive(x: Values, sizes: Sequence[int]) -> Values:
        for axis, count in enumerate(sizes, -len(sizes)):
            x, length = x.moveaxis(axis, -1), x.shape[axis]
            cuts = np.arange(count + 1) * length / count
            starts, ends = np.floor(cuts[:-1]).astype(int), np.ceil(cuts[1:]).astype(int)
            index = starts[:, None] + np.arange((ends - starts).max())
            places = np.where(index < ends[:, None], x.places[..., index % length], -2)
            x = pool(x, places).moveaxis(-1, axis)
        return x

    return adaptive


def _reduction(pool: Callable[[Values, NDArray], Values]) -> Callable[..., Values]:
    def reduction(x: Values, axes: Any = None, keep: bool = False, *_: Any) -> Values:
        return pool(x, layers.along(x, [] if axes is None else np.ravel(axes).tolist(), keep))

    return reduction


def _greatest(x: Any, other: Any = None, *rest: Any) -> Values:
    if isinstance(other, Values | np.ndarray):
        return layers.maximum(x, other)
    return _reduction(layers.max_pool)(x, other, *rest)


def _least(x: Any, other: Any = None, *rest: Any) -> Values:
    return -_greatest(-x, -other if isinstance(other, Values | np.ndarray) else other, *rest)


def _clamp(x: Values, least: Any = None, most: Any = None) -> Values:
    if isinstance(least, np.ndarray) or isinstance(most, np.ndarray):
        x = x if least is None else layers.maximum(x, least)
        return x if most is None else -layers.maximum(-x, -most)
    return layers.clip(x, -np.inf if least is None else least, np.inf if most is None else most)


def _batch_norm(
    x: Values,
    gain: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    _: float,
    eps: float,
    *rest: Any,
) -> Values:
    if training:
        x.network.refuse("normalises by each batch. Let it track running statistics.")
    return layers.batch_norm(
        x, mean, variance, 1 if gain is None else gain, 0 if bias is None else bias, eps
    )


def _stacked(kind: CellKind) -> Callable[..., list[Values]]:
    """A recurrent module of any depth, in one or both directions."""

    def run(
        x: Values,
        start: Any,
        weights: list[NDArray],
        biased: bool,
        depth: int,
        _dropout: float,
        _training: bool,
        both: bool,
        batch_first: bool,
    ) -> list[Values]:
        ways, size = 2 if both else 1, 4 if biased else 2
        batch_axis = 0 if batch_first else 1
        if len(weights) != depth * ways * size or x.shape[batch_axis] != 1:
            raise ValueError
        groups = (weights[k : k + size] for k in range(0, len(weights), size))
        x, last = x.reshape(-1, x.shape[-1]), list[Values]()
        for _ in range(depth):
            sides = []
            for order in (1, -1)[:ways]:
                first = [state[len(last), 0] for state in tree_leaves(start)]
                states = recurrent(kind, x[::order], *next(groups), start=first)
                last.append(states[:, -1])
                sides.append(states[0, ::order].moveaxis(0, 1))
            x = joined(sides).reshape(-1, x.shape[0]).moveaxis(0, 1)
        final = joined(last).reshape(len(last), *last[0].shape)
        return [x, *(final[:, k] for k in range(final.shape[1]))]

    return run


def _argmax(x: Values, axis: int | None, _keep: bool) -> SourceResult:
    is_over_all = axis is None or x.shape[axis] == x.size
    return _only_if(is_over_all, lambda: SourceResult(x.reshape(-1), range(x.size)))


# Each takes the arguments of its ATen operation in order.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha: a + b * alpha,
    "sub": lambda a, b, alpha: a - b * alpha,
    "rsub": lambda a, b, alpha: b - a * alpha,
    "mul": lambda a, b: a * b,
    "div": lambda a, b, mode=None: _only_if(mode is None, lambda: a / b),
    "neg": lambda x: -x,
    "pow": layers.power,
    "abs": layers.absolute,
    "linear": lambda x, weights, bias: x @ weights.T + (0 if bias is None else bias),
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), lambda a, b: a @ b),
    "addmm": lambda bias, a, b, beta, alpha: (a @ b) * alpha + bias * beta,
    "convolution": _convolution,
    "batch_norm": _batch_norm,
    **{f"max_pool{n}d{rest}": _max_pool(n) for n in (1, 2) for rest in ("", "_with_indices")},
    **{f"avg_pool{n}d": _average_pool(n) for n in (1, 2)},
    **{f"adaptive_avg_pool{n}d": _adaptive(layers.average_pool) for n in (1, 2)},
    **{f"adaptive_max_pool{n}d": _adaptive(layers.max_pool) for n in (1, 2)},
    "sum": _reduction(layers.sum_pool),
    "mean": _reduction(layers.average_pool),
    **dict.fromkeys(("max", "amax", "maximum"), _greatest),
    **dict.fromkeys(("min", "amin", "minimum"), _least),
    "relu": layers.relu,
    **dict.fromkeys(("clamp", "hardtanh", "clamp_min"), _clamp),
    "clamp_max": lambda x, most: _clamp(x, None, most),
    "leaky_relu": layers.leaky_relu,
    "_prelu_kernel": layers.leaky_relu,
    "sigmoid": lambda x: layers.curve(x, layers.SIGMOID),
    "erf": lambda x: layers.curve(x, layers.ERF),
    "tanh": lambda x: layers.curve(x, layers.TANH),
    "hardsigmoid": layers.hard_sigmoid,
    "hardswish": lambda x: x * layers.hard_sigmoid(x),
    "gelu": lambda x, form: layers.smooth_relu(x, layers.GELUS[form]),
    "silu": lambda x: layers.smooth_relu(x, layers.SILU),
    "elu": lambda x, alpha, gain, inner: (
        layers.smooth_relu(x * inner, layers.ELU, alpha * inner) * (gain / inner)
    ),
    "softplus": lambda x, beta, _: layers.smooth_relu(x * beta, layers.SOFTPLUS) / beta,
    **dict.fromkeys(
        ("softmax", "log_softmax", "_softmax", "_log_softmax"),
        lambda x, axis, _: layers.softmax(x, axis),
    ),
    "argmax": _argmax,
    "gru": _stacked("gru"),
    "lstm": _stacked("lstm"),
    "rnn_tanh": _stacked("rnn"),
}
