"""What PyG's and torch's tools do with ``ChebConv``, beside what they do with PyG's layer."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, prune

from lightning_gtl.errors import InputError
from lightning_gtl.kernels import ChebConv, ComplexChebConv, RealChebConv, SparseOperator, _cpu, cheb_conv
from tests.kernels.cases import run_python
from tests.kernels.test_layers import EDGES, NODES, pyg, results, seeded, signals, twins, weights  # noqa: F401

REGRESSION = {"mode": "regression", "task_level": "node", "return_type": "raw"}


class Model(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


def models():
    """Ours, then PyG's."""
    return [Model(*pair) for pair in zip(*(twins(3, 3, 3, dtype=torch.float32) for _ in range(2)), strict=True)]


@pytest.fixture
def fused_calls(monkeypatch):
    calls, forward = [], _cpu.forward
    monkeypatch.setattr(_cpu, "forward", lambda *given: calls.append(1) or forward(*given))
    return calls


@pytest.mark.parametrize("algorithm", ["GNNExplainer", "GraphMaskExplainer", "PGExplainer"])
def test_explainers_find_pygs_masks(algorithm):
    x, found = torch.randn(NODES, 3), []
    # GraphMask gives one number for each message, so it needs as many messages as edges.
    edges = torch.cat([EDGES[:, EDGES[0] != EDGES[1]], torch.arange(NODES).repeat(2, 1)], dim=1)
    edges = edges if algorithm == "GraphMaskExplainer" else EDGES
    for model in models():
        torch.manual_seed(1)
        options = {"num_layers": 2, "log": False} if algorithm == "GraphMaskExplainer" else {}
        method = getattr(pyg.explain, algorithm)(epochs=2, **options)
        masks = {"edge_mask_type": "object"} | ({} if algorithm == "PGExplainer" else {"node_mask_type": "object"})
        explainer = pyg.explain.Explainer(model, method, "phenomenon", REGRESSION, **masks)
        for epoch in range(2 * (algorithm == "PGExplainer")):
            method.train(epoch, model, x, edges, target=x, index=1)
        found.append(explainer(x, edges, target=x, index=1).edge_mask)
    assert found[1].std() > 0
    torch.testing.assert_close(*found)


def test_a_masked_prediction_is_pygs_and_the_kernels_return_after_it(fused_calls):
    x, mask, both = torch.randn(NODES, 3), torch.rand(EDGES.shape[1]), models()
    explainers = [
        pyg.explain.Explainer(model, pyg.explain.DummyExplainer(), "model", REGRESSION, edge_mask_type="object")
        for model in both
    ]
    torch.testing.assert_close(*(each.get_masked_prediction(x, EDGES, edge_mask=mask) for each in explainers))
    assert not fused_calls
    torch.testing.assert_close(*(model(x, EDGES) for model in both))
    assert len(fused_calls) == 2


def test_an_operator_cannot_be_masked():
    layer = ChebConv(3, 3, 2)
    layer.explain = True
    with pytest.raises(InputError, match=r"explainers.*need an edge_index"):
        layer(torch.ones(NODES, 3), SparseOperator.from_edge_index(EDGES, num_nodes=NODES))


def test_to_hetero_gives_pygs_result_through_the_kernels(fused_calls):
    relations = [("site", "road", "site"), ("site", "rail", "site")]
    ours, theirs = (pyg.nn.to_hetero(model, (["site"], relations)) for model in models())
    ours.load_state_dict(theirs.state_dict())
    given = {"site": torch.randn(NODES, 3)}, dict(zip(relations, (EDGES, EDGES[:, :8]), strict=True))
    torch.testing.assert_close(ours(*given), theirs(*given))
    assert len(fused_calls) == 4


