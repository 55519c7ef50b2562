"""What a part's counts read as in an input's own unit, and which of its ranges serves the input.

Nothing here is inferred from an input's name, or from how well its range happens to fit.
"""

from collections.abc import Collection, Mapping
from fractions import Fraction

from lnn_hw.errors import LnnError
from lnn_hw.rules import units
from lnn_hw.rules.conventions import FULL_SCALE_COUNTS, Conventions, Scale
from lnn_hw.rules.fields import Field
from lnn_hw.rules.units import COUNTS
from lnn_hw.sensors.catalogue import Sensor
from lnn_hw.sensors.description import MeasuringRange, Quantity

# A range may fall short by this share of its span: 32,767 counts of 0.061 mg are not quite 2 g.
RANGE_TOLERANCE = Fraction(1, 500)
# The widest range may fall shorter: drafted rules for readings of up to 16 g run to 16.384.
WIDEST_TOLERANCE = Fraction(1, 50)
# Drafted rules give counts that fill their bits one bit more, and so reach over a span further.
COUNTS_TOLERANCE = Fraction(9, 8)


class SensorFeed:
    """A field of a sensor, and the input that it feeds."""

    def __init__(
        self, sensor: Sensor, field: str, declared: Field, conventions: Conventions
    ) -> None:
        self.sensor, self.declared, self.conventions = sensor, declared, conventions
        self.quantity = sensor.part.quantity(field)
        self.unit = declared.unit or sensor.unit
        self.what = f"The input '{declared.name}' reads the {sensor.name}'s {field}"
        self.is_sound = bool(sensor.part.i2s or sensor.part.pdm) and not self.quantity.unit

    @property
    def takes_highest_bits(self) -> bool:
        """Whether the input's range stands for a converter's whole scale."""
        declared = self.declared
        if not self.quantity.ratiometric or declared.kind == "labels":
            return False
        if declared.kind == "bit":
            return True
        told = self.sensor.reference or (self.sensor.unit and not declared.unit)
        return declared.grid == "bits" and not told

    def scale(self, chosen: MeasuringRange) -> Scale:
        """What each count reads as, in one of the part's ranges. Counts here keep their sign."""
        declared, quantity = self.declared, self.quantity
        if declared.kind != "number":
            raise LnnError(f"{self.what}, which is a number. Declare it with a range.")
        if self.unit == COUNTS:
            if self.conventions.wav_scales.get(declared.name) not in (None, FULL_SCALE_COUNTS):
                raise LnnError(
                    f"{self.what} in counts, but its line 'wav scale' says that it is not in "
                    "counts. Correct one of the two."
                )
            return Scale(Fraction(1))
        if self.is_sound:
            return self._sound()
        if quantity.ratiometric:
            return self._voltage()
        if change := units.conversion(quantity.unit, self.unit):
            return Scale(change[0] * chosen.step, change[0] * quantity.offset + change[1])
        raise self._no_unit(units.alike(quantity.unit))

    def span(self, chosen: MeasuringRange) -> tuple[Fraction, Fraction]:
        """What the lowest and the highest count read as."""
        scale, lowest = self.scale(chosen), -(self.quantity.signed << self.quantity.bits - 1)
        low = scale.offset + scale.factor * lowest
        return low, low + scale.factor * ((1 << self.quantity.bits) - 1)

    def is_covered(self, chosen: MeasuringRange, tolerance: Fraction) -> bool:
        """Whether a range reaches to both ends of the input's, or falls short by a `tolerance`."""
        if self.takes_highest_bits:
            return True
        low, high = self.span(chosen)
        if self.is_sound and self.declared.name in self.conventions.wav_scales:
            return True  # A .wav file reaches no further than the microphone.
        if self.unit == COUNTS or self.quantity.ratiometric:
            tolerance = COUNTS_TOLERANCE
        slack = tolerance * (high - low)
        return low - slack <= self.declared.low and self.declared.high <= high + slack

    def _sound(self) -> Scale:
        """The scale of a microphone's counts, whose full scale is that of a .wav file."""
        declared = self.declared
        scale = self.conventions.wav_scale(declared)
        is_implied = declared.name not in self.conventions.wav_scales
        if scale is None or (is_implied and declared.unit and declared.grid != "bits"):
            raise LnnError(
                f"{self.what}, and nothing says what the microphone's full scale reads. Add a "
                "line such as 'wav scale 1' to the rules, or use "
                f"--sensor {self.sensor.name}:counts."
            )
        return Scale(scale.factor / (1 << self.quantity.bits - 1), scale.offset)

    def _voltage(self) -> Scale:
        """The scale of a converter's counts, which run up to its reference voltage."""
        name, bits, reference = self.sensor.name, self.quantity.bits, self.sensor.reference
        change = units.conversion("V", self.unit)
        if reference and change:
            magnitude_bits = bits - 1 if self.quantity.signed else bits
            return Scale(change[0] * reference / (1 << magnitude_bits))
        if reference:
            raise self._no_unit(units.alike("V"))
        raise LnnError(
            f"{self.what}, and nothing says what its counts read. If the input is the counts, use "
            f"--sensor {name}:counts. If it is a voltage, name the converter's reference and the "
            f"unit, as in --sensor {name}:3.3V,mV. Or declare it as `LOW .. HIGH bits {bits}`, "
            "with the readings at 0 V and at full scale."
        )

    def _no_unit(self, known: list[str]) -> LnnError:
        cause = f"is in '{self.unit}'" if self.unit else "declares no unit"
        remedy = f"Declare it in one of {', '.join(dict.fromkeys([*known, COUNTS]))}"
        if not self.declared.unit:
            remedy += f", or name that here, as in --sensor {self.sensor.name}:{known[0]}"
        return LnnError(f"{self.what}, and {cause}. {remedy}.")


def fitting_range(
    sensor: Sensor, quantity: Quantity, feeds: Mapping[str, SensorFeed], wholly: Collection[str]
) -> MeasuringRange:
    """The finest range that covers what every input declares, unless the user has named one.

    Only the widest may fall short of the inputs that must be covered `wholly`.
    """
    ranges = sorted(quantity.ranges, key=lambda span: span.step)
    if named := sensor.named_range(quantity):
        ranges = [named]
    elif any(feed.unit == COUNTS for feed in feeds.values()):
        ranges = [plain_range(quantity)]

    def tolerance(feed: SensorFeed, candidate: MeasuringRange) -> Fraction:
        if candidate is ranges[-1]:
            return WIDEST_TOLERANCE
        return Fraction(0) if feed.declared.name in wholly else RANGE_TOLERANCE

    for candidate in ranges:
        beyond = [f for f in feeds.values() if not f.is_covered(candidate, tolerance(f, candidate))]
        if not beyond:
            return candidate
    declared, (low, high) = beyond[0].declared, beyond[0].span(ranges[-1])
    raise LnnError(
        f"The input '{declared.name}' runs from {float(declared.low):g} to "
        f"{float(declared.high):g}, and the {sensor.name} measures only from {float(low):g} to "
        f"{float(high):g}. Check the input's unit, or narrow its range."
    )


def plain_range(quantity: Quantity) -> MeasuringRange:
    """The range whose counts are meant where none is named: the one that sets no register bit."""
    return min(quantity.ranges, key=lambda span: (any(span.set.values()), span.step))
