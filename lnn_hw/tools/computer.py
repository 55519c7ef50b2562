"""Refuses a computer on which lnn-hw cannot be installed, before pip spends minutes on it.

`run` and `setup.py` run this file on its own, so it imports only the standard library.
"""

import platform
import sys


def obstacle(system: str, machine: str, bits: int, macos: str = "") -> str:
    """Returns why PyTorch has no wheel for a computer and what to do, or "" if it has one."""
    machine = machine.lower()
    if bits < 64:
        return "PyTorch has no wheel for a 32-bit Python. Install a 64-bit one."
    if system == "Darwin" and machine != "arm64":
        return (
            "PyTorch and Numba have no wheels for Intel Macs. Use a Linux container or virtual "
            "machine. On Apple silicon, use a Python for arm64, and not one under Rosetta."
        )
    if system == "Darwin" and int(macos.partition(".")[0] or 14) < 14:
        return f"PyTorch's wheels need macOS 14 or later, and this is {macos}. Update macOS."
    if system == "Windows" and machine != "amd64":
        return "PyTorch has no wheel on PyPI for Windows on Arm. Use Linux under WSL."
    return ""


def main() -> None:
    bits = sys.maxsize.bit_length() + 1
    if cause := obstacle(platform.system(), platform.machine(), bits, platform.mac_ver()[0]):
        sys.exit(f"lnn-hw cannot be installed here. {cause}")


if __name__ == "__main__":
    main()
