"""Proves that some conditions can never hold together."""

from collections.abc import Iterable
from typing import Any

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Node
from lnn_hw.model.tracer import Tracer
from lnn_hw.model.truth import holds
from lnn_hw.rules.elements import Literal

# Z3's own measure of work, so that a verdict does not depend on the machine's speed.
EFFORT = 2_000_000


class Prover:
    """A Z3 model of the linear parts of a graph.

    An earlier sample, or a product of readings, may take any value in its range.
    """

    def __init__(self, g: Tracer) -> None:
        import z3  # Slow to load, and most rule files have no interlock.

        self._g, self._z3 = g, z3
        self._claims: dict[tuple[Literal, bool], Any] = {}

    def impossible(self, conditions: Iterable[Literal], exactly: bool = False) -> bool:
        """Whether some conditions are proven never to hold together.

        It is False where the solver gives up. A fuzzy `and` is only bounded, unless it is to be
        modelled `exactly`.
        """
        solver = self._z3.SimpleSolver()
        solver.set(rlimit=EFFORT)
        return solver.check(*(self._claim(c, exactly) for c in conditions)) == self._z3.unsat

    def _claim(self, condition: Literal, exactly: bool) -> Any:
        """The formula that a condition is over one half, with constraints on all it reads."""
        if (condition, exactly) not in self._claims:
            g, z3 = self._g, self._z3
            goal = holds(g, g.literal(*condition))
            facts, pending, seen = [z3.Int(goal) == 1], [goal], {goal}
            while pending:
                node, y = g.nodes[place := pending.pop()], z3.Int(place)
                facts += y >= node.range.lo, y <= node.range.hi
                if (meaning := _meaning(z3, node, y)) is not None:
                    facts.append(meaning)
                    if exactly and isinstance(node.op, ops.TNorm) and node.op.bits > 1:
                        facts.append(_product(z3, node.op.bits, node.args, y))
                    pending += set(node.args) - seen
                    seen.update(node.args)
            self._claims[condition, exactly] = z3.And(facts)
        return self._claims[condition, exactly]


def _product(z3: Any, bits: int, args: tuple[int, ...], y: Any) -> Any:
    """The formula that `y` is the `and` of two truth values.

    It is linear, since the first operand is split into its bits.
    """
    a, b = map(z3.Int, args)
    digits = [z3.Bool(f"bit {k} of {args[0]}") for k in range(bits)]

    def times(x: Any) -> Any:
        return z3.Sum([z3.If(digit, x * (1 << k), 0) for k, digit in enumerate(digits)])

    return z3.And(a == times(1), y == (times(b) + (1 << bits) - 1) / (1 << bits))


def _meaning(z3: Any, node: Node, y: Any) -> Any:
    xs = [z3.Int(arg) for arg in node.args]
    match node.op:
        case ops.Dot(weights, bias):
            return y == z3.Sum([w * x for w, x in zip(weights, xs, strict=True)]) + bias
        case ops.Shift(amount):
            return y == xs[0] / (1 << amount)
        case ops.Clamp(lo, hi):
            return y == z3.If(xs[0] < lo, lo, z3.If(xs[0] > hi, hi, xs[0]))
        case ops.Compare(at):
            return y == z3.If(xs[0] >= at, 1, 0)
        case ops.Select():
            return y == z3.If(xs[0] == 1, xs[1], xs[2])
        case ops.Extreme(largest):
            return y == z3.If((xs[0] > xs[1]) == largest, *xs)
        case ops.TNorm(bits):
            return z3.And(y <= xs[0], y <= xs[1], y >= xs[0] + xs[1] - (1 << bits) + 1)
    return None
