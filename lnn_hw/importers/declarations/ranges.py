"""Refuses declared ranges and steps that would change a model's answers, whatever its bits."""

import math

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.importers.integer.check import SourceCheck, differences, worst_beyond
from lnn_hw.importers.integer.samples import spanning
from lnn_hw.rules import spelling
from lnn_hw.rules.fields import Field


def check_ranges(check: SourceCheck, tolerance: float) -> None:
    """Refuses a number that its output's range would clamp by more than the tolerance.

    Of the user's rows, any one counts. Rows that span the inputs' ranges count together.
    """
    numbers = [(k, head.output) for k, head in enumerate(check.heads) if not head.codes]
    if not numbers:
        return
    elsewhere = check.answers(spanning(check.feed, check.samples))
    for k, output in numbers:
        on_user_rows, spanned = check.given[:, k], elsewhere[:, k]
        excess = np.abs(on_user_rows - on_user_rows.clip(0, output.top))
        (clamping,) = differences(output, spanned.clip(0, output.top), spanned)
        if excess.max() > 0.5 + tolerance * output.top:
            value, where, narrower = on_user_rows[excess.argmax()], "on your readings", ""
        elif clamping.exceeds(tolerance):
            value = spanned[np.abs(spanned - output.top / 2).argmax()]
            where, narrower = "within the inputs' declared ranges", ", or narrow those"
        else:
            continue
        raise LnnError(
            f"The {check.source.title} gives {float(output.low) + float(output.step) * value:.6g} "
            f"for '{output.name}' {where}, which its range {float(output.low):g} .. "
            f"{float(output.high):g} would clamp. Declare "
            f"`output {spelling.name(output.name)}: {_span(output, np.r_[on_user_rows, spanned])}`"
            f"{narrower}. An `always` rule can then hold it within limits."
        )


def _span(output: Field, codes: NDArray) -> str:
    """A range on the output's own grid that holds some codes, and the range that it has now."""
    codes = codes.clip(-(2.0**62), 2.0**62)
    ends = min(math.floor(codes.min()), 0), max(math.ceil(codes.max()), output.top)
    low, high = (float(output.low + output.step * end) for end in ends)
    if output.grid == "step":
        return f"{low:.12g} .. {high:.12g} step {float(output.step):.12g}"
    grain = 10.0 ** math.floor(math.log10(high - low) - 1)
    return f"{math.floor(low / grain) * grain:.12g} .. {math.ceil(high / grain) * grain:.12g}"


def check_steps(check: SourceCheck, tolerance: float) -> None:
    """Refuses inputs whose rounding or clamping alone moves the source beyond the tolerance."""
    if difference := worst_beyond(check.rounding, tolerance):
        raise LnnError(
            f"Rounding the readings to their declared steps and ranges already makes the "
            f"{check.source.title} differ from itself {difference}, and the tolerance is "
            f"{tolerance:.2%}. {_remedy(check)}, or raise the tolerance."
        )


def _remedy(check: SourceCheck) -> str:
    """Returns advice on the reading that rounding moves most, relative to its deviation."""
    rounded, exact = check.feed.columns(check.rows)[0], check.readings()
    moved = np.abs(exact - rounded)
    place = int((moved.mean(0) / (exact.std(0) + 1e-30)).argmax())
    reading = check.feed.readings[place]
    if reading.title in check.rows.clamped:
        return f"Widen the range of '{reading.title}', which clamps some of them"
    if moved[:, place].max() > abs(reading.step):
        return f"Correct '{reading.title}', which is not what the table's column of that name holds"
    return f"Declare finer steps, first for '{reading.title}'"
