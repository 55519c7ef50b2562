"""What each of TensorFlow Lite's operations computes, on symbolic values or on constants."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.importers.limits import MAX_ELEMENTS
from lnn_hw.importers.source import SourceResult
from lnn_hw.importers.symbolic import layers
from lnn_hw.importers.symbolic.recurrent import recurrent
from lnn_hw.importers.symbolic.values import Tensor, Values, moved, stacked

# The limits that each number of a fused activation stands for. Number 4 is tanh.
_CLIPS = {1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}
_TANH, _SAME = 4, 0


def activated(x: Tensor, fused: int) -> Tensor:
    if not fused:
        return x
    assert isinstance(x, Values)
    return layers.curve(x, layers.TANH) if fused == _TANH else layers.clip(x, *_CLIPS[fused])


def _require_constants(*tensors: Any) -> None:
    if any(isinstance(tensor, Values) for tensor in tensors):
        raise NotImplementedError(" with weights or places that depend on the readings")


def _sized(shape: Sequence[int]) -> tuple[int, ...]:
    if math.prod(abs(int(size)) for size in shape) > MAX_ELEMENTS:
        raise NotImplementedError(f" with over {MAX_ELEMENTS:,} values")
    return tuple(map(int, shape))


def _fully_connected(options: Any, x: Tensor, weights: NDArray, bias: Any = None) -> Tensor:
    _require_constants(weights)
    rows = x if options.keepNumDims else x.reshape(-1, weights.shape[1])
    return rows @ weights.T + (0 if bias is None else bias)


def _matrix_product(options: Any, a: Tensor, b: Tensor) -> Tensor:
    a, b = (
        moved(np.matrix_transpose, x) if flip else x
        for x, flip in ((a, options.adjX), (b, options.adjY))
    )
    return a @ b


def _geometry(options: Any, x: Values, kernel: Sequence[int]) -> tuple[Any, Any, Any]:
    """The strides, the padding and the dilations. `x` has its channels first."""
    strides = options.strideH, options.strideW
    dilations = [getattr(options, f"dilation{axis}Factor", 1) for axis in "HW"]
    if options.padding == _SAME:
        return strides, layers.same_padding(x.shape[2:], kernel, strides, dilations), dilations
    return strides, [(0, 0)] * 2, dilations


def _conv(options: Any, x: Values, weights: NDArray, bias: Any = None) -> Values:
    """Translates a convolution.

    The weights' axes are the filters, the height, the width and the channels of a group.
    """
    _require_constants(weights)
    x, filters = x.moveaxis(-1, 1), np.moveaxis(weights, -1, 1)
    geometry, groups = _geometry(options, x, filters.shape[2:]), x.shape[1] // filters.shape[1]
    return layers.convolve(x, filters, bias, *geometry, groups).moveaxis(1, -1)


def _pool(pool: Callable[[Values, NDArray], Values]) -> Callable[..., Values]:
    def pooled(options: Any, x: Values) -> Values:
        x, kernel = x.moveaxis(-1, 1), (options.filterHeight, options.filterWidth)
        return pool(x, layers.patches(x, kernel, *_geometry(options, x, kernel))).moveaxis(1, -1)

    return pooled


def _reduction(pool: Callable[[Values, NDArray], Values], sign: int = 1) -> Callable[..., Values]:
    def reduction(options: Any, x: Values, axes: NDArray) -> Values:
        if not axes.size:
            return x
        return pool(x * sign, layers.along(x, axes.ravel().tolist(), options.keepDims)) * sign

    return reduction


def _strided_slice(options: Any, x: Tensor, begin: Any, end: Any, strides: Any) -> Tensor:
    index: list[Any] = []
    for axis, (first, last, stride) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << axis
        last = first + last if options.offset else last
        if options.ellipsisMask & bit:
            index.append(...)
        elif options.newAxisMask & bit:
            index.append(None)
        elif options.shrinkAxisMask & bit:
            index.append(first)
        else:
            first = None if options.beginMask & bit else first
            index.append(slice(first, None if options.endMask & bit else last, stride))
    return x[tuple(index)]


def _slice(_: Any, x: Tensor, begin: NDArray, sizes: NDArray) -> Tensor:
    """Translates a slice, which may be empty where a loop writes a step into a sequence."""
    index = tuple(slice(a, None if n < 0 else a + n) for a, n in zip(begin, sizes, strict=True))
    if isinstance(x, Values) and not x.bias[index].size:
        return x.bias[index]
    return x[index]


def _concatenated(options: Any, *parts: Tensor) -> Tensor:
    filled = [part for part in parts if part.size] or parts
    return moved(lambda *arrays: np.concatenate(arrays, options.axis), *filled)


def _updated(_: Any, x: Tensor, part: Tensor, begin: NDArray) -> Tensor:
    def update(target: NDArray, new: NDArray) -> NDArray:
        target = target.copy()
        target[*(slice(a, a + n) for a, n in zip(begin, new.shape, strict=True))] = new
        return target

    return moved(update, x, part)


def _blocks_to_batch(_: Any, x: Values, blocks: NDArray, pads: NDArray) -> Values:
    """With `_batch_to_blocks` around a convolution, this is how the converter dilates one."""
    x, count = layers.pad(x, [(0, 0), *pads, (0, 0)]), len(blocks)
    sizes = [size // block for size, block in zip(x.shape[1:-1], blocks, strict=True)]
    x = x.reshape(x.shape[0], *np.ravel([sizes, blocks], "F"), x.shape[-1])
    x = x.moveaxis(range(2, 2 * count + 1, 2), range(count))
    return x.reshape(-1, *sizes, x.shape[-1])


def _batch_to_blocks(_: Any, x: Values, blocks: NDArray, crops: NDArray) -> Values:
    sizes, count = np.array(x.shape[1:-1]) * blocks, len(blocks)
    x = x.reshape(*blocks, -1, *x.shape[1:]).moveaxis(range(count), range(2, 2 * count + 1, 2))
    x = x.reshape(-1, *sizes, x.shape[-1])
    return x[:, *(slice(a, size - b) for (a, b), size in zip(crops, sizes, strict=True))]


def _lstm(options: Any, x: Values, *inputs: Any) -> Values:
    """Translates a fused LSTM, whose gates are in PyTorch's order and whose states start at 0."""
    _require_constants(*inputs)
    weights, biases, others = (
        inputs[:8],
        inputs[11:15],
        (*inputs[8:11], *inputs[15:17], *inputs[19:]),
    )
    unusual = any(k is None for k in (*weights, *biases)) or any(k is not None for k in others)
    if unusual or options.fusedActivationFunction != _TANH:
        raise NotImplementedError(" with other gates than the usual")
    x = x if options.timeMajor else x.moveaxis(0, 1)
    matrices = np.vstack(weights[:4]), np.vstack(weights[4:])
    hidden = recurrent("lstm", x[:, 0], *matrices, np.concatenate(biases))[0]
    y = hidden[:, None].broadcast((*x.shape[:2], hidden.shape[1]))
    return y if options.timeMajor else y.moveaxis(0, 1)


