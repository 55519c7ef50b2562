"""Finds what divides a file's rows into streams, and whether the recordings must be resampled."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import label_lists, resampling
from lnn_hw.data.detect.findings import Findings, spread
from lnn_hw.data.detect.glance import Glance, glance_at
from lnn_hw.data.limits import LEAST_RECORDING
from lnn_hw.data.rates import RATE_TOLERANCE
from lnn_hw.data.stamps import LONG_STEP, step_of
from lnn_hw.errors import LnnError
from lnn_hw.rules import spelling, units
from lnn_hw.rules.limits import MAX_NAME

# So many recordings are looked at, until they have so many bytes in all.
MOST_RECORDINGS, MOST_BYTES = 200, 1 << 26
# Stamps that stray further than so many steps from a straight line are no mere jitter.
MOST_JITTER = 1.5
# A logger may lose up to this share of its rows before they are worth filling in.
MOST_UNUSUAL = 0.15


@dataclass(frozen=True)
class FileTiming:
    """The timing of one file's samples.

    Attributes:
        rate: Their number in a second, between any gaps.
        doubt: The share by which that may be wrong.
        is_uneven: Whether the time between them varies too much to be taken as constant.
        gap: The shortest pause in seconds that is a gap, if it has any or its stamps start again.
    """

    rate: float
    doubt: float = 0
    is_uneven: bool = False
    gap: float | None = None


def find(findings: Findings) -> None:
    """Settles the gaps, the empty lines and the rate of a stream.

    The rows of a plain table have no order, so neither gaps nor empty lines divide them.
    """
    if findings.stream:
        sessions = _glances(findings)
        _find_empty_lines(findings, [glance for session in sessions for glance in session])
        _find_rate(findings, sessions)


def _glances(findings: Findings) -> list[list[Glance]]:
    """Glances at the files of some recordings. A faulty file is left for the survey to name."""
    sessions, size = [], 0
    for recording in spread(findings.training(), MOST_RECORDINGS):
        paths = [path for _, path in recording.sensors] or [recording.path]
        with suppress(LnnError):
            sessions.append([glance_at(path, findings.wanted(path)) for path in paths])
        if (size := size + sum(path.stat().st_size for path in paths)) > MOST_BYTES:
            break
    return sessions


def _find_empty_lines(findings: Findings, glances: Sequence[Glance]) -> None:
    """Empty lines divide clips if the clips have one length, or if the stamps start again there."""
    if findings.choices.empty_lines:
        findings.settle(empty_lines=findings.choices.empty_lines == "split")
        return
    divided = [glance for glance in glances if glance.empty_lines]
    if not divided:
        return
    lengths = np.concatenate([np.diff([*glance.starts, glance.count]) for glance in divided])
    if np.median(lengths) < LEAST_RECORDING:
        return
    if all(glance.stamps is not None for glance in divided):
        pauses = np.concatenate(list(map(_pauses_at_starts, divided)))
        if not pauses.any():
            return
        if pauses.mean() > 0.5:
            findings.settle(empty_lines=True)
            return
    is_common = 2 * len(divided) > len(glances)
    is_alike = (np.abs(lengths - np.median(lengths)) <= np.median(lengths) / 10).mean() > 0.75
    if is_alike and (len(lengths) > 2 * len(divided) or (is_common and len(divided) > 1)):
        findings.settle(empty_lines=True)
    elif len(lengths) > 3 * len(divided) or (is_common and len(divided) > 1):
        raise LnnError(
            f"{findings.path}: empty lines, comments or repeated headers divide the rows into "
            f"stretches of {lengths.min():,} to {lengths.max():,}. If each is a recording of its "
            "own, give --empty-lines split. If they mean nothing, give --empty-lines skip."
        )


def _pauses_at_starts(glance: Glance) -> NDArray[np.bool_]:
    """For each empty line of a file, whether its stamps pause or start again there."""
    assert glance.stamps is not None
    steps = np.diff(glance.stamps)[np.array(glance.starts[1:]) - 1]
    return (steps < 0) | (steps > 3 * resampling.usual_step(glance.stamps))


def _find_rate(findings: Findings, sessions: list[list[Glance]]) -> None:
    choices, is_joined = findings.choices, len(findings.arrangement.sensors) > 1
    timed = next((glance for session in sessions for glance in session if glance.title), None)
    unit = (timed.unit or _unit_for(findings, timed)) if timed else ""
    is_declarable = timed and timed.title.isprintable() and len(timed.title) <= MAX_NAME
    if timed and unit and is_declarable and not timed.unit and _is_edge_impulse(findings):
        findings.conventions = replace(
            findings.conventions, time_column=timed.title, time_unit=unit
        )
    splits = findings.arrangement.empty_lines
    timings = [
        list(filter(None, (_file_timing(glance, unit, splits) for glance in files)))
        for files in sessions
    ]
    # A recording's rate is that of its fastest sensor.
    fastest_sensors = [
        max(session_timings, key=lambda timing: timing.rate)
        for session_timings in timings
        if session_timings
    ]
    if not fastest_sensors:
        if choices.resample:
            raise LnnError(
                f"{findings.path}: nothing tells its rate, so it cannot be resampled. It needs "
                "time stamps with a unit, as in 'time [ms]', or a rate in a signals.toml."
            )
        return
    slowest, fastest = (
        pick(fastest_sensors, key=lambda timing: timing.rate) for pick in (min, max)
    )
    differ = fastest.rate > slowest.rate * (1 + RATE_TOLERANCE + slowest.doubt + fastest.doubt)
    is_uneven = 2 * sum(timing.is_uneven for timing in fastest_sensors) >= len(fastest_sensors)
    # A rate far above that of every recording is more likely a mistake than a request to upsample.
    is_plausible = not choices.rate or choices.rate <= LONG_STEP * fastest.rate
    resamples = choices.resample or ((is_joined or differ or is_uneven) and is_plausible)
    if is_joined and not resamples:
        raise LnnError(
            f"{findings.path}: its fastest sensor has {fastest.rate:,.4g} samples a second, and "
            f"--rate is {choices.rate:,.10g}. Correct the rate, or give --resample."
        )
    gaps = [timing.gap for session_timings in timings for timing in session_timings if timing.gap]
    # If the given rate is far below that between the pauses, the rows only come in bursts.
    if (
        gaps
        and not is_joined
        and (resamples or slowest.rate <= LONG_STEP * (choices.rate or math.inf))
    ):
        findings.settle(longest_gap=spelling.shortest(max(gaps), max(gaps) / 10))
    if resamples:
        rate = (
            Fraction(str(choices.rate)) if choices.rate else _common_rate(fastest_sensors, differ)
        )
        findings.settle(resampled_to=rate)
        findings.rate, findings.stream = float(rate), True
    elif (gaps or splits) and not (findings.rate or differ):
        findings.rate = float(_common_rate(fastest_sensors, differ))
    if differ and resamples:
        findings.notes.append(
            f"The recordings have {slowest.rate:,.4g} to {fastest.rate:,.4g} samples a second, "
            f"and are resampled to {findings.rate:,.10g}. --rate gives another."
        )
    if timed and unit and is_declarable and findings.arrangement.follows_stamps:
        findings.conventions = replace(
            findings.conventions, time_column=timed.title, time_unit=unit
        )


def _is_edge_impulse(findings: Findings) -> bool:
    source = findings.arrangement.labels
    is_listed = source is not None and source.text == label_lists.EDGE_IMPULSE
    return is_listed or ".ingestion-" in findings.training()[0].path.name


def _unit_for(findings: Findings, glance: Glance) -> str:
    """The unit of stamps that state none, if the given rate or the maker's format shows it."""
    assert glance.stamps is not None
    if glance.title == "timestamp" and _is_edge_impulse(findings):
        return "ms"
    step, rate = resampling.usual_step(glance.stamps), findings.rate or glance.rate
    for unit in ("s", "ms", "us", "ns") if rate and step else ():
        if rate and 1 / 10 <= step * float(units.SECONDS[unit]) * rate <= 10:
            return unit
    return ""


