"""Raises the precision of an import until its integer model agrees with the file's own tool."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.model.compiler.centroids import CELLS_TO_PICK_FROM, cells_of, finest_cells, middles
from lnn_hw.model.compiler.inference import effective, is_scaled_sum
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.quantise import fewest_bits
from lnn_hw.rulebases.reference import answers
from lnn_hw.rulebases.rulebase import RuleBase, Variable
from lnn_hw.rulebases.survey import Expected, ReadingSurvey
from lnn_hw.rulebases.translation import RuleBasePrecision, round_step, translation
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.source import SourceText
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.theory import Theory

# The error allowed on the readings that are tried, as a share of an output's range. The rest of the
# promised 1% is for the other readings.
TOLERANCE = 0.0075
# Where the answer jumps, a reading may be rounded across the jump. Steps are made finer until at
# most the first share of the readings is, and the second share is allowed of the finest steps.
ROUNDED_ACROSS, MOST_ROUNDED_ACROSS = 0.0005, 0.005
# Every result must be an answer to readings within a step, or within this share of their scales.
NEAR = 0.0005
# At first an input has this many codes over its range and over its steepest edge.
INPUT_CODES, EDGE_CODES, FIRST_MOST_CODES, MOST_CODES = 1000, 200, 1 << 15, 1 << 20
OUTPUT_CODES, LINEAR_OUTPUT_CODES = 800, 1600
BITS = (10, 12, 16, 20, 24)
# Where the strongest rule is weaker than this, no number of bits leaves it enough of them.
FAINT = 2.0 ** (8 - BITS[-1])
MOST_EXAMINED, NEIGHBOURS = 384, 40


@dataclass(frozen=True)
class _PrecisionTrial:
    """The outcome of one precision: its `theory`, and what it needs next, in `finer`.

    `refusal` describes its worst miss. A trial is `hopeless` if nothing could mend a miss, or if it
    did not compile, and then it has no theory.
    """

    theory: Theory | None
    finer: RuleBasePrecision
    refusal: LnnError | None = None
    hopeless: bool = False


def checked(
    base: RuleBase,
    survey: ReadingSurvey,
    expected: list[Expected],
    read: Callable[[SourceText], Theory],
) -> Theory:
    """The coarsest theory found that is as good as promised. `read` parses a translation."""
    attempt = partial(_tried, base, survey, expected, read)
    precision, refusal = _first_precision(base, expected), None
    while True:
        precision, trial = _with_enough_bits(precision, attempt)
        if trial.theory is None or trial.hopeless:
            # Where the rules no longer compile, the miss that made them so fine is the cause.
            cause = refusal if trial.theory is None and refusal else trial.refusal
            assert cause is not None
            raise cause
        if trial.finer == precision:
            return trial.theory
        precision, refusal = trial.finer, trial.refusal


def _with_enough_bits(
    precision: RuleBasePrecision, attempt: Callable[[RuleBasePrecision], _PrecisionTrial]
) -> tuple[RuleBasePrecision, _PrecisionTrial]:
    """A precision with the fewest bits, no fewer than it has, that are not to blame for a miss."""
    trial_at = cache(lambda bits: attempt(replace(precision, bits=bits)))

    def suffice(bits: int) -> bool:
        finer = trial_at(bits).finer
        return finer.bits == bits or finer.logarithmic != precision.logarithmic

    bits = precision.bits
    if not suffice(bits):
        bits = fewest_bits([more for more in BITS if more > bits], suffice)
        if trial_at(bits).theory is None:
            return precision, replace(trial_at(precision.bits), hopeless=True)
    return replace(precision, bits=bits), trial_at(bits)


def _tried(
    base: RuleBase,
    survey: ReadingSurvey,
    expected: list[Expected],
    read: Callable[[SourceText], Theory],
    precision: RuleBasePrecision,
) -> _PrecisionTrial:
    try:
        model = compile_rules(theory := read(translation(base, precision)))
    except LnnError as error:
        return _PrecisionTrial(None, precision, error, hopeless=True)
    codes = np.stack(
        [
            ((x - float(field.low)) / float(field.step)).round().clip(0, field.top)
            for field, x in zip(model.inputs, survey.readings.T, strict=True)
        ],
        1,
    ).astype(np.int64)
    names = (field.name for field in model.outputs)
    results = dict(zip(names, evaluate(model.graph, codes).T, strict=True))
    rounded = np.stack([f.values(x) for f, x in zip(model.inputs, codes.T, strict=True)], 1)
    finer, refusal = deepcopy(precision), None
    for output, wanted in zip(base.outputs, expected, strict=True):
        check = _OutputCheck(base, theory, output, wanted, survey, rounded, results[output.name])
        try:
            refusal = check.improve(precision, finer) or refusal
        except LnnError as error:
            return _PrecisionTrial(theory, precision, error, hopeless=True)
    return _PrecisionTrial(theory, finer, refusal)


def _first_precision(base: RuleBase, expected: list[Expected]) -> RuleBasePrecision:
    shapes = [term.shape for variable in base.inputs for term in variable.memberships.values()]
    has_curves = not all(shape.corners() for shape in shapes)
    precision = RuleBasePrecision({}, BITS[1] if has_curves else BITS[0])
    for variable in base.inputs:
        (low, high), terms = variable.span, variable.memberships.values()
        edges = (w / EDGE_CODES for term in terms for w in term.shape.edge_widths(low, high))
        step = max(min([variable.scale / INPUT_CODES, *edges]), variable.scale / FIRST_MOST_CODES)
        precision.steps[variable.name] = step
    for output, wanted in zip(base.outputs, expected, strict=True):
        sums = (term for term, _ in output.terms.values() if isinstance(term, tuple))
        codes = LINEAR_OUTPUT_CODES if any(x for s in sums for x, _ in s) else OUTPUT_CODES
        precision.steps[output.name] = shortest(wanted.size, wanted.size / 1000) / codes
        picks = output.settings.get("method", "centroid") != "centroid"
        has_line = any(term.cover[0] == term.cover[1] for term in output.memberships.values())
        if has_line or (picks and base.dialect.samples < CELLS_TO_PICK_FROM):
            precision.samples[output.name] = base.dialect.samples
    return precision


class _OutputCheck:
    """A comparison of one output of a compiled theory with the tool's answers."""

    def __init__(
        self,
        base: RuleBase,
        theory: Theory,
        output: Variable,
        expected: Expected,
        survey: ReadingSurvey,
        rounded: NDArray,
        codes: NDArray,
    ) -> None:
        self.base, self.theory, self.output, self.survey = base, theory, output, survey
        self.field = next(field for field in theory.outputs if field.name == output.name)
        self.rounded, self.results = rounded, self.field.values(codes)
        self.size, self.tolerance = expected.size, TOLERANCE * expected.size
        self.wanted = self._defaulted(expected.answers)
        self.errors = abs(self.results - self.wanted)

    def improve(self, present: RuleBasePrecision, finer: RuleBasePrecision) -> LnnError | None:
        """Makes `finer` what this output needs next. Returns the refusal, should that fail."""
        misses = np.flatnonzero(~(self.errors <= self.tolerance))
        rows = self._unexplained(_thinned(misses[np.argsort(-self.errors[misses])]))
        is_wrong = len(rows) > 0
        if not is_wrong:
            rows = misses[misses < self.survey.even]
            if len(rows) <= ROUNDED_ACROSS * self.survey.even:
                return None
            is_wrong = len(rows) > MOST_ROUNDED_ACROSS * self.survey.even
        refusal = self._refusal(rows[self.errors[rows].argmax()])
        if not self._remedied(_thinned(rows), present, finer) and is_wrong:
            raise refusal
        return refusal

    def _remedied(
        self, rows: NDArray, present: RuleBasePrecision, finer: RuleBasePrecision
    ) -> bool:
        """Makes `finer` mend the chief cause of some misses that can be mended, if any can."""
        on_codes = self._answers(self.rounded[rows])
        in_cells = self._answers(self.rounded[rows], self._places())
        errors_by_cure = {
            self._finer_steps: self.wanted[rows] - on_codes,
            self._more_samples: on_codes - in_cells,
            self._more_bits: in_cells - self.results[rows],
        }
        blame = {
            cure: (abs(x) / self.errors[rows]).clip(0, 1).mean()
            for cure, x in errors_by_cure.items()
        }
        cures = sorted(blame, key=lambda cure: -blame[cure])
        return any(blame[cure] > 0.02 and cure(rows, present, finer) for cure in cures)

    def _finer_steps(
        self, rows: NDArray, present: RuleBasePrecision, finer: RuleBasePrecision
    ) -> bool:
        effects = {}
        for k, variable in enumerate(self.base.inputs):
            step = round_step(present.steps[variable.name]) / 2
            if variable.scale / step <= MOST_CODES:
                readings = self.survey.readings[rows]
                readings[:, k] = self.rounded[rows, k]
                effects[variable.name] = abs(self._answers(readings) - self.wanted[rows]).sum()
        # Many misses call for a long stride.
        stride = 4 if len(rows) > 8 * ROUNDED_ACROSS * self.survey.even else 2
        blamed = [name for name, effect in effects.items() if 3 * effect > max(effects.values())]
        for name in blamed:
            finer.steps[name] = min(finer.steps[name], round_step(present.steps[name]) / stride)
        return bool(blamed)

    def _more_samples(
        self, _: NDArray, present: RuleBasePrecision, finer: RuleBasePrecision
    ) -> bool:
        places, tool_samples = self._places(), self.base.dialect.samples
        if places is None or present.samples.get(self.output.name) == tool_samples:
            return False
        finer.samples[self.output.name] = 250 if len(places) < 250 < tool_samples else tool_samples
        return True

    def _more_bits(
        self, rows: NDArray, present: RuleBasePrecision, finer: RuleBasePrecision
    ) -> bool:
        name, more = self.output.name, [bits for bits in BITS if bits > present.bits]
        _, strongest = answers(self.base, self.output, self.rounded[rows])
        if name not in present.logarithmic and (not more or (strongest < FAINT).any()):
            finer.logarithmic.add(name)
            finer.bits = max(finer.bits, 16)
            return True
        finer.bits = max([finer.bits, *more[:1]])
        return bool(more)

    def _unexplained(self, rows: NDArray) -> NDArray:
        """The rows whose result is not among the tool's answers near their readings."""
        inputs, count = self.theory.inputs, len(self.theory.inputs)
        if 3**count <= NEIGHBOURS:
            moves = np.array([*product((-1, 0, 1), repeat=count)])
        else:
            moves = np.random.default_rng(0).integers(-1, 2, (NEIGHBOURS, count))
            moves[0] = 0
        ends = np.array([variable.span for variable in self.base.inputs], float).T
        scales = np.array([variable.scale for variable in self.base.inputs], float)
        reach = np.maximum([float(field.step) for field in inputs], NEAR * scales)
        around = self.rounded[rows, None] + moves * reach
        near = self._answers(around.clip(*ends).reshape(-1, count)).reshape(len(rows), len(moves))
        near = np.column_stack([near, self.wanted[rows]])
        beyond = np.maximum(near.min(1) - self.results[rows], self.results[rows] - near.max(1))
        return rows[~(beyond <= self.tolerance)]

    def _places(self) -> NDArray | None:
        """The places at which the model reads the output's shapes, or None if it has none."""
        values = (rule.value for rule in effective(self.theory, self.field))
        shapes, how = (
            [x for x in values if isinstance(x, Shape)],
            self.theory.inference[self.field.name],
        )
        if not self.output.memberships:
            return None
        if not shapes or is_scaled_sum(how):
            return middles(*finest_cells(self.field, how))
        return middles(*cells_of(shapes, self.field, how))

    def _answers(self, readings: NDArray, places: NDArray | None = None) -> NDArray:
        return self._defaulted(answers(self.base, self.output, readings, places)[0])

    def _defaulted(self, tool_answers: NDArray) -> NDArray:
        output, default = self.output, self.output.default
        if output.declared or output.memberships:
            low, high = output.span
            default = (low + high) / 2 if default is None else default
            default = min(max(default, low), high) if output.locked else default
        elif default is None:
            default = self.theory.default(self.field)
        return np.where(np.isnan(tool_answers), float(default), tool_answers)

    def _refusal(self, row: int) -> LnnError:
        name, readings = self.output.name, self.survey.readings[row]
        _, (strongest,) = answers(self.base, self.output, readings[None])
        if not self.output.memberships and abs(self.wanted).max() > 8 * self.size:
            cause = "Its answers dwarf its declared range. Widen that range."
        elif "centroid" not in self.output.settings.get("method", "centroid"):
            cause = "Its method turns on rules that all but tie there. Use the centroid."
        elif not strongest > FAINT:
            cause = "Every rule is all but silent there. Widen the terms, or narrow the ranges."
        else:
            cause = "It changes too steeply there. Widen the terms, or the range of the output."
        return self.base.source.error(
            self.output.at,
            f"'{name}' cannot be kept within 1% of {self.base.dialect.name}'s answer: where "
            f"{shown_readings(self.base, readings)}, it would be {self.results[row]:g} and not "
            f"{self.wanted[row]:g}. {cause}",
        )


def shown_readings(base: RuleBase, readings: NDArray) -> str:
    return ", ".join(f"{v.name} is {x:g}" for v, x in zip(base.inputs[:8], readings, strict=False))


def _thinned(rows: NDArray) -> NDArray:
    return rows[:: len(rows) // MOST_EXAMINED + 1]
