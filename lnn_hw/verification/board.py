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

# A serial line is slow, so it carries this many of the chosen samples, in parts of this many.
SAMPLES, PART = 6000, 256
# To see an output's second value, it carries a stream of up to this many samples.
LONGEST = 1 << 18
# Where results come on events, each sample takes a round trip and the time of an event.
LONGEST_ON_EVENTS = 1 << 14


class AnsweringBoard(Protocol):
    """What is needed of `host.driver.Driver`."""

    def decisions(self, codes: NDArray, first: NDArray, last: NDArray) -> Results: ...
    def read(self, address: int) -> int: ...
    def write(self, address: int, code: int) -> None: ...


def share(subject: Subject, chosen: Vectors, count: int | None) -> tuple[list[Case], Reasons]:
    """The user's rows, any `count` random samples, a part of the rest, and two of each value."""
    whole = ROWS, DECIDING, "all inputs", *["random"] * bool(count)
    rest = [case for case in chosen.cases if case.kind not in whole and case.length <= SAMPLES]
    cases = [*(case for case in chosen.cases if case.kind in whole), *within(rest, SAMPLES)]
    return topped_up(
        subject, cases, chosen, LONGEST_ON_EVENTS if subject.graph.on_events else LONGEST
    )


def run(
    board: AnsweringBoard, subject: Subject, cases: Sequence[Case], advance: Callable[[int], None]
) -> list[Outcome]:
    """The board's tunables are left as they were found."""
    found = [board.read(address) for address in range(len(subject.tunables))]
    try:
        return [_play(board, subject, case, advance) for case in cases]
    finally:
        for address, code in enumerate(found):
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
    came, results = np.concatenate(due), subject.ports.outputs.pack(np.concatenate(codes))
    both, seen, right = np.intersect1d(came, rows, return_indices=True)
    outcome = Outcome(case, both, results[seen], expected[right])
    if len(came) == len(rows) == len(both):
        return outcome
    return replace(outcome, fault="the results did not come on the samples where they are due")
