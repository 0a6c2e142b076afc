"""Conditioning with gaps, against a dense float64 solve for each node and snapshot."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.spatial.distance import cdist

from lightning_gtl.inference import tiles
from lightning_gtl.inference.kriging import Gaps, Kriging
from lightning_gtl.inference.variance_components import fit_components


def lattice(side):
    path = sp.eye_array(side, k=1) + sp.eye_array(side, k=-1)
    return sp.csr_array(sp.kronsum(path, path)), np.column_stack(np.divmod(np.arange(side**2), side))


def kriged(covariance, noise, values, split):
    sensors, columns = (each.clamp(max=len(noise) - 1) for each in (split.sensors, split.columns))
    blocks = torch.from_numpy(covariance)[sensors[:, :, None], columns[:, None]]
    values, noise = torch.from_numpy(values), torch.from_numpy(noise)
    kriging = Kriging(blocks, noise, split, Gaps.of(split.at(~values.isnan(), split.sensors)))
    return kriging.mean(values).numpy(), kriging.variance(torch.from_numpy(covariance.diagonal().copy())).numpy()


@pytest.mark.parametrize("gaps", [0.0, 0.3])
@pytest.mark.parametrize("tiled", [False, True])
def test_each_node_is_conditioned_on_the_other_readings_of_its_tile(monkeypatch, gaps, tiled):
    monkeypatch.setattr(tiles, "MOST_NODES", 10 if tiled else 1000)
    (links, places), rng = lattice(9), np.random.default_rng(0)
    covariance, noise, is_sensor = np.exp(-cdist(places, places) / 3), rng.uniform(0.05, 0.3, 81), rng.random(81) < 0.4
    values = np.where(is_sensor & (rng.random((4, 81)) >= gaps), rng.standard_normal((4, 81)), np.nan)
    if gaps:
        values[2] = np.nan
    split = tiles.tile(links, is_sensor, 20)
    assert len(split.targets) == (3 if tiled else 1)
    mean, variance = kriged(covariance, noise, values, split)
    for sensors, targets in zip(split.sensors.tolist(), split.targets.tolist(), strict=True):
        for time, node in ((time, node) for time in range(4) for node in targets if node < 81):
            used = [each for each in sensors if each not in (81, node) and not np.isnan(values[time, each])]
            gain = np.linalg.solve(covariance[np.ix_(used, used)] + np.diag(noise[used]), covariance[used, node])
            assert mean[time, node] == pytest.approx(gain @ values[time, used], abs=1e-9)
            assert variance[time, node] == pytest.approx(1 + noise[node] - gain @ covariance[used, node], abs=1e-9)


def test_tiles_lose_little_against_conditioning_on_every_sensor():
    (links, places), rng = lattice(40), np.random.default_rng(0)
    covariance, noise = np.exp(-cdist(places, places) / 6), np.full(1600, 0.05)
    truth, read = rng.standard_normal((8, 1600)) @ np.linalg.cholesky(covariance).T, rng.random(1600) < 0.2
    split = tiles.tile(links, read, 28)
    assert len(split.targets) == 50
    assert sorted(split.targets.flatten().tolist()) == list(range(1600))
    exact = truth[:, read] @ np.linalg.solve(covariance[read][:, read] + np.diag(noise[read]), covariance[read])
    found = kriged(covariance, noise, np.where(read, truth, np.nan), split)[0]
    assert np.linalg.norm((found - truth)[:, ~read]) < 1.03 * np.linalg.norm((exact - truth)[:, ~read])


def test_the_fit_recovers_the_weights_that_the_values_were_drawn_with():
    rng = np.random.default_rng(0)
    apart = cdist(*2 * [rng.random((60, 2))])
    bases = np.stack([np.exp(-((apart / 0.15) ** 2)), np.exp(-((apart / 0.8) ** 2))])
    values = rng.multivariate_normal(np.zeros(60), 2 * bases[0] + 5 * bases[1] + 0.5 * np.eye(60), 250)
    found = fit_components(torch.from_numpy(bases)[None], torch.from_numpy(values)[None], torch.ones(3) / 3, 250)
    np.testing.assert_allclose(found, [2, 5, 0.5], rtol=0.15)
