"""How fields lie in a stream's word. A word is a row of bytes, lowest first, of any length."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray


def positions(widths: Sequence[int]) -> list[int]:
    """Returns the lowest bit of each field in a word. The first field is lowest."""
    return [0, *accumulate(widths)][:-1]


def word_width(widths: Sequence[int]) -> int:
    """Returns the bits of a word, rounded up to the whole bytes that AXI4-Stream carries.

    Spare input bits are ignored, and spare output bits are 0.
    """
    return -(-sum(widths) // 8) * 8


def pack(widths: Sequence[int], codes: NDArray) -> NDArray[np.uint8]:
    """Packs each row of codes into a word."""
    size = word_width(widths) // 8
    limbs = np.zeros((len(codes), -(-size // 8)), "<u8")
    unsigned = codes.astype(np.int64, copy=False).view(np.uint64)
    for rows in _blocks(len(codes)):
        for field, limb, shift in _overlaps(widths):
            limbs[rows, limb] |= _shifted(unsigned[rows, field], -shift)
    return limbs.view(np.uint8)[:, :size]


def unpack(widths: Sequence[int], words: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Unpacks each word into a row of codes."""
    limbs = to_limbs(words)
    codes = np.zeros((len(widths), len(words)), np.uint64)
    for field, limb, shift in _overlaps(widths):
        codes[field] |= _shifted(limbs[:, limb], shift) & (1 << widths[field]) - 1
    return codes.view(np.int64).T


def to_limbs(words: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Splits each word into 64-bit numbers, called limbs, the lowest first."""
    count, size = words.shape
    padded = np.zeros((count, -(-size // 8) * 8), np.uint8)
    padded[:, :size] = words
    return padded.view("<u8")


def to_ints(words: NDArray[np.uint8]) -> list[int]:
    return [int.from_bytes(word.tobytes(), "little") for word in words]


def from_ints(values: Sequence[int], size: int) -> NDArray[np.uint8]:
    """Turns integers into words of `size` bytes."""
    joined = b"".join(value.to_bytes(size, "little") for value in values)
    return np.frombuffer(joined, np.uint8).reshape(len(values), size)


def _blocks(rows: int) -> Iterator[slice]:
    """Yields slices of rows that stay in the processor's cache while each column is visited."""
    return (slice(start, start + 4096) for start in range(0, rows, 4096))


def _overlaps(widths: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Yields each field with each limb that it overlaps, and its bit at the limb's start."""
    for field, (lsb, width) in enumerate(zip(positions(widths), widths, strict=True)):
        for limb in range(lsb // 64, (lsb + width + 63) // 64):
            yield field, limb, 64 * limb - lsb


def _shifted(values: NDArray, left: int) -> NDArray:
    return values << left if left >= 0 else values >> -left
