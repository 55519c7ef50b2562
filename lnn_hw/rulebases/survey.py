"""The readings on which an import is checked, and the tool's answers to them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.rulebases.reference import answers
from lnn_hw.rulebases.rulebase import RuleBase, Variable
from lnn_hw.rulebases.translation import reach

# There are as many readings as this many operations of the reference allow, within these bounds.
WORK, FEWEST, MOST = 40_000_000, 4096, 1 << 15


@dataclass(frozen=True)
class ReadingSurvey:
    """The rows of readings on which an import is checked.

    The first `even` are spread evenly. The rest favour the corners of the shapes.
    """

    readings: NDArray
    even: int


@dataclass(frozen=True)
class Expected:
    """An output's answers, NaN where no rule fires, and the `size` against which errors count."""

    answers: NDArray
    size: float


def survey(base: RuleBase) -> ReadingSurvey:
    shapes = sum(len(output.memberships) for output in base.outputs)
    work = shapes * base.dialect.samples + 16 * (len(base.rules) + 1) * len(base.inputs)
    count, random = min(max(WORK // work, FEWEST), MOST), np.random.default_rng(0)
    even, columns = count * 3 // 4, []
    for variable in base.inputs:
        low, high = map(float, variable.span)
        # One reading falls in each of so many equal parts of the range.
        spread = low + (high - low) * (random.permutation(even) + random.random(even)) / even
        rest = count - even
        marks = np.where(
            random.random(rest) < 0.3,
            random.choice([low, high], rest),
            random.choice(_landmarks(variable), rest),
        )
        # From on a landmark to a twentieth of the scale away, evenly on a logarithmic scale.
        away = random.integers(-1, 2, rest) * 10 ** random.uniform(-4, -1.3, rest)
        away *= float(variable.scale)
        near = np.where(random.random(rest) < 0.8, marks + away, random.uniform(low, high, rest))
        columns.append(np.concatenate([spread, near]).clip(low, high))
    return ReadingSurvey(np.stack(columns, 1), even)


def expected(base: RuleBase, output: Variable, readings: NDArray) -> Expected:
    """The tool's answers for an output, and the size against which errors count.

    An output that declares no range is measured against the answers that it gives.
    """
    tool_answers, _ = answers(base, output, readings)
    if output.declared or output.memberships:
        return Expected(tool_answers, float(output.span[1] - output.span[0]))
    (low, high), fired = reach(base, output), tool_answers[~np.isnan(tool_answers)]
    return Expected(
        tool_answers, max(float(np.ptp(fired)) if len(fired) else 0, float(high - low) / 100)
    )


def _landmarks(variable: Variable) -> list[float]:
    marks = [*map(float, variable.span)]
    for shape in (term.shape for term in variable.memberships.values()):
        if corners := shape.corners():
            marks += [float(x) for x, _ in corners]
        else:
            places = zip(shape.values, shape.scales(), strict=True)
            marks += [float(x) for x, width in places if width is not None]
    return marks
