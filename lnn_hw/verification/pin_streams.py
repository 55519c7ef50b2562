"""Chooses the streams of the check from pins to pins, as far as there is time, and judges it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lnn_hw import words
from lnn_hw.model.ports import Ports
from lnn_hw.verification import examples
from lnn_hw.verification.evidence import ComparedResults
from lnn_hw.verification.subject import Streams, Subject
from lnn_hw.verification.vectors import Vectors

if TYPE_CHECKING:
    from lnn_hw.sim.chip import Chip

# The `Chip.effort` for sending streams whole, which is a few seconds' work.
EFFORT = 15 * 10**8
# The budget, in gates times cycles, for the samples of one stream that go straight into the core.
DIRECT_EFFORT = 5 * 10**9
# Of such a stream, the first `HEAD` samples and up to the last `TAIL` come through the pins.
HEAD, TAIL = 3, 29
# A microphone's filter may blur a stream, so that it does not give the value that it was chosen
# for. This many further streams are allowed for that.
SPARE_STREAMS = 16
CHECK = "The check of the top level from pins to pins"
REMEDY = (
    "Check that a result can be due with the tunables as they start, and within what any sensor "
    "measures. If it can, give rows in which one is, as in `lnn-hw build DIR DATA`."
)


@dataclass(frozen=True)
class PinRun:
    """The record of a run from pins to pins.

    `samples` and `results` went through the pins. `toggles` is the mean number of nets that changed
    in a cycle, with `rate` samples a second. `direct` counts the further samples that went straight
    into the core. For a whole check, `verdict` holds what `ComparedResults.judge` returned.
    """

    samples: int
    results: list[int]
    rate: float
    toggles: float
    direct: int = 0
    verdict: dict[str, Any] = field(default_factory=dict)


class Play(Protocol):
    """A function that plays one stream through the pins of a top level."""

    def __call__(self, stream: NDArray, direct: int) -> PinRun:
        """Plays a stream from power-up, and gives `direct` samples after `HEAD` to the core."""


def tour(
    chip: "Chip",
    subject: Subject,
    pace: int,
    first: NDArray,
    play: Play,
    possible: Callable[[Streams], Streams],
    chosen: Vectors | None,
) -> PinRun:
    """Plays a `first` stream, and then others until every output has shown two values.

    The core takes `pace` cycles for a sample. `possible` turns streams into the nearest ones that
    the link can deliver. The `chosen` vectors save a search, and bring the user's rows.
    """
    outputs, chosen = subject.ports.outputs, chosen or Vectors([])
    compared, runs = ComparedResults(outputs, chosen.reasons), list[PinRun]()

    def run(stream: NDArray, direct: int) -> None:
        chip.power_up()
        runs.append(play(stream, direct))
        compared.add(outputs.unpack(words.from_ints(runs[-1].results, outputs.size)))

    start = chip.effort
    run(first, 0)
    # The samples that there is still time to send.
    left = EFFORT * runs[0].samples // (chip.effort - start)
    longest = left
    if chip.design.probes:
        longest = max(left, DIRECT_EFFORT // (len(chip.design.circuit.gates) * pace))
    candidates = map(possible, examples.candidates(subject, pace, compared, chosen.cases))
    streams = examples.telling(subject, candidates, compared, longest)
    for stream in islice(streams, 2 * len(outputs.fields) + SPARE_STREAMS):
        direct = 0
        if len(stream) > left and chip.design.probes:
            direct = max(len(stream) - HEAD - int(np.clip(left // 8, 1, TAIL)), 0)
        run(stream, direct)
        left -= runs[-1].samples
    spacing = event_spacing(subject.ports)
    return PinRun(
        sum(pin_run.samples for pin_run in runs),
        [word for pin_run in runs for word in pin_run.results],
        runs[0].rate,
        _activity(runs, subject.graph.stride) if not spacing else _with_events(runs, spacing),
        sum(pin_run.direct for pin_run in runs),
        compared.judge(CHECK, REMEDY),
    )


def event_spacing(ports: Ports) -> float:
    """Returns the samples from one event to the next at the event rate, or 0 if there is none."""
    model = ports.model
    if not (ports.graph.on_events and model.rate and model.event_rate):
        return 0
    return float(model.rate / model.event_rate)


def _with_events(runs: Sequence[PinRun], spacing: float) -> float:
    """Returns the toggles in a cycle if an event comes every `spacing` samples.

    The quietest run tells what a sample takes, and the rest of the toggles go to the results.
    """
    quiet, results = min(run.toggles for run in runs), sum(len(run.results) for run in runs)
    extra = sum((run.toggles - quiet) * run.samples for run in runs if run.results)
    return quiet + extra / max(results, 1) / spacing


def _activity(runs: Sequence[PinRun], stride: int) -> float:
    """Returns the mean toggles in a cycle.

    If the first run is shorter than a block, the second run is used, because it has a whole block.
    Its samples that went straight into the core are taken to be like those of the first run.
    """
    if runs[0].samples >= stride or len(runs) == 1:
        return runs[0].toggles
    first, block = runs[:2]
    return float(np.average([block.toggles, first.toggles], weights=[block.samples, block.direct]))
