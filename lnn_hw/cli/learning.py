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
    return option(BITS, "N", f"The bits of {of}. By default, training chooses them.")


@app.command()
def train(
    rules: Annotated[Path, typer.Argument(help="A rule file.")],
    data: Annotated[
        Path | None,
        typer.Argument(
            help="A labelled table, or a folder of recordings. Without it, the rules are "
            "compiled as written."
        ),
    ] = None,
    test: Annotated[
        Path | None, option(None, "DATA", "Labelled rows that are used only for scoring.")
    ] = None,
    out: Annotated[Path, option(None, "DIR", "The folder to write the model to.")] = Path("build"),
    cells: Annotated[
        int | None, option(None, "N", "Keep the best model that fits in N logic cells.")
    ] = None,
    rams: Annotated[
        int | None, option(None, "N", "Keep the best model that fits in N block RAMs.")
    ] = None,
    board: Annotated[
        str | None, option(None, "NAME", "Keep the best model that fits this board.")
    ] = None,
    seed: Annotated[
        int, option(None, "N", "The random seed. The same seed gives the same model.")
    ] = 0,
    metric: Annotated[
        str,
        option(
            MODEL,
            "NAME",
            "The score: balanced gives each label the same weight, and accuracy each row.",
        ),
    ] = "balanced",
    network: Annotated[
        str,
        option(
            MODEL,
            "KIND",
            "The kind of model: rules, weighted, kernels, hybrid, joint, kbann, plain or "
            "recurrent. With auto, validation chooses.",
        ),
    ] = "auto",
    hidden: Annotated[
        str | None, option(MODEL, "N,N", "Keep a neural network with hidden layers of these sizes.")
    ] = None,
    repair: Annotated[bool, option(MODEL, None, "Let training change and add rules.")] = True,
    vote: Annotated[
        bool,
        option(MODEL, None, "Let several repaired sets of rules vote, where the rows leave doubt."),
    ] = True,
    prune: Annotated[
        bool, option(MODEL, None, "Remove the neurons and weights that add little.")
    ] = True,
    tolerance: Annotated[
        float, option(MODEL, "X", "How much of the score may be given up for less hardware.")
    ] = 0.005,
    unlabelled: Annotated[
        Path | None,
        option(MODEL, "DATA", "Rows without labels, on which the rules teach the network."),
    ] = None,
    combine: Annotated[
        str,
        option(
            MODEL,
            "HOW",
            "For a numeric output, which module to use (rules, plain or fuzzified), or how to "
            "combine the three (mean, vote, fuzzy, supervised or unsupervised).",
        ),
    ] = "auto",
    features: Annotated[
        bool, option(STREAMS, None, "Let training search for features of a stream.")
    ] = True,
    taps: Annotated[int, option(STREAMS, "N", "Also read the last N samples of each input.")] = 1,
    false_alarms: Annotated[
        float,
        option(DOUBT, "SHARE", "The share of healthy results that may be flagged as anomalies."),
    ] = 0.01,
    unsure: Annotated[
        float | None,
        option(
            DOUBT, "SHARE", "Add an output that flags this share of the results, the closest calls."
        ),
    ] = None,
    neighbours: Annotated[
        int | None,
        option(DOUBT, "N", "Store up to N training rows in the model, as a second opinion."),
    ] = None,
    truth_bits: Annotated[int | None, _bits("each fuzzy truth value")] = None,
    input_bits: Annotated[int | None, _bits("each value that the network reads")] = None,
    weight_bits: Annotated[int | None, _bits("each weight")] = None,
    activation_bits: Annotated[int | None, _bits("each sigmoid's output")] = None,
) -> None:
    """Train a model from rules and labelled rows."""
    options = {**locals(), "hidden": layer_sizes(hidden)}
    from lnn_hw.flow.train import train

    section = train(**options)
    print_scores(section)
    print_frontier(section)
    neurons = f", {section['neurons']} hidden neurons" if section["neurons"] else ""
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
        Path | None,
        typer.Argument(help="Typical rows on which to measure the summary. They need no labels."),
    ] = None,
    dense: Annotated[
        bool,
        typer.Option(
            "--dense", help="Extract rules that approximate the whole model, including its network."
        ),
    ] = False,
    method: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="With --dense, how to extract the rules: best, m-of-n, subset or search.",
        ),
    ] = "best",
    test: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="With --dense, rows on which to measure how well the rules agree."
        ),
    ] = None,
) -> None:
    """Print what decides each label, and the rules that the chip runs."""
    from lnn_hw.flow.explain import explain

    sys.stdout.write(explain(directory, data, dense=dense, method=method, test=test))


@app.command()
def suggest(
    directory: Directory,
    unlabelled: Annotated[Path, typer.Argument(help="The rows or recordings to pick from.")],
    count: Annotated[int, typer.Option(metavar="N", help="The number of rows to pick.")] = 20,
    seed: Annotated[
        int, typer.Option(metavar="N", help="The random seed. The same seed gives the same rows.")
    ] = 0,
) -> None:
    """Print the rows that are most worth labelling next, as CSV."""
    from lnn_hw.flow.suggest import suggest

    suggest(directory, unlabelled, count=count, seed=seed).to_csv(sys.stdout, index=False)
