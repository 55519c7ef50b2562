"""Prints a learned theory, with comments on what changed and on how each rule fares."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.wording import heads_of, ignores, rival
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.drafts import with_bits
from lnn_hw.learn.learners.anomaly.results import fault_marks
from lnn_hw.learn.remarks import noun
from lnn_hw.learn.results import due_results, score
from lnn_hw.model.knowledge import compile_rules
from lnn_hw.model.network import trace
from lnn_hw.rules.printer import Printer, Subject, to_text
from lnn_hw.rules.spelling import number
from lnn_hw.rules.theory import Concept, Literal, Points, Rule, Theory

if TYPE_CHECKING:
    from lnn_hw.learn.training import Trained


def describe(written: Theory, trained: "Trained") -> str:
    """Every count is of the rows on which a result is due and that have a label."""
    learned, model, rows = trained.theory, trained.bare, trained.rows
    if (detector := trained.detector) and not trained.choices:
        counts = f"{detector.healthy:,} healthy results and {detector.faults:,} faulty ones"
        wide: dict[Subject, str] = dict.fromkeys(
            detector.wandering, "wanders, so its range is wide"
        )
        return to_text(learned, wide, f"Learned from {counts}.")
    marks = {output.name: fault_marks(output, rows) for output in learned.outputs if output.anomaly}
    rows, things = replace(rows, targets=rows.targets | marks), noun(written, "rows")
    # A network may withhold other results than the rules alone would, so every trigger counts.
    model, by_rules = (replace(each, send_when="") for each in (model, compile_rules(learned)))
    (due, final), holds = due_results(model, rows), _holding(learned, rows)
    ruled, heads = due_results(by_rules, rows)[1], heads_of(model, by_rules)
    count = np.any([rows.known(output.name)[due] for output in learned.ports], 0).sum()
    header = [f"Learned from {count:,} {things}. The counts below are of those {things}."]
    if learned.hidden:
        header.append(f"A trigger is no event, and has no result, unless it is {learned.hidden}.")
    before, after = _lines(written), _lines(learned)
    notes, printer, yours = _changes(written, learned), Printer(learned), set(before.values())
    for rule in after:
        if isinstance(rule, Rule) and after[rule] not in yours:
            notes[rule] = _kept(written, learned, rule) if rule.first else "new"
    for output in learned.ports:
        name, known = output.name, rows.known(output.name)[due]
        targets, ours, theirs = (
            rows.targets[name][due][known],
            final[name][known],
            ruled[name][known],
        )
        overruled, choice = ours != theirs, trained.choices.get(name)
        other = rival(heads.get(name, [])).capitalize()
        if not output.labels:
            line = f"These rules give {name} with an RMSE of {score(output, targets, theirs):.4g}"
            more = f", and the dense side corrects them to {score(output, targets, ours):.4g}"
            header.append(line + more * bool(overruled.any()) + ".")
        elif choice and overruled.any() and not (learned.beliefs(output) or learned.points):
            header.append(f"A network decides {name} ({choice.chosen.kind}).")
        elif overruled.any():
            header.append(
                f"{other} overrules these rules on {overruled.sum():,} "
                f"{things} for {name} ({overruled.mean():.1%}), and is right on "
                f"{(ours == targets)[overruled].sum():,} of them."
            )
        elif choice and choice.chosen.head:
            header.append(
                f"{other} overrules these rules for {name} on none of "
                f"those {things}, but may on others."
            )
        else:
            header.append(f"Nothing overrules these rules for {name}.")
        if ignores(model, heads.get(name, []), learned, name):
            header.append("It does not read these rules, but `always` and `first` lines hold.")
        own = [rule for rule in learned.rules if rule.output == name]
        silent = ~np.any([~known, *(holds[r.condition] for r in own if r.condition)], 0)
        for rule in own:
            labels = targets[(holds[rule.condition] if rule.condition else silent)[known]]
            shared = rule.condition and printer.believed(rule.condition) != rule.condition
            members = [r for r in own if r.condition == rule.condition] if shared else [rule]
            right = np.isin(labels, [output.labels.index(r.label) for r in members]).sum()
            record = (
                f"fires on {len(labels):,}, right on {right:,}" if len(labels) else "never fires"
            )
            notes[rule] = "; ".join(filter(None, [notes.get(rule), record]))
    old, kept = Printer(written), set(after.values())
    gone = [text for line, text in old.rules() if line in before and before[line] not in kept]
    gone += [old.definition(name) for name in old.defined if name not in printer.defined]
    if gone:
        header += ["No longer as written:", *(f"  {_one_line(line)}" for line in gone)]
    return to_text(learned, notes, "\n".join(header))


def _kept(written: Theory, learned: Theory, rule: Rule) -> str:
    """The note on a `first` rule that training made of the user's. It may have new thresholds."""
    assert rule.condition
    originals = [signal for signal in written.signals.values() if isinstance(signal, Concept)]
    thresholds = {(concept.quantity, concept.threshold) for concept in originals}
    read = (learned.signals.get(name) for name in sorted(learned.cone([rule.condition.name])))
    moved = [
        concept
        for concept in read
        if isinstance(concept, Concept) and (concept.quantity, concept.threshold) not in thresholds
    ]
    if not moved:
        return "yours, where no row contradicts it"
    changes = []
    for concept in moved:
        yours = sorted({c.threshold for c in originals if c.quantity == concept.quantity})
        you_wrote = f" where you wrote {' and '.join(map(number, yours))}" if yours else ""
        changes.append(number(concept.threshold) + you_wrote)
    return f"narrowed by training to where no row contradicts it: {', '.join(changes)}"


def _lines(theory: Theory) -> dict[Rule | Points, str]:
    """The text of each rule and line of points, by which to compare them. Bits do not count."""
    lines = Printer(with_bits(theory, 1)).rules()
    return {line: text for line, text in lines if isinstance(line, Rule | Points)}


def _holding(theory: Theory, rows: Rows) -> dict[Literal, NDArray[np.bool_]]:
    """Where each rule's condition is over one half, of the rows that have a result."""
    tests = list({rule.condition: None for rule in theory.rules if rule.condition})
    if not tests:
        return {}
    model = replace(compile_rules(theory), send_when="")
    truths = trace(model.inputs, model.units).truths
    codes = decisions(model.graph, rows.codes, rows.first, signals=[a.name for a in tests])[1].T
    return {
        a: (2 * x > truths[a.name].true) != a.negated for a, x in zip(tests, codes, strict=True)
    }


def _changes(written: Theory, learned: Theory) -> dict[Subject, str]:
    old, new = Printer(written), Printer(learned)
    notes: dict[Subject, str] = {}
    for name in new.defined:
        if name not in old.defined:
            notes[name] = "new"
        elif old.definition(name) != new.definition(name):
            was, now = written.signals.get(name), learned.signals.get(name)
            if not (isinstance(was, Concept) and isinstance(now, Concept)) or (
                (was.threshold, was.spread) != (now.threshold, now.spread)
            ):
                notes[name] = "was " + _one_line(old.definition(name).partition(" = ")[2])
    for output in written.outputs:
        lines = ([r for r in t.estimates if r.output == output.name] for t in (written, learned))
        for before_tuning, tuned in zip(*lines, strict=True):
            if old.value(before_tuning) != new.value(tuned):
                notes[tuned] = f"was {old.value(before_tuning)}"
    return notes


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("( ", "(").replace(" )", ")")
