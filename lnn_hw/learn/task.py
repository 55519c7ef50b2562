"""One output's decisions, as every learner sees them, and the candidates that learners return."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.hdl.core import Resources
from lnn_hw.learn.augment import Dataset, augmented
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.objectives import Objective
from lnn_hw.learn.options import Options
from lnn_hw.learn.protect import Protection
from lnn_hw.learn.resampling import Resampler
from lnn_hw.learn.split import FINAL, FOLDS, Split
from lnn_hw.model.compiler.knowledge import compile_knowledge
from lnn_hw.model.network import Model
from lnn_hw.model.splice import Head, with_head
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

# Degrees of trust. A threshold's `+-` asks for it to move, so tuned rules come before written ones.
WRITTEN, TUNED, REPAIRED = 1, 2, 3
FEW_ROWS, SCARCE_ROWS = 1000, 100
# A last member is unlike the others if it scores this much less on its rows than they validate.
UNLIKE = 0.02


@dataclass(frozen=True)
class Candidate:
    """A model of one output: a theory, and any `head` that computes the scores in its place.

    Attributes:
        scores: Each row's scores, from the member that did not see it.
        results: The results that follow from those, and `errors` each row's part of the error.
        fit: The error of the last member on its own rows.
        cost: That of its whole core. It is None until the candidate is finished, which only those
            that may be chosen ever are.
        members: Every member's theory, for later learners to start from.
        trust: Above zero for the user's own rules.
        floats: Gives the scores of any rows before rounding, with the error `float_error`.
        rules_error: The error of the theory without the head.
        compress: Gives a network that is still in floats in integers, for a tolerance.
        nats: How briefly the model describes the labels.
        front: The user's theory with the features that a head with a memory reads.
        credit: The error that is forgiven it in choosing, for a merit that its score does not show.
    """

    kind: str
    theory: Theory
    scores: NDArray
    results: NDArray
    errors: NDArray
    fit: float
    cost: Resources | None = None
    head: Head | None = None
    members: tuple[Theory, ...] = ()
    as_written: bool = False
    trust: int = 0
    floats: Callable[[Rows], NDArray] | None = None
    float_error: float | None = None
    rules_error: float = 0.0
    compress: Callable[[float], "Candidate"] | None = None
    nats: float = math.inf
    front: Theory | None = None
    credit: float = 0.0

    @property
    def is_network(self) -> bool:
        return self.head is not None or self.compress is not None

    @property
    def error(self) -> float:
        return float(self.errors.sum())


@dataclass(frozen=True)
class TaskStream:
    """The stream that a task's rows came from, for learners that follow time.

    `theory` is the user's own, and `rows` are the samples. `decisions` are all that are due, with
    or without a label, and the task's rows are those that are `kept`. `uncut` are the samples as
    they were recorded, before any clip lost its beginning to be as short as the others.
    """

    theory: Theory
    rows: Rows
    decisions: Rows
    kept: NDArray[np.int64]
    uncut: Rows


@dataclass(frozen=True)
class Task:
    """One output to learn, from labelled decisions whose features are columns like any input.

    Attributes:
        theories: By member, a theory with that output alone and no state. A feature that was found
            for another member is declared there with one code only, so it reads as a constant.
        inputs: The declaration of each column of `rows`, with its full range.
        rows: The labelled decisions, which have these `places` among all that are due.
        taught: The rows to learn from, where a teacher has labelled more than the task's own.
        assemble: Gives the theory and the model that candidates become, with their features.
    """

    theories: tuple[Theory, ...]
    inputs: tuple[Field, ...]
    rows: Rows
    places: NDArray[np.int64]
    objective: Objective
    split: Split
    options: Options
    budget: Budget
    seed: int = 0
    unlabelled: Rows | None = None
    taught: Dataset | None = None
    stream: TaskStream | None = None
    assemble: Callable[[Sequence[Candidate]], tuple[Theory, Model]] | None = None

    @property
    def theory(self) -> Theory:
        """The theory of the last member, whose model is the one that users get."""
        return self.theories[FINAL]

    @property
    def folds(self) -> NDArray[np.int64]:
        return self.split.folds

    @property
    def clusters(self) -> NDArray[np.int64]:
        return self.split.clusters

    @property
    def training(self) -> NDArray[np.bool_]:
        return self.split.training

    @cached_property
    def offered(self) -> NDArray[np.bool_]:
        """By member, the columns of the rows that it may read."""
        return np.array([[field.top > 0 for field in theory.inputs] for theory in self.theories])

    @cached_property
    def resampler(self) -> Resampler:
        return Resampler(self.objective, self.clusters)

    @property
    def output(self) -> Field:
        return self.objective.output

    @property
    def few_rows(self) -> bool:
        """Whether validation is too coarse to be the only judge."""
        return len(self.rows) < FEW_ROWS

    @property
    def scarce_rows(self) -> bool:
        """Whether the rows or their groups are too few to show a loss of one point of score."""
        return len(self.rows) < SCARCE_ROWS or self.split.independent < FOLDS

    @property
    def augmentation_credit(self) -> float:
        """The `credit` of a model that also learned from variations of the samples.

        With scarce rows, such a model does far better on new ones than others that validate as
        well. So it gets half a row, which breaks their ties.
        """
        return 0.5 / len(self.rows) if self.scarce_rows and self.output.labels else 0

    @property
    def network(self) -> str:
        """Which learners the options ask for: a value of `--network`, "layers" or "combine"."""
        options = self.options
        if options.combine != "auto" and not self.output.labels:
            return "combine"
        if options.network == "rules" and not (self.output.labels or self.theory.estimates):
            return "weighted"
        return "layers" if options.network == "auto" and not options.open else options.network

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """By member, what each row counts for in the loss. They add up to one."""
        return np.stack([self.objective.weights(rows) for rows in self.training])

    @cached_property
    def dataset(self) -> Dataset:
        if self.taught:
            return self.taught
        theory, rng = replace(self.theory, inputs=self.inputs), self.rng("rows")
        return augmented(theory, self.rows, self.objective, self.weights, self.offered, rng)

    @cached_property
    def protection(self) -> Protection:
        return Protection.of(self.theory, self.rows, self.objective, self.rng("protection"))

    def rng(self, *purpose: object) -> np.random.Generator:
        """A random generator for a purpose.

        It depends on the seed and the purpose alone, so jobs may run in any order and anywhere.
        """
        return np.random.default_rng([self.seed, zlib.crc32(repr(purpose).encode())])

    def as_members(self, theories: Sequence[Theory]) -> list[Theory]:
        """A theory for each member, which can read no feature that was found for another."""
        return [
            theory if theory.inputs == declared.inputs else replace(theory, inputs=declared.inputs)
            for theory, declared in zip(theories, self.theories, strict=True)
        ]

    def pooled(self, members: Sequence[NDArray] | NDArray) -> NDArray:
        """Each row's entry from the member that did not see it."""
        return np.asarray(members)[self.folds, np.arange(len(self.folds))]

    def results(self, scores: NDArray, protected: bool = True) -> NDArray:
        """What `pooled` scores decide, with the rules that each member's rows did not refute."""
        results = self.objective.results(scores)
        if protected:
            results = self.protection.applied(results, self.folds, self.training)
        return results.clip(self.objective.low, self.objective.high)

    def errors(self, scores: NDArray, protected: bool = True) -> NDArray:
        """Each row's part of the error of those results."""
        return self.objective.errors(self.results(scores, protected))

    def model(self, theory: Theory, head: Head | None = None) -> Model:
        knowledge = compile_knowledge(theory)
        units = [*knowledge.units, *knowledge.choices, *knowledge.numbers]
        model = knowledge.model(theory, units)
        return model if head is None else with_head(model, self.output.name, head)

    def whole_model(self, candidate: Candidate) -> Model:
        """The model that a candidate would become, with its features."""
        if self.assemble:
            return self.assemble([candidate])[1]
        return self.model(candidate.theory, candidate.head)

    def priced(self, candidate: Candidate) -> Candidate:
        """The candidate with the cost of its whole core, which makes it a finished one."""
        return replace(candidate, cost=self.budget.cost(self.whole_model(candidate).graph))

    def fits(self, candidate: Candidate) -> bool:
        """Whether a candidate is finished and within the budget."""
        return candidate.cost is not None and self.budget.holds(candidate.cost)

    def size(self, candidate: Candidate) -> float:
        """A candidate's share of the chip as one number, or infinity if it is not finished."""
        return self.budget.chip.size(candidate.cost) if candidate.cost else math.inf

    def candidate(
        self,
        kind: str,
        theory: Theory,
        scores: Sequence[NDArray] | NDArray,
        head: Head | None = None,
        as_written: bool = False,
        finished: bool = True,
    ) -> Candidate:
        """A candidate from each member's scores for the rows, which other rows may follow.

        One that is `finished` gets its cost and, unless its rules are `as_written`, those of the
        user's rules that no row refutes.

        The last member is the one that is saved, and may have turned out unlike the others. If it
        does clearly worse on its own rows than they do on unseen ones, its own results count.
        """
        real_rows = np.stack([member[: len(self.rows)] for member in scores])
        fit = float(self.objective.errors(self.objective.results(real_rows[FINAL])).sum())
        results = self.results(unseen := self.pooled(real_rows), not as_written)
        error = self.objective.errors(results).sum()
        allowed = error + self.objective.slack(error, UNLIKE)
        if fit > allowed and self.errors(real_rows[FINAL], not as_written).sum() > allowed:
            results = self.results(unseen := real_rows[FINAL], not as_written)
        if finished and not as_written:
            theory = self.protection.added(theory, head is not None)
        errors = self.objective.errors(results)
        candidate = Candidate(
            kind, theory, unseen, results, errors, fit, None, head, (), as_written
        )
        return self.priced(candidate) if finished else candidate

    def rules(self, kind: str, members: Sequence[Theory], as_written: bool = False) -> Candidate:
        """The candidate in which each member's theory decides alone."""
        scores = self.rule_scores(members := self.as_members(members), self.rows)
        candidate = self.candidate(kind, members[FINAL], scores, as_written=as_written)
        return replace(candidate, members=tuple(members))

    def rule_scores(self, members: Sequence[Theory], rows: Rows) -> NDArray:
        distinct = {id(theory): theory for theory in members}
        scores = {key: self.objective.rule_scores(t, rows) for key, t in distinct.items()}
        return np.stack([scores[id(theory)] for theory in members])


# A learner gets the task, and the candidates of the stages before its own.
Learner = Callable[[Task, Sequence[Candidate]], Sequence[Candidate]]
