# amaranth: UnusedElaboratable=no
"""The top level: the Verilog core behind a link, with its latest result on pins."""

from typing import Any

from amaranth import Cat, ClockSignal, Const, Instance, Module, ResetSignal, Signal, Value
from amaranth.back import rtlil
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from lnn_hw.hdl.links.hosts import pass_through
from lnn_hw.hdl.links.link import CorePace, Link, tuning_members
from lnn_hw.host.frames import Frames
from lnn_hw.model.ports import Ports


class Top(wiring.Component):
    """The top level of a design: a link, and an instance of the core behind it.

    It has the ports of its link, and `result`, which is `valid` once there has been one. `module`
    names the core's Verilog, which is not part of this design. Without `ports` there is no core,
    and the link only reports its samples.
    """

    def __init__(self, ports: Ports | None, module: str, link: Link, pace: CorePace) -> None:
        self.ports, self.module, self.link, self.pace = ports, module, link, pace
        self.feeder = link.component(pace)
        self.pins = {name: m for name, m in self.feeder.signature.members.items() if m.is_port}
        results = {"result": Out(len(self.feeder.core.result)), "valid": Out(1)} if ports else {}
        super().__init__({**self.pins, **results})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.link = self.feeder
        pass_through(m, self, self.feeder, self.pins)
        link = self.feeder.core
        if not self.ports:
            m.d.comb += link.ready.eq(1)
            return m

        reset = Signal(init=1, reset_less=True)
        m.d.sync += reset.eq(ResetSignal() | link.restart)
        result, arrived = Signal(self.ports.outputs.width), Signal()
        m.submodules.core = core_instance(self.ports, self.module, link, reset, result, arrived, 1)
        m.d.sync += link.done.eq(arrived & ~reset)
        latest = Signal.like(link.result)
        with m.If(arrived & ~reset):
            m.d.sync += [latest.eq(result), self.valid.eq(1)]
        if not self.link.takes_tests:
            m.d.comb += self.result.eq(latest)
        else:
            with m.If(arrived & ~reset & ~link.fault):
                m.d.sync += self.result.eq(result)
        with m.If(link.fault):
            m.d.sync += self.valid.eq(0)
        m.d.comb += link.result.eq(latest)
        return m

    def rtlil(self, name: str) -> str:
        """The module, with the ports `clk` and `rst` beside its own."""
        return rtlil.convert(self, name=name, emit_src=False)


def core_instance(
    ports: Ports, module: str, feed: Any, reset: Any, result: Value, arrived: Signal, taken: Any
) -> Instance:
    """An instance of the core. `feed` has `sample`, `valid`, `ready`, `last` and `tune_*`."""
    spare = Const(0, ports.inputs.width - len(feed.sample))
    optional = {"i_s_axis_tlast": feed.last} if ports.graph.framed else {}
    if hasattr(feed, "asked"):
        optional["o_s_axis_tfield"] = feed.asked
    for name, member in tuning_members(Frames.of(ports)).items():
        optional[f"{'i' if member.flow == Out else 'o'}_{name}"] = getattr(feed, name)
    return Instance(
        module,
        i_clk=ClockSignal(),
        i_rst=reset,
        i_s_axis_tdata=Cat(feed.sample, spare),
        i_s_axis_tvalid=feed.valid,
        o_s_axis_tready=feed.ready,
        o_m_axis_tdata=result,
        o_m_axis_tvalid=arrived,
        i_m_axis_tready=taken,
        **optional,
    )
