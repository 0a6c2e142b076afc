"""``ChebConv`` against PyG's, and ``ComplexChebConv`` against dense float64."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from lightning_gtl.errors import InputError
from lightning_gtl.kernels import ChebConv, ComplexChebConv, SparseOperator
from tests.kernels.cases import assert_near, dense_layer, pairs, random_matrix

pyg = pytest.importorskip("torch_geometric")
NODES = 14
BATCH = torch.tensor([0] * 8 + [1] * 5 + [2])
# Directed, with self-loops, a repeated edge, a node that only receives (6), and isolated nodes (7 and 13).
EDGES = torch.tensor(
    [[0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 0, 8, 9, 10, 11, 12, 12], [1, 0, 2, 2, 3, 4, 4, 0, 6, 1, 0, 9, 10, 8, 12, 11, 12]]
)
each_normalization = pytest.mark.parametrize("normalization", ["sym", "rw", None])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def twins(*arguments, dtype=torch.float64, **options):
    theirs, ours = pyg.nn.ChebConv(*arguments, **options), ChebConv(*arguments, **options)
    if theirs.bias is not None:
        torch.nn.init.normal_(theirs.bias)
    ours.load_state_dict(theirs.state_dict())
    return ours.to(dtype), theirs.to(dtype)


def results(layer, *arguments):
    """The output, then the gradient of every argument and parameter."""
    y = layer(*arguments)
    wanted = [each for each in (*arguments, *layer.parameters()) if torch.is_tensor(each) and each.requires_grad]
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    return [each.cpu() for each in (y, *torch.autograd.grad(y, wanted, grad, materialize_grads=True))]


def signals(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def weights(dtype=torch.float64):
    return (torch.rand(EDGES.shape[1], dtype=dtype) + 0.2).requires_grad_()


@each_normalization
@pytest.mark.parametrize("weighted", ["no", "constant", "learned"])
@pytest.mark.parametrize("lambda_max", [None, 3.0, [2.5], [2.5, 1.5, 4.0]], ids=str)
@pytest.mark.parametrize("name", ["auto", "reference"])
def test_gives_pygs_outputs_and_gradients(normalization, weighted, lambda_max, name):
    ours, theirs = twins(3, 5, 4, normalization)
    ours.backend = name
    edge_weight = None if weighted == "no" else weights().requires_grad_(weighted == "learned")
    if isinstance(lambda_max, list):
        lambda_max = torch.tensor(lambda_max, dtype=torch.float64, requires_grad=weighted == "learned")
    given = (signals(2, NODES, 3), EDGES, edge_weight, BATCH, lambda_max)
    torch.testing.assert_close(results(ours, *given), results(theirs, *given), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(("shape", "orders", "bias"), [((NODES, 6), 1, True), ((2, 3, NODES, 6), 3, False)])
def test_on_every_back_end(backend, device, shape, orders, bias):
    ours, theirs = twins(6, 2, orders, bias=bias, dtype=torch.float32)
    ours.to(device).backend = backend
    given = (signals(*shape, dtype=torch.float32), EDGES, weights(torch.float32))
    torch.testing.assert_close(results(ours, *(each.to(device) for each in given)), results(theirs, *given))


def test_starts_as_pygs_does_and_gives_its_state_back():
    theirs = pyg.nn.ChebConv(3, 5, 4)
    torch.manual_seed(0)
    ours = ChebConv(3, 5, 4)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_takes_its_input_channels_from_the_first_call_or_a_state_dict():
    x, lazy, loaded = torch.randn(NODES, 3), ChebConv(-1, 5, 2), ChebConv(-1, 5, 2)
    y, theirs = lazy(x, EDGES), pyg.nn.ChebConv(3, 5, 2)
    theirs.load_state_dict(lazy.state_dict())
    loaded.load_state_dict(lazy.state_dict())
    torch.testing.assert_close([y, loaded(x, EDGES)], [theirs(x, EDGES)] * 2)


@pytest.mark.parametrize("form", [torch.Tensor.int, lambda edges: edges.T.contiguous().T, pyg.EdgeIndex])
def test_takes_the_forms_that_edges_come_in(form):
    ours, theirs = twins(3, 5, 3)
    x, edge_weight = signals(NODES, 3), weights()
    found = results(ours, x, form(EDGES), edge_weight[:, None])
    found[2] = found[2].flatten()
    torch.testing.assert_close(found, results(theirs, x, EDGES, edge_weight))


@each_normalization
def test_graphs_with_no_edges_or_no_nodes(normalization):
    ours, theirs = twins(3, 5, 3, normalization)
    x, none = signals(4, 3), EDGES[:, :0]
    # With D - A, PyG's default lambda_max is 0 here, and its output NaN.
    torch.testing.assert_close(ours(x, none), theirs(x, none, lambda_max=2.0))
    assert ours(x[:0], none).shape == (0, 5)


def test_an_operator_is_used_as_it_is():
    matrix, layer, x = random_matrix([9], is_complex=False), twins(3, 5, 3)[0], signals(9, 3)
    expected = dense_layer(matrix, x, torch.stack([lin.weight.T for lin in layer.lins]), layer.bias)
    torch.testing.assert_close(layer(x, SparseOperator.from_scipy(matrix)), expected)


def test_second_derivatives_reach_the_edge_weights():
    layer = twins(2, 2, 4)[0]
    assert torch.autograd.gradgradcheck(lambda x, w: layer(x, EDGES, w), (signals(NODES, 2), weights()), fast_mode=True)


def test_torch_func_and_batched_gradients():
    x, layers = signals(NODES, 3), twins(3, 2, 3)
    ours, theirs = (torch.func.jacrev(layer)(x, EDGES) for layer in layers)
    vectorized = torch.autograd.functional.jacobian(lambda x: layers[0](x, EDGES), x, vectorize=True)
    torch.testing.assert_close([ours, vectorized], [theirs] * 2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_in_half_precision_and_under_autocast(dtype):
    ours, theirs = twins(3, 5, 3, dtype=dtype)
    x = signals(NODES, 3, dtype=dtype)
    expected = results(theirs.double(), x.double(), EDGES)
    for found, wanted in zip(results(ours, x, EDGES), expected, strict=True):
        assert found.dtype == dtype
        assert_near(found, wanted, 2 * torch.finfo(dtype).eps)
    with torch.autocast("cpu", torch.bfloat16):
        assert_near(ours.float()(x, EDGES), expected[0], 1e-6)


@pytest.mark.parametrize("learned", [False, True])
def test_compiles_as_one_graph_that_serves_any_edges(learned):
    torch.compiler.reset()
    ours, theirs = twins(3, 5, 3)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for edges, nodes in [(EDGES, NODES), (EDGES.flip(0), NODES), (EDGES[:, :9], 8)]:
        given = (signals(2, nodes, 3), edges, weights()[: edges.shape[1]].detach().requires_grad_(learned))
        torch.testing.assert_close(results(compiled, *given), results(theirs, *given))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("record", [torch.jit.trace, lambda *given: torch.export.export(*given).module()])
def test_a_recording_does_not_keep_the_first_graph(record):
    (ours, theirs), x = twins(3, 5, 3), signals(NODES, 3).detach()
    ours(x, EDGES)
    torch.testing.assert_close(record(ours, (x, EDGES))(x, EDGES.flip(0)), theirs(x, EDGES.flip(0)))


def test_flops_are_counted():
    layer, x = ChebConv(3, 5, 4), torch.randn(2, NODES, 3, requires_grad=True)
    product, recurrence = 2 * 2 * NODES * 4 * 3 * 5, 2 * 2 * 3 * (EDGES.shape[1] + NODES) * 3
    with FlopCounterMode(display=False) as forward:
        layer(x, EDGES)
    y = layer(x, EDGES)
    with FlopCounterMode(display=False) as backward:
        y.sum().backward()
    assert (forward.get_total_flops(), backward.get_total_flops()) == (product + recurrence, 2 * product + recurrence)


@pytest.mark.parametrize("channels", [(3, 5), (5, 3)])
def test_the_edge_gradients_flops_are_those_of_the_narrower_side(channels):
    learned = torch.ones(EDGES.shape[1], requires_grad=True)
    y = ChebConv(*channels, 4)(torch.randn(NODES, channels[0]), EDGES, learned)
    with FlopCounterMode(display=False) as counter:
        y.sum().backward()
    products, sweep = 3 * 2 * NODES * 3 * 5, 2 * (EDGES.shape[1] + NODES) * 3
    counted = counter.get_flop_counts()["Global"][torch.ops.lightning_gtl.cheb_conv_values_backward]
    assert counted == products + (2 + 2 + 3) * sweep


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge_index": EDGES.T}, r"\[2, edges\], not \[17, 2\]"),
        ({"edge_index": EDGES.float()}, "int64 or int32"),
        ({"edge_index": EDGES.tolist()}, "not list"),
        ({"edge_index": torch.eye(NODES).to_sparse()}, "from_torch"),
        ({"edge_index": EDGES + 2}, "index 14, outside 0 to 13"),
        ({"edge_index": EDGES - 1}, "index -1"),
        ({"edge_weight": torch.ones(3)}, "edges = 17"),
        ({"edge_weight": torch.ones(17) * 1j}, "must be real"),
        ({"lambda_max": torch.ones(3)}, "batch must give each node's graph"),
        ({"lambda_max": torch.ones(2), "batch": BATCH}, "from 0 to 1"),
        ({"x": torch.ones(NODES, 4)}, "Cin = 4"),
        ({"edge_index": SparseOperator.from_edge_index(EDGES, num_nodes=NODES), "lambda_max": 2.0}, "as it is"),
    ],
)
def test_refuses_bad_arguments(changes, message):
    with pytest.raises(InputError, match=message):
        ChebConv(3, 5, 2)(**{"x": torch.ones(NODES, 3), "edge_index": EDGES} | changes)


@pytest.mark.parametrize(("arguments", "message"), [((3, 5, 0), "K must be"), ((3, 5, 2, "max"), "normalization")])
def test_refuses_bad_settings(arguments, message):
    with pytest.raises(InputError, match=message):
        ChebConv(*arguments)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_complex_layer_matches_dense_float64(dtype):
    matrix, layer, x = random_matrix([9]), ComplexChebConv(3, 5, 4), torch.randn(2, 9, 3, dtype=torch.complex64)
    torch.nn.init.normal_(layer.bias)
    layer.to(dtype)
    weight, bias = (torch.view_as_complex(each.double()) for each in (layer.weight, layer.bias))
    expected = pairs(dense_layer(matrix, x.cdouble(), weight, bias)).relu()
    assert_near(pairs(layer(x, SparseOperator.from_scipy(matrix))), expected, 1e-5)


def test_the_complex_layer_keeps_the_teachers_parameters():
    layer = ComplexChebConv(3, 5, 4)
    torch.manual_seed(0)
    expected = {"weight": torch.randn(4, 3, 5, 2) / 12**0.5, "bias": torch.zeros(5, 2)}
    torch.testing.assert_close(dict(layer.state_dict()), expected, rtol=0, atol=0)
