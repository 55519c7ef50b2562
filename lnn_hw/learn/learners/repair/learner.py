"""The candidates that the search gives: a cautious repair, a bold one, and a vote of repairs."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from lnn_hw.learn.drafts import with_bits
from lnn_hw.learn.evidence import chance, rule_nats
from lnn_hw.learn.learners.repair.search import MovedThresholds, RepairSearch, searchable
from lnn_hw.learn.learners.repair.search_state import EditPrior
from lnn_hw.learn.learners.repair.voting import CHAINS, Panel
from lnn_hw.learn.select import standard_error
from lnn_hw.learn.split import FINAL, FOLDS, MEMBERS
from lnn_hw.learn.task import REPAIRED, Candidate, Task

CAUTIOUS = "repaired cautiously"
# Each kind of repair: the cost of a wrong row in nats, the number of rows beyond which more add no
# evidence, and the cost of edits.
REPAIRS = {
    CAUTIOUS: (0.8, 900, EditPrior(drop=3.0, flip=4.0, relax=4.0, literal=-0.5)),
    "repaired": (4.0, 1200, EditPrior()),
}
# A repair replaces the user's rules only if its description length is shorter by so many nats.
USER_RULE_MARGIN_NATS = 2.0


def repair(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """A cautious and a bold repair of the rules. On few rows, the bold one may be a vote."""
    if not (task.options.repair and searchable(task.theory)):
        return []
    searches = RepairSearch.by_member(task, task.rng("search"))
    moved = [c.outcomes for c in earlier if isinstance(c, MovedThresholds)]
    starts = moved[0] if moved else [searches[member].thresholds(member) for member in MEMBERS]
    candidates = []
    for kind, (nats, enough, prior) in REPAIRS.items():
        # Many rows can tell a good repair from a lucky one, so caution only serves to stay near the
        # written rules. It then needs only the search that starts from them.
        stays_near = kind == CAUTIOUS and not task.few_rows
        if stays_near and not task.theory.beliefs(task.output) and task.network == "auto":
            continue
        fold_chains, final_chains = (1, 1) if stays_near else (2, 4)
        nats *= min(1, enough / len(searches[FINAL].chosen))
        rng, members = task.rng(kind), []
        for member in range(FOLDS):
            search = searches[member].under(prior, rng)
            chains = search.repair(member, nats, starts[member], fold_chains)
            (outcome,) = search.best(member, chains)
            members.append(search.theory(outcome))
        search = searches[FINAL].under(prior, rng)
        # Many bold repairs fit a few rows equally well, so more searches run and are compared.
        few = task.few_rows and nats > 1
        chains = search.repair(FINAL, nats, starts[FINAL], CHAINS if few else final_chains)
        (likeliest,) = search.best(FINAL, chains)
        last = search.theory(likeliest)
        length = rule_nats(task, last) + likeliest.edits
        if few:
            panel = Panel.of(search, chains)
            vote = panel.vote() if task.options.vote and len(task.output.labels) == 2 else None
            kind, last = ("vote", vote) if vote else (kind, panel.most_typical())
        members, bits = [*members, last], task.options.truth_bits
        candidate = task.rules(
            kind, [with_bits(theory, bits) if bits else theory for theory in members]
        )
        candidates.append(replace(candidate, nats=length))
    judged = attrgetter("nats" if task.few_rows else "error")
    best = min(candidates, key=judged)
    trust = REPAIRED if _pays(task, best, min(earlier, key=judged)) else 0
    return [replace(c, trust=trust) if c is best else c for c in candidates]


def _pays(task: Task, repaired: Candidate, rules: Candidate) -> bool:
    """Whether a repair is to be trusted, though validation may be too coarse to see its gain."""
    if not rules.trust:
        return task.few_rows and repaired.nats < rules.nats
    if rules.fit > chance(task):  # Rules that tell nothing give way to any that fit.
        return repaired.fit < chance(task) / 2
    if task.few_rows:
        return repaired.nats < rules.nats - USER_RULE_MARGIN_NATS
    doubt = standard_error(task, repaired, rules)
    return repaired.error < rules.error and repaired.fit < rules.fit - doubt
