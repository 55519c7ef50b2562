"""Sends samples to a board and reads its results, whatever the line loses or damages."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lnn_hw import words
from lnn_hw.errors import LnnError
from lnn_hw.host import frames
from lnn_hw.host.frames import Frames
from lnn_hw.model.ports import Ports

# Bytes sent before their answers are read. Every serial driver's buffer holds that many.
BATCH_BYTES = 2048
# Exchanges in a row that bring no result, before the driver gives up.
ATTEMPTS = 12
_FRAME = re.compile(b"[%s][^%s]*" % ((re.escape(bytes(range(1, 256, 2))),) * 2))


class Line(Protocol):
    name: str

    def exchange(self, data: bytes) -> bytes:
        """Sends bytes, and returns as many as came back in good time."""


class Driver:
    """A board that has shown the hash of `ports`. `wait` is the bytes that the core's work takes.

    `retries` counts the frames that had to be sent again.
    """

    def __init__(self, line: Line, ports: Ports, wait: float = 0) -> None:
        self.line, self.ports, self.frames = line, ports, Frames.of(ports)
        self.wait = math.ceil(wait)
        self.retries = self.sent = 0
        self._check_hash()

    def evaluate(self, codes: NDArray, first: NDArray | None = None) -> NDArray[np.int64]:
        """The latest result's codes after each row of input codes.

        For a model with windows, the rows go on from those of the last call, and a new stream
        starts wherever `first` is true.
        """
        samples = words.to_ints(self.ports.inputs.pack(codes))
        if self.frames.stateful:
            restarts = np.zeros(len(codes), bool) if first is None else first
            results = [self._step(*row) for row in zip(samples, restarts, strict=True)]
        else:
            requests = [self.frames.request(sample) for sample in samples]
            results = self._ask(requests)
        return self.ports.outputs.unpack(words.from_ints(results, self.ports.outputs.size))

    def stream(self, codes: NDArray, advance: Callable[[int], None]) -> NDArray[np.int64]:
        """Evaluates rows as a new stream, and tells `advance` of each part that is done."""
        parts = []
        for start in range(0, max(len(codes), 1), 256):
            part = codes[start : start + 256]
            parts.append(self.evaluate(part, start + np.arange(len(part)) == 0))
            advance(len(part))
        return np.concatenate(parts)

    def _step(self, sample: int, restart: bool) -> int:
        """With state, no sample may go before the last is known to have arrived."""
        # The count's lowest bit is the toggle. Its others keep a late answer from fitting.
        flags = bool(restart or not self.sent) << frames.RESTART | self.sent % 32 << frames.TOGGLE
        (result,) = self._ask([self.frames.request(sample, flags)])
        self.sent += 1
        return result

    def _ask(self, requests: Sequence[bytes]) -> list[int]:
        results: dict[bytes, int] = {}
        pending = list(reversed(dict.fromkeys(requests)))
        failures = 0
        while pending:
            # More patience after each failure, in case the board's core is a slower one than ours.
            wait = self.wait + 4 ** min(failures, 9) // 64
            filler = bytes(wait + self.frames.answer_slots + frames.CRC_SLOTS)
            size = max(BATCH_BYTES // (len(pending[0]) + len(filler)), 1)
            batch, pending = pending[-size:], pending[:-size]
            heard = self.line.exchange(b"".join(request + filler for request in reversed(batch)))
            results |= self._answers(batch, len(filler), heard)
            missed = [request for request in batch if request not in results]
            pending += missed
            self.retries += len(missed)
            if len(missed) < len(batch):
                # One frame may well fail by noise alone, which says nothing of the core.
                self.wait, failures = wait if len(batch) > 1 else self.wait, 0
            elif (failures := failures + 1) == ATTEMPTS:
                self._check_hash()
                raise LnnError(
                    f"{self.line.name}: the board gave no valid result in {ATTEMPTS} attempts. "
                    "It may have been reset in mid-stream, or the line is too noisy."
                )
        return [results[request] for request in requests]

    def _answers(self, batch: list[bytes], filler: int, heard: bytes) -> dict[bytes, int]:
        asked, size, found = set(batch), len(batch[0]), {}
        for frame in _FRAME.findall(heard):
            echo, rest = frame[:size], frame[size:]
            if echo in asked and len(rest) == filler:
                found[echo] = self.frames.result(echo, rest)
        return {echo: result for echo, result in found.items() if result is not None}

    def _check_hash(self) -> None:
        """A hash has no CRC, so another than ours is believed only when it has come three times."""
        request, hashes, heard = frames.identify(), Counter[int](), b""
        for attempt in range(ATTEMPTS):
            # The zeros let a UART find its place, and a core finish what it was left with.
            heard = self.line.exchange(bytes(self.wait + attempt) + request)
            hashes.update(
                frames.decode(frame[1:]) & 0xFFFFFFFF
                for frame in _FRAME.findall(heard)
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
