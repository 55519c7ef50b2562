"""From a theory and rows to tuned rules for its numbers, and the modules that correct them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.numbers import residuals
from lnn_hw.learn.numbers.anfis import tune
from lnn_hw.learn.numbers.combiners import STRATEGIES, combiner, module_field
from lnn_hw.learn.numbers.residuals import Lesson, Network
from lnn_hw.learn.numbers.teacher import probes, teach
from lnn_hw.learn.options import Options
from lnn_hw.learn.problem import FEW_ROWS, FINAL, FOLDS, MEMBERS
from lnn_hw.learn.truths import with_bits
from lnn_hw.model.fuzzy_units import Number, Override
from lnn_hw.model.inference import effective
from lnn_hw.model.knowledge import compile_knowledge, compile_rules
from lnn_hw.model.splice import needed
from lnn_hw.model.units import Unit
from lnn_hw.nn.columns import columns_of
from lnn_hw.nn.signals import read_signals, read_truths
from lnn_hw.progress import step
from lnn_hw.rules.fields import Field
from lnn_hw.rules.structure import names_in
from lnn_hw.rules.theory import Inference, Theory, estimate

MAX_ROWS, MAX_COMBINED_BITS = 50_000, 20
LEAST_STEPS, MOST_STEPS = 1400, 4000
# Rows with no order in time are dealt to the folds in this many stretches.
STRETCHES = 6 * FOLDS
NETWORKS = ("plain", "fuzzified")


@dataclass(frozen=True)
class Fitted:
    """One output. `tried` holds each candidate's validation RMSE, in the output's unit.

    `ruling` names the candidate of the rules alone, and `score` is the RMSE after compression.
    `floats` gives the output's codes with the networks as they were before they lost any bits.
    """

    units: list[Unit]
    floats: Callable[[Rows], NDArray]
    chosen: str
    ruling: str
    tried: dict[str, float]
    score: float


def regress(
    theory: Theory, rows: Rows, options: Options, rng: np.random.Generator, timed: bool
) -> tuple[Theory, dict[str, Fitted]]:
    """`theory` has only numeric outputs and no windows. If `timed`, the rows are in time order."""
    folds = _folds(rows, timed)
    if len(rows) > MAX_ROWS:
        kept = np.sort(rng.choice(len(rows), MAX_ROWS, replace=False))
        rows, folds = rows.take(kept), folds[kept]
    with step("Tuning the rules"):
        written, tuned = [theory] * len(MEMBERS), tune(theory, rows, folds, rng)
    if options.truth_bits:
        written, tuned = (
            [with_bits(t, options.truth_bits) for t in each] for each in (written, tuned)
        )
    tasks = {
        f"rules {title}": [_Task(theories, output, rows, folds) for output in theory.outputs]
        for title, theories in (("as written", written), ("tuned", tuned))
    }
    errors = {title: [t.error(t.ruled(rows)) for t in each] for title, each in tasks.items()}
    ruling, fitted = min(errors, key=lambda title: np.log(np.add(errors[title], 1e-9)).sum()), {}
    for k, task in enumerate(tasks[ruling]):
        tried = {title: errors[title][k] for title in errors}
        with step(f"Training the modules of {task.output.name}"):
            fitted[task.output.name] = task.fit(
                ruling, tasks["rules as written"][k], tried, options, rng
            )
    return tasks[ruling][0].theory, fitted


def _folds(rows: Rows, timed: bool) -> NDArray[np.int64]:
    if rows.first is not None and rows.first.sum() >= FOLDS:
        return np.cumsum(rows.first) % FOLDS
    return np.arange(len(rows)) * min(FOLDS if timed else STRETCHES, len(rows)) // len(rows) % FOLDS


class _Task:
    """One output, in its own codes. Arrays of results run over members and then rows."""

    def __init__(self, theories: list[Theory], output: Field, rows: Rows, folds: NDArray) -> None:
        self.theories, self.theory, self.output = theories, theories[FINAL], output
        self.rows, self.folds = rows, folds
        self.wanted = (rows.targets[output.name] - float(output.low)) / float(output.step)
        self.knowledge = compile_knowledge(self.theory)
        self.result = next(unit for unit in self.knowledge.numbers if unit.name == output.name)
        declared = self.theory.inference.get(output.name, Inference()).default is not None
        ruled = next(unit for unit in self.knowledge.units if unit.name == estimate(output))
        assert isinstance(ruled, Number)
        self.overrides: tuple[Override, ...] = self.result.overrides + ruled.overrides * declared
        # A row on which an interlock or a declared default decides has nothing to teach.
        self.free = np.ones(len(rows), bool)
        for override in self.overrides:
            if override.op == "is" and override.when:
                truth = read_truths(self.theory, [override.when[0]], rows)[:, 0]
                self.free &= (truth > 0.5) == override.when[1]
        self.free |= not self.free.any()

    def ruled(self, rows: Rows) -> NDArray[np.int64]:
        units = {id(theory): compile_knowledge(theory).units for theory in self.theories}
        name, inputs = estimate(self.output), self.theory.inputs
        found = {k: read_signals(inputs, own, [name], rows)[:, 0] for k, own in units.items()}
        return np.stack([found[id(theory)] for theory in self.theories])

    def unseen(self, results: NDArray) -> NDArray:
        return results[self.folds, np.arange(len(self.rows))].clip(0, self.output.top)

    def error(self, results: NDArray) -> float:
        """The RMSE on rows that the members have not seen, in the output's unit."""
        errors = (self.unseen(results) - self.wanted)[self.free]
        return math.sqrt(np.square(errors).mean()) * float(self.output.step)

    def fit(
        self,
        ruling: str,
        written: "_Task",
        tried: dict[str, float],
        options: Options,
        rng: np.random.Generator,
    ) -> Fitted:
        forced: str = options.combine if options.combine != "auto" else ""
        trusted = len(self.rows) < 2 * FOLDS and effective(self.theory, self.output)
        if (forced or options.network) == "rules" or (trusted and not forced):
            return Fitted(*self._assemble({}, {}, None), ruling, ruling, tried, tried[ruling])
        lesson, ruled, risk = self._lesson(written, rng)
        count = len(self.rows)
        hidden = options.hidden if options.hidden is not None else (8 if count <= FEW_ROWS else 12,)
        sets, steps = (
            int(np.clip(count**0.25, 3, 8)),
            int(np.clip(40 * count**0.5, LEAST_STEPS, MOST_STEPS)),
        )
        theories = {
            "plain": self.theory,
            "fuzzified": residuals.fuzzified(self.theory, self.rows, sets),
        }
        wanted = [forced] if forced in NETWORKS else NETWORKS
        networks = {k: residuals.fit(lesson, theories[k], hidden, steps, rng) for k in wanted}
        results = {k: ruled + network.results() for k, network in networks.items()}
        modules = [ruled, *results.values()]
        optional = not forced and self.output.width <= MAX_COMBINED_BITS
        for strategy in (k for k in STRATEGIES if optional or k == forced):
            _, results[strategy] = self._combine(strategy, modules, lesson.rows, rng)
        tried |= {title: self.error(values) for title, values in results.items()}
        if options.network == "auto" and options.hidden is None:
            results = {ruling: ruled, **results}
        # A dearer candidate must win by the tolerance, and a second network by more.
        costs = {ruling: 0, "plain": 1, "fuzzified": 2}
        chosen = forced or min(
            results, key=lambda k: risk(results[k]) * (1 + options.tolerance * costs.get(k, 5))
        )
        used = {k: net for k, net in networks.items() if k == chosen or chosen in STRATEGIES}
        small = {k: residuals.compress(network, options, rng) for k, network in used.items()}
        modules = [ruled, *(ruled + network.results() for network in small.values())]
        joining, final = None, modules[-1]
        if chosen in STRATEGIES:
            joining, final = self._combine(chosen, modules, lesson.rows, rng)
        return Fitted(
            *self._assemble(used, small, joining), chosen, ruling, tried, self.error(final)
        )

    def _lesson(
        self, written: "_Task", rng: np.random.Generator
    ) -> tuple[Lesson, NDArray, Callable[[NDArray], float]]:
        """What the networks learn, the rules' results on its rows, and the judge of any results.

        Where rows are few, a teacher labels probes for the networks to learn from.
        """
        count, few = len(self.rows), len(self.rows) <= FEW_ROWS
        extra = [probes(self.theory.inputs, self.rows.codes, rng)] if few else []
        rows = Rows(np.vstack([self.rows.codes, *extra]), {})
        ruled = self.ruled(rows)
        rest = self.wanted - ruled[:, :count]
        scale = round(math.log2(max(math.sqrt(np.square(rest[FINAL, self.free]).mean()), 1)))
        wanted = torch.tensor(rest / 2**scale).float()
        counted = torch.tensor((self.folds != np.array(MEMBERS)[:, None]) & self.free)
        risk: Callable[[NDArray], float] = self.error
        if few:
            columns = columns_of(self.theory, self.rows)
            x = columns.scale(columns.codes(rows))[:, : columns.plain]

            def teacher(prior: NDArray) -> NDArray:
                unexplained = torch.tensor((self.wanted - prior[:, :count]) / 2**scale)
                return prior + teach(x, unexplained, counted).numpy() * 2.0**scale

            # Tuned rules have seen the rows already, so they are the worse prior unless the
            # written ones are far off.
            taught = teacher(written.ruled(rows))
            if written is not self and self.error(other := teacher(ruled)) < 0.9 * self.error(
                taught
            ):
                taught = other
            wanted = torch.tensor((taught - ruled) / 2**scale).float()
            counted = torch.ones_like(wanted)
            floor, step = self.error(taught), float(self.output.step)

            def risk(results: NDArray) -> float:
                """Few rows judge noisily, so the distance from the teacher counts for more."""
                apart = (results[FINAL] - taught[FINAL].clip(0, self.output.top)) * step
                expected = floor**2 + np.square(apart[count:]).mean()
                return math.sqrt(0.75 * expected + 0.25 * self.error(results) ** 2)

        return (
            Lesson(
                rows, wanted, counted, scale, 0.25 if few else 1, lambda rest: risk(ruled + rest)
            ),
            ruled,
            risk,
        )

    def _modules(self) -> list[Field]:
        return [module_field(self.output, title) for title in ("rules", *NETWORKS)]

    def _combine(
        self, strategy: str, modules: list[NDArray], rows: Rows, rng: np.random.Generator
    ) -> tuple[Theory, NDArray]:
        """The last member's combiner, and every member's results."""
        codes = np.stack(modules, -1).round().clip(0, self.output.top).astype(np.int64)
        places = [k for k, field in enumerate(self.theory.inputs) if field.kind != "labels"]
        readings, output = [self.theory.inputs[k] for k in places], module_field(self.output, "all")
        lessons = np.hstack([self.unseen(codes), self.rows.codes[:, places]])
        results = []
        for member in MEMBERS:
            own = (self.folds != member) & self.free
            own |= not own.any()
            theory = combiner(
                strategy, self._modules(), readings, output, lessons[own], self.wanted[own], rng
            )
            table = Rows(np.hstack([codes[member], rows.codes[:, places]]), {})
            results.append(
                read_signals(theory.inputs, compile_rules(theory).units, [output.name], table)
            )
        return theory, np.hstack(results).T

    def _assemble(
        self,
        floats: dict[str, Network],
        small: dict[str, Network],
        joining: Theory | None,
    ) -> tuple[list[Unit], Callable[[Rows], NDArray]]:
        output, inputs, source = self.output, self.theory.inputs, estimate(self.output)
        fields = {title: module_field(output, title) for title in small}
        # The fuzzified network's columns include the plain one's.
        base = (
            [network.columns.units for network in small.values()][-1]
            if small
            else self.knowledge.units
        )
        dense: list[Unit] = []
        for title, network in small.items():
            taken = names_in(self.theory) | {unit.name for unit in (*base, *dense)}
            source = fields[title].name
            dense += network.units(f"{source} sum", estimate(output), taken)
            dense.append(Number(source, dense[-1].name, output.top))
        tail: list[Unit] = []
        if joining:
            source = joining.outputs[0].name
            tail += needed(compile_rules(joining).units, [source])
        tail.append(replace(self.result, source=source, overrides=self.overrides))

        def float_codes(rows: Rows) -> NDArray:
            ruled = read_signals(inputs, base, [estimate(output)], rows)
            rests = [n.results(n.columns.codes(rows))[FINAL, :, None] for n in floats.values()]
            modules = [
                (ruled + rest).round().clip(0, output.top).astype(np.int64) for rest in rests
            ]
            table = Rows(np.hstack([rows.codes, *modules]), {})
            return read_signals([*inputs, *fields.values()], [*base, *tail], [output.name], table)[
                :, 0
            ]

        return [*base, *dense, *tail], float_codes
