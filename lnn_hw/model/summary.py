"""What training measured of how a model decides. It is saved with the model, and no chip has it."""

from dataclasses import dataclass, field

ALL_OTHERS = -1


@dataclass(frozen=True)
class Profile:
    """Statistics of the results that have one label, or of one third of a number's results.

    Attributes:
        count: How many results there were. With none, the other fields are empty.
        forced: How many of them an interlock or a `first` rule decided.
        codes: The median code of each feature, or the commonest of an input with labels.
        typical: The same as a value in its unit. For a condition, it is the share that is true.
        rivals: For each feature, the number of the one label from which it mainly sets this label
            apart, or `ALL_OTHERS`. The next three fields compare with the results of that rival.
        others: The typical value on the rival's results.
        higher: The chance that a feature is higher here than on one of the rival's results.
        central: The chance that it is nearer here than there to the median of both.
        shares: Each feature's part of this label's lead over the others. They add up to one.
        main_frequencies: For the level of a kernel with several bands, by its name, a frequency in
            the one band that holds most of this label's excess, if there is such a band.
    """

    count: int
    forced: int = 0
    codes: tuple[int, ...] = ()
    typical: tuple[float, ...] = ()
    rivals: tuple[int, ...] = ()
    others: tuple[float, ...] = ()
    higher: tuple[float, ...] = ()
    central: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()
    main_frequencies: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Summary:
    """A record of how much each feature counts for one output, on the rows that were measured.

    Attributes:
        output: The name of the output.
        features: The names of the units that its head reads.
        profiles: One for each label, or those of a number's low, middle and high results.
        middles: For a number, the median result of each profile.
        frequencies: For each kernel by name, a frequency in each lobe of its response in which
            the labels differ, in cycles a sample. The largest difference comes first.
        has_state: Whether the head remembers, so that values are means up to each result.
    """

    output: str
    features: tuple[str, ...]
    profiles: tuple[Profile, ...]
    middles: tuple[float, ...]
    frequencies: dict[str, tuple[float, ...]]
    has_state: bool = False
