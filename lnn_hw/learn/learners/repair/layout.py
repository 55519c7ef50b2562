"""Lays out a theory and its rows for the search. `search_state` describes the arrays."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.concepts import Axis, axes_of, label_tests
from lnn_hw.learn.learners.repair import search_state
from lnn_hw.learn.learners.repair.moves import KEEP
from lnn_hw.learn.learners.repair.search_state import FALLBACK, FIRST, NEED, RANK, SIZE, Space, pack
from lnn_hw.nn.signals import read_truths
from lnn_hw.rules.elements import Concept, Gate, Is, Literal, Rule
from lnn_hw.rules.structure import depths, fallback_of, movable
from lnn_hw.rules.theory import Theory

MAX_CUTS = 1024
# Spare gates for the written gates to take, and for each label's new rules.
INNER_SPARES, SPARES_A_LABEL, MAX_SPARES = 8, 8, 96
# How many literals a gate can gain.
ROOM = 12


@dataclass(frozen=True)
class SearchLayout:
    """A theory and its rows as the search's arrays, with what is needed to read those back.

    `names` has the name of each fact and gate, or "" for a spare gate or a verdict. `offered` holds
    the tests of labelled inputs that the theory does not make yet.
    """

    theory: Theory
    space: Space
    words: NDArray[np.uint64]
    names: list[str]
    features: list[Axis]
    cuts: list[NDArray[np.int64]]
    offered: dict[str, Is]


def lay_out(theory: Theory, rows: Rows, chosen: NDArray) -> SearchLayout:
    """The layout of a theory for a search that sees only the `chosen` rows."""
    concepts, (output,) = movable(theory), theory.outputs
    gates = {k: s for k, s in theory.signals.items() if isinstance(s, Gate)}
    depth = depths(gates)
    facts, offered, truths = _facts(theory, rows, [*concepts, *gates])
    features, codes = axes_of(theory, rows.take(chosen), (c.quantity for c in concepts.values()))
    cuts = [_cuts(*pair, concepts) for pair in zip(features, codes.T, strict=True)]
    labels = len(output.labels)
    inner = INNER_SPARES if gates else 0
    outer = min(SPARES_A_LABEL * (labels + 1), MAX_SPARES)
    names = [*facts, *concepts, *[""] * inner, *sorted(gates, key=depth.__getitem__)]
    names += [""] * (outer + labels)
    node = {name: k for k, name in enumerate(names)}
    gate_names = names[len(facts) :]
    starts = len(names) + np.cumsum([0, *map(len, cuts)])

    locked = theory.locked()
    kinds = np.full(len(gate_names), search_state.SPARE, np.int32)
    kinds[-labels:] = search_state.VERDICT
    definitions: list[tuple[int, list[int]]] = [(1, [])] * len(gate_names)
    anchors = np.ones((len(gate_names), 2))
    index = {feature.quantity: k for k, feature in enumerate(features)}

    def number(literal: Literal) -> int:
        return 2 * node[literal.name] + literal.negated

    for g, name in enumerate(gate_names):
        if concept := concepts.get(name):
            feature = features[k := index[concept.quantity]]
            cut = starts[k] + np.searchsorted(cuts[k], code := feature.cut(concept))
            kinds[g], definitions[g] = search_state.CONCEPT, (1, [2 * cut + (concept.op[0] == "<")])
            anchors[g] = code, max(float(concept.spread / feature.scale.step), 0.5)
        elif gate := gates.get(name):
            need = {"and": search_state.ALL, "or": 1, "xor": search_state.XOR}.get(
                gate.op, gate.count
            )
            literals = [number(literal) for literal in gate.literals]
            if gate.op == "at least" and not 0 < need <= len(literals):
                need, literals = (search_state.ALL if need <= 0 else 1), []
            kinds[g] = search_state.LOCKED if name in locked else search_state.WRITTEN
            definitions[g] = need, literals
    protected = []
    for g, label in enumerate(output.labels, len(gate_names) - labels):
        rules = [(r, r.condition) for r in theory.beliefs(output) if r.condition]
        definitions[g] = 1, [number(c) for r, c in rules if r.label == label]
        # Rows that hold no example of a label cannot tell that its rules are idle.
        unseen = output.labels.index(label) not in rows.targets[output.name]
        protected += [
            (g, node[c.name]) for r, c in rules if r.label == label and (r.fixed or unseen)
        ]

    written = np.zeros(
        (len(gate_names), FIRST + ROOM + max(len(row[1]) for row in definitions)), np.int32
    )
    had = np.zeros((len(gate_names), len(names)), np.uint8)
    for g, (need, literals) in enumerate(definitions):
        written[g, [NEED, SIZE]] = need, len(literals)
        written[g, FIRST : FIRST + len(literals)] = literals
        if kinds[g] != search_state.CONCEPT:
            for literal in literals:
                had[g, literal >> 1] |= 1 << (literal & 1)
    for place in protected:
        had[place] |= KEEP
    for g, label in enumerate(output.labels, len(gate_names) - labels):
        rank = output.labels.index(label)
        written[g, [RANK, FALLBACK]] = rank, rank == fallback_of(theory, output)

    tests = [node[k] for k in (*facts, *concepts)] + [-1 - k for k in range(len(features))]
    sorted_depths = np.array(sorted(depth.values()))
    sources = [*tests, *(node[name] for name in gate_names if name in gates)]
    reach, pools = np.full(len(gate_names), len(sources)), np.zeros((len(gate_names), 2), np.int32)
    first_outer = len(gate_names) - labels - outer
    for g, name in enumerate(gate_names):
        if g >= first_outer:
            pools[g] = first_outer, min(g, first_outer + outer)
        else:
            pools[g] = len(concepts), min(g, len(concepts) + inner)
            reach[g] = len(tests) + np.searchsorted(sorted_depths, depth.get(name, 0))

    space = Space(
        written,
        had,
        kinds,
        np.array(sources, np.int32),
        len(tests),
        reach.astype(np.int32),
        pools,
        len(facts),
        starts.astype(np.int32),
        (np.searchsorted(starts, np.arange(starts[-1]), "right") - 1).astype(np.int32),
        np.concatenate([np.zeros(len(names)), *cuts]),
        anchors,
        labels,
        _openness(theory.beliefs(output)),
    )
    blank = pack(np.zeros((len(gate_names), len(chosen))))
    above = [_rows_above(levels, column) for levels, column in zip(cuts, codes.T, strict=True)]
    words = np.concatenate([pack(truths[chosen].T), blank, *above, blank])
    return SearchLayout(theory, space, words, names, features, cuts, offered)


def _rows_above(cuts: NDArray, codes: NDArray) -> NDArray[np.uint64]:
    """For each cut, the packed rows whose code is above it. All are above the first."""
    word, bit = np.divmod(np.arange(len(codes), dtype=np.uint64), 64)
    just_above = np.zeros((len(cuts), -(-len(codes) // 64)), np.uint64)
    np.bitwise_or.at(just_above, (np.searchsorted(cuts, codes) - 1, word), 1 << bit)
    return np.bitwise_or.accumulate(just_above[::-1])[::-1]


def _openness(rules: list[Rule]) -> int:
    """The value of `Space.open_order`: whether the ranks and the fallback may change."""
    if any(rule.fixed for rule in rules):
        return 0
    return 1 if any(rule.condition is None for rule in rules) else 3


def _facts(
    theory: Theory, rows: Rows, searched: list[str]
) -> tuple[list[str], dict[str, Is], NDArray]:
    """Every truth that the search can read but not change, and its value on each row."""
    offered, names = label_tests(theory), [f.name for f in theory.inputs if f.kind == "bit"]
    extended = replace(theory, signals={**theory.signals, **offered})
    names += [name for name in extended.signals if name not in set(searched)]
    return names, offered, read_truths(extended, names, rows) > 0.5


def _cuts(axis: Axis, codes: NDArray, concepts: dict[str, Concept]) -> NDArray[np.int64]:
    """The codes above which a test may hold, in rising order. All rows are above the first."""
    cuts = np.unique(codes)
    if len(cuts) > MAX_CUTS:
        cuts = np.sort(codes)[np.linspace(0, len(codes) - 1, MAX_CUTS).astype(int)]
    written = [axis.cut(c) for c in concepts.values() if c.quantity == axis.quantity]
    return np.union1d(cuts, [codes.min() - 1, *written])
