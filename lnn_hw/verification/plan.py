"""Which vectors go through a bench, and at what pace."""

from collections.abc import Mapping

import numpy as np

from lnn_hw.model.ports import Ports
from lnn_hw.sim.job import Timing
from lnn_hw.verification.bench import Case, Outcome, expect
from lnn_hw.verification.vectors import ROWS, Codes, within

PORT_WIRES = [f"{side}_axis_t{part}" for side in "sm" for part in ("valid", "ready", "data")]
STALLS, RESETS, DIAGRAM = "stalls", "resets", "diagram"
MOST_CHANGES = 48


def share(groups: Mapping[str, Codes], most: int) -> dict[str, Codes]:
    """cocotb's share, when the bulk simulator has them all. The user's rows come first."""
    own = {ROWS: groups[ROWS][:most]} if ROWS in groups else {}
    return own | within(
        {kind: c for kind, c in groups.items() if kind != ROWS}, min(most // 4, 2000)
    )


def smooth(groups: Mapping[str, Codes]) -> list[Case]:
    return [Case(kind, codes) for kind, codes in groups.items() if len(codes)]


def rough(groups: Mapping[str, Codes], timing: Timing, cycles: int) -> list[Case]:
    """Streams of about `cycles` cycles in all, with stalls on both sides and untimely resets."""
    rng = np.random.default_rng(1)
    pool = np.concatenate([codes[:4096] for codes in groups.values()])
    size = max(cycles // (12 * timing.interval), 3 * timing.every)

    def some(count: int) -> Codes:
        return pool[rng.integers(0, len(pool), count)]

    # Enough to fill the core, and to keep a sample waiting at its input.
    filling = timing.latency // timing.interval + 3 * timing.every
    full = (2 + timing.every) * timing.span + 12
    cases = []
    for seed, (gaps, stalls) in enumerate([(0, 0.5), (0.5, 0), (0.4, 0.4)]):
        # The first reset finds the core full. The others come at any time.
        pace = {"stalls": 0.2, "cut": int(rng.integers(1, full))} if seed else {"stalls": 1}
        cases.append(Case(RESETS, some(filling), {"cut": full, "seed": seed} | pace))
        cases.append(Case(STALLS, some(size), {"gaps": gaps, "stalls": stalls, "seed": seed}))
    return cases


def diagram(ports: Ports, groups: Mapping[str, Codes]) -> Case:
    """A few samples with different results, whose ports are recorded for the report."""
    pool = np.concatenate([codes[:1024] for codes in groups.values()])
    stride = ports.graph.stride
    _, firsts = np.unique(expect(ports, pool), axis=0, return_index=True)
    codes = np.resize(pool[firsts * stride], (4 * stride, pool.shape[1]))
    return Case(DIAGRAM, codes, {"watch": PORT_WIRES})


def drawn(outcome: Outcome) -> dict[str, str]:
    """Each port wire's changes in a run, as `cycle:hex` with a space between."""
    return {
        wire: " ".join(
            f"{cycle}:{int(bits, 2):x}" if set(bits) <= {"0", "1"} else f"{cycle}:x"
            for cycle, bits in changes[:MOST_CHANGES]
        )
        for wire, changes in outcome.record.changes.items()
    }
