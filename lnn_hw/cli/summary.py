"""What `verify`, `build` and `run` print when they end."""

from pathlib import Path
from typing import Any

from lnn_hw.cli import bitstream, scores

Section = dict[str, Any]


def whole_run(sections: dict[str, Section], folder: Path) -> None:
    """Prints the scores, the hardware and the path of the report, after `run` or `demo`."""
    scores.print_scores(sections["train"])
    hardware(sections, folder)
    _line("Report", folder / "report.html")


def hardware(sections: dict[str, Section], folder: Path) -> None:
    """Prints the core, its checks and the bitstream."""
    core, build = sections["core"], sections["build"]
    latency, interval = core["latency_cycles"], core["interval_cycles"]
    hertz = build["clock_mhz"] * 1e6
    rate = f"{hertz / interval:,.0f} samples/s"
    if clips := core.get("clips"):
        latency = clips["cycles"]
        rate = (
            f"{hertz / clips['interval']:,.0f} samples/s and {hertz / clips['cycles']:,.3g} clips/s"
        )
    style = "folded behind a capturing pipeline" if core.get("capture") else core["style"]
    _line("Core", f"{style}, latency {_counted(latency, 'cycle')}, up to {rate}")
    verified(sections["verify"])
    netlist = build["netlist"]
    if netlist:
        _line("Netlist", f"{_tally(netlist)}, on {netlist['checked']}")
        _compared(netlist)
    else:
        _line("Netlist", "not checked")
    _line("Verilog", folder / "lnn_core.v")
    bitstream.show(build, folder)


def verified(section: Section) -> None:
    """Prints the `verify` section of a report."""
    rows = section["kinds"].get("rows")
    details = f" ({rows:,} from your rows)" if rows else ""
    if "all inputs" in section["kinds"]:
        details += " (every possible input)"
    if "port" in section:
        details += f" on {section['port']}, with {section['retries']:,} frames sent again"
    _line("Verified", f"{_tally(section)}{details}")
    _compared(section)
    if (coverage := section.get("coverage")) and (decided := coverage["decided"]):
        never, missed = len(coverage["unreachable"] + coverage["unused"]), coverage["not_reached"]
        undecided = f"; {never:,} never can" if never else ""
        if missed:
            undecided += f"; no vector was found for {len(missed):,}"
        _line("Covered", f"{decided:,} rules, interlocks and labels decided a result{undecided}")
    if c_section := section.get("c"):
        if "not_checked" in c_section:
            _line("C", f"not checked, since {c_section['not_checked']}")
        else:
            _line("C", _tally(c_section))
            _compared(c_section)


def _compared(section: Section) -> None:
    for text in bitstream.compared(section):
        _line("", text)


def _tally(section: Section) -> str:
    return f"{_counted(section['mismatches'], 'mismatch', 'es')} in {section['vectors']:,} vectors"


def _counted(count: int, noun: str, plural: str = "s") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}{plural}"


def _line(title: str, text: object) -> None:
    bitstream.print_line(title, text)
