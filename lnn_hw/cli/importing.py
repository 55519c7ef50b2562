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
    rules: Annotated[
        Path,
        Argument(
            metavar="RULES",
            help="A rule file that declares its inputs, outputs and any interlocks.",
        ),
    ],
    data: Annotated[
        Path, Argument(metavar="DATA", help="Typical readings. They need labels only for --tune.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write the model to.")] = Path(
        "build"
    ),
    test: Annotated[
        Path | None, Option(metavar="DATA", help="Labelled rows that are used only for scoring.")
    ] = None,
    reads: Annotated[
        list[str] | None,
        option(
            LAYOUT,
            "NAME",
            "An input or a quantity that the model takes, with any unit in brackets, as "
            "in 'a [V]'. Repeat it for each, in the model's order.",
        ),
    ] = None,
    shape: Annotated[
        str | None, option(LAYOUT, "AxB", "The shape of one example, such as 6x128 or 128x6.")
    ] = None,
    bits: Annotated[
        int | None,
        option(
            PRECISION,
            "N",
            "The precision in bits. The default is the fewest that keep within --tolerance.",
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        option(
            PRECISION,
            "SHARE",
            "The share of each label's results that may differ from the original. The "
            "default is 0.005, or 0 for trees.",
        ),
    ] = None,
    tune: Annotated[
        bool,
        Option(
            "--tune",
            help="Train further: tune and prune the model, and let it teach smaller ones.",
            rich_help_panel=TUNING,
        ),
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
        Path | None,
        option(
            TUNING, "DATA", "More readings, which the model labels for the ones that it teaches."
        ),
    ] = None,
    seed: Annotated[
        int, option(TUNING, "N", "The random seed. The same seed gives the same model.")
    ] = 0,
) -> None:
    """Turn a trained model into an integer one, and check it against the original."""
    options = {**locals(), "shape": _sizes(shape)}
    check_size(model)
    from lnn_hw.flow.lower import lower

    section = lower(options.pop("model"), **options)
    print(f"It reads {section['reads']}.")
    if not tune:
        on_data, in_ranges = section["float_difference"], section["range_difference"]
        print(
            f"At {section['bits']} bits, the worst label or number differs from the original by "
            f"{on_data:.2%} on your readings, and by {in_ranges:.2%} over the declared ranges."
        )
    print_frontier(section)
    for name, scores in section["outputs"].items() if test else ():
        line = f"Test {scores['metric']} of {name}: {scores['test_score']:.4f}"
        source = scores["source_score"]
        print(line if source is None else f"{line}, and the original's is {source:.4f}")
    kind = f" ({section['chosen']})" if tune else ""
    print(f"Model: {out / 'model.json'}{kind}")


def _sizes(shape: str | None) -> list[int] | None:
    sizes = shape.replace(",", "x").split("x") if shape else []
    if not all(size.strip().isdecimal() for size in sizes):
        raise typer.BadParameter("Give whole numbers, such as 6x128.", param_hint="--shape")
    return [*map(int, sizes)] or None
