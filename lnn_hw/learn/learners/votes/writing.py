"""Writes votes of truth tables as rules."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import combinations, product

from lnn_hw.learn.drafts import ALL, Term
from lnn_hw.learn.learners.votes.model import CutThreshold, Dichotomy, Poll, TruthTable
from lnn_hw.learn.readings import Cuts, FeatureReadings
from lnn_hw.rules.elements import Points, Rule
from lnn_hw.rules.theory import Theory

# Some of a table's inputs, each by its number and with the value that it must have.
Cube = frozenset[tuple[int, bool]]
ANY = 1


class VoteWriter:
    """Adds the lines of one model to the theory that it reads."""

    def __init__(self, readings: FeatureReadings, cuts: Cuts) -> None:
        self.readings, self.cuts, self.draft = readings, cuts, readings.draft()
        self.base, self.output = readings.base, readings.base.outputs[0]

    def labels(self, polls: Sequence[Poll], tree: Sequence[Dichotomy]) -> Theory:
        """A rule for each label, which holds where the polls on its way through the tree agree."""
        draft, output = self.draft, self.output
        paths: dict[int, list[Term]] = {}
        for poll, (lower, upper) in zip(polls, tree, strict=True):
            outcome = self._outcome(poll)
            if len(tree) > 1:
                outcome = self._named(outcome, lower, upper)
            for label in (*lower, *upper):
                paths.setdefault(label, []).append(
                    outcome if label in upper else draft.negate(outcome)
                )
        tests = {output.labels[k]: draft.gate(ALL, paths[k]) for k in sorted(paths)}
        tests = {label: test for label, test in tests.items() if test is not False}
        if self.base.beliefs(output):
            # A `fixed` belief stays, and is worth one point at most.
            lines = [self._points(test, label, Fraction(2)) for label, test in tests.items()]
            return self._with_points(lines)
        beliefs = [Rule(draft.literal(test), output.name, label) for label, test in tests.items()]
        if len(beliefs) == 2:
            beliefs[0] = replace(beliefs[0], condition=None)
        return draft.finish(beliefs)

    def sum(self, poll: Poll, label: str, point: Fraction, bias: Fraction) -> Theory:
        """Each vote adds a `point` to the score of a label or of a number, beside the `bias`."""
        votes = Counter(map(self._table, poll.votes))
        bias += point * votes.pop(True, 0)
        lines = [self._points(vote, label, point * count) for vote, count in votes.items() if vote]
        if bias:
            lines.append(self._points(True, label, bias))
        return self._with_points(lines)

    def _points(self, test: Term, label: str, amount: Fraction) -> Points:
        condition = None if isinstance(test, bool) else test
        return Points(condition, self.output.name, ((label, amount),))

    def _with_points(self, lines: list[Points]) -> Theory:
        self.draft.theory = replace(self.base, points=(*self.base.points, *lines))
        return self.draft.finish(self.base.beliefs(self.output))

    def _named(self, outcome: Term, lower: Sequence[int], upper: Sequence[int]) -> Term:
        """A poll's outcome, by a line that is named after the side with fewer labels."""
        draft = self.draft
        if len(lower) < len(upper):
            return draft.negate(self._named(draft.negate(outcome), upper, lower))
        return draft.name(outcome, "like " + " or ".join(self.output.labels[k] for k in upper))

    def _outcome(self, poll: Poll) -> Term:
        votes, need = list(map(self._table, poll.votes)), math.ceil(poll.bias)
        if len(votes) > 1:
            votes = [self.draft.name(vote, "vote") for vote in votes]
        return self.draft.gate(need, votes) if need > 0 else True

    def _table(self, table: TruthTable) -> Term:
        """The shorter of two sums of products: for where the table holds, and where it does not."""
        possible = [k for k in range(len(table.entries)) if _can_occur(table, k)]
        ones = frozenset(k for k in possible if table.entries[k])
        zeros, size = frozenset(possible) - ones, len(table.inputs)
        direct, inverse = _cover(ones, zeros, size), _cover(zeros, ones, size)
        inputs = [self._input(source) for source in table.inputs]
        if sum(map(len, inverse)) < sum(map(len, direct)):
            return self._factored(inverse, inputs, negated=True)
        return self._factored(direct, inputs, negated=False)

    def _input(self, source: CutThreshold | TruthTable) -> dict[bool, Term]:
        """The terms that say that an input is true, and that it is false."""
        if isinstance(source, TruthTable):
            term = self.draft.name(self._table(source), "clue")
            return {True: term, False: self.draft.negate(term)}
        code = int(self.cuts.codes[source.feature][source.cut])
        return {
            value: self.readings.literal(self.draft, source.feature, code, below=not value)
            for value in (True, False)
        }

    def _factored(
        self, cubes: Sequence[Cube], inputs: list[dict[bool, Term]], negated: bool
    ) -> Term:
        """A sum of products with its commonest tests taken out, or by De Morgan its opposite."""
        if not cubes or not all(cubes):
            return bool(cubes) != negated
        both, either = (ANY, ALL) if negated else (ALL, ANY)
        ((test, _),) = Counter(test for cube in cubes for test in sorted(cube)).most_common(1)
        inside = self._factored([cube - {test} for cube in cubes if test in cube], inputs, negated)
        outside = self._factored([cube for cube in cubes if test not in cube], inputs, negated)
        number, value = test
        taken = self.draft.gate(both, [inputs[number][value != negated], inside])
        return self.draft.gate(either, [taken, outside])


def _can_occur(table: TruthTable, entry: int) -> bool:
    """A feature that has reached one cut has reached all the lower ones."""
    tests = [(s, entry >> k & 1) for k, s in enumerate(table.inputs) if isinstance(s, CutThreshold)]
    return not any(
        a.feature == b.feature and a.cut >= b.cut and a_holds and not b_holds
        for (a, a_holds), (b, b_holds) in product(tests, tests)
    )


def _cover(ones: frozenset[int], zeros: frozenset[int], size: int) -> list[Cube]:
    """A few short products that together hold on the entries `ones`, and on none of the `zeros`."""
    allowed = {cube: entries for cube, entries in _cubes(size).items() if not entries & zeros}
    cover = []
    while ones:
        # Of equals, the first is taken, which is the shortest.
        counts = {cube: len(entries & ones) for cube, entries in allowed.items()}
        cover.append(max(counts, key=counts.__getitem__))
        ones -= allowed[cover[-1]]
    return cover


@cache
def _cubes(size: int) -> dict[Cube, frozenset[int]]:
    """Every product of some of a table's inputs, the shortest first, with the entries it covers."""
    cubes = (
        frozenset(zip(inputs, values, strict=True))
        for length in range(size + 1)
        for inputs in combinations(range(size), length)
        for values in product((True, False), repeat=length)
    )
    return {
        cube: frozenset(e for e in range(1 << size) if all(e >> k & 1 == v for k, v in cube))
        for cube in cubes
    }
