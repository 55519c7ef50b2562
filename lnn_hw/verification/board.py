"""Checks a board, over its link."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lnn_hw.verification.cases import DECIDING, ROWS, Case, Outcome
from lnn_hw.verification.evidence import Reasons
from lnn_hw.verification.examples import topped_up
from lnn_hw.verification.subject import Results, Subject
from lnn_hw.verification.vectors import Vectors, within

# A serial line is slow, so it carries only `SAMPLES` of the chosen samples, `PART` at a time.
SAMPLES, PART = 6000, 256
# To see an output's second value, it carries a stream of up to this many samples.
LONGEST = 1 << 18
# The limit is lower where results come on events. Each sample then takes a round trip, and the
# time of an event.
LONGEST_ON_EVENTS = 1 << 14


class AnsweringBoard(Protocol):
    """The methods of `host.driver.Driver` that this check needs."""

    def decisions(self, codes: NDArray, first: NDArray, last: NDArray) -> Results: ...
    def read(self, address: int) -> int: ...
    def write(self, address: int, code: int) -> None: ...


def share(subject: Subject, chosen: Vectors, count: int | None) -> tuple[list[Case], Reasons]:
    """Picks the cases that there is time to play on a board.

    These are all the user's rows, any exhaustive case, the random samples if a `count` was asked
    for, and a part of the rest. Streams are added until each output takes two values.
    """
    uncut_kinds = [ROWS, DECIDING, "all inputs"]
    if count:
        uncut_kinds.append("random")
    rest = [
        case for case in chosen.cases if case.kind not in uncut_kinds and case.length <= SAMPLES
    ]
    cases = [*(case for case in chosen.cases if case.kind in uncut_kinds), *within(rest, SAMPLES)]
    return topped_up(
        subject, cases, chosen, LONGEST_ON_EVENTS if subject.graph.on_events else LONGEST
    )


def run(
    board: AnsweringBoard, subject: Subject, cases: Sequence[Case], advance: Callable[[int], None]
) -> list[Outcome]:
    """Plays cases on a board, and afterwards restores its tunables."""
    original_codes = [board.read(address) for address in range(len(subject.tunables))]
    try:
        return [_play(board, subject, case, advance) for case in cases]
    finally:
        for address, code in enumerate(original_codes):
            board.write(address, code)


def _play(
    board: AnsweringBoard, subject: Subject, case: Case, advance: Callable[[int], None]
) -> Outcome:
    streams = case.streams if subject.remembers else case.streams.swapaxes(0, 1)
    due, codes = [], []
    for number, stream in enumerate(streams):
        written = subject.writes(stream[None])
        first, last = np.arange(len(stream)) == 0, (stream[:, -1] > 0) & subject.framed
        starts = np.flatnonzero(written.any(axis=1) | (np.arange(len(stream)) % PART == 0))
        for part in map(slice, starts, [*starts[1:], len(stream)]):
            for address in np.flatnonzero(written[part.start]).tolist():
                board.write(address, int(stream[part.start, subject.inputs + address]))
            rows, values = board.decisions(stream[part, : subject.inputs], first[part], last[part])
            due.append(rows + part.start + number * len(stream))
            codes.append(values)
            advance(int(part.stop - part.start))
    rows, expected = subject.expect(case.streams)
    result_rows, results = np.concatenate(due), subject.ports.outputs.pack(np.concatenate(codes))
    common_rows, in_results, in_expected = np.intersect1d(result_rows, rows, return_indices=True)
    outcome = Outcome(case, common_rows, results[in_results], expected[in_expected])
    if len(result_rows) == len(rows) == len(common_rows):
        return outcome
    return replace(outcome, fault="the results did not come on the samples where they are due")
