"""What each of ONNX's operations computes, on symbolic values."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.importers.frontends.onnx_file import FLOATS
from lnn_hw.importers.symbolic import layers
from lnn_hw.importers.symbolic.recurrent import recurrent
from lnn_hw.importers.symbolic.values import Tensor, Values, joined
from lnn_hw.model.units.recurrent import CellKind

# A node's attributes, and the model's `opset`.
Options = dict[str, Any]


def _require_constants(*tensors: Any) -> None:
    if any(isinstance(tensor, Values) for tensor in tensors):
        raise NotImplementedError(" with weights that depend on the readings")


def _gemm(options: Options, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    a, b = (
        (x.moveaxis(0, 1) if isinstance(x, Values) else x.T) if options.get(key) else x
        for x, key in ((a, "transA"), (b, "transB"))
    )
    product = (a @ b) * options.get("alpha", 1)
    return product if bias is None else product + bias * options.get("beta", 1)


def _geometry(options: Options, x: Values, kernel: Sequence[int]) -> tuple[Any, Any, Any]:
    """The strides, the padding and the dilations."""
    axes = len(kernel)
    strides, dilations = (options.get(key, [1] * axes) for key in ("strides", "dilations"))
    pads = options.get("pads", [0] * 2 * axes)
    if (mode := options.get("auto_pad", b"NOTSET")).startswith(b"SAME"):
        same = layers.same_padding(x.shape[2:], kernel, strides, dilations)
        return strides, [pair[::-1] if mode == b"SAME_LOWER" else pair for pair in same], dilations
    return strides, list(zip(pads[:axes], pads[axes:], strict=True)), dilations


def _conv(options: Options, x: Values, weights: NDArray, bias: NDArray | None = None) -> Values:
    _require_constants(weights)
    geometry = _geometry(options, x, weights.shape[2:])
    return layers.convolve(x, weights, bias, *geometry, options.get("group", 1))


def _patches(options: Options, x: Values) -> NDArray[np.int64]:
    kernel = options["kernel_shape"]
    return layers.patches(x, kernel, *_geometry(options, x, kernel), bool(options.get("ceil_mode")))


def _reduction(pool: Callable[[Values, NDArray], Values], sign: int = 1) -> Callable[..., Values]:
    def reduction(options: Options, x: Values, axes: NDArray | None = None) -> Values:
        chosen = options.get("axes", []) if axes is None else axes.tolist()
        if not chosen and options.get("noop_with_empty_axes"):
            return x
        return pool(x * sign, layers.along(x, chosen, options.get("keepdims", 1))) * sign

    return reduction


def _global(pool: Callable[[Values, NDArray], Values]) -> Callable[..., Values]:
    return lambda _, x: pool(x, layers.along(x, range(2, len(x.shape)), True))


def _clip(options: Options, x: Values, least: Any = None, most: Any = None) -> Values:
    _require_constants(least, most)
    least = options.get("min", -np.inf) if least is None else least.item()
    most = options.get("max", np.inf) if most is None else most.item()
    # Exporters write the largest float for no limit.
    return layers.clip(x, *(end if abs(end) < 1e30 else end * np.inf for end in (least, most)))


def _cast(options: Options, x: Values, like: Any = None) -> Values:
    floats = isinstance(like, Values) or (like is not None and like.dtype.kind == "f")
    if not (floats or options.get("to") in FLOATS):
        raise NotImplementedError(" to whole numbers")
    return x


def _softmax(options: Options, x: Values) -> Values:
    if options["opset"] >= 13:
        return layers.softmax(x, options.get("axis", -1))
    rows = x.reshape(math.prod(x.shape[: options.get("axis", 1)]), -1)
    return layers.softmax(rows, 1).reshape(*x.shape)


def _reversed(options: Options, x: Values, lengths: NDArray) -> Values:
    _require_constants(lengths)
    axis = options.get("time_axis", 0)
    if (lengths != x.shape[axis]).any():
        raise NotImplementedError(" on sequences of other lengths")
    return x.take(np.flip(x.places, axis))


def _recurrent(kind: CellKind, order: list[int], usual: list[bytes]) -> Callable[..., list[Values]]:
    """Returns the translation of a recurrent operation.

    `order` holds ONNX's number for each of PyTorch's gates, and `usual` its default activations.
    """

    def run(
        options: Options,
        x: Values,
        input_weights: NDArray,
        state_weights: NDArray,
        biases: Any = None,
        *rest: Any,
    ) -> list[Values]:
        lengths, hidden, memory, peepholes = (*rest, None, None, None, None)[:4]
        _require_constants(input_weights, state_weights, biases, lengths, peepholes)
        # Only the first example of a batch is read, and either axis may be that of the batch.
        zeros = np.zeros((len(state_weights), len(state_weights), state_weights.shape[-1]))
        start: list[Any] = [zeros if state is None else state for state in (hidden, memory)]
        start = start if kind == "lstm" else start[:1]
        if options.get("layout"):
            x, start = x.transpose(1, 0, 2), [state.transpose(1, 0, 2) for state in start]
        ways = {b"forward": [1], b"reverse": [-1]}.get(
            options.get("direction", b"forward"), [1, -1]
        )
        has_usual_gates = options.get("activations", usual)[: len(usual)] == usual
        if (
            not has_usual_gates
            or options.get("clip")
            or options.get("input_forget")
            or np.any(peepholes)
        ):
            raise NotImplementedError(" with other gates than the usual")
        if lengths is not None and (lengths != x.shape[0]).any():
            raise NotImplementedError(" on sequences of other lengths")
        resets_first = kind == "gru" and not options.get("linear_before_reset")
        biases = np.zeros((len(ways), 2 * state_weights.shape[1])) if biases is None else biases
        sides: list[Values] = []
        for way, *parameters in zip(
            ways, input_weights, state_weights, *np.split(biases, 2, 1), strict=True
        ):
            gates = [
                np.concatenate([np.split(part, len(order))[k] for k in order])
                for part in parameters
            ]
            # Every example of a batch is the same one.
            first = [state[len(sides), 0] for state in start]
            cell = "gru reset first" if resets_first else kind
            sides.append(recurrent(cell, x[::way, 0], *gates, start=first))
        batch, (count, steps, size) = x.shape[1], sides[0].shape
        sequence = joined([side[0, ::way] for side, way in zip(sides, ways, strict=True)])
        sequence = sequence.reshape(len(ways), steps, 1, size).moveaxis(0, 1)
        last = joined([side[:, -1] for side in sides]).reshape(len(ways), count, 1, size)
        outputs = [sequence, *(last[:, k] for k in range(count))]
        outputs = [y.broadcast((*y.shape[:-2], batch, size)) for y in outputs]
        return [y.moveaxis(-2, 0) for y in outputs] if options.get("layout") else outputs

    return run


OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda _, a, b: a + b,
    "Sum": lambda _, *parts: reduce(lambda a, b: a + b, parts),
    "Sub": lambda _, a, b: a - b,
    "Mul": lambda _, a, b: a * b,
    "Div": lambda _, a, b: a / b,
    "Neg": lambda _, x: -x,
    "Pow": lambda _, x, exponent: layers.power(x, exponent),
    "Abs": lambda _, x: layers.absolute(x),
    "Max": lambda _, *parts: reduce(layers.maximum, parts),
    "Min": lambda _, *parts: -reduce(layers.maximum, (-part for part in parts)),
    "Greater": lambda _, a, b: layers.positive(a - b),
    "Less": lambda _, a, b: layers.positive(b - a),
    "Where": lambda _, truth, a, b: layers.where(truth, a, b),
    "Cast": _cast,
    "CastLike": _cast,
    "MatMul": lambda _, a, b: a @ b,
    "Gemm": _gemm,
    "Conv": _conv,
    "BatchNormalization": lambda o, x, gain, bias, mean, variance: layers.batch_norm(
        x, mean, variance, gain, bias, o.get("epsilon", 1e-5)
    ),
    "MaxPool": lambda o, x: layers.max_pool(x, _patches(o, x)),
    "AveragePool": lambda o, x: layers.average_pool(
        x, _patches(o, x), bool(o.get("count_include_pad"))
    ),
    "GlobalMaxPool": _global(layers.max_pool),
    "GlobalAveragePool": _global(layers.average_pool),
    "ReduceMax": _reduction(layers.max_pool),
    "ReduceMin": _reduction(layers.max_pool, -1),
    "ReduceSum": _reduction(layers.sum_pool),
    "ReduceMean": _reduction(layers.average_pool),
    "Relu": lambda _, x: layers.relu(x),
    "Clip": _clip,
    "LeakyRelu": lambda o, x: layers.leaky_relu(x, o.get("alpha", 0.01)),
    "PRelu": lambda _, x, slope: layers.leaky_relu(x, slope),
    "Sigmoid": lambda _, x: layers.curve(x, layers.SIGMOID),
    "Tanh": lambda _, x: layers.curve(x, layers.TANH),
    "Erf": lambda _, x: layers.curve(x, layers.ERF),
    "HardSigmoid": lambda o, x: layers.hard_sigmoid(x, o.get("alpha", 0.2), o.get("beta", 0.5)),
    "HardSwish": lambda _, x: x * layers.hard_sigmoid(x),
    "Gelu": lambda o, x: layers.smooth_relu(
        x, layers.GELUS[o.get("approximate", b"none").decode()]
    ),
    "Elu": lambda o, x: layers.smooth_relu(x, layers.ELU, o.get("alpha", 1)),
    "Selu": lambda o, x: layers.selu(
        x, o.get("alpha", layers.SELU_ALPHA), o.get("gamma", layers.SELU_GAIN)
    ),
    "Softplus": lambda _, x: layers.smooth_relu(x, layers.SOFTPLUS),
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "ReverseSequence": _reversed,
    "GRU": _recurrent("gru", [1, 0, 2], [b"Sigmoid", b"Tanh"]),
    "LSTM": _recurrent("lstm", [0, 2, 3, 1], [b"Sigmoid", b"Tanh", b"Tanh"]),
    "RNN": _recurrent("rnn", [0], [b"Tanh"]),
}
