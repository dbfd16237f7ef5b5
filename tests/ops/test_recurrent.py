import pytest
import torch
from torch import nn

from harness import lowered, matches_eager, randn


class Each(nn.ModuleList):
    def forward(self, x):
        return [layer(x) for layer in self]


@pytest.fixture(autouse=True)
def seeded_weights():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_layers(dtype):
    layers = Each(
        [
            nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
            nn.GRU(3, 4, 2, bidirectional=True, dropout=0.5),
            nn.RNN(3, 2, bias=False, batch_first=True),
            nn.RNN(3, 2, 2, nonlinearity="relu"),
        ]
    )
    matches_eager(layers.eval().to(dtype), randn(5, 2, 3, dtype=dtype))


def test_cells_and_unbatched_inputs():
    cells = [nn.LSTMCell(3, 4), nn.GRUCell(3, 4, bias=False), nn.RNNCell(3, 4)]
    layers = Each([*cells, nn.RNNCell(3, 4, nonlinearity="relu"), nn.LSTM(3, 4, bias=False)])
    matches_eager(layers.double(), randn(2, 3, dtype=torch.float64))


def test_initial_state():
    state = randn(4, 2, 4, seed=1), randn(4, 2, 4, seed=2)
    matches_eager(nn.LSTM(3, 4, 2, bidirectional=True), randn(3, 2, 3), state)


def test_onednn_layer():
    def layer(x, state, *weights):
        rest = [], 2, 4, 1, True, False, False, False
        return [
            torch.mkldnn_rnn_layer(x, *weights, state, -state, reverse, *rest)[:3]
            for reverse in (False, True)
        ]

    weights = [w.detach() for w in nn.LSTM(3, 4).parameters()]
    matches_eager(layer, randn(5, 2, 3), randn(2, 4), *weights)


def test_dropout_acts_only_between_layers():
    # With everything dropped, the second layer sees zeros, and nothing is random.
    matches_eager(nn.GRU(3, 4, 2, dropout=1.0), randn(3, 2, 3))


def test_time_is_a_loop():
    text = lowered(nn.LSTM(3, 4), randn(20, 2, 3)).stablehlo()
    assert text.count("stablehlo.while") == 1
    before, inside = text.split("stablehlo.while")
    assert (before.count("dot_general"), inside.count("dot_general")) == (1, 1)