@pytest.mark.parametrize(
    "options", [{"aggr": "mean"}, {"flow": "target_to_source"}, {"node_dim": 0}, {"decomposed_layers": 3}], ids=str
)
def test_options_of_message_passing(options):
    given = signals(NODES, 3), EDGES, weights()
    torch.testing.assert_close(*(results(layer, *given) for layer in twins(3, 5, 4, **options)))


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate"])
def test_hooks_on_message_passing(step):
    layers, given = twins(3, 5, 3), (signals(NODES, 3), EDGES, weights())
    for layer in layers:
        getattr(layer, f"register_{step}_forward_hook")(lambda _, __, output: output.cumsum(0))
    torch.testing.assert_close(*(results(layer, *given) for layer in layers))


class Squashing:
    def message(self, x_j, norm):
        return (norm[:, None] * x_j).tanh()


class OurSquashing(Squashing, ChebConv):
    pass


class TheirSquashing(Squashing, pyg.nn.ChebConv):
    pass


def test_a_subclass_may_redefine_the_message():
    ours, theirs, x = OurSquashing(3, 5, 3), TheirSquashing(3, 5, 3), torch.randn(NODES, 3)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(x, EDGES), theirs(x, EDGES))


@pytest.mark.parametrize("step", ["__norm__", "propagate"])
def test_a_subclass_may_redefine_the_operator_or_its_product(step):
    def subclass(base):
        class Scaled(base):
            def __norm__(self, *given, **named):
                entries, norm = super().__norm__(*given, **named)
                return entries, norm.tanh()

        class Doubled(base):
            def propagate(self, *given, **named):
                return 2 * super().propagate(*given, **named)

        return Scaled if step == "__norm__" else Doubled

    ours, theirs = (subclass(base)(3, 5, 3).double() for base in (ChebConv, pyg.nn.ChebConv))
    ours.load_state_dict(theirs.state_dict())
    given = signals(NODES, 3), EDGES, weights()
    torch.testing.assert_close(results(ours, *given), results(theirs, *given))


def test_a_subclass_that_redefines_nothing_keeps_the_kernels(fused_calls):
    class Renamed(ChebConv):
        pass

    for _ in range(2):
        Renamed(3, 5, 3)(torch.ones(NODES, 3), EDGES)
    assert len(fused_calls) == 2


def test_the_aggregation_may_be_replaced_later():
    layers, given = twins(3, 5, 3), (signals(NODES, 3), EDGES, weights())
    for layer in layers:
        layer.aggr_module = pyg.nn.MeanAggregation()
    torch.testing.assert_close(*(results(layer, *given) for layer in layers))


def replace(lins):
    lins[2] = nn.Sequential(nn.Linear(3, 5), nn.Tanh()).double()


def add_bias(lins):
    lins[1].bias = nn.Parameter(torch.ones(5).double())


CHANGES = {
    "hook": lambda lins: lins[1].register_forward_hook(lambda _, given, y: y * given[0].sum()),
    "pre-hook": lambda lins: lins[0].register_forward_pre_hook(lambda _, given: given[0].relu()),
    "backward hook": lambda lins: lins[1].register_full_backward_hook(lambda _, grads, __: (2 * grads[0],)),
    "pruning": lambda lins: prune.l1_unstructured(lins[1], "weight", 0.5),
    "spectral norm by a hook": lambda lins: nn.utils.spectral_norm(lins[0]),
    "parametrisation": lambda lins: [parametrizations.spectral_norm(lin) for lin in lins],
    "another module": replace,
    "a bias": add_bias,
}


@pytest.mark.parametrize("change", CHANGES)
def test_changes_to_lins_have_pygs_effect(change, fused_calls):
    layers, given = twins(3, 5, 3), (signals(NODES, 3), EDGES, weights())
    for layer in layers:
        torch.manual_seed(1)
        CHANGES[change](layer.lins)
    # Twice, since a weight that a hook derives must be derived again.
    for _ in range(2):
        torch.testing.assert_close(*(results(layer, *given) for layer in layers))
    assert bool(fused_calls) == (change == "parametrisation")


