"""A user's own PyTorch model as integer units, with scales taken from sample rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import fx, nn

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.model.knowledge import compile_knowledge
from lnn_hw.model.network import Model, extend, trace
from lnn_hw.model.splice import needed
from lnn_hw.model.units import Neuron, Ramp, Sum, Unit
from lnn_hw.nn.concepts import Concepts
from lnn_hw.nn.dense import Dense
from lnn_hw.nn.hybrid import Hybrid
from lnn_hw.nn.knowledge import integer_neuron
from lnn_hw.nn.logic import LNeurons
from lnn_hw.nn.quantised import Precision
from lnn_hw.nn.signals import read_signals
from lnn_hw.rules.limits import MAX_TRUTH_BITS
from lnn_hw.rules.structure import names_in, unused
from lnn_hw.rules.theory import Theory

_IDLE = (nn.Identity, nn.Dropout, nn.Flatten)
# As the last layer, these do not change which score is highest.
_RISING = (nn.Softmax, nn.LogSoftmax)
_FUNCTIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid}
_SUPPORTED = "Linear, ReLU, Sigmoid, Concepts, LNeurons and Dense"


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        ours = isinstance(m, Concepts | LNeurons | Dense)
        return ours or super().is_leaf_module(m, module_qualified_name)


def layers_of(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The layers in the order of the forward pass, each of which must read the one before."""
    whole = nn.Sequential(module)
    try:
        previous, *nodes = _Tracer().trace(whole).nodes
    except fx.proxy.TraceError as error:
        raise LnnError(f"The model's forward pass depends on its data ({error}).") from None
    for node in nodes:
        name = getattr(node.target, "__name__", str(node.target)).removeprefix("0.")
        if node.op not in ("call_module", "output") and name not in _FUNCTIONS:
            raise LnnError(f"The model uses '{name}', which does not lower. Use {_SUPPORTED}.")
        if node.all_input_nodes != [previous]:
            raise LnnError(f"'{name}' does not read just the layer before it. Use a plain chain.")
        if node.op == "call_module":
            yield name, whole.get_submodule(str(node.target))
        elif node.op != "output":
            yield name, _FUNCTIONS[name]()
        previous = node


@dataclass(frozen=True)
class _Values:
    """Some real values, each `weights . codes + biases` of the integer signals in `names`."""

    names: list[str]
    weights: NDArray[np.float64]
    biases: NDArray[np.float64]

    def mapped(self, weights: NDArray, biases: NDArray | float) -> "_Values":
        return _Values(self.names, weights @ self.weights, weights @ self.biases + biases)

    def joined(self, other: "_Values") -> "_Values":
        sizes = len(self.names), len(other.names)
        blocks = (
            np.pad(self.weights, ((0, 0), (0, sizes[1]))),
            np.pad(other.weights, ((0, 0), (sizes[0], 0))),
        )
        return _Values(
            self.names + other.names, np.vstack(blocks), np.append(self.biases, other.biases)
        )


def _numbers(tensor: torch.Tensor) -> NDArray[np.float64]:
    return tensor.detach().cpu().double().numpy()


