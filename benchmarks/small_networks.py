"""Writes the three small synthetic networks of benchmarks/models, whose weights are random.

    python benchmarks/small_networks.py FOLDER [--seed N]

No setting of the compiler was chosen on the networks of the default seed.
"""

import argparse
import math
import random
from fractions import Fraction
from pathlib import Path

from lnn_hw.flow.folder import MODEL
from lnn_hw.model import file
from lnn_hw.model.network import Model
from lnn_hw.model.units.basic import Choice, Sum, Unit
from lnn_hw.model.units.neurons import Knots, Neuron
from lnn_hw.rules.fields import Field
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.theory import Theory

# An activation is its first index and its entries.
Activation = tuple[int, tuple[int, ...]]
RELU: Activation = 0, tuple(range(16))
SIGMOID: Activation = -16, tuple(round(15 / (1 + math.exp(-k / 4))) for k in range(-16, 16))


def network(
    rng: random.Random, inputs: int, hidden: int, labels: int, activation: Activation = RELU
) -> Model:
    """A classifier with at most one hidden layer, whose sums are centred on middling inputs."""
    top, (first, table) = rng.choice([31, 63]), activation
    fields = [Field(f"x{k}", f"x{k}", "number", high=Fraction(top)) for k in range(inputs)]
    sources, units = [field.name for field in fields], list[Unit]()

    def drawn() -> tuple[dict[str, int], int]:
        weights = {name: round(rng.gauss(0, 5)) for name in sources}
        bias = round(top * (rng.gauss(0, 2) - sum(weights.values()) / 2))
        return {name: weight for name, weight in weights.items() if weight}, bias

    if hidden:
        shift = top.bit_length() - 1
        units += [
            Neuron(f"neuron {k}", *drawn(), shift, Knots(first, 0, table)) for k in range(hidden)
        ]
        sources, top = [unit.name for unit in units], max(table)
    names = tuple(f"label {k}" for k in range(labels))
    units += [Sum(names[0], {}), *(Sum(name, *drawn()) for name in names[1:]), Choice("y", names)]
    ports = tuple(fields), (Field("y", "y", "labels", names),)
    return Model(*ports, tuple(units), written=to_text(Theory(*ports, {}, {}, ())))


def networks(seed: int) -> dict[str, Model]:
    rng = random.Random(seed)
    return {
        "small-linear": network(rng, rng.randint(7, 10), 0, rng.randint(4, 5)),
        "small-sigmoid": network(rng, rng.randint(5, 7), rng.randint(4, 6), 2, SIGMOID),
        "small-relu": network(rng, rng.randint(9, 11), rng.randint(8, 9), 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name, model in networks(args.seed).items():
        (args.folder / name).mkdir(parents=True, exist_ok=True)
        (args.folder / name / MODEL).write_text(file.dumps(model))


if __name__ == "__main__":
    main()
