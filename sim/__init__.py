"""Simulators and test benches. They drive a design's pins, and know nothing of models.

`stream_bench` is the cocotb bench, and `bulk_bench` its counterpart on the `bitsliced` simulator.
`chip` drives any module cycle by cycle on the `events` simulator, and `serial_lines` plays its
host. `cells` completes Yosys's models of the FPGAs' cells.
"""
