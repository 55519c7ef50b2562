"""Finds the best rules: as written, with their thresholds moved, or repaired."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lnn_hw.learn.candidates import SMALL_GAIN, Rules, clearly_better, repair_wins
from lnn_hw.learn.options import Options
from lnn_hw.learn.problem import FEW_ROWS, FINAL, MEMBERS, Problem
from lnn_hw.learn.search.decode import Found
from lnn_hw.learn.search.genes import Prior
from lnn_hw.learn.search.panel import CHAINS, Panel
from lnn_hw.learn.search.repair import Search, searchable
from lnn_hw.learn.tune import soften, tune
from lnn_hw.rules.structure import movable
from lnn_hw.rules.theory import Theory

# Each kind of repair: the cost of a wrong row in nats, the number of rows beyond which more add no
# evidence, and the cost of edits.
REPAIRS = {
    "repaired cautiously": (0.8, 900, Prior(drop=3.0, flip=4.0, relax=4.0, literal=-0.5)),
    "repaired": (4.0, 1200, Prior()),
}


def find_rules(
    problem: Problem, options: Options, rng: np.random.Generator, tried: dict[str, float]
) -> list[Rules]:
    """The best rules with the written structure and, if they are better, repaired ones.

    `tried` gets each candidate's validation score.
    """

    def candidate(title: str, theories: Sequence[Theory], edits: float) -> Rules:
        rules = Rules.of(problem, title, theories, edits)
        tried[title] = problem.score(rules.unseen)
        return rules

    def searched(title: str, found: list[Found]) -> Rules:
        return candidate(title, [search.theory(each) for each in found], found[FINAL].edits)

    def tuned(rules: Rules) -> Rules:
        """The same rules after gradient training, if soft concepts do better than crisp ones."""
        soft = [soften(theory, written) for theory in rules.theories]
        if not movable(rules.theory) or options.truth_bits == 1 or perfect(rules):
            return rules
        fuzzy = candidate(f"{rules.title}, soft", tune(problem, soft, rng), rules.edits)
        return fuzzy if clearly_better(problem, fuzzy.unseen, rules.unseen) else rules

    def perfect(rules: Rules) -> bool:
        return min(problem.score(rules.unseen), problem.score(rules.seen)) >= 1 - SMALL_GAIN

    written = problem.theory
    best = as_written = candidate("as written", [written] * len(MEMBERS), 0)
    if not searchable(written) or (problem.one_sided and written.rules):
        return [best]
    search = Search.of(problem, written, rng)
    starts = [search.thresholds(member) for member in MEMBERS]
    if movable(written):
        moved = tuned(searched("thresholds moved", starts))
        # Moving a threshold is what `+-` asks for, so it needs no proof that it helps.
        if not clearly_better(problem, as_written.unseen, moved.unseen, 1.0):
            best = moved
    if not options.repair:
        return [best]

    kept, winner = best, None
    for title, (nats, enough, prior) in REPAIRS.items():
        if perfect(best):
            break
        nats *= min(1, enough / len(search.chosen))
        search = search.under(prior)
        ends = [search.repair(m, nats, starts[m], 4 if m == FINAL else 2) for m in MEMBERS]
        repaired = searched(title, [search.best(m, chains)[0] for m, chains in enumerate(ends)])
        if repair_wins(problem, repaired, best):
            best, winner = repaired, (search, nats, ends[FINAL])
    if winner is None:
        return [kept]
    if problem.count >= FEW_ROWS:
        return [kept, tuned(best)]
    search, nats, chains = winner
    chains += search.repair(FINAL, nats, starts[FINAL], CHAINS - len(chains))
    panel = Panel.of(search, chains)
    best = tuned(best.ending_in(problem, search.theory(panel.repairs[panel.typical])))
    if options.vote and problem.sizes == [2] and not perfect(best) and (vote := panel.vote()):
        best = replace(best.ending_in(problem, vote), title="vote")
        tried["vote"] = problem.score(best.unseen)
    return [kept, best]
