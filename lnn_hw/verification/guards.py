"""Single streams that show each interlock and each duration, for a check with little time."""

import numpy as np
from numpy.typing import NDArray

from lnn_hw.verification import durations, stimuli, vectors
from lnn_hw.verification.goals import goals
from lnn_hw.verification.search import WitnessSearch
from lnn_hw.verification.subject import Subject

# The longest duration that is tested on both sides, in cycles, and the cycles for all of them.
LONGEST_DURATION, CYCLES = 1 << 17, 1 << 15
# The random streams from which the levels of a pulse may be taken too.
SIGNALS = 256


def streams(subject: Subject, pace: int) -> tuple[list[NDArray], list[str]]:
    """Returns the streams, and the text of each interlock that may decide but does in none."""
    wanted, rng = [goal for goal in goals(subject)[0] if goal.interlock], np.random.default_rng(0)
    search = WitnessSearch(subject, wanted, rng)
    chosen = vectors.rule_witnesses(search, pace) if wanted else vectors.Vectors([])
    witnesses = [case.streams for case in chosen.cases if case.kind == "rules"]
    pulses: list[NDArray] = []
    if durations.timers(subject):
        seeds = [*witnesses, stimuli.signals(subject, SIGNALS, durations.CYCLE, rng)]
        for batch in durations.around(
            subject, seeds, LONGEST_DURATION // pace, CYCLES // pace, rng
        ):
            pulses += batch
    deciding, missed = [], []
    for number, goal in enumerate(wanted):
        if goal.title in chosen.coverage["unreachable"]:
            continue
        candidates = [*search.witnesses.get(number, ()), *pulses]
        for stream in (*candidates, *(stream for batch in witnesses for stream in batch)):
            if len(decided := search.decided(number, stream[None])):
                deciding.append(stream[: decided[0] + 1])
                break
        else:
            missed.append(goal.title)
    if deciding and not subject.remembers:
        deciding = [np.concatenate(deciding)]
    return [stream.astype(np.int64) for stream in deciding + pulses], missed
