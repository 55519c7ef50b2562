"""The `lnn-hw` command.

Each subcommand is a thin call of the Python API. It imports that only when it runs, so that the
command starts quickly.
"""

import sys

import typer

from lnn_hw.cli import board, core, importing, learning, tables
from lnn_hw.errors import LnnError
from lnn_hw.garbage import rare_collections

app = typer.Typer(
    help="From rules and a few labelled rows to a verified FPGA classifier.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (learning, importing, tables, core, board):
    app.add_typer(group.app)


@rare_collections()
def main() -> None:
    try:
        app()
    except LnnError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error.filename or 'lnn-hw'}: {error.strerror or error}")
