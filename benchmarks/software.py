"""The speed of `predict` on arrays against alkaid's evaluator, and of `generate` by size.

    OMP_NUM_THREADS=1 python benchmarks/software.py [--weights N ...] [DIR ...]

Both sides get one thread. `predict` starts from readings in the user's units and a model's folder;
alkaid starts from codes and a traced model. Rates are millions of rows a CPU second, the best of
five. A model's first call, which compiles it, is shown apart.
"""

import argparse
import random
import tempfile
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import numpy as np
from clock import cpu
from peer.translate import to_alkaid

import lnn_hw
from lnn_hw.flow.folder import Folder
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.model.network import Model
from lnn_hw.model.units.basic import Choice, Sum, Unit
from lnn_hw.model.units.neurons import Knots, Neuron
from lnn_hw.rules.fields import Field
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.theory import Theory

ROWS, REPEATS = 1_000_000, 5
SIGMOID = tuple(round(15 / (1 + np.exp(-k / 4))) for k in range(-16, 16))


def seconds(work: Callable[[], object]) -> float:
    start = cpu()
    work()
    return cpu() - start


def compare(folder: Path) -> str:
    model = Folder(folder).model
    tops = [field.top + 1 for field in model.inputs]
    codes = np.random.default_rng(0).integers(tops, size=(ROWS, len(tops)))
    readings = {
        field.column: np.array(field.labels)[column]
        if field.kind == "labels"
        else float(field.low) + float(field.step) * column
        for field, column in zip(model.inputs, codes.T, strict=True)
    }
    logic, floats = to_alkaid(model.graph), codes.astype(float)
    if not np.array_equal(
        logic.predict(floats[:9999], n_threads=1), evaluate(model.graph, codes[:9999])
    ):
        raise SystemExit(f"{folder}: the two sides differ.")
    first = ROWS / 1e6 / seconds(lambda: lnn_hw.predict(folder, readings))
    # The sides take turns, so that a busy spell of the machine slows both.
    sides = lambda: lnn_hw.predict(folder, readings), lambda: logic.predict(floats, n_threads=1)
    ours, peer = ROWS / 1e6 / np.min([list(map(seconds, sides)) for _ in range(REPEATS)], axis=0)
    return f"| {folder.name} | {first:.1f} | {ours:.1f} | {peer:.1f} | {ours / peer:.1f} |"


def synthetic(weights: int) -> Model:
    """Three layers of about that many random weights of 6 bits."""
    rng, side = random.Random(0), round((weights / 2.4) ** 0.5)
    inputs = [Field(f"x{k}", f"x{k}", "number", high=Fraction(63)) for k in range(side)]
    units: list[Unit] = []
    sources = [field.name for field in inputs]

    def drawn() -> dict[str, int]:
        return {name: rng.randint(-31, 31) for name in sources}

    for layer, size in enumerate((3 * side // 2, 3 * side // 5)):
        units += [
            Neuron(f"n{layer}.{k}", drawn(), 0, 7, Knots(-16, 0, SIGMOID)) for k in range(size)
        ]
        sources = [unit.name for unit in units[-size:]]
    units += [*(Sum(label, drawn()) for label in "abcd"), Choice("y", tuple("abcd"))]
    ports = tuple(inputs), (Field("y", "y", "labels", tuple("abcd")),)
    return Model(*ports, tuple(units), written=to_text(Theory(*ports, {}, {}, ())))


def time_generate(weights: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Folder(folder).save(synthetic(weights), {})
        default = seconds(lambda: lnn_hw.generate(folder))
        style = Folder(folder).require("core")["style"]
        parallel = seconds(lambda: lnn_hw.generate(folder, style="parallel"))
    return f"| {weights:,} | {default:.1f} ({style}) | {parallel:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="*", metavar="DIR")
    parser.add_argument("--weights", type=int, nargs="*", default=[1000, 3000, 10_000])
    args = parser.parse_args()
    print("| Model | First call | predict | alkaid | Ratio |")
    for folder in args.folders or sorted(Path(__file__).with_name("models").iterdir()):
        print(compare(folder), flush=True)
    if not args.weights:
        return
    # Yosys is compiled at its first use on a machine.
    time_generate(50)
    print("\n| Weights | Default | Parallel |")
    for weights in args.weights:
        print(time_generate(weights), flush=True)


if __name__ == "__main__":
    main()
