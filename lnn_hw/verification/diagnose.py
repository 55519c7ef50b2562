"""Tells what went wrong in a failed run, in the model's own terms."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lnn_hw.model.ports import Word
from lnn_hw.verification.bench import Bench
from lnn_hw.verification.cases import Case, Outcome
from lnn_hw.verification.subject import Subject

Probes = Mapping[str, Mapping[str, Any]]
# A failure that takes more cycles to repeat gets no waveform.
LONGEST_REPLAY = 100_000


def reading(word: Word, codes: Sequence[int]) -> str:
    """Returns a word's fields as text, with the value and the code of each number."""
    return ", ".join(
        f"{field.name} = {field.shown(int(code))}" + ("" if field.labels else f" (code {code})")
        for field, code in zip(word.fields, codes, strict=True)
    )


def describe(subject: Subject, outcome: Outcome, checked: str = "hardware") -> list[str]:
    """Returns lines on the first wrong result and its sample, or else on the fault."""
    case, ports = outcome.case, subject.ports
    where = f"in the run '{case.kind}'"
    if not len(outcome.wrong):
        return [f"After {len(outcome.results)} right results {where}, {outcome.fault}."]
    first = outcome.wrong[0]
    stream, step = divmod(outcome.rows[first], case.length)
    which = f"{outcome.rows[first] + 1}"
    if min(case.streams.shape[:2]) > 1:
        which = f"{step + 1} of stream {stream + 1}"
    inputs, other_codes = np.split(case.streams[stream, step], [subject.inputs])

    def result(words: np.ndarray) -> str:
        codes = ports.outputs.unpack(words[first : first + 1])[0]
        return f"{reading(ports.outputs, codes)}  [word {words[first][::-1].tobytes().hex()}]"

    lines = [
        f"The first wrong result is that of sample {which} {where}:",
        f"  input:     {reading(ports.inputs, inputs.tolist())}",
    ]
    if subject.tunables:
        tunable_codes = other_codes[: len(subject.tunables)].tolist()
        lines.append(f"  tunables:  {reading(ports.tunables, tunable_codes)}")
    lines.append(f"  reference: {result(outcome.expected)}")
    lines.append(f"  {checked + ':':<11}{result(outcome.results)}")
    if outcome.fault:
        lines.append(f"In that run, {outcome.fault}.")
    return lines


def replay(bench: Bench, failed: Outcome, before: Sequence[Case], probes: Probes) -> list[str]:
    """Repeats a failure in the shortest run that shows it, and returns lines on what it found.

    The run leaves its waveform in the bench's folder.
    """
    subject, case = bench.subject, failed.case
    wrong = len(failed.wrong) > 0
    row = failed.rows[failed.wrong[0]] if wrong else max(len(failed.record.accepted) - 1, 0)
    stream, step = divmod(row, case.length)
    start = 0 if subject.remembers else step
    if (step - start) * bench.timing.interval > LONGEST_REPLAY:
        return ["That is too far into its stream for a waveform."]
    samples = case.streams[stream : stream + 1]
    wires = sorted({probe["wire"] for probe in probes.values()})
    shortest = Case(case.kind, samples[:, start : step + 1], {"watch": wires})
    (alone,) = bench.run([shortest], waves=True)
    if len(alone.wrong):
        return [_first_difference(subject, alone, probes)]
    if not alone.fault:
        first = start if case.smooth else 0
        longer = samples[:, first : step + 1 + bench.timing.span]
        rough = [c for c in before[-1:] if not c.smooth]
        bench.run([*rough, replace(case, streams=longer, sizes=None)], waves=True)
    if wrong:
        return ["With no stall or reset near it, the result is right: look at the control."]
    return []


def differing(
    subject: Subject, outcome: Outcome, probes: Probes
) -> list[tuple[str, int, int | str]]:
    """Returns each named signal that is wrong on a run's last sample, with both values."""
    record = outcome.record
    differences: list[tuple[str, int, int | str]] = []
    for name, expected in subject.signals(outcome.case.streams[0]).items():
        if name in probes and (changes := record.changes.get(probes[name]["wire"])):
            cycle, offset, mask = (probes[name][key] for key in ("cycle", "offset", "mask"))
            at = bisect_right(changes, record.accepted[-1] + cycle, key=lambda change: change[0])
            bits = changes[max(at - 1, 0)][1]
            used = bits[max(len(bits) - mask.bit_length(), 0) :]
            if set(used) - {"0", "1"}:
                differences.append((name, expected, used))
            elif (int(used or "0", 2) ^ (expected - offset)) & mask:
                seen = (int(used, 2) & mask) | ((expected - offset) & ~mask)
                differences.append((name, expected, seen + offset))
    return differences


def _first_difference(subject: Subject, outcome: Outcome, probes: Probes) -> str:
    """Returns a sentence that names the first signal that differs from the reference."""
    ports = subject.ports
    for name, right, wrong in differing(subject, outcome, probes):
        return (
            f"The first named signal that differs is '{name}' (wire {probes[name]['wire']}): "
            f"{right} in the reference, {wrong} in the hardware."
        )
    seen, expected = (ports.outputs.unpack(w)[-1] for w in (outcome.results, outcome.expected))
    for place in np.flatnonzero(seen != expected):
        name = ports.outputs.fields[place].name
        return f"The first named signal that differs is the output '{name}' itself."
    return "The spare bits of m_axis_tdata are not 0."
