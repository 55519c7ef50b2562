"""Trains a recurrent cell on the frames of clips, with the user's rules fused in, and prunes it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import bdtrc
from torch import Tensor

from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import decisions
from lnn_hw.hdl.core import Resources
from lnn_hw.learn.descent import descend, generator
from lnn_hw.learn.frontend.signals import with_quantities
from lnn_hw.learn.learners.recurrent.frames import BANDS, FRAMES, ClipFrames, frame_features
from lnn_hw.learn.make_task import only
from lnn_hw.learn.objectives import Classification
from lnn_hw.learn.split import FINAL, MEMBERS
from lnn_hw.learn.task import Candidate, Task
from lnn_hw.model.compiler.knowledge import compile_knowledge
from lnn_hw.model.splice import Head, needed
from lnn_hw.model.units.basic import Sum
from lnn_hw.nn.recurrent import BITS, ONE, Recurrent
from lnn_hw.progress import step
from lnn_hw.rules.elements import RECORDING
from lnn_hw.rules.reserved import verdict

HIDDEN, LEAST_HIDDEN, MOST_HIDDEN = 32, 8, 128
RATE, SMOOTHING = 0.02, 0.1
# A step of descent for every so many clips, within these bounds.
CLIPS_A_STEP, STEPS = 3, (250, 900)
LEAST_SAMPLES = 4
# Rules are fused only if guessing would match their record with no more than this chance.
LUCK = 0.01


def recurrent(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """A cell, and smaller ones cut from it for as long as they are as good."""
    options = task.options
    if fault := _unsuited(task):
        if task.network == "recurrent":
            raise LnnError(f"A recurrent network {fault}. Drop --network, or change that.")
        return []
    clips = _FramedClips(task)
    network = clips.network(options.hidden[0] if options.hidden else HIDDEN, clips.draws)
    steps = int(np.clip(len(task.rows) // CLIPS_A_STEP, *STEPS))
    candidates = [clips.trained(network, steps)]
    while options.prune and not options.hidden and network.hidden > LEAST_HIDDEN:
        if task.scarce_rows and task.fits(candidates[-1]):
            break
        smaller = clips.trained(network := network.pruned(network.hidden // 2), steps * 2 // 3)
        # States cost RAM but hardly any cells, so no score is given up unless the room is short.
        worse = smaller.error > candidates[-1].error or smaller.fit > candidates[-1].fit
        if worse and task.fits(candidates[-1]):
            return [*candidates, replace(smaller, cost=None)]
        candidates.append(smaller)
    return candidates


def _unsuited(task: Task) -> str:
    """Why a recurrent cell cannot serve a task, or "" if it can."""
    stream, hidden = task.stream, task.options.hidden or (HIDDEN,)
    if stream is None or stream.theory.block != RECORDING:
        return "needs a rule file that says 'every recording'"
    if not task.output.labels or all(f.kind == "labels" for f in stream.theory.inputs):
        return "needs an output that is a label, and an input that is a number or a bit"
    if np.median(np.diff(stream.rows.bounds())) < LEAST_SAMPLES:
        return f"needs recordings of at least {LEAST_SAMPLES} samples"
    if len(hidden) > 1 or hidden[0] > MOST_HIDDEN:
        return f"has one layer, of up to {MOST_HIDDEN} states"
    return ""


class _FramedClips:
    """A task's clips as frames, and what its rules believe of each."""

    def __init__(self, task: Task) -> None:
        assert task.stream is not None and isinstance(task.objective, Classification)
        self.task, self.draws = task, generator(task.rng("recurrent"))
        self.contrast = torch.tensor(task.objective.contrast).float()
        stream_theory, rows = task.stream.theory, task.stream.uncut
        lengths = np.diff(task.stream.rows.bounds())
        self.clips = torch.tensor(task.stream.kept)
        self.period = max(round(np.median(lengths) / FRAMES), 1)
        theory = only(stream_theory, task.output)
        verdicts = [verdict(task.output, label) for label in task.output.labels]
        self.trust: Tensor | None = None
        self.beliefs: Tensor | None = None
        self.scaled = list[Sum]()
        if theory.beliefs(task.output):
            self._weigh_beliefs(verdicts)
        heard = verdicts if self.scaled else []
        # The frames lose bands until the smallest cell fits beside them and keeps up.
        longest, features = np.diff(rows.bounds()).argmax(), None
        longest_clip = rows.take(slice(*rows.bounds()[longest : longest + 2]))
        for bands in BANDS:
            if features == (features := frame_features(theory, rows, self.period, bands)):
                continue
            self.front = with_quantities(theory, features)
            self.frames = ClipFrames.of(
                self.front, longest_clip, self.period, list(features), heard
            )
            if task.budget.holds(self._least_cost()):
                break
        self.uncut = ClipFrames.of(self.front, rows, self.period, list(features or ()), heard)
        self.frames = self.uncut
        if rows is not task.stream.rows:
            self.frames = self.uncut.last(torch.tensor(lengths // self.period))

    def network(self, hidden: int, draws: torch.Generator) -> Recurrent:
        bits, labels = self.task.options.weight_bits or 6, len(self.task.output.labels)
        return Recurrent(
            len(self.frames.names), hidden, labels, len(MEMBERS), self.trust, bits, draws
        )

    def _least_cost(self) -> Resources:
        """The cost of the smallest cell on the present frames."""
        task, smallest = self.task, self.network(LEAST_HIDDEN, generator(self.task.rng("cost")))
        scores = np.zeros((len(MEMBERS), len(task.rows), task.objective.size))
        cost = self._finished(
            smallest, task.candidate("", task.theory, scores, finished=False)
        ).cost
        assert cost
        return cost

    def _weigh_beliefs(self, verdicts: list[str]) -> None:
        """Sets up the rules' verdicts as beliefs for the cell, if they beat chance.

        A belief starts out worth half the log odds that the rules are right.
        """
        task = self.task
        g = compile_knowledge(task.theory).tracer
        codes = decisions(g.finish(g.names[name] for name in verdicts), task.rows.codes)[1]
        right = codes.argmax(1) == task.objective.targets
        hits, counts = (task.training & right).sum(1), task.training.sum(1)
        odds = (hits + 1) / ((counts - hits) / (len(verdicts) - 1) + 1)
        believed = bdtrc(hits - 1, counts, 1 / len(verdicts)) < LUCK
        if believed[FINAL]:
            gains = [round((ONE << BITS) / g.truths[name].true) for name in verdicts]
            pairs = zip(verdicts, gains, strict=True)
            self.scaled = [Sum(f"{x} as a belief", {x: gain}, 0, BITS) for x, gain in pairs]
            self.beliefs = torch.tensor(codes * gains >> BITS).float()
            self.trust = torch.tensor(np.log(odds).clip(0) / 2 * believed).float()

    def trained(self, network: Recurrent, steps: int) -> Candidate:
        task, labels = self.task, len(self.contrast)
        weights, wanted = (torch.tensor(x).float() for x in (task.weights, task.objective.wanted))
        wanted = wanted * (1 - SMOOTHING) + SMOOTHING / labels
        # Few clips are repeated, so that a batch still holds many variations.
        repeats = max(32 // len(task.rows), 1)

        def loss(rows: Tensor, factors: Tensor) -> Tensor:
            rows, factors = rows.repeat(repeats), factors.repeat(repeats)
            # Half of the time the rules are silent, or the cell would learn only their mistakes.
            heard = torch.rand(len(rows), 1, generator=self.draws) < 0.5
            beliefs = None if self.beliefs is None else self.beliefs[rows] * heard
            scores = network(*self.frames.varied(self.clips[rows], heard, self.draws), beliefs)
            losses = task.objective.loss(scores @ self.contrast, wanted[rows])
            return (losses * weights[:, rows] * factors).sum()

        with step(f"Training a recurrent cell of {network.hidden}", steps) as advance:
            rng = task.rng("recurrent", network.hidden)
            parameters = network.parameters()
            descend(parameters, loss, task.weights[FINAL], steps, RATE, rng, lambda _: advance(1))
        return self._candidate(network)

    @torch.no_grad()
    def _scored(self, network: Recurrent, frames: ClipFrames) -> Candidate:
        task, scores = self.task, torch.zeros(len(MEMBERS), len(self.clips), len(self.contrast))
        for rows in frames.lengths[self.clips].argsort().split(128):
            beliefs = None if self.beliefs is None else self.beliefs[rows]
            scores[:, rows] = network(*frames.exact(self.clips[rows]), beliefs)
        kind = "recurrent with rules" if self.scaled else "recurrent"
        return task.candidate(kind, task.theory, (scores @ self.contrast).numpy(), finished=False)

    def _candidate(self, network: Recurrent) -> Candidate:
        """The finished candidate. Where clips were cut, it has the worse score of cut and whole."""
        task, candidate = self.task, self._scored(network, self.frames)
        if self.uncut is not self.frames:
            candidate = max(candidate, self._scored(network, self.uncut), key=lambda c: c.error)
        ruled = task.errors(task.objective.rule_scores(task.theory, task.rows), protected=False)
        finished, credit = self._finished(network, candidate), task.augmentation_credit
        return replace(finished, rules_error=float(ruled.sum()), credit=credit)

    def _finished(self, network: Recurrent, candidate: Candidate) -> Candidate:
        """The candidate with the last member's cell as its head, and with its cost."""
        task, believed = self.task, [unit.name for unit in self.scaled]
        name = f"{task.output.name} cell"
        cell = network.head(self.frames.names, self.period, believed, FINAL, name)
        units = needed([*self.frames.units, *self.scaled, *cell.units], cell.scores)
        theory, head = task.protection.added(task.theory, True), Head(tuple(units), cell.scores)
        return task.priced(replace(candidate, theory=theory, head=head, front=self.front))
