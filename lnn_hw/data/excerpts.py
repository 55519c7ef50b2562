"""Thins a long stream as it is read, so that memory holds only what training will use."""

import heapq
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from lnn_hw.data.rows import Rows, piece_rows
from lnn_hw.rules.theory import Theory

# Training learns from at most so many results, samples and readings of a stream.
MOST_RESULTS, MOST_SAMPLES, MOST_READINGS = 1_000_000, 8_000_000, 15_000_000
# The multiples of this number, less their whole parts, spread evenly however many are taken.
_GOLDEN = (5**0.5 - 1) / 2


def most_samples(theory: Theory) -> int | None:
    """How many samples training takes, if the rules let it do with pieces of a stream."""
    if not theory.timed or theory.due:
        return None
    return min(MOST_RESULTS * theory.every, MOST_SAMPLES, MOST_READINGS // len(theory.inputs))


def thinned(chunks: Iterable[Rows], most: int, block: int) -> Iterable[Rows]:
    """The chunks of a stream if they have at most so many rows, and else pieces from all over it.

    Each piece is a stream of whole `block`s, and bears the name of its recording.
    """
    chunks, held, count = iter(chunks), [], 0
    for chunk in chunks:
        held.append(chunk)
        if (count := count + len(chunk)) > most:
            excerpt = _PieceReservoir(most, block)
            for each in chain((held.pop(0) for _ in range(len(held))), chunks):
                excerpt.add(each)
            return excerpt.chunks()
    return held


class _PieceReservoir:
    """Keeps the pieces that have the lowest ranks. The first with each label is never dropped."""

    def __init__(self, most: int, block: int) -> None:
        self.most, self.length = most, piece_rows(block)
        self.parts: dict[int, list[Rows]] = {}
        self.ranks: list[tuple[float, int]] = []
        self.labels: set[tuple[str, int]] = set()
        self.protected: set[int] = set()
        self.piece, self.age, self.name, self.kept, self.seen = -1, 0, "1", 0, 0
        self.last: Rows | None = None

    def add(self, chunk: Rows) -> None:
        self.last, self.seen = chunk, self.seen + len(chunk)
        if not len(chunk):
            return
        ages, names = chunk.ages(self.age), iter(chunk.names)
        edges = {0, *np.flatnonzero(ages % self.length == 0).tolist(), len(chunk)}
        for start, end in pairwise(sorted(edges)):
            if ages[start] % self.length == 0:
                self._start_piece(next(names, self.name) if ages[start] == 0 else self.name)
            self._extend(replace(chunk, first=None).take(np.arange(start, end)))
        self.age = int(ages[-1]) + 1

    def _start_piece(self, name: str) -> None:
        """Room is made only between pieces, when it is known which labels the last one had."""
        while self.kept > self.most and self.ranks:
            _, piece = heapq.heappop(self.ranks)
            if piece not in self.protected:
                self.kept -= sum(map(len, self.parts.pop(piece)))
        self.piece, self.name = self.piece + 1, name
        self.parts[self.piece] = []
        heapq.heappush(self.ranks, (-(self.piece * _GOLDEN % 1), self.piece))

    def _extend(self, part: Rows) -> None:
        parts, first = self.parts[self.piece], np.zeros(len(part), bool)
        first[0] = not parts
        parts.append(replace(part, first=first, names=() if parts else (self.name,)))
        self.kept += len(part)
        for output, targets in part.targets.items():
            held = (
                {(output, k) for k in np.unique(targets).tolist()}
                if targets.dtype.kind != "f"
                else set()
            )
            if held - self.labels:
                self.labels |= held
                self.protected.add(self.piece)

    def chunks(self) -> list[Rows]:
        """The last has what only the end of the stream tells, such as its notes."""
        self._start_piece(self.name)
        *kept, final = (part for parts in self.parts.values() for part in parts)
        last = self.last
        assert last is not None
        note = f"Learned from {self.kept:,} of the {self.seen:,} samples, "
        note += "from all over the recordings."
        notes = (*last.notes, note)
        return [
            *kept,
            replace(final, clamped=last.clamped, group_names=last.group_names, notes=notes),
        ]
