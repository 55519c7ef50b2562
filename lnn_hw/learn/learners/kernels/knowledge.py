"""What the user's rules bring to a bank of kernels: their scores, and further features."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.frontend.signals import QuantityProbe
from lnn_hw.learn.learners.kernels.drawing import Scaling
from lnn_hw.learn.learners.kernels.signals import Sources
from lnn_hw.learn.objectives import Classification, Regression
from lnn_hw.learn.task import Task
from lnn_hw.model.units.basic import Between, Unit
from lnn_hw.rules.structure import unused

# Of the user's quantities, conditions and inputs' labels, so many are offered.
MOST_SIGNALS = 200


@dataclass(frozen=True)
class Known:
    """The signals of the user's own rules, with their values at each decision.

    Attributes:
        units: The units that compute the signals and the scores.
        signals: The names of those that are offered as features, with their `scaling` and `truths`.
        titles: What the rule file calls each of them.
        scores: The names of the rules' score for each label, or of their estimate of a number.
        codes: The values of those, which `contrast` takes to the scale of the model's scores.
    """

    units: tuple[Unit, ...]
    signals: tuple[str, ...]
    titles: tuple[str, ...]
    scaling: Scaling
    truths: NDArray[np.int8]
    scores: tuple[str, ...]
    codes: NDArray[np.int64]
    contrast: NDArray[np.float64]

    @classmethod
    def of(cls, task: Task, sources: Sources, rows: Rows, places: NDArray[np.int64]) -> "Known":
        theory, knowledge = sources.theory, sources.knowledge
        added, g = {*sources.waves, *sources.bands}, knowledge.tracer
        offered = {name: name for name in theory.quantities if name not in added}
        offered |= {name: name for name, signal in theory.signals.items() if signal.named}
        tests, taken = list[Unit](), set(g.names)
        for field in (field for field in theory.inputs if field.kind == "labels"):
            for code, label in enumerate(field.labels):
                title = f"{field.name} is {label}"
                offered[title] = unused(title, taken)
                tests.append(Between(offered[title], field.name, code, code))
        titles = tuple(offered)[:MOST_SIGNALS]
        names = [offered[title] for title in titles]
        scores: tuple[str, ...] = ()
        if theory.beliefs(task.output) or theory.points or theory.estimates:
            labelled = bool(task.output.labels)
            scores = knowledge.choices[0].scores if labelled else (knowledge.numbers[0].source,)
        codes = np.zeros((len(places), 0), np.int64)
        if names or scores:
            codes = QuantityProbe.of(theory, [*names, *scores], knowledge, tests).codes(
                rows, places
            )[1]
        values, ruled = np.hsplit(codes, [len(names)])
        objective, contrast = task.objective, np.zeros((0, task.objective.size))
        if scores and isinstance(objective, Regression):
            contrast = np.array([[1 / objective.unit]])
        elif scores and isinstance(objective, Classification):
            trues = np.array([[g.truths[k].true if k in g.truths else 1] for k in scores])
            contrast = objective.contrast / trues
        units = [knowledge.quantities[k].name if k in theory.quantities else k for k in names]
        scaling = Scaling.of(values)
        fields = tuple(units), titles, scaling, scaling.applied(values), scores, ruled, contrast
        return cls((*knowledge.units, *tests), *fields)
