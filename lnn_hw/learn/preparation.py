"""Prepares a task for each output: its decisions, their split, and each member's features."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.learn.assembly import assembled
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.decisions import Decisions, due_places
from lnn_hw.learn.events.labelling import Labelling, labelled
from lnn_hw.learn.events.objective import for_events
from lnn_hw.learn.frontend.bank import Proposal, named
from lnn_hw.learn.frontend.scales import scales_of
from lnn_hw.learn.frontend.search import find_features
from lnn_hw.learn.frontend.signals import with_quantities
from lnn_hw.learn.frontend.view import View, hide_windows
from lnn_hw.learn.frontend.warm_up import warm
from lnn_hw.learn.make_task import make_task
from lnn_hw.learn.objectives import Objective
from lnn_hw.learn.options import Options
from lnn_hw.learn.split import MEMBERS
from lnn_hw.learn.task import Task, TaskStream
from lnn_hw.model.network import Model
from lnn_hw.progress import step
from lnn_hw.rules.theory import Theory

# This joins some candidates of a view into a theory and a model, as `assembled` does.
Assembler = Callable[..., tuple[Theory, Model]]


def marks_events(theory: Theory, rows: Rows) -> bool:
    return theory.conventions.marks_events or rows.marks is not None


def prepared_tasks(
    theory: Theory,
    rows: Rows,
    options: Options,
    budget: Budget,
    seed: int,
    unlabelled: Rows | None,
    uncut: Rows | None = None,
    assemble: Assembler | None = None,
) -> tuple[View, list[Task]]:
    """Splits each output's decisions, and only then lets each member find its features.

    If the rows are clips that were cut short, `uncut` holds them whole.
    """
    if not len(due := due_places(theory, rows)):
        raise LnnError("No result is due on any of these rows. Bring longer recordings.")
    samples, labelling = rows, labelled(theory, rows, due) if theory.timed else None
    rows = labelling.rows if labelling else rows
    decided = [Decisions.of(output, rows, due, theory.timed) for output in theory.outputs]
    proposals: list[list[list[Proposal]]] = [[] for _ in decided]
    if theory.timed and options.features:
        room = budget.for_features(len(decided))
        with step("Finding features"):
            proposals = [
                find_features(theory, rows, decisions, room, MEMBERS, uncut)
                for decisions in decided
            ]
    # The last member's features come first, so that they get the plainest names.
    features = named(
        theory, (p for members in proposals for member in members[::-1] for p in member)
    )
    view = hide_windows(with_quantities(theory, features), options.taps, features)
    seen = view.decisions(rows)
    if features:
        lead = max(scales_of(theory, rows, output).warm_up for output in theory.outputs)
        columns = [k for k, field in enumerate(view.theory.inputs) if field.name in features]
        warm(due, seen.codes, columns, view.read, rows, lead)
    others = view.decisions(unlabelled) if unlabelled else None
    # A found feature may be one that the user has written too, which every member must then see.
    written = view.read_by_theory
    optional = {name: quantity for name, quantity in features.items() if name not in written}
    tasks = []
    for decisions, members in zip(decided, proposals, strict=True):
        chosen = [{proposal.quantity for proposal in member} for member in members]
        withheld = [
            {k for k, q in optional.items() if q not in quantities} | view.timing
            for quantities in chosen
        ]
        split = decisions.split
        if theory.timed:
            split = split.with_gaps(decisions.rows.first, view.overlap)
        task = make_task(
            view.theory, decisions.output, seen, options, seed, split, withheld, others
        )
        stream = (
            TaskStream(theory, rows, seen, task.places, uncut or rows) if theory.timed else None
        )
        if labelling and marks_events(theory, samples):
            task = replace(task, objective=_event_objective(task, decisions, samples, labelling))
        assemble_view = partial(assemble or partial(assembled, theory), view)
        tasks.append(replace(task, budget=budget, stream=stream, assemble=assemble_view))
    return view, tasks


def _event_objective(
    task: Task, decided: Decisions, samples: Rows, labelling: Labelling
) -> Objective:
    """A task's objective, in which the marks that get no result and the false results count."""
    name, pairing = task.output.name, labelling.pairing
    missed = samples.targets[name][pairing.missed]
    return for_events(task.objective, decided.rows.targets[name], missed, len(pairing.false))
