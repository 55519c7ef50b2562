"""Puts the figures and the report's sections on one self-contained page."""

import platform
import re
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from jinja2 import Environment, PackageLoader

from lnn_hw.data.rows import Rows
from lnn_hw.model.ports import Ports
from lnn_hw.report import curves, frontier, network, results, signals, waves


def render(
    ports: Ports, sections: Mapping[str, Any], title: str, rows: Rows | None, rows_name: str
) -> str:
    """`sections` are the current ones of `report.json`. `rows_name` says what `rows` are."""
    model, diagram = ports.model, sections.get("verify", {}).get("diagram")
    clips = sections.get("train", {}).get("noun") == "clips"
    environment = Environment(
        loader=PackageLoader("lnn_hw.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["count"] = "{:,.0f}".format
    tools = {
        "lnn-hw": metadata.version("lnn-hw"),
        "Python": platform.python_version(),
        **{name: metadata.version(name) for name in ("torch", "numpy", "amaranth")},
        **{k: v for section in sections.values() for k, v in section.get("tools", {}).items()},
    }
    return environment.get_template("page.html.jinja").render(
        **sections,
        title=title,
        ports=ports,
        model=model,
        rows=rows,
        rows_name=re.sub(r"\brows$", "clips", rows_name) if clips else rows_name,
        most_labels=results.MOST_LABELS,
        results=results.compare(model, rows) if rows else [],
        frontiers=frontier.plots(sections.get("train", {})),
        pictures=signals.draw(model, rows),
        network=network.draw(model),
        charts=curves.charts(model, rows),
        diagram=diagram and waves.draw(ports, diagram),
        tools=tools,
    )
