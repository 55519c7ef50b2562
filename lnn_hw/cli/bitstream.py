"""What `build`, `run` and `check` print about a bitstream and its board."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

BUSES = {"parallel": "a parallel bus", "serial": "a serial bus"}
VERDICTS = {"ok": "ok", "note": "note", "problem": "PROBLEM"}


def show(build: dict[str, Any], folder: Path) -> None:
    for title, text in lines(build):
        print_line(title, text)
    print_line("Bitstream", folder / build["bitstream"])


def print_line(title: str, text: object) -> None:
    """Prints a text in a column beside its title. With no title, it continues the line before."""
    print(f"{title + ':' if title else '':<11}{text}")


def print_finding(finding: Any) -> None:
    print_line(finding.topic.capitalize(), f"{VERDICTS[finding.verdict]:<9}{finding.text}")
    if finding.remedy:
        print_line("", f"{'':<9}{finding.remedy}")


def compared(check: dict[str, Any]) -> Iterator[str]:
    """Yields lines on how many results a check compared, and which outputs never changed."""
    if lines := check.get("findings"):
        count = "1 result was" if check["results"] == 1 else f"{check['results']:,} results were"
        yield f"{count} compared. {lines[0]}"
        yield from lines[1:]


def lines(build: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields a title and a text for each fact in a `build` section."""
    use = (
        f"{build[kind]:,} of {build['available'][kind]:,} {name}"
        for kind, name in (("cells", "cells"), ("rams", "RAMs"), ("dsps", "DSPs"))
    )
    board = f"{build['board']} ({build['device']}): {', '.join(use)}"
    if sprams := build.get("sprams"):
        board += f", {sprams} SPRAM{'' if sprams == 1 else 's'}"
    yield "Board", board
    clock = f"{build['fmax_mhz']:.1f} MHz, for a clock of {build['clock_mhz']:g} MHz"
    if build["clock_mhz"] != build["board_mhz"]:
        made = "made by the PLL" if build.get("pll") else "divided"
        clock += f", {made} from {build['board_mhz']:g}"
    if build["untimed_dsps"]:
        clock += ". Paths through DSPs are not timed."
    yield "Fmax", clock
    for part in build.get("sensors", {}).get("parts", ()):
        bus = build["sensors"]["bus"]
        where = f"{BUSES.get(bus, bus.upper())} {part.get('address', '')}".strip()
        inputs = (name if name == f else f"{name} from {f}" for name, f in part["inputs"].items())
        yield "Sensor", f"{part['part']} on {where} at {build['rate']:,.8g} Hz: {', '.join(inputs)}"
    if build.get("sensors", {}).get("unchecked"):
        yield "Sensor", "There is no time to read each sample twice, so a damaged bit is not found."
    yield from _converter(build)
    link = build["link"] + (f" at {build['baud']} baud" if "baud" in build else "")
    if "sensors" not in build:
        link += f", for up to {build['capacity']:,.0f} samples/s"
    elif build.get("burst_samples"):
        link += f", for bursts of up to {build['burst_samples']:,} samples"
    elif build.get("counted"):
        link += ", for the count of each label"
    elif build.get("reports", {}).get("skips") or build.get("reports", {}).get("sample_bits") == 0:
        link += ", for results only"
    yield "Link", f"{link}; " + ", ".join(f"{name} on {pin}" for name, pin in build["pins"].items())
    yield from _top_level(build)
    if build.get("power_mw"):
        energy = build.get("decision_uj")
        detail = f", or {_two_digits(energy)} µJ a decision" if energy else ""
        if not build.get("real_time", True):
            detail = f" while it replays {build['top_level']['rate']:,.0f} samples/s"
        yield "Power", f"about {build['power_mw']:.2g} mW{detail}, good to a factor of two or so"
        if len(shares := build.get("power_shares_mw") or {}) > 1:
            yield "", ", ".join(f"{where} {mw:.2g} mW" for where, mw in shares.items())


def _converter(build: dict[str, Any]) -> Iterator[tuple[str, str]]:
    sensors = build.get("sensors", {})
    if "setup_ns" in sensors:
        margins = f"{sensors['setup_ns']:g} ns of set-up and {sensors['hold_ns']:g} ns of hold"
        yield "", f"By estimates of the pads, its data have at least {margins} to spare."
    if "trigger" in sensors:
        yield "Trigger", sensors["trigger"]
    if decision := build.get("decision"):
        which = f"each result with {decision['label']}" if decision["label"] else "each result"
        delay = f"{decision['cycles']:,} cycles, or {decision['ns']:,.10g} ns"
        when = f"{'always' if decision['fixed'] else 'at most'} {delay}"
        yield "Decision", f"The pin pulses for {which}, {when}, after its last sample was taken."
        yield "", f"The converter takes {decision['converter_cycles']:,} of those cycles."
        if not decision["fixed"]:
            yield (
                "",
                "This core's time varies. For a fixed delay, generate it with --style parallel.",
            )


def _two_digits(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.10g}"


def _top_level(build: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if not (checked := build.get("top_level")):
        cause = ", since samples come too seldom for this clock to be simulated"
        yield "Top level", "not checked" + (cause if build.get("too_slow_to_simulate") else "")
        return
    counts = f"{checked['samples']:,} samples"
    if checked["results"]:
        counts += f" and {checked['results']:,} result{'' if checked['results'] == 1 else 's'}"
    yield "Top level", f"{counts} went from pins to pins of the netlist, all as expected"
    if direct := checked.get("direct_samples"):
        yield "", f"To save time, {direct:,} more samples went straight into the core."
    for finding in checked.get("findings", ()):
        yield "", finding
