"""The open choices in laying out a pipeline, and a search for the best of them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

Option = TypeVar("Option")
Result = TypeVar("Result")


class DesignChoices:
    """The option that is taken for each open choice in laying out a pipeline.

    That is the first option, unless `taken` gives the number of another. `offered` records how many
    options each choice had, in the order in which they came up.
    """

    def __init__(self, taken: Mapping[Hashable, int] | None = None) -> None:
        self.taken = dict(taken or {})
        self.offered: dict[Hashable, int] = {}

    def pick(self, name: Hashable, options: Sequence[Option]) -> Option:
        self.offered[name] = len(options)
        return options[min(self.taken.get(name, 0), len(options) - 1)]


def search(
    build: Callable[[DesignChoices], Result],
    cost: Callable[[Result], tuple[int, ...]],
    trials: Callable[[Result], int],
) -> Result:
    """The cheapest result that is found by changing one choice at a time.

    The search ends when no change helps, or after as many `trials` as the first result allows.
    """
    choices = DesignChoices()
    best = build(choices)
    tried = {frozenset(choices.taken.items())}
    # Taking the changes that have waited longest makes each sweep go on from the last gain.
    last_tried: dict[tuple[Hashable, int], int] = {}
    for trial in range(trials(best)):
        changes = {
            (name, option): {k: v for k, v in (choices.taken | {name: option}).items() if v}
            for name, options in choices.offered.items()
            for option in range(options)
        }
        untried = [key for key, taken in changes.items() if frozenset(taken.items()) not in tried]
        if not untried:
            break
        change = min(untried, key=lambda key: last_tried.get(key, -1))
        last_tried[change] = trial
        tried.add(frozenset(changes[change].items()))
        result = build(changed := DesignChoices(changes[change]))
        if cost(result) < cost(best):
            best, choices = result, changed
    return best
