"""Off the CPU, the prior takes its distances another way."""

import torch

from lightning_gtl.inference.matern import Matern
from tests.devices import DEVICE, on_gpu


@on_gpu
def test_the_covariance_is_the_cpus_and_needs_no_cdist(monkeypatch):
    prior, points = Matern(2), torch.rand(3, 2, 5, 2, dtype=torch.float64)
    others = torch.cat([points[:, :1] + 1e-9, points[:, :1, :2]], dim=2)
    expected = prior.covariance(points, others)
    monkeypatch.delattr(torch, "cdist")
    found = prior.to(DEVICE).covariance(points.to(DEVICE), others.to(DEVICE))
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-12, atol=0)