def _argmax(_: Any, x: Values, axis: NDArray) -> SourceResult:
    if x.size != x.shape[axis.item()]:
        raise NotImplementedError(" over anything but a row of scores")
    return SourceResult(x.reshape(-1), range(x.size))


def _symbolic_or_constant(
    symbolic: Callable[..., Any], constant: Callable[..., Any]
) -> Callable[..., Any]:
    """An operation that the converter also uses to count the steps of a loop."""
    return lambda _, *parts: (
        symbolic if any(isinstance(part, Values) for part in parts) else constant
    )(*parts)


# Each takes the operation's options, and then its inputs. These only move elements.
MOVES: dict[str, Callable[..., Any]] = {
    "RESHAPE": lambda o, x, shape=None: x.reshape(*(o.newShape if shape is None else shape)),
    "EXPAND_DIMS": lambda _, x, axis: moved(lambda k: np.expand_dims(k, axis.item()), x),
    "SQUEEZE": lambda o, x: moved(
        lambda k: k.squeeze(
            None if o.squeezeDims is None or not len(o.squeezeDims) else tuple(o.squeezeDims)
        ),
        x,
    ),
    "TRANSPOSE": lambda _, x, order: x.transpose(*order),
    "STRIDED_SLICE": _strided_slice,
    "SLICE": _slice,
    "GATHER": lambda o, x, places: moved(lambda k: k.take(places, o.axis), x),
    "REVERSE_V2": lambda _, x, axes: moved(lambda k: np.flip(k, axes.tolist()), x),
    "CONCATENATION": _concatenated,
    "PACK": lambda o, *parts: stacked(parts, o.axis),
    "UNPACK": lambda o, x: moved(lambda k: list(np.moveaxis(k, o.axis, 0)), x),
    "SPLIT": lambda o, axis, x: moved(
        lambda k: np.split(k, min(o.numSplits, k.size), axis.item()), x
    ),
    "SPLIT_V": lambda _, x, sizes, axis: moved(
        lambda k: np.split(k, sizes.cumsum()[:-1], axis.item()), x
    ),
    "DYNAMIC_UPDATE_SLICE": _updated,
    "PAD": lambda _, x, pads: layers.pad(x, pads),
    "MIRROR_PAD": lambda o, x, pads: layers.pad(x, pads, "symmetric" if o.mode else "reflect"),
    "SPACE_TO_BATCH_ND": _blocks_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_blocks,
    "BROADCAST_TO": lambda _, x, shape: moved(lambda k: np.broadcast_to(k, _sized(shape)), x),
}
OPERATIONS: dict[str, Callable[..., Any]] = MOVES | {
    "SHAPE": lambda _, x: np.array(x.shape),
    "FILL": lambda _, shape, value: np.full(_sized(shape), value),
    "ZEROS_LIKE": lambda _, x: np.zeros(x.shape),
    "REDUCE_PROD": lambda o, x, axes: x.prod(tuple(axes.ravel()), keepdims=o.keepDims),
    "LOGICAL_AND": lambda _, a, b: a & b,
    "LESS": _symbolic_or_constant(lambda a, b: layers.positive(b - a), np.less),
    "GREATER": _symbolic_or_constant(lambda a, b: layers.positive(a - b), np.greater),
    **dict.fromkeys(("SELECT", "SELECT_V2"), _symbolic_or_constant(layers.where, np.where)),
    **dict.fromkeys(("CAST", "QUANTIZE", "DEQUANTIZE"), lambda _, x: x),
    "ADD": lambda _, a, b: a + b,
    "ADD_N": lambda _, *parts: reduce(add, parts),
    "SUB": lambda _, a, b: a - b,
    "MUL": lambda _, a, b: a * b,
    "DIV": lambda _, a, b: a / b,
    "NEG": lambda _, x: -x,
    "ABS": lambda _, x: layers.absolute(x),
    "SQUARE": lambda _, x: layers.power(x, 2),
    "SQUARED_DIFFERENCE": lambda _, a, b: layers.power(a - b, 2),
    "POW": lambda _, x, exponent: layers.power(x, exponent),
    "MAXIMUM": _symbolic_or_constant(layers.maximum, np.maximum),
    "MINIMUM": _symbolic_or_constant(lambda a, b: -layers.maximum(-a, -b), np.minimum),
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _matrix_product,
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": lambda o, x, weights, *bias: _conv(o, x, weights.swapaxes(0, 3), *bias),
    "MAX_POOL_2D": _pool(layers.max_pool),
    "AVERAGE_POOL_2D": _pool(layers.average_pool),
    "MEAN": _reduction(layers.average_pool),
    "SUM": _reduction(layers.sum_pool),
    "REDUCE_MAX": _reduction(layers.max_pool),
    "REDUCE_MIN": _reduction(layers.max_pool, -1),
    "RELU": lambda _, x: layers.relu(x),
    "RELU6": lambda _, x: layers.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda _, x: layers.clip(x, -1, 1),
    "RELU_0_TO_1": lambda _, x: layers.clip(x, 0, 1),
    "LEAKY_RELU": lambda o, x: layers.leaky_relu(x, o.alpha),
    "PRELU": lambda _, x, slopes: layers.leaky_relu(x, slopes),
    "LOGISTIC": lambda _, x: layers.curve(x, layers.SIGMOID),
    "TANH": lambda _, x: layers.curve(x, layers.TANH),
    "HARD_SWISH": lambda _, x: x * layers.hard_sigmoid(x),
    "GELU": lambda o, x: layers.smooth_relu(x, layers.GELUS["tanh" if o.approximate else "none"]),
    "ELU": lambda _, x: layers.smooth_relu(x, layers.ELU),
    "SOFTMAX": lambda o, x: layers.softmax(x * o.beta, -1),
    "LOG_SOFTMAX": lambda _, x: layers.softmax(x, -1),
    "ARG_MAX": _argmax,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
}
