"""The front end for PyTorch. It runs the module once, and follows each operation that it performs.

So a layer and its functional form are the same thing here, and `forward` may be any Python whose
course does not depend on the readings.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_leaves_with_path, tree_map

from lnn_hw.errors import LnnError
from lnn_hw.importers.frontends.torch_operations import OPERATIONS
from lnn_hw.importers.source import HybridReadings, SourceModel, SourceResult
from lnn_hw.importers.symbolic.network import Logic
from lnn_hw.importers.symbolic.values import Values, joined, numbered
from lnn_hw.model.compiler.linear import Scaled
from lnn_hw.model.network import trace
from lnn_hw.nn.hybrid import Hybrid
from lnn_hw.nn.logic import LNeurons

TITLE = "PyTorch model"
# Operations that only move elements, or pad with zeros. Many others are made of these.
_MOVES = {
    *("alias", "cat", "clone", "constant_pad_nd", "contiguous", "detach", "expand", "flatten"),
    *("flip", "gather", "index", "index_select", "permute", "reflection_pad1d", "repeat"),
    *("replication_pad1d", "reshape", "roll", "select", "slice", "split", "split_with_sizes"),
    *("squeeze", "stack", "t", "transpose", "unbind", "unfold", "unsafe_split", "unsqueeze"),
    *("view", "_unsafe_view"),
}
_NO_OPS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "to", "_to_copy"}
_SHAPE_ONLY = {"new_zeros", "new_ones", "new_full", "zeros_like", "ones_like", "full_like"}


def source(module: torch.nn.Module) -> SourceModel:
    module = getattr(module, "_orig_mod", module)  # What `torch.compile` wraps.

    def run(examples: NDArray) -> list[NDArray]:
        with _evaluating(module), _NoDropout():
            x = torch.from_numpy(examples) if hybrid else _batch(module, examples)
            return [y.cpu().double().numpy() for y in _tensors(module(x))]

    hybrid, traced = (
        (_readings(module), module.dense) if isinstance(module, Hybrid) else (None, module)
    )
    return SourceModel(TITLE, lambda x: _translate(traced, x), run, hybrid=hybrid)


def _readings(hybrid: Hybrid) -> HybridReadings:
    """Returns what a hybrid's dense side reads: its knowledge side, which is already integer."""
    units, columns = hybrid.knowledge.units(), hybrid.columns
    names = {unit.name for unit in units}
    units += [unit for unit in columns.units if unit.name not in names]
    truths, scaled = trace(columns.theory.inputs, units).truths, []
    for c in columns.items:
        step = Fraction(1, truths[c.name].true) if c.meaning is None else Fraction(c.unit)
        scaled.append(Scaled(c.name, Fraction(-c.centre * c.unit), step))
    return HybridReadings(units, scaled, lambda rows: hybrid.read(rows).numpy())


def _tensors(output: Any) -> list[torch.Tensor]:
    tensors = [part for part in tree_leaves(output) if part is not None]
    if not tensors or not all(isinstance(part, torch.Tensor) for part in tensors):
        raise TypeError("it does not return tensors")
    return tensors


def _batch(module: torch.nn.Module, examples: NDArray) -> torch.Tensor:
    floats = (t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point())
    return torch.from_numpy(examples).to(next(floats, torch.zeros(1)))


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Puts the user's module in evaluation mode, and restores its modes afterwards."""
    modes = {part: part.training for part in module.modules()}
    try:
        for part in modes:
            part.training = False
        with torch.inference_mode():
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode


class _NoDropout(TorchFunctionMode):
    """A mode that turns dropout off, since `F.dropout` by default drops even in evaluation."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        idle = args and "dropout" in getattr(func, "__name__", "")
        return args[0] if idle else func(*args, **kwargs or {})


def _translate(module: torch.nn.Module, x: Values) -> list[SourceResult]:
    tracer = _TorchTracer(module, x)
    with _evaluating(module), ExitStack() as hooks:
        hooks.enter_context(register_module_forward_pre_hook(tracer.enter))
        hooks.enter_context(register_module_forward_hook(tracer.leave))
        batch = _batch(module, x.examples[None, ..., 0].astype(float))
        tracer.bind(batch, x.reshape(1, *x.shape))
        with tracer:
            returned = module(batch)
    symbols = [tracer.symbol(output) for output in _tensors(returned)]
    if not all(isinstance(y, Values | SourceResult) for y in symbols):
        raise LnnError(
            f"The {TITLE} gives a result that does not come from its input by PyTorch operations. "
            "Keep NumPy and Python numbers out of its forward pass."
        )
    results = (y if isinstance(y, SourceResult) else SourceResult(y) for y in symbols)
    return [replace(y, name=name) for y, name in zip(results, _names(returned), strict=True)]


def _names(output: Any) -> list[str]:
    """The key of each tensor in a dictionary or a named tuple. Any other has an empty name."""
    paths = (path for path, part in tree_leaves_with_path(output) if part is not None)
    keys = (path[-1] if path else None for path in paths)
    return [str(getattr(key, "key", getattr(key, "name", ""))) for key in keys]


class _TorchTracer(TorchDispatchMode):
    """A dispatch mode that keeps symbolic values beside each tensor that depends on the input."""

    def __init__(self, module: torch.nn.Module, x: Values) -> None:
        super().__init__()
        self.network = x.network
        self.titles = {
            part: f"Layer '{name}' ({type(part).__name__})" if name else f"The {TITLE}"
            for name, part in module.named_modules()
        }
        self.stack: list[torch.nn.Module] = [module]
        # Holding the tensor keeps its identity from being used again.
        self.known: dict[int, tuple[torch.Tensor, Values | SourceResult]] = {}
        self.composite: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Turns off the guard against Dynamo, which would take a second to import it."""
        return False

    def bind(self, tensor: torch.Tensor, symbol: Values | SourceResult) -> None:
        if isinstance(symbol, Values):
            symbol = symbol.reshape(*tensor.shape)
        self.known[id(tensor)] = tensor, symbol

    def symbol(self, item: Any) -> Any:
        if not isinstance(item, torch.Tensor):
            return item
        return self.known[id(item)][1] if id(item) in self.known else _numbers(item)

    def enter(self, module: torch.nn.Module, args: Any) -> None:
        self.stack.append(module)

    def leave(self, module: torch.nn.Module, args: Any, output: Any) -> None:
        if isinstance(module, LNeurons) and isinstance(x := self.symbol(args[0]), Values):
            self._name_layer()
            self.bind(output, _l_neurons(module, x))
        self.stack.pop()

    def _name_layer(self) -> None:
        self.network.layer = next(self.titles[m] for m in reversed(self.stack) if m in self.titles)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.removesuffix("_")
        read = [self.known[id(a)][1] for a in tree_leaves((args, kwargs)) if id(a) in self.known]
        if not read or name in _SHAPE_ONLY or isinstance(self.stack[-1], LNeurons):
            return func(*args, **kwargs)
        self._name_layer()
        if name not in _MOVES | _NO_OPS and name not in OPERATIONS:
            return self._decomposed(name, func, args, kwargs)
        arguments = {a.name: a.default_value for a in func._schema.arguments}
        arguments |= dict(zip(arguments, args, strict=False)) | kwargs
        symbolic = tree_map(self.symbol, arguments)
        symbols: Sequence[Values | SourceResult] | None = None
        if isinstance(read[0], SourceResult) or name in _NO_OPS:
            symbols = [read[0]] if name in _MOVES | _NO_OPS else []
        elif name in _MOVES:
            symbols = _moved(func, arguments, symbolic)
        output = func(*args, **kwargs)
        try:
            if symbols is None:
                symbols = tree_leaves(OPERATIONS[name](*symbolic.values()))
        except (TypeError, ValueError, AttributeError):
            symbols = []
        if not symbols or (
            isinstance(symbols[0], Values) and not tree_leaves(output)[0].is_floating_point()
        ):
            self._refuse(f"a form of {name}")
        for tensor, symbol in zip(tree_leaves(output), symbols, strict=False):
            self.bind(tensor, symbol)
        return output

    def _decomposed(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        self.composite.append(name)
        with self:
            output = func.decompose(*args, **kwargs)
        if output is NotImplemented:
            self._refuse(name)
        self.composite.pop()
        return output

    def _refuse(self, operation: str) -> None:
        name = (self.composite or [operation])[0]
        if name in ("item", "is_nonzero", "_local_scalar_dense"):
            self.network.refuse("takes a course that depends on its data. Use tensor operations.")
        self.network.refuse(
            f"uses {name}, which does not lower. docs/guides/importing.md lists what does."
        )


def _numbers(tensor: torch.Tensor) -> NDArray[np.float64]:
    return tensor.detach().cpu().double().numpy().copy()


def _moved(func: Any, arguments: dict[str, Any], symbolic: dict[str, Any]) -> list[Values]:
    (key, data), *rest = symbolic.items()
    if any(isinstance(part, Values) for part in tree_leaves(rest)):
        return []
    elements, places = numbered(data if isinstance(data, list | tuple) else [data])
    tensors = [torch.from_numpy(numbers).double() for numbers in places]
    asked = arguments | {key: tensors if isinstance(data, list | tuple) else tensors[0]}
    if padding := asked.pop("value", 0):
        elements += padding * (elements.places == 0)
    return [elements.take(part.long().numpy()) for part in tree_leaves(func(**asked))]


def _l_neurons(layer: LNeurons, x: Values) -> Values:
    rows = x.reshape(-1, x.shape[-1])
    with torch.utils._python_dispatch._disable_current_modes():
        truths = layer.forward(torch.from_numpy(rows.examples).mT.to(layer.n)).cpu().numpy()
    neurons = [
        rows.computed(Logic(tuple(n), alpha), truths[..., k])
        for k, (n, alpha) in enumerate(
            zip(
                x.lift(_numbers(layer.n)).bias.tolist(),
                x.lift(_numbers(layer.alpha)).bias.tolist(),
                strict=True,
            )
        )
    ]
    return joined(neurons).reshape(len(neurons), -1).moveaxis(0, 1)
