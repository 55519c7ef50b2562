"""Decides between labels without forming every score, or every maximum of two scores.

A model finds its highest score in a knockout tournament. Only the differences between scores
matter there, so one score can be taken from all the others, which then needs no adders of its own.
And a maximum need not be formed just to be compared, since `max(a, b) >= c` where `a >= c` or
`b >= c`. Where the scores are rules that exclude each other, nothing has to be compared at all.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder, Graph, rewrite
from lnn_hw.graph.ops import Range
from lnn_hw.hdl.digits import signed_digits
from lnn_hw.hdl.parallel.choices import DesignChoices
from lnn_hw.hdl.parallel.exclusion import are_exclusive, is_maximum

# Up to this many scores that vary, comparing all pairs takes no more cells than a tournament.
ALL_PAIRS = 3
# The differences of wider scores might not fit in a value.
MOST_BITS = 48
# So many of the cheapest scores to take from the others are offered as choices.
REFERENCES = 3


@dataclass(frozen=True)
class TournamentPlan:
    """How to build the tournament whose last match is the comparison at `final`.

    `reference` is the score that is taken from all, if any. The `dissolved` maxima are not formed.
    """

    final: int
    reference: int | None
    dissolved: frozenset[int]


def restructured(graph: Graph, choices: DesignChoices) -> Graph:
    """Returns a graph with the same outputs, in which each tournament is rebuilt.

    The graph should not be optimised yet, since that hides some matches.
    """
    plans = tuple(tournament.plan(choices) for tournament in _tournaments(graph))
    return _rebuilt(graph, plans) if plans else graph


def occurs_in(graph: Graph) -> bool:
    """Whether a graph finds the highest of three or more numbers."""
    return any(not tournament.exclusive for tournament in _tournaments(graph))


class _Tournament:
    """A knockout tournament in a graph, which finds the highest of some `scores`.

    The `matches` are its comparisons and the `maxima` their winners, each with its two entrants.
    """

    def __init__(self, graph: Graph, users: list[list[int]], final: int) -> None:
        self.nodes, self.final = graph.nodes, final
        self.matches: dict[int, tuple[int, ...]] = {}
        self.maxima: dict[int, tuple[int, ...]] = {}
        self.scores: list[int] = []
        waiting = [(final, -2)]
        for match, winner in waiting:
            gap = self.nodes[match].args[0]
            self.matches[match] = self.nodes[gap].args
            for place in self.nodes[gap].args:
                node = self.nodes[place]
                private = set(users[place]) <= {gap, winner}
                if private and is_maximum(self.nodes, place) and _is_match(graph, node.args[0]):
                    self.maxima[place] = node.args[1:]
                    waiting.append((node.args[0], place))
                else:
                    self.scores.append(place)
        self.exclusive = are_exclusive(self.nodes, self.scores)

    def plan(self, choices: DesignChoices) -> TournamentPlan:
        if self.exclusive:
            return TournamentPlan(self.final, None, frozenset())
        # A reference has to exist by the first match.
        early = (x for x in self.scores if x < min(self.matches) and self.nodes[x].range.width)
        references = sorted([None, *early], key=self._added_bits)
        reference = choices.pick(("reference", self.final), references[:REFERENCES])
        constants = {score for score in self.scores if self.is_constant(score, reference)}
        few = len(self.scores) - len(constants) <= ALL_PAIRS
        dissolved, waiting = set(), list(self.matches[self.final])
        for place in waiting:
            if place in self.maxima:
                usual = few or not constants.isdisjoint(self.maxima[place])
                if choices.pick(("dissolve", place), (usual, not usual)):
                    dissolved.add(place)
                    waiting += self.maxima[place]
        return TournamentPlan(self.final, reference, frozenset(dissolved))

    def numbers(self, place: int, match: int) -> list[tuple[int, int]] | None:
        """Each score of a match in order, with the constant that a node gives if it wins.

        It is None for a node that does anything else.
        """
        node, numbers = self.nodes[place], []
        if not isinstance(node.op, ops.Select) or node.args[0] != match:
            return None
        for entrant, number in zip(self.matches[match], node.args[1:], strict=True):
            if entrant in self.maxima:
                if not (inner := self.numbers(number, self.nodes[entrant].args[0])):
                    return None
                numbers += inner
            elif self.nodes[number].range.width:
                return None
            else:
                numbers.append((entrant, self.nodes[number].range.lo))
        return numbers

    def is_constant(self, score: int, reference: int | None) -> bool:
        return not self.terms(score, reference)[0]

    def terms(self, score: int, reference: int | None) -> tuple[dict[int, int], int]:
        """The weights and the bias of a score less the reference."""
        weights, bias = Counter[int](), 0
        for place, sign in [(score, 1)] if reference is None else [(score, 1), (reference, -1)]:
            node = self.nodes[place]
            if not node.range.width:
                bias += sign * node.range.lo
            elif isinstance(node.op, ops.Dot):
                bias += sign * node.op.bias
                for arg, weight in zip(node.args, node.op.weights, strict=True):
                    weights[arg] += sign * weight
            else:
                weights[place] += sign
        return {arg: weight for arg, weight in weights.items() if weight}, bias

    def _added_bits(self, reference: int | None) -> int:
        """The bits that all the scores add up, with one more operand for each to be compared."""
        total = 0
        for score in self.scores:
            weights, _ = self.terms(score, reference)
            rows = [self.nodes[x].range.width for x, w in weights.items() for _ in signed_digits(w)]
            total += sum(rows) + max(rows, default=0)
        return total


def _is_match(graph: Graph, place: int) -> bool:
    node = graph.nodes[place]
    if node.op != ops.Compare(0):
        return False
    gap = graph.nodes[node.args[0]]
    return gap.op == ops.Dot((1, -1)) and gap.range.signed_width <= MOST_BITS


@lru_cache(maxsize=4)
def _tournaments(graph: Graph) -> list[_Tournament]:
    """Finds a graph's tournaments of three scores or more."""
    tournaments, taken = [], set[int]()
    matches = [place for place in range(len(graph.nodes)) if _is_match(graph, place)]
    live = graph.cone(graph.roots()) if matches else set()
    matches = [place for place in matches if place in live]
    users = [[r for r in readers if r < 0 or r in live] for readers in graph.users()]
    for place in reversed(matches):
        # A tournament whose highest score is read has to form it anyway.
        if place in taken or any(r >= 0 and is_maximum(graph.nodes, r) for r in users[place]):
            continue
        tournament = _Tournament(graph, users, place)
        widest = max(graph.nodes[score].range.signed_width for score in tournament.scores)
        if tournament.maxima and widest <= MOST_BITS and taken.isdisjoint(tournament.matches):
            tournaments.append(tournament)
            taken.update(tournament.matches)
    return tournaments


