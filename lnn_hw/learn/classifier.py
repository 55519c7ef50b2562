"""From a theory and labelled rows to a better theory and an integer classifier."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.candidates import SMALL_GAIN, Rules, beats, clearly_better, likely_better, useless
from lnn_hw.learn.compress import Compressed, compress
from lnn_hw.learn.descent import one_thread
from lnn_hw.learn.evidence import lean, slope_nats
from lnn_hw.learn.knowledge import find_rules
from lnn_hw.learn.networks import Trained, course_of, train_dense
from lnn_hw.learn.options import Options
from lnn_hw.learn.problem import FINAL, MEMBERS, Problem, interlocked, pose
from lnn_hw.learn.sampling import affordable
from lnn_hw.learn.scores import winners
from lnn_hw.learn.truths import cheapen, with_bits
from lnn_hw.learn.wiring import Wiring, kbann, layered
from lnn_hw.model.knowledge import compile_rules
from lnn_hw.model.network import Model
from lnn_hw.nn.columns import Columns
from lnn_hw.nn.hybrid import Hybrid
from lnn_hw.nn.knowledge import Knowledge
from lnn_hw.nn.lower import with_dense
from lnn_hw.nn.signals import BLOCK
from lnn_hw.progress import step
from lnn_hw.rules.structure import labelled
from lnn_hw.rules.theory import Gate, Theory, verdict

MAX_KBANN_GATES = 200


@dataclass(frozen=True)
class Learned:
    """`floats` is the network before it lost any bits.

    `tried` holds the validation score of each candidate, and `chosen` names the one that was kept.
    """

    theory: Theory
    model: Model
    floats: Hybrid | Knowledge
    chosen: str
    tried: dict[str, float]
    validation_score: float
    rules_score: float

    def float_decisions(self, rows: Rows) -> NDArray[np.int64]:
        outputs = labelled(self.theory)
        wanted: slice | list[int] = slice(None)
        if isinstance(self.floats, Knowledge):
            wanted = [self.floats.names.index(verdict(o, y)) for o in outputs for y in o.labels]
        blocks = np.array_split(np.arange(len(rows)), 1 + len(rows) // (4 * BLOCK))
        inputs = (x for own in blocks for x in self.floats.read(rows.take(own)).split(BLOCK // 8))
        with one_thread(), torch.no_grad():
            scores = torch.cat([self.floats(x)[:, wanted].clone() for x in inputs])
        forced = interlocked(self.theory, rows)
        return np.where(forced < 0, winners(scores.numpy(), [o.top + 1 for o in outputs]), forced)


class _Design(NamedTuple):
    title: str
    rules: Rules
    wire: Callable[[Columns], Wiring]


def learn(
    theory: Theory,
    rows: Rows,
    options: Options | None = None,
    seed: int = 0,
    unlabelled: Rows | None = None,
) -> Learned:
    """Every choice is made on blocks of consecutive rows that the candidates have not seen."""
    options, rng = options or Options(), np.random.default_rng(seed)
    if options.truth_bits:
        theory = with_bits(theory, options.truth_bits)
    others = affordable(theory, unlabelled, rng) if unlabelled else None
    problem, tried = pose(theory, affordable(theory, rows, rng), rng, others), dict[str, float]()
    with one_thread():
        with step("Fitting the rules"):
            repair = options.repair and options.network in ("auto", "rules", "hybrid")
            exact = find_rules(problem, replace(options, repair=repair), rng, tried)
            found = [_with_final_bits(problem, rules, options) for rules in exact]
        with step("Training the dense side"):
            trained = _best_network(problem, found, options, rng, tried)
        if trained is None:
            rules, floats = found[-1], Knowledge(exact[-1].theory)
            model, score = compile_rules(rules.theory), problem.score(rules.unseen)
            return Learned(rules.theory, model, floats, rules.title, tried, score, score)
        with step("Cutting bits and weights"):
            small = compress(trained, options, options.tolerance, rng)
    model, hybrid = _final(trained, small)
    rules = next(rules for rules in found if rules.theory == hybrid.columns.theory)
    score = problem.score(rules.unseen)
    return Learned(rules.theory, model, hybrid, trained.title, tried, small.score, score)


def _with_final_bits(problem: Problem, rules: Rules, options: Options) -> Rules:
    if not options.truth_bits:
        return cheapen(problem, rules, options.tolerance / 2)
    theories = [with_bits(theory, options.truth_bits) for theory in rules.theories]
    return Rules.of(problem, rules.title, theories, rules.edits)


def _best_network(
    problem: Problem,
    found: list[Rules],
    options: Options,
    rng: np.random.Generator,
    tried: dict[str, float],
) -> Trained | None:
    """The best dense side, or None if the rules are left to decide alone."""
    best, optional = found[-1], options.network == "auto" and options.hidden is None
    if options.network == "rules" or (optional and problem.one_sided):
        return None
    slope = slope_nats(problem)

    def wins(unseen: NDArray) -> bool:
        against = lean(problem, best, slope)
        likely = likely_better(problem, unseen, best.unseen, against, best.written)
        return likely or beats(problem, unseen, best)

    if optional and problem.score(best.unseen) >= 1 - 2 * SMALL_GAIN and not wins(best.unseen):
        return None
    winner, against = None, 0.0
    for design in _designs(problem, found, options):
        course = course_of(problem, design.rules.theories, best.theories)
        trained = train_dense(design.title, course, design.wire, options.prune, rng)
        tried[design.title] = problem.score(trained.unseen)
        if winner is None or (
            clearly_better(problem, trained.unseen, winner.unseen)
            or likely_better(problem, trained.unseen, winner.unseen, against)
        ):
            # A hybrid is held back by its rules, so what speaks against them speaks against it.
            winner = trained
            against = lean(problem, design.rules, slope) * design.title.startswith("hybrid")
    return winner if winner and (not optional or wins(winner.unseen)) else None


def _designs(problem: Problem, found: list[Rules], options: Options) -> Iterator[_Design]:
    """The nearer to what the user wrote, the earlier. A later design must be the better one."""
    kind, best, written = options.network, found[-1], found[0]
    optional = kind == "auto" and options.hidden is None
    has_rules = any(rule.condition and not rule.always for rule in problem.theory.rules)
    gates = sum(isinstance(signal, Gate) for signal in problem.theory.signals.values())
    hybrid, plain = (partial(layered, hidden=options.hidden, rules=r) for r in (True, False))

    def corrects(rules: Rules) -> bool:
        """A hybrid learns nothing on rules that fit every row, and no fold has a vote to try."""
        idle = problem.score(rules.seen) > 0.999 or rules.title == "vote"
        return kind in ("auto", "hybrid") and not (optional and idle)

    if corrects(written) and (written is best or not useless(problem, written.seen)):
        yield _Design(f"hybrid on rules {written.title}", written, hybrid)
    if kind == "kbann" or (optional and has_rules and 0 < gates <= MAX_KBANN_GATES):
        yield _Design("kbann", written, kbann)
    if corrects(best) and written is not best:
        yield _Design(f"hybrid on rules {best.title}", best, hybrid)
    if kind in ("auto", "plain"):
        yield _Design("plain", replace(best, theories=(best.theory,) * len(MEMBERS)), plain)


def _final(trained: Trained, small: Compressed) -> tuple[Model, Hybrid]:
    """The member that saw all rows, in integers and in floats."""
    course = trained.course
    columns = course.columns[FINAL]
    width = len(columns.items)
    final = small.network.member(FINAL, width)
    model = with_dense(columns, columns.units, final, small.shifts[FINAL, :width].tolist())
    return model, Hybrid(Knowledge(columns.theory), columns, trained.dense.member(FINAL, width))
