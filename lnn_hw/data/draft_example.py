"""The example of a rule with which a draft ends."""

from lnn_hw.rules import spelling
from lnn_hw.rules.fields import Field

_EVENT_DELAY = "# Windows end on the result, so also fix its time, as in 'event delay 8'.\n"


def example_rule(inputs: tuple[Field, ...], output: Field, stream: bool, events: bool) -> str:
    """A comment that shows how to write a rule, with one of the user's own inputs."""
    field = next((field for field in inputs if not field.labels), inputs[0])

    def middle(field: Field) -> str:
        if field.labels:
            return spelling.label(field.labels[-1])
        return spelling.number(
            spelling.shortest((field.low + field.high) / 2, field.step * field.top / 10)
        )

    spread = spelling.number(
        spelling.shortest(field.step * field.top / 10, field.step * field.top / 40)
    )
    test = f"is {middle(field)}" if field.labels else f"> {middle(field)} +- {spread}"
    result = "" if output.kind == "bit" else f" is {middle(output)}"
    subject = f"max({field.name} over 16)" if stream and not field.labels else field.name
    return (
        "\n# Write what you know in this form. Training moves any threshold that has a '+-'.\n"
        f"# if {subject} {test} then {output.name}{result}\n"
        f"{_EVENT_DELAY if events else ''}"
    )
