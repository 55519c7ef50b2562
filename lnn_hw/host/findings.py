"""What `lnn-hw check` tells of a sensor, in plain words, each finding with its remedy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lnn_hw import words
from lnn_hw.hdl.links.sensors import SensorLink
from lnn_hw.host.checkup import Watch
from lnn_hw.host.reports import Detail
from lnn_hw.rules.fields import Field
from lnn_hw.sensors.description import FAST_BUSES
from lnn_hw.sensors.faults import Fault
from lnn_hw.sensors.matching import ConfiguredPart, CountScaling

# A rate that is further off than this share changes what a model's windows and filters see.
RATE_TOLERANCE = 0.05
# A data line is called stuck if it holds still while the bits above it take this many values.
TELLING_VALUES = 12
# Data lines are called reversed if that makes the readings' spread this many times smaller.
REVERSED_GAIN = 8

# What each fault is, and its remedy. `part` is the part's name, and `address` its address.
FAULTS = {
    Fault.NO_ACKNOWLEDGE: (
        "nothing acknowledged the {part}'s address, {address}",
        "Check its supply and ground, that SDA and SCL are not swapped, and its address pin.",
    ),
    Fault.WRONG_IDENTITY: (
        "the {part} did not give its identity",
        "Check its wires, and the marking on the chip.",
    ),
    Fault.LOST_SETTING: (
        "the {part} did not hold what was written to it",
        "It may have lost power for a moment. Check its supply and its data wires.",
    ),
    Fault.BAD_FRAME: (
        "the {part}'s data line was high where each reading starts with a low bit",
        "Check its supply, its select and clock wires, and each data line that is in use.",
    ),
    Fault.BAD_CHECKSUM: (
        "a frame from the {part} failed its CRC",
        "Shorten the wires, and run a ground wire beside the clock.",
    ),
    Fault.DATA_HELD_LOW: (
        "SDA stayed low when the FPGA let it go",
        "Look for a short to ground, and check the pull-up resistors and each part's supply.",
    ),
    Fault.CLOCK_HELD_LOW: (
        "SCL stayed low when the FPGA let it go",
        "Look for a short to ground, and check the pull-up resistors and each part's supply.",
    ),
    Fault.NO_READING: (
        "the bus worked, but no new reading came in time",
        "Check any crystal or ready pin that the part needs. Noise on long wires can do this too.",
    ),
    Fault.MISSED_READING: (
        "a reading came and went before it was read",
        "The part's clock may be too fast. Noise can do this too, so shorten the wires.",
    ),
    Fault.STILL_LINE: (
        "the {part}'s data line holds still",
        "Check its supply, its clock and data wires, and that it is strapped for the left channel.",
    ),
    Fault.PINNED: (
        "all of the {part}'s lines stayed high, as they do when nothing drives them",
        "Check its supply and its clock wire. If those are right, its input is above its range.",
    ),
    Fault.NEVER_BUSY: (
        "the {part} did not become busy when told to convert",
        "Check the wires `convert`, `busy` and `reset`.",
    ),
    Fault.STILL_BUSY: (
        "the {part} was still busy when its conversion should have ended",
        "Check its supply and the wire `busy`, and that its oversampling pins are low.",
    ),
}
OVERRUN = (
    "the core did not take a sample in time",
    "Clips or events came sooner than the rules allow. Raise their `event rate`, and build again.",
)


@dataclass(frozen=True)
class Finding:
    """One thing that `check` has found. A `problem` makes the command fail, and a `note` does not.

    `topic` is `board`, `core`, `identity`, `fault`, `rate` or `readings`.
    """

    topic: str
    verdict: Literal["ok", "note", "problem"]
    text: str
    remedy: str = ""


def identities(link: SensorLink, watch: Watch) -> Iterator[Finding]:
    """Yields a finding on each sensor's identity register."""
    read: dict[int, int] = {}
    for (index, bits), piece in zip(link.reader.identities, watch.pieces, strict=False):
        read[index] = read.get(index, 0) << bits | piece & (1 << bits) - 1
    unread = {index for index, _ in link.reader.identities[len(watch.pieces) :]}
    for index, device in enumerate(link.plan.devices):
        name = device.sensor.name
        if not device.sensor.part.identity:
            yield Finding("identity", "ok", f"The {name} has no identity to read.")
        elif index in unread:
            yield Finding(
                "identity", "note", f"The {name}'s could not be read.", "See the fault below."
            )
        else:
            yield _identity(device, read[index], link.plan.bus)


