"""A small description of each board, and the code that turns one into pins and a clock."""

from lnn_hw.boards.board import DEFAULT, Board, find, list_boards

__all__ = ["DEFAULT", "Board", "find", "list_boards"]
