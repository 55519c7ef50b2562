"""Amaranth platforms: those of amaranth-boards by name, and new ones for a user's chip."""

import pkgutil
import re
from contextlib import suppress
from importlib import import_module
from typing import Any

import amaranth_boards
from amaranth.vendor import GowinPlatform, LatticePlatform, SiliconBluePlatform
from lnn_hw.boards.description import Description

from lnn_hw.errors import LnnError
from lnn_hw.tools import devices
from lnn_hw.tools.devices import Device

# Amaranth's platform classes are configured by attributes that differ between vendors.
Platform = Any


def plain(name: str) -> str:
    """A name in lower case, without punctuation or a final "platform"."""
    return re.sub("[^a-z0-9]|platform$", "", name.lower())


def catalogue(prefix: str = "") -> dict[str, Platform]:
    """The platforms of amaranth-boards by the plain names of their classes and modules."""
    platforms: dict[str, Platform] = {}
    for entry in pkgutil.iter_modules(amaranth_boards.__path__):
        if not entry.ispkg and prefix.startswith(plain(entry.name)[: len(prefix)]):
            module = import_module(f"amaranth_boards.{entry.name}")
            names = [name for name in getattr(module, "__all__", ()) if "Platform" in name]
            platforms |= {plain(name): getattr(module, name) for name in names}
            if len(names) == 1:
                platforms[plain(entry.name)] = getattr(module, names[0])
    return platforms


def named(name: str) -> Platform | None:
    # Most names start with their module's, which saves importing all the others.
    return catalogue(plain(name)).get(plain(name)) or catalogue().get(plain(name))


def custom(described: Description) -> Platform:
    """A platform with nothing but a chip."""
    chip = described.chip or ""
    members: dict[str, Any] = {"resources": [], "connectors": []}
    if chip.startswith("GW"):
        return type("Own", (GowinPlatform,), members | {"family": chip, "part": described.part})
    base = LatticePlatform if chip.startswith("LFE") else SiliconBluePlatform
    chosen = {"device": chip, "package": described.package, "speed": described.speed}
    return type("Own", (base,), members | chosen)


def device(platform: Platform, place: str) -> Device:
    """The chip of a platform class. Amaranth keeps nextpnr's names in private tables."""
    with suppress(KeyError, ValueError, TypeError, AttributeError, NotImplementedError):
        if issubclass(platform, SiliconBluePlatform):
            chip = platform._nextpnr_device_options[platform.device][2:]
            suffix = platform._nextpnr_package_options.get(platform.device, "")
            return devices.ice40(chip, platform.package.lower() + suffix)
        if issubclass(platform, LatticePlatform):
            chip = platform._nextpnr_device_options[platform.device][2:]
            package = platform._nextpnr_package_options[platform.package].upper()
            return devices.ecp5(chip, package, platform.speed)
        if issubclass(platform, GowinPlatform):
            return devices.gowin(platform()._chipdb_device, platform.part)
    raise LnnError(
        f"{place}: the open tools do not know this chip and package. They serve iCE40, ECP5 and "
        "Gowin GW1N and GW2A chips; for any other, add lnn_core.v to your own project."
    )
