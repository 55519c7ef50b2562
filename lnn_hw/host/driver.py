"""Sends samples to a board and reads its results, whatever the line loses or damages."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lnn_hw import words
from lnn_hw.errors import LnnError
from lnn_hw.host import frames
from lnn_hw.host.frames import Answer, Frames
from lnn_hw.model.ports import Ports

# Bytes sent before their answers are read. Every serial driver's buffer holds that many.
BATCH_BYTES = 2048
# Exchanges in a row that bring no result, before the driver gives up.
ATTEMPTS = 12


class Line(Protocol):
    """A byte stream to a board, which answers each byte with one byte."""

    name: str

    def exchange(self, data: bytes) -> bytes:
        """Sends bytes, and returns as many as came back in good time."""


class Driver:
    """The host's driver for a board. It first checks that the board has the hash of `ports`.

    `interval` is the time that the core takes for a sample, and `wait` the time for a sample that
    has a result. Both are measured in bytes on the line. `retries` counts the frames that had to be
    sent again.
    """

    def __init__(
        self, line: Line, ports: Ports, wait: float = 0, interval: float | None = None
    ) -> None:
        self.line, self.ports, self.frames = line, ports, Frames.of(ports)
        self.wait = math.ceil(wait)
        self.interval = self.wait if interval is None else math.ceil(interval)
        self.retries = self.sent = 0
        # The samples since the last restart, and since the start of the recording.
        self._number = self._age = 0
        self._window, self._latest, self._patience = frames.WINDOW, 0, 0
        self._check_hash()

    def evaluate(
        self, codes: NDArray, first: NDArray | None = None, last: NDArray | None = None
    ) -> NDArray[np.int64]:
        """Sends rows of input codes, and returns the codes of the latest result after each.

        For a model with state, the rows go on from those of the last call. A new stream starts
        wherever `first` is true, and a recording ends where `last` is: by default, before `first`.
        """
        return self._results(self._send(codes, first, last))

    def decisions(
        self, codes: NDArray, first: NDArray | None = None, last: NDArray | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Sends rows as `evaluate` does. Returns the rows that had a result, and those results."""
        answers = self._send(codes, first, last)
        rows = np.flatnonzero([answer.fresh for answer in answers])
        return rows, self._results([answers[row] for row in rows])

    def read(self, address: int) -> int:
        """Returns the code of a tunable."""
        return self._access(address, None)

    def write(self, address: int, code: int) -> None:
        """Sets a tunable. Every later sample sees the new code."""
        self._access(address, code)

    def _access(self, address: int, code: int | None) -> int:
        layout = self.frames
        if 0 <= address < len(layout.tunables) and 0 <= (code or 0) < 1 << layout.code_bits:
            (answer,) = self._ask([layout.access(address, code)], self.wait)
            if answer.fresh:
                return answer.value
        raise LnnError(f"{self.line.name}: tunable {address} does not take the code {code}.")

    def _results(self, answers: Sequence[Answer]) -> NDArray[np.int64]:
        values = [answer.value for answer in answers]
        return self.ports.outputs.unpack(words.from_ints(values, self.ports.outputs.size))

    def _send(self, codes: NDArray, first: NDArray | None, last: NDArray | None) -> list[Answer]:
        layout, samples = self.frames, words.to_ints(self.ports.inputs.pack(codes))
        if not layout.stateful:
            return self._ask([layout.request(sample) for sample in samples], self.wait)
        first = np.zeros(len(codes), bool) if first is None else first
        last = np.append(first[1:], False)[: len(codes)] if last is None else last
        answers: list[Answer] = []
        waiting: list[bytes] = []
        for sample, restart, ends in zip(samples, first.tolist(), last.tolist(), strict=True):
            request, due = self._request(sample, restart or not self.sent, ends and layout.framed)
            alone = restart or self.sent == 1 or not layout.numbered
            if alone and waiting:
                answers += self._deliver(waiting, False)
            waiting.append(request)
            if alone or due or len(answers) + len(waiting) == len(samples):
                answers += self._deliver(waiting, due)
        return answers

    def _request(self, sample: int, restart: bool, last: bool) -> tuple[bytes, bool]:
        """Returns the stream's next frame, and whether it may have a result."""
        layout = self.frames
        if restart:
            self._number = self._age = 0
        # The count's lowest bit is the toggle. Its others keep a late answer from fitting.
        flags = restart << frames.RESTART | self.sent % 8 << frames.TOGGLE | last << frames.LAST
        request = layout.request(sample, flags, self._number)
        due = (self._age + 1) % layout.stride == 0 if layout.stride else last or layout.on_events
        self.sent, self._number, self._age = self.sent + 1, self._number + 1, self._age + 1
        if last:
            self._age = 0
        return request, due

    def _deliver(self, waiting: list[bytes], due: bool) -> list[Answer]:
        """Sends and removes all the `waiting` requests. Only the last can have a result.

        The board takes numbered frames only in order, so an answer vouches for all before it.
        """
        answers: list[Answer] = []
        while waiting:
            *leading, final = part = waiting[: self._window]
            wait = self.wait if due and len(part) == len(waiting) else self.interval
            if not leading:
                (answer,) = self._ask([final], wait)
            elif answered := self._exchange([final], wait, leading):
                answer = answered[final]
            else:
                self._window, self.retries = max(len(part) // 4, 1), self.retries + len(part)
                continue
            self._window = min(2 * self._window, frames.WINDOW)
            del waiting[: len(part)]
            answers += [Answer(False, self._latest)] * len(leading)
            # A frame that the board already had gets its latest result, which may be a later one.
            if due and not waiting and answer.fresh:
                self._latest = answer.value
                return [*answers, answer]
            answers.append(Answer(False, self._latest))
        return answers

    def _ask(self, requests: Sequence[bytes], wait: int) -> list[Answer]:
        """Sends requests until each has a valid answer, and returns the answers in order."""
        answers: dict[bytes, Answer] = {}
        pending = list(reversed(dict.fromkeys(requests)))
        failures = 0
        while pending:
            # More patience after each failure, in case the board's core is a slower one than ours.
            extra_wait = 4 ** min(failures, 9) // 64
            frame = len(pending[0]) + wait + self._patience + extra_wait + self.frames.answer_bytes
            size = max(BATCH_BYTES // frame, 1)
            batch, pending = pending[-size:], pending[:-size]
            answers |= self._exchange(batch[::-1], wait + extra_wait)
            missed = [request for request in batch if request not in answers]
            pending += missed
            self.retries += len(missed)
            if len(missed) < len(batch):
                # One frame may well fail by noise alone, which says nothing of the core.
                if len(batch) > 1:
                    self._patience += extra_wait
                failures = 0
            elif (failures := failures + 1) == ATTEMPTS:
                self._check_hash()
                raise LnnError(
                    f"{self.line.name}: the board gave no valid result in {ATTEMPTS} attempts. "
                    "It may have been reset in mid-stream, or the line is too noisy."
                )
        return [answers[request] for request in requests]

    def _exchange(
        self, batch: Sequence[bytes], wait: int, unanswered: Sequence[bytes] = ()
    ) -> dict[bytes, Answer]:
        """Sends a batch once, and returns the valid answers by their requests.

        The `unanswered` frames go first, with no room after them for an answer.
        """
        filler = bytes(wait + self._patience + self.frames.answer_bytes)
        data = b"".join(request.ljust(self.interval, b"\0") for request in unanswered)
        heard = self.line.exchange(data + b"".join(request + filler for request in batch))
        asked, size, answers = set(batch), len(batch[0]), {}
        for frame in frames.FRAME.findall(heard):
            echo, rest = frame[:size], frame[size:]
            if echo in asked and len(rest) == len(filler):
                answers[echo] = self.frames.answer(echo, rest)
        return {echo: answer for echo, answer in answers.items() if answer is not None}

    def _check_hash(self) -> None:
        """Raises an error unless the board answers with the model's hash.

        A hash has no CRC, so a different one is believed only when it has come three times.
        """
        request, hashes, heard = frames.identify(), Counter[int](), b""
        for attempt in range(ATTEMPTS):
            # The zeros let a UART find its place, and a core finish what it was left with.
            heard = self.line.exchange(bytes(self.wait + attempt) + request)
            hashes.update(
                frames.decode(frame[1:]) & 0xFFFFFFFF
                for frame in frames.FRAME.findall(heard)
                if frame[0] == request[0] and len(frame) == len(request)
            )
            if self.frames.hash in hashes:
                return
            if not heard and attempt >= 3 and not hashes:
                break
        name = self.line.name
        for other, times in hashes.most_common(1):
            if times >= 3 and other:
                raise LnnError(
                    f"{name}: the board holds another model (hash {other:08x}, and the folder's is "
                    f"{self.frames.hash:08x}). Run `lnn-hw build` and `lnn-hw program`."
                )
        cause = "what answers is not an lnn-hw design" if heard else "nothing answers"
        raise LnnError(
            f"{name}: {cause}. Check the port, the baud rate and the cable, and that the board "
            "was programmed with a UART build."
        )