def test_a_hook_that_pyg_skips_is_skipped_with_a_warning():
    (ours, theirs), x = twins(3, 5, 3), signals(NODES, 3)
    for lin in [*ours.lins, *theirs.lins]:
        lin.register_forward_hook(lambda _, __, y: 2 * y)
    with pytest.warns(UserWarning, match=r"no hook runs on lins\[2:\]"):
        torch.testing.assert_close(ours(x, EDGES), theirs(x, EDGES))


def test_hooks_run_on_a_lazy_layer_and_on_an_operator():
    layer, x = RealChebConv(-1, 5, 2, bias=False), torch.randn(NODES, 3)
    op = SparseOperator.from_edge_index(EDGES, num_nodes=NODES)
    handles = [lin.register_forward_hook(lambda _, __, y: 2 * y) for lin in layer.lins]
    doubled = layer(x, op)
    for handle in handles:
        handle.remove()
    torch.testing.assert_close(doubled, 2 * layer(x, op))


@pytest.mark.parametrize("name", ["auto", "cpu"])
@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("along", ["x", "edge_weight", "lambda_max", "lins.1.weight", "bias"])
def test_forward_mode_gives_pygs_tangent(name, grad, along):
    layers, found = twins(3, 5, 3), []
    layers[0].backend = name
    given = {"x": signals(NODES, 3), "edge_weight": weights(), "lambda_max": torch.tensor(2.5).double()}
    given = {key: value.detach() for key, value in given.items()} | {"edge_index": EDGES}
    for layer in layers:
        layer(**given)
        with forward_ad.dual_level(), torch.set_grad_enabled(grad):
            parameters, arguments = dict(layer.named_parameters()), dict(given)
            owner = arguments if along in arguments else parameters
            owner[along] = forward_ad.make_dual(owner[along], owner[along].detach().cos())
            found.append(forward_ad.unpack_dual(torch.func.functional_call(layer, parameters, (), arguments)).tangent)
    torch.testing.assert_close(*found)


def test_forward_mode_through_the_function_and_through_its_backward_pass():
    x, weight = signals(NODES, 3), signals(3, 3, 2)

    def layer(x, values):
        return cheb_conv(x, SparseOperator.from_edge_index(EDGES, values, NODES), weight)

    assert torch.autograd.gradcheck(layer, (x, weights()), check_forward_ad=True, fast_mode=True)
    y = layer(x, weights())
    (expected,) = torch.autograd.grad(y, x, y, retain_graph=True)
    with forward_ad.dual_level():
        (found,) = torch.autograd.grad(y, x, forward_ad.make_dual(torch.ones_like(y), y.detach()))
        torch.testing.assert_close(forward_ad.unpack_dual(found).tangent, expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", [ChebConv, RealChebConv, ComplexChebConv])
def test_torchscript_is_pointed_to_torch_export(kind):
    with pytest.raises(InputError, match=rf"{kind.__name__}: use torch\.export"):
        torch.jit.script(Model(kind(3, 3, 2), kind(3, 3, 2)))


def test_copies_keep_their_results_and_pygs_name():
    (ours, theirs), x = twins(3, 5, 3), signals(NODES, 3)
    for layer in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        torch.testing.assert_close(layer(x, EDGES), theirs(x, EDGES))
        assert repr(layer) == repr(theirs)


def test_pyg_is_optional_and_is_imported_only_for_the_drop_in():
    script = """
import sys, torch
from torch.utils.flop_counter import FlopCounterMode
from lightning_gtl.kernels import RealChebConv
print("torch_geometric" in sys.modules)
sys.modules["torch_geometric"] = None
from lightning_gtl.kernels import ChebConv
with FlopCounterMode(display=False) as counter:
    ChebConv(2, 3, 1)(torch.ones(5, 2), torch.tensor([[0], [1]]))
print(counter.get_total_flops())
try:
    ChebConv(2, 3, 1, aggr="mean")
except ValueError as error:
    print("torch-geometric" in str(error))
"""
    assert run_python("-c", script).split() == ["False", "60", "True"]
