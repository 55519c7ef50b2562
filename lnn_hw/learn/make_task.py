"""Makes the task of one output from a theory with no state and the rows of its decisions."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.decisions import Decisions
from lnn_hw.learn.drafts import LINES
from lnn_hw.learn.objectives import objective_of
from lnn_hw.learn.options import Options
from lnn_hw.learn.sampling import stratified
from lnn_hw.learn.split import FINAL, MEMBERS, Split
from lnn_hw.learn.task import Task
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

MAX_ROWS, MAX_VALUES, MAX_WIDTH = 30_000, 3_000_000, 8192


def make_task(
    theory: Theory,
    output: Field,
    rows: Rows,
    options: Options,
    seed: int = 0,
    split: Split | None = None,
    withheld: Sequence[Collection[str]] = (),
    unlabelled: Rows | None = None,
) -> Task:
    """The task of an output on the rows that have a result.

    `split` divides those of them that have a label, which by default count as a table. `withheld`
    names, for each member, the inputs that it may not read.
    """
    theory, rng = only(theory, output), np.random.default_rng(seed)
    withheld = withheld or [() for _ in MEMBERS]
    width = sum(len(f.labels) or 1 for f in theory.inputs) + len(theory.signals)
    width -= len(withheld[FINAL])
    if width > MAX_WIDTH:
        raise LnnError(
            f"Training would read {width:,} signals, counting each label of an input as one, and "
            f"the limit is {MAX_WIDTH:,}. Declare fewer, or compile the rules with no data."
        )
    most = min(MAX_ROWS, max(MAX_VALUES // width, 2000))
    split = split or Decisions.of(output, rows, np.arange(len(rows)), timed=False).split
    rows = rows.take(known := np.flatnonzero(rows.known(output.name)))
    strata = rows.targets[output.name] if output.labels else np.zeros(len(rows), np.int64)
    if len(output.labels) > 1 and not (np.ptp(strata) or theory.rules or theory.points):
        raise LnnError(
            f"Every row has {output.name} = {output.labels[strata[0]]}, and no rule concludes "
            "another label, so there is nothing to tell apart. Add rows or rules for the others."
        )
    rows = rows.take(sampled := stratified(strata, most, rng))
    if unlabelled is not None:
        unlabelled = unlabelled.take(stratified(np.zeros(len(unlabelled), np.int64), most, rng))
    theory = _without_refuted_firsts(theory, output, rows, options)
    objective = objective_of(theory, output, rows, options.balanced)
    theories = tuple(_without(theory, names) for names in withheld)
    leading_fields = theories, theory.inputs, rows, known[sampled], objective, split.take(sampled)
    return Task(*leading_fields, options, Budget.of(options, None), seed, unlabelled)


def only(theory: Theory, output: Field) -> Theory:
    """The theory with nothing concluded about any other output."""
    lines = {k: tuple(r for r in getattr(theory, k) if r.output == output.name) for k in LINES}
    how = {name: how for name, how in theory.inference.items() if name == output.name}
    return replace(theory, outputs=(output,), inference=how, **lines)  # type: ignore[arg-type]


def _without(theory: Theory, names: Collection[str]) -> Theory:
    """The theory in which some inputs have one code only. Readings are clamped to their range."""
    if not names:
        return theory
    inputs = (replace(f, high=f.low) if f.name in names else f for f in theory.inputs)
    return replace(theory, inputs=tuple(inputs))


def _without_refuted_firsts(theory: Theory, output: Field, rows: Rows, options: Options) -> Theory:
    """The theory in which each `first` rule that a row contradicts is an ordinary belief."""
    rules = list(theory.rules)
    for k, rule in enumerate(rules):
        if rule.first:
            alone = replace(theory, rules=(rule,), points=())
            forced = objective_of(alone, output, rows, options.balanced)
            refuted = (forced.low == forced.high) & (forced.low != forced.targets)
            rules[k] = replace(rule, first=not refuted.any())
    return replace(theory, rules=tuple(rules))
