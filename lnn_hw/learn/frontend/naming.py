"""Gives names to the parts that found features repeat, so that their printed rules stay short."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from lnn_hw.learn.frontend.amounts import duration_name
from lnn_hw.learn.frontend.proposals import numbered
from lnn_hw.rules.elements import Arithmetic, Feature, Quantity, parts
from lnn_hw.rules.structure import names_in
from lnn_hw.rules.theory import Theory

# A sum of more terms than this gets a name wherever it is only a part.
LONGEST_SUM = 8


def with_named_parts(theory: Theory, found: Collection[str]) -> Theory:
    """The same theory, in which the `found` quantities read their repeated parts by name."""
    taken, names = names_in(theory) | theory.reserved(), dict[Quantity, str]()
    repeated = set()
    for name in found:
        repeated |= {
            part for part, count in Counter(parts(theory.quantities[name])).items() if count > 1
        }
    quantities = {k: q for k, q in theory.quantities.items() if k not in found}

    def visit(part: Any) -> Any:
        stem = _stem(theory, part, part in repeated)
        if stem and part not in names:
            definition = with_operands(part, visit)
            names[part] = numbered(stem, taken)
            taken.add(names[part])
            quantities[names[part]] = definition
        return names[part] if stem else with_operands(part, visit)

    for name in found:
        quantities[name] = with_operands(theory.quantities[name], visit)
    return replace(theory, quantities=quantities)


def with_operands(part: Any, change: Callable[[Any], Any]) -> Any:
    """A quantity with each of its operands changed."""
    if isinstance(part, Arithmetic):
        return replace(part, operands=tuple(map(change, part.operands)))
    if isinstance(part, Feature):
        return replace(part, operand=change(part.operand), others=tuple(map(change, part.others)))
    return part


def _stem(theory: Theory, part: object, is_repeated: bool) -> str:
    """The name that a part deserves, if any."""
    match part:
        case Feature("haar", Feature("ago", str(x), int(lag)), int(length)) if is_repeated:
            return f"{x}_slope_{duration_name(lag + length // 2, theory.rate)}_ago"
        case Feature("haar", str(x), int(length)) if is_repeated:
            return f"{x}_slope_{duration_name(length // 2, theory.rate)}_ago"
        case Feature("ema", str(x)) if is_repeated:
            return f"{x}_average"
        case Feature("log", Feature("period")) if is_repeated:
            return "log_interval"
        case Arithmetic("+", (Feature("ema", Feature("median"), events=True), _)) if is_repeated:
            return "interval_jitter"
        case Arithmetic("+", terms) if len(terms) > LONGEST_SUM:
            if all(isinstance(term, str) for term in terms):
                return "all_inputs"
            if all(isinstance(term, Arithmetic) and term.op == "abs" for term in terms):
                return "all_steps"
    return ""
