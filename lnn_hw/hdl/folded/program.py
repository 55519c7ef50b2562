"""The folded engine's instructions, placed in time.

An instruction reads a cell of memory on each lane, weighs the values and, `lag + 1` cycles later,
adds them to the accumulator. Each control field is stored in the word of the cycle that needs it,
so the engine has no pipeline of control registers and no hazard logic.
"""

from collections.abc import Sequence
from enum import Enum, IntEnum, auto


class Keep(IntEnum):
    """What remains of the accumulator when the lanes are added to it."""

    ALL = 0
    HALF = 1
    NOTHING = 2


class Action(Enum):
    LOAD = auto()  # write an input to memory
    ACCEPT = auto()  # take the sample from the port
    STORE = auto()  # write the accumulator to memory
    FETCH = auto()  # read at the address in the accumulator, and remember that address
    PUT = auto()  # write the accumulator at the remembered address
    ZERO_IF_NEGATIVE = auto()
    ZERO_UNLESS_NEGATIVE = auto()
    IF_ODD = auto()  # change the accumulator only if the cell read just before is odd
    TIMES = auto()  # weigh by the cell read just before
    EMIT = auto()  # keep the accumulator as an output
    END = auto()


# A serial lane weighs by 0 or 1, takes the complement (-x - 1), or passes the accumulator.
COMPLEMENT, DOUBLE = -1, -2

Term = tuple[int, int]


class Program:
    """Each field maps a cycle to its value. `now` is when the accumulator last changed."""

    def __init__(self, lanes: int, lag: int) -> None:
        self.lag = lag
        self.addresses: list[dict[int, int]] = [{} for _ in range(lanes)]
        self.weights: list[dict[int, int]] = [{} for _ in range(lanes)]
        self.keeps: dict[int, Keep] = {}
        self.actions: dict[int, Action] = {}
        # Word 0 is what the engine does while it is idle, so it stays empty.
        self.now = lag + 3
        self.readable: dict[int, int] = {}
        self._doubling = 0

    def load(self, inputs: int, wait: int) -> int:
        """Copies the inputs, and returns the cycle that accepts the sample.

        The address `k` selects input `k`, which is written `wait` cycles later, at the address of
        that cycle. So it ends up in cell `k + wait`.
        """
        for cycle in range(1, inputs + wait + 1):
            self.addresses[0][cycle] = cycle - 1
            if cycle > wait:
                self.actions[cycle] = Action.LOAD
                self.readable[cycle - 1] = cycle + 1
        accepted = inputs + wait + 1
        self.actions[accepted] = Action.ACCEPT
        self.now = max(self.now, accepted)
        return accepted

    def add(
        self,
        terms: Sequence[Term] = (),
        keep: Keep = Keep.ALL,
        *,
        if_odd: int | None = None,
        times: int | None = None,
    ) -> None:
        """One instruction, with at most one (cell, weight) for each lane."""
        if keep != Keep.ALL:
            self.settle()
        before = times if if_odd is None else if_odd
        cycle = self.now + 1
        while True:
            read = cycle - self.lag - 1
            reads = [(read, cell) for cell, _ in terms]
            reads += [] if before is None else [(read - 1, before)]
            acts = cycle if times is None else read + 1
            free = all(
                t not in self.addresses[0] and self.readable.get(cell, 0) <= t for t, cell in reads
            )
            if free and cycle != self._doubling and (before is None or acts not in self.actions):
                break
            cycle += 1
        for lane, (cell, weight) in enumerate(terms):
            self.addresses[lane][read], self.weights[lane][read + 1] = cell, weight
        if before is not None:
            self.addresses[0][read - 1] = before
            self.actions[acts] = Action.IF_ODD if times is None else Action.TIMES
        self.keeps[cycle], self.now = keep, cycle

    def double(self) -> None:
        """Adds the accumulator, as it is now, to itself. Later terms may go ahead meanwhile."""
        self.settle()
        self.weights[0][self.now + 1] = DOUBLE
        self._doubling = self.now + 1 + self.lag

    def settle(self) -> None:
        self.now = max(self.now, self._doubling)

    def zero(self, action: Action) -> None:
        self.now = self._act(action, None)

    def store(self, cell: int, action: Action = Action.STORE) -> None:
        cycle = self._act(action, cell)
        self.readable[cell] = cycle + 1
        self.now = cycle - 1

    def emit(self, number: int) -> None:
        self.now = self._act(Action.EMIT, number) - 1

    def point(self) -> None:
        self.now = self._act(Action.FETCH, 0) - 1

    def fetch(self) -> None:
        """Replaces the accumulator with the cell at the address that it holds."""
        read = self._act(Action.FETCH, 0)
        self.weights[0][read + 1] = 1
        self.now = read + 1 + self.lag
        self.keeps[self.now] = Keep.NOTHING

    def end(self) -> int:
        """Returns the last cycle, after which the accumulator holds the last output."""
        self.settle()
        cycle = max(self.now, max(self.actions) + 1)
        self.actions[cycle] = Action.END
        return cycle

    def _act(self, action: Action, address: int | None) -> int:
        """Does something with the finished accumulator, in the first cycle that is free for it."""
        self.settle()
        cycle = self.now + 1
        while cycle in self.actions or (address is not None and cycle in self.addresses[0]):
            cycle += 1
        self.actions[cycle] = action
        if address is not None:
            self.addresses[0][cycle] = address
        return cycle
