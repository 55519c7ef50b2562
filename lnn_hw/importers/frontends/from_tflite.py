"""The front end for TensorFlow Lite. A quantised tensor is held as the numbers it stands for."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.importers.frontends.litert import Interpreter
from lnn_hw.importers.frontends.tflite_file import KIND, Declared, Operation, Subgraph, TfliteFile
from lnn_hw.importers.frontends.tflite_operations import OPERATIONS, activated
from lnn_hw.importers.limits import MAX_NESTING, NODE_WORK, damaged
from lnn_hw.importers.source import SourceModel, SourceResult
from lnn_hw.importers.symbolic import loops
from lnn_hw.importers.symbolic.rounding import rounded
from lnn_hw.importers.symbolic.values import Values


def source(path: Path) -> SourceModel:
    file = TfliteFile(path)
    main = file.graphs[0]
    inputs, outputs = ([main.tensors[k] for k in e.values()] for e in (file.inputs, file.outputs))
    names = list(file.inputs) if len(inputs) > 1 else None
    if not inputs or not outputs or (names and any(math.prod(x.shape[1:]) != 1 for x in inputs)):
        raise LnnError(
            f"{path}: the model's inputs are {', '.join([*file.inputs][:8]) or 'missing'}. Convert "
            "it with one tensor of numbers, or with one column of numbers in each input."
        )
    stated = inputs[0].signature
    batched = bool(names) or len(stated) > 1
    batch = max(1, stated[0]) if batched and stated else 1
    batch_axes, example_shape = ([batch], stated[1:]) if batched else ([], stated)
    shape = (len(inputs),) if names else tuple(n if n > 0 else None for n in example_shape)
    interpreter = Interpreter(path, file.content)

    def split(examples: Any) -> list[Any]:
        """One batch of examples, real or symbolic, as the model's inputs."""
        examples = examples if None in shape else examples.reshape(examples.shape[0], *shape)
        if names:
            return [examples[:, k].reshape(-1, *x.shape[1:]) for k, x in enumerate(inputs)]
        return [examples]

    def run(examples: NDArray) -> list[NDArray]:
        count = -(-len(examples) // batch)
        tensors = split(np.resize(examples, (count * batch, *examples.shape[1:])))
        feeds = {
            place: tensor.codes(x).reshape(count, *batch_axes, *x.shape[1:])
            for place, tensor, x in zip(file.inputs.values(), inputs, tensors, strict=True)
        }
        produced = interpreter.run(feeds, list(file.outputs.values()))
        rows = (y.reshape(count * batch, -1)[: len(examples)] for y in produced)
        return [tensor.real(y) for tensor, y in zip(outputs, rows, strict=True)]

    def translate(x: Values) -> list[SourceResult]:
        with x.network.translating(f"{path}: the input"):
            tensors = [
                part if batched else part[0] for part in split(x.broadcast((batch, *x.shape)))
            ]
            fed = dict(zip(file.inputs.values(), map(_as_stored, tensors, inputs), strict=True))
        produced = _TfliteTracer(file, x).run(main, [fed[place] for place in main.inputs])
        results = []
        for name, place in file.outputs.items():
            y = produced[main.outputs.index(place)]
            if isinstance(y, Values) and y.size % batch == 0:
                y = SourceResult(y.reshape(batch, -1)[0])
            if not isinstance(y, SourceResult):
                raise damaged(path, KIND, "a result does not come from its input")
            results.append(replace(y, name=name))
        return results

    quantised = any(tensor.quantised for graph in file.graphs for tensor in graph.tensors)
    title = f"{KIND} model in {path}"
    return SourceModel(title, translate, run, shape, names, quantised=quantised, channels_last=True)


def _as_stored(x: Any, tensor: Declared, ties_away: int = 0) -> Any:
    """Values as a tensor holds them: rounded to its codes, if it is of integers.

    A mean of `ties_away` codes is often half way between two, and is then rounded away from code 0.
    """
    if not isinstance(x, Values) or tensor.type.kind not in "iu":
        return x
    zero, scale, ends = int(tensor.zeros), float(tensor.scales), np.iinfo(tensor.type)
    steps = x / scale
    if ties_away:
        steps += rounded((steps + zero) * ties_away, -1, 0) / (4 * ties_away)
    return rounded(steps, ends.min - zero, ends.max - zero) * scale


class _TfliteTracer:
    """A tracer that runs the subgraphs of a file on symbolic values."""

    def __init__(self, file: TfliteFile, x: Values) -> None:
        self.file, self.x, self.depth = file, x, 0

    def run(self, graph: Subgraph, inputs: list[Any]) -> list[Any]:
        known: dict[int | None, Any] = {None: None}
        for place, tensor in enumerate(graph.tensors):
            if tensor.stored is not None:
                known[place] = tensor.real(tensor.stored)
            elif tensor.is_variable or 0 in tensor.shape:
                known[place] = np.zeros(tensor.shape)
        known |= dict(zip(graph.inputs, inputs, strict=True))
        for operation in graph.operations:
            tensors = [graph.tensors[place] for place in operation.outputs]
            name = tensors[0].name.partition(";")[0][:100] if tensors else ""
            with self.x.network.translating(f"{self.file.path}: layer '{name}' ({operation.name})"):
                self.x.check_size(NODE_WORK)
                outputs = self._operation(operation, [known[k] for k in operation.inputs], tensors)
                known |= dict(zip(operation.outputs, outputs, strict=True))
        return [known.get(place) for place in graph.outputs]

    def _operation(
        self, operation: Operation, inputs: list[Any], tensors: list[Declared]
    ) -> list[Any]:
        name, options = operation.name, operation.options
        if name == "WHILE":
            return self._loop(options, inputs)
        if name not in OPERATIONS or any(isinstance(x, SourceResult) for x in inputs):
            raise NotImplementedError
        result = OPERATIONS[name](options, *inputs)
        if isinstance(result, SourceResult):
            return [result]
        if not name.endswith("LSTM"):
            result = activated(result, getattr(options, "fusedActivationFunction", 0))
        outputs = []
        for y, tensor in zip(
            result if isinstance(result, list) else [result], tensors, strict=True
        ):
            if not isinstance(y, Values):
                y = np.asarray(
                    y, None if tensor.quantised or tensor.type.kind == "f" else tensor.type
                )
                self.x.check_size(max(1, y.size))
            elif tensor.type.kind in "iu" and not tensor.quantised:
                raise NotImplementedError(" to whole numbers")
            count = options.filterHeight * options.filterWidth if name == "AVERAGE_POOL_2D" else 0
            outputs.append(_as_stored(y, tensor, count))
        return outputs

    def _loop(self, options: Any, start: list[Any]) -> list[Any]:
        condition, body = (
            self.file.graphs[k] for k in (options.condSubgraphIndex, options.bodySubgraphIndex)
        )
        if self.depth == MAX_NESTING:
            raise NotImplementedError(f" inside {MAX_NESTING} other loops")

        def proceeds(_: int, variables: list[Any]) -> bool:
            (truth,) = self.run(condition, variables)
            if isinstance(truth, Values):
                raise NotImplementedError(" with a length that depends on the readings")
            return bool(truth)

        self.depth += 1
        loop = loops.Loop(proceeds, lambda _, variables: (self.run(body, variables), []))
        last = loops.run_loop(self.x.network, loop, [*map(loops.settled, start)])[0]
        self.depth -= 1
        return last