def _identity(device: ConfiguredPart, value: int, bus: str) -> Finding:
    name, part = device.sensor.name, device.sensor.part
    step, digits = part.identity, 2 + 2 * part.register_bytes
    assert step
    text = f"The {name} answers {value:#0{digits}x}"
    if not (value ^ step.expect) & step.mask:
        return Finding("identity", "ok", f"{text}, as it should.")
    if any(not (value ^ other) & step.mask for other in step.lookalikes):
        if unlike := [field for field in device.fields if not part.quantity(field).lookalikes]:
            remedy = f"Leave out {', '.join(unlike)}, which it scales otherwise, or use a true one."
            return Finding("identity", "problem", f"{text}, so it is a look-alike.", remedy)
        return Finding("identity", "ok", f"{text}, so it is a look-alike that serves as well.")
    text += f", and should answer {step.expect:#0{digits}x}."
    if bus == "spi" and value in (0, (1 << 8 * part.register_bytes) - 1):
        remedy = (
            "Nothing drives `cipo`. Check the supply, `cs` and `sck`, and that `copi` and `cipo` "
            "are not swapped."
        )
    else:
        remedy = "Another chip answers in its place. Read its marking, and build for that part."
    return Finding("identity", "problem", text, remedy)


def fault(link: SensorLink, watch: Watch, earlier: Detail | None) -> Finding:
    """Returns the finding on the sensor's faults.

    `earlier` is the fault that the board remembered when the check began, if it was asked.
    """
    if not watch.samples:
        if not watch.last:
            remedy = "Switch the board off and on, and check again."
            return Finding("fault", "problem", "The board has stopped reporting.", remedy)
        cause, remedy = _cause(link, watch.last) or _unexplained(link)
        return Finding("fault", "problem", f"No sample comes: {cause}.", remedy)
    if watch.faults:
        cause, remedy = _cause(link, watch.faults[-1]) or _unexplained(link)
        return Finding("fault", "problem", f"Samples come, but with gaps: {cause}.", remedy)
    if watch.damaged:
        text = f"The sensor has none, but {watch.damaged:,} reports were damaged on their way."
        return Finding("fault", "problem", text, "Try another cable, or build with a lower --baud.")
    earlier = earlier or watch.last
    if remembered := earlier and _cause(link, earlier):
        text = f"There is none now. The last one since power-up was that {remembered[0]}."
        return Finding("fault", "note", text, remembered[1])
    return Finding("fault", "ok", "There is none, and none is remembered.")


def _unexplained(link: SensorLink) -> tuple[str, str]:
    """Returns the likely cause and remedy of a fault for which the board gives no cause.

    A reader does not record this kind of fault, because it is usual while a part starts.
    """
    usual = Fault.STILL_LINE if link.plan.bus in ("i2s", "pdm") else Fault.MISSED_READING
    return _worded(usual, link.plan.devices[0])


def _cause(link: SensorLink, detail: Detail) -> tuple[str, str] | None:
    if detail.overran:
        return OVERRUN
    if detail.cause not in link.reader.causes:
        return None
    kind, index = link.reader.causes[detail.cause]
    return _worded(kind, link.plan.devices[index])


def _worded(kind: Fault, device: ConfiguredPart) -> tuple[str, str]:
    cause, remedy = FAULTS[kind]
    return cause.format(part=device.sensor.name, address=f"{device.address or 0:#04x}"), remedy


def rate(link: SensorLink, measured: float | None) -> Finding:
    """Returns the finding on whether the measured rate is that of the build."""
    wanted = link.reader.rate
    if measured is None:
        remedy = "Mend the fault first." if wanted >= 1 else "Time a longer `lnn-hw record`."
        return Finding("rate", "note", "Too few samples came in a row to measure it.", remedy)
    text = f"{float(f'{measured:.3g}'):,.10g} samples a second, and the build is for {wanted:,.8g}."
    if abs(measured / wanted - 1) <= RATE_TOLERANCE:
        return Finding("rate", "ok", text)
    remedy = "The board's clock is off. Check its file, or use a board with a crystal."
    if link.plan.self_paced:
        remedy = "The part's own clock is off. Record with this very part, or use another."
    return Finding("rate", "problem", text, remedy)


