"""Running the simulators, Yosys and nextpnr, and reading their reports."""
