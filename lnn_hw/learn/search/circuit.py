"""Lays out a theory and its rows for the search. `genes` describes the arrays."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.search import genes as gene
from lnn_hw.learn.search.genes import FALLBACK, FIRST, NEED, RANK, SIZE, Space, pack
from lnn_hw.learn.search.moves import KEEP
from lnn_hw.model.quantities import Scaled
from lnn_hw.nn.signals import read_quantities, read_truths
from lnn_hw.rules.structure import beliefs, depths, fallback_of, labelled, movable, names_in, unused
from lnn_hw.rules.theory import Concept, Gate, Is, Literal, Quantity, Rule, Theory

MAX_CUTS = 1024
# Spare gates for the written gates to take, and for each label's new rules.
INNER_SPARES, SPARES_A_LABEL, MAX_SPARES = 8, 8, 96
# How many literals a gate can gain.
ROOM = 12


@dataclass(frozen=True)
class Feature:
    """A number that concepts can be placed on. `cuts` holds codes, in rising order."""

    quantity: Quantity
    scale: Scaled
    cuts: NDArray[np.int64]
    deviation: float
    # Whether the compiler rounds a threshold to a code, as it does a reading.
    snaps: bool = False


@dataclass(frozen=True)
class Circuit:
    """`names` has the name of each fact and gate, or "" for a spare gate or a verdict.

    `offered` holds the tests of labelled inputs that the theory does not make yet.
    """

    theory: Theory
    space: Space
    words: NDArray[np.uint64]
    names: list[str]
    features: list[Feature]
    offered: dict[str, Is]


def lay_out(theory: Theory, rows: Rows, chosen: NDArray) -> Circuit:
    """The search sees the `chosen` rows only."""
    concepts, outputs = movable(theory), labelled(theory)
    gates = {k: s for k, s in theory.signals.items() if isinstance(s, Gate)}
    depth = depths(gates)
    facts, offered, truths = _facts(theory, rows, [*concepts, *gates])
    features, codes = _features(theory, rows, chosen, concepts)
    labels = sum(len(output.labels) for output in outputs)
    inner, outer = INNER_SPARES * bool(gates), min(SPARES_A_LABEL * (labels + 1), MAX_SPARES)
    names = [*facts, *concepts, *[""] * inner, *sorted(gates, key=depth.__getitem__)]
    names += [""] * (outer + labels)
    node = {name: k for k, name in enumerate(names)}
    own = names[len(facts) :]
    starts = len(names) + np.cumsum([0, *(len(f.cuts) for f in features)])

    locked = theory.locked()
    kinds = np.full(len(own), gene.SPARE, np.int32)
    kinds[-labels:] = gene.VERDICT
    rows_of: list[tuple[int, list[int]]] = [(1, [])] * len(own)
    anchors = np.ones((len(own), 2))
    index = {feature.quantity: k for k, feature in enumerate(features)}

    def number(literal: Literal) -> int:
        return 2 * node[literal.name] + literal.negated

    for g, name in enumerate(own):
        if concept := concepts.get(name):
            feature = features[k := index[concept.quantity]]
            cut = starts[k] + np.searchsorted(feature.cuts, code := cut_of(feature, concept))
            kinds[g], rows_of[g] = gene.CONCEPT, (1, [2 * cut + (concept.op[0] == "<")])
            anchors[g] = code, max(float(concept.spread / feature.scale.step), 0.5)
        elif gate := gates.get(name):
            need = {"and": gene.ALL, "or": 1, "xor": gene.XOR}.get(gate.op, gate.count)
            literals = [number(literal) for literal in gate.literals]
            if gate.op == "at least" and not 0 < need <= len(literals):
                need, literals = (gene.ALL if need <= 0 else 1), []
            kinds[g] = gene.LOCKED if name in locked else gene.WRITTEN
            rows_of[g] = need, literals
    verdicts = [(o, label) for o in outputs for label in o.labels]
    kept = []
    for g, (output, label) in enumerate(verdicts, len(own) - labels):
        rules = [(r, r.condition) for r in beliefs(theory, output) if r.condition]
        rows_of[g] = 1, [number(c) for r, c in rules if r.label == label]
        # Rows that hold no example of a label cannot tell that its rules are idle.
        unseen = output.labels.index(label) not in rows.targets[output.name]
        kept += [(g, node[c.name]) for r, c in rules if r.label == label and (r.fixed or unseen)]

    written = np.zeros((len(own), FIRST + ROOM + max(len(row[1]) for row in rows_of)), np.int32)
    had = np.zeros((len(own), len(names)), np.uint8)
    for g, (need, literals) in enumerate(rows_of):
        written[g, [NEED, SIZE]] = need, len(literals)
        written[g, FIRST : FIRST + len(literals)] = literals
        for literal in literals * int(kinds[g] != gene.CONCEPT):
            had[g, literal >> 1] |= 1 << (literal & 1)
    for place in kept:
        had[place] |= KEEP
    for g, (output, label) in enumerate(verdicts, len(own) - labels):
        rank = output.labels.index(label)
        written[g, [RANK, FALLBACK]] = rank, rank == fallback_of(theory, output)

    tests = [node[k] for k in (*facts, *concepts)] + [-1 - k for k in range(len(features))]
    levels = np.array(sorted(depth.values()))
    sources = [*tests, *(node[name] for name in own if name in gates)]
    reach, pools = np.full(len(own), len(sources)), np.zeros((len(own), 2), np.int32)
    first_outer = len(own) - labels - outer
    for g, name in enumerate(own):
        if g >= first_outer:
            pools[g] = first_outer, min(g, first_outer + outer)
        else:
            pools[g] = len(concepts), min(g, len(concepts) + inner)
            reach[g] = len(tests) + np.searchsorted(levels, depth.get(name, 0))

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
        np.concatenate([np.zeros(len(names)), *(feature.cuts for feature in features)]),
        anchors,
        np.cumsum([0, *(len(output.labels) for output in outputs)], dtype=np.int32),
        np.array([_openness(beliefs(theory, output)) for output in outputs], np.uint8),
    )
    blank = pack(np.zeros((len(own), len(chosen))))
    cuts = [pack(column > f.cuts[:, None]) for f, column in zip(features, codes, strict=True)]
    words = np.concatenate([pack(truths[chosen].T), blank, *cuts, blank])
    return Circuit(theory, space, words, names, features, offered)


def cut_of(feature: Feature, concept: Concept) -> int:
    """The highest code on the lower side of a concept's threshold."""
    code = (concept.threshold - feature.scale.offset) / feature.scale.step
    code = Fraction(round(code)) if feature.snaps else code
    cut = math.floor(code) if concept.op in (">", "<=") else math.ceil(code) - 1
    return min(max(cut, -(1 << 60)), 1 << 60)


