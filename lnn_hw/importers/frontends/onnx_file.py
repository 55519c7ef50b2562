"""Reads an ONNX file within limits, and runs it with ONNX Runtime. Neither executes its code."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.importers.limits import (
    MAX_ELEMENTS,
    MAX_FILE_BYTES,
    MAX_OPERATIONS,
    content_of,
    damaged,
    too_large,
)

FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
FIRST_OPSET = 9
_INTEGERS = (onnx.TensorProto.INT64, onnx.TensorProto.INT32)


def graphs_in(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """A graph, and the bodies of its loops and branches. Protobuf limits how deep they nest."""
    return [graph, *(inner for node in graph.node for inner in _bodies(node))]


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [
        inner
        for attribute in node.attribute
        if attribute.HasField("g")
        for inner in graphs_in(attribute.g)
    ]


def read_by(node: onnx.NodeProto) -> set[str]:
    """The names of the tensors that a node reads, itself or in its bodies."""
    inside = (name for body in _bodies(node) for inner in body.node for name in inner.input)
    return {*node.input, *inside, *(y.name for body in _bodies(node) for y in body.output)}


class OnnxFile:
    """A checked ONNX model, with the shapes and names of its inputs.

    The first axis of the model's input counts examples: `batch` of them, or any if that is None.

    `shape` is that of one example. Several inputs are one column each, and are called `names`.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.model = path, _load(path)
        graph, opsets = self.model.graph, self.model.opset_import
        self.opset = max(
            (o.version for o in opsets if o.domain in ("", "ai.onnx")), default=FIRST_OPSET
        )
        stored = {tensor.name for tensor in graph.initializer}
        self.inputs = [value for value in graph.input if value.name not in stored]
        shapes = [_dimensions(value) for value in self.inputs]
        columns = all(math.prod(n or 0 for n in shape[1:]) == 1 for shape in shapes)
        kinds = {value.type.tensor_type.elem_type for value in self.inputs}
        if not shapes or not kinds <= {*FLOATS, *_INTEGERS} or (len(shapes) > 1 and not columns):
            names = ", ".join(repr(value.name) for value in self.inputs[:8])
            raise LnnError(
                f"{path}: the model's inputs are {names or 'missing'}. Export it with one tensor "
                "of numbers, or with one column of numbers in each input. If it is a Keras model, "
                "import its .keras file."
            )
        self.ranks = [len(shape) for shape in shapes]
        self.names = [value.name for value in self.inputs] if len(shapes) > 1 else None
        first = shapes[0]
        self.batched = bool(self.names) or len(first) > 1
        self.batch = first[0] if self.batched and first else 1
        example_shape = first[1:] if self.batched else first
        self.shape = (len(shapes),) if self.names else example_shape

    def split(self, batch: Any) -> dict[str, Any]:
        """A batch of examples, real or symbolic, as the model's inputs."""
        if self.names:
            ones = ((1,) * (rank - 1) for rank in self.ranks)
            return {k: batch[:, n].reshape(-1, *next(ones)) for n, k in enumerate(self.names)}
        return {self.inputs[0].name: batch if self.batched else batch[0]}

    def needed(self, outputs: Sequence[str]) -> list[onnx.NodeProto]:
        """The operations that some tensors depend on, in order."""
        names, nodes = set(outputs), []
        for node in reversed(self.model.graph.node):
            if names.intersection(filter(None, node.output)):
                names.update(read_by(node))
                nodes.append(node)
        return nodes[::-1]

    def runner(self, outputs: Sequence[str]) -> Callable[[NDArray], list[NDArray]]:
        """A function from examples to the tensors of these names.

        It runs only the operations that they need, since only those were checked for their size.
        """
        model, options = onnx.ModelProto(), onnxruntime.SessionOptions()
        model.CopyFrom(self.model)
        del model.graph.node[:], model.graph.output[:], model.graph.value_info[:]
        model.graph.node.extend(self.needed(outputs))
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        onnxruntime.disable_telemetry_events()
        kinds = {
            value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            for value in self.inputs
        }
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # Its errors have no common base.
            raise damaged(self.path, "ONNX", error) from None

        def batches(examples: NDArray, size: int) -> list[NDArray]:
            batch_results = []
            for batch in (examples[k : k + size] for k in range(0, len(examples), size)):
                feeds = self.split(np.resize(batch, (size, *batch.shape[1:])))
                results = session.run(outputs, {k: x.astype(kinds[k]) for k, x in feeds.items()})
                batch_results.append([np.reshape(y, (size, -1))[: len(batch)] for y in results])
            return [np.concatenate(pieces) for pieces in zip(*batch_results, strict=True)]

        # With dynamic quantisation, one example's result would depend on the others of its batch.
        alone = any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node)

        def run(examples: NDArray) -> list[NDArray]:
            # An export can claim any batch, and yet hold the size of the one that it traced.
            for size in (self.batch or (1 if alone else len(examples)), self.batch or 1):
                try:
                    return batches(self.shaped(examples), size)
                except Exception as error:
                    cause = str(error)
            raise damaged(self.path, "ONNX", cause)

        return run

    def shaped(self, batch: Any) -> Any:
        """Reshapes a batch to the model's input, which flattens a window that it takes flat."""
        return batch if None in self.shape else batch.reshape(batch.shape[0], *self.shape)


def _dimensions(value: onnx.ValueInfoProto) -> tuple[int | None, ...]:
    return tuple(d.dim_value if d.dim_value > 0 else None for d in value.type.tensor_type.shape.dim)


def _load(path: Path) -> onnx.ModelProto:
    content = content_of(path)
    try:
        model = onnx.load_model_from_string(content)
        graphs = graphs_in(model.graph)
        nodes = [node for graph in graphs for node in graph.node]
        inline = (a.t for node in nodes[:MAX_OPERATIONS] for a in node.attribute if a.HasField("t"))
        tensors = [*(tensor for graph in graphs for tensor in graph.initializer), *inline]
        external = [
            stored for stored in tensors if onnx.external_data_helper.uses_external_data(stored)
        ]
        if len(nodes) > MAX_OPERATIONS or _values(tensors) > MAX_ELEMENTS:
            raise too_large(path)
        if sum(map(_stored_bytes, external)) > MAX_FILE_BYTES:
            raise too_large(path)
        # PyTorch keeps the weights in a second file. The library reads only beside the model.
        for tensor in external:
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
        onnx.checker.check_model(model)
    except (LnnError, MemoryError):
        raise
    except Exception as error:
        raise damaged(path, "ONNX", error) from None
    return model


def _values(tensors: Sequence[onnx.TensorProto]) -> int:
    return sum(abs(math.prod(tensor.dims[:32])) for tensor in tensors)


def _stored_bytes(tensor: onnx.TensorProto) -> int:
    """Returns an external tensor's length in bytes, and states it in the tensor if it is missing.

    A tensor with no length would be given the whole of its file, however large.
    """
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if not int(entries.get("length", 0)):
        width = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        entries["length"] = str(max(1, math.prod(tensor.dims) * width))
        tensor.external_data.add(key="length", value=entries["length"])
    return abs(int(entries["length"]))
