"""Learns "no event": a hidden bit that withholds the results of false triggers.

Where a trigger alone makes too many mistakes, a more eager one is tried with such a gate behind
it. The pair is kept only if it makes clearly fewer mistakes on held-out recordings.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lnn_hw.data.rows import MARK_LABEL, UNLABELLED, Rows
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.assembly import SendGate, joined
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.drafts import LINES
from lnn_hw.learn.events.detection import Detection, TriggerLearner, as_written
from lnn_hw.learn.frontend.view import View
from lnn_hw.learn.make_task import only
from lnn_hw.learn.select import Selection, as_chosen
from lnn_hw.rules.fields import BIT_LABELS, Field
from lnn_hw.rules.structure import names_in, unused
from lnn_hw.rules.theory import Theory

# This learns the one output of a theory from some samples.
BitLearner = Callable[[Theory, Rows], tuple[View, Selection]]

# A gate must save the mistakes on this share of the marks, and so many standard errors of them.
LEAST_SAVING, SAVING_SE = 0.01, 2
# It is not learned from fewer false results, or true ones, than this.
LEAST_EXAMPLES = 8
# The trigger in front of a gate would rather give so many false results than miss a mark.
CAUTION = 16


@dataclass(frozen=True)
class GatedDetection:
    """A `detection` with any `gate` behind it. Its theory has only the outputs that are sent."""

    detection: Detection
    gate: SendGate | None = None


def find_events(
    theory: Theory, rows: Rows, budget: Budget, learn_bit: BitLearner | None
) -> GatedDetection:
    """The user's trigger or a learned one, with the user's gate or with one that pays."""
    learner = TriggerLearner(theory, rows, budget) if theory.lacks_trigger else None
    ungated = learner.detection() if learner else as_written(theory, rows)
    if theory.hidden:
        written = SendGate(only(ungated.theory, theory.outputs[-1]))
        fallback = GatedDetection(replace(ungated, theory=_without_hidden(ungated.theory)), written)
        return (learn_bit and _gated(ungated, rows, learn_bit)) or fallback
    if rows.marks is None or learn_bit is None or not _pays(ungated, 0, rows):
        return GatedDetection(ungated)
    eager = learner.detection(CAUTION) if learner else ungated
    if _pays(ungated, len(eager.missed), rows):
        gated = _gated(replace(eager, theory=_with_hidden(eager.theory)), rows, learn_bit)
        if gated and _pays(ungated, gated.detection.mistakes, rows):
            return gated
    return GatedDetection(ungated)


def _pays(ungated: Detection, mistakes: int, rows: Rows) -> bool:
    """Whether so many mistakes are clearly fewer than those of a trigger alone."""
    doubt = SAVING_SE * math.sqrt(ungated.mistakes + mistakes)
    return ungated.mistakes - mistakes > max(LEAST_SAVING * len(rows.mark_places()), doubt)


def _gated(ungated: Detection, rows: Rows, learn_bit: BitLearner) -> GatedDetection | None:
    """Learns the hidden bit of a detection's theory, if there are examples of both its values."""
    if rows.marks is None:
        return None
    pairing, bit = ungated.pairing(rows), ungated.theory.outputs[-1]
    if min(len(pairing.results), len(pairing.false)) < LEAST_EXAMPLES:
        return None
    genuine = np.full(len(rows), UNLABELLED, MARK_LABEL)
    genuine[pairing.results], genuine[pairing.false] = 1, 0
    conventions = replace(ungated.theory.conventions, marks_events=True)
    theory = replace(only(ungated.theory, bit), conventions=conventions)
    view, selection = learn_bit(theory, replace(rows, targets={bit.name: genuine}, marks=None))
    task, chosen = selection.task, selection.chosen
    assert task.assemble
    due, codes = decisions(task.assemble([chosen])[1].graph, rows.codes, rows.first)
    passed = codes[:, 0] > 0
    # Results that were learned from are judged by a gate that was learned and chosen without them.
    passed[task.places] = as_chosen(task, selection.eligible).results > 0
    withheld = due[~passed]
    rejected = pairing.marks[np.isin(pairing.results, withheld)]
    known = np.any([rows.known(name)[rejected] for name in rows.targets], 0)
    # A held-out trigger's false results are not those that the gate saw, so only their excess is
    # added, at the rate at which the gate lets false results through.
    false = np.setdiff1d(pairing.false, withheld)
    excess = max(len(ungated.false) - len(pairing.false), 0) * len(false) // len(pairing.false)
    unseen = np.setdiff1d(ungated.false, pairing.false)
    false = np.union1d(false, unseen[np.linspace(0, len(unseen) - 1, excess).astype(int)])

    learned, heads = joined(theory, view, [chosen])
    sent = _without_hidden(ungated.theory)
    sent = replace(sent, quantities={**sent.quantities, **learned.quantities})
    detection = Detection(sent, ungated.due, np.union1d(ungated.missed, rejected[known]), false)
    return GatedDetection(detection, SendGate(learned, heads[bit.name]))


def _with_hidden(theory: Theory) -> Theory:
    name = unused("genuine", names_in(theory) | theory.reserved())
    position = max(field.position for field in (*theory.inputs, *theory.outputs)) + 1
    bit = Field(name, name, "bit", BIT_LABELS, position=position)
    events = replace(theory.events, send_when=name)
    return replace(theory, outputs=(*theory.outputs, bit), events=events)


def _without_hidden(theory: Theory) -> Theory:
    lines: dict[str, Any] = {
        kind: tuple(line for line in getattr(theory, kind) if line.output != theory.hidden)
        for kind in LINES
    }
    events = replace(theory.events, send_when="")
    return replace(theory, outputs=theory.ports, events=events, **lines)
