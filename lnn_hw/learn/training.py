"""The one pipeline from a theory and rows to a better theory and an integer model.

rows -> decisions -> split -> [ front end -> learners -> quantise ] -> cost -> select -> model
                                fitted inside each fold
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lnn_hw.data.excerpts import most_samples
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.garbage import rare_collections
from lnn_hw.hdl.core import Resources
from lnn_hw.learn.assembly import assembled
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.events.clips.choosing import ClipFinder, obstacle
from lnn_hw.learn.events.gate import find_events
from lnn_hw.learn.frontend.lengths import equalised
from lnn_hw.learn.frontend.view import View
from lnn_hw.learn.gather import gather
from lnn_hw.learn.learners.anomaly.learner import (
    Detector,
    OtherOutputs,
    labelled_part,
    learn_normal,
)
from lnn_hw.learn.options import Network, Options
from lnn_hw.learn.preparation import Assembler, marks_events, prepared_tasks
from lnn_hw.learn.select import Selection, fitted_together, selection_of
from lnn_hw.learn.task import Learner, Task
from lnn_hw.learn.trained_model import TrainedModel
from lnn_hw.learn.wrappers.unsure import flagged_output, with_flag
from lnn_hw.model.compiler.triggers import pacing_of
from lnn_hw.rules.elements import RECORDING
from lnn_hw.rules.theory import Theory

_FINDS_NO_CLIPS = (
    "The model needs each clip marked by its last sample, and finds none in a stream, since {}."
)


@dataclass(frozen=True)
class Trained(TrainedModel):
    """All that training made: the model, and the `detector` of its anomaly output if it has one."""

    detector: Detector | None = None


@rare_collections()
def learn(
    theory: Theory,
    rows: Rows,
    options: Options | None = None,
    seed: int = 0,
    unlabelled: Rows | None = None,
    more: Sequence[Learner] = (),
    teach: Callable[[Task], Task] | None = None,
) -> Trained:
    """Learns every output of a theory, each as a task of its own.

    `more` learners compete with the usual ones, and `teach` may add to each task before any learner
    sees it.
    """
    options = options or Options()
    labelled_outputs = labelled_part(theory).outputs
    if options.combine != "auto" and all(output.labels for output in theory.ports):
        raise LnnError("--combine joins the modules of a number, and no output is one. Drop it.")
    if not labelled_outputs and not options.open:
        raise LnnError("An anomaly has ranges, not a network. Drop --network and --hidden.")
    if options.flags_doubt:
        flagged_output(theory, options)
    budget = _budget(theory, options)
    events, gate = None, None
    if marks_events(theory, rows) or theory.hidden:
        learn_bit = partial(_learned_bit, options, seed) if labelled_outputs else None
        finder = find_events(theory, rows, budget, learn_bit)
        theory, gate = finder.detection.theory, finder.gate
        budget = _budget(theory, options)
        events = finder.detection if marks_events(theory, rows) else None
    if not labelled_outputs:
        detector = learn_normal(theory, rows, options, budget)
        theory, model, cost = detector.theory, detector.model, detector.cost
        return Trained(theory, model, cost, model, rows, {}, events=events, detector=detector)

    # A teacher has rows of its own, which are numbered like these, so none may be left out.
    rows, notes = (rows, []) if teach else _excerpt(theory, rows)
    cut, remarks = (rows, []) if teach else equalised(theory, rows)
    uncut = rows if len(cut) < len(rows) else None
    clips, framing = None, None
    # An imported model may keep a state of its own, which nothing would restart.
    if theory.block == RECORDING and not teach and not more:
        if cause := obstacle(theory):
            notes.append(_FINDS_NO_CLIPS.format(cause))
        else:
            clips = ClipFinder(theory, rows)
            framing = clips.framings[0] if clips.is_cheap(budget) else None
    labelled_theory = labelled_part(theory)
    assemble = partial(assembled, labelled_theory, gate=gate, framing=framing)
    view, tasks = prepared_tasks(
        labelled_theory, cut, options, budget, seed, unlabelled, uncut, assemble
    )
    tasks = list(map(teach, tasks)) if teach else tasks
    selections = [selection_of(task, *gather(task, more)) for task in tasks]
    trained = fitted_together(selections, partial(_finished, theory, rows, view, assemble))
    if clips:
        trained = _finding_clips(clips, trained, assemble)
    return replace(trained, notes=(*notes, *remarks, *trained.notes), events=events)


def _budget(theory: Theory, options: Options) -> Budget:
    return Budget.of(options, float(theory.rate) if theory.rate else None, pacing_of(theory))


def _learned_bit(options: Options, seed: int, theory: Theory, rows: Rows) -> tuple[View, Selection]:
    """Learns the gate in front of the outputs. What the options ask of those does not bind it.

    Unless the user has written rules for it, only the quick learners of weighted rules are tried.
    """
    network: Network = "auto" if theory.conclusions else "weighted"
    gate_options = Options(network, features=options.features, chip=options.chip, fill=False)
    view, (task,) = prepared_tasks(theory, rows, gate_options, _budget(theory, options), seed, None)
    return view, selection_of(task, *gather(task))


def _excerpt(theory: Theory, rows: Rows) -> tuple[Rows, list[str]]:
    """The samples to learn from, and notes on any that are left out."""
    if (most := most_samples(theory)) and len(rows) > most:
        rows = rows.excerpt(most, theory.every)
        return rows, [f"Learned from {len(rows):,} samples, from all over the recordings."]
    return rows, []


def _finished(
    written: Theory,
    rows: Rows,
    view: View,
    assemble: Assembler,
    selections: Sequence[Selection],
    priced: bool = True,
) -> tuple[Trained, Resources]:
    """Assembles the whole model from each output's choice, and returns it with its cost.

    It gets any anomaly output and any flag for doubt. `priced` tells whether the choices were
    priced just as they are assembled here.
    """
    options, budget = selections[0].task.options, selections[0].task.budget
    theory, model = assemble(view, [s.chosen for s in selections], reprinted=True)
    choices, detector = {s.task.output.name: s for s in selections}, None
    if any(output.anomaly for output in written.outputs):
        headed = {name for name, choice in choices.items() if choice.chosen.head}
        detector = learn_normal(written, rows, options, budget, OtherOutputs(theory, model, headed))
        theory, model = detector.theory, detector.model
    bare = model
    if options.flags_doubt:
        name = flagged_output(written, options).name
        model, choices[name] = with_flag(model, choices[name], rows)
    is_as_priced = priced and len(written.outputs) == 1 and model is bare
    # Reprinting the rules can add or save a few cells, which counts against the user's own limit.
    is_limited = options.cells is not None or options.rams is not None
    known = selections[0].chosen.cost if is_as_priced and not is_limited else None
    cost = known or budget.cost(model.graph)
    return Trained(theory, model, cost, bare, rows, choices, view, detector=detector), cost


def _finding_clips(finder: ClipFinder, trained: Trained, assemble: Assembler) -> Trained:
    """The same model with the framing that suits it best, if there is room for that."""
    view, selections = trained.view, list(trained.choices.values())
    assert view
    chosen = [selection.chosen for selection in selections]
    framing, note = finder.best(lambda framing: assemble(view, chosen, framing=framing)[1])
    framed = partial(assemble, framing=framing)
    with_framing, cost = _finished(
        finder.theory, trained.rows, view, framed, selections, priced=False
    )
    budget = selections[0].task.budget
    if budget.holds(cost) or not budget.holds(trained.cost):
        return replace(with_framing, notes=(note,))
    if trained.theory.events.restart:  # It keeps the framing that its learner left room for.
        return trained
    return replace(trained, notes=(_FINDS_NO_CLIPS.format("the budget has no room for that"),))
