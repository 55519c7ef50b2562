""".wav files, as blocks of readings with a column for each channel.

A sample of any format is a share of full scale, and the rules say what full scale reads.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.rules.conventions import FULL_SCALE_COUNTS, Conventions, Scale, spans_full_scale
from lnn_hw.rules.fields import Field

BLOCK_SAMPLES = 1 << 18
# Floats may overshoot full scale, but not by this much. Beyond the second, they are plainly no
# share of it.
MOST_OVERSHOOT, PLAINLY_READINGS = 2, 16
# What a writer puts for a length that it does not know yet.
_UNKNOWN_LENGTHS = (0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF)
_MOST_CHUNKS = 64
_AS_THEY_ARE = Scale(Fraction(1))


def is_wav(path: Path) -> bool:
    return path.suffix.lower() == ".wav"


def titles(channels: int) -> list[str]:
    return ["x"] if channels == 1 else [f"ch{k + 1}" for k in range(channels)]


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    import soundfile

    with path.open("rb") as file:
        try:
            with soundfile.SoundFile(file) as sound:
                yield sound
        except soundfile.LibsndfileError as error:
            raise LnnError(
                f"{path}: this cannot be read as a .wav file ({error.error_string.rstrip('.')}). "
                "Save it again as PCM."
            ) from None


def loss(path: Path, frames: int) -> str:
    """A sentence on the samples that a file lacks, if it holds fewer than its header says."""
    with path.open("rb") as file:
        kind, large = file.read(12)[:4], 0
        order: Any = "big" if kind == b"RIFX" else "little"
        for _ in range(_MOST_CHUNKS):
            head = file.read(8)
            size, start = int.from_bytes(head[4:], order), file.tell()
            if head[:4] == b"ds64":  # RF64 keeps the true length of its data here.
                large = int.from_bytes(file.read(16)[8:], order)
            if head[:4] == b"data":
                stated = large if size in _UNKNOWN_LENGTHS else size
                held = file.seek(0, os.SEEK_END) - start
                if held < stated:
                    return (
                        f"{path}: the file was cut off. It holds {frames:,} samples, and lacks "
                        f"{stated - held:,} of the {stated:,} bytes that its header promises."
                    )
                break
            file.seek(start + size + size % 2)
    return ""


def has_floats(sound: Any) -> bool:
    return sound.subtype in ("FLOAT", "DOUBLE")


def peak(sound: Any) -> tuple[float, bool]:
    """The greatest magnitude in a file, and whether all its samples are whole numbers."""
    greatest, whole = 0.0, True
    for block in _samples(sound):
        finite = block[np.isfinite(block)]
        greatest = max(greatest, float(np.abs(finite).max(initial=0)))
        whole &= bool((finite == finite.round()).all())
    sound.seek(0)
    return greatest, whole


def blocks(
    sound: Any, fields: Sequence[Field], conventions: Conventions, place: str
) -> Iterator[NDArray[np.float64]]:
    """The channels are the inputs in declared order."""
    if sound.channels != len(fields) or any(field.kind != "number" for field in fields):
        raise LnnError(
            f"{place}: it has {sound.channels} channel{'s' * (sound.channels > 1)}, and the rules "
            f"declare {', '.join(field.name for field in fields)}. "
            "Declare one number for each channel, in their order."
        )
    undeclared = any(field.name not in conventions.wav_scales for field in fields)
    floats = peak(sound) if has_floats(sound) and undeclared else None
    scales = []
    for field in fields:
        scale = conventions.wav_scale(field)
        if scale is None and has_floats(sound):
            scale = _AS_THEY_ARE
        elif scale and floats and field.name not in conventions.wav_scales:
            scale = _implied_for_floats(field, scale, *floats)
        if scale is None:
            raise _unscaled(place, field, has_floats(sound))
        scales.append(scale)
    factors, offsets = np.array(scales, float).T
    for block in _samples(sound):
        with np.errstate(over="ignore"):
            block *= factors
        yield block + offsets if offsets.any() else block


def _samples(sound: Any) -> Iterator[NDArray[np.float64]]:
    while len(block := sound.read(BLOCK_SAMPLES // sound.channels + 1, "float64", always_2d=True)):
        yield block


def _implied_for_floats(field: Field, implied: Scale, peak: float, whole: bool) -> Scale | None:
    """Floats may be shares of full scale, or the readings themselves. In doubt, this is None."""
    if implied == _AS_THEY_ARE or (not peak and not implied.offset):
        return implied
    if spans_full_scale(field):
        return implied if peak <= MOST_OVERSHOOT else None
    if peak > PLAINLY_READINGS or (whole and peak >= MOST_OVERSHOOT):
        return _AS_THEY_ARE
    is_counts = field.step >= 1 or max(-field.low, field.high) >= FULL_SCALE_COUNTS - 1
    if is_counts and field.unit in ("", "counts") and peak <= MOST_OVERSHOOT and not whole:
        return implied
    return None


def _unscaled(place: str, field: Field, floats: bool) -> LnnError:
    example = f"wav scale {float(max(-field.low, field.high)):g} {field.unit}".rstrip()
    remedy = f"Give the rules a line such as '{example}'"
    if floats:
        remedy += ", or 'wav scale none' if the file's floats are the readings themselves"
    return LnnError(
        f"{place}: nothing says what a sample at full scale reads as '{field.name}'. {remedy}."
    )
