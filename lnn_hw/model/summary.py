"""What training measured of how a model decides. It is saved with the model, and no chip has it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    """The results that have one label, or one third of those of a number.

    Attributes:
        count: How many results there were. With none, the other fields are empty.
        forced: How many of them an interlock or a `first` rule decided.
        codes: The median code of each feature.
        typical: The median value of each feature, in its unit.
        others: The same on the other results.
        shares: Each feature's part of this label's lead over the others. They add up to one.
    """

    count: int
    forced: int = 0
    codes: tuple[int, ...] = ()
    typical: tuple[float, ...] = ()
    others: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()


@dataclass(frozen=True)
class Summary:
    """How much each feature counts for one output, on the rows that it was measured on.

    Attributes:
        output: The name of the output.
        features: The names of the units that its head reads.
        profiles: One for each label, or those of a number's low, middle and high results.
        middles: For a number, the median result of each profile.
        frequencies: For each kernel by name, where in its response the labels differ most, in
            cycles a sample.
    """

    output: str
    features: tuple[str, ...]
    profiles: tuple[Profile, ...]
    middles: tuple[float, ...]
    frequencies: dict[str, float]
