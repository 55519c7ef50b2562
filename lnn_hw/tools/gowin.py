"""A Gowin chip's configuration pins, which serve a design only if the bitstream frees them."""

import re
from functools import cache
from importlib import resources
from pathlib import Path

from lnn_hw.errors import LnnError
from lnn_hw.tools.devices import Device

# The packer's options, with the functions of the pins that each frees.
FREEING_OPTIONS = {
    "--sspi_as_gpio": {"SSPI_CS_N", "SI", "SO", "CLKHOLD_N"},
    "--mspi_as_gpio": {"MCS_N", "MCLK", "MI", "MO", "FASTRD_N"},
    "--ready_as_gpio": {"READY"},
    "--done_as_gpio": {"DONE"},
    "--reconfign_as_gpio": {"RECONFIG_N"},
}
JTAG = {"TCK", "TMS", "TDI", "TDO"}


def pin_options(folder: Path, device: Device) -> list[str]:
    """Returns the packer's options that free the pins in a folder's constraints."""
    constraints = "".join(file.read_text(encoding="utf-8") for file in folder.glob("*.cst"))
    functions, used = _functions(device), set[str]()
    for pin in re.findall(r'IO_LOC "[^"]*" (\w+);', constraints):
        used.update(functions.get(pin, ()))
        if used & JTAG:
            raise LnnError(
                f"Pin {pin} of the {device.name} is part of its JTAG port, which loads the "
                "bitstream. Name another pin in the board's file."
            )
    return [option for option, freed in FREEING_OPTIONS.items() if used & freed]


@cache
def _functions(device: Device) -> dict[str, list[str]]:
    """Returns the second functions of each pin of the package, from Apycula's database."""
    from apycula.chipdb import load_chipdb

    database = load_chipdb(
        str(resources.files("apycula") / f"{device.select_packer[-1]}.msgpack.xz")
    )
    package, chip, _ = database.packages[device.name]
    return {pin: functions for pin, (_, functions) in database.pinout[chip][package].items()}
