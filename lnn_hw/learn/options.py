"""What a user may fix about training. Whatever is left open is chosen on validation rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from lnn_hw.errors import LnnError
from lnn_hw.rules.limits import MAX_TRUTH_BITS

if TYPE_CHECKING:
    from lnn_hw.hdl.core import Target

Network = Literal[
    "auto", "rules", "hybrid", "kbann", "plain", "weighted", "joint", "recurrent", "kernels"
]
Metric = Literal["balanced", "accuracy"]
Combine = Literal[
    "auto", "rules", "plain", "fuzzified", "mean", "supervised", "vote", "fuzzy", "unsupervised"
]
MAX_TAPS = 64
MAX_NEURONS, MAX_LAYERS = 1024, 8


def check_seed(seed: int) -> None:
    if seed < 0:
        raise LnnError(f"The seed is {seed}. Choose one that is not negative.")


@dataclass(frozen=True)
class Options:
    """The options of `lnn_hw.train`, with the `chip` of its board."""

    network: Network = "auto"
    hidden: tuple[int, ...] | None = None
    repair: bool = True
    vote: bool = True
    prune: bool = True
    tolerance: float = 0.005
    truth_bits: int | None = None
    input_bits: int | None = None
    weight_bits: int | None = None
    activation_bits: int | None = None
    combine: Combine = "auto"
    taps: int = 1
    metric: Metric = "balanced"
    cells: int | None = None
    rams: int | None = None
    features: bool = True
    false_alarms: float = 0.01
    neighbours: int | None = None
    unsure: float | None = None
    chip: "Target | None" = None
    fill: bool = True

    @property
    def spends(self) -> bool:
        """Whether the best model within a budget is wanted, and not the smallest good one."""
        return self.cells is not None or self.rams is not None or (bool(self.chip) and self.fill)

    @property
    def flags_doubt(self) -> bool:
        return self.neighbours is not None or self.unsure is not None

    @property
    def open(self) -> bool:
        """Whether the kind of model is left to training."""
        return self.network == "auto" and self.hidden is None

    @property
    def balanced(self) -> bool:
        return self.metric == "balanced"

    def __post_init__(self) -> None:
        for title, chosen, kind in (
            ("network", self.network, Network),
            ("way to combine", self.combine, Combine),
            ("metric", self.metric, Metric),
        ):
            if chosen not in get_args(kind):
                kinds = ", ".join(get_args(kind))
                raise LnnError(f"There is no {title} called '{chosen}'. Choose from {kinds}.")
        for name, least, most in (
            ("taps", 1, MAX_TAPS),
            ("cells", 1, 10_000_000),
            ("rams", 0, 9999),
            ("tolerance", 0, 1),
            ("false_alarms", 0.0001, 0.5),
            ("unsure", 0.0001, 0.5),
            ("truth_bits", 1, MAX_TRUTH_BITS),
            ("input_bits", 1, 32),
            ("weight_bits", 2, 12),
            ("activation_bits", 1, 8),
        ):
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise LnnError(f"{name} is {value}. Choose a value from {least} to {most}.")
        sizes = self.hidden or ()
        if len(sizes) > MAX_LAYERS or sum(sizes) > MAX_NEURONS or min(sizes, default=1) < 1:
            raise LnnError(
                f"hidden is {sizes}. Choose up to {MAX_LAYERS} layers of at least one neuron, "
                f"with up to {MAX_NEURONS} neurons in all."
            )
        if self.hidden is not None and self.network in ("rules", "weighted", "kbann", "kernels"):
            raise LnnError(
                f"A '{self.network}' network takes its shape from the rules. Drop hidden."
            )
