"""`lower`: a user's own PyTorch model to `model.json`."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from lnn_hw.data.reader import Table, read_rows
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import MODEL, File, Folder, Section
from lnn_hw.flow.train import rule_text
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.learn.descent import one_thread
from lnn_hw.learn.options import Options
from lnn_hw.learn.results import results
from lnn_hw.learn.sampling import stratified
from lnn_hw.nn.convert import body, convert, middle, widths
from lnn_hw.nn.hybrid import Hybrid
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.theory import Theory

BITS, MAX_ROWS = (4, 5, 6, 7, 8, 10, 12), 10_000


def lower(
    module: torch.nn.Module,
    rules: File,
    data: Table,
    *,
    test: Table = None,
    out: File = "build",
    bits: int | None = None,
    tolerance: float = Options.tolerance,
) -> Section:
    """Writes the model to the folder `out`, and returns the `train` section of its report.

    `rules` declares the inputs and outputs, and its interlocks still hold. `data` holds typical
    readings, and needs no labels. Unless `bits` is given, it is the fewest at which the integer
    model differs from the module by no more than `tolerance`: the share of rows for a label, and
    of its range for a number.
    """
    written, source = rule_text(rules)
    theory, folder = parse(written, source), Folder(out)
    if theory.timed:
        raise LnnError(f"{source}: a PyTorch model reads one sample at a time. Drop the windows.")
    if bits is not None and not 2 <= bits <= 16:
        raise LnnError(f"bits is {bits}. Choose a value from 2 to 16.")
    folder.claim([MODEL])
    rows = read_rows(data, theory.inputs, theory.outputs, labelled=False)
    rows = rows.take(stratified(np.zeros((len(rows), 1), int), MAX_ROWS, np.random.default_rng(0)))
    tested = None if test is None else read_rows(test, theory.inputs, theory.outputs)
    free = replace(theory, rules=tuple(r for r in theory.rules if not r.always), bounds=())
    spans = [1 if output.labels else output.top for output in theory.outputs]
    with one_thread():
        wanted = _float_codes(module, theory, rows)
        for tried in (bits,) if bits else BITS:
            got = evaluate(convert(module, free, rows, tried).graph, rows.codes)
            difference = float(np.minimum(np.abs(got - wanted) / spans, 1).mean(0).max())
            if difference <= tolerance:
                break
        if difference > tolerance and not bits:
            raise LnnError(
                f"Even at {tried} bits the integer model differs from the module by "
                f"{difference:.4f}. Raise the tolerance, or fix the bits."
            )
        header = "Lowered from a PyTorch model. Of these rules, only the interlocks bind it."
        model = convert(module, theory, rows, tried)
    model = replace(model, written=written, learned=to_text(theory, header=header))
    section = results(theory, model, None, tested) | {"chosen": "lowered", "bits": tried}
    section |= {"float_difference": difference, "float_score": None, "gaps": []}
    for unmeasured in ("float_agreement", "float_confusion"):
        section.pop(unmeasured, None)
    folder.save(model, section)
    return section


@torch.no_grad()
def _float_codes(module: torch.nn.Module, theory: Theory, rows: Rows) -> NDArray[np.int64]:
    """The module's own outputs, as codes."""
    if isinstance(module, Hybrid):
        values, half = module(module.read(rows)).numpy(), 0.0
    else:
        layers = [deepcopy(layer).cpu().float().eval() for _, layer in body(module, theory)]
        steps, lows = ([float(getattr(f, k)) for f in theory.inputs] for k in ("step", "low"))
        try:
            values = torch.nn.Sequential(*layers)(
                torch.tensor(rows.codes * steps + lows).float()
            ).numpy()
        except (RuntimeError, ValueError, IndexError) as error:
            raise LnnError(f"The model cannot read {len(steps)} inputs a row ({error}).") from None
        half = middle(module, theory)
    ends, codes = np.cumsum(widths(theory, values.shape[1]))[:-1], []
    for output, own in zip(theory.outputs, np.split(values, ends, 1), strict=True):
        if not output.labels:
            codes.append(
                ((own[:, 0] - float(output.low)) / float(output.step)).round().clip(0, output.top)
            )
        else:
            codes.append(own.argmax(1) if own.shape[1] == len(output.labels) else own[:, 0] > half)
    return np.stack(codes, 1).astype(np.int64)
