"""Asks Z3 for a goal's witness, or for a proof that it has none.

Each operation builds its Z3 term through its usual `apply`. A window may have any value in its
range. So may a register, except for the values that induction rules out. A proof therefore holds
for every stream, but a solution is only a candidate.
"""

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import z3
from numpy.typing import NDArray

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph, Node
from lnn_hw.graph.ops import Range
from lnn_hw.graph.state import Register, Update
from lnn_hw.verification.goals import CoverageGoal, faulty

# Z3's own units of work, which unlike seconds give the same answer in every run. A million is about
# a fifth of a second. Every goal gets a quick try before any gets a slow one.
QUICK, SLOW, TOTAL = 200_000, 4_000_000, 15_000_000
# Induction is tried on registers of up to this many bits, such as latches and earlier labels.
SMALL_REGISTER = 5


def _lifted(
    operation: Callable[[Any, Any], Any],
) -> Callable[["_SolverArray", Any], "_SolverArray"]:
    """Turns an operation on Z3 terms into a method of `_SolverArray`."""

    def method(self: "_SolverArray", other: Any) -> "_SolverArray":
        result = operation(self.bits, self.like(other))
        return _SolverArray(
            z3.If(result, self.like(1), self.like(0)) if z3.is_bool(result) else result
        )

    return method


class _SolverArray:
    """A Z3 term that acts like an array of signed integers. The class itself acts like `numpy`."""

    dtype = None

    def __init__(self, bits: z3.BitVecRef) -> None:
        self.bits = bits

    def like(self, other: "_SolverArray | int") -> z3.BitVecRef:
        if isinstance(other, _SolverArray):
            return other.bits
        return z3.BitVecVal(other, self.bits.size(), self.bits.ctx)

    __add__ = __radd__ = _lifted(operator.add)
    __mul__ = __rmul__ = _lifted(operator.mul)
    __sub__, __floordiv__ = _lifted(operator.sub), _lifted(z3.UDiv)
    __rshift__ = _lifted(operator.rshift)
    __ge__, __gt__ = _lifted(operator.ge), _lifted(operator.gt)
    maximum = _lifted(lambda a, b: z3.If(a > b, a, b))
    minimum = _lifted(lambda a, b: z3.If(a < b, a, b))

    def clip(self, lo: int, hi: int | None) -> "_SolverArray":
        return self.maximum(lo) if hi is None else self.maximum(lo).minimum(hi)

    def where(self, a: "_SolverArray | int", b: "_SolverArray | int") -> "_SolverArray":
        return _SolverArray(z3.If(self.bits != 0, self.like(a), self.like(b)))

    @staticmethod
    def asarray(values: Any, dtype: None) -> Any:
        return values

    @staticmethod
    def take(entries: Sequence[int], index: "_SolverArray", first: int = 0) -> "_SolverArray":
        if min(entries) == max(entries):
            return _SolverArray(index.like(entries[0]))
        half = len(entries) // 2
        high = _SolverArray.take(entries[half:], index, first + half)
        return (index >= first + half).where(high, _SolverArray.take(entries[:half], index, first))


