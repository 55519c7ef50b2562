"""Checks that hardware equals a model's reference: chooses test vectors, and judges the results.

`vectors` chooses the samples, with the help of `user_rows`, `stimuli`, `goals`, `search`, `solver`,
`edges`, `waits`, `durations` and `bursts`. `examples` picks a few for the checks that have little
time. `bench` and `bulk` run the samples on the test benches of `sim`.

The checks are `verilog`, `c_model`, `netlist`, `top_level` and `board`. `evidence` judges whether a
check that passed has shown anything.
"""
