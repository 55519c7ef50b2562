"""What the folded engine takes for more weights and features, and its memories for long arrays."""

import random
from dataclasses import replace

import pytest
from folders import make_folder
from graphs import output_widths, random_codes, unsigned
from rigs import chip_of
from test_cores import check
from test_integration import lint

from lnn_hw import LnnError, boards
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.graph import ops, windows
from lnn_hw.graph.graph import Builder
from lnn_hw.graph.state import Last
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.folded.instructions import Action
from lnn_hw.hdl.folded.storage import WORD_BITS
from lnn_hw.hdl.links.link import CorePace, LinkClock
from lnn_hw.hdl.links.options import LinkOptions
from lnn_hw.hdl.links.top import Top
from lnn_hw.hdl.queue import QueuedCore
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.parser import parse
from lnn_hw.tools import implement
from lnn_hw.verification import netlist, top_level


def folded(graph, target=None, lanes=1):
    return FoldedCore(graph, output_widths(graph), target, lanes)


def ram_bits(core):
    """The bits in use, with each cell as wide as the blocks that hold it."""
    code, storage = core.plan.code, core.plan.storage
    cells = storage.length * -(-storage.bits // WORD_BITS) * WORD_BITS
    arrays = storage.far.length * storage.far.shape.width
    return len(code.words) * code.word_bits + code.length * code.path.symbol_bits + cells + arrays


def layer(inputs, neurons, bits, density):
    g, rng, top = Builder([6] * inputs), random.Random(0), 1 << bits - 1
    xs, total, weights = [g.add(ops.Input(k, 6)) for k in range(inputs)], [], 0
    for k in range(neurons):
        g.origin = f"neuron {k}"
        terms = [(x, rng.randrange(-top, top) | 1) for x in rng.sample(xs, round(density * inputs))]
        weights += len(terms)
        total.append((g.add(ops.Clamp(0, 63), g.add(ops.Shift(bits), g.dot(terms, 99))), 1))
    g.origin = "score"
    return g.finish([g.dot(total)]), weights


@pytest.mark.parametrize(
    ("bits", "density", "extra"), [(8, 1, 0.5), (5, 1, 2), (6, 0.3, 4), (6, 0.1, 8)]
)
def test_a_further_weight_takes_its_own_bits_and_little_more(bits, density, extra):
    """A sparse row adds less than an index of 8 bits. No row adds a word to the program."""
    (few, before), (many, after) = (layer(n, 12, bits, density) for n in (128, 256))
    small, large = folded(few).plan.code, folded(many).plan.code
    assert 2 * (large.length - small.length) / (after - before) <= bits + extra
    assert len(large.words) <= len(small.words) + 2 < 40


@pytest.mark.slow
def test_a_further_filter_feature_takes_at_most_200_bits():
    def bank(bands):
        lines = ["rate 12 kHz", "input x: -8 .. 8 bits 16", "output y: bit", "every 1024"]
        for k in range(bands):
            band = f"bandpass(x, {1000 + 35 * k} Hz .. {1600 + 40 * k} Hz)"
            lines.append(f"b{k} = log(mean(abs({band}) over 1024))")
        lines.append(f"if {' + '.join(f'b{k}' for k in range(bands))} > 0 then y")
        return folded(compile_rules(parse("\n".join(lines))).graph)

    # Each pair keeps the logarithm's table in the same memory.
    for bands in (8, 40):
        assert 128 < (ram_bits(bank(bands + 8)) - ram_bits(bank(bands))) / 8 <= 200


@pytest.mark.slow
@pytest.mark.parametrize(("density", "lanes"), [(1, 1), (0.4, 1), (0.08, 1), (0.3, 2), (1, 4)])
def test_dense_sparse_and_scattered_rows_are_right(density, lanes):
    graph, _ = layer(48, 5, 7, density)
    core = folded(graph, lanes=lanes)
    actions = {word.action for word in core.plan.code.words}
    assert lanes > 1 or (Action.SPARSE_ROW in actions) == (density < 1)
    check(core, graph, [random_codes(graph, 3)])


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [1, 2])
def test_small_weights_beside_a_few_large_ones_stay_short(lanes):
    g, rng = Builder([4] * 40), random.Random(0)
    xs, rows = [g.add(ops.Input(k, 4)) for k in range(40)], []
    for k in range(3):
        g.origin = f"score {k}"
        weights = [
            rng.choice([-3000, 2500]) if n % 13 == k else rng.randint(-8, 7) for n in range(40)
        ]
        rows.append(unsigned(g, g.dot(zip(xs, weights, strict=True))))
    graph = g.finish(rows)
    core = folded(graph, lanes=lanes)
    assert Action.VARIED_ROW in {word.action for word in core.plan.code.words}
    assert core.plan.code.length * 2 * lanes < 120 * 14
    check(core, graph, [random_codes(graph, 3)])


