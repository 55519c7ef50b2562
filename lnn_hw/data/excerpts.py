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
# The fractional parts of the golden ratio's multiples are evenly spread, however many are taken.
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
    chunks, buffered, count = iter(chunks), [], 0
    for chunk in chunks:
        buffered.append(chunk)
        if (count := count + len(chunk)) > most:
            excerpt = _PieceReservoir(most, block)
            for rows in chain((buffered.pop(0) for _ in range(len(buffered))), chunks):
                excerpt.add(rows)
            return excerpt.chunks()
    return buffered


class _PieceReservoir:
    """A sample of bounded size from the pieces of a stream.

    Each piece gets an evenly spread rank, and those of the lowest ranks are kept. The first piece
    with each label is never dropped.
    """

    def __init__(self, most: int, block: int) -> None:
        self.most, self.length = most, piece_rows(block)
        self.piece_chunks: dict[int, list[Rows]] = {}
        self.ranks: list[tuple[float, int]] = []
        self.labels: set[tuple[str, int]] = set()
        self.protected: set[int] = set()
        self.piece, self.age, self.name, self.kept_rows, self.seen_rows = -1, 0, "1", 0, 0
        self.last: Rows | None = None

    def add(self, chunk: Rows) -> None:
        self.last, self.seen_rows = chunk, self.seen_rows + len(chunk)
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
        """Drops pieces until the rest fit, and starts a new one.

        Pieces are dropped only here, when the labels of the last one are known.
        """
        while self.kept_rows > self.most and self.ranks:
            _, piece = heapq.heappop(self.ranks)
            if piece not in self.protected:
                self.kept_rows -= sum(map(len, self.piece_chunks.pop(piece)))
        self.piece, self.name = self.piece + 1, name
        self.piece_chunks[self.piece] = []
        heapq.heappush(self.ranks, (-(self.piece * _GOLDEN % 1), self.piece))

    def _extend(self, part: Rows) -> None:
        piece_chunks, first = self.piece_chunks[self.piece], np.zeros(len(part), bool)
        first[0] = not piece_chunks
        piece_chunks.append(replace(part, first=first, names=() if piece_chunks else (self.name,)))
        self.kept_rows += len(part)
        for output, targets in part.targets.items():
            labels = (
                {(output, k) for k in np.unique(targets).tolist()}
                if targets.dtype.kind != "f"
                else set()
            )
            if labels - self.labels:
                self.labels |= labels
                self.protected.add(self.piece)

    def chunks(self) -> list[Rows]:
        """Returns the kept pieces. The last carries the whole stream's notes, counts and groups."""
        self._start_piece(self.name)
        *earlier, final = (
            part for piece_chunks in self.piece_chunks.values() for part in piece_chunks
        )
        last = self.last
        assert last is not None
        note = f"Learned from {self.kept_rows:,} of the {self.seen_rows:,} samples, "
        note += "from all over the recordings."
        notes = (*last.notes, note)
        return [
            *earlier,
            replace(final, clamped=last.clamped, group_names=last.group_names, notes=notes),
        ]
