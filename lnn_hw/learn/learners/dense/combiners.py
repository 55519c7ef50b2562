"""The strategies that join the modules of a numeric output (Neagu, 2004, section 3).

Each one is itself a small rule base, whose inputs are the modules' results.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lnn_hw.learn.descent import descend
from lnn_hw.rules.elements import (
    AnySignal,
    Arithmetic,
    Estimate,
    Gate,
    Inference,
    Literal,
    Quantity,
    ShapeMembership,
)
from lnn_hw.rules.fields import Field
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.terms import ONE, sum_of
from lnn_hw.rules.theory import Theory

STRATEGIES = ("mean", "supervised", "vote", "fuzzy", "unsupervised")
FUZZY_TERMS = 7
# The supervised gate is held to the mean as if by this many rows that the mean fits exactly.
STEADYING_ROWS = 4
GATE_STEPS, GATE_RATE, GATE_FLOOR = 150, 0.05, Fraction(1, 8)


def combiner(
    strategy: str,
    modules: Sequence[Field],
    readings: Sequence[Field],
    output: Field,
    codes: NDArray,
    wanted: NDArray,
    rng: np.random.Generator,
) -> Theory:
    """A theory of `output` on the inputs `modules` and then `readings`.

    `codes` holds those on rows that the modules have not seen, and `wanted` the output's code.
    """
    names, count = [module.name for module in modules], len(modules)
    mean = sum_of({ONE: Fraction(0), **dict.fromkeys(names, Fraction(1, count))})
    signals: dict[str, AnySignal] = {}
    rules: list[tuple[str | None, Quantity, Fraction]] = []
    if strategy == "mean":
        rules = [(None, mean, ONE)]
    elif strategy == "vote":
        # The median is the value that a majority lies neither above nor below.
        pairs = (Arithmetic("min", (a, b)) for k, a in enumerate(names) for b in names[:k])
        rules = [(None, Arithmetic("max", tuple(pairs)), ONE)]
    elif strategy == "supervised":
        rules = [(None, _stacked(names, codes[:, :count], wanted), ONE)]
    elif strategy == "fuzzy":
        width = (output.high - output.low) / (FUZZY_TERMS - 1)
        for k in range(FUZZY_TERMS):
            peak = output.low + k * width
            for name in names:
                shape = Shape("triangle", (peak - width, peak, peak + width))
                signals[f"{name} term {k + 1}"] = ShapeMembership(name, shape)
                rules.append((f"{name} term {k + 1}", peak, ONE))
    else:
        signals[f"{output.name} gate"] = Gate("and", ())
        rules = [(f"{output.name} gate", mean, GATE_FLOOR)]
        for name, argument in zip(names, _gates(readings, codes, wanted, rng), strict=True):
            signals[f"{name} gate"] = ShapeMembership(
                argument, Shape("sigmoid", (Fraction(0), ONE)), 6
            )
            rules.append((f"{name} gate", name, ONE))
    estimates = tuple(Estimate(Literal(c) if c else None, output.name, v, w) for c, v, w in rules)
    inference = {output.name: Inference(aggregation="max")}
    return Theory((*modules, *readings), (output,), {}, signals, (), estimates, (), inference)


def _stacked(names: list[str], results: NDArray, wanted: NDArray) -> Quantity:
    """The least-squares weights of the modules, which add up to one."""
    mean = results.mean(1)
    deviations, errors = results - mean[:, None], wanted - mean
    ridge = (STEADYING_ROWS * errors.var() + 1e-9) * np.eye(len(names))
    moves = np.linalg.solve(deviations.T @ deviations + ridge, deviations.T @ errors)
    weights = [Fraction(round(32 * (1 / len(names) + move)), 32) for move in moves[1:]]
    return sum_of(
        {ONE: Fraction(0), **dict(zip(names, [ONE - sum(weights), *weights], strict=True))}
    )


def _gates(
    readings: Sequence[Field], codes: NDArray, wanted: NDArray, rng: np.random.Generator
) -> list[Quantity]:
    """The argument of each module's gate, as a linear function of the `readings`.

    The modules compete for the rows (Jacobs et al., 1991), and no row says which should win.
    """
    results, inputs = np.split(codes.astype(float), [codes.shape[1] - len(readings)], 1)
    centre, deviation = inputs.mean(0), inputs.std(0).clip(1)
    x = torch.tensor(np.column_stack([(inputs - centre) / deviation, np.ones(len(codes))]))
    squares = np.square(results - wanted[:, None])
    fitness = torch.tensor(-squares / (2 * squares.mean(0).min() + 1e-9))
    weights = torch.zeros(x.shape[1], results.shape[1], dtype=torch.float64, requires_grad=True)

    def loss(rows: Tensor, _: Tensor) -> Tensor:
        shares = torch.nn.functional.logsigmoid(x[rows] @ weights).log_softmax(-1)
        return weights.square().sum() / len(x) - (shares + fitness[rows]).logsumexp(-1).mean()

    descend([weights], loss, np.ones(len(x)), GATE_STEPS, GATE_RATE, rng)
    arguments = []
    for *slopes, bias in weights.detach().numpy().T:
        terms: dict[Quantity, Fraction] = {}
        for field, slope, middle, size in zip(readings, slopes, centre, deviation, strict=True):
            unit = size * float(field.step)
            terms[field.name] = shortest(slope / unit, 0.03 / unit)
            bias -= float(terms[field.name]) * float(field.values(middle))
        arguments.append(
            sum_of({k: c for k, c in terms.items() if c} | {ONE: shortest(bias, 0.01)})
        )
    return arguments


def module_field(output: Field, title: str) -> Field:
    """The field that holds one module's result for an output."""
    name = f"{output.name} by {title}"
    return replace(output, name=name, column=name, ahead=0, grid="step")
