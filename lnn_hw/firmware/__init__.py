"""A graph as portable C99, for a microcontroller or a soft processor."""

import re

SOURCE, HEADER = "lnn_core_model.c", "lnn_core_model.h"


def prefix(name: str) -> str:
    """What the public names of C start with, for the Verilog module `name`."""
    return re.sub(r"\W", "_", name)
