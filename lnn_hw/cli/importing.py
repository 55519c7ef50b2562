"""The command that imports a trained model."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from lnn_hw.cli.parameters import option
from lnn_hw.cli.scores import print_frontier
from lnn_hw.importers.limits import check_size

app = typer.Typer()
LAYOUT, PRECISION, TUNING = "What the model reads", "Precision", "Tuning, with labelled rows"


@app.command("import")
def import_model(
    model: Annotated[
        Path,
        Argument(metavar="MODEL", help="A trained model, as an .onnx, .tflite or .keras file."),
    ],
    rules: Annotated[Path, Argument(metavar="RULES", help="Its inputs, outputs and interlocks.")],
    data: Annotated[
        Path, Argument(metavar="DATA", help="Typical readings. They need labels only to tune.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")] = Path("build"),
    test: Annotated[Path | None, Option(metavar="DATA", help="Labelled rows to score.")] = None,
    reads: Annotated[
        list[str] | None,
        option(
            LAYOUT, "NAME", "An input or a quantity, with any unit in brackets. Repeat in order."
        ),
    ] = None,
    shape: Annotated[
        str | None, option(LAYOUT, "AxB", "The shape of one example, such as 6x128 or 128x6.")
    ] = None,
    bits: Annotated[int | None, option(PRECISION, "N", "Fix the bits.")] = None,
    tolerance: Annotated[
        float | None,
        option(PRECISION, "SHARE", "How far each label may differ: 0.005, for trees not at all."),
    ] = None,
    tune: Annotated[
        bool,
        Option("--tune", help="Tune it, prune it, and teach smaller ones.", rich_help_panel=TUNING),
    ] = False,
    cells: Annotated[
        int | None, option(TUNING, "N", "Keep the best model that fits in N cells.")
    ] = None,
    board: Annotated[
        str | None, option(TUNING, "NAME", "Keep the best model that fits this board.")
    ] = None,
    network: Annotated[
        str, option(TUNING, "KIND", "The kind of model to teach, as in train.")
    ] = "auto",
    unlabelled: Annotated[
        Path | None, option(TUNING, "DATA", "More readings for it to teach on.")
    ] = None,
    seed: Annotated[int, option(TUNING, "N", "The same seed gives the same model.")] = 0,
) -> None:
    """Turn a trained model into an integer one, and check it against the original."""
    options = {**locals(), "shape": _sizes(shape)}
    check_size(model)
    from lnn_hw.flow.lower import lower

    section = lower(options.pop("model"), **options)
    print(f"It reads {section['reads']}.")
    if not tune:
        given, wide = section["float_difference"], section["range_difference"]
        print(
            f"At {section['bits']} bits no label or number differs from the original by over "
            f"{given:.2%} on your readings, or by over {wide:.2%} over the declared ranges."
        )
    print_frontier(section)
    for name, scores in section["outputs"].items() if test else ():
        line = f"Test {scores['metric']} of {name}: {scores['test_score']:.4f}"
        source = scores["source_score"]
        print(line if source is None else f"{line}, and the original's is {source:.4f}")
    print(f"Model: {out / 'model.json'}" + f" ({section['chosen']})" * tune)


def _sizes(shape: str | None) -> list[int] | None:
    sizes = shape.replace(",", "x").split("x") if shape else []
    if not all(size.strip().isdecimal() for size in sizes):
        raise typer.BadParameter("Give whole numbers, such as 6x128.", param_hint="--shape")
    return [*map(int, sizes)] or None