def readings(
    link: SensorLink, watch: Watch, trained: Mapping[str, Sequence[float]]
) -> Iterator[Finding]:
    """Yields a finding on each input's readings, and any on a parallel converter's wiring.

    `trained` has the lowest and the highest reading of each input in training, if those are known.
    """
    assert link.reports
    if not watch.samples:
        yield Finding("readings", "note", "There are none.", "Mend the fault first.")
        return
    reports = [report for _, report in watch.samples]
    packed = words.from_ints(
        [report.sample for report in reports], -(-link.reports.sample_bits // 8)
    )
    table = words.unpack(link.widths, packed)
    for field, codes in zip(link.inputs, table.T, strict=True):
        for reading in link.plan.readings:
            if reading.input == field:
                yield _readings(
                    link, reading, np.minimum(codes, field.top), trained.get(field.name)
                )
    if link.plan.bus == "parallel":
        yield from _data_lines(link, table, sum(report.over for report in reports[1:]))


def _readings(
    link: SensorLink, reading: CountScaling, codes: NDArray, trained: Sequence[float] | None
) -> Finding:
    field, lowest, highest = reading.input, int(codes.min()), int(codes.max())
    text = f"{field.name} is {_between(field, *field.values(np.array([lowest, highest])))}"
    text += f", and in training was {_between(field, *trained)}." if trained else "."
    values = field.values(codes)
    outside = np.mean((values < trained[0]) | (values > trained[1])) if trained else 0
    is_still = field.kind == "number" and lowest == highest and len(codes) > 1
    is_flat = len(codes) > 1 and {lowest, highest} <= _flat_codes(link, reading)
    if is_flat or (is_still and link.plan.bus in FAST_BUSES and 0 < lowest < field.top):
        # Noise would move a true reading of zero.
        verdict: Literal["problem", "note"] = (
            "problem" if (is_flat and is_still) or outside == 1 else "note"
        )
        remedy = f"It hardly changed. Check {_wires(link, reading)}, or give the input a signal."
        return Finding("readings", verdict, text, remedy)
    if outside == 1:
        remedy = (
            "The model has seen nothing like this. Check the unit, the gain and the mounting, "
            "or record again."
        )
        return Finding("readings", "problem", text, remedy)
    if is_still:
        remedy = "It never changed. Move or change what it measures, and check again."
        if lowest in (0, field.top):
            remedy = "It is stuck at the end of its range. Check its wires and its input's level."
        return Finding("readings", "note", text, remedy)
    if outside > 0.1:
        remedy = (
            f"{outside:.0%} of them lie outside that. Record such conditions too, and train again."
        )
        return Finding("readings", "note", text, remedy)
    return Finding("readings", "ok", text)


def _flat_codes(link: SensorLink, reading: CountScaling) -> set[int]:
    """Returns the codes of a serial converter's frames of all zeros and of all ones.

    It gives those frames when its data line or its clock is stuck, and it has no checksum to show
    that. The set is empty if other frames could give the same codes.
    """
    if link.plan.bus != "serial" or not reading.signed or reading.gain < 1:
        return set()
    zero = 1 << reading.bits - 1
    return {reading.code(zero), reading.code(zero - 1)}


def _wires(link: SensorLink, reading: CountScaling) -> str:
    """Names the wires of a fast converter without which a reading cannot change."""
    if link.plan.bus == "parallel":
        return "the wire `sck`"
    line = link.plan.devices[0].sensor.part.fields[reading.field].line
    return f"the wires `d{line}`, `cs` and `sck`"


def _between(field: Field, low: float, high: float) -> str:
    span = f"{low:.6g}" if low == high else f"{low:.6g} to {high:.6g}"
    return f"{span} {field.unit}".strip()


def _data_lines(link: SensorLink, table: NDArray, overs: int) -> Iterator[Finding]:
    """Yields mistakes in a parallel converter's wiring, as far as the input's codes show them."""
    (reading,) = link.plan.readings
    bits = link.plan.devices[0].sensor.part.quantity(reading.field).bits
    codes = table[:, link.inputs.index(reading.input)]
    if overs >= len(codes) - 1 > 0 and 0 < codes.min() <= codes.max() < reading.input.top:
        remedy = "Connect `over` to the converter's OTR, or else to ground."
        yield Finding(
            "readings", "note", "The wire `over` is high though they are in range.", remedy
        )
    elif overs:
        remedy = "Lower the gain, or move the signal's offset."
        yield Finding("readings", "note", "The converter's input went out of its range.", remedy)
    if reading.gain != 1 or reading.offset.denominator != 1:
        return
    # Codes at the input's ends may have been clamped.
    counts = codes[(codes > 0) & (codes < reading.input.top)] - int(reading.offset)
    places = np.arange(reading.bits)
    mirrored = (counts[:, None] >> places & 1) @ (1 << places[::-1])
    if len(counts) >= TELLING_VALUES and _spread(counts) > REVERSED_GAIN * (1 + _spread(mirrored)):
        text = "They jump about, and would be smooth with the data lines in reverse order."
        remedy = f"Wire the highest bit to d{bits - 1}. Some makers call that bit 1."
        yield Finding("readings", "problem", text, remedy)
        return
    untested = []
    for k in range(reading.bits if len(np.unique(counts)) > 1 else 0):
        if np.ptp(counts >> k & 1):
            continue
        line = f"d{k + bits - reading.bits}"
        if len(np.unique(counts >> k + 1)) >= TELLING_VALUES:
            text = f"The line {line} is always {counts[0] >> k & 1}."
            yield Finding("readings", "problem", text, "Look for a loose wire or a short there.")
        elif _is_needed(reading, k):
            untested.append(line)
    if untested:
        text = f"These lines never changed, so they may be stuck: {', '.join(untested)}."
        remedy = "A small signal does that too. To test them, give one that spans the range."
        yield Finding("readings", "note", text, remedy)


def _is_needed(reading: CountScaling, bit: int) -> bool:
    """Returns whether a bit of the counts changes anywhere within the input's range."""
    lowest, highest = 1 - int(reading.offset), reading.input.top - 1 - int(reading.offset)
    return max(lowest, 0) >> bit != highest >> bit


def _spread(counts: NDArray) -> float:
    low, high = np.percentile(counts, [25, 75])
    return float(high - low)