class Solver:
    """A graph as Z3 terms, with a budget of effort for questions about its goals.

    `limits` holds the highest code of each of the graph's inputs.
    """

    def __init__(self, graph: Graph, limits: Iterable[int]) -> None:
        self.graph, self._context = graph, z3.Context()
        self._left, self._effort = TOTAL, QUICK
        self._bounds: list[z3.BoolRef] = []
        self._known: dict[Hashable, z3.BitVecRef] = {}
        self.columns = [self._free(Range(0, int(limit))) for limit in limits]
        self.sound = self._terms(graph, self.columns, set())
        self._bounds += self._invariant()

    def answers(
        self, goals: Mapping[int, CoverageGoal]
    ) -> Iterator[tuple[int, NDArray[np.int64] | None]]:
        """Yields each settled goal's number, with a candidate witness or None if it has none."""
        left = dict(goals)
        for effort in QUICK, SLOW:
            self._effort = effort
            for number, goal in list(left.items()):
                if self._left > 0 and (answer := self._solve(goal)) is not True:
                    del left[number]
                    yield number, None if answer is False else answer

    def _solve(self, goal: CoverageGoal) -> NDArray[np.int64] | bool:
        """Returns a candidate witness, or False if there is none, or True if that is unknown."""
        graph, site = self.graph, self.sound[goal.place]
        due = [] if graph.due is None else [self.sound[graph.due] != 0]
        if goal.label:
            return self._ask([*due, _wide(site) == goal.value])
        # That a condition never holds is far easier to prove, and also where memory follows it.
        if self._ask([_wide(site) != goal.value]) is False:
            return False
        broken, columns = faulty(graph, [goal]), [*self.columns, z3.BitVecVal(1, 2, self._context)]

        def shows(terms: list[z3.BitVecRef]) -> z3.BoolRef:
            pairs = list(zip(graph.outputs, broken.outputs, strict=True))
            pairs = pairs if goal.output is None else [pairs[goal.output]]
            differ = z3.Or([_wide(self.sound[a]) != _wide(terms[b]) for a, b in pairs])
            if broken.due is None:
                return differ
            return z3.Or(z3.And(*due, differ), due[0] != (terms[broken.due] != 0))

        # A fault that ever shows has a first sample on which it changes a result or a register.
        terms = self._terms(broken, columns, set())
        updates = zip(graph.updates.values(), broken.updates.values(), strict=True)
        stored = [_wide(self.sound[a]) != _wide(terms[b]) for a, b in updates]
        answer = self._ask([z3.Or(shows(terms), *stored)])
        touched = {graph.nodes[r].op for r in graph.updates if goal.place in graph.cone([r])}
        if answer is False or not touched:
            return answer
        # It may still change only registers that no result depends on.
        return self._ask([shows(self._terms(broken, columns, touched))])

    def _invariant(self) -> list[z3.BoolRef]:
        """Returns constraints, proven by induction, on the values that small registers reach."""
        reached = {}
        for place in self.graph.updates:
            op = self.graph.nodes[place].op
            if isinstance(op, Register) and op.bounds.width <= SMALL_REGISTER and not op.tunable:
                reached[place] = {op.initial}

        def among(place: int, values: set[int]) -> z3.BoolRef:
            return z3.Or([_wide(self.sound[place]) == value for value in sorted(values)])

        while reached and self._left > TOTAL // 2:
            before = [among(place, values) for place, values in reached.items()]
            after = [among(self.graph.updates[place], values) for place, values in reached.items()]
            solution = self._check([*before, z3.Not(z3.And(after))])
            if isinstance(solution, bool):
                return [] if solution else before
            for place, values in reached.items():
                stored = solution.eval(self.sound[self.graph.updates[place]], model_completion=True)
                values.add(stored.as_signed_long())
        return []

    def _ask(self, claims: list[z3.BoolRef]) -> NDArray[np.int64] | bool:
        if isinstance(solution := self._check(claims), bool):
            return solution
        return np.array([solution.eval(x, model_completion=True).as_long() for x in self.columns])

    def _check(self, claims: list[z3.BoolRef]) -> z3.ModelRef | bool:
        solver = z3.SolverFor("QF_BV", self._context)
        solver.set(rlimit=self._effort)
        verdict = solver.check(*self._bounds, *claims)
        self._left = TOTAL - solver.statistics().get_key_value("rlimit count")
        return solver.model() if verdict == z3.sat else verdict != z3.unsat

    def _free(self, bounds: Range) -> z3.BitVecRef:
        x = z3.FreshConst(z3.BitVecSort(bounds.signed_width, self._context))
        self._bounds += [x >= bounds.lo, x <= bounds.hi]
        return x

    def _terms(self, graph: Graph, columns: list, touched: set[ops.Op]) -> list[z3.BitVecRef]:
        """Returns a term for each node. Graphs share terms, except the `touched` registers."""
        terms: list[z3.BitVecRef] = []
        for node in graph.nodes:
            args = [terms[arg] for arg in node.args]
            key = node.op, *(arg.get_id() for arg in args)
            if isinstance(node.op, ops.Input):
                terms.append(columns[node.op.index])
            elif isinstance(node.op, Register) and node.op in touched:
                terms.append(self._free(node.range))
            else:
                if key not in self._known:
                    self._known[key] = self._term(node, args)
                terms.append(self._known[key])
        return terms

    def _term(self, node: Node, args: list[z3.BitVecRef]) -> z3.BitVecRef:
        width = node.range.signed_width
        if node.range.lo == node.range.hi:
            return z3.BitVecVal(node.range.lo, width, self._context)
        if isinstance(node.op, Update):
            old, new = (_wide(arg) for arg in args[:2])
            return z3.Extract(width - 1, 0, z3.If(args[2] != 0, new, old) if args[2:] else new)
        if not isinstance(node.op, ops.Pure) or isinstance(node.op, ops.NearestExample):
            return self._free(node.range)
        # Wide enough for the operands, the constants, any difference of two, and a truth's product.
        constants = [int(k) for field in vars(node.op).values() for k in np.ravel(field)]
        room = max(width, *(a.size() for a in args), *(k.bit_length() + 1 for k in constants))
        if isinstance(node.op, ops.TNorm | ops.Divide):
            room = max(room, 2 * node.op.bits + 1)
        exact = node.op.apply(
            _SolverArray, *(_SolverArray(_wide(arg, room + 1)) for arg in args)
        ).bits
        if node.range.lo < 0:
            return z3.Extract(width - 1, 0, exact)
        return z3.ZeroExt(1, z3.Extract(width - 2, 0, exact))


def _wide(x: z3.BitVecRef, width: int = 64) -> z3.BitVecRef:
    return z3.SignExt(width - x.size(), x)
