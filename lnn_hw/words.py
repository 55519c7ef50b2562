"""How fields lie in a stream's word. A word is a row of bytes, lowest first, of any length."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray


def positions(widths: Sequence[int]) -> list[int]:
    """The lowest bit of each field of a stream's word. The first field is lowest."""
    return [0, *accumulate(widths)][:-1]


def word_width(widths: Sequence[int]) -> int:
    """AXI4-Stream carries whole bytes. Spare input bits are ignored and spare output bits are 0."""
    return -(-sum(widths) // 8) * 8


def pack(widths: Sequence[int], codes: NDArray) -> NDArray[np.uint8]:
    """The word for each row of codes."""
    words = np.zeros((len(codes), word_width(widths) // 8), np.uint8)
    for field, byte, shift in _overlaps(widths):
        words[:, byte] |= _shifted(codes[:, field], -shift).astype(np.uint8)
    return words


def unpack(widths: Sequence[int], words: NDArray[np.uint8]) -> NDArray[np.int64]:
    """The row of codes in each word."""
    codes = np.zeros((len(widths), len(words)), np.int64)
    for field, byte, shift in _overlaps(widths):
        codes[field] |= _shifted(words[:, byte].astype(np.int64), shift) & (1 << widths[field]) - 1
    return codes.T


def to_ints(words: NDArray[np.uint8]) -> list[int]:
    return [int.from_bytes(word.tobytes(), "little") for word in words]


def from_ints(values: Sequence[int], size: int) -> NDArray[np.uint8]:
    """Words of `size` bytes."""
    joined = b"".join(value.to_bytes(size, "little") for value in values)
    return np.frombuffer(joined, np.uint8).reshape(len(values), size)


def _overlaps(widths: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each field with each byte that holds part of it, and the field's bit where that starts."""
    for field, (lsb, width) in enumerate(zip(positions(widths), widths, strict=True)):
        for byte in range(lsb // 8, (lsb + width + 7) // 8):
            yield field, byte, 8 * byte - lsb


def _shifted(values: NDArray, left: int) -> NDArray:
    return values << left if left >= 0 else values >> -left
