"""The front end for Keras, on any back end. It follows the graph that Keras keeps of a model.

A subclassed model, a custom layer or a `Lambda` has no such graph, and gets one by being called on
Keras's symbolic tensors.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.importers.frontends.keras_layers import LAYERS, OPERATIONS, numbers
from lnn_hw.importers.limits import NODE_WORK, brief
from lnn_hw.importers.source import SourceModel, SourceResult
from lnn_hw.importers.symbolic.network import ImportedNetwork
from lnn_hw.importers.symbolic.values import Values

_LIBRARIES = ("keras", "tf_keras")


def source(model: Any, place: str = "") -> SourceModel:
    """Wraps a Keras model. `place` is the file that it came from, if there is one."""
    packages = [kind.__module__.partition(".")[0] for kind in type(model).__mro__]
    keras = sys.modules[next(package for package in packages if package in _LIBRARIES)]
    title = f"Keras model in {place}" if place else "Keras model"
    if not isinstance(model, keras.Model) or not model.built:
        raise LnnError(
            f"The {title} is not a built `keras.Model`. Train it, or give it an `Input`."
        )
    inputs = getattr(model, "inputs", None) or []
    shapes = [tuple(tensor.shape[1:]) for tensor in inputs]
    names = [tensor.name for tensor in inputs] if len(inputs) > 1 else None
    if names and not all(shape in ((), (1,)) for shape in shapes):
        raise LnnError(
            f"The {title} has the inputs {', '.join(names[:8])}. Give it one tensor of numbers, or "
            "one column of numbers in each input."
        )
    shape = (len(inputs),) if names else next(iter(shapes), None)

    def split(batch: Any) -> list[Any]:
        """A batch of examples, real or symbolic, as the model's inputs."""
        if shape is not None and None not in shape:
            batch = batch.reshape(batch.shape[0], *shape)
        return (
            [batch[:, k].reshape(-1, *sizes) for k, sizes in enumerate(shapes)]
            if names
            else [batch]
        )

    def arguments(tensors: list[Any]) -> Any:
        nesting = getattr(model, "input", None) if names else None
        return _packed(nesting, inputs, tensors) if names else tensors[0]

    def run(examples: NDArray) -> list[NDArray]:
        try:
            outputs = model.predict_on_batch(arguments(split(examples.astype(np.float32))))
        except Exception as error:  # Each back end has errors of its own.
            raise LnnError(f"The {title} does not run: {brief(error)}") from None
        return [np.asarray(y) for _, y in _named_leaves(outputs)]

    def translate(x: Values) -> list[SourceResult]:
        tracer = _KerasTracer(keras, x.network, f"{place}: layer" if place else "Layer")
        outputs = _named_leaves(
            tracer.called(model, [arguments(split(x.reshape(1, *x.shape)))], {})
        )
        if not all(isinstance(y, Values) for _, y in outputs):
            raise LnnError(f"The {title} gives a result that does not come from its input.")
        last_layers = getattr(model, "output_names", None) or [""] * len(outputs)
        pairs = zip(outputs, last_layers, strict=True)
        return [SourceResult(y.reshape(-1), name=key or layer) for (key, y), layer in pairs]

    first = getattr(model.layers[0] if model.layers else None, "data_format", None)
    return SourceModel(title, translate, run, shape, names, channels_last=first != "channels_first")


def _named_leaves(nest: Any, name: str = "") -> list[tuple[str, Any]]:
    """The leaves of nested lists and dictionaries in Keras's order, each with any key."""
    if isinstance(nest, dict):
        return [leaf for key in sorted(nest) for leaf in _named_leaves(nest[key], key)]
    if isinstance(nest, list | tuple):
        return [leaf for part in nest for leaf in _named_leaves(part)]
    return [(name, nest)]


def _mapped(change: Any, nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: _mapped(change, part) for key, part in nest.items()}
    if isinstance(nest, list | tuple):
        return [_mapped(change, part) for part in nest]
    return change(nest)


