"""The sizes beyond which recordings are refused. docs/guides/layouts.md lists them."""

from pathlib import Path

from lnn_hw.errors import LnnError

MAX_FILES = 100_000
# Rows times columns, of all that one command holds in memory.
MAX_READINGS = 200_000_000
# The same for one file that is read whole, or one recording that is resampled.
MAX_FILE_READINGS = 50_000_000
# The bytes of a file that is read whole. JSON and CBOR grow thirtyfold as Python's objects.
MAX_BYTES, MAX_DOCUMENT_BYTES = 1 << 29, 1 << 26
# A recording may be resampled to a rate that is so many times higher or lower.
MAX_RATE_RATIO = 1000
# `init` finds recordings within a file only if they usually have so many rows.
LEAST_RECORDING = 5


def check_bytes(path: Path, most: int = MAX_BYTES) -> None:
    if path.stat().st_size > most:
        raise LnnError(
            f"{path}: a file of this kind may have at most {most >> 20:,} MB. "
            "Cut it into parts, or save it as CSV or WAV."
        )


def check_readings(place: Path | str, count: float) -> None:
    if count > MAX_FILE_READINGS:
        raise LnnError(
            f"{place}: it would give over {MAX_FILE_READINGS:,} readings, which is the most for a "
            "file that is read whole. Cut it into parts."
        )
