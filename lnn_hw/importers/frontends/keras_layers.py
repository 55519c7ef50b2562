"""What each of Keras's layers and operations computes, on symbolic values.

Layers are known by their names and attributes, which are the same on every back end and in Keras 2.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add, mul
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.importers.symbolic import layers, loops
from lnn_hw.importers.symbolic.values import Tensor, Values, moved, stacked

STATEFUL = " while it is stateful, since each window must start afresh"
ACTIVATIONS: dict[str, Callable[[Values], Values]] = {
    "linear": lambda x: x,
    "relu": layers.relu,
    "relu6": lambda x: layers.clip(x, 0, 6),
    "leaky_relu": lambda x: layers.leaky_relu(x, 0.2),
    "sigmoid": lambda x: layers.curve(x, layers.SIGMOID),
    "tanh": lambda x: layers.curve(x, layers.TANH),
    "hard_tanh": lambda x: layers.clip(x, -1, 1),
    "hard_sigmoid": layers.hard_sigmoid,
    **dict.fromkeys(("hard_silu", "hard_swish"), lambda x: x * layers.hard_sigmoid(x)),
    **dict.fromkeys(("silu", "swish"), lambda x: layers.smooth_relu(x, layers.SILU)),
    "gelu": lambda x: layers.smooth_relu(x, layers.GELUS["none"]),
    "elu": lambda x: layers.smooth_relu(x, layers.ELU),
    "selu": layers.selu,
    "softplus": lambda x: layers.smooth_relu(x, layers.SOFTPLUS),
    **dict.fromkeys(("softmax", "log_softmax"), lambda x: layers.softmax(x, -1)),
}


def numbers(tensor: Any) -> NDArray[np.float64]:
    """The values of a variable, or of a constant tensor of any back end."""
    tensor = tensor.detach().cpu() if hasattr(tensor, "detach") else tensor
    return np.asarray(tensor.numpy() if hasattr(tensor, "numpy") else tensor, float)


def _activated(function: Any, x: Values) -> Values:
    if type(function).__name__ in LAYERS:
        return LAYERS[type(function).__name__](function, x)
    name = getattr(function, "__name__", type(function).__name__)
    if name not in ACTIVATIONS:
        raise NotImplementedError(f" with the activation {name}")
    if name == "hard_sigmoid" and function.__module__.startswith("tf_keras"):
        return layers.hard_sigmoid(x, 0.2)
    return ACTIVATIONS[name](x)


def _biased_and_activated(layer: Any, sums: Values) -> Values:
    """A layer's sums with its bias and its activation. The channels are the last axis."""
    return _activated(layer.activation, sums + (numbers(layer.bias) if layer.use_bias else 0))


def _dense(layer: Any, x: Values) -> Values:
    if getattr(layer, "quantization_mode", None):
        raise NotImplementedError(" once Keras has quantised it")
    return _biased_and_activated(layer, x @ numbers(layer.kernel))


def _channels_last(function: Callable[[Any, Values], Values]) -> Callable[[Any, Values], Values]:
    """A layer that is written for channels on the last axis, for either of Keras's formats."""

    def either(layer: Any, x: Values) -> Values:
        if getattr(layer, "data_format", None) != "channels_first":
            return function(layer, x)
        return function(layer, x.moveaxis(1, -1)).moveaxis(-1, 1)

    return either


def _padding(
    layer: Any, x: Values, kernel: Sequence[int], dilations: Sequence[int]
) -> list[tuple[int, int]]:
    if layer.padding == "same":
        return layers.same_padding(x.shape[1:-1], kernel, layer.strides, dilations)
    if layer.padding == "causal":
        return [((kernel[0] - 1) * dilations[0], 0)]
    return [(0, 0)] * len(kernel)


