"""Conditioning with gaps, against a dense float64 solve for each node and snapshot."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.spatial.distance import cdist

from lightning_gtl.inference import gap_groups, kriging, tiles
from lightning_gtl.inference.kriging import Gaps, Kriging, Precision
from lightning_gtl.inference.variance_components import fit_components


def lattice(side):
    path = sp.eye_array(side, k=1) + sp.eye_array(side, k=-1)
    return sp.csr_array(sp.kronsum(path, path)), np.column_stack(np.divmod(np.arange(side**2), side))


def kriged(covariance, noise, values, split):
    sensors, columns = (each.clamp(max=len(noise) - 1) for each in (split.sensors, split.columns))
    blocks = torch.from_numpy(covariance)[sensors[:, :, None], columns[:, None]]
    values, noise = torch.from_numpy(values), torch.from_numpy(noise)
    made = Kriging(blocks, noise, split, Gaps.of(split.at(~values.isnan(), split.sensors)))
    return made.mean(values).numpy(), made.variance(torch.from_numpy(covariance.diagonal().copy())).numpy()


@pytest.fixture(params=["as for few sensors", "as for many"])
def _either_way(request, monkeypatch):
    if request.param == "as for many":
        monkeypatch.setattr(kriging, "_SMALLEST_SPLIT", 2)
        monkeypatch.setattr(kriging, "_FEWEST_TO_PICK", 0)
        monkeypatch.setattr(kriging, "_MOST_PICKED", 1)


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("gaps", [0.0, 0.3, 0.8, 0.9])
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


def mixed_gaps(tiles, snapshots, sensors):
    """From whole snapshots to empty ones, and a sensor that is never read."""
    draws = torch.rand(tiles, snapshots, sensors, generator=torch.Generator().manual_seed(0))
    read = draws >= torch.linspace(0, 1, snapshots)[:, None]
    read[..., 2] = False
    return read


@pytest.mark.parametrize(("entries", "sparse"), [(2**6, False), (2**19, False), (2**19, True)])
def test_each_snapshots_precision_is_that_of_its_own_readings(monkeypatch, entries, sparse):
    monkeypatch.setattr(gap_groups, "_GROUP_ENTRIES", entries)
    rng, read = np.random.default_rng(0), mixed_gaps(2, 9, 12)
    if sparse:
        read &= (torch.arange(9)[:, None] + torch.arange(12)) % 3 == 0
    assert Gaps.of(read).all_on_read == sparse
    roots, values = torch.from_numpy(rng.normal(size=(2, 12, 20))), torch.from_numpy(rng.normal(size=(2, 9, 12)))
    covariance = roots @ roots.mT
    dense = torch.linalg.pinv(covariance[:, None] * (read[..., None] & read[..., None, :]), hermitian=True)
    precision = Precision(covariance, Gaps.of(read))
    torch.testing.assert_close(precision.times(values.where(read, torch.nan)), (dense @ values[..., None])[..., 0])
    torch.testing.assert_close(precision.mean(), dense.mean(1))


@pytest.mark.usefixtures("_either_way")
def test_gradients_pass_through_snapshots_with_any_gaps():
    (links, places), read = lattice(3), mixed_gaps(1, 6, 7)
    split, gaps = tiles.tile(links, np.arange(9) < 7, 20), Gaps.of(read)
    apart = torch.from_numpy(cdist(places, places))[split.sensors[:, :, None], split.columns[:, None]]
    assert {each.on_read for each in gaps.groups} == {False, True}

    def conditioned(length, noise, values):
        return Kriging((-apart / length).exp(), noise, split, gaps).mean_and_variance(values, torch.ones_like(noise))

    inputs = np.array(2.0), np.full(9, 0.1), np.random.default_rng(0).normal(size=(6, 9))
    assert torch.autograd.gradcheck(conditioned, [torch.tensor(each, requires_grad=True) for each in inputs])


def test_no_snapshot_is_solved_on_much_more_than_the_fewer_of_its_read_and_its_lacking_sensors():
    read = mixed_gaps(1, 200, 300)
    read[:, :50] = read[:, :1]
    gaps, had = Gaps.of(read), read[0].sum(1)
    assert sorted(torch.cat([each.rows for each in gaps.groups]).tolist()) == (had < 299).nonzero()[:, 0].tolist()
    work = sum(len(each.rows) * each.places.shape[1] ** 2 for each in gaps.groups)
    assert work < 1.3 * had.minimum(299 - had).square().sum()
    assert max(each.places.numel() for each in gaps.groups) * 300 <= 2**19
