"""Tells what went wrong in a failed run, in the model's own terms."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lnn_hw.model.ports import Ports, Word
from lnn_hw.model.reference import Reference
from lnn_hw.verification.bench import Bench, Case, Outcome

Probes = Mapping[str, Mapping[str, Any]]


def reading(word: Word, codes: Sequence[int]) -> str:
    return ", ".join(
        f"{field.name} = {field.shown(int(code))}" + ("" if field.labels else f" (code {code})")
        for field, code in zip(word.fields, codes, strict=True)
    )


def describe(ports: Ports, outcome: Outcome) -> list[str]:
    """The first wrong result with its sample, or else the fault."""
    where = f"in the run '{outcome.case.kind}'"
    if not len(outcome.wrong):
        return [f"After {len(outcome.results)} right results {where}, {outcome.fault}."]
    first = outcome.wrong[0]
    row = (first + 1) * ports.graph.stride - 1

    def result(words: np.ndarray) -> str:
        codes = ports.outputs.unpack(words[first : first + 1])[0]
        return f"{reading(ports.outputs, codes)}  [word {words[first][::-1].tobytes().hex()}]"

    return [
        f"The first wrong result is that of sample {row + 1} {where}:",
        f"  input:     {reading(ports.inputs, outcome.case.codes[row])}",
        f"  reference: {result(outcome.expected)}",
        f"  hardware:  {result(outcome.results)}",
    ]


def replay(bench: Bench, failed: Outcome, before: Sequence[Case], probes: Probes) -> list[str]:
    """Repeats a failure in as short a run as shows it, which leaves its waveform with the bench."""
    ports, case = bench.ports, failed.case
    wrong = len(failed.wrong) > 0
    end = ((failed.wrong[0] if wrong else len(failed.results)) + 1) * ports.graph.stride
    start = end - 1 - (end - 1) % (failed.length or end) * ports.graph.stateful
    wires = sorted({probe["wire"] for probe in probes.values()})
    (alone,) = bench.run([Case(case.kind, case.codes[start:end], {"watch": wires})], waves=True)
    if len(alone.wrong):
        return [_parting(ports, alone, probes)]
    if not alone.fault:
        shorter = replace(
            case,
            codes=case.codes[start * case.smooth : end + bench.timing.span * ports.graph.stride],
        )
        bench.run([*(c for c in before[-1:] if not c.smooth), shorter], waves=True)
    return ["With no stall or reset near it, the result is right: look at the control."] * wrong


def differing(ports: Ports, outcome: Outcome, probes: Probes) -> list[tuple[str, int, int | str]]:
    """Each named signal that is wrong for the last sample of a watched run, and both values."""
    record = outcome.record
    found: list[tuple[str, int, int | str]] = []
    for name, values in Reference(ports.graph).signals(torch.tensor(outcome.case.codes)).items():
        if name in probes and (changes := record.changes.get(probes[name]["wire"])):
            cycle, offset, mask = (probes[name][key] for key in ("cycle", "offset", "mask"))
            at = bisect_right(changes, record.accepted[-1] + cycle, key=lambda change: change[0])
            bits, expected = changes[max(at - 1, 0)][1], int(values[-1])
            used = bits[max(len(bits) - mask.bit_length(), 0) :]
            if set(used) - {"0", "1"}:
                found.append((name, expected, used))
            elif (int(used or "0", 2) ^ (expected - offset)) & mask:
                seen = (int(used, 2) & mask) | ((expected - offset) & ~mask)
                found.append((name, expected, seen + offset))
    return found


def _parting(ports: Ports, outcome: Outcome, probes: Probes) -> str:
    for name, right, wrong in differing(ports, outcome, probes):
        return (
            f"The first named signal that differs is '{name}' (wire {probes[name]['wire']}): "
            f"{right} in the reference, {wrong} in the hardware."
        )
    seen, expected = (ports.outputs.unpack(w)[-1] for w in (outcome.results, outcome.expected))
    for place in np.flatnonzero(seen != expected):
        name = ports.outputs.fields[place].name
        return f"The first named signal that differs is the output '{name}' itself."
    return "The spare bits of m_axis_tdata are not 0."