def _packed(nesting: Any, tensors: list[Any], parts: list[Any]) -> Any:
    """Some `parts` in the places that the `tensors` have in a nesting."""
    return _mapped(lambda x: parts[[*map(id, tensors)].index(id(x))], nesting)


class _KerasTracer:
    """A tracer that walks a Keras graph, and applies each layer to symbolic values."""

    def __init__(self, keras: Any, network: ImportedNetwork, opening: str) -> None:
        self.keras, self.network, self.opening = keras, network, opening

    def called(self, layer: Any, args: list[Any], options: dict[str, Any]) -> Any:
        """What a layer, a model or an operation gives for symbolic arguments."""
        kind = type(layer).__name__
        options = {k: x for k, x in options.items() if x is not None and k != "training"}
        with self.network.translating(f"{self.opening} '{layer.name[:100]}' ({kind})"):
            if isinstance(layer, self.keras.Sequential) and not options:
                (x,) = args
                for part in layer.layers:
                    x = self.called(part, [x], {})
                return x
            if isinstance(layer, self.keras.Model) and getattr(layer, "outputs", None):
                values = [x for _, x in _named_leaves(args)]
                return self._followed(layer.inputs, values, layer.output)
            if type(layer).__module__.partition(".")[0] not in _LIBRARIES or kind == "Lambda":
                return self._traced(layer, args, options)
            if kind == "TimeDistributed":
                (x,) = args
                y = self.called(layer.layer, [x.reshape(-1, *x.shape[2:])], {})
                return y.reshape(*x.shape[:2], *y.shape[1:])
            table = LAYERS if isinstance(layer, self.keras.layers.Layer) else OPERATIONS
            if kind not in table:
                raise NotImplementedError
            return table[kind](layer, *args, **options)

    def _traced(self, layer: Any, args: list[Any], options: dict[str, Any]) -> Any:
        values = [x for _, x in _named_leaves(args) if isinstance(x, Values)]
        inputs = [self.keras.Input(x.shape[1:], x.shape[0]) for x in values]
        symbols = _mapped(lambda x: inputs[values.index(x)] if isinstance(x, Values) else x, args)
        try:
            outputs = layer.call(*symbols, **options)
        except Exception as error:  # It is the user's own code.
            self.network.refuse(
                f"cannot be followed ({brief(error)}). Write it with Keras's layers and "
                "`keras.ops`, or export the model to .tflite or .onnx."
            )
        return self._followed(inputs, values, outputs)

    def _followed(self, inputs: list[Any], values: list[Any], outputs: Any) -> Any:
        """The symbolic values of some of Keras's tensors, from those of the `inputs`."""
        known = {id(tensor): x for tensor, x in zip(inputs, values, strict=True)}

        def value(item: Any) -> Any:
            if hasattr(item, "_keras_history"):
                return known[id(item)]
            return numbers(item) if hasattr(item, "shape") else item

        def unknown(nest: Any) -> list[Any]:
            tensors = (x for _, x in _named_leaves(nest) if hasattr(x, "_keras_history"))
            return [x for x in tensors if id(x) not in known]

        waiting = unknown(outputs)
        while waiting:
            layer, call, _ = waiting[-1]._keras_history
            node = layer._inbound_nodes[call]
            if hasattr(node, "arguments"):
                args, options = node.arguments.args, node.arguments.kwargs
            else:  # Keras 2
                args, options = node.call_args, node.call_kwargs
            if id(waiting[-1]) in known:
                waiting.pop()
            elif earlier := unknown([args, options]):
                waiting += earlier
            else:
                values[0].check_size(NODE_WORK)
                results = self.called(layer, _mapped(value, args), _mapped(value, options))
                pairs = zip(_named_leaves(node.outputs), _named_leaves(results), strict=True)
                known |= {id(tensor): y for (_, tensor), (_, y) in pairs}
        return _mapped(value, outputs)
