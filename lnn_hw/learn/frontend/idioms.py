"""The engineer's words for common combinations of functions, such as a level or a rise time."""

from fractions import Fraction
from typing import Any, Protocol

from lnn_hw.learn.frontend.amounts import band_text, duration_text
from lnn_hw.rules.elements import Arithmetic, Feature, parts

# A weighted sum of more parts of one signal than this is called a template.
FEWEST_TEMPLATE_PARTS = 4
_IRREGULARITY = "irregularity of the intervals"


class IdiomContext(Protocol):
    """What an idiom needs to describe its own parts."""

    rate: Fraction | None

    def text(self, part: Any) -> str: ...
    def listed(self, operands: tuple[Any, ...]) -> str: ...
    def window(self, feature: Feature, lag: int = 0) -> str: ...
    def between(self, oldest: int, newest: int) -> str: ...


def idiom(words: IdiomContext, part: Arithmetic | Feature) -> str:
    """The words for a quantity as a whole, or nothing if it is no known combination."""
    phrases = (kind(words, part) for kind in (_context, _shape, _gravity, _statistic))
    return next(filter(None, phrases), "")


def undelayed(signal: Any) -> tuple[Any, int]:
    """A signal without the delay that it or its change is read with, and that delay in samples."""
    match signal:
        case Feature("ago", inner, int(lag), events=False):
            return inner, lag
        case Feature("change", inner, length, events=False):
            inner, lag = undelayed(inner)
            return Feature("change", inner, length), lag
    return signal, 0


def _statistic(words: IdiomContext, part: Arithmetic | Feature) -> str:
    match part:
        case Feature("log", Feature("mean", Arithmetic("abs", (signal,))) as mean):
            signal, lag = undelayed(signal)
            return f"{_level(words, signal)}{words.window(mean, lag)}"
        case Feature("log", Feature("mean", Arithmetic("+", terms)) as mean):
            if steps := _stepping(terms):
                return f"total roughness of {words.listed(steps)}{words.window(mean)}"
        case Feature("log", Feature("range" | "std" | "max" | "period" | "mean") as inner):
            return words.text(inner)  # The unit says that it is a logarithm.
        case Arithmetic("/", (Arithmetic("+", terms), count)) if count == len(terms):
            return f"the average of {words.listed(terms)}"
        case Feature("mean", Feature("crossings", Feature("change", x, 1), 1)):
            return f"share of turns of {words.text(x)}{words.window(part)}"
        case Feature("max", Arithmetic("abs", (signal,))):
            signal, lag = undelayed(signal)
            return f"peak of {words.text(signal)}{words.window(part, lag)}"
        case Feature("max" | "min" | "crossings", Feature("change", x, 1, events=False)):
            x, lag = undelayed(x)
            noun = {"max": "steepest rise", "min": "steepest fall"}.get(part.op, "number of turns")
            return f"{noun} of {words.text(x)}{words.window(part, lag)}"
    return ""


def _level(words: IdiomContext, signal: Any) -> str:
    match signal:
        case Feature("change", x, int(lag), events=False):
            apart = f" in steps of {duration_text(lag, words.rate)}" if lag > 1 else ""
            return f"roughness of {words.text(x)}{apart}"
        case Feature("bandpass", Arithmetic("abs", (Feature("change", x, 1),)), settings=band):
            return f"level of beats in {words.text(x)} {band_text(*band[:2])}"
    return f"level of {words.text(signal)}"


def _stepping(terms: tuple[Any, ...]) -> tuple[Any, ...]:
    """The signals whose steps some terms are the sizes of, or nothing if any is something else."""
    signals = []
    for term in terms:
        match term:
            case Arithmetic("abs", (Feature("change", x, 1, events=False),)):
                signals.append(x)
            case _:
                return ()
    return tuple(signals)


def _shape(words: IdiomContext, part: Arithmetic | Feature) -> str:
    match part:
        case Arithmetic("-", (Feature("log", a), Feature("log", b))):
            return _timing(words, a, b)
        case Feature("fir", signal, settings=weights):
            x, lag = undelayed(signal)
            return f"match of {words.text(x)}{words.between(lag + len(weights), lag)} to a template"
        case Arithmetic("+", terms) if len(terms) > FEWEST_TEMPLATE_PARTS:
            if where := _covered(words, [_unweighted(term) for term in terms], ("mean", "sum")):
                return f"match of {where} to a template"
    return ""


def _unweighted(term: Any) -> Any:
    match term:
        case Arithmetic("*", (Fraction(), inner)) | Arithmetic("neg", (inner,)):
            return inner
    return term


