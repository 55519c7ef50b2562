"""WAV and FLAC files, as blocks of readings with a column for each channel.

A sample of any format is a share of full scale, and the rules say what full scale reads.
"""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.limits import MAX_RATE_RATIO, check_readings
from lnn_hw.data.resampling import resampled_sound
from lnn_hw.errors import LnnError
from lnn_hw.rules.conventions import FULL_SCALE_COUNTS, Conventions, Scale, spans_full_scale
from lnn_hw.rules.fields import Field
from lnn_hw.rules.units import COUNTS

BLOCK_SAMPLES = 1 << 18
# Floats that are shares of full scale may peak at up to MOST_OVERSHOOT. Floats that peak above
# PLAINLY_READINGS are certainly the readings themselves.
MOST_OVERSHOOT, PLAINLY_READINGS = 2, 16
# What a writer puts for a length that it does not know yet.
_UNKNOWN_LENGTHS = (0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF)
_MOST_CHUNKS = 64
_AS_THEY_ARE = Scale(Fraction(1))


def is_sound(path: Path) -> bool:
    return path.name.lower().endswith((".wav", ".flac"))


def titles(channels: int) -> list[str]:
    return ["x"] if channels == 1 else [f"ch{k + 1}" for k in range(channels)]


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    import soundfile

    path.open("rb").close()  # libsndfile would not say why a file cannot be opened.
    try:
        with soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise LnnError(
            f"{path}: this cannot be read as a {path.suffix} file "
            f"({error.error_string.rstrip('.')}). Save it again as a .wav file of PCM."
        ) from None


def loss(path: Path, frames: int) -> str:
    """A sentence on the samples that a file lacks, if it holds fewer than its header says."""
    with path.open("rb") as file:
        kind, large = file.read(12)[:4], 0
        if kind == b"fLaC":
            return ""  # Its decoder refuses a file that was cut off.
        order: Any = "big" if kind == b"RIFX" else "little"
        for _ in range(_MOST_CHUNKS):
            head = file.read(8)
            size, start = int.from_bytes(head[4:], order), file.tell()
            if head[:4] == b"ds64":  # RF64 keeps the true length of its data here.
                large = int.from_bytes(file.read(16)[8:], order)
            if head[:4] == b"data":
                stated = large if size in _UNKNOWN_LENGTHS else size
                present = file.seek(0, os.SEEK_END) - start
                if present < stated:
                    return (
                        f"{path}: the file was cut off. It holds {frames:,} samples, and lacks "
                        f"{stated - present:,} of the {stated:,} bytes that its header promises."
                    )
                break
            file.seek(start + size + size % 2)
    return ""


def has_floats(sound: Any) -> bool:
    return sound.subtype in ("FLOAT", "DOUBLE")


def peak(sound: Any) -> tuple[float, bool]:
    """The greatest magnitude in a file, and whether all its samples are whole numbers."""
    greatest, are_integers = 0.0, True
    for block in _samples(sound):
        finite = block[np.isfinite(block)]
        greatest = max(greatest, float(np.abs(finite).max(initial=0)))
        are_integers &= bool((finite == finite.round()).all())
    sound.seek(0)
    return greatest, are_integers


def blocks(
    sound: Any, fields: Sequence[Field], conventions: Conventions, place: str
) -> Iterator[NDArray[np.float64]]:
    """Yields a sound's readings in the units of the `fields`, one for each channel in order."""
    if sound.channels != len(fields) or any(field.kind != "number" for field in fields):
        noun = "channels" if sound.channels > 1 else "channel"
        raise LnnError(
            f"{place}: it has {sound.channels} {noun}, and the rules "
            f"declare {', '.join(field.name for field in fields)}. "
            "Declare one number for each channel, in their order."
        )
    floats, measured, scales = has_floats(sound), cache(lambda: peak(sound)), []
    for field in fields:
        scale = conventions.wav_scale(field)
        if field.name in conventions.wav_scales:
            scale = scale or (_AS_THEY_ARE if floats else None)
        elif conventions.has_wide_counts(field):
            if not floats or measured()[0] <= PLAINLY_READINGS:
                raise _wide_counts(place, field)
            scale = _AS_THEY_ARE
        elif scale is None:
            scale = _by_size(field, floats, measured()[0])
        elif floats:
            scale = _implied_for_floats(field, scale, *measured())
        if scale is None:
            raise _unscaled(place, field, floats)
        scales.append(scale)
    factors, offsets = np.array(scales, float).T
    for block in _at_rate(sound, conventions.arrangement.resampled_to, place):
        with np.errstate(over="ignore"):
            block *= factors
        yield block + offsets if offsets.any() else block


