"""Prints a learned theory, with comments on what changed and on how each rule fares."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.running import unused_notes, unused_title
from lnn_hw.explanation.wording import heads_of, rival
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.drafts import with_bits
from lnn_hw.learn.learners.anomaly.results import fault_marks
from lnn_hw.learn.remarks import noun
from lnn_hw.learn.results import due_results, score
from lnn_hw.learn.unread import has_beliefs, is_belief
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.network import Model, trace
from lnn_hw.model.units.basic import Choice, Unit
from lnn_hw.rules.elements import Concept, Literal, Points, Rule
from lnn_hw.rules.fields import Field
from lnn_hw.rules.printer import Printer, Subject, to_text
from lnn_hw.rules.spelling import number
from lnn_hw.rules.theory import Theory

if TYPE_CHECKING:
    from lnn_hw.learn.training import Trained


def describe(written: Theory, trained: "Trained") -> str:
    """The learned rules as text, with a header and a comment on each line that changed or fires.

    Every count is of the rows on which a result is due and that have a label.
    """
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
    model, by_rules = (replace(gated, send_when="") for gated in (model, compile_rules(learned)))
    (due, ruled), holds = due_results(by_rules, rows), _holding(learned, rows)
    heads = heads_of(model, by_rules)
    # A head that reads no belief has no rules to overrule.
    alone = {name for name in heads if not has_beliefs(learned, name)}
    final = due_results(model, rows)[1] if heads.keys() - alone else ruled
    count = np.any([rows.known(output.name)[due] for output in learned.ports], 0).sum()
    header = [f"Learned from {count:,} {things}."]
    if learned.rules:
        header[0] += f" The counts below are of those {things}."
    if learned.hidden:
        header.append(f"A trigger is no event, and has no result, unless it is {learned.hidden}.")
    before, after = _lines(written), _lines(learned)
    notes, printer, yours = _changes(written, learned), Printer(learned), set(before.values())
    for rule in after:
        if isinstance(rule, Rule) and after[rule] not in yours:
            notes[rule] = _first_rule_note(written, learned, rule) if rule.first else "new"
    for output in learned.ports:
        name, known = output.name, rows.known(output.name)[due]
        targets, ours, theirs = (
            rows.targets[name][due][known],
            final[name][known],
            ruled[name][known],
        )
        if name not in alone:
            header.append(_overruling(output, heads.get(name), targets, ours, theirs, things))
        output_rules = [rule for rule in learned.rules if rule.output == name]
        if ties := _tie_count(by_rules, output, output_rules, rows, holds, known):
            header.append(
                "Where rules for several labels hold equally, the label that is "
                f"declared earlier wins: on {ties:,} {things} for {name}."
            )
        silent = ~np.any([~known, *(holds[r.condition] for r in output_rules if r.condition)], 0)
        for rule in output_rules:
            labels = targets[(holds[rule.condition] if rule.condition else silent)[known]]
            shared = rule.condition and printer.believed(rule.condition) != rule.condition
            members = (
                [r for r in output_rules if r.condition == rule.condition] if shared else [rule]
            )
            right = np.isin(labels, [output.labels.index(r.label) for r in members]).sum()
            record = (
                f"fires on {len(labels):,}, right on {right:,}" if len(labels) else "never fires"
            )
            notes[rule] = "; ".join(filter(None, [notes.get(rule), record]))
    notes |= unused_notes(learned, trained.bare)
    old, learned_lines = Printer(written), set(after.values())
    unused = [text for line, text in old.rules() if line.output in alone and is_belief(line)]
    gone = [
        text for line, text in old.rules() if line in before and before[line] not in learned_lines
    ]
    gone = [text for text in gone if text not in unused]
    gone += [old.definition(name) for name in old.defined if name not in printer.defined]
    for title, texts in ((unused_title(learned, written), unused), ("No longer as written:", gone)):
        if texts:
            header += [title, *(f"  {_one_line(text)}" for text in texts)]
    return to_text(learned, notes, "\n".join(header))


def _overruling(
    output: Field,
    head: list[Unit] | None,
    targets: NDArray,
    ours: NDArray,
    theirs: NDArray,
    things: str,
) -> str:
    """How the model's results, `ours`, stand to `theirs`, which are those of its rules alone."""
    name, overruled = output.name, ours != theirs
    if not output.labels:
        line = f"These rules give {name} with an RMSE of {score(output, targets, theirs):.4g}"
        if overruled.any():
            line += f", and the dense side corrects them to {score(output, targets, ours):.4g}"
        return f"{line}."
    other = rival(head or []).capitalize()
    if overruled.any():
        return (
            f"{other} overrules these rules on {overruled.sum():,} {things} for {name} "
            f"({overruled.mean():.1%}), and is right on {(ours == targets)[overruled].sum():,} of "
            "them."
        )
    if head is None:
        return f"Nothing overrules these rules for {name}."
    return f"{other} overrules these rules for {name} on none of those {things}, but may on others."


def _tie_count(
    model: Model,
    output: Field,
    rules: list[Rule],
    rows: Rows,
    holds: dict[Literal, NDArray],
    known: NDArray[np.bool_],
) -> int:
    """Counts the `known` results at which a rule loses only by the declared order of labels.

    `model` decides by the output's `rules` alone, and `holds` tells where each condition holds.
    """
    count = len(known)
    firing, forced = np.zeros((len(output.labels), count), bool), np.zeros(count, bool)
    for rule in rules:
        if rule.condition and is_belief(rule):
            firing[output.labels.index(rule.label)] |= holds[rule.condition]
        elif rule.condition:
            forced |= holds[rule.condition]
    contested = (firing.sum(0) > 1) & ~forced & known
    if output.anomaly or not contested.any():
        return 0
    (choice,) = (u for u in model.units if isinstance(u, Choice) and u.name == output.name)
    signals = [output.name, *choice.scores]
    winners, *codes = decisions(model.graph, rows.codes, rows.first, signals=signals)[1].T
    scores, truths = np.array(codes, float), trace(model.inputs, model.units).truths
    if all(name in truths for name in choice.scores):
        scores /= [[truths[name].true] for name in choice.scores]
    equal = firing & (scores == scores[winners, np.arange(count)])
    later = np.arange(len(output.labels))[:, None] > winners
    return int((contested & (equal & later).any(0)).sum())


def _first_rule_note(written: Theory, learned: Theory, rule: Rule) -> str:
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
