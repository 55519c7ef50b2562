"""What each top level costs: a model of four 10-bit inputs whose core is a single gate.

python benchmarks/links.py
"""

import tempfile

import lnn_hw

RULES = "input a, b, c, d: 0 .. 1023 bits 10\noutput y: bit\nif a >= 512 and d < 512 then y\n"
LINKS = "uart", "spi", "mcp3008"


def main() -> None:
    print(f"| Board | Clock, MHz | {' | '.join(LINKS)} |")
    print("| --- " * (2 + len(LINKS)) + "|")
    with tempfile.TemporaryDirectory() as folder:
        lnn_hw.train(RULES, out=folder)
        for board in lnn_hw.list_boards():
            builds = [lnn_hw.build(folder, board=board, link=k, netlist_vectors=0) for k in LINKS]
            cells = [f"{build['cells']} at {build['fmax_mhz']:.0f}" for build in builds]
            print(f"| `{board.name}` | {board.mhz:g} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
