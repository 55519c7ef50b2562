"""The front end for ONNX. Shapes and constants are worked out by ONNX's own reference code."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from lnn_hw.errors import LnnError
from lnn_hw.importers.frontends import onnx_ml
from lnn_hw.importers.frontends.onnx_file import FLOATS, OnnxFile, graphs_in, read_by
from lnn_hw.importers.frontends.onnx_operations import OPERATIONS, Options
from lnn_hw.importers.frontends.onnx_quantised import QUANTISED
from lnn_hw.importers.limits import MAX_BATCH_VALUES, MAX_ELEMENTS, NODE_WORK, damaged
from lnn_hw.importers.source import SourceModel, SourceResult
from lnn_hw.importers.symbolic import loops
from lnn_hw.importers.symbolic.support_vectors import TIED_MARGIN
from lnn_hw.importers.symbolic.values import Values, numbered, stacked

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
    *("Clip", "Exp", "Gemm", "MatMul", "Relu", "Sigmoid", "Tanh"),
}
# A fixed batch of up to this size is translated whole, since so small a number in a shape may as
# well count something else.
SMALL_BATCH = 16


def source(path: Path) -> SourceModel:
    file = OnnxFile(path)
    outputs = file.model.graph.output
    tensors = [output for output in outputs if output.type.HasField("tensor_type")]
    labels = [output for output in tensors if output.type.tensor_type.elem_type not in FLOATS]
    # A classifier's probabilities come beside its label, and are not needed.
    wanted = [output.name for output in labels or tensors]
    if not wanted:
        raise damaged(path, "ONNX", "it gives no tensor")
    runner = cache(lambda: file.runner(wanted))

    def translate(x: Values) -> list[SourceResult]:
        batch = file.batch or 1
        if batch * x.size > MAX_BATCH_VALUES:
            raise LnnError(
                f"{path}: its batch of {batch:,} examples is over the limit of "
                f"{MAX_BATCH_VALUES:,} values. Export it with one example."
            )
        if batch <= SMALL_BATCH:
            return _OnnxTracer(file, x, batch).results(wanted)
        try:
            return _OnnxTracer(file, x, 1).results(wanted)
        except LnnError:
            with suppress(LnnError):
                return _OnnxTracer(file, x, batch).results(wanted)
            raise

    signed = [node.input[0] for node in file.needed(wanted) if _is_detector(file, node)]
    margins = cache(lambda: file.runner(signed))

    def ties(examples: NDArray) -> NDArray[np.bool_]:
        return (np.abs(np.hstack(margins()(examples))) <= TIED_MARGIN).any(1)

    return SourceModel(
        f"ONNX model in {path}",
        translate,
        lambda examples: runner()(examples),
        file.shape,
        file.names,
        quantised=any(node.op_type in QUANTISED for node in file.model.graph.node),
        channels_last=file.model.producer_name == "tf2onnx",
        ties=ties if signed else None,
    )


def _is_detector(file: OnnxFile, node: onnx.NodeProto) -> bool:
    """Whether a node is the sign with which scikit-learn's converter ends a one-class SVM."""
    return node.op_type == "Sign" and file.model.producer_name == "skl2onnx"


