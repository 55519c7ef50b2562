"""Finds whether each line of a table is a sample, a whole clip, or a channel."""

import re
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells, formats, wav
from lnn_hw.data.detect.findings import Findings, spread
from lnn_hw.data.formats import clips
from lnn_hw.errors import LnnError
from lnn_hw.rules.arrangement import LineClips
from lnn_hw.rules.limits import MAX_LABELS

MOST_FILES, MOST_LINES, MOST_CELLS = 12, 2000, 1 << 19
# A line of fewer than LEAST_CELLS is a sample. From DOUBTFUL_CELLS on, it is a sample only if the
# readings show it. From MANY_CELLS on, it has more cells than a stream has channels.
LEAST_CELLS, DOUBTFUL_CELLS, MANY_CELLS = 16, 32, 128
MOST_CHANNELS = 12
# Neighbouring readings that correlate by this much follow one another in time.
LEAST_CORRELATION = 0.3
_CHANNEL_TITLES = re.compile(r"ch|chan|channel|emg|eeg|electrode|sensor|ai|adc", re.IGNORECASE)
_ARCHIVE_NAME = re.compile(r"_(TRAIN|TEST)\.\w+$")


@dataclass
class _Lines:
    """A sample of the lines of some files.

    `rows` holds the first lines of each file. `edges` holds the first two cells and the last cell
    of every line, and `counts` the number of lines in each file.
    """

    header: list[str] = field(default_factory=list)
    rows: list[list[Any]] = field(default_factory=list)
    edges: list[tuple[str, str, str]] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)


def find(findings: Findings) -> None:
    """Settles whether each line is a sample, a clip or a channel, and how a clip is laid out."""
    choices = findings.choices
    paths = [file.path for file in findings.training() if not wav.is_sound(file.path)]
    if choices.lines == "channels":
        findings.settle(line_channels=True)
        findings.stream = True
    if not paths or choices.lines in ("samples", "channels"):
        return
    is_asked = choices.lines == "clips" or bool(choices.channels)
    loaded = formats.load(paths[0])
    if loaded and loaded.is_clips:
        findings.stream = True
        return
    first = list(islice(clips.lines_of(paths[0], loaded), 5))
    if not is_asked and max((len(row) for _, row in first), default=0) < LEAST_CELLS:
        return
    lines = _some_lines(spread(paths, MOST_FILES))
    if not lines.rows or (lines.header and not is_asked and not _may_be_clips(findings, lines)):
        return
    label = _label_place(findings, lines)
    if label is None and is_asked:
        raise LnnError(f"{paths[0]}: a clip's label must be first or last on its line. Move it.")
    if label is None:
        return
    skipped = _counters(lines, label)
    start = skipped + 1 if label == "first" else skipped
    end = -1 if label == "last" else None
    samples = _matrix([row[start:end] for row in lines.rows])
    titled, in_blocks = _titled_channels(lines.header[start:end])
    is_archive = label == "first" and bool(_ARCHIVE_NAME.search(paths[0].name))
    is_certain = is_asked or is_archive or titled
    if not (is_certain or _are_clips(findings, paths[0], lines, samples, bool(label))):
        return
    channels = choices.channels or titled
    if not titled and not is_archive and (blocks := _blocks(samples, channels)):
        channels, in_blocks = blocks, True
    channels = channels or (1 if is_archive else _channels(paths[0], samples))
    findings.settle(line_clips=LineClips(channels, skipped, label, in_blocks))
    findings.target, findings.stream = None, True


def _some_lines(paths: list[Path]) -> _Lines:
    sample = _Lines()
    for path in paths:
        lines, count = clips.lines_of(path, formats.load(path)), 0
        for line in lines:
            if not clips.is_heading(line):
                lines = chain([line], lines)
                break
            sample.header = list(map(str, line[1]))
        rows, size = [], 0
        for count, (_, row) in enumerate(lines, 1):
            sample.edges.append((str(row[0]), str(row[min(1, len(row) - 1)]), str(row[-1])))
            if count <= MOST_LINES // len(paths) and size < MOST_CELLS // len(paths):
                rows.append(list(row))
                size += len(row)
        sample.rows += rows
        sample.counts.append(count)
    if sample.rows and len(sample.header) < len(sample.rows[0]) - 1:
        sample.header = []  # That was a title.
    return sample


