"""`sensors`: the built-in parts, and how to wire them to a board."""

from collections.abc import Iterator

from lnn_hw import boards
from lnn_hw.boards import Board
from lnn_hw.flow.folder import File
from lnn_hw.hdl.links.converters import converter_wires
from lnn_hw.hdl.links.reader import BUS_WIRES, READY_WIRE
from lnn_hw.sensors.catalogue import list_sensors
from lnn_hw.sensors.description import FAST_BUSES, SensorPart


def describe_sensors(board: File | Board | None = None) -> str:
    """Returns a text that lists the fields, ranges, rates and buses of each built-in sensor.

    Args:
        board: The name or the file of a board. The text then also says which pins to wire each bus
            to.
    """
    target_board = None if board is None else boards.find(board)
    return "\n".join(
        f"{sensor.name}: {sensor.part.title}\n"
        + "".join(f"  {line}\n" for line in _lines(sensor.part, target_board))
        for sensor in list_sensors()
    ).rstrip()


def _lines(part: SensorPart, board: Board | None) -> Iterator[str]:
    for name, quantity in part.quantities.items():
        fields = (field for field, channel in part.fields.items() if channel.quantity == name)
        low, high = quantity.span(max(quantity.ranges, key=lambda setting: setting.step))
        unit = quantity.unit or "counts"
        yield f"{', '.join(fields)}: {float(low):.5g} to {float(high):.5g} {unit}"
        if len(quantity.ranges) > 1:
            ends = sorted(quantity.span(setting)[1] + setting.step for setting in quantity.ranges)
            yield f"  Ranges: {', '.join(f'{float(end):.4g}' for end in ends)} {unit}"
    if part.free_running:
        yield f"Rates: {', '.join(f'{float(rate.hz):g}' for rate in reversed(part.rates))} Hz"
    if part.parallel:
        yield f"Rates: {float(part.parallel.mhz[0]):g} to {float(part.parallel.mhz[1]):g} MHz"
    if part.serial:
        yield f"Rates: up to {float(part.serial.khz):g} kHz"
    for bus in part.buses:
        addresses = part.i2c.addresses if part.i2c and bus == "i2c" else ()
        line = bus.upper()
        if addresses:
            line += " at " + ", ".join(f"{address:#04x}" for address in addresses)
        if board:
            line += f": {_wiring(part, bus, board)}"
        yield line
    if board and part.wiring:
        yield part.wiring


def _wiring(part: SensorPart, bus: str, board: Board) -> str:
    wires = converter_wires(part) if bus in FAST_BUSES else BUS_WIRES[bus]
    if part.frame:
        wires = wires | {"ready": READY_WIRE}
    if not all(board.has(wire.role) for wire in wires.values()):
        return f"the {board.name} names no pins for it"
    return ", ".join(f"{name} to {board.pin(wire.role)}" for name, wire in wires.items())
