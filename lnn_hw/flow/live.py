"""Advises how to run a model in real time when the link to a host is too slow for its rate."""

from contextlib import suppress
from dataclasses import replace

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.hdl.links.options import LinkOptions
from lnn_hw.model.ports import Ports
from lnn_hw.sensors import catalogue
from lnn_hw.sensors.catalogue import Sensor


def live_advice(options: LinkOptions, ports: Ports, pace: CorePace) -> str:
    """Returns the advice. It suggests `--sensor` only if a built-in part is fast enough."""
    rate, hz = float(ports.model.rate or 0), float(options.clock.hz)
    if rate * pace.live_interval > hz:
        return (
            f"To run live, this core needs a clock of {rate * pace.live_interval / 1e6:,.4g} MHz "
            "in your own design, or generate a faster one; see docs/guides/integration.md."
        )
    parts = catalogue.list_sensors()
    if names := [part.name for part in parts if _keeps_up(part, options, ports, pace)]:
        return f"To run live, use --sensor. These parts are fast enough: {', '.join(names)}."
    return (
        "No built-in sensor gives these samples at that rate either. The core alone keeps up, so "
        "to run live, use lnn_core.v in your own design; see docs/guides/integration.md."
    )


def _keeps_up(sensor: Sensor, options: LinkOptions, ports: Ports, pace: CorePace) -> bool:
    """Returns whether a sensor has a reading for each input, and gives them at the model's rate."""
    fields = tuple(sensor.part.fields)[: len(ports.inputs.fields)]
    if len(fields) < len(ports.inputs.fields):
        return False
    for bus in sensor.part.buses:
        wired, rate = replace(sensor, bus=bus, fields=fields), float(ports.model.rate or 0)
        with suppress(LnnError):
            sensor_options = LinkOptions("none", options.clock, None, rate, [wired], options.device)
            if sensor_options.link(None).keeps_up(pace):
                return True
    return False