def _openness(rules: list[Rule]) -> int:
    if any(rule.fixed for rule in rules):
        return 0
    return 1 if any(rule.condition is None for rule in rules) else 3


def _facts(
    theory: Theory, rows: Rows, searched: list[str]
) -> tuple[list[str], dict[str, Is], NDArray]:
    """Every truth that the search can read but not change, and its value on each row."""
    names = [field.name for field in theory.inputs if field.kind == "bit"]
    names += [name for name in theory.signals if name not in set(searched)]
    truths = [read_truths(theory, names, rows) > 0.5]
    present = {(s.input, s.label) for s in theory.signals.values() if isinstance(s, Is)}
    offered, taken = {}, names_in(theory)
    for column, field in zip(rows.codes.T, theory.inputs, strict=True):
        for code, label in enumerate(field.labels if field.kind == "labels" else ()):
            if (field.name, label) not in present:
                offered[unused(f"{field.name} is {label}", taken)] = Is(field.name, label)
                truths.append(column[:, None] == code)
    return [*names, *offered], offered, np.hstack(truths)


def _features(
    theory: Theory, rows: Rows, chosen: NDArray, concepts: dict[str, Concept]
) -> tuple[list[Feature], NDArray]:
    numbers: list[Quantity] = [field.name for field in theory.inputs if field.kind == "number"]
    numbers += [*theory.quantities, *(concept.quantity for concept in concepts.values())]
    quantities = list(dict.fromkeys(numbers))
    codes, scales = read_quantities(theory, quantities, rows)
    codes, features = codes[chosen].T, []
    snapping = {f.name for f in theory.inputs if f.kind == "number" and f.grid == "default"}
    for quantity, scale, column in zip(quantities, scales, codes, strict=True):
        cuts = np.unique(column)
        if len(cuts) > MAX_CUTS:
            cuts = np.sort(column)[np.linspace(0, len(column) - 1, MAX_CUTS).astype(int)]
        bare = Feature(quantity, scale, cuts, float(column.std()), scale.name in snapping)
        written = [cut_of(bare, c) for c in concepts.values() if c.quantity == quantity]
        features.append(replace(bare, cuts=np.union1d(cuts, [column.min() - 1, *written])))
    return features, codes
