"""The front end for ONNX. Shapes and constants are worked out by ONNX's own reference code."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from lnn_hw.errors import LnnError
from lnn_hw.importers import layers, onnx_ml
from lnn_hw.importers.limits import MAX_ELEMENTS
from lnn_hw.importers.onnx_file import FLOATS, File, damaged
from lnn_hw.importers.recurrent import recurrent
from lnn_hw.importers.source import Result, Source
from lnn_hw.importers.values import Tensor, Values, joined, numbered
from lnn_hw.model.recurrent import CellKind

# Operations that only move elements, or pad with zeros.
_MOVES = {
    *("Concat", "Expand", "Flatten", "Gather", "Pad", "Reshape", "Slice", "Split", "Squeeze"),
    *("Tile", "Transpose", "Unsqueeze"),
}
# Exporters also use these to compute shapes and first states.
_CONSTANT = _MOVES | {
    *("Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Constant", "ConstantOfShape", "Div"),
    *("Equal", "Floor", "Greater", "Less", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Pow"),
    *("Range", "Reciprocal", "ReduceProd", "Shape", "Size", "Sqrt", "Sub", "Sum", "Where"),
    *("Exp", "Gemm", "MatMul", "Relu", "Sigmoid", "Tanh"),
}
Options = dict[str, Any]


def source(path: Path) -> Source:
    file = File(path)
    outputs = file.model.graph.output
    tensors = [each for each in outputs if each.type.HasField("tensor_type")]
    labels = [each for each in tensors if each.type.tensor_type.elem_type not in FLOATS]
    # A classifier's probabilities come beside its label, and are not needed.
    wanted = [each.name for each in labels or tensors]
    if not wanted:
        raise damaged(path, "it gives no tensor")
    runner = cache(lambda: file.runner(wanted))

    def translate(x: Values) -> list[Result]:
        return _Reader(file, x).results(wanted)

    title = f"model in {path}"
    return Source(title, translate, lambda examples: runner()(examples), file.shape, file.names)


class _Reader:
    def __init__(self, file: File, x: Values) -> None:
        self.file, self.x, self.count = file, x, file.batch or 1
        self.opsets = {each.domain: each.version for each in file.model.opset_import}
        self.known: dict[str, Any] = {"": None}
        x.network.layer = f"{file.path}: the input"
        x.check_size(self.count * x.size)
        self.known |= file.split(file.shaped(x.broadcast((self.count, *x.shape))))
        self.stored = {tensor.name: tensor for tensor in file.model.graph.initializer}

    def results(self, wanted: list[str]) -> list[Result]:
        network, path = self.x.network, self.file.path
        for node in self.file.needed(wanted):
            name = node.name or node.output[0]
            network.layer = f"{path}: layer '{name[:100]}' ({node.op_type[:100]})"
            try:
                outputs = self._node(node)
            except LnnError:
                raise
            except NotImplementedError as error:
                network.refuse(f"does not lower{error}. docs/guides/importing.md lists what does.")
            except Exception as error:  # A damaged file can make any step fail in any way.
                cause = " ".join(str(error).split())[:200]
                network.refuse(f"makes no sense ({cause}). Export the model again.")
            self.known |= dict(zip(node.output, outputs, strict=False)) | {"": None}
        found: list[Any] = [self.known.get(name) for name in wanted]
        if not all(
            isinstance(y, Result) or (isinstance(y, Values) and y.size % self.count == 0)
            for y in found
        ):
            raise damaged(path, "a result does not come from its input")
        results = (
            y if isinstance(y, Result) else Result(y.reshape(self.count, -1)[0]) for y in found
        )
        return [replace(y, name=name) for y, name in zip(results, wanted, strict=True)]

    def _value(self, name: str) -> Any:
        if name in self.stored and name not in self.known:
            self.known[name] = numpy_helper.to_array(self.stored[name])
        if name not in self.known:
            raise NotImplementedError(f", since it reads '{name[:100]}', which does not")
        return self.known[name]

    def _node(self, node: onnx.NodeProto) -> Sequence[Any]:
        op, inputs = node.op_type, [self._value(name) for name in node.input]
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        symbolic = [x for x in inputs if isinstance(x, Values | Result)]
        if node.domain == "ai.onnx.ml":
            features = cache(lambda: self.file.runner(node.input[:1]))
            return onnx_ml.translate(op, options, inputs, self.count, lambda x: features()(x)[0])
        if node.domain not in ("", "ai.onnx"):
            raise NotImplementedError
        if op in ("Identity", "Dropout"):
            return inputs[:1]
        if op in ("Shape", "Size") and isinstance(inputs[0], Values):
            return self._reference(node, [inputs[0].places])
        if not symbolic and op in _CONSTANT:
            return self._reference(node, inputs)
        if symbolic and isinstance(symbolic[0], Result):
            if op in ("Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"):
                return inputs[:1]
        elif op in _MOVES:
            return self._moved(node, options, inputs)
        elif op == "ArgMax":
            return [self._argmax(options, inputs[0])]
        elif op in _OPERATIONS and symbolic:
            options["opset"] = self.opsets.get("", 1)
            output = _OPERATIONS[op](options, *inputs)
            return output if isinstance(output, list) else [output]
        raise NotImplementedError

    def _moved(self, node: onnx.NodeProto, options: Options, inputs: list[Any]) -> list[Values]:
        moved = len(inputs) if node.op_type == "Concat" else 1
        if any(isinstance(x, Values) for x in inputs[moved:]):
            raise NotImplementedError(" with places that depend on the readings")
        elements, places = numbered(inputs[:moved])
        rest = inputs[moved:]
        if node.op_type == "Pad" and options.get("value", 0):
            raise NotImplementedError(" with this padding")
        if node.op_type == "Pad" and len(rest) > 1 and rest[1] is not None:
            elements += rest[1].item() * (elements.places == 0)
            rest[1] = np.zeros(())
        outputs = self._reference(node, [*(own.astype(float) for own in places), *rest])
        return [elements.take(output.astype(np.int64)) for output in outputs]

    def _reference(self, node: onnx.NodeProto, inputs: list[Any]) -> list[NDArray]:
        """Runs an operation on numbers, once its results are known to be small."""
        names = [name and f"input {k}" for k, name in enumerate(node.input)]
        own = helper.make_node(
            node.op_type, names, [f"output {k}" for k in range(len(node.output))]
        )
        own.attribute.extend(node.attribute)
        feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
        kinds = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        }
        small = {name: numpy_helper.from_array(x) for name, x in feeds.items() if x.size <= 1024}
        schema = onnx.defs.get_schema(node.op_type, self.opsets[""])
        imports = [helper.make_opsetid("", self.opsets[""])]
        inferred = onnx.shape_inference.infer_node_outputs(schema, own, kinds, small, None, imports)
        for name in own.output:
            shape = inferred[name].tensor_type
            if not shape.HasField("shape") or not all(
                d.HasField("dim_value") for d in shape.shape.dim
            ):
                raise ValueError("the size of its result is unknown")
            sizes = [max(1, abs(d.dim_value)) for d in shape.shape.dim]
            self.x.check_size(min(math.prod(sizes), 100 * MAX_ELEMENTS))
        if node.op_type == "Pad" and "input 1" in feeds and np.min(feeds["input 1"]) < 0:
            raise NotImplementedError(" with negative padding")
        results = ReferenceEvaluator(own, opsets={"": self.opsets[""]}).run(None, feeds)
        return [np.asarray(result) for result in results]

    def _argmax(self, options: Options, x: Values) -> Result:
        axis = options.get("axis", 0)
        if x.size != x.shape[axis] * self.count or options.get("select_last_index"):
            raise NotImplementedError(" over anything but a row of scores")
        return Result(x.moveaxis(axis, -1).reshape(self.count, -1)[0], range(x.shape[axis]))


def _constants(*tensors: Any) -> None:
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
        totals = [
            max(0, (-(-size // stride) - 1) * stride + (width - 1) * dilation + 1 - size)
            for size, width, stride, dilation in zip(
                x.shape[2:], kernel, strides, dilations, strict=True
            )
        ]
        before = [(total + (mode == b"SAME_LOWER")) // 2 for total in totals]
        pads = [*before, *(total - part for total, part in zip(totals, before, strict=True))]
    return strides, list(zip(pads[:axes], pads[axes:], strict=True)), dilations


def _conv(options: Options, x: Values, weights: NDArray, bias: NDArray | None = None) -> Values:
    _constants(weights)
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
    _constants(least, most)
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


def _recurrent(kind: CellKind, order: list[int], usual: list[bytes]) -> Callable[..., list[Values]]:
    """`order` holds ONNX's number for each of PyTorch's gates."""

    def run(
        options: Options, x: Values, inputs: NDArray, own: NDArray, biases: Any = None, *rest: Any
    ) -> list[Values]:
        _constants(inputs, own, biases, *rest[:1])
        lengths, *start = (*rest, None)
        layers.check_start(x, start)
        x = x.moveaxis(0, 1) if options.get("layout") else x
        ways = {b"forward": [1], b"reverse": [-1]}.get(
            options.get("direction", b"forward"), [1, -1]
        )
        plain = options.get("activations", usual)[: len(usual)] == usual
        if not plain or options.get("clip") or options.get("input_forget"):
            raise NotImplementedError(" with other gates than the usual")
        if lengths is not None and (lengths != x.shape[0]).any():
            raise NotImplementedError(" on sequences of other lengths")
        early = kind == "gru" and not options.get("linear_before_reset")
        biases = np.zeros((len(ways), 2 * own.shape[1])) if biases is None else biases
        sides = []
        for way, *parts in zip(ways, inputs, own, *np.split(biases, 2, 1), strict=True):
            gates = [
                np.concatenate([np.split(part, len(order))[k] for k in order]) for part in parts
            ]
            # Every example of a batch is the same one.
            sides.append(recurrent("gru reset first" if early else kind, x[::way, 0], *gates))
        batch, (count, steps, size) = x.shape[1], sides[0].shape
        every = joined([side[0, ::way] for side, way in zip(sides, ways, strict=True)])
        every = every.reshape(len(ways), steps, 1, size).moveaxis(0, 1)
        last = joined([side[:, -1] for side in sides]).reshape(len(ways), count, 1, size)
        outputs = [every, *(last[:, k] for k in range(count))]
        outputs = [y.broadcast((*y.shape[:-2], batch, size)) for y in outputs]
        return [y.moveaxis(-2, 0) for y in outputs] if options.get("layout") else outputs

    return run


_OPERATIONS: dict[str, Callable[..., Any]] = {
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
    "HardSigmoid": lambda o, x: layers.hard_sigmoid(x, o.get("alpha", 0.2), o.get("beta", 0.5)),
    "HardSwish": lambda _, x: x * layers.hard_sigmoid(x),
    "Gelu": lambda o, x: layers.smooth_relu(
        x, layers.GELUS[o.get("approximate", b"none").decode()]
    ),
    "Elu": lambda o, x: layers.smooth_relu(x, layers.ELU, o.get("alpha", 1)),
    "Selu": lambda o, x: (
        layers.smooth_relu(x, layers.ELU, o.get("alpha", 1.6732632)) * o.get("gamma", 1.050701)
    ),
    "Softplus": lambda _, x: layers.smooth_relu(x, layers.SOFTPLUS),
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "GRU": _recurrent("gru", [1, 0, 2], [b"Sigmoid", b"Tanh"]),
    "LSTM": _recurrent("lstm", [0, 2, 3, 1], [b"Sigmoid", b"Tanh", b"Tanh"]),
    "RNN": _recurrent("rnn", [0], [b"Tanh"]),
}
