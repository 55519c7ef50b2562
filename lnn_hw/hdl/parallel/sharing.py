"""Finds the sums of two operands that several dot products of a layer have in common.

Sums of sums are not looked for: in a pipeline they cost more in registers than they save.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from lnn_hw.hdl.digits import signed_digits

# Operands are paired within groups of this many, so that time grows linearly with the weights.
GROUP = 32
# Cells that a bit in a heap costs in the end, with the carries that it leads to.
BIT_COST = 1.2


class Pair(NamedTuple):
    """The shared sum `low + sign * (high << shift)`, of two operands given by number."""

    low: int
    high: int
    shift: int
    sign: int


# The sign of each (operand, shift) of one dot product.
Terms = dict[tuple[int, int], int]


def share(
    spans: Sequence[int], rows: Sequence[dict[int, int]], signs: Collection[int]
) -> tuple[list[Pair], list[Terms]]:
    """Returns the pairs of operands that are worth sharing, and each row's terms.

    `spans` holds each operand's greatest code, and a row the weight of each operand. Only pairs
    with one of the `signs` are shared, and they are numbered on from the operands. The pair that
    saves the most cells is taken first. Savings are counted in bits, and not in adders.
    """
    terms = [
        {(x, shift): sign for x, weight in row.items() for shift, sign in signed_digits(weight)}
        for row in rows
    ]
    seen = _occurrences([span.bit_length() for span in spans], terms)

    def saving(pair: Pair, uses: int) -> float:
        low, high = spans[pair.low], spans[pair.high]
        width = (low + (high << pair.shift)).bit_length()
        return uses * BIT_COST * (low.bit_length() + high.bit_length() - width) - width

    queue = [(-saving(pair, len(at)), pair) for pair, at in seen.items() if pair.sign in signs]
    heapq.heapify(queue)
    pairs: list[Pair] = []
    while queue and queue[0][0] < 0:
        promised, pair = heapq.heappop(queue)
        places = list(_remaining_uses(terms, pair, seen[pair]))
        if (saved := saving(pair, len(places))) < -promised:
            heapq.heappush(queue, (-saved, pair))
            continue
        for r, shift in places:
            del terms[r][pair.high, shift + pair.shift]
            terms[r][len(spans) + len(pairs), shift] = terms[r].pop((pair.low, shift))
        pairs.append(pair)
    return pairs, terms


def _occurrences(widths: list[int], terms: list[Terms]) -> dict[Pair, list[tuple[int, int]]]:
    """Each pair's rows, with the shift of its low term there."""
    seen = defaultdict(list)
    for r, row in enumerate(terms):
        groups = defaultdict(list)
        for (x, shift), sign in row.items():
            groups[x // GROUP].append((shift, x, sign))
        for group in groups.values():
            for (at, a, a_sign), (bt, b, b_sign) in combinations(sorted(group), 2):
                # Terms that hardly overlap would share nothing but wires.
                if bt - at < widths[a] - 1:
                    seen[a, b, bt - at, a_sign * b_sign].append((r, at))
    return {Pair(*key): places for key, places in seen.items() if len(places) > 1}


def _remaining_uses(
    terms: list[Terms], pair: Pair, places: list[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """Where the pair is still to be had, without using a term twice."""
    taken: set[tuple[int, tuple[int, int]]] = set()
    for r, shift in places:
        low, high = (pair.low, shift), (pair.high, shift + pair.shift)
        if low in terms[r] and high in terms[r] and taken.isdisjoint([(r, low), (r, high)]):
            taken.update([(r, low), (r, high)])
            yield r, shift
