"""Learns a clip or a block from many weak features, and offers it at several sizes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.learn.learners.kernels.bank import Bank, bank_of, most_bits
from lnn_hw.learn.learners.kernels.drawing import MIDDLE, SPREAD
from lnn_hw.learn.learners.kernels.fitting import TEACHINGS, Imitation, KernelMember, Student
from lnn_hw.learn.learners.kernels.prices import BITS, CYCLES, WORDS
from lnn_hw.learn.learners.kernels.writing import Sums, written
from lnn_hw.learn.objectives import Regression
from lnn_hw.learn.sampling import stratified
from lnn_hw.learn.select import setting_by_member
from lnn_hw.learn.split import FINAL, MEMBERS, each_member
from lnn_hw.learn.task import Candidate, Task
from lnn_hw.model.quantise import fewest_bits
from lnn_hw.progress import step
from lnn_hw.rules.elements import Inference

LEAST_SAMPLES = 8
# Up to so many decisions are learned from.
MOST_ROWS = 6000
# Each size has this share of the features of the next larger one, down to the least.
SMALLER, LEAST_FEATURES = 0.8, 8
# The widths that are tried for the weights of the sum.
WEIGHT_BITS = 4, 6, 8, 10
# Rounding may add this share to the teacher's held-out squared error.
ROUNDING_SHARE = 0.03
# A number's weights get a whole factor of at least this, so that it is within 1% of the exact one.
LEAST_FACTOR = 64
# A size gets a hardware cost only if its score is within this of the best candidate so far.
NEAR = 0.02
# If the core does not fit, the room shrinks up to `FITTINGS` times, each time to the share `SHRUNK`
# of what might just have fitted.
FITTINGS, SHRUNK = 4, 0.88


def kernels(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """Candidates that sum fewer and fewer features. Only likely choices are finished."""
    if fault := _unsuited(task):
        return _refused(task, fault)
    rivals = [candidate.error for candidate in earlier if task.fits(candidate)]
    rival = min(rivals, default=math.inf) if task.network == "auto" else math.inf
    if rival <= task.objective.slack(0, task.options.tolerance):
        return []
    assert task.stream
    with step("Computing kernels"):
        bank = bank_of(task, task.stream)
    with step("Choosing among kernels"):
        sizes = sums_of(task, bank) if bank else []
    if not sizes:
        rams = task.options.rams
        room = "fits" if rams is None else f"fits within --rams {rams}"
        return _refused(task, f"finds no feature that varies, and that {room} and keeps up")
    return _finished(task, [candidate for candidate, _ in sizes], rival)


def _refused(task: Task, fault: str) -> list[Candidate]:
    """No candidates, or an error that gives the `fault` if the user asked for kernels."""
    if task.network == "kernels":
        raise LnnError(f"A bank of kernels {fault}. Drop --network, or change that.")
    return []


def _unsuited(task: Task) -> str:
    """Why kernels cannot serve a task, or "" if they can."""
    stream = task.stream
    if stream is None or stream.theory.block is None:
        return "needs a rule file that says 'every recording' or 'every N'"
    if (stream.theory.block or np.median(np.diff(stream.rows.bounds()))) < LEAST_SAMPLES:
        return f"needs at least {LEAST_SAMPLES} samples for each result"
    pairs = zip(stream.theory.inputs, stream.rows.codes.T, strict=True)
    if not any(field.kind != "labels" and np.ptp(codes) for field, codes in pairs):
        return "needs an input that is a number or a bit, and that varies"
    if stream.theory.recalled():
        return "cannot serve rules that read earlier results"
    if stream.theory.inference.get(task.output.name, Inference()).default is not None:
        return "cannot serve a number that has a default"
    if not task.weights.any(1).all():
        return "needs more rows"
    return ""


def sums_of(task: Task, bank: Bank) -> list[tuple[Candidate, NDArray]]:
    """The unfinished candidates, the largest first, each with its last member's scores."""
    table, learned = bank.table, stratified(task.objective.strata, MOST_ROWS, task.rng("kernels"))
    weights = task.weights * np.isin(np.arange(len(task.rows)), learned)
    weights /= weights.sum(1, keepdims=True)
    members = each_member(lambda k: KernelMember(table, weights[k], task.rng("kernels", k)))
    teachings = range(len(TEACHINGS))
    tried = each_member(lambda k: [members[k].teacher(t) for t in teachings], MEMBERS[:FINAL])
    unseen = [task.pooled([teachers[t].scores(table) for teachers in tried]) for t in teachings]
    best = setting_by_member(task, [task.objective.smooth_errors(scores) for scores in unseen])
    chosen = [teachers[t] for teachers, t in zip(tried, best[:FINAL], strict=True)]
    chosen.append(members[FINAL].teacher(best[FINAL]))
    imitations = each_member(lambda k: members[k].imitation(chosen[k]))
    squared = task.objective.row_shares @ np.square(unseen[best[FINAL]] - table.wanted).mean(1)
    room = _measured_room(task, bank, imitations[FINAL], ROUNDING_SHARE * squared)
    students = each_member(lambda k: imitations[k].within(room))
    if not all(len(student.features) for student in students):
        return []
    counts = [len(students[FINAL].features)]
    while counts[-1] * SMALLER >= LEAST_FEATURES:
        counts.append(round(counts[-1] * SMALLER))
    return [_sized(task, bank, students, count, ROUNDING_SHARE * squared) for count in counts]


