"""Runs LiteRT's interpreter in a process of its own, since a damaged model can crash it.

This file is also that process's program. Requests and answers are arrays in NumPy's format.
"""

import io
import subprocess
import sys
import weakref
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from lnn_hw.importers.limits import damaged


class Interpreter:
    """The interpreter of one model, which starts when it is first asked."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.path, self.content = path, content
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, feeds: dict[int, NDArray], outputs: list[int]) -> list[NDArray]:
        """Returns the tensors numbered in `outputs`. Each array's first axis counts the calls."""
        request = [np.array(list(feeds)), np.array(outputs), *feeds.values()]
        try:
            if self._process is None:
                self._process = _started()
                weakref.finalize(self, _stop, self._process)
                _send(self._process.stdin, [np.frombuffer(self.content, np.uint8)])
            _send(self._process.stdin, request)
            answers = _receive(self._process.stdout)
        except (OSError, EOFError):
            answers = [np.array("it crashes LiteRT's interpreter")]
        if answers[0].dtype.kind == "U":
            raise damaged(self.path, "TensorFlow Lite", answers[0].item())
        return answers


def _started() -> subprocess.Popen[bytes]:
    # With -P, no module is taken from the folder that the user happens to be in.
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()


def _send(pipe: IO[bytes] | None, arrays: list[NDArray]) -> None:
    assert pipe
    np.savez(packed := io.BytesIO(), *arrays, allow_pickle=False)
    pipe.write(packed.tell().to_bytes(8) + packed.getvalue())
    pipe.flush()


def _receive(pipe: IO[bytes] | None) -> list[NDArray]:
    """Reads one message of arrays, or raises `EOFError` if the other process has ended."""
    assert pipe
    return list(np.load(io.BytesIO(pipe.read(int.from_bytes(pipe.read(8))))).values())


def _serve() -> None:
    from ai_edge_litert import interpreter

    (content,) = _receive(sys.stdin.buffer)
    while True:
        places, outputs, *feeds = _receive(sys.stdin.buffer)
        try:
            model = interpreter.Interpreter(model_content=content.tobytes(), num_threads=1)
            for place, calls in zip(places.tolist(), feeds, strict=True):
                model.resize_tensor_input(place, calls.shape[1:])
            model.allocate_tensors()
            results = []
            for call in zip(*feeds, strict=True):
                # A fused LSTM would otherwise go on from the last call's state.
                model.reset_all_variables()
                for place, x in zip(places.tolist(), call, strict=True):
                    model.set_tensor(place, x)
                model.invoke()
                results.append([model.get_tensor(place) for place in outputs.tolist()])
            answers = [np.array(tensors) for tensors in zip(*results, strict=True)]
        except (ValueError, RuntimeError) as error:
            answers = [np.array(str(error))]
        _send(sys.stdout.buffer, answers)


if __name__ == "__main__":
    _serve()