@pytest.mark.slow
@pytest.mark.parametrize("bits", [9, 16])
def test_a_queue_keeps_the_marks_of_last_samples_without_another_ram(bits):
    g = Builder([bits])
    x, tick = g.add(ops.Input(0, bits)), g.tick(4)
    total = windows.exponential_sum(g, g.add(ops.Shift(9), g.dot([(x, 12345)])), 3, tick)
    graph = g.finish([total, g.add(Last())], due=tick)
    core = QueuedCore(graph, folded(graph))
    assert core.estimate.rams == core.inner.estimate.rams + 1
    check(core, graph, [random_codes(graph, 30)], stall=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("stall", [0, 0.2])
def test_a_queue_of_many_inputs_takes_one_ram(stall):
    widths = [15, 16, 3, 12, 16, 9, 14]
    g = Builder(widths)
    inputs = [g.add(ops.Input(k, bits)) for k, bits in enumerate(widths)]
    mix, tick = g.dot((x, k + 1) for k, x in enumerate(inputs)), g.tick(4)
    slow = g.add(ops.Shift(9), g.dot([(windows.exponential_sum(g, mix, 2), 12345)]))
    graph = g.finish([slow, g.add(Last())], due=tick)
    core = QueuedCore(graph, folded(graph))
    assert core.estimate.rams == core.inner.estimate.rams + 1
    check(core, graph, [random_codes(graph, rows, rows) for rows in (5, 26)], stall=stall)


def arrays_graph(samples, signed):
    """A narrow table and narrow rings beside wide values. One ring is read between its ticks."""
    g, rng = Builder([9]), random.Random(1)
    x = g.dot([(g.add(ops.Input(0, 9)), 1)], -200 if signed else 0)
    entries = tuple(rng.randrange(-100 if signed else 0, 100) for _ in range(512))
    table = g.add(ops.Table(g.range(x).lo, entries), x)
    rings = [windows.ago(g, x, n, when) for n, when in ((samples, None), (8, None), (7, g.tick(2)))]
    wide = windows.exponential_sum(g, g.dot([(x, 1 << 24), (table, 3)]), 2)
    return g.finish([unsigned(g, value) for value in (table, *rings, wide)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("samples", "sprams", "signed"), [(300, 0, True), (300, 0, False), (9000, 4, True)]
)
def test_long_arrays_take_only_their_own_width(samples, sprams, signed):
    graph = arrays_graph(samples, signed)
    core = folded(graph, replace(Target(), sprams=sprams), 2 if signed else 1)
    assert core.plan.storage.far.shape.width <= 10 < 32 < core.plan.storage.bits
    assert core.estimate.sprams == (1 if sprams else 0)
    check(core, graph, [random_codes(graph, rows, rows) for rows in (9, 24)], stall=0.2)


def test_a_window_that_just_misses_the_single_port_ram_is_refused_for_that(tmp_path):
    rules = "input x: -8 .. 8 bits 12\noutput y: bit\nif std(x over 17000) > 1 then y"
    with pytest.raises(LnnError, match="since its windows would need 6 of the 4 SPRAMs"):
        make_folder(tmp_path, rules, board="icebreaker", style="folded")


@pytest.mark.slow
def test_a_long_window_lies_in_the_up5ks_single_port_ram(tmp_path):
    rules = "rate 1 kHz\ninput x: 0 .. 255 step 1\noutput y: bit\nif x > x ago 8192 then y"
    anywhere = Folder(make_folder(tmp_path / "any", rules, style="folded"))
    assert anywhere.require("core")["estimate"]["sprams"] == 0
    assert b"huge" not in anywhere.verilog()

    here = Folder(folder := make_folder(tmp_path / "up5k", rules, board="icebreaker"))
    core, device = here.require("core"), boards.find("icebreaker").device
    assert (core["estimate"]["rams"], core["estimate"]["sprams"]) == (2, 1)
    implement.synthesise(folder, [CORE], core["name"], device, keep=core["name"])
    checked = netlist.check(folder, here.ports, core, device)
    assert "SB_SPRAM256KA" in checked["cell_kinds"] and checked["vectors"] > 8192

    text = (folder / implement.NETLIST).read_text()
    (folder / implement.NETLIST).write_text(text.replace(".SLEEP(1'h0)", ".SLEEP(1'h1)"))
    with pytest.raises(LnnError, match="Synthesis changed what the core computes"):
        netlist.check(folder, here.ports, core, device, 8)


@pytest.mark.slow
@pytest.mark.parametrize(("timing", "lanes"), [("", 1), ("rate 10 Hz\nevery 2", 2)])
def test_a_wide_sample_goes_from_the_link_straight_to_ram(tmp_path, timing, lanes):
    """The inputs differ in width, and one is not read. With a rate, the frames are numbered."""
    tops = [(1 << 9 + k % 7) - 1 for k in range(24)]
    inputs = "".join(f"input x{k}: 0 .. {top} step 1\n" for k, top in enumerate(tops))
    terms = " ".join(f"{'+-'[k % 2]} x{k} / {top + 1}" for k, top in enumerate(tops) if k != 3)
    rules = f"{inputs}output y, z: bit\n{timing}\nif 0 {terms} > 0.5 then y\nif x23 > x9 then z"
    here = Folder(make_folder(tmp_path, rules, lanes=lanes, bus="wishbone"))
    link = LinkOptions("uart", LinkClock(12), baud=1_000_000).link(here.ports)
    top = Top(here.ports, "lnn_core", link, CorePace.of(here.require("core")))
    assert top.feeder.framing.fields and link.layout.numbered == bool(timing)
    assert len(set(top_level.check(chip_of(top, tmp_path), top, 16).results)) > 1
    for module in ("lnn_core_example.v", "lnn_core_wishbone.v"):
        lint(tmp_path, module)
