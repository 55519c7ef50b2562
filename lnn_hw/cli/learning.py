"""Commands that train and explain a model."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from lnn_hw.cli.parameters import Directory, option
from lnn_hw.cli.scores import print_frontier, print_scores
from lnn_hw.errors import LnnError

app = typer.Typer()


MODEL, BITS, STREAMS, DOUBT = "The kind of model", "Bits", "Streams", "Anomalies and doubt"


def _bits(of: str) -> Any:
    return option(BITS, "N", f"Fix the bits of {of}, which are otherwise chosen.")


@app.command()
def train(
    rules: Annotated[Path, typer.Argument(help="A rule file.")],
    data: Annotated[
        Path | None,
        typer.Argument(help="A table or a folder. With none, the rules compile as written."),
    ] = None,
    test: Annotated[Path | None, option(None, "DATA", "Rows to score on.")] = None,
    out: Annotated[Path, option(None, "DIR", "The model's folder.")] = Path("build"),
    cells: Annotated[int | None, option(None, "N", "Keep the best model within N cells.")] = None,
    rams: Annotated[
        int | None, option(None, "N", "Keep the best model within N block RAMs.")
    ] = None,
    board: Annotated[str | None, option(None, "NAME", "Keep the best model that fits.")] = None,
    seed: Annotated[int, option(None, "N", "The same seed gives the same model.")] = 0,
    metric: Annotated[
        str, option(MODEL, "NAME", "balanced counts each label alike, accuracy each row.")
    ] = "balanced",
    network: Annotated[
        str,
        option(MODEL, "KIND", "auto, rules, weighted, hybrid, joint, kbann, plain or recurrent."),
    ] = "auto",
    hidden: Annotated[str | None, option(MODEL, "N,N", "Keep these dense layers.")] = None,
    repair: Annotated[bool, option(MODEL, None, "Let training change and add rules.")] = True,
    vote: Annotated[bool, option(MODEL, None, "Let several repairs vote where in doubt.")] = True,
    prune: Annotated[bool, option(MODEL, None, "Drop the weights that add little.")] = True,
    tolerance: Annotated[
        float, option(MODEL, "X", "The score that may be given up for less hardware.")
    ] = 0.005,
    unlabelled: Annotated[
        Path | None, option(MODEL, "DATA", "Rows on which the rules teach the network.")
    ] = None,
    combine: Annotated[
        str,
        option(
            MODEL,
            "HOW",
            "For a number: auto, rules, plain, fuzzified, mean, supervised, vote, fuzzy or "
            "unsupervised.",
        ),
    ] = "auto",
    features: Annotated[bool, option(STREAMS, None, "Let training find features.")] = True,
    taps: Annotated[int, option(STREAMS, "N", "Also read the last N samples of each input.")] = 1,
    false_alarms: Annotated[
        float, option(DOUBT, "SHARE", "How often a healthy reading may be an anomaly.")
    ] = 0.01,
    unsure: Annotated[
        float | None, option(DOUBT, "SHARE", "Add a flag for this share of the closest calls.")
    ] = None,
    neighbours: Annotated[
        int | None, option(DOUBT, "N", "Keep up to N training rows as a second opinion.")
    ] = None,
    truth_bits: Annotated[int | None, _bits("each fuzzy concept")] = None,
    input_bits: Annotated[int | None, _bits("what the dense side reads")] = None,
    weight_bits: Annotated[int | None, _bits("each weight")] = None,
    activation_bits: Annotated[int | None, _bits("each sigmoid")] = None,
) -> None:
    """Train a model from rules and labelled rows."""
    options = {**locals(), "hidden": layer_sizes(hidden)}
    from lnn_hw.flow.train import train

    section = train(**options)
    print_scores(section)
    print_frontier(section)
    neurons = f", {section['neurons']} hidden neurons" * bool(section["neurons"])
    print(f"Model: {out / 'model.json'} ({section['chosen']}{neurons})")


def layer_sizes(text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(int(size) for size in text.split(","))
    except ValueError:
        raise LnnError(f"--hidden is '{text}'. Give each layer's size, as in 30,15.") from None


@app.command()
def explain(
    directory: Directory,
    data: Annotated[
        Path | None, typer.Argument(help="Typical rows to measure on. They need no labels.")
    ] = None,
    dense: Annotated[
        bool, typer.Option("--dense", help="Print rules that stand in for the whole network.")
    ] = False,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="With --dense: best, m-of-n, subset or search.")
    ] = "best",
    test: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --dense: rows to measure agreement on."),
    ] = None,
) -> None:
    """Print what decides each label, and the rules that the chip runs."""
    from lnn_hw.flow.explain import explain

    sys.stdout.write(explain(directory, data, dense=dense, method=method, test=test))


@app.command()
def suggest(
    directory: Directory,
    unlabelled: Annotated[Path, typer.Argument(help="A table of readings.")],
    count: Annotated[int, typer.Option(metavar="N", help="How many rows to name.")] = 20,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same rows.")] = 0,
) -> None:
    """Print the rows that are most worth labelling next, as CSV."""
    from lnn_hw.flow.suggest import suggest

    suggest(directory, unlabelled, count=count, seed=seed).to_csv(sys.stdout, index=False)