def _convolved(layer: Any, x: Values, kernel: NDArray, groups: int) -> Values:
    """The `kernel` has the axes to slide along, then the channels of a group, then the filters."""
    pads = _padding(layer, x, kernel.shape[:-2], layer.dilation_rate)
    geometry = layer.strides, pads, layer.dilation_rate, groups
    filters = np.moveaxis(kernel, (-1, -2), (0, 1))
    return layers.convolve(x.moveaxis(-1, 1), filters, None, *geometry).moveaxis(1, -1)


def _conv(layer: Any, x: Values) -> Values:
    return _biased_and_activated(layer, _convolved(layer, x, numbers(layer.kernel), layer.groups))


def _depthwise(layer: Any, x: Values) -> Values:
    kernel = numbers(layer.weights[0])
    return _convolved(layer, x, kernel.reshape(*kernel.shape[:-2], 1, -1), x.shape[-1])


def _separable(layer: Any, x: Values) -> Values:
    mixing = numbers(layer.pointwise_kernel)
    return _biased_and_activated(
        layer, _depthwise(layer, x).settled() @ mixing.reshape(mixing.shape[-2:])
    )


def _pool(pool: Callable[[Values, NDArray], Values], layer: Any, x: Values) -> Values:
    ones = [1] * len(layer.pool_size)
    pads, x = _padding(layer, x, layer.pool_size, ones), x.moveaxis(-1, 1)
    return pool(x, layers.patches(x, layer.pool_size, layer.strides, pads, ones)).moveaxis(1, -1)


def _global_pool(pool: Callable[[Values, NDArray], Values], layer: Any, x: Values) -> Values:
    return pool(x, layers.along(x, range(1, len(x.shape) - 1), layer.keepdims))


def _batch_norm(layer: Any, x: Values) -> Values:
    (axis,) = np.ravel(layer.axis).tolist()
    statistics = numbers(layer.moving_mean), numbers(layer.moving_variance)
    gain = numbers(layer.gamma) if layer.scale else 1
    bias = numbers(layer.beta) if layer.center else 0
    y = layers.batch_norm(x.moveaxis(axis, 1), *statistics, gain, bias, layer.epsilon)
    return y.moveaxis(1, axis)


def _normalisation(layer: Any, x: Values) -> Values:
    mean, deviation = numbers(layer.mean), np.sqrt(numbers(layer.variance)).clip(1e-7)
    return x * deviation + mean if layer.invert else (x - mean) / deviation


def _relu(layer: Any, x: Values) -> Values:
    if layer.threshold:
        raise NotImplementedError(" with a threshold")
    x = x.settled() if layer.negative_slope else x
    y = layers.clip(x, 0, np.inf if layer.max_value is None else float(layer.max_value))
    return y - layers.relu(-x) * layer.negative_slope if layer.negative_slope else y


def _leaky_relu(layer: Any, x: Values) -> Values:
    """Keras 2 calls the slope `alpha`."""
    slope = layer.negative_slope if hasattr(layer, "negative_slope") else layer.alpha
    return layers.leaky_relu(x, slope)


def _cropped(layer: Any, x: Values) -> Values:
    ends = np.reshape(layer.cropping, (-1, 2))
    return x[:, *(slice(a, size - b) for (a, b), size in zip(ends, x.shape[1:], strict=False))]


def _padded(layer: Any, x: Values) -> Values:
    return layers.pad(x, [(0, 0), *np.reshape(layer.padding, (-1, 2)), (0, 0)])


def _concatenated(parts: Sequence[Tensor], axis: int) -> Values:
    return moved(lambda *arrays: np.concatenate(arrays, axis), *parts)


