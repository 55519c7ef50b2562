"""Fetches triggered bursts from a board whose converter is too fast for its UART."""

from collections.abc import Callable, Iterator

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.bursts import burst_settings
from lnn_hw.host import reports
from lnn_hw.host.listener import SILENCE, Listener
from lnn_hw.sensors.trigger import BurstTrigger

# The last reports of an earlier burst get this share of a line's `watch_seconds` to arrive.
SETTLING = 1 / 16


def fetch_bursts(
    listener: Listener,
    widths: list[int],
    depth: int,
    trigger: BurstTrigger,
    forced: bool,
    waiting: Callable[[list[int]], None],
) -> Iterator[list[int] | None]:
    """Yields the samples of one burst after another, or None for a burst that was damaged.

    A `forced` burst does not wait for the trigger. While none comes, `waiting` is now and then
    given the live samples since its last call.
    """
    layout = burst_settings(widths, depth)
    after = trigger.samples - trigger.before - 1
    settings = layout.const(vars(trigger) | {"after": after, "forced": forced}).as_bits()
    # The settings are sent anew for each burst, since that also ends whatever went before.
    setup = reports.loading(settings, layout.size)
    arming = setup + reports.command(reports.OFFER)
    listener.tell(setup)
    list(listener.during(SETTLING * listener.line.watch_seconds))
    while True:
        yield _burst(listener, arming, trigger.samples, None if forced else waiting)


def _burst(
    listener: Listener, arming: bytes, samples: int, waiting: Callable[[list[int]], None] | None
) -> list[int] | None:
    line, burst, live = listener.line, list[int](), list[int]()
    trouble, deadline = SILENCE, line.now() + line.start_seconds
    reminder, heard, previous = deadline, listener.tell(arming), None
    while True:
        for report in heard:
            if report is None or report.fault:
                trouble = listener.trouble(report)
                continue
            trouble, deadline = SILENCE, line.now() + line.start_seconds
            if not report.fresh:
                if previous:
                    return None
                live.append(report.sample)
            elif not previous or listener.layout.between(previous, report) == 1:
                burst.append(report.sample)
                previous = report
            if len(burst) == samples:
                return burst
        if line.now() > deadline:
            raise LnnError(f"{line.name}: {trouble}")
        if waiting and line.now() > reminder and live and not previous:
            waiting(live)
            live, reminder = [], line.now() + line.start_seconds
        heard = listener.hear()
