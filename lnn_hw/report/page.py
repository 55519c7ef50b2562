"""Puts the figures and the report's sections on one self-contained page."""

import platform
import re
from collections.abc import Mapping
from dataclasses import replace
from importlib import metadata
from typing import Any

from jinja2 import Environment, PackageLoader

from lnn_hw.data.reader import with_marked_events
from lnn_hw.data.rows import Rows
from lnn_hw.learn.events.answers import Answers, with_event_timing
from lnn_hw.model.network import Model
from lnn_hw.model.ports import Ports
from lnn_hw.report import curves, events, features, frontier, network, results, signals, waves
from lnn_hw.rules.parser import theory_of
from lnn_hw.rules.theory import Theory


def render(
    ports: Ports, sections: Mapping[str, Any], title: str, rows: Rows | None, rows_name: str
) -> str:
    """The HTML of the report.

    `sections` are the current ones of `report.json`. `rows_name` says what `rows` are.
    """
    model, diagram = ports.model, sections.get("verify", {}).get("diagram")
    train, theory, answers = sections.get("train", {}), None, None
    if rows:
        theory = _scoring_theory(model, train, rows)
        answers = Answers.of(theory, model, rows)
        rows = answers.labelling.rows
    has_events = theory is not None and theory.conventions.marks_events
    if train.get("noun") in ("clips", "events"):
        rows_name = re.sub(r"\brows$", train["noun"], rows_name)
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
        rows_name=rows_name,
        most_labels=results.MOST_LABELS,
        results=results.compare(theory, answers) if theory and answers else [],
        frontiers=frontier.plots(train),
        pictures=None if has_events else signals.draw(model, rows),
        events=events.draw(theory, answers) if theory and answers and has_events else None,
        countings=features.draw(model, rows),
        network=network.draw(model),
        charts=curves.charts(model, rows),
        diagram=diagram and waves.draw(ports, diagram),
        tools=tools,
    )


def _scoring_theory(model: Model, train: Mapping[str, Any], rows: Rows) -> Theory:
    """A theory by which labels find their results just as they did in training."""
    if not (model.timed and model.written):
        return Theory(model.inputs, model.outputs, {}, {}, (), every=model.every)
    theory = with_marked_events(theory_of(model), rows)
    if (tolerance := train.get("events", {}).get("tolerance")) is not None:
        conventions = replace(theory.conventions, mark_tolerance=tolerance)
        timing = replace(theory.events, delay=train["event_delay"])
        theory = replace(theory, conventions=conventions, events=timing)
    return with_event_timing(theory, model, rows)
