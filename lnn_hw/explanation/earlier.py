"""Prints the rules of a model of an earlier format, so that they mean today what they meant."""

from lnn_hw.explanation.running import running_theory, unread_lines
from lnn_hw.model.compiler.knowledge import compiled_signals
from lnn_hw.model.network import Model
from lnn_hw.rules.migration import migrated
from lnn_hw.rules.parser import theory_of
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.theory import FORMAT, Theory


def learned_text(model: Model) -> str:
    """The rules that a model runs. Any that now read otherwise are respelled, above the old."""
    if unread := unread_lines(model):
        return current_text(running_theory(model), "\n".join(unread))
    if model.format == FORMAT or not model.learned:
        return model.learned
    theory = theory_of(model)
    text = current_text(theory)
    if text == to_text(theory):
        return model.learned
    old = "".join(f"# {line}".rstrip() + "\n" for line in model.learned.splitlines())
    return (
        f"# The model has format {model.format}. These rules say the same in today's language.\n"
        f"{text}\n# As they were saved:\n{old}"
    )


def current_text(theory: Theory, header: str = "") -> str:
    """A rule file in today's language, for a theory of any format."""
    if theory.format == FORMAT:
        return to_text(theory, header=header)
    bits = {name: truth.bits for name, truth in compiled_signals(theory).tracer.truths.items()}
    return to_text(migrated(theory, bits), header=header)
