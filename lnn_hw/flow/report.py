"""`report`: one page that shows all that is current in a folder."""

from pathlib import Path

from lnn_hw.data.reader import Table, rows_for
from lnn_hw.flow.folder import File, Folder
from lnn_hw.model.ports import layout
from lnn_hw.report.page import render

PAGE = "report.html"


def write_report(
    folder: File,
    data: Table = None,
    *,
    title: str | None = None,
    rows_name: str = "rows",
) -> Path:
    """Writes `report.html`, a page that shows the model and all the current results in its folder.

    Args:
        folder: The model's folder.
        data: Labelled rows or recordings, for the confusion matrices, histograms and spectra.
        title: The page's heading. The default is the folder's name.
        rows_name: What the page calls the rows in `data`, such as `"test rows"`.

    Returns:
        The path of the page.
    """
    here = Folder(folder)
    model, sections = here.model, here.report()
    rows = None if data is None else rows_for(model, data)
    ports = here.ports if "core" in sections else layout(model)
    here.add({PAGE: render(ports, sections, title or here.path.resolve().name, rows, rows_name)})
    return here.path / PAGE
