"""A clock divider."""

from amaranth import Module, Mux, Signal, Value


def ticks(m: Module, running: Value, period: int, first: tuple[Value, int] | None = None) -> Signal:
    """Returns a pulse every `period` cycles while `running`.

    `first` is a condition, and the period to use while that holds. The counter counts up from 0,
    since an iCE40's carry chain is cut wherever some bits are set and others reset.
    """
    count, tick = Signal(range(period), reset_less=True), Signal()

    def reaches(cycles: int) -> Value:
        return count & cycles - 2 == cycles - 2

    due = Mux(first[0], reaches(first[1]), reaches(period)) if first else reaches(period)
    m.d.sync += [count.eq(Mux(tick | ~running, 0, count + 1)), tick.eq(running & due & ~tick)]
    return tick
