"""Small PyTorch modules to export. Each reads windows like `x`, of eight samples of three."""

import torch
from test_lower import Own, balanced
from torch import nn


def convolution(x):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv1d(3, 4, 3), nn.ReLU(), nn.MaxPool1d(2))
    module = Own(
        lambda m, x: m.last(m.body(x.transpose(1, 2)).view(x.size(0), -1)),
        body=body,
        last=nn.Linear(12, 3),
    )
    return balanced(module, x)


def learned_start(kind, x):
    def forward(m, x):
        first = m.first.expand(-1, -1, x.size(0), -1)
        return m.last(m.cell(x, (first[0], first[1]) if kind is nn.LSTM else first[0])[0][:, -1])

    torch.manual_seed(0)
    first, cell = nn.Parameter(2 * torch.randn(2, 1, 1, 3)), kind(3, 3, batch_first=True)
    # The gates keep the state, so that the first one still counts after the last step.
    cell.bias_ih_l0.data[3:6] = 3
    return balanced(Own(forward, first=first, cell=cell, last=nn.Linear(3, 3)), x)


class Steps(nn.Module):
    """TorchScript exports this as a `Loop`, as Keras's exporter does a recurrent layer."""

    def __init__(self):
        super().__init__()
        self.read, self.keep, self.last = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        state = torch.zeros(x.size(0), 3)
        for step in range(x.size(1)):
            state = torch.tanh(self.read(x[:, step]) + self.keep(state))
        return self.last(state)


def scripted_loop(x):
    torch.manual_seed(0)
    return torch.jit.script(balanced(Steps(), x))