def _cell_step(cell: Any, x: Values, states: list[Any]) -> list[Values]:
    """The states after one step of a GRU, an LSTM or a simple RNN."""
    name, weights, hidden = type(cell).__name__, numbers(cell.recurrent_kernel), x.lift(states[0])
    biases = np.atleast_2d(numbers(cell.bias) if cell.use_bias else 0)
    drives, activate = x @ numbers(cell.kernel) + biases[0], partial(_activated, cell.activation)
    if name == "SimpleRNNCell":
        return [activate(drives + hidden @ weights)]
    gate = partial(_activated, cell.recurrent_activation)
    if name == "LSTMCell":
        sums = (drives + hidden @ weights).reshape(4, 1, -1)
        memory = gate(sums[0]) * activate(sums[2]) + gate(sums[1]) * states[1]
        return [gate(sums[3]) * activate(memory), memory]
    drives = drives.reshape(3, 1, -1)
    from_state = (hidden @ weights + (biases[1] if len(biases) > 1 else 0)).reshape(3, 1, -1)
    update, reset = gate(drives[0] + from_state[0]), gate(drives[1] + from_state[1])
    after_reset = (
        reset * from_state[2] if cell.reset_after else (reset * hidden) @ np.split(weights, 3, 1)[2]
    )
    new = activate(drives[2] + after_reset)
    return [new + update * (hidden - new)]


def _recurrent(layer: Any, x: Values, initial_state: Any = None) -> Any:
    name = type(layer.cell).__name__
    if name not in ("GRUCell", "LSTMCell", "SimpleRNNCell"):
        raise NotImplementedError(f" with a {name}")
    if layer.stateful:
        raise NotImplementedError(STATEFUL)
    x = x.settled()[:, ::-1] if layer.go_backwards else x.settled()

    def body(step: int, states: list[Any]) -> tuple[list[Any], list[Any]]:
        after = _cell_step(layer.cell, x[:, step], states)
        return after, after[:1]

    start = [np.zeros((1, layer.cell.units))] * (2 if name == "LSTMCell" else 1)
    if initial_state is not None:
        start = [*initial_state] if isinstance(initial_state, list | tuple) else [initial_state]
    last, added = loops.run_loop(x.network, loops.Loop(lambda k, _: k < x.shape[1], body), start)
    y = stacked([hidden for (hidden,) in added], 1) if layer.return_sequences else last[0]
    return [y, *last] if layer.return_state else y


def _bidirectional(layer: Any, x: Values) -> Any:
    if layer.return_state:
        raise NotImplementedError(" with `return_state`")
    forward, backward = (_recurrent(k, x) for k in (layer.forward_layer, layer.backward_layer))
    both = [forward, backward[:, ::-1] if layer.return_sequences else backward]
    if layer.merge_mode == "concat":
        return _concatenated(both, -1)
    merges = {"sum": "Add", "mul": "Multiply", "ave": "Average"}
    return LAYERS[merges[layer.merge_mode]](layer, both) if layer.merge_mode else both


def _axes(name: str, function: Callable[[Any, Values], Values]) -> dict[str, Any]:
    return {f"{name}{count}D": _channels_last(function) for count in (1, 2)}