def _at_rate(sound: Any, rate: Fraction | None, place: str) -> Iterator[NDArray[np.float64]]:
    """The samples, resampled to any rate that is given."""
    if not rate or abs(rate - sound.samplerate) < 1:
        yield from _samples(sound)
        return
    ratio = float(rate / sound.samplerate)
    if not 1 / MAX_RATE_RATIO <= ratio <= MAX_RATE_RATIO:
        raise LnnError(
            f"{place}: it has {sound.samplerate:,} samples a second, which is over "
            f"{MAX_RATE_RATIO:,} times from the rate of {float(rate):,.10g}. Correct the rate."
        )
    check_readings(place, sound.frames * sound.channels * max(ratio, 1))
    if blocks := list(_samples(sound)):
        yield resampled_sound(np.concatenate(blocks), sound.samplerate, rate)


def _samples(sound: Any) -> Iterator[NDArray[np.float64]]:
    while len(block := sound.read(BLOCK_SAMPLES // sound.channels + 1, "float64", always_2d=True)):
        yield block


def _by_size(field: Field, floats: bool, peak: float) -> Scale | None:
    """Chooses the scale by a sound's peak, for an input whose declaration implies none.

    Such an input could hold PCM's counts or a file's floats. A sound is read in the one format in
    which it suits the range, and never in both.
    """
    reach = 0 if field.unit else max(-field.low, field.high)
    suits_counts = peak * FULL_SCALE_COUNTS <= MOST_OVERSHOOT * reach
    if floats:
        return None if peak and suits_counts else _AS_THEY_ARE
    return Scale(Fraction(FULL_SCALE_COUNTS)) if suits_counts else None


def _implied_for_floats(
    field: Field, implied: Scale, peak: float, are_integers: bool
) -> Scale | None:
    """Returns the scale for a file of floats, or None if it is in doubt.

    Floats may be shares of full scale, or the readings themselves.
    """
    if implied == _AS_THEY_ARE or (not peak and not implied.offset):
        return implied
    if spans_full_scale(field):
        return implied if peak <= MOST_OVERSHOOT else None
    fine = field.step < 1 and max(-field.low, field.high) < FULL_SCALE_COUNTS - 1
    is_counts = field.unit == COUNTS or not (field.unit or fine)
    if peak > MOST_OVERSHOOT:
        return _AS_THEY_ARE if peak > PLAINLY_READINGS or are_integers or not is_counts else None
    return implied if is_counts and not are_integers else None


def _wide_counts(place: str, field: Field) -> LnnError:
    full = 1 << (math.ceil(max(-field.low, field.high)) - 1).bit_length()
    return LnnError(
        f"{place}: the range of '{field.name}' is far wider than 16-bit counts, and nothing says "
        f"what a sample at full scale reads. Give the rules the line 'wav scale {full}' for counts "
        f"of {full.bit_length()} bits, or 'wav scale {FULL_SCALE_COUNTS}' for those of 16."
    )


def _unscaled(place: str, field: Field, floats: bool) -> LnnError:
    example = f"wav scale {float(max(-field.low, field.high)):g} {field.unit}".rstrip()
    remedy = f"Give the rules a line such as '{example}'"
    if floats:
        remedy += ", or 'wav scale none' if the file's floats are the readings themselves"
    return LnnError(
        f"{place}: nothing says what a sample at full scale reads as '{field.name}'. {remedy}."
    )
