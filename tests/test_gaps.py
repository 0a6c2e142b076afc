"""States and targets with gaps."""

import json

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import lightning_gtl as gtl
from lightning_gtl.certificate.evidence import baseline_errors, batch_evidence
from lightning_gtl.certificate.risk import calibrate
from lightning_gtl.data.gaps import filled
from lightning_gtl.data.sampling import Batches
from lightning_gtl.domains.field.domain import FieldDomain
from lightning_gtl.nn.losses import loss_terms
from lightning_gtl.nn.pooled_network import AnchoredNetwork
from tests.support import TINY, fitted, gappy_graph, randomised

GRAPHS = [gappy_graph(8 + seed % 5, seed) for seed in range(27)]


def test_the_teacher_gets_the_neighbours_mean_and_else_the_snapshots():
    operator = sp.csr_array(([1.0, 3.0, 1.0], ([1, 1, 3], [0, 2, 2])), shape=(5, 5))
    state = np.array([[2, np.nan, 6, np.nan, np.nan], [np.nan] * 5])[..., None]
    np.testing.assert_allclose(filled(state, operator)[..., 0], [[2, 5, 6, 6, 4.75], [4.75] * 5])


def test_only_known_values_count():
    architecture = gtl.Architecture(**TINY)
    domain = FieldDomain._build(architecture, FieldDomain._channels_of(GRAPHS[0], architecture, ()))
    batch = Batches(GRAPHS, gtl.Meters(), len(GRAPHS), 5, domain._observe, 0)[0]
    network = randomised(AnchoredNetwork(domain))
    network.fit_scaling([batch])
    values = np.concatenate([graph.state.reshape(-1, 2) for graph in GRAPHS])
    np.testing.assert_allclose(domain.target_scaling.std, np.nanstd(values, 0), rtol=1e-5)
    np.testing.assert_allclose(network.teacher.scaling.std[::2], np.nanstd(values, 0), rtol=1e-5)

    terms, posterior = loss_terms(network, gtl.Objective(local=1), batch)
    sum(terms.values()).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    evidence, baseline = batch_evidence(network, batch), baseline_errors(domain, batch)["the training mean"]
    scale, covered = np.array(calibrate(evidence, evidence, "sliced", 0.9).interval_scale), []
    for at, name in enumerate(batch.names):
        graph = next(each for each in GRAPHS if each.name == name)
        mean, std, readings = (
            each[at, :, : graph.nodes].detach().numpy() for each in (posterior.mean, posterior.std, batch.readings)
        )
        truth, unread = np.delete(graph.state, 1, axis=0), np.isnan(readings).all(-1)
        squares = np.nanmean((mean - truth) ** 2, (0, 1))
        assert terms["student"][at].item() == pytest.approx((squares / np.nanvar(values, 0)).sum(), rel=1e-4)
        assert evidence.student_risk[at] == pytest.approx(squares.sum(), rel=1e-4)
        assert evidence.scores.errors[at] == pytest.approx(np.nanmean((mean - truth)[unread] ** 2, 0).sum(), rel=1e-4)
        assert baseline[at] == pytest.approx(
            np.nanmean((np.nanmean(values, 0) - truth)[unread] ** 2, 0).sum(), rel=1e-4
        )
        covered.append((abs(mean - truth) <= 1.0001 * scale * std).sum((0, 1)) / np.isfinite(truth).sum((0, 1)))
    np.testing.assert_allclose(np.mean(covered, 0), 0.95 * 28 / 27, atol=0.002)
    assert evidence.coverage(torch.tensor(scale)) == pytest.approx(np.mean(covered))


def test_a_fit_with_gaps_is_certified_and_reported():
    module, callback = gtl.DualPathModule(gtl.Architecture(**TINY | {"latent": 2})), gtl.CertificateCallback()
    fitted(module, gtl.GraphDataModule(GRAPHS, validation=2, calibration=19), callbacks=callback, max_epochs=1)
    assert callback.report["snapshots"] == 5
    assert "NaN" not in json.dumps([callback.report[key] for key in ("answer", "summary", "worst")])


def test_a_graph_needs_one_snapshot_to_learn_from():
    state = np.array([[[1.0]], [[np.nan]]])
    with pytest.raises(gtl.InputError, match="no snapshot has a known value"):
        gtl.Graph(np.eye(1), state, target=state[::-1])
