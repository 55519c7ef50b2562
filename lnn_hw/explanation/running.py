"""Tells the lines of a saved model's rules that its chip runs from those that it does not."""

from lnn_hw.learn.unread import is_belief, live_names, used_names, without_unread
from lnn_hw.model.network import Model
from lnn_hw.model.units.neurons import Knots, Neuron
from lnn_hw.rules.elements import Tunable
from lnn_hw.rules.parser import theory_of
from lnn_hw.rules.printer import Printer, Subject
from lnn_hw.rules.theory import FORMAT, Theory


def running_theory(model: Model) -> Theory:
    """A model's learned rules, less any that its network does not read.

    Earlier formats kept those. Only our own networks are known to name what they read as the rules
    do, so the listing of imported trees or weights, whose neurons only saturate, is left whole.
    """
    theory = theory_of(model)
    activations = (unit.activation for unit in model.units if isinstance(unit, Neuron))
    if model.format == FORMAT or not any(
        isinstance(activation, Knots) for activation in activations
    ):
        return theory
    running = without_unread(theory, model, theory_of(model, written=True))
    return theory if running.conclusions == theory.conclusions else running


def unused_title(learned: Theory, written: Theory) -> str:
    """The title over the user's unread rules. Training may have kept some as `first` rules."""
    if _first_rules(learned) > _first_rules(written):
        return "The network does not read these, so they count only through the `first if` lines:"
    return "Unused, since the network does not read them:"


def _first_rules(theory: Theory) -> int:
    return sum(rule.first for rule in theory.rules) + sum(rule.first for rule in theory.estimates)


def unread_lines(model: Model) -> list[str]:
    """For a model that was saved with rules that it does not run, the lines that say so."""
    if model.format == FORMAT:
        return []
    running = running_theory(model)
    if not (count := len(theory_of(model).conclusions) - len(running.conclusions)):
        return []
    lines = [f"Left out are {count:,} of the rules that were saved, which the chip does not run."]
    heard = {line.output for line in running.conclusions if is_belief(line)}
    written = theory_of(model, written=True)
    rules = Printer(written).rules()
    if unused := [text for line, text in rules if is_belief(line) and line.output not in heard]:
        lines.append(unused_title(running, written))
        lines += [f"  {' '.join(text.split())}" for text in unused]
    return lines


def unused_notes(theory: Theory, model: Model) -> dict[Subject, str]:
    """A note for each definition that no result depends on."""
    names = Printer(theory).defined
    used = used_names(theory, live_names(model).intersection(names))
    unused = (
        k for k in names if k not in used and not isinstance(theory.quantities.get(k), Tunable)
    )
    return dict.fromkeys(unused, "unused")