def _may_be_clips(findings: Findings, lines: _Lines) -> bool:
    """Whether a header only numbers the samples, in a table that is to be read as a stream."""
    stems = [re.sub(r"[\W\d_]+", "", title) for title in lines.header if re.search(r"\d", title)]
    is_numbered = len(stems) >= len(lines.header) - 3 and 8 * len(set(stems)) <= len(stems)
    return findings.stream and is_numbered and not any(map(_CHANNEL_TITLES.fullmatch, stems))


def _label_place(findings: Findings, lines: _Lines) -> Any:
    """Which cell of a line is its label: "first", "last" or "". It is None if another is."""
    width, titles = len(lines.rows[0]), list(map(cells.folded, lines.header))
    if target := findings.target:
        names = [titles[0], titles[-1]] if titles else ["1", str(width)]
        places = zip(names, ("first", "last"), strict=True)
        return next((place for name, place in places if name == cells.folded(target)), None)
    inner = _matrix([row[1:-1] for row in lines.rows])
    for place, k in (("first", 0), ("last", -1)):
        edge = [cell[k].strip() for cell in lines.edges]
        is_titled = bool(titles) and titles[k] in ("label", "class", "target")
        if is_titled or (_are_labels(edge, inner) and not _numbers_the_lines(lines, k)):
            return place
    return ""


def _numbers_the_lines(lines: _Lines, k: int) -> bool:
    """Whether an edge's cells count each file's lines from 0 or 1, as a data frame's index does."""
    edge = [cell[k].strip() for cell in lines.edges]
    counts = ([str(n + start) for count in lines.counts for n in range(count)] for start in (0, 1))
    is_untitled = k == 0 and lines.header[:1] == [""]
    return (is_untitled or max(lines.counts) > 2) and edge in counts


def _are_labels(edge: list[str], inner: NDArray[np.float64]) -> bool:
    """Whether the cells at one end of the lines are words, or a few whole numbers among others."""
    distinct = set(edge)
    if any(cells.is_clock(cell) or cell.lower() in cells.MISSING for cell in distinct):
        return False
    values = clips.numbers(list(distinct))
    if np.isnan(values).all():
        return len(distinct) <= MAX_LABELS
    if not inner.size or (values != values.round()).any():
        return False
    if not 1 < len(distinct) <= min(MAX_LABELS, len(edge) / 2):
        return False
    if (inner == inner.round()).mean() < 0.9:
        return True
    usual = np.median([len(np.unique(column)) for column in spread(list(inner.T), 16)])
    return bool(3 * len(distinct) <= usual)


def _counters(lines: _Lines, label: str) -> int:
    """Returns how many cells to skip before the samples: 1 for a time or a counter, or else 0."""
    edge = [cell[1 if label == "first" else 0] for cell in lines.edges[: lines.counts[0]]]
    if 2 * sum(cells.is_number(cell) for cell in edge) < len(edge):
        return int(not np.isfinite(clips.numbers(edge)).any())
    steps = np.diff(clips.numbers(edge))
    is_steady = len(steps) >= 7 and bool((steps > 0).all())
    return int(is_steady or _numbers_the_lines(lines, 1 if label == "first" else 0))


def _matrix(rows: list[list[Any]]) -> NDArray[np.float64]:
    """The readings of some lines, as far as most of the lines go. A damaged one counts as 0."""
    numbers = [np.nan_to_num(values, posinf=0, neginf=0) for values in map(clips.numbers, rows)]
    lengths = list(map(clips.filled_length, rows))
    width = int(np.quantile(lengths, 0.25, method="lower"))
    long_enough = (
        values for values, length in zip(numbers, lengths, strict=True) if length >= width
    )
    return np.array([values[:width] for values in long_enough]).clip(-1e30, 1e30)