@lru_cache(maxsize=4)
def _rebuilt(graph: Graph, plans: tuple[TournamentPlan, ...]) -> Graph:
    g, moved, writers = Builder(graph.inputs), list[int](), dict[int, _TournamentWriter]()
    for tournament, plan in zip(_tournaments(graph), plans, strict=True):
        writers |= dict.fromkeys(tournament.matches, _TournamentWriter(g, moved, tournament, plan))
    coders = {
        tournament.final: tournament for tournament in _tournaments(graph) if tournament.exclusive
    }

    def write(place: int, args: list[int]) -> int:
        node = graph.nodes[place]
        coder = coders.get(node.args[0]) if node.args else None
        if place in writers:
            moved.append(writers[place].at_least(*writers[place].tournament.matches[place]))
        elif coder and (numbers := coder.numbers(place, coder.final)):
            # The first score also wins where none holds.
            (_, first), *others = numbers
            code = ops.Dot(tuple(number - first for _, number in others), first)
            moved.append(g.add(code, *(moved[score] for score, _ in others), within=node.range))
        else:
            moved.append(g.add(node.op, *args, within=node.range))
        return moved[-1]

    return rewrite(graph, g, write)


class _TournamentWriter:
    """A writer of one tournament's matches into a new graph.

    Its methods take places in the old graph, and return places in the new one. `moved` holds the
    new place of each node so far.
    """

    def __init__(
        self, g: Builder, moved: list[int], tournament: _Tournament, plan: TournamentPlan
    ) -> None:
        self.g, self.moved, self.tournament, self.plan = g, moved, tournament, plan
        self.value, self.gap = cache(self._value), cache(self._gap)
        finalists = (x for side in tournament.matches[plan.final] for x in self._finalists(side))
        varying = [x for x in finalists if not tournament.is_constant(x, plan.reference)]
        # A carry chain needs one operand inverted, and an adder gives its sum in one polarity. So
        # the finalists form two teams, of which the first is only added and the second subtracted.
        self.teams = {place: number % 2 for number, place in enumerate(dict.fromkeys(varying))}

    def at_least(self, a: int, b: int) -> int:
        g, maxima = self.g, self.tournament.maxima
        if a in self.plan.dissolved:
            misses = (self._not(self.at_least(entrant, b)) for entrant in maxima[a])
            return self._not(g.add(ops.TNorm(1), *misses))
        if b in self.plan.dissolved:
            return g.add(ops.TNorm(1), *(self.at_least(a, entrant) for entrant in maxima[b]))
        if (self.teams.get(a), self.teams.get(b)) == (1, 0):
            return self._not(g.add(ops.Compare(1), self.gap(b, a)))
        return g.add(ops.Compare(0), self.gap(a, b))

    def _finalists(self, place: int) -> Iterator[int]:
        if place in self.plan.dissolved:
            for entrant in self.tournament.maxima[place]:
                yield from self._finalists(entrant)
        else:
            yield place

    def _not(self, bit: int) -> int:
        return self.g.dot([(bit, -1)], 1)

    def _value(self, place: int) -> int:
        """An entrant less the reference."""
        g, tournament, reference = self.g, self.tournament, self.plan.reference
        if place in tournament.maxima:
            a, b = map(self.value, tournament.maxima[place])
            bounds = ops.Extreme(largest=True).range(g.range(a), g.range(b))
            keeps = self.moved[tournament.nodes[place].args[0]]
            return g.add(ops.Select(), keeps, a, b, within=bounds)
        if reference is None:
            return self.moved[place]
        weights, bias = tournament.terms(place, reference)
        return g.dot([(self.moved[arg], weight) for arg, weight in weights.items()], bias)

    def _gap(self, a: int, b: int) -> int:
        """`a - b`. Two of one team are compared by their gaps to a member of the other."""
        g, nodes = self.g, self.tournament.nodes
        ends = self.value(a), self.value(b)
        bounds: Range = ops.Dot((1, -1)).range(nodes[a].range, nodes[b].range)
        bounds &= ops.Dot((1, -1)).range(*map(g.range, ends))
        if a != b and a in self.teams and self.teams[a] == self.teams.get(b):
            rival = next(x for x, team in self.teams.items() if team != self.teams[a])
            if self.teams[a]:
                ends = self.gap(rival, b), self.gap(rival, a)
            else:
                ends = self.gap(a, rival), self.gap(b, rival)
        return g.add(ops.Dot((1, -1)), *ends, within=bounds)
