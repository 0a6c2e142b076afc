"""A peer of the IGNNK kind (Wu, Zhuang, Labbe and Sun, 2021): diffusion convolutions that restore masked nodes."""

import time

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

WINDOW, HIDDEN, HOPS, BATCH, LEARNING_RATE = 24, 100, 2, 8, 2e-3
READ_SHARES = 0.15, 0.6


class Ignnk(nn.Module):
    """A node's features are a window of its values and of its mask.

    Unlike in the paper, each node is standardised by its own past, so that it knows what our history tells.
    """

    def __init__(self, operator: sp.csr_array, past: np.ndarray) -> None:
        super().__init__()
        links = torch.from_numpy(abs(operator).toarray()).float().fill_diagonal_(0)
        self.walks = [(each / each.sum(1, keepdim=True).clamp(min=1e-9)).to_sparse() for each in (links, links.T)]
        centre, scale = np.nanmean(past), np.nanstd(past)
        self.centre = np.nan_to_num(np.nanmean(past, 0), nan=centre)
        self.scale = np.nan_to_num(np.nanstd(past, 0), nan=scale) + 0.01 * scale
        sizes = (2 * WINDOW, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, WINDOW)
        self.layers = nn.ModuleList(nn.Linear((1 + 2 * HOPS) * inputs, outputs) for inputs, outputs in sizes)

    def forward(self, windows: Tensor) -> Tensor:
        """[nodes, windows, WINDOW], standardised and with NaN where unread."""
        hidden = self._diffused(0, torch.cat([windows.nan_to_num(), (~windows.isnan()).float()], dim=2)).relu()
        return self._diffused(2, hidden + self._diffused(1, hidden).relu())

    def train_for(self, past: np.ndarray, seconds: float) -> None:
        """Of CPU time, over which the rate falls to 0."""
        values, weights = (
            self._standardised(past),
            torch.tensor(self.scale / np.mean(self.scale)).float().view(-1, 1, 1),
        )
        optimizer, start = torch.optim.AdamW(self.parameters()), time.process_time()
        while (done := (time.process_time() - start) / seconds) < 1:
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - done)
            truth = values[:, torch.randint(len(past) - WINDOW + 1, (BATCH, 1)) + torch.arange(WINDOW)]
            read = torch.rand(len(values), BATCH, 1) < torch.empty(BATCH, 1).uniform_(*READ_SHARES)
            errors = weights * (self(truth.where(read, torch.nan)) - truth.nan_to_num())
            optimizer.zero_grad()
            (errors * (~read & ~truth.isnan())).square().mean().backward()
            optimizer.step()

    @torch.no_grad()
    def fill(self, readings: np.ndarray) -> np.ndarray:
        """The mean over windows that overlap by half."""
        if (last := len(readings) - WINDOW) < 0:
            return self.fill(np.pad(readings, ((0, -last), (0, 0)), constant_values=np.nan))[:last]
        times = torch.tensor(sorted({*range(0, last, WINDOW // 2), last}))[:, None] + torch.arange(WINDOW)
        found = self(self._standardised(readings)[:, times]).flatten(1).T
        totals = torch.zeros(readings.shape).index_add(0, times.flatten(), found)
        return self.centre + self.scale * (totals / times.flatten().bincount()[:, None]).numpy()

    def _standardised(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy((values - self.centre) / self.scale).float().T.contiguous()

    def _diffused(self, layer: int, x: Tensor) -> Tensor:
        terms = [x]
        for walk in self.walks:
            term = x
            for _ in range(HOPS):
                terms.append(term := (walk @ term.flatten(1)).view_as(x))
        return self.layers[layer](torch.cat(terms, dim=2))
