"""The board, the link and the sensors that a bitstream is built for."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lnn_hw import boards
from lnn_hw.boards import Board
from lnn_hw.data.reader import Table
from lnn_hw.data.sidecar import sidecar_for
from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import File, Section
from lnn_hw.hdl.links.link import Link
from lnn_hw.hdl.links.options import LinkOptions
from lnn_hw.model.ports import Ports
from lnn_hw.sensors import catalogue


@dataclass(frozen=True)
class BuildGoal:
    """What to build for: the board, the link, and the settings of the placer and the checks.

    `options` are the arguments of `of` that give the same board and link again. `netlist_vectors`
    is 0 for no check of the netlist, and None for the usual vectors.
    """

    board: Board
    link: LinkOptions
    options: Section
    seed: int = 1
    netlist_vectors: int | None = None

    @classmethod
    def of(
        cls,
        board: File | Board,
        link: str = "uart",
        baud: int | None = None,
        rate: float | None = None,
        sensor: File | Sequence[File] = (),
        full_clock: bool = False,
        check: bool = True,
        trigger: str | None = None,
        decision: str | None = None,
    ) -> "BuildGoal":
        """Makes a goal from the options of `build`."""
        target_board = boards.find(board)
        sensor_names = [sensor] if isinstance(sensor, str | os.PathLike) else sensor
        clock = replace(
            target_board.clock, divisible=target_board.clock.divisible and not full_clock
        )
        sensors = [catalogue.find(name) for name in sensor_names]
        link_options = LinkOptions(
            link, clock, baud, rate, sensors, target_board.device, check, trigger, decision
        )
        options = {
            "board": target_board.place,
            "link": link,
            "baud": baud,
            "rate": rate,
            "sensor": [part.text for part in sensors],
            "full_clock": full_clock,
            "check": check,
            "trigger": trigger,
            "decision": decision,
        }
        for part in sensors:
            _check_bus(target_board, part)
        return cls(target_board, link_options, options)

    def with_trigger_of(self, data: Table, ports: Ports) -> "BuildGoal":
        """Returns the goal with the trigger that the recordings in `data` were cut with.

        This applies only to a model of clips on a fast converter, and only if no trigger was given.
        """
        if self.link.trigger or not (self.link.is_fast and ports.graph.framed):
            return self
        trigger = sidecar_for(Path(data)).trigger if isinstance(data, str | os.PathLike) else None
        options = self.options | {"trigger": trigger}
        return replace(self, link=replace(self.link, trigger=trigger), options=options)

    def board_for(self, ports: Ports) -> Board:
        """Returns the board, set to the clock that the core will get."""
        clock = self.link.link(ports).clock
        return replace(self.board, pll_mhz=clock.mhz if clock.pll else None)

    @property
    def bitstream(self) -> str:
        return f"{self.board.name}.{self.board.device.family.bitstream}"

    def core_rate(self, ports: Ports) -> float | None:
        """Returns the samples a second that the core must take. Refuses a link that cannot work."""
        self.check_pins(self.link.link(ports))
        return self.link.core_rate(ports)

    def rate_note(self, ports: Ports) -> str:
        """Returns a sentence on why the core must be faster than the samples come, or "" if not."""
        rate, core_rate = self.link.link(ports).rate, self.link.core_rate(ports)
        if not rate or not core_rate or core_rate <= math.ceil(rate):
            return ""
        return (
            f" The rate is {float(rate):,.10g} samples a second, but the link needs part of each "
            f"sample's time, so the core must be fast enough for {core_rate:,.10g}."
        )

    def check_pins(self, link: Link) -> None:
        """Refuses a link that needs a pin which the board does not name."""
        for name, wire in link.wires.items():
            if not (wire.optional or self.board.has(wire.role)):
                key = wire.role.partition(".")[0]
                use = f"--link {self.link.kind}"
                if key != "uart" and self.link.sensors:
                    use = f"the wire '{name}' of the {self.link.sensors[0].name}"
                raise LnnError(
                    f"{self.board.name}: the board names no pins for {use}. Give it a file with "
                    f"the key `{key}`; see docs/guides/boards.md."
                )


def _check_bus(board: Board, sensor: catalogue.Sensor) -> None:
    """Refuses a parallel converter on a board that has no pins for one.

    This comes first, so that the user gets no advice on rates that the board could never use.
    """
    if sensor.part.parallel and not board.has("parallel.clock"):
        raise LnnError(
            f"{board.name}: the board names no pins for the {sensor.name}. Use another board, or "
            "give it a file with the key `parallel`; see docs/guides/boards.md."
        )
