"""The tools that write rule bases, and how to tell which of them a file is for."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from lnn_hw.rules.source import SourceText, listing

Span = tuple[Fraction, Fraction]


@dataclass(frozen=True)
class Dialect:
    """One tool's way of computing a rule base.

    The tool cuts an output's range into `cells`, and reads its shapes at some `samples`. They are a
    cell apart, and the first lies `offset` cells from the low end. To the tool, truths that are
    less than `epsilon` apart are equal, so a rule that is weaker does not fire.
    """

    name: str
    cells: int
    samples: int
    offset: Fraction = Fraction(0)
    epsilon: Fraction = Fraction(0)

    def ends(self, span: Span) -> Span:
        """The first and the last sample."""
        width = (span[1] - span[0]) / self.cells
        first = span[0] + self.offset * width
        return first, first + (self.samples - 1) * width


MATLAB = Dialect("MATLAB", 100, 101)
OCTAVE = Dialect("Octave", 100, 101)
FUZZYLITE = Dialect("fuzzylite", 100, 100, Fraction(1, 2), Fraction("1e-6"))
JFUZZYLOGIC = Dialect("jFuzzyLogic", 1000, 1000)
# IEC 61131-7 integrates, for which these samples stand.
IEC = Dialect("IEC", 1000, 1000, Fraction(1, 2))

_NAMED = re.compile(
    r"(?im)(?:\(\*|/\*|//|[#%])[ \t]*"
    r"(?:dialect[ \t]*:[ \t]*(\w*)|[^\n]{0,40}generated with (fuzzylite))"
)


def candidates(
    source: SourceText, known: tuple[Dialect, ...], objections: Iterable[Dialect]
) -> list[Dialect]:
    """The dialect that a comment names, or else those with the fewest `objections`."""
    by_name = {dialect.name.lower(): dialect for dialect in known}
    for comment in sorted(_NAMED.finditer(source.text), key=lambda match: match[1] is None):
        if (name := (comment[2] or comment[1]).lower()) not in by_name:
            names = listing(dialect.name for dialect in known)
            raise source.error(comment.start(), f"this format has no such dialect. Use {names}.")
        return [by_name[name]]
    counts = Counter(objections)
    return [dialect for dialect in known if counts[dialect] == min(counts[d] for d in known)]
