"""`report`: one page that shows all that is current in a folder."""

from pathlib import Path

from lnn_hw.data.reader import Table, read_rows
from lnn_hw.flow.folder import File, Folder
from lnn_hw.model.ports import layout
from lnn_hw.report.page import render
from lnn_hw.rules.limits import MAX_FIELDS

PAGE = "report.html"


def write_report(
    folder: File,
    data: Table = None,
    *,
    title: str | None = None,
    rows_name: str = "rows",
) -> Path:
    """Writes `report.html`. Labelled rows add the confusion matrix and the histograms."""
    here = Folder(folder)
    model, sections = here.model, here.report()
    if data is not None:
        declared = [output for output in model.outputs if output.position < MAX_FIELDS]
        data = read_rows(data, model.inputs, declared, recording=model.recording)
    ports = here.ports if "core" in sections else layout(model)
    here.add({PAGE: render(ports, sections, title or here.path.resolve().name, data, rows_name)})
    return here.path / PAGE
