"""The recurrent learner and the model of label sequences, on synthetic streams."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from graphs import expected, output_widths, simulate

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.explanation.why import Reasons
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.reference import reference_results
from lnn_hw.hdl.core import Target
from lnn_hw.hdl.styles import make_core
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.learners.recurrent.frames import frame_features
from lnn_hw.learn.learners.recurrent.learner import recurrent
from lnn_hw.learn.options import Options
from lnn_hw.learn.preparation import prepared_tasks
from lnn_hw.learn.results import due_results
from lnn_hw.learn.split import FOLDS
from lnn_hw.learn.training import learn
from lnn_hw.learn.wrappers.label_sequences import label_sequences
from lnn_hw.model import file
from lnn_hw.model.network import trace
from lnn_hw.model.units.basic import Sum
from lnn_hw.model.units.recurrent import Part
from lnn_hw.model.units.transitions import Transitions
from lnn_hw.nn import Recurrent
from lnn_hw.rules.fields import BIT_LABELS, Field
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

CLIPS = "input x, y: 0 .. 255 step 1\noutput turn: left | right\nrate 50 Hz\nevery recording\n"
STREAM = "input x: 0 .. 63 step 1\noutput gear: low | middle | high\nevery 2\n"
QUICK = Options("recurrent", hidden=(6,), features=False)


def graph_of(widths, units, outputs):
    """Its inputs are called a, b, c and so on."""
    fields = [
        Field(x, x, "number", (), Fraction(0), Fraction(2**bits - 1), Fraction(1), "step")
        if bits > 1
        else Field(x, x, "bit", BIT_LABELS)
        for x, bits in zip("abcdef", widths, strict=False)
    ]
    g = trace(fields, units)
    g.close(None)
    return g.finish(g.names[name] for name in outputs)


def scrambled(hidden, trust=None):
    torch.manual_seed(hidden)
    network = Recurrent(2, hidden, 2, members=2, trust=trust)
    for layer in network.parameters():
        layer.data.uniform_(-1.1, 1.1)
    return network


def restarting(head):
    """A head whose cell has a restart of its own, as in models that were saved with one."""
    return replace(head, units=(replace(head.units[0], restart="c"), *head.units[1:]))


def circles(count, seed):
    """Clips that differ only in the order of their readings, and their labels."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    clips = []
    for label in labels:
        angle = np.linspace(0, 2 * np.pi, rng.integers(28, 33))[:: 1 - 2 * label]
        path = rng.uniform(40, 60) * np.c_[np.sin(angle), 1 - np.cos(angle)] + 100
        clips.append((path + rng.normal(0, 0.5, path.shape)).round().astype(np.int64))
    return clips, labels


def recordings(clips, labels):
    lengths = [len(clip) for clip in clips]
    first = np.concatenate([np.arange(n) == 0 for n in lengths])
    return Rows(np.vstack(clips), {"turn": np.repeat(labels, lengths)}, first)


def gears(seed, dwell):
    rng = np.random.default_rng(seed)
    labels = np.arange(1440) // dwell % 3
    readings = (20 + 12 * labels + rng.normal(0, 4.5, len(labels))).round().astype(np.int64)
    return Rows(readings.clip(0, 63)[:, None], {"gear": labels}, np.arange(len(labels)) % 180 == 0)


def reasons(trained, rows):
    model = replace(trained.model, learned=to_text(trained.theory))
    due, codes = decisions(model.graph, rows.codes, rows.first)
    results = np.zeros((len(rows), 1), np.int64)
    results[due] = codes
    return set(Reasons(model)(rows, results)[0])


@pytest.fixture(scope="module")
def turns():
    trained = learn(parse(CLIPS), recordings(*circles(24, 0)), QUICK)
    return trained, file.loads(file.dumps(trained.model))


@pytest.mark.parametrize("trust", [None, torch.tensor([0.4, 1.7])])
@pytest.mark.parametrize("hidden", [1, 5])
def test_the_module_gives_the_scores_of_its_integer_units(hidden, trust):
    network, lengths = scrambled(hidden + 2, trust).pruned(hidden), torch.tensor([9, 1, 4, 7] * 5)
    frames, beliefs = torch.randint(128, (9, 20, 2)), torch.randint(64, (20, 2))
    scores = network(frames.float(), lengths, beliefs.float())[1] * 512
    head = network.head("ab", beliefs="cd", member=1)
    graph = graph_of([7] * 4, head.units, head.scores)
    for k, length in enumerate(lengths):
        codes = torch.cat([frames[:length, k], beliefs[k].expand(length, -1)], 1).numpy()
        assert reference_results(graph, np, codes)[-1].tolist() == scores[k].tolist()


