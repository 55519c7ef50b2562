"""`lower` on PyTorch modules, always against the module itself on unseen, unrounded readings."""

from itertools import product

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import Folder
from lnn_hw.flow.lower import lower
from lnn_hw.flow.predict import predict
from lnn_hw.importers.integer import quantise
from lnn_hw.model.units.basic import Between, LNeuron
from lnn_hw.model.units.recurrent import GatedCell
from lnn_hw.nn import Concepts, Dense, Hybrid, LNeurons, clamp_logic
from lnn_hw.nn.dense import chain
from lnn_hw.rules.parser import parse

SENSORS = "input a, b, c: -5 .. 5 step 0.001\n"
LABELS = "output y: p | q | r\n"
ALARM = "input x: 0 .. 10 step 0.01\noutput alarm: bit\n"
X = np.random.default_rng(0).uniform(-5, 5, (4800, 3))


class Own(nn.Module):
    """A module from a function of itself and its input, and from its layers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def line(weights, biases):
    layer = nn.Linear(1, len(weights))
    layer.weight.data = torch.tensor(weights)[:, None].float()
    layer.bias.data = torch.tensor(biases).float()
    return layer


@torch.no_grad()
def balanced(module, x):
    """The module with random statistics, and with a last bias that lets every label win."""
    for part in module.modules():
        if isinstance(part, nn.BatchNorm1d):
            part.running_mean.normal_(), part.running_var.uniform_(0.5, 2), part.weight.normal_()
    last = [part for part in module.eval().modules() if isinstance(part, nn.Linear)][-1]
    seen = []
    with last.register_forward_hook(lambda _, __, y: seen.append(y)):
        module(torch.tensor(x).float())
    last.bias -= seen[0].mean(0)
    return module


def labels_of(module, x):
    labels = np.array(list("pqr"))[module.eval()(torch.tensor(x).float()).argmax(1)]
    assert len(set(labels)) > 1
    return labels


def residual(m, x):
    x = m.a((x - m.mean) / torch.tensor([1.0, 2, 3]))
    y = F.leaky_relu(m.norm(m.b(x)), 0.2, inplace=True)
    y += x
    y = F.dropout(torch.flatten(y.view(len(x), 2, -1).tanh(), 1), 0.5, m.training)
    return F.softmax(m.c(torch.cat([y, x[:, :2].abs()], 1)), -1)


def layers(*parts):
    return lambda: nn.Sequential(*(kind(*args) for kind, *args in parts))


L = nn.Linear
FLAT = {
    "relu": layers((L, 3, 8), (nn.ReLU,), (nn.Dropout,), (L, 8, 3), (nn.LogSoftmax, 1)),
    "curves": layers((L, 3, 6), (nn.GELU,), (L, 6, 5), (nn.Sigmoid,), (L, 5, 3), (nn.Sigmoid,)),
    "rare": layers((L, 3, 4), (nn.SiLU,), (nn.PReLU, 4), (L, 4, 4), (nn.ELU, 0.5), (L, 4, 3)),
    "rarer": layers((L, 3, 4), (nn.SELU,), (L, 4, 4), (nn.Hardswish,), (L, 4, 3)),
    "residual": lambda: Own(
        residual, mean=torch.ones(3), a=L(3, 6), b=L(6, 6), norm=nn.BatchNorm1d(6), c=L(8, 3)
    ),
    "inputs as a sequence": lambda: Own(
        lambda m, x: m.b(m.a(x[..., None])[0][:, -1]), a=nn.GRU(1, 4, batch_first=True), b=L(4, 3)
    ),
    "products": lambda: Own(lambda m, x: m.b(m.a(x) * x.sigmoid() + x**2), a=L(3, 3), b=L(3, 3)),
    "dense": lambda: nn.Sequential(Dense((4, 3), chain([0, 0, 1], (4, 3), 3)), L(3, 3)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FLAT)
def test_a_module_of_single_rows_gives_its_own_labels(name, tmp_path):
    torch.manual_seed(1)
    module = balanced(FLAT[name](), X).train()
    section = lower(module, SENSORS + LABELS, X[:800], out=tmp_path)
    assert module.training
    assert (predict(tmp_path, X[800:])["y"] == labels_of(module, X[800:])).mean() >= 0.995
    assert max(section["float_difference"], section["range_difference"]) <= 0.005


def conv(*args, **options):
    return nn.Conv1d(*args, **options)


def last_state(m, x):
    return m.out(m.cell(x)[0][:, -1])


def after_conv(m, x):
    _, (hidden, memory) = m.cell(F.avg_pool1d(m.conv(x).relu(), 2).transpose(1, 2))
    return m.out(hidden[-1] + memory[-1])


# Each has the shape of its window, and how often it decides.
WINDOWED = {
    "pooled": (
        lambda: nn.Sequential(
            *(conv(3, 4, 3), nn.BatchNorm1d(4), nn.ReLU(), nn.MaxPool1d(2), conv(4, 4, 3)),
            *(nn.LeakyReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), L(4, 3)),
        ),
        (3, 17),
        8,
    ),
    "padded": (
        lambda: nn.Sequential(
            *(conv(3, 6, 3, padding="same", groups=3), nn.ReLU(), nn.BatchNorm1d(6)),
            *(nn.MaxPool1d(3, 2, 1, ceil_mode=True), conv(6, 2, 2, stride=2, dilation=2)),
            *(nn.AvgPool1d(2, 1, 1), nn.Flatten(), L(6, 3)),
        ),
        (3, 8),
        3,
    ),
    "greatest": (
        lambda: Own(lambda m, x: m.b(m.a(x).tanh().max(2)[0]), a=conv(3, 4, 3, 2, 1), b=L(4, 3)),
        (3, 16),
        4,
    ),
    "gru": (
        lambda: Own(last_state, cell=nn.GRU(3, 4, 2, batch_first=True), out=L(4, 3)),
        (6, 3),
        8,
    ),
    "lstm in turns": (
        lambda: Own(
            after_conv, conv=conv(3, 2, 2), cell=nn.LSTM(2, 3, batch_first=True), out=L(3, 3)
        ),
        (3, 14),
        4,
    ),
    "both ways": (
        lambda: Own(
            last_state, cell=nn.RNN(3, 2, batch_first=True, bidirectional=True), out=L(4, 3)
        ),
        (4, 3),
        4,
    ),
}


def windows(x, shape, every):
    """The rows that end a full window and are due, and those windows."""
    length = np.prod(shape) // 3
    ends = np.arange(every - 1, len(x), every)
    ends = ends[ends >= length - 1]
    found = np.stack([x[end + 1 - length : end + 1] for end in ends])
    return ends, found if found.shape[1:] == shape else found.swapaxes(1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", WINDOWED)
def test_a_module_of_windows_gives_its_own_labels(name, tmp_path):
    torch.manual_seed(2)
    make, shape, every = WINDOWED[name]
    unseen = np.random.default_rng(1).uniform(-5, 5, (3000 * every, 3))
    ends, x = windows(unseen, shape, every)
    module = balanced(make(), x)
    lower(module, f"{SENSORS}{LABELS}every {every}\n", X, shape=shape, out=tmp_path)
    assert (predict(tmp_path, unseen)["y"][ends] == labels_of(module, x)).mean() >= 0.995
    units = Folder(tmp_path).model.units
    loops = sum(unit.looped for unit in units if isinstance(unit, GatedCell))
    assert loops == {"gru": 2, "lstm in turns": 3, "both ways": 1}.get(name, 0)
    if name == "pooled":
        # A filter is computed once for all positions.
        assert sum(len(getattr(unit, "weights", ())) for unit in units) < 150


def test_a_loop_reads_whole_recordings_of_any_length(tmp_path):
    torch.manual_seed(0)
    rules, sizes = f'{SENSORS}{LABELS}recording from "run"\nevery recording\n', [5, 9, 16] * 160
    clips = np.split(X, np.cumsum(sizes)[:-1])
    table = dict(zip("abc", X.T, strict=True)) | {"run": np.arange(len(sizes)).repeat(sizes)}
    module = Own(last_state, cell=nn.LSTM(3, 3, batch_first=True), out=L(3, 3))
    balanced(module, np.array(clips[::3]))
    assert lower(module, rules, table, out=tmp_path)["reads"].startswith("whole recordings of a, b")
    got = predict(tmp_path, table)["y"][np.cumsum(sizes) - 1].to_numpy()
    for k in range(3):
        assert (got[k::3] == labels_of(module, np.array(clips[k::3]))).mean() > 0.99
    with pytest.raises(LnnError, match="The recordings differ in length"):
        lower(WINDOWED["greatest"][0](), rules, table, out=tmp_path)


def test_a_label_that_is_not_allowed_gives_way_to_the_next_best(tmp_path):
    rules = f"{SENSORS}{LABELS}decide when b > 0\nalways if a > 0 then y is q | r\n"
    lower(nn.Sequential(nn.LeakyReLU(0.5)), rules, X, out=tmp_path)
    scores, got = X - 99 * np.outer(X[:, 0] > 0, [1, 0, 0]), predict(tmp_path, X, why=True)
    assert (got["y"] == np.array(list("pqr"))[scores.argmax(1)])[X[:, 1] > 0.001].mean() > 0.995
    free, limited = sorted({why.partition(": ")[0] for why in got["why"].dropna()})
    assert free == "the network decides" and limited.startswith(f"{free}; always if a > 0 then")


def test_the_window_comes_from_every_and_is_never_guessed(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(conv(3, 3, 3, padding=1), nn.AdaptiveMaxPool1d(1), nn.Flatten())
    section = lower(module, f"{SENSORS}{LABELS}every 5\n", X, bits=6, out=tmp_path)
    assert section["reads"] == "the last 5 samples of a, b, c, reading by reading"
    with pytest.raises(LnnError, match=r"Layer '0' \(Conv1d\) would get one sample at a time"):
        lower(module, SENSORS + LABELS, X, out=tmp_path)
    with pytest.raises(LnnError, match=r"reading by reading, or .* sample by sample. Say which"):
        lower(nn.Sequential(nn.Flatten(), L(15, 3)), f"{SENSORS}{LABELS}every 5\n", X, out=tmp_path)


def test_a_sigmoid_for_a_bit_and_a_number_decides_at_one_half(tmp_path):
    module, x = nn.Sequential(line([2, 0.5], [-10, -2.5]), nn.Sigmoid()), np.c_[[1.0, 4, 6, 9]]
    lower(module, ALARM + "output level: 0 .. 1\n", np.c_[0:10:0.1], out=tmp_path)
    got = predict(tmp_path, x)
    assert got["alarm"].tolist() == [0, 0, 1, 1]
    assert got["level"].tolist() == pytest.approx(1 / (1 + np.exp(2.5 - x[:, 0] / 2)), abs=0.005)


def test_a_relu_holds_far_beyond_the_typical_rows_and_the_check_would_tell(tmp_path, monkeypatch):
    module, typical = nn.Sequential(line([1], [0]), nn.ReLU(), line([1], [-5])), np.c_[1:3:0.01]
    lower(module, ALARM, typical, out=tmp_path)
    assert predict(tmp_path, np.c_[[1, 4, 6, 9]])["alarm"].tolist() == [0, 0, 1, 1]
    monkeypatch.setattr(quantise, "HEADROOM", 0.15)
    with pytest.raises(LnnError, match=r"in 100.00% of decisions.* in the declared ranges"):
        lower(module, ALARM, typical, out=tmp_path)


def test_steps_that_are_too_coarse_for_the_readings_are_refused_with_the_share(tmp_path):
    rules = ALARM.replace("0.01", "1")
    with pytest.raises(LnnError, match=r"declared steps .* 6\.25% of decisions .*3 of 48"):
        lower(line([1], [-5.2]), rules, np.c_[0.05:10:0.1], out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_number_is_within_its_tolerance_and_obeys_its_bounds(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(L(3, 4), nn.Softplus(), L(4, 1)).double()
    lower(module, SENSORS + "output y: -3 .. 3\nalways y <= 0\n", X[:99], out=tmp_path)
    wanted = module(torch.tensor(X)).detach().numpy()[:, 0].clip(-3, 0)
    assert 0.05 < (wanted == 0).mean() < 0.95
    got = predict(tmp_path, X, why=True)
    assert np.sqrt(np.mean((got["y"] - wanted) ** 2)) < 0.03
    assert {why.partition(": ")[0] for why in got["why"]} == {
        "the network decides",
        "always y <= 0",
    }
    assert got["why"][got["y"] < -0.1].str.match("the network decides: [abc] is ").all()


def test_dropout_that_was_left_on_is_passed_over(tmp_path):
    lower(Own(lambda m, x: F.dropout(x - 5.005)), ALARM, np.c_[0:10], out=tmp_path)
    assert predict(tmp_path, np.c_[[1, 4, 6, 9]])["alarm"].tolist() == [0, 0, 1, 1]


def not_a_number():
    module = nn.Sequential(L(3, 3), nn.ReLU(), L(3, 3))
    module[2].weight.data[0, 0] = torch.nan
    return module


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Sequential(L(3, 3), nn.LayerNorm(3)), r"Layer '1' \(LayerNorm\) uses layer_norm"),
        (Own(lambda m, x: m.inner(x), inner=Own(lambda m, x: x.sin())), "'inner' .Own. uses sin"),
        (nn.Sequential(nn.Softmax(1), L(3, 3)), r"Layer '0' \(Softmax\) is a softmax"),
        (Own(lambda m, x: x if x.sum().item() > -99 else -x), "depends on its data"),
        (Own(lambda m, x: torch.tensor(x.numpy().copy())), "does not come from its input"),
        (Own(lambda m, x: x + torch.tensor(x.numpy() ** 3)), "Even at 20 bits"),
        (Own(lambda m, x: x / (x + 9)), "divides by a value"),
        (not_a_number(), r"Layer '2' \(Linear\) has a weight that is infinite or not a number"),
        (Own(lambda m, x: (x.abs() * -3e38).relu()), "overflows within the declared ranges"),
        (L(3, 5), "gives 5 values"),
        (L(3, 2), "gives 2 values"),
        (L(4, 3), "cannot read 3 inputs"),
        ({"weight": 1}, "A dict is no model"),
    ],
)
def test_what_cannot_lower_is_named_and_nothing_is_written(module, message, tmp_path):
    with pytest.raises(LnnError, match=message):
        lower(module, SENSORS + LABELS, X[:5], out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_plain_l_neurons_lower_to_exact_gates(tmp_path):
    gates = LNeurons(3, 1)
    gates.rule(0, "and", [(0, False), (2, True)])
    rules, x = "input a, b, c: bit\noutput y: bit\n", np.array(list(product((0, 1), repeat=3)))
    lower(gates, rules, x, out=tmp_path)
    assert predict(tmp_path, x)["y"].tolist() == (x[:, 0] & ~x[:, 2]).tolist()


def test_concepts_and_fractional_l_neurons_decide_at_one_half(tmp_path):
    gates = LNeurons(3, 1)
    gates.rule(0, "or", [(0, False), (1, True), (2, False)])
    gates.n.data[0, 2] = 0.1
    module = nn.Sequential(Concepts([1, -3, 3], [2, 1, -1], columns=[0, 1, 1]), gates)
    lower(module, f"{SENSORS}output y: bit\n", X[:800], out=tmp_path)
    wanted = module(torch.tensor(X[800:])).detach().numpy()[:, 0] > 0.5
    assert 0.05 < wanted.mean() < 0.95
    assert (predict(tmp_path, X[800:])["y"] == wanted).mean() >= 0.995


def test_a_hybrid_with_fractional_l_neurons_lowers(tmp_path):
    torch.manual_seed(0)
    rules = """
    input a, b: 0 .. 10 step 0.01
    input door: bit
    input grade: L | M | H
    output alarm: bit
    high = a > 5 +- 3 bits 12
    low = b < 4 +- 2 bits 12
    fixed open = door and a > 2 +- 1 bits 12
    deep = ((high and low) or open) xor (grade is H)
    if at least 2 of (high, not low, open) or (deep and high and high) then alarm
    always if a > 9.5 then alarm
    """
    theory = parse(rules)
    rows = Rows(np.random.default_rng(0).integers([1001, 1001, 2, 3], size=(1000, 4)), {})
    hybrid = Hybrid.of(theory, rows, spare=1)
    for parameter in hybrid.parameters():
        parameter.data += 0.15 * torch.randn_like(parameter) * (parameter != 0.5)
    clamp_logic(hybrid)
    hybrid.dense.bias.data[0, -1] -= hybrid(hybrid.read(rows)).diff().mean().item()
    table = dict(zip(("a", "b", "door"), (rows.codes / [100, 100, 1, 1]).T, strict=False))
    table["grade"] = np.array(list("LMH"))[rows.codes[:, 3]]
    lower(hybrid, rules, table, out=tmp_path)
    units = Folder(tmp_path).model.units
    assert any(isinstance(u, LNeuron) and u.alpha not in (0, 1) for u in units)
    assert any(isinstance(u, Between) for u in units)
    expected = hybrid(hybrid.read(rows)).argmax(1).numpy() | (rows.codes[:, 0] > 950)
    assert 0.1 < expected.mean() < 0.9
    assert (predict(tmp_path, table)["alarm"] == expected).mean() >= 0.995
