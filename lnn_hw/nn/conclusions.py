"""The rules for a number as a PyTorch module: a knowledge side, and consequents that can move."""

from collections import defaultdict
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lnn_hw.data.rows import Rows
from lnn_hw.model.compiler.centroids import (
    CELLS_TO_PICK_FROM,
    aggregated,
    defuzzified,
    finest_cells,
    implied,
    middles,
    universe,
)
from lnn_hw.model.compiler.inference import effective
from lnn_hw.nn.knowledge import Knowledge
from lnn_hw.nn.memberships import (
    Knob,
    Knobs,
    membership,
    reshaped,
    shape_values,
    with_distinct_terms,
)
from lnn_hw.nn.signals import read_values
from lnn_hw.rules.elements import DEFAULT_TRUTH_BITS, Estimate, Inference, Literal, Quantity
from lnn_hw.rules.reserved import silence
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.structure import changed
from lnn_hw.rules.terms import ONE, sum_of, terms_of
from lnn_hw.rules.theory import Theory

CELLS = 96
# A number moves in finer steps than a decision, so a tuned concept gets more bits.
TUNED_BITS = 8


class Conclusions(torch.nn.Module):
    """The fuzzy inference for a theory's one numeric output, with numbers that can be trained.

    It maps what `read` returns to the output, in its own unit, before any interlock. There is an
    independent copy for each entry of a `batch`. `rows` set the size of their steps.
    """

    def __init__(self, theory: Theory, rows: Rows, batch: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.source, (self.output,) = theory, theory.outputs
        self.how = theory.inference.get(self.output.name, Inference())
        self.rules = effective(theory, self.output)
        self.knowledge = Knowledge(theory, batch=batch).double()
        self.knowledge.concepts.far_reaching = False
        values = (r.value for r in theory.estimates if not isinstance(r.value, Shape))
        atoms = dict.fromkeys(atom for value in values for atom in terms_of(value) if atom != ONE)
        self.atoms = {atom: k for k, atom in enumerate(atoms)}
        self.readings = read_values(theory, list(atoms), rows).T
        span = float(self.output.high - self.output.low)
        self.spread = float(np.std(rows.targets[self.output.name])) or span / 4
        self.knobs = Knobs(self._estimates, batch).double()

    def read(self, rows: Rows) -> Tensor:
        values = torch.from_numpy(read_values(self.source, list(self.atoms), rows))
        return torch.cat([values, self.knowledge.read(rows)], 1)

    def moves(self) -> list[Tensor]:
        return [*self.knowledge.moves(), self.knobs.moves]

    def distance(self) -> Tensor:
        """For each copy, the squared distance of its numbers from the written ones."""
        return self.knowledge.distance() + self.knobs.moves.square().sum((-2, -1))

    def tuned(self, copy: tuple[int, ...]) -> Theory:
        """The theory with the numbers of one copy, in short decimals."""
        theory = changed(
            self.knowledge.tuned(copy),
            lambda _, c: replace(c, bits=TUNED_BITS) if c.bits == DEFAULT_TRUTH_BITS else c,
        )
        estimates = self._estimates(self.knobs.decimals(copy))
        return with_distinct_terms(replace(theory, estimates=estimates))

    def forward(self, x: Tensor) -> Tensor:
        output, how, knob = self.output, self.how, self.knobs.tensors()
        truths, columns = self.knowledge(x[..., len(self.atoms) :]).unbind(-1), x.unbind(-1)
        zero = self.knobs.moves.sum(-1) * 0 + x.new_zeros(len(x))
        groups, rules, default = defaultdict(list), self.rules, self.source.default(output)
        for rule in rules:
            name, negated = rule.condition or Literal(silence(output))
            truth = truths[self.knowledge.names.index(name)]
            strength = (1 - truth if negated else truth) * float(rule.weight) + zero
            fires = strength >= float(how.cutoff or 0)
            groups[replace(rule, condition=None, weight=ONE)].append(strength * fires)
        if not rules:
            return zero + float(default)
        if isinstance(rules[0].value, Shape):
            span, _ = finest_cells(output, how)
            cells = how.samples or (CELLS if how.method == "centroid" else CELLS_TO_PICK_FROM)
            values = torch.from_numpy(middles(span, cells))
            shapes, strengths = [], []
            for rule, group in groups.items():
                assert isinstance(rule.value, Shape)
                if (how.aggregation or "max") == "max":
                    group = [torch.stack(group).amax(0)]
                shapes += [membership(rule.value, self._implied(rule, knob), values)] * len(group)
                strengths += group
            masses = implied(
                torch, torch.stack(strengths, -1), torch.stack(shapes, -2)[..., None, :, :], how
            )
        else:
            joined = (
                aggregated(torch, torch.stack(g), how.aggregation or "or", 0)
                for g in groups.values()
            )
            masses = torch.stack(list(joined), -1)
            sums = [
                sum(
                    (c if x == ONE else c * columns[self.atoms[x]] for x, c in terms.items()),
                    zero,
                )
                for terms in (self._consequent(rule, knob) for rule in groups)
            ]
            values = torch.stack(sums, -1)
        # A gradient divides by the square of the mass.
        faintest = 1e-150 if how.strengths == "logarithmic" else 1e-12
        mass, result = masses.sum(-1), (masses * values).sum(-1)
        if how.total == "average" or isinstance(rules[0].value, Shape):
            result = result / mass.where(mass > faintest, 1)
        if isinstance(rules[0].value, Shape) and how.method != "centroid":
            # The other methods move in steps, so they borrow the centroid's gradient.
            result = result + (defuzzified(torch, masses, values, how.method) - result).detach()
        return result.where(mass > faintest, float(default))

    def _estimates(self, knob: Knob) -> tuple[Estimate, ...]:
        estimates = []
        for rule in self.source.estimates:
            if isinstance(rule.value, Shape):
                rule = replace(rule, value=reshaped(rule.value, self._implied(rule, knob)))
            elif (terms := self._consequent(rule, knob)) != terms_of(rule.value):
                terms[ONE] = shortest(terms[ONE], self.spread / 300)
                rule = replace(rule, value=sum_of(terms))
            estimates.append(rule)
        return tuple(estimates)

    def _implied(self, rule: Estimate, knob: Knob) -> list[Any]:
        assert isinstance(rule.value, Shape)
        span = universe(self.output, self.how)
        return shape_values(rule.value, self.output, span, rule.fixed, knob)

    def _consequent(self, rule: Estimate, knob: Knob) -> dict[Quantity, Any]:
        """The constant and the slopes of a rule's value.

        Rules that were written with the same value keep one value. A slope turns about the mean
        reading.
        """
        assert not isinstance(rule.value, Shape)
        step, written = 0.0 if rule.fixed else self.spread / 2, terms_of(rule.value)
        terms: dict[Quantity, Any] = {ONE: knob(rule.value, written[ONE], step, False)}
        for atom, slope in written.items():
            if atom != ONE:
                seen, key = self.readings[self.atoms[atom]], (rule.value, atom)
                tuned_slope = knob(
                    key, slope, step / seen.std() if seen.std() > 1e-12 else 0, False
                )
                exact = Fraction if isinstance(tuned_slope, Fraction) else float
                terms[atom] = tuned_slope
                terms[ONE] = terms[ONE] - (tuned_slope - exact(slope)) * exact(seen.mean())
        return terms
