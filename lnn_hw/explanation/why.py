"""Finds the rules or the features behind each of a model's decisions."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.departures import Departures
from lnn_hw.explanation.evidence import DecidingFeatures
from lnn_hw.explanation.features import names_written
from lnn_hw.explanation.running import running_theory
from lnn_hw.explanation.wording import ReasonWording, causes
from lnn_hw.graph import ops
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.state import Past
from lnn_hw.model.compiler.knowledge import compile_knowledge
from lnn_hw.model.network import Model, extend
from lnn_hw.model.truth import holds
from lnn_hw.model.units.basic import Unit
from lnn_hw.progress import step
from lnn_hw.rules.elements import Gate, LastSampleSignal, Literal, Points
from lnn_hw.rules.fields import Field
from lnn_hw.rules.structure import names_in, unused
from lnn_hw.rules.theory import Theory

# Of the points that favour a result, so many are named.
MOST_POINTS = 3


class Reasons:
    """Gives the reason for each of a model's results, as `predict --why` prints it.

    Call it on the pieces of one table in order, since it keeps the state of any windows.
    """

    @step("Reading the rules")
    def __init__(self, model: Model) -> None:
        theory = running_theory(model)
        if model.graph.framed:
            # The rules must see the ends of recordings too, to have results on the same rows.
            end = unused("the end of the stream", names_in(theory))
            theory = replace(theory, signals={**theory.signals, end: LastSampleSignal()})
        self.theory = theory
        knowledge = compile_knowledge(theory)
        g, last = knowledge.tracer, list[Unit]([*knowledge.choices, *knowledge.numbers])
        for unit in last:
            extend(g, unit)
        ruled = knowledge.model(theory, (*knowledge.units, *last))
        self.wording = ReasonWording(theory, model, ruled)
        lines = (line for line in theory.conclusions if not isinstance(line, Points))
        all_causes = (causes(theory, line.condition) for line in lines if line.condition)
        self.tests = list(dict.fromkeys(test for tests in all_causes for test in tests))
        # A test counts 1 where it is over one half. That of a number counts 1 more above zero.
        graded = (causes(theory, r.condition) for r in theory.estimates if r.condition)
        weak, tests = {test for of_rule in graded for test in of_rule}, []
        for test in self.tests:
            strong = holds(g, truth := g.literal(*knowledge.deciding.get(test, test)))
            if test in weak:
                tests.append(g.dot([(strong, 1), (g.add(ops.Compare(1), truth.node), 1)]))
            else:
                tests.append(strong)
        self.strong = np.array([1 + (test in weak) for test in self.tests])
        truths = [g.literal(*p.condition) if p.condition else None for p in theory.points]
        self.trues = np.array([truth.true if truth else 1 for truth in truths])
        numbers = {unit.name: unit for unit in knowledge.numbers}
        overrides = {name: iter(unit.overrides) for name, unit in numbers.items()}
        limits = [
            g.add(ops.Clamp(0, numbers[b.output].top), g.names[next(overrides[b.output]).value])
            for b in theory.bounds
        ]
        self.column_ends = np.cumsum([len(tests), len(truths), len(limits)])
        nodes = [*tests, *(truth.node if truth else g.const(1) for truth in truths), *limits]
        results = [g.names[output.name] for output in theory.outputs]
        # A rule that reads an earlier result must see the model's own, which are extra inputs.
        for output in theory.outputs:
            g.names[output.name] = g.add(ops.Input(len(g.inputs), output.width))
            g.inputs += (output.width,)
        self.graph = ruled.closed(g, [*nodes, *results])
        # The bit that withholds results is no part of them, so it is computed again.
        shown = (*model.outputs, *(o for o in theory.outputs if o.name == theory.hidden))
        self.unhidden = replace(model, outputs=shown).graph if theory.hidden else None
        self.unhidden_past: Past = {}
        self.columns = [[f.name for f in shown].index(o.name) for o in theory.outputs]
        self.past: Past = {}
        self.departures = Departures(theory) if any(o.anomaly for o in theory.outputs) else None
        # Features are named where rules say little, and where a head overrules them.
        self.opaque = {*self.wording.deciders, *(_voted(model, theory) if model.summaries else ())}
        backed = {*self.opaque, *self.wording.heads} & {s.output for s in model.summaries}
        backed -= {theory.hidden}
        self.evidence = DecidingFeatures(model, backed) if backed else None

    def __call__(
        self, rows: Rows, results: NDArray, last: NDArray | None = None
    ) -> tuple[tuple[str, ...], NDArray[np.int64]]:
        """The distinct explanations of some rows' `results`, and the number of each row's own.

        Only the rows where a result is due are read and explained.
        """
        if self.unhidden:
            sent, with_gate = decisions(
                self.unhidden, rows.codes, rows.first, self.unhidden_past, last
            )
            results = np.pad(results, ((0, 0), (0, 1)))
            results[sent, -1] = with_gate[:, -1]
        codes = np.hstack([rows.codes, results[:, self.columns]])
        due, values = decisions(self.graph, codes, rows.first, self.past, last)
        final, numbers = results[due][:, self.columns], np.zeros(len(rows), np.int64)
        tests, truths, limits, ruled = np.hsplit(values, self.column_ends)
        outputs = self.theory.outputs
        # A case holds the tests, and whether each bound is the result. Then for each output it
        # holds the label by the rules and the final one, and the lines whose points favour it
        # most. An anomaly has its departure for the first, and a number whether it was moved.
        bounded = [[o.name for o in outputs].index(bound.output) for bound in self.theory.bounds]
        columns, departures = [tests, limits == final[:, bounded]], list[str]()
        for output, by_rules, decided in zip(outputs, ruled.T, final.T, strict=True):
            points = self._favouring(output, truths / self.trues, by_rules)
            if output.anomaly and self.departures:
                departures, by_rules = self.departures(rows, last)
            elif not output.labels:
                by_rules, decided = 0 * by_rules, by_rules != decided
            columns += [np.c_[by_rules, decided], points]
        cases = np.ascontiguousarray(np.hstack(columns), np.int32)
        keys = cases.view(f"V{4 * cases.shape[1]}")
        _, firsts, numbers[due] = np.unique(keys[:, 0], return_index=True, return_inverse=True)
        texts = np.array([self._texts(case, departures) for case in cases[firsts]], object)
        texts = texts.reshape(-1, len(outputs))
        if self.evidence:
            wanted = np.zeros((len(outputs), len(rows)), bool)
            wanted[:, due] = ((ruled != final) | [o.name in self.opaque for o in outputs]).T
            names = [output.name for output in outputs]
            evidence_texts = self.evidence(rows, last, dict(zip(names, wanted, strict=True)))
            backed = np.flatnonzero(np.any([texts != "" for texts in evidence_texts.values()], 0))
            longer = texts[numbers[backed]]
            for name, evidence in evidence_texts.items():
                features = evidence[backed]
                longer[features != "", names.index(name)] += ": " + features[features != ""]
            numbers[backed] = len(texts) + np.arange(len(backed))
            texts = np.vstack([texts, longer])
        if len(outputs) == 1:
            return tuple(texts[:, 0]), numbers
        texts = np.array([f"{output.name}: " for output in outputs], object) + texts
        return tuple(map(" | ".join, texts)), numbers

    def _favouring(self, output: Field, truths: NDArray, chosen: NDArray) -> NDArray:
        """The lines of points that add most to a label's lead over the next, or move a number most.

        There are `MOST_POINTS` columns of numbers from 1, with 0 where there are too few. Where no
        line adds to a lead, they are negative: those of the lines that would cut it if they held.
        """
        lines = [k for k, p in enumerate(self.theory.points) if p.output == output.name]
        if not lines:
            return np.zeros((len(chosen), MOST_POINTS), int)
        points = [self.theory.points[k] for k in lines]
        amounts = np.array(
            [[float(dict(p.amounts).get(k, 0)) for k in output.labels or [""]] for p in points]
        )
        truths, signs = truths[:, lines], np.ones((len(chosen), 1), int)
        tested = [p.condition is not None for p in points]
        if output.labels:
            scores = truths @ amounts
            scores[np.arange(len(scores)), chosen] = -np.inf
            leads = (amounts[:, chosen] - amounts[:, scores.argmax(1)]).T * tested
            signs[(truths * leads).max(1, initial=0) <= 0] = -1
            shares = np.where(signs > 0, truths, (truths - 1) * (truths < 0.5)) * leads
        else:
            shares = truths * abs(amounts[:, 0]) * tested
        shares = np.pad(shares, ((0, 0), (0, MOST_POINTS)))
        best = np.argsort(-shares, 1, kind="stable")[:, :MOST_POINTS]
        named = np.array([*lines, *[-1] * MOST_POINTS])[best] + 1
        return np.where(np.take_along_axis(shares, best, 1) > 0, signs * named, 0)

    def _points(self, number: int) -> Points:
        line = self.theory.points[abs(number) - 1]
        assert line.condition
        return line if number > 0 else replace(line, condition=~line.condition)

    def _texts(self, case: NDArray, departures: list[str]) -> list[str]:
        """The reason for each output."""
        theory, wording = self.theory, self.wording
        levels, equal, rest = np.split(case, np.cumsum([len(self.tests), len(theory.bounds)]))
        true, some = self._among(levels >= self.strong), self._among(levels > 0)
        met = [theory.bounds[k] for k in np.flatnonzero(equal)]
        entries, texts = rest.reshape(-1, 2 + MOST_POINTS).tolist(), []
        for output, (by_rules, decided, *lines) in zip(theory.outputs, entries, strict=True):
            points = [self._points(number) for number in lines if number]
            if not output.labels:
                text = wording.number(output, bool(decided), true, some, points, met)
            elif output.anomaly:
                text = wording.fault(output, decided, true) or departures[by_rules]
            else:
                text = wording.label(output, by_rules, decided, true, points)
            texts.append(text)
        return texts

    def _among(self, marks: NDArray) -> set[Literal]:
        return {self.tests[k] for k in np.flatnonzero(marks).tolist()}


def _voted(model: Model, theory: Theory) -> set[str]:
    """The outputs whose rules read conditions that training has named, such as voters."""
    written = names_written(model)
    gates = {k for k, s in theory.signals.items() if isinstance(s, Gate) and s.named} - written
    return {line.output for line in theory.conclusions if gates & theory.sources([line.condition])}