def _timing(words: IdiomContext, above: Any, below: Any) -> str:
    """The words for the ratio of two sizes of a stretch, if that is a time."""
    match above, below:
        case Arithmetic("-", (Feature("mean"), Feature("min"))), Feature("range"):
            return f"width of the peak of {_covered(words, [below], ('range',))}"
        case Arithmetic("-", (Feature("max"), Feature("mean"))), Feature("range"):
            return f"width of the dip of {_covered(words, [below], ('range',))}"
        case Feature("range", x), Feature("max", Feature("change", y, 1)) if x == y:
            return f"rise time of {_covered(words, [above], ('range',))}"
        case Feature("range", x), Feature("max", Arithmetic("-", (Feature("ago"), y))) if x == y:
            return f"fall time of {_covered(words, [above], ('range',))}"
    return ""


def _covered(words: IdiomContext, windows: list[Any], ops: tuple[str, ...]) -> str:
    """The signal and the stretch that some windows or single samples cover, if they share one."""
    signals, ends = set(), []
    for window in windows:
        is_window = isinstance(window, Feature) and window.op in ops
        signal, lag = undelayed(window.operand if is_window else window)
        signals.add(signal)
        ends += [lag, lag + (window.length if is_window else 1)]
    if len(signals) != 1:
        return ""
    return f"{words.text(signals.pop())}{words.between(max(ends), min(ends))}"


def _context(words: IdiomContext, part: Any) -> str:
    match part:
        case Feature("period", clock) if words.text(clock) == "'each_event'":
            return "interval before the event"
        case Feature("change", Feature("log") as value, 1, events=True):
            return f"{words.text(value)} relative to that of the last event"
        case Arithmetic("-", (value, Feature("ema", same, count, events=True))) if value == same:
            return f"{words.text(value)} against its average over {count} events"
        case Arithmetic(
            "-",
            (Feature("log", Arithmetic("+", (Arithmetic("max", (gap, 0)), _))), Feature("log", by)),
        ) if _context(words, by) == _IRREGULARITY:
            way = "early" if isinstance(gap, Arithmetic) and gap.op == "neg" else "late"
            return f"how {way} the event is, against the {_IRREGULARITY}"
        case Arithmetic("-", (Feature("log", Arithmetic("+", terms)), Feature("ema", events=True))):
            return _unlikeness(words, terms)
        case Feature("log", Arithmetic("+", terms)):
            sizes = [term.operands[0] for term in terms if isinstance(term, Arithmetic)]
            if len(sizes) == len(terms) and all(getattr(x, "op", "") == "haar" for x in sizes):
                return f"size of {_covered(words, sizes, ('haar',))}"
            return words.text(part.operand)
        case Arithmetic("+", (Feature("ema", Feature("median", Arithmetic("abs", (step,)))), _)):
            match step:
                case Feature("change", Feature("log", Feature("period")), 1):
                    return _IRREGULARITY
    return ""


def _unlikeness(words: IdiomContext, terms: tuple[Any, ...]) -> str:
    """The words for a sum of how far each slope lies from its earlier values."""
    slopes, other = [], ""
    for term in terms:
        match term:
            case Arithmetic("abs", (Feature("change", slope, 1, events=True),)):
                other = "that of the last event"
            case Arithmetic(
                "abs", (Arithmetic("-", (slope, Feature("ema", _, count, events=True))),)
            ):
                other = f"the usual one of {count} events"
            case _:
                return ""
        slopes.append(slope)
    where = _covered(words, slopes, ("haar",))
    return f"how unlike the shape of {where} is to {other}" if where else ""


def _gravity(words: IdiomContext, part: Arithmetic | Feature) -> str:
    """The words for a vector's motion against its own slow average, in a product with that."""
    match part:
        case Arithmetic(
            "-", (Feature("log", Feature() | Arithmetic() as motion), Feature("log", size))
        ):
            pass
        case _:
            return ""
    axes = {p.operand for p in parts(size) if isinstance(p, Feature) and p.op == "ema"}
    if len(axes) != 3 or not any(getattr(p, "op", "") == "*" for p in parts(motion)):
        return ""
    vector = words.listed(tuple(sorted(axes, key=str)))
    match motion, size:
        case Feature("mean", Arithmetic("abs")), Feature("mean", Feature("length")):
            return (
                f"motion of {vector} along gravity relative to that across it{words.window(size)}"
            )
        case Feature("mean", Arithmetic("abs")) as mean, Feature("length"):
            return f"motion of {vector} along gravity{words.window(mean)}"
        case Feature("mean", Feature("length")) as mean, Feature("length"):
            return f"motion of {vector} across gravity{words.window(mean)}"
        case Arithmetic("abs", (Feature("max" | "min") as peak,)), Feature("length"):
            way = "upward" if peak.op == "max" else "downward"
            return f"{way} peak of {vector} along gravity{words.window(peak)}"
    return ""
