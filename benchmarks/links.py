"""What links, sensors, bus wrappers and tunables cost, in logic cells of an iCE40 UP5K.

    python benchmarks/links.py [WORD]     only the rows with that word in their title

A top level is all that `build` puts on an iCEBreaker, around a core of one gate. The other figures
are nextpnr's count for a design, less that for the same design without the part.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lnn_hw
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.tools import devices, implement

GATE = "output y: bit\nif ax >= 0 and az < 0 then y\n"
# Three axes in each part's own counts, and in steps to which they must be converted.
AXES = "input ax, ay, az: {} g {}\n" + GATE
LIS3DH = AXES.format("-2.048 .. 2.044", "bits 10")
ADXL345 = AXES.format("-16 .. 15.99609375", "bits 13")
MPU6050 = AXES.format("-2 .. 1.99993896484375", "bits 16")
CONVERTED = AXES.format("-2.56 .. 2.55", "step 0.01")
TWELVE_BITS = AXES.format("-2.048 .. 2.047", "bits 12")
EVERY_BIT = TWELVE_BITS.replace("ax >= 0 and az < 0", "ax + ay > az")
SOUND = "input x: -32768 .. 32767 step 1\noutput y: bit\nif x >= 0 then y\n"
TOP_LEVELS: list[tuple[str, str, dict[str, Any]]] = [
    ("UART, 36-bit samples", TWELVE_BITS, {}),
    ("SPI, 36-bit samples", TWELVE_BITS, {"link": "spi"}),
    ("LIS3DH on I2C", LIS3DH, {"sensor": "lis3dh", "link": "none"}),
    ("ADXL345 on I2C", ADXL345, {"sensor": "adxl345", "link": "none"}),
    ("MPU-6050 on I2C", MPU6050, {"sensor": "mpu6050", "link": "none"}),
    ("MPU-6050, converted to 0.01 g", CONVERTED, {"sensor": "mpu6050", "link": "none"}),
    ("MPU-6050, reporting over UART", MPU6050, {"sensor": "mpu6050"}),
    ("I2S microphone", SOUND, {"sensor": "inmp441", "link": "none"}),
    ("PDM microphone", SOUND, {"sensor": "t3903", "link": "none"}),
]
LEVEL = "input x: 0 .. 4095 counts step 1\noutput y: bit\nif x >= 2048 then y\n"
CHECKED: list[tuple[str, str, dict[str, Any]]] = [
    ("AD9226 at 36 MHz", LEVEL, {"sensor": "ad9226", "rate": 36e6}),
    ("MPU-6050", MPU6050, {"sensor": "mpu6050"}),
    ("I2S microphone", SOUND, {"sensor": "inmp441"}),
]
THRESHOLD = "input x: 0 .. 4095 bits 12\noutput y: bit\n{}\nif x > limit then y\n"
FIXED, TUNABLE = map(THRESHOLD.format, ("limit = 1234", "tunable limit = 1234 in 0 .. 4095 step 1"))


def packed(folder: Path, rules: str, bus: str | None = None) -> int:
    """Cells are counted before placing, so a design may have more ports than the chip has pins."""
    lnn_hw.train(rules, out=folder)
    lnn_hw.generate(folder, bus=bus, style="parallel")
    top = f"lnn_core_{bus.replace('-', '_')}" if bus else "lnn_core"
    sources = [CORE, f"{top}.v"] if bus else [CORE]
    return implement.implement(folder, sources, top, devices.UP5K, mhz=12).cells


def built(folder: Path, rules: str, **options: Any) -> dict[str, Any]:
    lnn_hw.train(rules, out=folder)
    lnn_hw.generate(folder)
    return lnn_hw.build(folder, **options)


def rows(folder: Path, word: str) -> Iterator[tuple[str, str]]:
    for title, rules, options in TOP_LEVELS:
        if word in title:
            build = built(folder, rules, **options)
            yield title, f"{build['cells']} | {build['clock_mhz']:.3g} | {build['power_mw']:.2f}"
    for part, rules, options in CHECKED:
        if word in (title := f"Answering `check`, {part}"):
            plain = built(folder, rules, check=False, netlist_vectors=0, **options)
            checked = built(folder, rules, netlist_vectors=0, **options)
            yield title, f"{checked['cells'] - plain['cells']}, beside {plain['cells']} | |"
    for bus in ("wishbone", "axi-lite"):
        if word in (title := f"The {bus} wrapper, beyond the sample's bits"):
            added = packed(folder, EVERY_BIT, bus) - packed(folder, EVERY_BIT)
            yield title, f"{added - sum(Folder(folder).ports.inputs.widths)} | |"
    if word in (title := "Making a 12-bit threshold tunable"):
        yield title, f"{packed(folder, TUNABLE) - packed(folder, FIXED)} | |"
    if word in (title := "The same, with the UART's access to all tunables"):
        cells = [built(folder, rules)["cells"] for rules in (TUNABLE, FIXED)]
        yield title, f"{cells[0] - cells[1]} | |"


def main() -> None:
    print("| Design | Cells | Clock, MHz | mW |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for title, figures in rows(Path(folder), "".join(sys.argv[1:])):
            print(f"| {title} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