def test_pruning_drops_the_states_that_nothing_reads():
    network, frames = scrambled(4), torch.randint(-99, 99, (6, 8, 2)).float()
    for layer in network.parameters():
        layer.data[0, :2] = layer.data[1, 1:3] = 0
    lengths = torch.full((8,), 6)
    assert torch.equal(network.pruned(2)(frames, lengths), network(frames, lengths))


def test_a_restart_takes_effect_at_the_next_frame():
    head = restarting(scrambled(3).head("ab", period=3))
    graph = graph_of([7, 7, 1], head.units, head.scores)
    codes = np.c_[np.random.default_rng(0).integers(128, size=(24, 2)), np.zeros(24, int)]
    unbroken, fresh = reference_results(graph, np, codes), reference_results(graph, np, codes[12:])
    assert (unbroken[14:] != fresh[2:]).any()
    for sample in (11, 12, 13):
        results = reference_results(graph, np, codes + np.outer(np.arange(24) == sample, [0, 0, 1]))
        assert (results[:14] == unbroken[:14]).all() and (results[14:] == fresh[2:]).all()


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [None, 1])
def test_both_styles_compute_a_cell_and_transitions(lanes):
    head = restarting(scrambled(2).head("ab", period=2))
    after = Transitions("t", head.scores, ((0, 900), (300, 0)))
    parts = [Part(f"t{k}", "t", k) for k in range(2)]
    parts += [Sum(f"port{k}", {f"t{k}": 1}, 1 << 13) for k in range(2)]
    graph = graph_of([6, 6, 1], [*head.units, after, *parts], ["port0", "port1"])
    rng = np.random.default_rng(0)
    codes = np.c_[rng.integers(64, size=(24, 2)), rng.random(24) < 0.2]
    (results,), *_ = simulate(make_core(graph, output_widths(graph), lanes=lanes), [codes], 0.0)
    np.testing.assert_array_equal(results, expected(graph, codes))
    assert len(np.unique(results)) > 8


@pytest.mark.slow
def test_a_clip_has_one_result_on_its_last_sample(turns):
    clips, labels = circles(20, 1)
    due, results = due_results(turns[1], rows := recordings(clips, labels))
    assert (due == np.flatnonzero(rows.last())).all() and (results["turn"] == labels).all()
    assert reasons(turns[0], rows) == {"the network decides"}


@pytest.mark.slow
def test_the_trigger_finds_clips_in_a_stream_and_ignores_a_knock(turns):
    (clips, labels), rng = circles(20, 2), np.random.default_rng(0)
    parts = [np.pad(clip, ((rng.integers(40, 90), 30), (0, 0)), "edge") for clip in clips]
    parts[5][10] += 60
    due, results = due_results(turns[1], Rows(np.vstack(parts), {}))
    assert results["turn"].tolist() == labels.tolist()
    ahead = np.cumsum([len(part) for part in parts]) - due
    assert ((ahead > 1) & (ahead <= 30)).all()
    assert "decide when clip_ends or" in to_text(turns[0].theory)
    # A recording in which nothing happens is still owed its result.
    assert decisions(turns[1].graph, np.full((99, 2), 100))[0].tolist() == [98]


@pytest.mark.slow
@pytest.mark.parametrize("said, kind", [("left", "recurrent with rules"), ("right", "recurrent")])
def test_rules_are_fused_unless_they_are_wrong_and_interlocks_hold(said, kind):
    other = {"left": "right", "right": "left"}[said]
    theory = parse(
        f"{CLIPS}if sum((x - 100) * change(y over 1) over recording) > 0 +- 900 then turn is {said}"
        f"\notherwise turn is {other}\nalways if x > 250 then turn is right"
    )
    trained = learn(theory, recordings(*circles(8, 0)), replace(QUICK, hidden=(4,)))
    clips, labels = circles(10, 3)
    clips[0][3, 0], labels[0] = 255, 1
    assert trained.choices["turn"].chosen.kind == kind
    assert (due_results(trained.model, recordings(clips, labels))[1]["turn"] == labels).all()


