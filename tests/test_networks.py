import copy
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import lightning_gtl as gtl
from lightning_gtl.certificate.diagnostics import jacobian_lipschitz
from lightning_gtl.data.batch import collate
from lightning_gtl.domains.power.domain import GridDomain
from lightning_gtl.domains.power.meters import ACCURACY, GridMeters
from lightning_gtl.domains.power.synthetic.family import simulate_grids
from lightning_gtl.nn.architecture import Channels
from lightning_gtl.nn.losses import consistency, local_consistency, loss_terms
from tests.support import TINY, randomised

FORMS = {"conditioned": {}, "anchored": {"conditioning": False}, "paper": {"form": "paper"}}
SIMULATIONS = list(simulate_grids(3, 2, (10, 50), seed=2))
GRAPHS = [each.grid.graph(each.voltage, each.power) for each in SIMULATIONS]
READINGS = [
    GridMeters(rate=(0.4, 0.4), faulty=1).read_graph(graph, np.arange(2), np.random.default_rng(0)).astype(np.float32)
    for graph in GRAPHS
]


def domain_of(form, **sizes):
    architecture = gtl.Architecture(**TINY | FORMS[form] | sizes)
    descriptors = GridDomain.describe(GRAPHS[0], architecture).shape[1]
    return GridDomain._build(architecture, Channels("grid", 2, 4, descriptors, 2, ACCURACY))


def batch_of(form, graphs=GRAPHS, readings=READINGS):
    return collate(graphs, [np.arange(len(each)) for each in readings], readings, domain_of(form)._observe)


def network_of(form, **sizes):
    torch.manual_seed(0)
    domain = domain_of(form, **sizes)
    network = domain.architecture.network_class(domain)
    network.fit_scaling([batch_of(form)])
    return randomised(network)


@torch.no_grad()
def outputs(network, batch):
    student, posterior = network(batch)
    return network.encode_state(batch), student, posterior.mean


def decoded(network, latent, batch):
    return network.posteriors([latent], network.screen(batch))[0].mean


@pytest.mark.parametrize("form", FORMS)
def test_batching_and_padding_change_nothing(form):
    network = network_of(form)
    teacher, student, mean = outputs(network, batch_of(form))
    assert len({graph.nodes for graph in GRAPHS}) == 3
    for index, graph in enumerate(GRAPHS):
        alone = [each[0] for each in outputs(network, batch_of(form, [graph], [READINGS[index]]))]
        torch.testing.assert_close(
            alone, [teacher[index], student[index], mean[index, :, : graph.nodes]], rtol=1e-4, atol=2e-6
        )


@pytest.mark.parametrize("form", FORMS)
def test_renumbering_only_renumbers_the_anchored_output(form):
    simulation, network = SIMULATIONS[0], network_of(form)
    grid, order = simulation.grid, np.random.default_rng(0).permutation(GRAPHS[0].nodes)
    arrays = {name: getattr(grid, name)[order] for name in ("slack", "idle_voltage", "load", "generation", "flexible")}
    renumbered = replace(grid, admittance=sp.csr_array(grid.admittance[order][:, order]), **arrays)
    graph = renumbered.graph(simulation.voltage[:, order], simulation.power[:, order])
    teacher, student, mean = outputs(network, batch_of(form, GRAPHS[:1], READINGS[:1]))
    found = outputs(network, batch_of(form, [graph], [READINGS[0][:, order]]))
    if form == "paper":
        assert not torch.allclose(found[2], mean[:, :, order], atol=1e-4)
    else:
        torch.testing.assert_close(found, (teacher, student, mean[:, :, order]), rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize("form", FORMS)
def test_every_parameter_gets_a_gradient_and_the_student_never_sees_the_state(form):
    network, batch, objective = network_of(form).train(), batch_of(form), gtl.Objective()
    objective.total(loss_terms(network, objective, batch)[0]).sum().backward()
    assert [name for name, each in network.named_parameters() if not 0 < each.grad.norm() < torch.inf] == []
    blind = replace(batch, state=0 * batch.state, target=0 * batch.target)
    torch.testing.assert_close(outputs(network, blind)[1:], outputs(network, batch)[1:], rtol=0, atol=0)


def test_paper_refuses_a_graph_past_its_queries():
    with pytest.raises(gtl.InputError, match="past this 'paper' model's N_max of 9"):
        outputs(network_of("paper", max_nodes=9), batch_of("paper"))


def test_consistency_is_equation_10():
    student, teacher = torch.tensor([[3.0, 0], [1, 1]]), torch.tensor([[0.0, 4], [2, 2]])
    assert consistency(student, teacher, euclidean=0.1).mean().item() == pytest.approx((1 + 0.1 * 25 + 0 + 0.1 * 2) / 2)


def test_the_total_is_equation_8():
    terms = dict(
        zip(["teacher", "student", "consistency", "regulariser"], torch.tensor([1.0, 2, 30, 400]), strict=True)
    )
    assert gtl.Objective(consistency=0.5, regulariser=0.25).total(terms) == 1 + 2 + 15 + 100


def test_local_consistency_counts_neighbouring_snapshots_only():
    batch = batch_of("anchored", GRAPHS[:1], READINGS[:1])
    batch.target[0, 0], batch.target[0, 1] = 0, 0.3
    latent = torch.tensor([[[0.0, 0], [3, 4]]])
    assert [local_consistency(latent, batch, torch.ones(2), radius) for radius in (0.29, 0.31)] == [0, 25]


def test_the_lipschitz_term_estimates_the_jacobians_norm():
    network, batch = network_of("anchored"), batch_of("anchored", GRAPHS[:1], READINGS[:1])
    latent = network(batch)[0].detach()
    jacobian = torch.autograd.functional.jacobian(
        lambda z: decoded(network, z, batch) / network.domain.target_scaling.std, latent
    )
    expected = jacobian.square().sum() / (latent.numel() * GRAPHS[0].nodes)
    copies = batch_of("anchored", GRAPHS[:1] * 200, READINGS[:1] * 200)
    found = loss_terms(network, gtl.Objective(lipschitz=1), copies)[0]["lipschitz"].mean().item()
    assert found == pytest.approx(expected.item(), rel=0.15)


def test_jacobian_k_matches_autograd():
    network, batch = network_of("anchored"), batch_of("anchored", GRAPHS[:1], [READINGS[0][:1]])
    latent, root = network(batch)[0].detach(), GRAPHS[0].nodes ** 0.5
    jacobian = torch.autograd.functional.jacobian(lambda z: decoded(network, z, batch), latent).reshape(
        -1, TINY["latent"]
    )
    rmse = (decoded(network, latent, batch) - batch.target).norm() / root
    expected = 2 * rmse * 2 * torch.linalg.matrix_norm(jacobian, ord=2) / root
    assert jacobian_lipschitz(network, [batch]) == pytest.approx(expected.item(), rel=0.05)


def test_noise_is_injected_in_training_only_and_into_the_student_only():
    network, batch = network_of("anchored"), batch_of("anchored")

    def terms(noise, training):
        found = loss_terms(copy.deepcopy(network).train(training), gtl.Objective(noise=noise), batch)[0]
        return found["teacher"].tolist(), found["student"].tolist()

    assert terms(1, False) == terms(0, False)
    assert terms(1, True)[0] == terms(0, True)[0]
    assert terms(1, True)[1] != terms(0, True)[1]
