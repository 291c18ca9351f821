"""The networks that label each step. They take and give recordings x steps x channels."""

from torch import Tensor, nn


class DilatedStage(nn.Module):
    """One stage of MS-TCN (Abu Farha and Gall, CVPR 2019). It takes its channels before time."""

    def __init__(self, inputs: int, outputs: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.first, self.last = nn.Conv1d(inputs, width, 1), nn.Conv1d(width, outputs, 1)
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(width, width, 3, padding=2**layer, dilation=2**layer),
                nn.ReLU(),
                nn.Conv1d(width, width, 1),
                nn.Dropout(dropout),
            )
            for layer in range(layers)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        for layer in self.layers:
            x = x + layer(x)
        return self.last(x)


class Recurrent(nn.Module):
    """A bidirectional LSTM, with a linear path beside it that soon picks up brief events."""

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.lstm = nn.LSTM(width, width, batch_first=True, bidirectional=True)
        self.last, self.beside = nn.Linear(2 * width, outputs), nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        return self.last(self.lstm(x)[0]) + self.beside(x)
