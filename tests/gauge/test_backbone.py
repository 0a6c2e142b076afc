"""The fast layers against the literal equations, and the traps of the method."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.gauge import literal
from lightning_gtl import InputError
from lightning_gtl.gauge import GaugeArchitecture, frames, neighbours
from lightning_gtl.gauge.backbone import Backbone
from lightning_gtl.gauge.graph import adjacency_of
from lightning_gtl.gauge.losses import Scatter, dirichlet_errors, dirichlet_loss, variance_loss
from lightning_gtl.gauge.neighbours import Neighbours
from lightning_gtl.gauge.sampling import sample_neighbours
from tests.gauge.graphs import planted

FORMS = ("published", "residual")


def directed_edges(nodes=30, edges=90):
    """Not symmetric, as after sampling. The last three nodes hear from none."""
    return torch.from_numpy(np.random.default_rng(0).integers([[nodes], [nodes - 3]], size=(2, edges)))


def backbone(form, **options):
    torch.manual_seed(0)
    return Backbone(GaugeArchitecture(form, **{"width": 12, "rank": 3, "flattenings": 2} | options)).eval()


@pytest.mark.parametrize(("step", "temperature"), [(0.01, 1.0), (0.4, 0.5)])
def test_values_and_gradients_equal_the_literal_equations(monkeypatch, step, temperature):
    for module in (frames, neighbours):
        monkeypatch.setattr(module, "_CPU_BLOCK", 250)  # several blocks, the last one short
    network, edges = backbone("published", flattening_step=step, temperature=temperature).double(), directed_edges()
    x, own = torch.randn(30, 128, dtype=torch.float64, requires_grad=True), Neighbours.from_edges(*edges, 30)
    encoded = network(x, own)
    found, expected = (
        (encoded.final, encoded.frames.mT, dirichlet_errors(encoded, own)),
        literal.encode(network, x, edges),
    )
    torch.testing.assert_close(found, expected, atol=1e-8, rtol=1e-8)
    gradients = (
        torch.autograd.grad(errors.sum() + z.sin().sum(), [x, *network.parameters()])
        for z, _, errors in (found, expected)
    )
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=1e-7)


def test_the_residual_layer_follows_its_equation():
    network, edges = backbone("residual", layers=1).double(), directed_edges()
    layer, x = network.layers[0], torch.randn(30, 12, dtype=torch.float64)
    layer.along.data.fill_(-0.7)
    alone = torch.tensor(sorted({*range(30)} - {*edges[1].tolist()}))
    j, i = looped = torch.cat([edges, alone.expand(2, -1)], dim=1)
    z = x / x.square().mean(1, keepdim=True).sqrt()
    q = literal.frames(layer.frames, z, looped)
    gates = (-0.5 * (q[i] - q[j]).square().sum((1, 2))).exp()
    messages = gates[:, None] * (0.5 * z[j] - 0.7 * (q[j] @ q[j].mT @ z[j, :, None])[..., 0])
    moved = z + torch.zeros_like(z).index_add(0, i, messages) / torch.zeros(30).double().index_add(0, i, gates)[:, None]
    expected = moved / moved.square().mean(1, keepdim=True).sqrt()
    torch.testing.assert_close(network(x, Neighbours.from_edges(*edges, 30)).final, expected, atol=1e-6, rtol=0)


def test_the_published_size_has_the_published_count_of_parameters():
    with torch.device("meta"):
        network = Backbone(GaugeArchitecture("published", 512, 16))
    assert round(sum(each.numel() for each in network.parameters()) / 1e5) == 101


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fill", [None, 0.0, 1.0])
@pytest.mark.parametrize("edges", [directed_edges(), torch.zeros(2, 0, dtype=torch.long)], ids=["some", "no edges"])
def test_frames_are_orthonormal_with_finite_gradients_on_degenerate_input(form, fill, edges):
    network, own = backbone(form), Neighbours.from_edges(*edges, 30)
    x = torch.randn(30, network.architecture.inputs)
    encoded = network((x if fill is None else x.fill_(fill)).requires_grad_(), own)
    torch.testing.assert_close(encoded.frames @ encoded.frames.mT, torch.eye(3).expand(30, 3, 3), atol=1e-5, rtol=0)
    (dirichlet_errors(encoded, own).sum() + encoded.final.sum()).backward()
    assert all(each.grad.isfinite().all() for each in (x, *network.parameters()))


def test_a_frames_signs_are_fixed_where_householder_qr_flips_them():
    vectors = torch.randn(1, 3, 8, generator=torch.Generator().manual_seed(0)).repeat(2, 1, 1)
    vectors[:, 0, 0] = torch.tensor([1e-6, -1e-6])
    assert (torch.linalg.qr(vectors.mT).Q.diff(dim=0).abs() > 0.1).any()
    found = frames.orthonormal(vectors)
    torch.testing.assert_close(found[0], found[1], atol=1e-5, rtol=0)
    assert ((found * vectors).sum(2) > 0).all()


def test_no_tensor_grows_with_edges_times_channels(monkeypatch):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    monkeypatch.setattr(neighbours, "_CPU_BLOCK", 2000)
    network, own = backbone("published", width=32), Neighbours.from_edges(*directed_edges(edges=2000), 30)
    with Largest() as largest:
        dirichlet_loss(network(torch.randn(30, 128), own), own, 30).backward()
    assert 2000 * 3 <= largest.size < 2000 * 32 / 4


@pytest.mark.parametrize("form", FORMS)
def test_frames_stay_orthonormal_under_autocast(form):
    network, own = backbone(form), Neighbours.from_edges(*directed_edges(), 30)
    with torch.autocast("cpu", torch.bfloat16):
        encoded = network(torch.randn(30, network.architecture.inputs), own)
        loss = dirichlet_loss(encoded, own, 30)
    loss.backward()
    torch.testing.assert_close(encoded.frames @ encoded.frames.mT, torch.eye(3).expand(30, 3, 3), atol=1e-5, rtol=0)
    assert all(each.grad.isfinite().all() for each in network.parameters())


def test_the_loss_leaves_out_nodes_without_neighbours():
    own = Neighbours.from_edges(*directed_edges(edges=400), 30)
    encoded = backbone("published")(torch.randn(30, 128), own)
    torch.testing.assert_close(dirichlet_loss(encoded, own, 30), dirichlet_errors(encoded, own)[:27].mean())


def test_rank_and_variance_show_a_collapse():
    axes = torch.cat([torch.eye(6), -torch.eye(6)])
    assert Scatter.of(axes @ torch.linalg.qr(torch.randn(20, 6)).Q.T + 3).effective_rank() == pytest.approx(6, abs=1e-3)
    assert Scatter.of(torch.randn(1, 20).expand(50, -1) + 1e-7 * torch.randn(50, 20)).effective_rank() == 1
    assert (variance_loss(axes), variance_loss(axes[:1].expand(9, -1))) == pytest.approx((0, 1), abs=1e-6)


def test_sampling_draws_true_neighbours_evenly_and_without_repeats():
    adjacency, rng, seeds = adjacency_of(planted()["edge_index"], 121), np.random.default_rng(0), np.array([7, 120, 3])
    degree, drawn = np.diff(adjacency.indptr), []
    for _ in range(300):
        nodes, own = sample_neighbours(adjacency, seeds, [3, 2], rng)
        tails, heads = nodes[own.sources], nodes[own.targets]
        assert nodes[:3].tolist() == [7, 120, 3]
        assert len(set(nodes)) == len(nodes)
        assert len({*zip(tails, heads, strict=True)}) == len(tails) == adjacency[tails, heads].sum()
        assert own.degree[:3].tolist() == degree[seeds].clip(max=3).tolist()
        drawn += tails[heads == 7].tolist()
    np.testing.assert_allclose(np.unique(drawn, return_counts=True)[1], [900 / degree[7]] * degree[7], rtol=0.35)


@pytest.mark.parametrize(
    "settings", [{"rank": 128}, {"form": "other"}, {"layers": 0}, {"flattening_step": 0.5}, {"temperature": 0}]
)
def test_a_bad_architecture_is_refused_by_name(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        GaugeArchitecture(**settings)