def _file_timing(glance: Glance, unit: str, splits: bool) -> FileTiming | None:
    unit = glance.unit or unit
    if glance.stamps is None or not unit:
        return FileTiming(glance.rate) if glance.rate else None
    seconds = glance.stamps * float(units.SECONDS[unit])
    if not (step := step_of(seconds, "s")):
        return None
    gap = resampling.usual_gap(seconds)
    clip_starts = glance.starts if splits or not glance.empty_lines else (0,)
    starts = np.setdiff1d(resampling.stretch_starts(seconds, gap), clip_starts)
    has_gaps = not _are_wraps(glance.stamps, starts).all()
    stretches = resampling.bounds([*starts, *clip_starts], len(seconds))
    is_uneven = _is_uneven(max((seconds[a:b] for a, b in stretches), key=len))
    return FileTiming(1 / step.steady, step.doubt, is_uneven, gap if has_gaps else None)


def _are_wraps(stamps: NDArray[np.float64], rows: NDArray[np.int64]) -> NDArray[np.bool_]:
    """For each of some rows, whether a counter of 16 or 32 bits has overflowed just before it."""
    step, falls = resampling.usual_step(stamps), stamps[rows - 1] - stamps[rows]
    return np.minimum(np.abs(falls + step - 2**16), np.abs(falls + step - 2**32)) <= step


def _is_uneven(seconds: NDArray[np.float64]) -> bool:
    """Whether many steps are unusual, and the stamps do not just jitter about a steady clock."""
    usual = resampling.usual_step(seconds)
    if not usual or resampling.come_in_bursts(seconds):
        return False
    strays = np.abs(seconds - np.linspace(seconds[0], seconds[-1], len(seconds))).max() / usual
    is_unusual = np.abs(np.diff(seconds) - usual) > usual / 4
    return bool(strays > MOST_JITTER and is_unusual.mean() > MOST_UNUSUAL)


def _common_rate(timings: Sequence[FileTiming], differ: bool) -> Fraction:
    """A round rate near that of the slowest recordings, so that none must have samples invented."""
    rates = np.array([timing.rate for timing in timings])
    if differ:
        rates = rates[rates <= rates.min() * (1 + 2 * RATE_TOLERANCE)]
    rate = float(np.median(rates))
    is_exact = not any(timing.doubt > 1e-4 for timing in timings)
    return spelling.shortest(rate, rate * (1e-4 if is_exact else 0.02))