def _are_clips(
    findings: Findings, path: Path, lines: _Lines, samples: NDArray[np.float64], has_label: bool
) -> bool:
    width = samples.shape[1]
    if width < LEAST_CELLS:
        return False
    # With --target and nothing on time, it may be a plain table of many inputs.
    is_table = bool(findings.target) and not findings.stream
    question = LnnError(
        f"{path}: each line has {width:,} readings. If a line is a whole clip, give --lines clips. "
        f"If it is one sample of {width:,} inputs, give --lines samples."
        + (
            " If it is one channel, give --lines channels."
            if max(lines.counts) <= MOST_CHANNELS
            else ""
        )
    )
    if max(lines.counts) <= MOST_CHANNELS and width >= DOUBTFUL_CELLS and not is_table:
        if max(lines.counts) > 1 and not has_label:
            raise question
        return True
    spreads = samples.std(axis=0)
    centred = (samples - samples.mean(axis=0)) / np.where(spreads > 0, spreads, 1)
    between_lines = abs(_correlation(centred[1:], centred[:-1]))
    lags = range(1, min(MOST_CHANNELS, width // 4) + 1)
    within_lines = max(abs(_correlation(centred[:, lag:], centred[:, :-lag])) for lag in lags)
    is_smooth, is_stream = within_lines >= LEAST_CORRELATION, between_lines >= LEAST_CORRELATION
    low, high = np.quantile(spreads, [0.1, 0.9])
    are_alike = high <= 10 * low or _period(samples) > 1
    if is_table:
        if is_smooth and are_alike and width >= MANY_CELLS:
            raise question
        return False
    if width < DOUBTFUL_CELLS:
        if is_smooth and are_alike and not is_stream and findings.stream:
            raise question
        return False
    if width < MANY_CELLS and (not are_alike or (is_stream and not is_smooth)):
        return False
    if are_alike and (width >= MANY_CELLS or (is_smooth and not is_stream)):
        return True
    raise question


def _titled_channels(titles: list[str]) -> tuple[int, bool]:
    """How many channels titles such as `x0, y0, x1, y1` show, or 0, and if they are in blocks."""
    stems = [re.sub(r"[\W\d_]+", "", title) for title in titles]
    names = list(dict.fromkeys(stems))
    if len(names) > 1 and stems == names * (len(stems) // len(names)):
        return len(names), False
    if len(names) > 1 and stems == np.repeat(names, len(stems) // len(names)).tolist():
        return len(names), True
    return 0, False


def _blocks(samples: NDArray[np.float64], channels: int) -> int:
    """Returns the number of channels if a line holds them one after another, or else 0.

    Jumps in otherwise smooth readings show where one channel ends and the next begins.
    """
    width, steps = samples.shape[1], np.abs(np.diff(samples, axis=1)).mean(axis=0)
    for count in reversed(_divisors(width)[1:]):
        ends = np.arange(1, count) * (width // count) - 1
        is_jump = steps[ends].min() > 2 * np.quantile(np.delete(steps, ends), 0.95)
        if is_jump and channels in (0, count) and width // count > MOST_CHANNELS:
            return count
    return 0


def _channels(path: Path, samples: NDArray[np.float64]) -> int:
    """Returns how many channels are interleaved on a line, or asks if that is in doubt.

    A power of two of samples supports a guess, since NanoEdge's buffers have such lengths.
    """
    width = samples.shape[1]
    if width < 2:
        return 1
    period, divisors = _period(samples), _divisors(width)
    changes = {c: float(np.mean((samples[:, c:] - samples[:, :-c]) ** 2)) for c in divisors}
    is_smooth = changes[1] <= 2 * (1 - LEAST_CORRELATION) * samples.var()
    if period == 1 and not is_smooth:
        smoother = (c for c in divisors[1:] if changes[c] < 0.6 * changes[1])
        period = next(smoother, 1)
    is_buffer = (width // period).bit_count() == 1
    if period == 1 and (is_smooth or width % 3):
        return 1
    if period in (3, 6, 9) and (is_buffer or _period(samples) == period):
        return period
    guess = f" It looks like {period}." if period > 1 else ""
    raise LnnError(
        f"{path}: each line is a clip of {width:,} readings, and nothing shows for certain how "
        f"many channels take turns in it.{guess} Give their number, as in --channels {period}."
    )


def _period(samples: NDArray[np.float64]) -> int:
    """After how many columns their means, spreads and steps repeat, or 1 if they show no period."""
    width = samples.shape[1]
    steps = np.abs(np.diff(samples, axis=1)).mean(axis=0)
    measures = samples.mean(axis=0), samples.std(axis=0), steps

    def criterion(period: int) -> float:
        """The Bayesian information criterion, with a triple penalty for each parameter."""
        total = 0.0
        for values in measures:
            turns = [values[k::period] for k in range(period)]
            left = sum(float(((turn - turn.mean()) ** 2).sum()) for turn in turns)
            floor = 1e-9 * float(samples.var()) * width + 1e-300
            total += len(values) * np.log(left + floor) + 3 * period * np.log(len(values))
        return total

    return min(_divisors(width), key=criterion)


def _divisors(width: int) -> list[int]:
    return [c for c in range(1, MOST_CHANNELS + 1) if c == 1 or (width % c == 0 and width >= 4 * c)]


def _correlation(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """Returns the correlation of two arrays whose columns have mean 0 and deviation 1."""
    return float(np.mean(first * second)) if first.size else 0.0