class _OnnxTracer:
    """A tracer that runs a file on a batch of `count` copies of one symbolic example."""

    def __init__(self, file: OnnxFile, x: Values, count: int) -> None:
        self.file, self.x, self.count = file, x, count
        # Where the file fixes a larger batch, its constants are cut down to that of one example.
        self.surplus = (file.batch or count) // count
        self.opset = file.opset
        self.known: dict[str, Any] = {"": None}
        x.network.layer = f"{file.path}: the input"
        x.check_size(count * x.size)
        self.known |= file.split(file.shaped(x.broadcast((count, *x.shape))))
        graphs = graphs_in(file.model.graph)
        self.stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self.computed: dict[tuple, list[NDArray]] = {}

    def results(self, wanted: list[str]) -> list[SourceResult]:
        self._run(self.file.needed(wanted))
        outputs: list[Any] = [self.known.get(name) for name in wanted]
        if not all(
            isinstance(y, SourceResult) or (isinstance(y, Values) and y.size % self.count == 0)
            for y in outputs
        ):
            raise damaged(self.file.path, "ONNX", "a result does not come from its input")
        results = (
            y if isinstance(y, SourceResult) else SourceResult(y.reshape(self.count, -1)[0])
            for y in outputs
        )
        return [replace(y, name=name) for y, name in zip(results, wanted, strict=True)]

    def _run(self, nodes: Sequence[onnx.NodeProto]) -> None:
        for node in nodes:
            name = node.name or "".join(node.output[:1])
            layer = f"{self.file.path}: layer '{name[:100]}' ({node.op_type[:100]})"
            with self.x.network.translating(layer):
                self.x.check_size(NODE_WORK)
                outputs = self._node(node)
            self.known |= dict(zip(node.output, outputs, strict=False)) | {"": None}

    def _value(self, name: str) -> Any:
        if name in self.stored and name not in self.known:
            self.known[name] = numpy_helper.to_array(self.stored[name])
        if name not in self.known:
            raise NotImplementedError(f", since it reads '{name[:100]}', which does not")
        return self.known[name]

    def _node(self, node: onnx.NodeProto) -> Sequence[Any]:
        op, inputs = node.op_type, [self._value(name) for name in node.input]
        options = {
            attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute
        }
        options["opset"] = self.opset
        symbolic = [x for x in inputs if isinstance(x, Values | SourceResult)]
        if node.domain == "ai.onnx.ml":
            features = cache(lambda: self.file.runner(node.input[:1]))
            return onnx_ml.translate(op, options, inputs, self.count, lambda x: features()(x)[0])
        if op in QUANTISED and node.domain in ("", "ai.onnx", "com.microsoft"):
            return _as_list(QUANTISED[op](options, *inputs))
        if node.domain not in ("", "ai.onnx"):
            raise NotImplementedError
        if op in ("Identity", "Dropout"):
            return inputs[:1]
        if op == "Loop":
            return self._loop(node, options["body"], *inputs)
        if op == "If" and not symbolic:
            return self._graph(options["then_branch" if inputs[0] else "else_branch"], [])
        if op in ("Shape", "Size") and isinstance(inputs[0], Values):
            return self._reference(node, [inputs[0].places])
        if not symbolic and op in _CONSTANT:
            return self._reference(node, inputs)
        if self.surplus > 1:
            inputs = self._for_one_example(op, inputs)
        if symbolic and isinstance(symbolic[0], SourceResult):
            if op in ("Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"):
                return inputs[:1]
        elif op in _MOVES:
            return self._moved(node, options, inputs)
        elif op == "ArgMax":
            return [self._argmax(options, inputs[0])]
        elif _is_detector(self.file, node):
            return [SourceResult(inputs[0].reshape(self.count)[:1], [-1, 1], outliers=True)]
        elif op in OPERATIONS and symbolic:
            return _as_list(OPERATIONS[op](options, *inputs))
        raise NotImplementedError

    def _for_one_example(self, op: str, inputs: list[Any]) -> list[Any]:
        """Returns a node's inputs with the file's fixed batch size taken out of their constants."""
        if op in ("Add", "Sub", "Mul", "Div", "Concat", "Loop"):
            return [self._without_batch(x) for x in inputs]
        if op not in ("Reshape", "Expand") or not isinstance(inputs[0], Values):
            return inputs
        sizes = inputs[1].tolist()
        # Beside a -1, only a size that comes before it is taken for the batch.
        stated = sizes[: sizes.index(-1)] if -1 in sizes else sizes
        if op == "Reshape" and math.prod(sizes) == inputs[0].size:
            return inputs
        multiples = [size for size in stated if size and size % self.surplus == 0]
        if multiples:
            sizes[sizes.index(min(multiples))] //= self.surplus
        return [inputs[0], np.array(sizes)]

    def _without_batch(self, x: Any) -> Any:
        """Cuts a constant that is the same for every example of the batch down to one example."""
        if isinstance(x, np.ndarray) and self.surplus in x.shape:
            first = x.take([0], x.shape.index(self.surplus))
            return first if (x == first).all() else x
        return x

    def _graph(self, graph: onnx.GraphProto, inputs: list[Any]) -> list[Any]:
        self.known |= {tensor.name: x for tensor, x in zip(graph.input, inputs, strict=True)}
        self._run(graph.node)
        return [self._value(tensor.name) for tensor in graph.output]

    def _loop(
        self, node: onnx.NodeProto, graph: onnx.GraphProto, most: Any, goes_on: Any, *start: Any
    ) -> list[Any]:
        def proceeds(step: int, variables: list[Any]) -> bool:
            if isinstance(variables[0], Values) or isinstance(most, Values):
                raise NotImplementedError(" with a length that depends on the readings")
            return bool(variables[0] or goes_on is None) and (most is None or step < most.item())

        def body(step: int, variables: list[Any]) -> tuple[list[Any], list[Any]]:
            outputs = self._graph(graph, [np.array(step), *variables])
            return outputs[: len(variables)], outputs[len(variables) :]

        for name in sorted(read_by(node) & self.known.keys()):
            self.known[name] = loops.settled(self.known[name])
        first = [np.array(True) if goes_on is None else goes_on, *map(loops.settled, start)]
        first = self._for_one_example("Loop", first) if self.surplus > 1 else first
        last, added = loops.run_loop(self.x.network, loops.Loop(proceeds, body), first)
        return [*last[1:], *(stacked(steps) for steps in zip(*added, strict=True))]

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
        outputs = self._reference(node, [*(numbers.astype(float) for numbers in places), *rest])
        return [elements.take(output.astype(np.int64)) for output in outputs]

    def _reference(self, node: onnx.NodeProto, inputs: list[Any]) -> list[NDArray]:
        """Runs an operation on numbers, once its results are known to be small."""
        inputs = [x if x is None else np.asarray(x) for x in inputs]
        # Dequantised weights are doubles, and an operation's inputs must be of one type.
        inputs = [x.astype(float) if x is not None and x.dtype.kind == "f" else x for x in inputs]
        # A loop does much the same in each of its steps.
        key = (*node.output, *((x.shape, x.tobytes()) for x in inputs if x is not None))
        if key not in self.computed:
            self.computed[key] = self._evaluated(node, inputs)
        return self.computed[key]

    def _evaluated(self, node: onnx.NodeProto, inputs: list[Any]) -> list[NDArray]:
        names = [name and f"input {k}" for k, name in enumerate(node.input)]
        renamed = helper.make_node(
            node.op_type, names, [f"output {k}" for k in range(len(node.output))]
        )
        renamed.attribute.extend(node.attribute)
        feeds = {name: x for name, x in zip(names, inputs, strict=True) if name}
        kinds = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        }
        small = {name: numpy_helper.from_array(x) for name, x in feeds.items() if x.size <= 1024}
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        imports = [helper.make_opsetid("", self.opset)]
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, renamed, kinds, small, None, imports
        )
        for name in renamed.output:
            shape = inferred[name].tensor_type
            if not shape.HasField("shape") or not all(
                d.HasField("dim_value") for d in shape.shape.dim
            ):
                raise ValueError("the size of its result is unknown")
            sizes = [max(1, abs(d.dim_value)) for d in shape.shape.dim]
            self.x.check_size(min(math.prod(sizes), 100 * MAX_ELEMENTS))
        if node.op_type == "Pad" and "input 1" in feeds and np.min(feeds["input 1"]) < 0:
            raise NotImplementedError(" with negative padding")
        # Given a bare node, the library would take it for one of the latest opset.
        read, written = (
            [onnx.ValueInfoProto(name=k) for k in end] for end in (feeds, renamed.output)
        )
        graph = helper.make_graph([renamed], "one node", read, written)
        results = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, feeds)
        return [np.asarray(result) for result in results]

    def _argmax(self, options: Options, x: Values) -> SourceResult:
        axis = options.get("axis", 0)
        if x.size != x.shape[axis] * self.count or options.get("select_last_index"):
            raise NotImplementedError(" over anything but a row of scores")
        return SourceResult(x.moveaxis(axis, -1).reshape(self.count, -1)[0], range(x.shape[axis]))


def _as_list(outputs: Any) -> list[Any]:
    return outputs if isinstance(outputs, list) else [outputs]
