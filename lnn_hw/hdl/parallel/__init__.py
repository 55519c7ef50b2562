"""The parallel style: a pipeline that takes one sample a cycle.

graph -> cones, offsets -> netlist of gates and adders -> LUTs -> stages -> Amaranth
"""

from lnn_hw.hdl.parallel.pipeline import ParallelCore

__all__ = ["ParallelCore"]