# These act only in training.
_TRAINING_ONLY = (
    *("ActivityRegularization", "AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise"),
    *("Identity", "SpatialDropout1D", "SpatialDropout2D"),
)
# Each takes the layer, and then the arguments of its call.
LAYERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_TRAINING_ONLY, lambda _, x: x),
    "Dense": _dense,
    **_axes("Conv", _conv),
    **_axes("DepthwiseConv", lambda layer, x: _biased_and_activated(layer, _depthwise(layer, x))),
    **_axes("SeparableConv", _separable),
    **_axes("MaxPooling", partial(_pool, layers.max_pool)),
    **_axes("AveragePooling", partial(_pool, layers.average_pool)),
    **_axes("GlobalMaxPooling", partial(_global_pool, layers.max_pool)),
    **_axes("GlobalAveragePooling", partial(_global_pool, layers.average_pool)),
    **_axes("Cropping", _cropped),
    **_axes("ZeroPadding", _padded),
    "BatchNormalization": _batch_norm,
    "Normalization": _normalisation,
    "Rescaling": lambda layer, x: x * layer.scale + layer.offset,
    "Flatten": _channels_last(lambda _, x: x.reshape(x.shape[0], -1)),
    "Reshape": lambda layer, x: x.reshape(x.shape[0], *layer.target_shape),
    "Permute": lambda layer, x: x.transpose(0, *layer.dims),
    "RepeatVector": lambda layer, x: x[:, None].broadcast((len(x.bias), layer.n, x.shape[1])),
    "Activation": lambda layer, x: _activated(layer.activation, x),
    "ReLU": _relu,
    "LeakyReLU": _leaky_relu,
    "PReLU": lambda layer, x: layers.leaky_relu(x, numbers(layer.alpha)),
    "ELU": lambda layer, x: layers.smooth_relu(x, layers.ELU, float(layer.alpha)),
    "Softmax": lambda layer, x: layers.softmax(x, np.ravel(layer.axis).item()),
    "Add": lambda _, parts: reduce(add, parts),
    "Subtract": lambda _, parts: parts[0] - parts[1],
    "Multiply": lambda _, parts: reduce(mul, parts),
    "Average": lambda _, parts: reduce(add, parts) / len(parts),
    "Maximum": lambda _, parts: reduce(layers.maximum, parts),
    "Minimum": lambda _, parts: -reduce(layers.maximum, (-part for part in parts)),
    "Concatenate": lambda layer, parts: _concatenated(parts, layer.axis),
    **dict.fromkeys(("GRU", "LSTM", "SimpleRNN", "RNN"), _recurrent),
    "Bidirectional": _bidirectional,
}


def _reduction(pool: Callable[[Values, NDArray], Values], sign: int = 1) -> Callable[..., Values]:
    def reduction(operation: Any, x: Values) -> Values:
        axes = [] if operation.axis is None else np.ravel(operation.axis).tolist()
        return pool(x * sign, layers.along(x, axes, operation.keepdims)) * sign

    return reduction


# The functions of `keras.ops`, which also stand behind arithmetic and indexing on Keras's tensors.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda _, a, b: a + b,
    "Subtract": lambda _, a, b: a - b,
    "Multiply": lambda _, a, b: a * b,
    **dict.fromkeys(("Divide", "TrueDivide"), lambda _, a, b: a / b),
    "Matmul": lambda _, a, b: a @ b,
    "Negative": lambda _, x: -x,
    **dict.fromkeys(("Abs", "Absolute"), lambda _, x: layers.absolute(x)),
    "Square": lambda _, x: layers.power(x, 2),
    "Power": lambda _, x, exponent: layers.power(x, exponent),
    "Maximum": lambda _, a, b: layers.maximum(a, b),
    "Minimum": lambda _, a, b: -layers.maximum(-a, -b),
    "Clip": lambda op, x: layers.clip(x, op.x_min, op.x_max),
    "Sum": _reduction(layers.sum_pool),
    "Mean": _reduction(layers.average_pool),
    **dict.fromkeys(("Max", "Amax"), _reduction(layers.max_pool)),
    **dict.fromkeys(("Min", "Amin"), _reduction(layers.max_pool, -1)),
    "GetItem": lambda _, x, key: x[tuple(key) if isinstance(key, list) else key],
    "Reshape": lambda op, x: x.reshape(*op.newshape),
    "Transpose": lambda op, x: moved(lambda places: np.transpose(places, op.axes), x),
    "ExpandDims": lambda op, x: moved(lambda places: np.expand_dims(places, op.axis), x),
    "Squeeze": lambda op, x: moved(lambda places: np.squeeze(places, op.axis), x),
    "Concatenate": lambda op, parts: _concatenated(parts, op.axis),
    "Stack": lambda op, parts: stacked(parts, op.axis),
    "Relu": lambda _, x: layers.relu(x),
    "Sigmoid": lambda _, x: layers.curve(x, layers.SIGMOID),
    "Tanh": lambda _, x: layers.curve(x, layers.TANH),
    "Softmax": lambda op, x: layers.softmax(x, op.axis),
}
