"""Everything else is in pyproject.toml. This gives `pip install .` a clear refusal where needed."""

import runpy

from setuptools import setup

runpy.run_path("lnn_hw/tools/computer.py", run_name="__main__")
setup()
