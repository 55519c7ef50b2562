"""Sets of rules that training has tried, and when one result is taken to beat another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.problem import FEW_ROWS, FINAL, Problem
from lnn_hw.nn.signals import decide
from lnn_hw.rules.theory import Theory

SMALL_GAIN, LARGE_GAIN = 0.004, 0.01
# A gain on validation rows counts once it is this many standard errors above a small one.
# It takes more to give up written rules once they have explained `PROOF` nats of the labels.
DOUBT, LOYALTY, PROOF = 0.5, 1.3, 1.2
# Where one row is more than one part in `MANY` of the score, luck has long tails.
MANY = 100
# A nat of other evidence is worth half a standard error, and less where that is under `WIDE_ERROR`.
WIDE_ERROR = 0.06
# With that evidence, this is what it takes to give up the structure that the user wrote.
HEAD_START = 0.025


@dataclass(frozen=True)
class Rules:
    """A theory for each member. `unseen` has each row's decision by the member that lacked it.

    `edits` is the cost in nats of the last member's distance from what was written.
    """

    title: str
    theories: tuple[Theory, ...]
    unseen: NDArray[np.int64]
    seen: NDArray[np.int64]
    edits: float

    @classmethod
    def of(cls, problem: Problem, title: str, theories: Sequence[Theory], edits: float) -> "Rules":
        unseen = np.zeros(problem.labels.shape, np.int64)
        seen = decide(theories[FINAL], problem.rows)
        for fold, theory in enumerate(theories[:FINAL]):
            own = np.flatnonzero(problem.folds == fold)
            same = theory == theories[FINAL]
            unseen[own] = seen[own] if same else decide(theory, problem.rows.take(own))
        return cls(title, tuple(theories), unseen, seen, edits)

    def ending_in(self, problem: Problem, theory: Theory) -> "Rules":
        """The same rules, with another theory for the member that saw all rows."""
        theories = (*self.theories[:FINAL], theory)
        return replace(self, theories=theories, seen=decide(theory, problem.rows))

    @property
    def theory(self) -> Theory:
        return self.theories[FINAL]

    @property
    def written(self) -> bool:
        """Whether the structure is the user's."""
        return not self.title.startswith(("repaired", "vote"))


def clearly_better(problem: Problem, new: NDArray, old: NDArray, doubt: float = DOUBT) -> bool:
    gain, error = problem.gain(new, old)
    return gain > SMALL_GAIN + doubt * error


def likely_better(
    problem: Problem, new: NDArray, old: NDArray, lean: float, written: bool = False
) -> bool:
    """Where other evidence favours `new` by `lean` nats, validation must speak against it.

    That counts for little against `written` rules that leave few errors to mend.
    """
    if not lean or useless(problem, new):
        return False
    gain, error = problem.gain(new, old)
    error = max(error, row := 1 / problem.count)
    credit = lean / 2 * error * min(1, error / WIDE_ERROR)
    if written:
        return gain + min(credit, (1 - problem.score(old) + row) / 2) > HEAD_START
    return gain + credit > SMALL_GAIN


def useless(problem: Problem, decisions: NDArray) -> bool:
    chance = float(np.mean([1 / size for size in problem.sizes]))
    return problem.score(decisions) < chance + 0.3 * (1 - chance)


def beats(problem: Problem, new: NDArray, old: Rules) -> bool:
    """No one row is enough, however rare its class.

    A vote is validated by single voters, which undersells it, so it is hard to beat as well.
    """
    shown = problem.surprise(np.zeros_like(new)) - problem.surprise(old.unseen)
    loyal = (old.written and shown > PROOF) or old.title == "vote"
    doubt = DOUBT if not loyal else LOYALTY if _scarce(problem) else (DOUBT + LOYALTY) / 2
    gain = problem.gain(new, old.unseen)[0]
    # Where blocks differ widely, no gain is ever clear, yet many rows do show which is better.
    ample = not loyal and problem.count >= FEW_ROWS and gain > LARGE_GAIN
    return gain > problem.weights.max() and (
        ample or clearly_better(problem, new, old.unseen, doubt)
    )


def _scarce(problem: Problem) -> bool:
    return bool(problem.weights.max() > 1 / MANY)


def repair_wins(problem: Problem, new: Rules, old: Rules) -> bool:
    """Validation decides where it can. Where it is in doubt, the rows must pay for the edits."""
    if beats(problem, new.unseen, old):
        return True
    fitted, error = problem.gain(new.seen, old.seen)
    if fitted > 5 * SMALL_GAIN and useless(problem, old.seen):
        return True
    if clearly_better(problem, old.unseen, new.unseen, LOYALTY if _scarce(problem) else 0):
        return False
    marked = fitted > max(error, 5 * SMALL_GAIN)
    if marked and not _scarce(problem) and clearly_better(problem, new.unseen, old.unseen, 0):
        return True
    explained = problem.surprise(old.seen) - problem.surprise(new.seen)
    edits = new.edits - old.edits
    # Among many rows, a repair that fits one stray label changes little else.
    if problem.count >= MANY and explained > edits + 1:
        return True
    flawless = problem.score(new.seen) > 1 - SMALL_GAIN and not old.written
    return (marked or not old.written) and explained > edits * (0.5 if flawless else 1)
