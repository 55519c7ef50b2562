"""The sentences that go with a score: what was held out, what to doubt and what would help."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.groups import identity
from lnn_hw.data.rows import NO_GROUP, Rows
from lnn_hw.rules.elements import RECORDING
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

if TYPE_CHECKING:
    from lnn_hw.learn.assessment import Assessment
    from lnn_hw.learn.events.answers import Answers
    from lnn_hw.learn.events.scores import Tally
    from lnn_hw.learn.learning_curve import Doubling
    from lnn_hw.learn.task import Task

# In a stream, a result counts as trained on if so many samples up to it were. They must change so
# often, or they could be equal by chance.
COMPARED_SAMPLES, LEAST_CHANGES = 32, 12
PIECE_ROWS = 1 << 20
MOST_NAMED = 6
# Fewer groups than this show little of how groups differ.
FEW = 3
# A tolerance is too wide if results at random times would find more than this share of the marks.
MOST_FOUND_BY_CHANCE = 0.5


def noun(theory: Theory, blocks: str = "results") -> str:
    """What users call the things that get one result each, such as the `blocks` of a stream."""
    if theory.conventions.marks_events:
        return "events"
    if theory.block == RECORDING:
        return "clips"
    return blocks if theory.every > 1 or theory.due else "rows"


def held_out(theory: Theory, task: "Task") -> str:
    """What validation held out, in words that can follow "holding out"."""
    split, rows = task.split, task.rows
    if split.held_out == "stretches":
        recordings = int(rows.origins()[-1]) + 1
        if recordings > 1:
            return f"stretches of the {recordings:,} recordings"
        return "stretches of the one recording" if theory.timed else "stretches of the table"
    if split.held_out == "groups":
        text = f"whole groups, of {split.independent:,} ({_listed(_group_names(rows), 2)})"
    else:
        kind = "clips" if theory.block == RECORDING else "recordings"
        text = f"whole {kind}, of {split.independent:,}, with no groups declared"
    if split.divided and task.output.labels:
        text += f", and stretches for {_labels(task.output, split.divided)}"
    return text


def tested_on(theory: Theory, test: Rows, training: Rows | None) -> str:
    """What the test rows are, and whether training saw their groups."""
    text, names = f"{len(test):,} test {noun(theory)}", _group_names(test)
    if not names or training is None or training.groups is None:
        return text
    seen = len(set(map(identity, names)) & set(map(identity, _group_names(training))))
    groups = f"{len(names):,} group{'s' if len(names) > 1 else ''}"
    if not seen:
        return f"{text} from {groups} that training did not see"
    return f"{text} from {groups}, of which training saw {seen:,}"


def doubts(theory: Theory, task: "Task", validation: "Assessment | Tally") -> list[str]:
    """Each reason why a validation score may not hold in the field."""
    split, output, notes = task.split, task.output, []
    source = "recording" if task.rows.groups is None else "group"
    if split.unproven and split.held_out == "stretches":
        per_label = " for each label" if output.labels else ""
        notes.append(
            f"The validation score of {output.name} is meaningless: with one {source}{per_label}, "
            "nothing shows how the model does on a new one. "
            f"Bring at least two {source}s{per_label}."
        )
    elif split.unproven:
        notes.append(
            f"Only one {source} has the label {_labels(output, split.unproven)}, so nothing shows "
            "how well it is known in a new one. The interval allows for any result. Bring another."
        )
    if split.held_out == "groups" and validation.effective_clusters < min(
        FEW, split.independent / 2
    ):
        notes.append(
            f"Most {noun(theory)} come from one or two of the {split.independent:,} groups, so the "
            f"model of {output.name} and its score mainly reflect those. Bring more of the others."
        )
    if not validation.beats_chance:
        chance = task.objective.score(validation.chance_error)
        notes.append(
            f"The validation score of {output.name} cannot be told from chance, which gives "
            f"{chance:.3g}. Do not rely on this model: bring more data, or other signals."
        )
    if split.overlapping:
        notes.append(
            f"The windows are so long that the held-out {noun(theory)} of {output.name} share "
            "samples with those that were learned from, so the score is too high. Bring more data."
        )
    return notes


def advice(
    theory: Theory, task: "Task", validation: "Assessment | Tally", gains: Mapping[str, "Doubling"]
) -> str:
    """Whether more recordings or more groups would help."""
    if task.split.unproven:
        source = "recording" if task.rows.groups is None else "group"
        return f"More {source}s would help, since one {source} cannot show how a label varies."
    if not validation.beats_chance:
        return "While the score cannot be told from chance, nothing shows what more data would do."
    more = "recordings" if task.rows.origins()[-1] else "rows"
    titles = {"groups": "groups", "recordings": f"{more} of each group" if len(gains) > 1 else more}
    sentences = []
    for name, doubling in sorted(gains.items(), key=lambda pair: -pair[1].gain):
        if doubling.helps:
            cost = f"{doubling.gain:.2g}"
            sentences.append(
                f"More {titles[name]} would help: with half, the score is {cost} worse."
            )
        elif doubling.helps is None:
            sentences.append(f"It is not clear whether more {titles[name]} would help.")
        else:
            sentences.append(f"More {titles[name]} like these would hardly help.")
    return " ".join(sentences)


def label_notes(theory: Theory, output: Field, answers: "Answers", tested: bool) -> list[str]:
    """Notes on the labels that the rows lack, and on those that no result has."""
    name, kind, notes = output.name, "test" if tested else "training", []
    missed = answers.missed(name)
    present = np.r_[answers.targets(name), answers.samples.targets[name][missed]]
    if absent := [k for k in range(len(output.labels)) if k not in present]:
        fate = "is not scored"
        if theory.conventions.marks_events:
            fate = "counts in the score only if a result has it"
        notes.append(
            f"No {kind} row of {name} has the label {_labels(output, absent)}, which {fate}."
        )
    if len(missed) and not theory.conventions.marks_events:
        fate = "count as wrong" if output.labels else "are not in the RMSE"
        notes.append(
            f"{len(missed):,} of the {len(present):,} {kind} labels of {name} have no result of "
            f"their own, and {fate}."
        )
    return notes


def event_notes(answers: "Answers") -> list[str]:
    """Any reasons why the score of events may be too high."""
    if answers.samples.marks is None:
        return [
            "No event is marked, so every event that is found has the label of its recording, and "
            "the score cannot count missed or false events. Mark some recordings to count them."
        ]
    window = 2 * answers.labelling.tolerance + 1
    by_chance = -np.expm1(-window * len(answers.due) / len(answers.samples))
    if by_chance <= MOST_FOUND_BY_CHANCE:
        return []
    return [
        f"Marks may be off by so much that as many results at random times would find "
        f"{by_chance:.0%} of them. Give 'labels mark events within' a shorter time."
    ]


def missed_event_notes(answers: "Answers", kind: str) -> list[str]:
    """A note on the missed events that the user can mend, in the `kind` of data that it names."""
    samples, pairing = answers.samples, answers.labelling.pairing
    bounds = samples.bounds()

    def recording(place: int) -> tuple[str, int]:
        """The name of a sample's recording, and the sample's number within it."""
        number = int(np.searchsorted(bounds, place, "right")) - 1
        name = samples.names[number] if samples.names else f"recording {number + 1}"
        return f"'{name}'", int(place - bounds[number])

    if samples.marks is None:
        silent = [recording(place)[0] for place in pairing.missed]
        if not silent:
            return []
        return [
            f"No event was found in {len(silent):,} of the {len(bounds) - 1:,} {kind} recordings: "
            f"{_listed(silent, MOST_NAMED)}. If their events are weaker than the others, mark the "
            "events in label tracks, so that the trigger learns to find them."
        ]
    crowded = answers.crowded_marks()
    if not len(crowded):
        return []
    name, sample = recording(crowded[0])
    time = f"{sample / float(samples.rate):.10g} s" if samples.rate else f"sample {sample:,}"
    return [
        f"Some {kind} marks count as missed because a mark close by took their result "
        f"({len(crowded):,}). The first is at {time} in {name}. If an event was marked twice, "
        "delete one of its marks."
    ]


def repeated_rows(theory: Theory, rows: Rows, test: Rows, due: NDArray) -> list[str]:
    """A note if some of the test's `due` rows have the readings of training rows."""
    rounds = COMPARED_SAMPLES.bit_length() - 1 if theory.timed else 0
    factors = np.random.default_rng(0).integers(1 << 62, size=rows.codes.shape[1] + rounds) | 1

    def digests(codes: NDArray) -> NDArray:
        """A hash of the samples up to each row.

        Each round doubles the samples in a hash, and has its own factor so that order counts.
        """
        hashes = codes @ factors[rounds:]
        for k in range(rounds):
            hashes[1 << k :] = hashes[1 << k :] * factors[k] + hashes[: -(1 << k)]
        return hashes

    def pieces(codes: NDArray) -> Iterator[tuple[int, NDArray]]:
        """The first row and the digests of each piece of a long stream, which saves memory."""
        for start in range(0, len(codes), PIECE_ROWS):
            lead = min(start, COMPARED_SAMPLES)
            yield start, digests(codes[start - lead : start + PIECE_ROWS])[lead:]

    compared = due
    if theory.timed:
        moves = np.r_[False, (test.codes[1:] != test.codes[:-1]).any(1)]
        changes = np.cumsum(moves, dtype=np.int32)
        compared = due[
            changes[due] - changes[(due - COMPARED_SAMPLES + 1).clip(0)] >= LEAST_CHANGES
        ]
    if not len(compared):
        return []
    test_digests = (
        piece[compared[(compared >= start) & (compared < start + len(piece))] - start]
        for start, piece in pieces(test.codes)
    )
    wanted = np.sort(np.concatenate(list(test_digests)))
    matches = [
        known[wanted[np.searchsorted(wanted, known).clip(max=len(wanted) - 1)] == known]
        for _, known in pieces(rows.codes)
    ]
    if not (seen := int(np.isin(wanted, np.concatenate(matches)).sum())):
        return []
    things = noun(theory, "rows")
    return [
        f"{seen:,} of the {len(due):,} test {things} equal {things} that were trained on, so the "
        "score may be higher than on new ones."
    ]


def _group_names(rows: Rows) -> list[str]:
    numbers = () if rows.groups is None else np.unique(rows.groups)
    return [rows.group_names[k] for k in numbers if k != NO_GROUP]


def _labels(output: Field, numbers: Iterable[int]) -> str:
    return _listed([f"'{output.labels[k]}'" for k in numbers], MOST_NAMED)


def _listed(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (" and more" if len(names) > most else "")
