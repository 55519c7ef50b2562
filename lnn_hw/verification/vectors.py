"""Chooses the vectors: as many as a core's speed allows, and such that every rule decides."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import cycle, product
from typing import Any

import numpy as np

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.graph import ops
from lnn_hw.verification import bursts, durations, edges, stimuli, user_rows, waits
from lnn_hw.verification.cases import CLIPS, CODES, DECIDING, DURATIONS, EVENTS, FURTHER, ROWS, Case
from lnn_hw.verification.evidence import NOT_FOUND, ComparedResults, Reasons, never_changes
from lnn_hw.verification.goals import CoverageGoal, goals
from lnn_hw.verification.search import EFFORT, WitnessSearch
from lnn_hw.verification.subject import Streams, Subject

EDGES = "thresholds", "decision edges"
# A model with no memory is tested on every input if its samples have at most this many bits.
EXHAUSTIVE_BITS = 16
RANDOM = 2000
# At most this many rules that the search has missed are tried at near ties.
NEAR_TIES = 64
# Vectors are held in memory, at eight bytes a code.
MOST_RANDOM_CODES = 100_000_000
# The bulk simulator runs this many streams at once, in the time of one.
COPIES = 512
# What the chosen vectors may take: samples, cycles of the bulk simulator, and operands that the
# reference reads. A stream is never cut shorter than the model's windows.
SAMPLES, CYCLES, OPERANDS = 1 << 20, 400_000, 1 << 28
# A model with long blocks gets this many results, as far as `MOST_CODES` codes hold them.
RESULTS, MOST_CODES = 1000, 1 << 27
# A rule may wait for this many samples, and this many cycles.
LONGEST_WAIT, WAIT_CYCLES = 1 << 22, 10_000_000
# The search itself works on streams of up to this many samples.
LONGEST_SEARCHED = 1 << 18
SHORTEST_STREAM, SHORTEST_RECORDING = 64, 256
# Every stream outlasts a `for` or a `since` of up to this many samples, if there is time.
SHORT_WAIT = 1024


@dataclass(frozen=True)
class Vectors:
    """The test vectors for a model, with a record of what they cannot show.

    `coverage` counts the rules, interlocks and labels, and lists those that decide nothing.
    `reasons` tells why some outputs may take only one value.
    """

    cases: list[Case]
    coverage: dict[str, Any] = field(default_factory=dict)
    reasons: Reasons = field(default_factory=dict)


# `build` asks for the same vectors for each of its checks.
_latest: dict[Hashable, Vectors] = {}


def choose(
    subject: Subject, pace: int, tables: Sequence[Rows] = (), count: int | None = None
) -> Vectors:
    """Chooses all the vectors: the user's rows, `count` random samples, and every other kind.

    The core takes `pace` cycles for a sample. Tables after the first are only sure to give the
    rows in which a rule decides.
    """
    most = max(MOST_RANDOM_CODES // (subject.inputs + 4), 1_000_000)
    if count is not None and not 0 < count <= most:
        raise LnnError(f"--vectors runs from 1 to {most:,} for this model, not {count}.")
    tables = [rows for rows in tables if len(rows)]
    arrays = [x for rows in tables for x in (rows.codes, rows.first) if x is not None]
    marks = (sha256(x.tobytes()).digest() for x in arrays)
    if (key := (subject.ports.hash, pace, count, *marks)) not in _latest:
        _latest.clear()
        chooser = _Chooser(subject, pace, *goals(subject))
        cases = (chooser.streams if subject.remembers else chooser.samples)(tables, count)
        _latest[key] = chooser.vectors(cases)
    return _latest[key]


def witnesses(subject: Subject, pace: int, seen: ComparedResults) -> Vectors:
    """Runs a short search for streams that give the output values which `seen` lacks."""
    lacking = seen.lacking
    wanted = [goal for goal in goals(subject)[0] if goal.output in lacking]
    for output in lacking:
        exposed = output >= len(subject.ports.model.outputs)
        if exposed or not subject.ports.outputs.fields[output].labels:
            place = subject.graph.outputs[output]
            values = seen.values[output].tolist() or subject.graph.nodes[place].range
            wanted += [
                CoverageGoal(place, value, f"other than {value}", output) for value in values
            ]
    chooser = _Chooser(subject, pace, wanted)
    return chooser.vectors(chooser.witnesses())


def rule_witnesses(search: WitnessSearch, pace: int) -> Vectors:
    """Runs a search briefly for its goals. Long witnesses are only in the returned cases."""
    chooser = _Chooser(search.subject, pace, list(search.goals))
    chooser.search = search
    return chooser.vectors(chooser.witnesses())


def stream_length(subject: Subject, pace: int, recorded: int = 0) -> int:
    """Returns enough samples for two results and to fill the windows twice, or for a recording."""
    stride, horizon, affordable = subject.graph.stride or 1, subject.horizon, max(CYCLES // pace, 1)
    short = [wait for wait in subject.waits if wait <= min(SHORT_WAIT, affordable // 2)]
    length = max(
        min(2 * (horizon + max(short, default=0)), affordable), horizon + 2, SHORTEST_STREAM
    )
    if not subject.framed:
        return stride * max(round(length / stride), math.ceil(horizon / stride), 2)
    length = max(length, SHORTEST_RECORDING, min(recorded, 4 * affordable))
    return min(length, subject.ports.model.longest or length)


def within(cases: Sequence[Case], most: int) -> list[Case]:
    """Returns the first streams of each case, about `most` samples in all. Small cases stay."""
    shortened = {}
    for done, k in enumerate(sorted(range(len(cases)), key=lambda k: cases[k].samples)):
        case = cases[k]
        size = max(most // (len(cases) - done) // case.length, 1)
        sizes = None if case.sizes is None else case.sizes[:size]
        shortened[k] = replace(case, streams=case.streams[:size], sizes=sizes)
        most -= shortened[k].samples
    return [shortened[k] for k in sorted(shortened)]


def _in_whole_rounds(cases: list[Case], length: int) -> list[Case]:
    """Drops a few made-up signals, if that spares the bulk simulator a nearly empty round."""
    count = sum(len(case.streams) for case in cases if case.length == length)
    spare = count % COPIES if count > COPIES else 0
    for k, case in enumerate(cases):
        if case.kind == "signals" and 0 < spare <= len(case.streams) // 2:
            return [*cases[:k], replace(case, streams=case.streams[:-spare]), *cases[k + 1 :]]
    return cases


class _Chooser:
    """The state of choosing one model's vectors: the budgets, the search and the goals met."""

    def __init__(
        self, subject: Subject, pace: int, wanted: list[CoverageGoal], unused: Sequence[str] = ()
    ) -> None:
        self.subject, self.pace, self.rng = subject, pace, np.random.default_rng(0)
        operands = sum(
            len(node.args)
            * (len(node.op.examples) if isinstance(node.op, ops.NearestExample) else 1)
            for node in subject.graph.nodes
        )
        # The samples to choose, and those that one of the bulk simulator's copies has time for.
        self.size = min(SAMPLES, OPERANDS // operands, CODES // len(subject.tops))
        self.affordable = max(CYCLES // pace, 1)
        self.longest = min(LONGEST_WAIT, subject.ports.model.longest or LONGEST_WAIT)
        self.longest_wait = min(self.longest, WAIT_CYCLES // pace)
        self.goals, self.unused = wanted, list(unused)
        self.search = WitnessSearch(subject, self.goals, self.rng)
        # The goals that are proven never to decide, and those that decide in a case of their own.
        self.unreachable: set[int] = set()
        self.shown: set[int] = set()

    def samples(self, tables: Sequence[Rows], count: int | None) -> list[Case]:
        """Returns the cases for a model with no memory."""
        subject, rng, widths = self.subject, self.rng, self.subject.graph.inputs
        user_cases = [
            Case(FURTHER if number else ROWS, subject.completed(rows.codes[:, None]))
            for number, rows in enumerate(tables)
        ]
        random = Case("random", stimuli.patterns(subject, count or RANDOM, 1, rng))
        if sum(widths) <= EXHAUSTIVE_BITS:
            all_inputs = stimuli.exhaustive(widths)
            all_inputs = all_inputs[(all_inputs <= subject.limits).all(axis=1)]
            all_inputs = rng.permutation(all_inputs)[:, None]
            self.search.evolve(all_inputs[:2048], self._missed())
            for number in self._missed():
                self.search.test([number], all_inputs[None])
            self.unreachable.update(self._missed())
            cases = [*user_cases, Case("all inputs", all_inputs)]
            return [*cases, random] if count else cases
        corners = stimuli.corners(subject, rng)
        user_samples = [case.streams[rng.integers(0, case.samples, 2048)] for case in user_cases]
        pool = np.concatenate([corners, stimuli.signals(subject, 2048, 1, rng), *user_samples])
        self._cover(pool)
        size = max(min(self.size // 2, COPIES * self.affordable), 2048)
        return [
            *user_cases,
            *self._around(pool, size, size // 32),
            Case("corners", corners),
            random,
        ]

    def streams(self, tables: Sequence[Rows], count: int | None) -> list[Case]:
        """Returns the cases for a model with memory. They fill the bulk simulator's copies."""
        subject, rng = self.subject, self.rng
        marked = [rows for rows in tables[:1] if rows.first is not None]
        recorded = max((int(np.diff(rows.bounds()).max()) for rows in marked), default=0)
        length = stream_length(subject, self.pace, recorded)
        room = COPIES * max(self.affordable // length, 1)
        room = max(min(room, CODES // (length * len(subject.tops))), 16)
        size = min(max(self.size // length, COPIES), room)
        random = Case(
            "random", stimuli.patterns(subject, -(-(count or RANDOM) // length), length, rng)
        )
        if not count:
            random = replace(random, streams=random.streams[: size // 8])
        most = max(size // 4, room - size)
        user_cases = [user_rows.pieces(subject, rows, length, most) for rows in tables[:1]]
        left = min(size, room - sum(len(case.streams) for case in user_cases))
        if not count:
            left -= len(random.streams)
        seeds = self.search.size(length)
        signals = stimuli.signals(subject, max(seeds, left // 3), length, rng)
        pool = np.concatenate([signals, *(rng.permutation(c.streams[:seeds]) for c in user_cases)])
        misses = self._cover(pool)
        deciding = self._deciding(tables, length, left // 8)
        left -= min(sum(len(c.streams) for c in deciding if c.length == length), left // 2)
        around = self._around(pool, 2 * left // 3, min(left // 16, SAMPLES // 4 // length + 1))
        left -= sum(len(case.streams) for case in around)
        cases = [*user_cases, *around, Case("signals", signals[: max(left, 0)]), random]
        cases += self._further_signals(sum(case.samples for case in cases), length)
        later = deciding + self._longer_witnesses(misses, tables) + self._after_waits(length)
        witnesses = [case.streams for case in around + later if case.kind in ("rules", DECIDING)]
        writes = Case("writes", edges.rewritten(subject, around[0].streams, rng))
        heavy_load = self._heavy_load(
            [*(case.streams[:seeds] for case in user_cases), *witnesses, pool]
        )
        cases += [*later, writes, *self._durations([*witnesses, pool]), *heavy_load]
        return _in_whole_rounds(cases, length)

    def witnesses(self) -> list[Case]:
        """Returns the witnesses that a short search finds, and no other vectors."""
        subject, search = self.subject, self.search
        length = stream_length(subject, self.pace) if subject.remembers else 1
        pool = stimuli.signals(subject, search.size(length), length, self.rng)
        self._cover(pool, EFFORT // 8)
        cases = [Case("rules", streams) for streams in search.witnesses.values()]
        cases += self._after_waits(length)
        if self._missed() or search.open():
            cases += self._heavy_load([*(case.streams for case in cases), pool])
        return cases

    def vectors(self, cases: list[Case]) -> Vectors:
        return Vectors(
            [self.narrow(c) for c in cases if c.samples], self.coverage(), self.reasons()
        )

    def narrow(self, case: Case) -> Case:
        """Returns a case with its codes in the smallest integer type that holds them."""
        kind = np.min_scalar_type(self.subject.limits.max())
        return replace(case, streams=case.streams.astype(kind, copy=False))

    def coverage(self) -> dict[str, Any]:
        """Returns the `coverage` of the report's `verify` section."""

        def titles(numbers: Sequence[int]) -> list[str]:
            return [self.goals[number].title for number in numbers]

        total = sum(bool(goal.title) for goal in self.goals)
        unreachable = titles(sorted(k for k in self.unreachable if self.goals[k].title))
        missed = titles(self._missed())
        return {
            "decided": total - len(unreachable) - len(missed),
            "unreachable": unreachable,
            "unused": self.unused,
            "not_reached": missed,
        }

    def reasons(self) -> Reasons:
        """Returns why some outputs may take only one value in the vectors, by their names."""
        reasons, wait = {}, max(self.subject.waits, default=0)
        for output, port in enumerate(self.subject.ports.outputs.fields):
            output_goals = {k: goal for k, goal in enumerate(self.goals) if goal.output == output}
            labels = {k for k, goal in output_goals.items() if goal.label}
            # An output that can be held at one value with no effect always has that value.
            place = self.subject.graph.outputs[output]
            stuck = {
                k for k, goal in output_goals.items() if goal.place == place and not goal.spared
            }
            if len(labels - self.unreachable) == 1 or (stuck - labels) & self.unreachable:
                reasons[port.name] = never_changes(self.subject)
            elif wait > self.longest_wait:
                reasons[port.name] = (
                    f"{NOT_FOUND}, and a rule waits for {wait:,} samples, which is more than the "
                    "search has time for"
                )
        return reasons

    def _missed(self) -> list[int]:
        """Returns the user's goals that have neither a witness nor a proof that none exists."""
        settled = self.unreachable | self.shown
        return [k for k in self.search.open() if self.goals[k].title and k not in settled]

    def _deciding(self, tables: Sequence[Rows], length: int, spare: int) -> list[Case]:
        """Returns stretches of the user's rows in which each rule, interlock and label decides."""
        cases = []
        wanted = [
            k for k, goal in enumerate(self.goals) if goal.title and k not in self.unreachable
        ]
        for rows in tables:
            stretches, shown = user_rows.deciding(
                self.search, wanted, rows, length, self.longest_wait, spare // len(tables)
            )
            cases += stretches
            self.shown |= shown
            wanted = [number for number in wanted if number not in shown]
        return cases

    def _cover(self, pool: Streams, effort: int = EFFORT) -> Streams:
        """Searches for a witness of every goal, then asks the solver. Returns the near misses."""
        subject, search = self.subject, self.search
        misses = search.evolve(pool, search.open(), effort)
        if not subject.remembers:
            rules = [number for number in self._missed() if not self.goals[number].label]
            edges.near_ties(search, rules[:NEAR_TIES], np.concatenate([misses, pool[-2048:]]))
        if left := self._missed() if subject.remembers else search.open():
            from lnn_hw.verification.solver import Solver  # Most models never need Z3.

            solver = Solver(subject.graph, subject.limits)
            for number, answer in solver.answers({k: self.goals[k] for k in left}):
                if isinstance(answer, np.ndarray):
                    candidate = np.tile(answer, (1, 1, pool.shape[1], 1))
                    if subject.framed:
                        candidate[..., -1] = np.arange(pool.shape[1], 0, -1) == 1
                    search.test([number], candidate)
                else:
                    self.unreachable.add(number)
        return misses

    def _further_signals(self, samples: int, length: int) -> Iterator[Case]:
        """Yields more signals, a batch at a time, if `samples` samples give too few results."""
        subject, columns = self.subject, len(self.subject.tops)
        wanted = min(RESULTS * subject.graph.stride, MOST_CODES // columns)
        left, part = -((samples - wanted) // length), max(CODES // 4 // (length * columns), 1)
        for start in range(0, left, part):
            streams = stimuli.signals(subject, min(part, left - start), length, self.rng)
            yield self.narrow(Case("signals", streams))

    def _longer_witnesses(self, misses: Streams, tables: Sequence[Rows]) -> list[Case]:
        """Searches longer streams, for rules that wait on a counter or a slow filter."""
        subject, search, rng, wanted = self.subject, self.search, self.rng, self._missed()
        most = min(self.longest_wait, LONGEST_SEARCHED)
        counts = [SHORT_WAIT, *(wait for wait in subject.waits if wait <= most)]
        longest = min(most, max(16 * misses.shape[1], *(8 * count for count in counts)))
        while (missed := self._missed()) and 2 * misses.shape[1] <= longest:
            times = int(min(4, longest // misses.shape[1]))
            size = search.size(length := times * misses.shape[1])
            # What came near may do once it lasts longer, or follows another rule's witness.
            joined = np.tile(misses[rng.integers(0, len(misses), size)], (times, 1))
            shown = [number for number in search.witnesses if self.goals[number].title]
            for stream, opening in zip(joined[::2], cycle(map(search.opening, shown[::-1]))):
                stream[: len(opening)] = opening
            joined[:, :-1, len(subject.tops) - subject.framed :] = 0
            user_streams = [
                user_rows.pieces(subject, rows, length, size).streams for rows in tables[:1]
            ]
            seeds = np.concatenate(
                [joined, *user_streams, stimuli.signals(subject, size, length, rng)]
            )
            misses = search.evolve(seeds, missed, EFFORT // 8)
        if not (newly_shown := [number for number in wanted if number in search.witnesses]):
            return []
        # Streams of one length share a round of the bulk simulator.
        openings = [search.opening(number) for number in newly_shown]
        shape = max(opening.shape for opening in openings)
        witnesses = np.stack([np.resize(opening, shape) for opening in openings])
        starts = witnesses[
            rng.integers(0, len(newly_shown), min(search.size(shape[0]), COPIES // 2))
        ]
        near = stimuli.varied(subject, starts, misses[:, : shape[0]], rng)
        return [Case("rules", witnesses), Case("neighbours", near)]

    def _after_waits(self, length: int) -> list[Case]:
        """Searches past each long `for` and `since` in turn, for the goals that are missed."""
        cases = []
        # With no result at all, nothing would be checked. That is worth any number of cycles.
        longest = self.longest_wait if self.search.witnesses or self.shown else self.longest
        for wait in sorted({wait for wait in self.subject.waits if length < 2 * wait}):
            for factor in waits.factors(wait, length) if wait <= longest else ():
                if self._missed():
                    cases += self._with_fast_counters(factor, length)
        return cases

    def _with_fast_counters(self, factor: int, length: int) -> list[Case]:
        """Searches with counters that are `factor` times as fast, and stretches what it finds."""
        subject, rng, missed = self.subject, self.rng, self._missed()
        fast, moved = waits.hastened(subject, factor)
        wanted = [replace(self.goals[k], place=moved[self.goals[k].place]) for k in missed]
        chooser = _Chooser(fast, self.pace, wanted)
        pool = stimuli.signals(fast, chooser.search.size(length), length, rng)
        chooser._cover(pool, EFFORT // 8)
        # The short streams that were witnesses once stretched, by the size of their pieces.
        by_piece: dict[int, list[Streams]] = defaultdict(list)

        def stretch(streams: Streams, piece: int) -> Streams:
            narrow = self.narrow(Case("", streams)).streams
            return waits.stretched(subject, narrow, factor, piece)[:, : 2 * self.longest]

        sizes = [piece * (subject.graph.stride or 1) for piece in waits.PIECES]
        for k, witnesses in chooser.search.witnesses.items():
            for piece, short in product(
                [size for size in sizes if size <= length], witnesses[:2, None]
            ):
                if missed[k] not in self.shown:
                    stream = stretch(short, piece)
                    if shown := [n for n in self._missed() if len(self.search.decided(n, stream))]:
                        self.shown.update(shown)
                        by_piece[piece].append(short)
        cases = []
        for piece, short_streams in by_piece.items():
            starts = np.concatenate(short_streams)
            cases.append(Case("rules", stretch(starts, piece)))
            count = min(LONGEST_WAIT // cases[-1].length // len(subject.tops), COPIES // 8)
            starts = starts[rng.integers(0, len(starts), COPIES)]
            ends = stimuli.varied(fast, starts, pool, rng)
            if len(near := edges.bisected(fast, starts, ends, rng, max(count // 2, 1))):
                cases.append(Case("thresholds", stretch(near, piece)))
        return cases

    def _heavy_load(self, seeds: list[Streams]) -> list[Case]:
        """Returns bursts of events, or the longest clips. Notes the goals that decide in bursts."""
        subject, graph = self.subject, self.subject.graph
        if graph.stride or not subject.remembers:
            return []
        if graph.of_recordings:
            samples = graph.pacing.longest if graph.pacing else 0
            if not 0 < 2 * samples * self.pace <= WAIT_CYCLES:
                return []
            return [Case(CLIPS, bursts.clip_streams(subject, samples, self.rng))]
        most = min(self.longest_wait, LONGEST_SEARCHED)
        if not len(streams := bursts.event_streams(subject, seeds, most, self.rng)):
            return []
        self.shown.update(k for k in self._missed() if len(self.search.decided(k, streams)))
        return [Case(EVENTS, streams)]

    def _durations(self, seeds: Sequence[Streams]) -> list[Case]:
        """Returns the streams that test each duration. Short ones share a round of simulation."""
        room = min(2 * self.size, CODES // len(self.subject.tops))
        short, cases = list[Streams](), []
        for streams in durations.around(self.subject, seeds, self.longest_wait, room, self.rng):
            if max(map(len, streams)) <= SHORT_WAIT:
                short += streams
            else:
                cases.append(Case(DURATIONS, durations.padded(streams)))
        if short:
            cases.append(Case(DURATIONS, durations.padded(short)))
        return cases

    def _around(self, pool: Streams, size: int, pairs: int) -> list[Case]:
        """Returns about `size` streams: witnesses, `pairs` at edges, and their neighbours."""
        subject, rng, by_goal = self.subject, self.rng, self.search.witnesses
        # Each goal's first witness comes before any goal's second, and the user's goals come first.
        ranked = sorted((k, number) for number in by_goal for k in range(len(by_goal[number])))
        most = max(size // 3, sum(bool(self.goals[number].title) for number in by_goal))
        distinct = {by_goal[number][k].tobytes(): by_goal[number][k] for k, number in ranked}
        witnesses = np.stack([*distinct.values(), pool[0]][:most])

        def draw(streams: Streams, count: int) -> Streams:
            return streams[rng.integers(0, len(streams), count)]

        spread = self.search.spread(pairs // 4 + 1, pool) if by_goal else witnesses
        starts = draw(spread, 8 * pairs)
        ends = stimuli.varied(subject, starts, pool, rng)
        thresholds = edges.bisected(subject, starts, ends, rng, 2 * pairs)
        pool = np.concatenate([pool, witnesses])
        near_edges = edges.bisected(subject, *edges.pairs(subject, pool, pairs, rng), rng)
        kinds = {"rules": witnesses, "thresholds": thresholds, "decision edges": near_edges}
        sources = [streams for streams in (spread, thresholds, near_edges) if len(streams)]
        per_source = max(size - sum(map(len, kinds.values())), 0) // len(sources)
        near = rng.permutation(np.concatenate([draw(streams, per_source) for streams in sources]))
        near = stimuli.varied(subject, near, pool, rng)
        near[::4] = stimuli.varied(subject, near[::4], pool, rng)
        return [Case(kind, streams) for kind, streams in (kinds | {"neighbours": near}).items()]
