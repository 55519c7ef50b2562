"""Reads a `.tflite` file within limits, with LiteRT's own schema."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.importers.limits import (
    MAX_ELEMENTS,
    MAX_OPERATIONS,
    content_of,
    damaged,
    too_large,
)
from lnn_hw.importers.symbolic.rounding import along_axis

KIND = "TensorFlow Lite"
_OPERATIONS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPES = {
    getattr(schema.TensorType, name.upper()): np.dtype(name).newbyteorder("<")
    for name in ("float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool")
} | {schema.TensorType.RESOURCE: np.dtype("<i4")}  # The handle of a variable
_ON_VARIABLES = {"VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}


class Declared:
    """A tensor of the file. A quantised one stands for `scales` times its codes less `zeros`."""

    def __init__(self, tensor: schema.Tensor, model: schema.Model) -> None:
        self.name = (tensor.Name() or b"").decode(errors="replace")
        self.shape = _integers(tensor.ShapeAsNumpy())
        self.signature = _integers(tensor.ShapeSignatureAsNumpy()) or self.shape
        if tensor.Type() not in _TYPES or tensor.Sparsity():
            raise NotImplementedError(f"'{self.name[:100]}' is sparse, or not of plain numbers")
        if not 0 <= tensor.Buffer() < model.BuffersLength() or min(self.shape, default=0) < 0:
            raise ValueError("a tensor's shape or buffer is out of range")
        self.type, self.is_variable = _TYPES[tensor.Type()], tensor.IsVariable()
        buffer, self.stored = model.Buffers(tensor.Buffer()), None
        if buffer.DataLength():
            self.stored = buffer.DataAsNumpy().view(self.type).reshape(self.shape)
        grid, rank = tensor.Quantization(), len(self.shape)
        self.scales, self.zeros = np.ones(()), np.zeros(())
        self.quantised = bool(grid and grid.ScaleLength() and self.type.kind in "iu")
        if self.quantised:
            # The converter keeps a filter's axis for the scales of its bias.
            axis = grid.QuantizedDimension() if rank > 1 else 0
            self.scales = along_axis(grid.ScaleAsNumpy(), rank, axis)
            self.zeros = along_axis(grid.ZeroPointAsNumpy(), rank, axis)
            counts = {1} if self.stored is None or not rank else {1, self.shape[axis]}
            usable = np.isfinite(self.scales) & (self.scales > 0)
            if not {self.scales.size, self.zeros.size} <= counts or not usable.all():
                raise ValueError(f"the scales of '{self.name[:100]}' do not suit it")

    def real(self, codes: NDArray) -> NDArray:
        return (codes - self.zeros) * self.scales if self.quantised else codes

    def codes(self, values: NDArray) -> NDArray:
        if self.type.kind in "iu":
            ends = np.iinfo(self.type)
            values = (np.round(values / self.scales) + self.zeros).clip(ends.min, ends.max)
        return values.astype(self.type)


class Operation:
    """An operation of the file. An input that it lacks is None."""

    def __init__(self, operator: schema.Operator, model: schema.Model, tensors: int) -> None:
        code = model.OperatorCodes(range(model.OperatorCodesLength())[operator.OpcodeIndex()])
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        custom = (code.CustomCode() or b"").decode(errors="replace")
        self.name = custom[:100] or _OPERATIONS.get(number, str(number))
        places = range(tensors)
        self.inputs = [None if k == -1 else places[k] for k in _integers(operator.InputsAsNumpy())]
        self.outputs = [places[k] for k in _integers(operator.OutputsAsNumpy())]
        kind, table = operator.BuiltinOptionsType(), operator.BuiltinOptions()
        self.options: Any = schema.BuiltinOptionsCreator(kind, table)


class Subgraph:
    """The file's main graph, or the condition or the body of a loop."""

    def __init__(self, graph: schema.SubGraph, model: schema.Model) -> None:
        count = graph.TensorsLength()
        self.tensors = [Declared(graph.Tensors(k), model) for k in range(count)]
        operators = map(graph.Operators, range(graph.OperatorsLength()))
        self.operations = [Operation(operator, model, count) for operator in operators]
        self.inputs = [range(count)[k] for k in _integers(graph.InputsAsNumpy())]
        self.outputs = [range(count)[k] for k in _integers(graph.OutputsAsNumpy())]


