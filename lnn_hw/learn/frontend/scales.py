"""Which lengths of window suit a stream."""

import numpy as np

from lnn_hw.data.rows import Rows
from lnn_hw.learn.frontend.bank import Scales
from lnn_hw.learn.frontend.lengths import tell_labels
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import RECORDING, Theory


def scales_of(theory: Theory, rows: Rows, output: Field) -> Scales:
    """Windows are one block long, or longer where the rows can show what the delay costs.

    That is where labels change within a recording. No window outlasts the usual stretch of a label.
    """
    rate, every = float(theory.rate) if theory.rate else None, theory.every
    usual = int(np.median(np.diff(rows.bounds())))
    if theory.longest:
        return Scales(rate, (RECORDING,), usual)
    y, known, changes = rows.targets[output.name], rows.known(output.name), rows.last()
    changes[:-1] |= (y[1:] != y[:-1]) & known[:-1]
    varied = changes.sum() > 1.5 * (len(rows.bounds()) - 1)
    stretch = usual // 4
    if varied and output.labels:
        ends = np.flatnonzero(changes | np.append(y[1:] != y[:-1], True))
        stretch = int(np.median(np.diff(ends, prepend=-1)[known[ends]]))
    longest = min(max(8 * every if varied else every, 256), max(stretch * 2 // 3, every, 4))
    if varied:  # Training hides the results whose windows are not yet full, so they must be few.
        longest = min(longest, max(usual // 8, every, 4))
    lengths = [every << k for k in range(17) if min(4, longest) <= every << k <= longest] or [every]
    windows = tuple(
        dict.fromkeys(lengths[k] for k in np.linspace(0, len(lengths) - 1, 4).round().astype(int))
    )
    if not varied:
        # The start of a recording weighs more in a short one, which matters if that tells a label.
        last = rows.bounds()[1:] - 1
        telling = output.labels and not theory.due and tell_labels(np.diff(rows.bounds()), y[last])
        return Scales(rate, windows, windows[-1], warm_up=windows[-1] if telling else 0)
    slow = 1 << min(round(np.log2(max(stretch, 1))), 16)
    drifts = tuple(n for n in (slow, slow // 2) if n > 2 * windows[0])
    # A slow average forgets its first sample after a few times its length.
    blocks = -(-max(windows[-1], 4 * max(drifts, default=0)) // every)
    return Scales(
        rate, windows, windows[-1], drifts=drifts, warm_up=0 if theory.due else blocks * every
    )
