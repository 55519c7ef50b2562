"""Says briefly what decides an output, and how large that is."""

from collections.abc import Sequence

from lnn_hw.explanation.heads import scores_of
from lnn_hw.learn.unread import is_belief
from lnn_hw.model.network import Model
from lnn_hw.model.splice import read_by
from lnn_hw.model.stored import advised, example_rows
from lnn_hw.model.units.basic import Unit
from lnn_hw.model.units.imported import Tree
from lnn_hw.model.units.kernels import KernelFeature
from lnn_hw.model.units.neurons import Neuron
from lnn_hw.model.units.recurrent import GATES, GatedCell, LightCell
from lnn_hw.model.units.transitions import Transitions
from lnn_hw.rules.elements import Conclusion, Gate, Points
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory


def decider(model: Model, theory: Theory, output: Field) -> str:
    """What decides an output, in words. `theory` holds the rules that the model runs."""
    lines = [line for line in theory.conclusions if line.output == output.name]
    beliefs = [line for line in lines if is_belief(line)]
    read = read_by(model.units, [output.name])
    if output.anomaly:
        what = f"the ranges of {counted(len(theory.normal), '`normal` line')}"
    else:
        scored = read_by(model.units, scores_of(model, output)[0])
        head = _head([unit for unit in model.units if unit.name in scored])
        rules = _rules(theory, beliefs)
        # The lines of imported trees are those trees, and no further rules.
        is_listing = any(isinstance(unit, Tree) and unit.name in scored for unit in model.units)
        what = f"{head}, with {rules}" if head and rules and not is_listing else head or rules
        if not what:
            reads_inputs = any(field.name in scored for field in model.inputs)
            what = "a formula" if reads_inputs else "a constant"
    sentence = f"{output.name} is decided by {what}"
    if any(isinstance(unit, Transitions) and unit.name in read for unit in model.units):
        sentence += ", and by which label follows which"
    if output == advised(model):
        sentence += f", and by {counted(len(example_rows(model)), 'stored example')}"
    if forcing := len(lines) - len(beliefs):
        sentence += f". It obeys {counted(forcing, '`always` or `first` rule')}"
    return f"{sentence}."


def _head(units: Sequence[Unit]) -> str:
    """The words for whatever among some units is no rule."""
    phrases = []
    if kernels := sum(isinstance(unit, KernelFeature) for unit in units):
        phrases.append(f"a weighted sum of {counted(kernels, 'kernel feature')}")
    for unit in units:
        if isinstance(unit, LightCell | GatedCell):
            states = len(unit.weights) // (2 if isinstance(unit, LightCell) else GATES[unit.op])
            phrases.append(f"a recurrent cell of {counted(states, 'state')}")
    if neurons := [unit for unit in units if isinstance(unit, Neuron)]:
        weights = counted(sum(len(neuron.weights) for neuron in neurons), "weight")
        phrases.append(f"a network of {counted(len(neurons), 'neuron')} and {weights}")
    if trees := sum(isinstance(unit, Tree) for unit in units):
        phrases.append(counted(trees, "decision tree"))
    return " and ".join(phrases)


def _rules(theory: Theory, beliefs: Sequence[Conclusion]) -> str:
    points = sum(isinstance(line, Points) for line in beliefs)
    counts = {"rule": len(beliefs) - points, "weighted rule": points}
    words = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
    read = theory.sources(line.condition for line in beliefs)
    gates = (s for name, s in theory.signals.items() if name in read and isinstance(s, Gate))
    if named := sum(gate.named for gate in gates):
        words += f" over {counted(named, 'named condition')}"
    return words


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
