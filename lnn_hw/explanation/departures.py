"""Names the quantity that lies furthest outside its normal range, and says by how much."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.state import Past
from lnn_hw.model.compiler.knowledge import compile_knowledge, compile_rules
from lnn_hw.model.network import Model
from lnn_hw.model.normal import ONE, Check, normal_parts
from lnn_hw.rules.elements import Gate, Lately, Literal
from lnn_hw.rules.printer import Printer
from lnn_hw.rules.spelling import number, shortest
from lnn_hw.rules.structure import unused
from lnn_hw.rules.theory import Theory


class Departures:
    """Says for each result which quantity lies furthest outside its normal range.

    Call it on the pieces of one table in order, since it keeps windows and learned ranges.
    """

    def __init__(self, theory: Theory) -> None:
        theory = _with_windows_split(theory)
        self.printer, self.checks = Printer(theory), compile_knowledge(theory).checks
        self.modes, self.graph = theory.normal, compile_rules(theory).graph
        self.past: Past = {}

    def __call__(self, rows: Rows, last: NDArray | None = None) -> tuple[list[str], NDArray]:
        """Distinct texts, and the number of its own for each row that has a result."""
        if not self.checks:
            due, _ = decisions(self.graph, rows.codes, rows.first, self.past, last)
            return ["no rule fires"], 0 * due
        _, worst, scores, codes = self.worst(rows, last)
        cases = np.c_[worst, scores > ONE, codes * (scores > ONE)[:, None]]
        distinct, numbers = np.unique(cases, axis=0, return_inverse=True)
        return [self.text(self.checks[k], *rest) for k, *rest in distinct.tolist()], numbers

    def worst(self, rows: Rows, last: NDArray | None = None) -> tuple[NDArray, ...]:
        """The rows that have a result, and there the worst check of the nearest `normal` line.

        Then come that check's score, and the codes of its quantity and of its two ends.

        The nearest line has the fewest failing checks. A failing condition is worse than any range,
        since a broken sensor explains the ranges that it leaves.
        """
        names = [
            name
            for c in self.checks
            for name in (c.score, *(x.name for x in c.codes), *[c.score] * 3)[:4]
        ]
        due, values = decisions(self.graph, rows.codes, rows.first, self.past, last, names)
        values = values.reshape(len(due), len(self.checks), 4)
        owners, scores = np.array([self.modes.index(c.mode) for c in self.checks]), values[..., 0]
        by_line = [scores[:, owners == k] for k in range(len(self.modes))]
        highest, failures = [x.max(1) for x in by_line], [(x > ONE).sum(1) for x in by_line]
        nearest = np.lexsort([highest, failures], axis=0)[0]
        is_condition = np.array([not check.codes for check in self.checks])
        ranks = np.where(is_condition & (scores > ONE), np.inf, scores)
        worst = np.where(owners == nearest[:, None], ranks, -np.inf).argmax(1)
        of_worst = values[np.arange(len(due)), worst]
        return due, worst, of_worst[:, 0], of_worst[:, 1:]

    def subject(self, check: Check) -> str:
        if isinstance(check.subject, Literal):
            return self.printer.condition(check.subject)
        return self.printer.quantity(check.subject)

    def text(self, check: Check, outside: int, *codes: int) -> str:
        mode = f" for {check.mode}" if len(self.modes) > 1 else ""
        if not outside:
            return f"all is normal{mode}"
        if not check.codes:
            return f"this condition of normal running{mode} fails: {self.subject(check)}"
        pairs = zip(check.codes, codes, strict=True)
        x, low, high = (
            shortest(s.offset + s.step * code, s.step * max(check.width // 1000, 1) / 3)
            for s, code in pairs
        )
        side = f"{number(x - high)} above" if x > high else f"{number(low - x)} below"
        normal = f"{number(low)} .. {number(high)}{mode}"
        return f"{self.subject(check)} is {number(x)}: {side} its normal {normal}"


def _with_windows_split(theory: Theory) -> Theory:
    """The theory with `all(a and b over n)` in a `normal` line as `all(a over n) and all(b ...)`.

    Each part is then a check of its own, which can be named if it fails. The two forms are the same
    only for crisp conditions.
    """
    signals, truths = dict(theory.signals), compile_knowledge(theory).tracer.truths
    mode_parts = (part for mode in theory.normal for part in normal_parts(theory, Literal(mode)))
    for part in (part for part in mode_parts if isinstance(part, Literal)):
        if not isinstance(window := signals.get(part.name), Lately) or window.op != "all":
            continue
        gate, is_crisp = signals.get(window.literal.name), truths[part.name].bits == 1
        if isinstance(gate, Gate) and gate.op == "and" and is_crisp and not window.literal.negated:
            parts = []
            for index, literal in enumerate(gate.literals):
                parts.append(Literal(unused(f"{part.name} part {index}", signals)))
                signals[parts[-1].name] = replace(window, literal=literal, named=False)
            signals[part.name] = Gate("and", tuple(parts), named=window.named)
    return replace(theory, signals=signals)


def alarms(theory: Theory, model: Model, rows: Rows) -> list[dict[str, Any]]:
    """Each part of a `normal` line that raised alarms: their `count`, and the `worst` in words."""
    departures = Departures(theory)
    if not departures.checks:
        return []
    name = next(output.name for output in theory.outputs if output.anomaly)
    _, flags = decisions(model.graph, rows.codes, rows.first, signals=[name])
    _, worst, scores, codes = departures.worst(rows, rows.last())
    flagged, entries = (flags[:, 0] == 1) & (scores > ONE), []
    for k in np.unique(worst[flagged]):
        raised, check = np.flatnonzero(flagged & (worst == k)), departures.checks[k]
        text = departures.text(check, True, *codes[raised[scores[raised].argmax()]].tolist())
        entries.append({"feature": departures.subject(check), "count": len(raised), "worst": text})
    return sorted(entries, key=lambda entry: -entry["count"])