class TfliteFile:
    """A checked TensorFlow Lite model, with its subgraphs.

    `inputs` and `outputs` give the main graph's tensors by the names that the user gave them.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.content = path, content_of(path)
        try:
            if not schema.Model.ModelBufferHasIdentifier(self.content, 0):
                raise ValueError("it lacks the mark of one")
            model = schema.Model.GetRootAs(self.content)
            self.graphs = self._graphs(model)
            self.inputs, self.outputs = self._inputs_and_outputs(model)
            self._drop_counters()
        except LnnError:
            raise
        except NotImplementedError as error:
            raise LnnError(
                f"{path}: its tensor {error}. Convert it with only built-in operations. A "
                "recurrent model needs `batch_size=1` in its `Input` for that."
            ) from None
        except Exception as error:  # The schema's code checks no offset.
            raise damaged(path, KIND, error) from None

    def _graphs(self, model: schema.Model) -> list[Subgraph]:
        if model.SubgraphsLength() > MAX_OPERATIONS:
            raise too_large(self.path)
        subgraphs = [model.Subgraphs(k) for k in range(model.SubgraphsLength())]
        if (
            sum(subgraph.OperatorsLength() + subgraph.TensorsLength() / 4 for subgraph in subgraphs)
            > MAX_OPERATIONS
        ):
            raise too_large(self.path)
        graphs = [Subgraph(subgraph, model) for subgraph in subgraphs]
        tensors = [tensor for graph in graphs for tensor in graph.tensors]
        stored = sum(tensor.stored.size for tensor in tensors if tensor.stored is not None)
        if max(stored, *(math.prod(tensor.shape) for tensor in tensors)) > MAX_ELEMENTS:
            raise too_large(self.path)
        return graphs

    def _drop_counters(self) -> None:
        """Removes the unread call counter that a recurrent layer with dropout leaves behind.

        A model with any other variable is stateful, and is refused.
        """
        main, operations = self.graphs[0], []
        needed: set[int | None] = {*main.outputs}
        for operation in reversed(main.operations):
            if operation.name == "CALL_ONCE":
                setup = self.graphs[operation.options.initSubgraphIndex].operations
                if {step.name for step in setup} <= _ON_VARIABLES:
                    continue
            elif operation.name in {*_ON_VARIABLES, "ADD"} and needed.isdisjoint(operation.outputs):
                continue
            if operation.name in _ON_VARIABLES:
                raise LnnError(
                    f"{self.path}: the model keeps a state from call to call, and each window must "
                    "start afresh. Build it with `stateful=False`, and convert it again."
                )
            needed.update(operation.inputs)
            operations.append(operation)
        main.operations = operations[::-1]

    def _inputs_and_outputs(self, model: schema.Model) -> list[dict[str, int]]:
        """Returns the main graph's inputs and outputs by their names.

        The converter shuffles them, and only the signature has the user's names.
        """
        main = self.graphs[0]
        ends = [{main.tensors[k].name: k for k in side} for side in (main.inputs, main.outputs)]
        if model.SignatureDefsLength() and not (named := model.SignatureDefs(0)).SubgraphIndex():
            inputs = map(named.Inputs, range(len(main.inputs)))
            outputs = map(named.Outputs, range(len(main.outputs)))
            ends = [
                {k.Name().decode(): k.TensorIndex() for k in side} for side in (inputs, outputs)
            ]
            # Unnamed results are `output_0`, `output_1` and so on.
            ends[1] = dict(sorted(ends[1].items(), key=lambda end: (len(end[0]), end[0])))
        if [sorted(side.values()) for side in ends] != [sorted(main.inputs), sorted(main.outputs)]:
            raise ValueError("its signature does not match its graph")
        return ends


def _integers(vector: NDArray | int) -> tuple[int, ...]:
    """Returns a vector of the schema as a tuple. The schema gives 0 for one that is absent."""
    if isinstance(vector, int):
        return ()
    if len(vector) > MAX_OPERATIONS:
        raise ValueError("a list in it is too long")
    return tuple(vector.tolist())
