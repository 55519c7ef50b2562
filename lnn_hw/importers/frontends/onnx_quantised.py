"""ONNX's quantised operations, and those that ONNX Runtime's quantiser adds to them.

A symbolic tensor of integers holds their codes. Each operation on codes is the operation on real
numbers, between a dequantisation and a quantisation.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from lnn_hw.importers.frontends.onnx_operations import OPERATIONS, Options
from lnn_hw.importers.symbolic.rounding import along_axis, rounded_to_even
from lnn_hw.importers.symbolic.values import Tensor, Values, moved


def _real(codes: Tensor, scale: Any, zero: NDArray | None, *, axis: int = 1) -> Any:
    rank = len(codes.shape)
    zeros = along_axis(0 if zero is None else zero, rank, axis)
    return (codes - zeros) * along_axis(scale, rank, axis)


def _codes(x: Tensor, scale: NDArray, zero: NDArray | None = None, *, axis: int = 1) -> Tensor:
    zero = np.zeros((), np.uint8) if zero is None else zero
    if zero.dtype.kind not in "iu":
        raise NotImplementedError(" to anything but integers of 8 or 16 bits")
    steps, ends = x / along_axis(scale, len(x.shape), axis), np.iinfo(zero.dtype)
    if not isinstance(steps, Values):
        codes = steps.round() + along_axis(zero, steps.ndim, axis)
        return codes.clip(ends.min, ends.max).astype(zero.dtype)
    if np.ptp(zero):
        raise NotImplementedError(" with a zero point for each channel")
    offset = int(zero.flat[0])
    return rounded_to_even(steps, ends.min - offset, ends.max - offset) + offset


def _linear(change: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def operation(options: Options, x: Tensor, scale: NDArray, zero: Any = None) -> Tensor:
        if options.get("block_size"):
            raise NotImplementedError(" in blocks")
        if zero is None:
            kind = options.get("output_dtype") or TensorProto.UINT8
            zero = np.zeros((), helper.tensor_dtype_to_np_dtype(kind))
        return change(x, scale, zero, axis=options.get("axis", 1))

    return operation


def _on_codes(name: str, count: int = 1, axis: int = 1) -> Callable[..., Tensor]:
    """Returns the quantised form of the operation `name`.

    Its inputs are `count` tensors, each with its scale and zero point, and then the result's scale
    and zero point.
    """

    def operation(options: Options, *inputs: Any) -> Tensor:
        if options.get("channels_last"):
            raise NotImplementedError(" with its channels last")
        tensors = (_real(*inputs[3 * k : 3 * k + 3], axis=axis) for k in range(count))
        return _codes(OPERATIONS[name](options, *tensors), *inputs[3 * count :])

    return operation


def _conv(options: Options, *inputs: Any) -> Tensor:
    x, weights, (scale, zero, *bias) = inputs[:3], inputs[3:6], inputs[6:]
    biases = (_real(codes, x[1] * weights[1].astype(float), None, axis=0) for codes in bias)
    y = OPERATIONS["Conv"](options, _real(*x), _real(*weights, axis=0), *biases)
    return _codes(y, scale, zero)


def _gemm(options: Options, *inputs: Any) -> Tensor:
    x, weights, (bias, scale, zero) = inputs[:3], inputs[3:6], (*inputs[6:], None, None, None)[:3]
    matrix = _real(*weights, axis=0 if options.get("transB") else 1)
    y = OPERATIONS["Gemm"](options, _real(*x), matrix)
    if bias is not None:
        y += _real(bias, x[1] * weights[1].astype(float), None, axis=-1) * options.get("alpha", 1)
    return y if scale is None else _codes(y, scale, zero)


def _concat(options: Options, scale: NDArray, zero: NDArray, *inputs: Any) -> Tensor:
    parts = (_real(*inputs[k : k + 3]) for k in range(0, len(inputs), 3))
    return _codes(
        moved(lambda *arrays: np.concatenate(arrays, options["axis"]), *parts), scale, zero
    )


def _on_integers(name: str, axis: int) -> Callable[..., Tensor]:
    def operation(options: Options, x: Values, weights: NDArray, *zeros: Any) -> Tensor:
        first, second = (*zeros, None, None)[:2]
        return OPERATIONS[name](options, _real(x, 1, first), _real(weights, 1, second, axis=axis))

    return operation


def _dynamic_lstm(options: Options, x: Values, *inputs: Any) -> list[Values]:
    """Translates a dynamically quantised LSTM.

    Its two matrices are stored transposed, and their scales and zero points come last.
    """
    matrices = [
        (codes - zero.reshape(len(codes), 1, -1).astype(float)) * scale.reshape(len(codes), 1, -1)
        for codes, (scale, zero) in zip(inputs[:2], (inputs[7:9], inputs[9:11]), strict=True)
    ]
    return OPERATIONS["LSTM"](options, x, *(matrix.mT for matrix in matrices), *inputs[2:7])


_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
QUANTISED: dict[str, Callable[..., Any]] = {
    "QuantizeLinear": _linear(_codes),
    "DequantizeLinear": _linear(_real),
    **{f"QLinear{name}": _on_codes(name) for name in _UNARY},
    **{f"QLinear{name}": _on_codes(name, 2, -1) for name in ("Add", "Mul", "MatMul")},
    "QLinearConv": _conv,
    "QLinearConcat": _concat,
    "QGemm": _gemm,
    # Rounding at a scale that follows the readings would cost a division, and only add noise.
    "DynamicQuantizeLinear": lambda _, x: [x, np.ones((), np.float32), np.zeros((), np.uint8)],
    "DynamicQuantizeLSTM": _dynamic_lstm,
    "MatMulInteger": _on_integers("MatMul", -1),
    "ConvInteger": _on_integers("Conv", 0),
}
