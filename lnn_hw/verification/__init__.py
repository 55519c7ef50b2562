"""Shows that hardware equals a model's reference: what to send, and how to judge what came back.

`vectors` chooses the samples, with `user_rows`, `stimuli`, `goals`, `search`, `solver`, `edges` and
`waits`. `examples` picks a few for the checks that have little time. `bench` and `bulk` run them on
the benches of `sim`. The checks are `verilog`, `netlist`, `top_level` and `board`, and `evidence`
judges whether each has shown anything.
"""
