"""What the training pipeline hands to the code that scores its model."""

from dataclasses import dataclass

from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.hdl.core import Resources
from lnn_hw.learn.descent import one_thread
from lnn_hw.learn.events.detection import Detection
from lnn_hw.learn.frontend.view import View
from lnn_hw.learn.make_task import only
from lnn_hw.learn.objectives import objective_of
from lnn_hw.learn.select import Selection
from lnn_hw.model.network import Model
from lnn_hw.rules.theory import Theory


@dataclass(frozen=True)
class TrainedModel:
    """A trained model, with all that is needed to score its labelled outputs.

    Attributes:
        theory: The knowledge side of the model.
        model: The whole model, whose core has that `cost`.
        bare: The model before any stored examples and any flag for doubt were added.
        rows: The samples that were learned from.
        choices: How each output that has labelled rows came about.
        view: How the tasks of those outputs see the rows.
        notes: What the user should know of how the rows were used.
        events: How events are found, where labels mark them.
    """

    theory: Theory
    model: Model
    cost: Resources
    bare: Model
    rows: Rows
    choices: dict[str, Selection]
    view: View | None = None
    notes: tuple[str, ...] = ()
    events: Detection | None = None

    def float_results(self, name: str, rows: Rows) -> NDArray | None:
        """An output's codes on some rows before quantisation, or None if it was not quantised."""
        choice = self.choices[name]
        if choice.chosen.floats is None or self.view is None:
            return None
        output, decisions = choice.task.output, self.view.decisions(rows)
        objective = objective_of(only(choice.chosen.theory, output), output, decisions)
        with one_thread():
            results = choice.task.objective.results(choice.chosen.floats(decisions))
        return results.clip(objective.low, objective.high)