def _measured_room(task: Task, bank: Bank, imitation: Imitation, allowed: float) -> NDArray:
    """The room, in quick prices, within which the chosen features make a core that really fits.

    Quick prices know nothing of how words are packed into blocks, or of the user's own rules.
    """
    room = max(bank.rooms, key=lambda room: imitation.within(room).explained).copy()
    chip, most_cycles = task.budget.chip, task.budget.most.cycles
    for _ in range(FITTINGS):
        student = imitation.within(room)
        if not (count := len(student.features)):
            break
        candidate, _ = _sized(task, bank, [student] * len(MEMBERS), count, allowed)
        cost = task.budget.cost(task.whole_model(candidate).graph, lanes=1)
        used = bank.table.prices.take(student.features).total()
        excess = cost.rams - most_bits(task) // chip.ram_bits if chip.ice40 else 0
        if cost.cycles > most_cycles:
            room[CYCLES] = used[CYCLES] * max(SHRUNK * most_cycles / cost.cycles, 0.5)
        elif excess > 1:  # The memory has probably outgrown its depth.
            room[[WORDS, BITS]] = SHRUNK * used[WORDS], used[BITS] - chip.ram_bits / 2
        elif excess > 0:
            room[BITS] = used[BITS] - chip.ram_bits
        else:
            break
        room = room.clip(1)
    return room


def _sized(
    task: Task, bank: Bank, students: Sequence[Student], count: int, allowed: float
) -> tuple[Candidate, NDArray]:
    """The candidate of each member's first `count` features, and the last member's scores.

    The weights are integers, whose rounding may add an `allowed` variance to a score.
    """
    final = students[FINAL]
    bits = task.options.weight_bits or fewest_bits(
        WEIGHT_BITS, lambda bits: final.fitted(count, bits)[2] <= allowed
    )
    sums, scores = zip(
        *(_integers(task, bank, student, count, bits) for student in students), strict=True
    )
    entries = [bank.entries[k] for k in final.features[:count]]
    head, front = written(bank, entries, sums[FINAL], task.output)
    kind = f"{count} kernel features" + (" with rules" if final.trust else "")
    candidate = task.candidate(kind, task.theory, scores, head, finished=False)
    return replace(candidate, front=front, credit=task.augmentation_credit), scores[FINAL]


def _integers(
    task: Task, bank: Bank, student: Student, count: int, bits: int
) -> tuple[Sums, NDArray]:
    """The sums that the chip would compute, and the scores that they stand for on each row."""
    objective, known = task.objective, bank.known
    linear, weight_step, _ = student.fitted(count, bits)
    weights = np.round(linear.weights / weight_step).astype(np.int64)
    worth, factor, shift, half = weight_step / SPREAD, 1, 0, 0.0
    if isinstance(objective, Regression):
        # The sum becomes the output's code, times a power of two.
        shift = max(math.ceil(math.log2(LEAST_FACTOR / (worth * objective.unit))), 0)
        factor = round(worth * objective.unit * 2**shift)
        worth, half = 1 / (objective.unit * 2**shift), 2**shift / 2
    centres = MIDDLE + SPREAD * student.centres[:count]
    biases = np.round(student.means / worth - factor * (centres @ weights) + half)
    trusts = np.round(linear.trust * known.contrast / worth)
    codes = bank.table.codes[: len(task.rows), linear.features].astype(float)
    totals = factor * (codes @ weights) + known.codes @ trusts + biases
    scores = np.floor(totals / 2**shift) * 2**shift * worth
    return Sums(weights, factor, trusts, biases, shift), scores


def _finished(task: Task, sizes: Sequence[Candidate], rival: float) -> list[Candidate]:
    """Prices the sizes that are near the best that fits, and that beat all smaller ones.

    With scarce rows, a smaller size wins mostly by luck, so the largest that fits is the last.
    """
    candidates, best, chip = list[Candidate](), rival, task.budget.chip
    rules_error = task.errors(
        task.objective.rule_scores(task.theory, task.rows), protected=False
    ).sum()
    theory = task.protection.added(task.theory, True)
    for k, candidate in enumerate(sizes):
        is_near = candidate.error <= best + task.objective.slack(best, NEAR)
        beats_smaller = all(candidate.error < smaller.error for smaller in sizes[k + 1 :])
        if task.scarce_rows or (is_near and beats_smaller):
            priced = task.priced(replace(candidate, theory=theory, rules_error=float(rules_error)))
            assert priced.cost
            # Larger blocks than an iCE40's are seldom full, so their number says little.
            exceeds_rams = chip.ice40 and priced.cost.rams * chip.ram_bits > most_bits(task)
            if not task.fits(priced) or not exceeds_rams or k == len(sizes) - 1:
                candidate = priced
            if task.fits(candidate):
                best = min(best, candidate.error)
        candidates.append(candidate)
        if task.scarce_rows and task.fits(candidate):
            break
    return candidates
