"""Judges whether a check that found no mismatch has shown anything. Every check ends here.

A check that compared no result fails. One that saw an output at only one value would also pass
with that output tied to a constant, so it names the output and says why it saw no other value.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.model.ports import Word
from lnn_hw.verification.subject import Subject

# Why a check may see an output at only one value, by the output's name.
Reasons = Mapping[str, str]
NEVER_CHANGES = "no input can change it"
NOT_FOUND = "no samples were found that change it"
REMEDY = (
    "Give rows in which a result is due, as in `lnn-hw verify DIR DATA` or `lnn-hw build DIR "
    "DATA`, and check that the condition after `decide when` can hold."
)


class NothingCompared(LnnError):
    """The error for a check that had no result to compare."""


def never_changes(subject: Subject) -> str:
    """Returns the reason to give for an output that is proven to be constant."""
    if subject.fixed and subject.ports.graph.tunables:
        return f"{NEVER_CHANGES} while the tunables are as they start"
    return NEVER_CHANGES


def too_long(samples: int) -> str:
    return (
        f"the shortest stream found to change it has {samples:,} samples, which is more than this "
        "check has time for"
    )


class ComparedResults:
    """A running count of the results that a check has compared, with each output's values."""

    def __init__(self, outputs: Word, reasons: Reasons | None = None) -> None:
        self.fields, self.results = outputs.fields, 0
        self.values = [np.zeros(0, np.int64) for _ in self.fields]
        self.reasons = dict(reasons or {})

    def add(self, codes: NDArray) -> None:
        """Counts results, each of which is a row of output codes."""
        if len(codes):
            self.results += len(codes)
            self.values = [np.union1d(*both) for both in zip(self.values, codes.T, strict=True)]

    @property
    def lacking(self) -> list[int]:
        """The outputs that have had no value yet, or only one although they may have another."""
        reasons = (self.reasons.get(field.name, "") for field in self.fields)
        wanted = [1 if reason.startswith(NEVER_CHANGES) else 2 for reason in reasons]
        return [k for k, values in enumerate(self.values) if len(values) < wanted[k]]

    def judge(self, check: str, remedy: str = REMEDY) -> dict[str, Any]:
        """Returns the keys that every check has in the report. Raises an error for no results."""
        if not self.results:
            raise NothingCompared(
                f"{check} compared no result, since none of its samples made one due. {remedy}"
            )
        named = list(zip(self.fields, self.values, strict=True))
        constant = {f.name: self.reasons.get(f.name, NOT_FOUND) for f, x in named if len(x) == 1}
        findings = [
            f"The output '{field.name}' was always {field.shown(int(values[0]))}: "
            f"{constant[field.name]}."
            for field, values in named
            if field.name in constant
        ]
        if len(constant) < len(named):
            findings.append(f"Every {'other ' if constant else ''}output took at least two values.")
        return {
            "results": self.results,
            "values": {field.name: len(values) for field, values in named},
            "constant": constant,
            "findings": findings,
        }
