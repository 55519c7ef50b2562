"""The folded style: one accumulator and a few shared lanes, which run a program from block RAM."""

from lnn_hw.hdl.folded.engine import FoldedCore

__all__ = ["FoldedCore"]