class _Lowering:
    def __init__(self, theory: Theory, units: Sequence[Unit], rows: Rows, bits: int) -> None:
        self.theory, self.units, self.rows, self.bits = theory, list(units), rows, bits
        self.g = trace(theory.inputs, units)
        self.taken = {*self.g.names, *names_in(theory)}

    def fresh(self, stem: str) -> str:
        self.taken.add(name := unused(stem, self.taken))
        return name

    def add(self, unit: Unit) -> str:
        self.units.append(unit)
        extend(self.g, unit)
        return unit.name

    def sums(self, stem: str, values: _Values, steps: NDArray, shared: bool = False) -> list[Sum]:
        """Each value in whole steps, rounded down. With `shared`, all have the same finer step."""
        widths = np.array([self.g.range(self.g.names[name]).width for name in values.names])
        scaled = values.weights / steps[:, None]
        # The weight that can move the sum most gets `bits` bits, and the others the same precision.
        largest = (np.abs(scaled) * 2.0**widths).max(1, keepdims=True, initial=1e-9)
        grids = 2.0 ** (np.ceil(np.log2(largest.max() if shared else largest)) - self.bits - widths)
        exact, grids = scaled, np.broadcast_to(grids, scaled.shape)
        scaled = np.round(scaled / grids) * grids
        means = read_signals(self.theory.inputs, self.units, values.names, self.rows).mean(0)
        biases, sums = values.biases / steps + (exact - scaled) @ means, []
        for k, (row, bias) in enumerate(zip(scaled, biases, strict=True)):
            shift = max(0, -int(np.log2(grids[k].min(initial=1))))
            weights = dict.fromkeys(values.names, 0)
            for name, weight in zip(values.names, row, strict=True):
                weights[name] += round(weight * 2**shift)
            weights = {name: weight for name, weight in weights.items() if weight}
            bias = (math.ceil if shared else math.floor)(bias * 2**shift)
            sums.append(Sum(self.fresh(f"{stem} {k + 1}"), weights, bias, 0 if shared else shift))
        return sums

    def ramps(self, stem: str, values: _Values, tops: NDArray) -> _Values:
        """Each value clamped to the range from zero to its top."""
        bits = min(self.bits, MAX_TRUTH_BITS)
        steps = tops / ((1 << bits) - 1)
        sums = self.sums(f"{stem} sum", replace(values, biases=values.biases + steps / 2), steps)
        names = [
            self.add(Ramp(self.fresh(f"{stem} {k}"), self.add(total), 1, 0, 0, bits))
            for k, total in enumerate(sums, 1)
        ]
        return _Values(names, np.diag(steps), np.zeros(len(names)))

    def sigmoids(self, stem: str, values: _Values) -> _Values:
        precision = Precision(activation_bits=min(self.bits, 8))
        table = tuple(map(int, precision.table()))
        steps = np.full(len(values.biases), 2.0**-precision.step_bits)
        names = [
            self.add(Neuron(s.name, s.weights, s.bias, s.shift, -len(table) // 2, table))
            for s in self.sums(stem, values, steps)
        ]
        return _Values(names, np.eye(len(names)) / precision.top, np.zeros(len(names)))

    def truths(self, stem: str, values: _Values) -> list[str]:
        known = self.g.truths
        if all(name in known for name in values.names) and not values.biases.any():
            whole = np.diag([1 / known[name].true for name in values.names])
            if whole.shape == values.weights.shape and np.allclose(whole, values.weights):
                return values.names
        return self.ramps(stem, values, np.ones(len(values.biases))).names

    def layer(self, name: str, layer: nn.Module, values: _Values) -> _Values:
        stem = f"layer {name}"
        match layer:
            case nn.Linear():
                return values.mapped(
                    _numbers(layer.weight), 0 if layer.bias is None else _numbers(layer.bias)
                )
            case nn.Sigmoid():
                return self.sigmoids(stem, values)
            case nn.ReLU():
                codes = read_signals(self.theory.inputs, self.units, values.names, self.rows)
                seen = codes @ values.weights.T + values.biases
                # Room is left for readings beyond the sample's.
                return self.ramps(stem, values, np.maximum(seen.max(0) + seen.std(0), 1e-6))
            case Concepts():
                slopes = 0.5 / _numbers(layer.spreads)
                picked = np.eye(len(values.biases))[layer.columns] * slopes[:, None]
                lines = values.mapped(picked, 0.5 - slopes * _numbers(layer.thresholds))
                return self.ramps(stem, lines, np.ones(len(slopes)))
            case LNeurons():
                sources = self.truths(f"{stem} input", values)
                names = [
                    self.add(integer_neuron(self.fresh(f"{stem} {k}"), sources, n, alpha))
                    for k, (n, alpha) in enumerate(zip(layer.n, layer.alpha, strict=True), 1)
                ]
                steps = [1 / self.g.truths[name].true for name in names]
                return _Values(names, np.diag(steps), np.zeros(len(names)))
            case Dense() if type(layer) is Dense and layer.weight.ndim == 2:
                weights, biases = _numbers(layer.weights()).T, _numbers(layer.bias)[0]
                for depth, own in enumerate(layer.layers(), 1):
                    sums = values.mapped(weights[own, : len(values.biases)], biases[own])
                    values = values.joined(self.sigmoids(f"{stem}.{depth}", sums))
                return values.mapped(weights[sum(layer.hidden) :], biases[sum(layer.hidden) :])
        kind = type(layer).__name__
        raise LnnError(f"Layer '{name}' is a {kind}, which does not lower. Use {_SUPPORTED}.")


def convert(module: nn.Module, theory: Theory, rows: Rows, bits: int) -> Model:
    """The module reads the inputs in declared order and units, and gives each output in turn.

    That is a score for each label, or one value for a number. See `widths` for a bit.
    """
    knowledge = compile_knowledge(theory)
    if isinstance(module, Hybrid):
        columns, own = module.columns, module.knowledge.units()
        tests = [u for u in columns.units if u.name not in {unit.name for unit in own}]
        lowering = _Lowering(theory, [*own, *tests], rows, bits)
        truths = lowering.g.truths
        steps = [1 / truths[c.name].true if c.meaning is None else c.unit for c in columns.items]
        values = _Values(
            columns.names, np.diag(steps), np.array([-c.centre * c.unit for c in columns.items])
        )
        values = lowering.layer("dense", module.dense, values)
    else:
        lowering, fields = _Lowering(theory, knowledge.units, rows, bits), theory.inputs
        steps, lows = ([float(getattr(f, part)) for f in fields] for part in ("step", "low"))
        values = _Values([field.name for field in fields], np.diag(steps), np.array(lows))
        for name, layer in body(module, theory):
            values = lowering.layer(name, layer, values)

    choices, numbers = iter(knowledge.choices), iter(knowledge.numbers)
    places, last = iter(np.eye(len(values.biases))), list[Unit]()
    for output, width in zip(theory.outputs, widths(theory, len(values.biases)), strict=True):
        picked = np.array([next(places) for _ in range(width)])
        if output.labels:
            margins = values.mapped(picked - picked[0], 0)
            if width < len(output.labels):
                margins = values.mapped(
                    np.vstack([0 * picked, picked]), np.array([0, -middle(module, theory)])
                )
            scores = lowering.sums("score", margins, np.ones(len(margins.biases)), shared=True)
            last.append(replace(next(choices), scores=tuple(map(lowering.add, scores))))
        else:
            lifted = values.mapped(picked, float(output.step / 2 - output.low))
            (total,) = lowering.sums("estimate", lifted, np.array([float(output.step)]))
            last.append(replace(next(numbers), source=lowering.add(total)))
    units = needed([*lowering.units, *last], [unit.name for unit in last])
    return Model(theory.inputs, theory.outputs, tuple(units))


def body(module: nn.Module, theory: Theory) -> list[tuple[str, nn.Module]]:
    """The layers that matter. A last softmax or sigmoid cannot change a label."""
    layers = [(name, layer) for name, layer in layers_of(module) if not isinstance(layer, _IDLE)]
    labels_only = all(output.labels for output in theory.outputs)
    if layers and labels_only and isinstance(layers[-1][1], (*_RISING, nn.Sigmoid)):
        layers.pop()
    return layers


def middle(module: nn.Module, theory: Theory) -> float:
    """Where one value decides between two labels: at one half for a truth value, else at zero."""
    return 0.5 * any(isinstance(last, LNeurons | Concepts) for _, last in body(module, theory)[-1:])


def widths(theory: Theory, total: int) -> list[int]:
    """How many of a module's values each output takes. Two labels may share one."""
    full = [len(output.labels) or 1 for output in theory.outputs]
    for sizes in (full, [1 if size == 2 else size for size in full]):
        if sum(sizes) == total:
            return sizes
    raise LnnError(f"The model gives {total} values, and the declared outputs need {sum(full)}.")
