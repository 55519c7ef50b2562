"""Finds the best rules: as written, with their thresholds moved, or repaired."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.circuit import movable
from lnn_hw.learn.genes import Prior
from lnn_hw.learn.options import Options
from lnn_hw.learn.problem import FEW_ROWS, FINAL, MEMBERS, Problem
from lnn_hw.learn.repair import VOTERS, VOTING_HEAT, Search, searchable
from lnn_hw.learn.tune import soften, tune
from lnn_hw.nn.signals import decide
from lnn_hw.rules.theory import Theory

# Each kind of repair: the cost of a wrong row in nats, the number of rows beyond which more add no
# evidence, and the cost of edits.
REPAIRS = {
    "repaired cautiously": (0.8, 900, Prior(drop=3.0, flip=4.0, relax=4.0, literal=-0.5)),
    "repaired": (4.0, 1200, Prior()),
}
SMALL_GAIN, LARGE_GAIN = 0.004, 0.01
# A gain on validation rows counts once it is this many standard errors above a small one.
# It takes more to give up written rules once they have explained `PROOF` nats of the labels.
DOUBT, LOYALTY, PROOF = 0.5, 1.3, 1.2
# Where one row is more than one part in `MANY` of the score, luck has long tails.
MANY = 100


@dataclass(frozen=True)
class Rules:
    """A theory for each member. `unseen` has each row's decision by the member that lacked it."""

    title: str
    theories: tuple[Theory, ...]
    unseen: NDArray[np.int64]
    seen: NDArray[np.int64]

    @classmethod
    def of(cls, problem: Problem, title: str, theories: Sequence[Theory]) -> "Rules":
        unseen = np.zeros(problem.labels.shape, np.int64)
        seen = decide(theories[FINAL], problem.rows)
        for fold, theory in enumerate(theories[:FINAL]):
            own = np.flatnonzero(problem.folds == fold)
            same = theory == theories[FINAL]
            unseen[own] = seen[own] if same else decide(theory, problem.rows.take(own))
        return cls(title, tuple(theories), unseen, seen)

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


def useless(problem: Problem, rules: Rules) -> bool:
    chance = float(np.mean([1 / size for size in problem.sizes]))
    return problem.score(rules.seen) < chance + 0.3 * (1 - chance)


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


def find_rules(
    problem: Problem, options: Options, rng: np.random.Generator, tried: dict[str, float]
) -> list[Rules]:
    """The best rules with the written structure and, if they are better, repaired ones.

    `tried` gets each candidate's validation score.
    """

    def candidate(title: str, theories: Sequence[Theory]) -> Rules:
        rules = Rules.of(problem, title, theories)
        tried[title] = problem.score(rules.unseen)
        return rules

    def tuned(rules: Rules) -> Rules:
        """The same rules after gradient training, if soft concepts do better than crisp ones."""
        soft = [soften(theory, written) for theory in rules.theories]
        if not movable(rules.theory) or options.truth_bits == 1 or perfect(rules):
            return rules
        fuzzy = candidate(f"{rules.title}, soft", tune(problem, soft, rng))
        return fuzzy if clearly_better(problem, fuzzy.unseen, rules.unseen) else rules

    def perfect(rules: Rules) -> bool:
        return min(problem.score(rules.unseen), problem.score(rules.seen)) >= 1 - SMALL_GAIN

    written = problem.theory
    best = as_written = candidate("as written", [written] * len(MEMBERS))
    if not searchable(written) or (problem.one_sided and written.rules):
        return [best]
    search = Search.of(problem, written, rng)
    starts = [search.thresholds(member) for member in MEMBERS]
    if movable(written):
        moved = tuned(candidate("thresholds moved", [search.theory(found) for found in starts]))
        # Moving a threshold is what `+-` asks for, so it needs no proof that it helps.
        if not clearly_better(problem, as_written.unseen, moved.unseen, 1.0):
            best = moved
    if not options.repair:
        return [best]

    kept, winner, edits = best, None, starts[FINAL].edits
    for title, (nats, enough, prior) in REPAIRS.items():
        if perfect(best):
            break
        nats *= min(1, enough / len(search.chosen))
        search = search.under(prior)
        ends = [search.repair(m, nats, starts[m], 4 if m == FINAL else 2) for m in MEMBERS]
        found = [search.best(member, chains)[0] for member, chains in enumerate(ends)]
        repaired = candidate(title, [search.theory(each) for each in found])
        if _repair_wins(problem, repaired, best, found[FINAL].edits - edits):
            best, winner, edits = repaired, (search, nats, ends[FINAL]), found[FINAL].edits
    if winner is None:
        return [kept]
    best = tuned(best)
    search, nats, chains = winner
    if options.vote and problem.sizes == [2] and problem.count < FEW_ROWS and not perfect(best):
        guesses = search.repair(FINAL, nats, starts[FINAL], VOTERS, VOTING_HEAT)
        if vote := search.vote(
            search.best(FINAL, chains) + search.best(FINAL, guesses, VOTERS - 1)
        ):
            theories = (*best.theories[:FINAL], vote)
            best = replace(best, title="vote", theories=theories, seen=decide(vote, problem.rows))
            tried["vote"] = problem.score(best.unseen)
    return [kept, best]


def _repair_wins(problem: Problem, new: Rules, old: Rules, edits: float) -> bool:
    """Validation decides where it can. Where it is in doubt, the rows must pay for the `edits`."""
    if beats(problem, new.unseen, old):
        return True
    fitted, error = problem.gain(new.seen, old.seen)
    marked = fitted > max(error, 5 * SMALL_GAIN)
    if marked and useless(problem, old):
        return True
    if clearly_better(problem, old.unseen, new.unseen, LOYALTY if _scarce(problem) else 0):
        return False
    if marked and not _scarce(problem) and clearly_better(problem, new.unseen, old.unseen, 0):
        return True
    explained = problem.surprise(old.seen) - problem.surprise(new.seen)
    flawless = problem.score(new.seen) > 1 - SMALL_GAIN and not old.written
    return (marked or not old.written) and explained > edits * (0.5 if flawless else 1)
