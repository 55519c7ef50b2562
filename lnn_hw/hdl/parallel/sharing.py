"""Finds the sums of two terms that several dot products of a layer have in common."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lnn_hw.hdl.digits import signed_digits

# Operands are searched in groups of this many, so that time grows linearly with the weights.
GROUP = 32
# Cells that a bit in a heap costs in the end, with the carries that it leads to.
BIT_COST = 1.2


class Pair(NamedTuple):
    """`low + sign * (high << shift)`, of two operands or earlier pairs, by number."""

    low: int
    high: int
    shift: int
    sign: int


# The sign of each (operand, shift) of one dot product.
Terms = dict[tuple[int, int], int]


def share(spans: Sequence[int], rows: Sequence[dict[int, int]]) -> tuple[list[Pair], list[Terms]]:
    """`spans` holds each operand's greatest code, and a row the weight of each operand.

    Returns the shared pairs, which are numbered on from the operands, and each row's terms.
    """
    search = _Search(spans)
    found: list[Terms] = [{} for _ in rows]
    for start in range(0, len(spans), GROUP):
        group = [
            {
                (operand, shift): sign
                for operand in range(start, start + GROUP)
                for shift, sign in signed_digits(row.get(operand, 0))
            }
            for row in rows
        ]
        search.run(group)
        for terms, part in zip(found, group, strict=True):
            terms |= part
    return search.pairs, found


class _Search:
    """Greedily takes the pair that saves the most cells. Bits, not adders, are what is counted."""

    def __init__(self, spans: Sequence[int]) -> None:
        self.operands = len(spans)
        self.spans = list(spans)
        self.widths = [span.bit_length() for span in spans]
        self.pairs: list[Pair] = []
        # Where each pair has been seen, as a row and the shift of its low term.
        self.seen: dict[tuple[int, int, int, int], list[tuple[int, int]]] = {}

    def run(self, rows: list[Terms]) -> None:
        queue = self._note(rows, [(r, term) for r, row in enumerate(rows) for term in row])
        heapq.heapify(queue)
        while queue:
            promised, pair = heapq.heappop(queue)
            places = list(self._places(rows, pair))
            saving = self._saving(pair, len(places))
            if saving < -promised:
                if saving > 0:
                    heapq.heappush(queue, (-saving, pair))
                continue
            number = len(self.spans)
            self.pairs.append(pair)
            self.spans.append(self._span(pair))
            self.widths.append(self.spans[-1].bit_length())
            for r, shift in places:
                del rows[r][pair.high, shift + pair.shift]
                rows[r][number, shift] = rows[r].pop((pair.low, shift))
            for item in self._note(rows, [(r, (number, shift)) for r, shift in places]):
                heapq.heappush(queue, item)

    def _note(
        self, rows: list[Terms], new: list[tuple[int, tuple[int, int]]]
    ) -> list[tuple[float, Pair]]:
        """Records the pairs that new terms form with earlier ones. Returns those that pay."""
        widths, seen = self.widths, defaultdict(list)
        for r, term in new:
            (a, at), sign = term, rows[r][term]
            for other, other_sign in rows[r].items():
                if other >= term:
                    continue
                b, bt = other
                # Terms that hardly overlap would share nothing but wires.
                if bt > at:
                    if bt - at < widths[a] - 2:
                        seen[a, b, bt - at, sign * other_sign].append((r, at))
                elif at - bt < widths[b] - 2 or at == bt:
                    seen[b, a, at - bt, sign * other_sign].append((r, bt))
        repeated = {Pair(*key): places for key, places in seen.items() if len(places) > 1}
        self.seen.update(repeated.items())
        savings = ((self._saving(pair, len(places)), pair) for pair, places in repeated.items())
        return [(-saving, pair) for saving, pair in savings if saving > 0]

    def _places(self, rows: list[Terms], pair: Pair) -> Iterator[tuple[int, int]]:
        """Where the pair still stands, without using a term twice."""
        taken = set()
        for r, shift in self.seen[pair]:
            low, high = (pair.low, shift), (pair.high, shift + pair.shift)
            if low in rows[r] and high in rows[r] and not {(r, low), (r, high)} & taken:
                taken |= {(r, low), (r, high)}
                yield r, shift

    def _span(self, pair: Pair) -> int:
        return self.spans[pair.low] + (self.spans[pair.high] << pair.shift)

    def _saving(self, pair: Pair, uses: int) -> float:
        low, high, width = (
            self.widths[pair.low],
            self.widths[pair.high],
            self._span(pair).bit_length(),
        )
        # A difference of two shared sums needs a complemented copy of one.
        copy = 2 * high if pair.sign < 0 and min(pair.low, pair.high) >= self.operands else 0
        return uses * BIT_COST * (low + high - width) - width - copy
