"""The names of the signals and outputs that the compiler adds to those of a rule file."""

from lnn_hw.rules.fields import Field

# The name of the signal that is true where an event or a trip has a result computed.
DUE = "a result is due"
# The names of the signal that is true where an event is taken, and of the one that restarts.
EVENT, RESTART = "an event is taken", "a clip ends"
# The name of the signal that is true where an interlock trips, whose result is never withheld.
URGENT = "an interlock trips"
# The name of the output that counts the events that came too soon.
LOST = "events_lost"


def verdict(output: Field, label: str) -> str:
    """The name of the signal that says how strongly the rules conclude a label."""
    return f"{output.name} is {label}"


def score(output: Field, label: str = "") -> str:
    """The name of a label's verdict plus its points, or of a number's estimate plus its points."""
    return f"{output.name} scores {label}" if label else f"{output.name} with points"


def silence(output: Field) -> str:
    """The name of the signal that says how far no rule concludes anything about an output."""
    return f"no rule for {output.name}"


def estimate(output: Field) -> str:
    """The name of the code that the beliefs conclude for a number."""
    return f"{output.name} by rules"


def gap(output: Field) -> str:
    """The name of the output that flags where no rule for a number fires."""
    return f"{output.name}_no_rule"


def deciders(output: Field) -> list[str]:
    """The names of all the signals that the compiler may add to decide an output."""
    names = [verdict(output, label) for label in output.labels] or [estimate(output), gap(output)]
    if output.anomaly:
        names.append(f"{output.name}_score")
    return [silence(output), *names, *(score(output, label) for label in output.labels or [""])]