@pytest.mark.slow
def test_an_input_that_oscillates_gets_as_many_bands_as_fit():
    theory, time = parse(CLIPS.replace("50 Hz", "8 kHz")), np.arange(4096)
    codes = np.c_[time // 16, 100 + 50 * np.sin(time)].astype(np.int64)
    many = list(frame_features(theory, Rows(codes, {}), 128, 14))
    assert many[0] == "x_frame" and [name[:8] for name in many[1:]] == ["y_level_"] * 14
    rows = recordings([codes[:2048], codes[2048:]], [0, 1])
    options = replace(QUICK, chip=Target(mhz=4), cells=700)
    (task,) = prepared_tasks(theory, rows, options, Budget.of(options, 8000), 0, None)[1]
    (cell,) = recurrent(task, [])
    assert 2 < len(cell.front.quantities) < len(many)


def test_a_recurrent_network_is_refused_without_clips():
    with pytest.raises(LnnError, match="says 'every recording'"):
        learn(parse(STREAM), gears(0, 60), QUICK)


def test_transitions_follow_viterbi_where_all_changes_cost_the_same():
    costs, scores = (
        9 * (1 - np.eye(3, dtype=int)),
        np.random.default_rng(0).integers(16, size=(99, 3)),
    )
    units = [Transitions("t", tuple("abc"), tuple(map(tuple, costs.tolist())))]
    units += [Part(f"t{k}", "t", k) for k in range(3)]
    totals, best = (
        reference_results(graph_of([4] * 3, units, ["t0", "t1", "t2"]), np, scores),
        np.zeros(3),
    )
    for row_scores, total in zip(scores, totals, strict=True):
        best = row_scores + (best - costs).max(1)
        assert np.ptp(best - total) == 0


@pytest.mark.slow
def test_label_sequences_are_kept_only_where_labels_last(few_learners):
    options, test = Options(features=False), gears(1, 60)
    trained = learn(parse(STREAM), gears(0, 60), options)
    due, results = due_results(file.loads(file.dumps(trained.model)), test)
    alone = np.digitize(test.codes[due, 0], [26, 38])
    assert trained.choices["gear"].chosen.kind.endswith("with label sequences")
    assert np.count_nonzero(np.diff(results["gear"])) < np.count_nonzero(np.diff(alone)) / 3
    assert (results["gear"] == test.targets["gear"][due]).mean() > 0.93
    assert any("the sequence of labels, overruling" in text for text in reasons(trained, test))
    assert "sequences" not in learn(parse(STREAM), gears(0, 2), options).choices["gear"].chosen.kind


@pytest.mark.slow
def test_no_label_sequence_takes_the_ties_that_the_saved_rules_lean_on():
    options = Options(features=False)
    upper = "if x > 29 and x < 35 then gear is middle\nif x > 41 then gear is high\n"
    theory = parse(STREAM + upper)
    (task,) = prepared_tasks(theory, gears(0, 36), options, Budget.of(options, None), 0, None)[1]
    spelled_out = parse(STREAM + upper + "if x < 23 then gear is low\n")
    folds = [spelled_out] * FOLDS
    assert label_sequences(task, [task.rules("rules", [*folds, spelled_out], as_written=True)])
    assert not label_sequences(task, [task.rules("rules", [*folds, theory], as_written=True)])


def test_the_labels_of_a_group_share_their_changes():
    labels, options = np.tile(np.repeat([0, 1, 2, 1], 40), 12), Options(features=False)
    noise = np.random.default_rng(0).normal(0, 4.5, len(labels))
    rows = Rows((20 + 12 * labels + noise).round().astype(np.int64)[:, None], {"gear": labels})
    rules = "if x < 23 then gear is low\nif x > 29 and x < 35 then gear is middle\n"
    rules += "if x > 41 then gear is high\n"

    def relative_cost(groups):
        """Of high after low, which never happens, against middle after low."""
        theory = parse(STREAM + groups + rules)
        (task,) = prepared_tasks(theory, rows, options, Budget.of(options, None), 0, None)[1]
        written = task.rules("rules", task.theories, as_written=True)
        (fused,) = label_sequences(task, [written])
        (costs,) = (unit.costs for unit in fused.head.units if isinstance(unit, Transitions))
        return costs[2][0] / costs[1][0]

    assert relative_cost("group fast = middle | high\n") < relative_cost("")
