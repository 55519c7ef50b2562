"""An imported model in training: as it is, tuned, pruned, and as the other learners' teacher."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.graph.evaluate import decisions
from lnn_hw.importers.convert import Imported, binding, ladder
from lnn_hw.importers.integer.samples import draw
from lnn_hw.importers.integer.translation import Quantised, TranslatedModel
from lnn_hw.importers.tuning.last_layer import last_layer
from lnn_hw.importers.tuning.refit import Refit, Weights
from lnn_hw.learn.augment import Dataset
from lnn_hw.learn.descent import one_thread
from lnn_hw.learn.objectives import Classification, Objective, Regression
from lnn_hw.learn.options import Options
from lnn_hw.learn.split import FINAL
from lnn_hw.learn.task import Candidate, Task
from lnn_hw.learn.training import Trained, learn
from lnn_hw.model import splice
from lnn_hw.model.network import Model
from lnn_hw.model.quantise import fewest_bits
from lnn_hw.progress import step

# Training selects and reorders rows, so an extra target numbers them. No output can have its name.
PLACE = ""
# The decisions that are made up for the teacher to label.
TAUGHT = 6000
# How far tuning may move the scores, in nats. Validation picks one.
FREEDOMS = (0.0, 1.0, 4.0)
# Pruning ends once it has lost this much of the score, unless the model is over a budget. With a
# budget, bits are also cut until they have lost this much.
HOPELESS, COARSE = 0.03, 0.02


def tuned(
    imported: Imported, rows: Rows, unlabelled: Rows | None, options: Options, seed: int
) -> tuple[Trained, dict[str, Quantised]]:
    """What training chooses, and for each output that the imported model decides, in what form."""
    feed, real = imported.check.feed, [rows, *filter(None, [unlabelled])]
    made_up = draw(feed, _joined(real, feed.streamed), TAUGHT, seed).near
    stream = _joined([*real, made_up], feed.streamed)
    forms: dict[tuple[str, str], Quantised] = {}
    candidates: dict[str, list[Candidate]] = {}

    def teach(task: Task) -> Task:
        name = task.output.name
        with one_thread(), step(f"Tuning the imported model for {name}"):
            tuner, candidates[name] = _Tuner(imported.whole, task, stream), []
            for candidate, forms[name, candidate.kind] in tuner.candidates():
                candidates[name].append(candidate)
        return replace(task, unlabelled=None, taught=tuner.data)

    trained = learn(
        feed.theory,
        replace(rows, targets=rows.targets | {PLACE: np.arange(len(rows))}),
        options,
        seed,
        stream.take(slice(len(rows), None)),
        [lambda task, _: candidates[task.output.name]],
        teach,
    )
    chosen = ((name, choice.chosen.kind) for name, choice in trained.choices.items())
    return trained, {key[0]: forms[key] for key in chosen if key in forms}


def _joined(parts: Sequence[Rows], streamed: bool) -> Rows:
    codes = np.vstack([part.codes for part in parts])
    first = np.concatenate([part.ages() == 0 for part in parts]) if streamed else None
    return Rows(codes, {PLACE: np.arange(len(codes))}, first)


class _Tuner:
    """A tuner of an imported model's last layer for one output.

    `members` holds the tuned last layer of each member, and `data` what they teach.
    """

    def __init__(self, original: Quantised, task: Task, stream: Rows) -> None:
        self.original, self.task, self.stream = original, task, stream
        self.number = [head.output.name for head in original.translation.heads].index(
            task.output.name
        )
        row_sets = [task.rows, *filter(None, [task.unlabelled])]
        self.places = np.concatenate([part.targets[PLACE] for part in row_sets])
        self.theory = replace(binding(task.theory), estimates=task.protection.theory.estimates)
        head, objective, count = (
            original.translation.heads[self.number],
            task.objective,
            len(task.rows),
        )
        self.layer = layer = last_layer(original, head)
        x = layer.features(self._read(original.free, layer.signals))
        self.refit = refit = Refit(layer, objective, head.codes, x)
        start, every = Weights(layer.weights, layer.biases), np.ones(len(layer.parts), bool)

        def loss(members: list[Weights]) -> float:
            scores = task.pooled([refit.scores(member, count) for member in members])
            return float(objective.derivatives(scores, objective.wanted).loss @ task.weights[FINAL])

        trials = (
            [refit.fitted(start, every, objective.wanted, w * count, nats) for w in task.weights]
            for nats in FREEDOMS
        )
        self.members = min(trials, key=loss)
        wanted, weights = zip(*map(self._teaching_targets, self.members, task.weights), strict=True)
        rows = Rows(np.vstack([part.codes for part in row_sets]), {})
        self.data = Dataset(rows, np.stack(wanted), np.stack(weights), len(rows))

    def candidates(self) -> Iterator[tuple[Candidate, Quantised]]:
        """Yields the model as it came, then tuned, then with its parts repeatedly halved."""
        task, data, layer, refit = self.task, self.data, self.layer, self.refit
        untuned_scores = _scores(task.objective, self._results(self.original))
        yield (
            self._candidate("imported", self.original, [untuned_scores] * len(self.members)),
            self.original,
        )
        if not len(layer.parts):
            return
        ranks, best = refit.ranks(), np.inf
        count, members = ranks.max() + 1, self.members
        for remaining in (count >> k for k in range(int(count).bit_length())):
            kind = "imported and tuned"
            if remaining < count:
                kind = f"imported and pruned to {remaining} of {count} {layer.noun}"
                members = [
                    refit.fitted(member, ranks < remaining, y, w * data.evidence, FREEDOMS[-1])
                    for member, y, w in zip(members, data.wanted, data.weights, strict=True)
                ]
            scores = np.stack([refit.scores(member) for member in members])
            yield from (
                small := list(self._at_fewest_bits(kind, layer.changed(*members[FINAL]), scores))
            )
            last, best = small[0][0], min(best, small[0][0].error)
            hopeless = last.error > best + task.objective.slack(best, HOPELESS)
            if hopeless and (not task.options.spends or task.fits(last)):
                return

    def _teaching_targets(self, member: Weights, weights: NDArray) -> tuple[NDArray, NDArray]:
        """Returns a member's targets and row weights for teaching the other learners.

        Labelled rows keep their labels, and the other rows get the member's answers.
        """
        objective, count = self.task.objective, len(weights)
        scores = self.refit.scores(member)[count:]
        answers = replace(objective, targets=objective.results(scores))
        soft = objective.expected(torch.from_numpy(scores)).numpy()
        weights = np.r_[weights * count, answers.shares(np.ones(len(soft), bool)) * len(soft)]
        return np.vstack([objective.wanted, soft]), weights / weights.sum()

    def _at_fewest_bits(
        self, kind: str, translation: TranslatedModel, scores: NDArray
    ) -> Iterator[tuple[Candidate, Quantised]]:
        """Yields a translation at the fewest bits that keep its score.

        `scores` are each member's, in floats. With a budget, it may also yield a coarser one.
        """
        task, objective = self.task, self.task.objective
        floats, error = objective.results(scores[FINAL]), task.errors(task.pooled(scores)).sum()

        @cache
        def attempt(bits: int) -> tuple[Quantised, NDArray]:
            return (quantised := translation.at(bits)), self._results(quantised)

        def bits_for(tolerance: float) -> int:
            allowed = self._expected_error(floats) + objective.slack(error, tolerance)
            return fewest_bits(
                ladder(translation), lambda bits: self._expected_error(attempt(bits)[1]) <= allowed
            )

        tolerances = [task.options.tolerance / 2]
        if task.options.spends:
            tolerances.append(COARSE)
        for bits in dict.fromkeys(map(bits_for, tolerances)):
            quantised, results = attempt(bits)
            # Only the last member is rounded. What that does to a row is held against them all.
            if isinstance(objective, Regression):
                rounded = scores + _scores(objective, results) - scores[FINAL]
            else:
                rounded = np.where(
                    (results != floats)[:, None], _scores(objective, results), scores
                )
            candidate = self._candidate(f"{kind}, at {bits} bits", quantised, rounded)
            yield replace(candidate, float_error=error), quantised

    def _expected_error(self, results: NDArray) -> float:
        """Returns the error of some results on both the labelled and the teacher's rows.

        The labelled rows alone are too few to show a small loss.
        """
        objective, wanted = self.task.objective, self.data.wanted[FINAL]
        if isinstance(objective, Regression):
            errors = objective.mistakes(results, wanted[:, 0] * objective.unit)
        else:
            chances = np.c_[1 - wanted, wanted] if objective.size == 1 else wanted
            errors = 1 - chances[np.arange(len(results)), results]
        return float(errors @ self.data.weights[FINAL])

    def _candidate(
        self, kind: str, quantised: Quantised, scores: NDArray | list[NDArray]
    ) -> Candidate:
        task, units = self.task, quantised.free.units[: -len(quantised.results)]
        head = splice.Head(units, quantised.results[self.number])
        rules_error = task.errors(task.objective.rule_scores(self.theory, task.rows)).sum()
        return replace(task.candidate(kind, self.theory, scores, head), rules_error=rules_error)

    def _results(self, quantised: Quantised) -> NDArray:
        return self._read(quantised.free, [self.task.output.name])[:, 0]

    def _read(self, model: Model, signals: list[str]) -> NDArray[np.int64]:
        """The codes of some signals on the task's rows, and then on the teacher's."""
        if self.stream.first is None:
            return decisions(model.graph, self.stream.codes[self.places], signals=signals)[1]
        due, codes = decisions(model.graph, self.stream.codes, self.stream.first, signals=signals)
        return codes[np.searchsorted(due, self.places)]


def _scores(objective: Objective, results: NDArray) -> NDArray:
    """Scores that give these results."""
    if isinstance(objective, Regression):
        return results[:, None] / objective.unit
    assert isinstance(objective, Classification)
    return objective.contrast[results]
