"""Imports another tool's rule base as a theory that gives that tool's answers."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from lnn_hw.rulebases import fcl, fis
from lnn_hw.rulebases.precision import checked, shown_readings
from lnn_hw.rulebases.reference import answers
from lnn_hw.rulebases.rulebase import RuleBase
from lnn_hw.rulebases.survey import Expected, ReadingSurvey, expected, survey
from lnn_hw.rules.source import SourceText
from lnn_hw.rules.theory import Theory

# Dialects whose answers are this close, as a share of the output's range, agree on a file.
AGREEMENT = 0.002
_FORMATS = ((fcl, ".fcl", r"END_FUNCTION_BLOCK\b"), (fis, ".fis", r"\[System]"))


@lru_cache(maxsize=4)
def imported(source: SourceText, read: Callable[[SourceText], Theory]) -> Theory | None:
    """The theory of an FCL or FIS file, or None for a rule file.

    `read` parses the rule text that the file is translated to. A format is known by its suffix, or
    by a line that no rule file could hold.
    """
    for reader, suffix, mark in _FORMATS:
        if source.name.lower().endswith(suffix) or re.search(rf"(?m)^[ \t]*{mark}", source.text):
            base, *others = reader.readings(source)
            tried = survey(base)
            wanted = [expected(base, output, tried.readings) for output in base.outputs]
            for other in others:
                _refuse_disagreement(base, other, tried, wanted, reader.COMMENT)
            _refuse_held_values(base, tried, wanted)
            return checked(base, tried, wanted, read)
    return None


def _refuse_disagreement(
    base: RuleBase, other: RuleBase, tried: ReadingSurvey, wanted: list[Expected], comment: str
) -> None:
    disputed = [key for key, value in base.choices.items() if other.choices.get(key) != value]
    if not disputed:
        return
    # Both are sampled alike, so that only what the file means can differ.
    alike = replace(other, dialect=base.dialect)
    for output, reference in zip(other.outputs, wanted, strict=True):
        other_answers, _ = answers(alike, output, tried.readings)
        apart = np.nan_to_num(abs(other_answers - reference.answers))
        apart[np.isnan(other_answers) != np.isnan(reference.answers)] = (
            reference.size * 2 * AGREEMENT
        )
        if apart[row := apart.argmax()] > AGREEMENT * reference.size:
            (at, what), names = disputed[0], (base.dialect.name, other.dialect.name)
            raise base.source.error(
                at,
                f"tools differ on {what}: where {shown_readings(base, tried.readings[row])}, "
                f"'{output.name}' is {reference.answers[row]:g} for {names[0]} and "
                f"{other_answers[row]:g} for {names[1]}. Name the file's dialect in a comment: "
                f"{' or '.join(repr(comment.format(name)) for name in names)}.",
            )


def _refuse_held_values(base: RuleBase, tried: ReadingSurvey, wanted: list[Expected]) -> None:
    for output, reference in zip(base.outputs, wanted, strict=True):
        if output.hold_at is not None and (silent := np.isnan(reference.answers)).any():
            raise base.source.error(
                output.hold_at,
                f"keeping the last value of '{output.name}' is not supported, and no rule fires "
                f"where {shown_readings(base, tried.readings[silent.argmax()])}. "
                "Give it a number as its default instead.",
            )
