"""The candidates with ordinary neurons. Each stays in floats until it may be the one chosen."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from lnn_hw.learn.evidence import chance, score_nats
from lnn_hw.learn.learners.dense import wiring
from lnn_hw.learn.learners.dense.compress import compress
from lnn_hw.learn.learners.dense.network import MemberNetworks, trained
from lnn_hw.learn.select import select
from lnn_hw.learn.split import FINAL, MEMBERS
from lnn_hw.learn.task import Candidate, Task
from lnn_hw.nn.columns import Columns
from lnn_hw.rules.elements import Gate
from lnn_hw.rules.theory import Theory

MAX_KBANN_GATES = 200


def best_rules(task: Task, earlier: Sequence[Candidate]) -> Candidate:
    """The best of the earlier candidates that consist of rules."""
    return select(task, [candidate for candidate in earlier if candidate.members])


def hybrid(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """Neurons that read the inputs and the signals of the best rules so far."""
    rules = best_rules(task, earlier)
    if task.options.open and task.output.labels and not rules.fit:
        return []  # The rules make no training error, so it would have nothing to correct.
    kind = f"hybrid on rules {rules.kind}" if task.output.labels else "hybrid"
    return [dense(task, kind, rules.members, partial(wiring.layered, task=task), rules.members)]


def plain(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """Neurons that read the inputs alone. For a number they correct the rules' result."""
    rules = best_rules(task, earlier).members
    theories = [rules[FINAL]] * len(MEMBERS) if task.output.labels else rules
    wire = partial(wiring.layered, task=task, rules=False)
    candidate = dense(task, "plain", theories, wire, rules, beside=rules)
    return [
        replace(candidate, nats=score_nats(task, candidate.scores))
        if task.output.labels
        else candidate
    ]


def kbann(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """A network with a neuron for each gate (Towell and Shavlik, 1994).

    In it, even rules that never fire can learn.
    """
    if not task.output.labels:
        return [] if task.options.open else plain(task, earlier)
    gates = sum(isinstance(signal, Gate) for signal in task.theory.signals.values())
    if task.options.open and not (
        task.theory.beliefs(task.output) and 0 < gates <= MAX_KBANN_GATES
    ):
        return []
    written = select(task, [candidate for candidate in earlier if candidate.as_written])
    wire = partial(wiring.kbann, task=task)
    network = dense(task, "kbann", written.members, wire, best_rules(task, earlier).members)
    # Skip the description length if the rules beat chance, since it would only measure theirs.
    return [
        replace(network, nats=score_nats(task, network.scores))
        if written.fit > chance(task)
        else network
    ]


def dense(
    task: Task,
    kind: str,
    theories: Sequence[Theory],
    wire: Callable[[Columns], wiring.InitialWeights],
    teachers: Sequence[Theory],
    beside: Sequence[Theory] | None = None,
) -> Candidate:
    """A candidate with a float network on each member's theory.

    The error of the rules alone is that of those `theories`, or of the theories `beside` them.
    """
    theories = task.as_members(theories)
    network = trained(task, theories, wire, teachers, task.rng(kind))
    # The scaled inputs are cached on a copy of the network, so they are freed with it.
    scores = replace(network).scores(len(task.rows))
    floats = task.candidate(kind, theories[FINAL], scores, finished=False)
    compressed = partial(_compressed, network, floats, beside or theories)
    return replace(floats, floats=network.final_scores, compress=compressed)


def _compressed(
    network: MemberNetworks, floats: Candidate, rules: Sequence[Theory], tolerance: float
) -> Candidate:
    """The finished candidate for a float network, once that is pruned and quantised."""
    task = network.task
    quantised = compress(replace(network), tolerance, task.rng(floats.kind, "compression"))
    candidate = task.candidate(
        floats.kind, floats.theory, quantised.scores(len(task.rows)), quantised.head()
    )
    if candidate.error < floats.error:
        # Cutting bits kept only the steps that validated well, so a gain there is luck.
        candidate = replace(
            candidate, scores=floats.scores, results=floats.results, errors=floats.errors
        )
    rule_scores = task.pooled(task.rule_scores(rules, task.rows))
    return replace(
        candidate,
        floats=network.final_scores,
        float_error=floats.error,
        rules_error=task.errors(rule_scores).sum(),
    )
