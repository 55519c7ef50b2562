"""Writes the recordings of a demo."""

from io import BytesIO
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from lnn_hw.errors import LnnError


def wav_bytes(samples: NDArray[np.int16], rate: int) -> bytes:
    soundfile.write(sound := BytesIO(), samples, rate, format="WAV")
    return sound.getvalue()


def write_new(path: Path, content: bytes) -> None:
    """Writes a file, but refuses to overwrite one that has other content."""
    if path.exists() and path.read_bytes() != content:
        raise LnnError(f"{path} is in the way. Move it, or use another folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
