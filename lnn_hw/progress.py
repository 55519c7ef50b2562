"""Messages and progress bars, on standard error."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
# Where there is no terminal for a bar, the innermost step prints a line every `INTERVAL` seconds.
INTERVAL = 5.0
_running: list[Progress] = []


def say(message: str) -> None:
    console.print(message)


@contextmanager
def step(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Shows progress while a long step runs. Yields a function that advances it."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task, ended = bar.add_task(title, total=total), threading.Event()

    def report() -> None:
        while not ended.wait(INTERVAL):
            if _running[-1:] == [bar]:
                status = bar.tasks[0]
                # A step may prepare for most of its time, and "0%" would then look like a hang.
                percentage = f", {status.percentage:.0f}%" if status.percentage >= 1 else ""
                say(f"{title}: {status.elapsed:.0f} s{percentage}")

    if not console.is_terminal:
        threading.Thread(target=report, daemon=True).start()
    _running.append(bar)
    try:
        with bar:
            yield lambda done: bar.advance(task, done)
    finally:
        ended.set()
        _running.remove(bar)
