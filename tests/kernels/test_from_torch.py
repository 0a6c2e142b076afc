"""Operators built from torch tensors, and the gradients that flow back to those."""

import warnings

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from lightning_gtl.errors import InputError
from lightning_gtl.kernels import SparseOperator, cheb_conv
from tests.kernels.cases import (
    LARGE_GRAPHS,
    SMALL_GRAPHS,
    assert_near,
    dense_layer,
    pairs,
    random_inputs,
    random_matrix,
)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def edges_of(matrix):
    entries = matrix.tocoo()
    sources, targets, values = map(torch.tensor, (entries.col, entries.row, entries.data))
    return torch.stack([sources, targets]).long(), values


@pytest.mark.parametrize("sizes", [SMALL_GRAPHS, LARGE_GRAPHS, (600, 3)], ids=str)
def test_edges_are_laid_out_as_scipys_matrix_is(sizes):
    matrix = random_matrix(sizes, hub=True)
    edges, values = edges_of(matrix)
    found, expected = SparseOperator.from_edge_index(edges, values, sum(sizes)), SparseOperator.from_scipy(matrix)
    torch.testing.assert_close(tree_leaves(found), tree_leaves(expected), rtol=0, atol=0)
    assert found.layout.small_graphs == expected.layout.small_graphs
    assert torch.equal(found.edge_index, edges)


def test_messages_go_from_the_first_row_to_the_second_and_add_up():
    op = SparseOperator.from_edge_index(torch.tensor([[0, 2, 0], [1, 0, 1]]))
    y = cheb_conv(torch.tensor([[1.0], [10], [100]]), op, torch.tensor([[[0.0]], [[1]]]))
    assert y.flatten().tolist() == [100, 2, 0]


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_takes_every_torch_layout(layout):
    matrix, (x, weight, bias) = random_matrix([4, 8], False), random_inputs(12, 3, 2, 2, torch.complex128)
    dense = torch.tensor(matrix.toarray(), requires_grad=layout[0] == "c")
    sparse = dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), blocksize=(2, 3) if layout[0] == "b" else None)
    y = cheb_conv(x, SparseOperator.from_torch(sparse), weight, bias, activation=False)
    expected = dense_layer(dense, x, weight, bias)
    torch.testing.assert_close(y, expected)
    if dense.requires_grad:
        found, wanted = (torch.autograd.grad(each.abs().sum(), dense)[0] for each in (y, expected))
        torch.testing.assert_close(found.to_dense(), wanted * (dense != 0))


@pytest.mark.parametrize("shape", [(1, 2, 2), (2, 3, 2), (5, 3, 43), (4, 41, 3)], ids=str)
@pytest.mark.parametrize("kinds", ["complex", "real", "real operator"])
def test_edge_weight_gradients_match_dense_float64(backend, device, shape, kinds):
    edges, values = edges_of(random_matrix([9, 14], kinds == "complex", hub=True))
    edges, values = edges.repeat(1, 2).flip(1), (values.repeat(2).flip(0) / 2).requires_grad_()
    x, weight, bias = random_inputs(46, *shape, torch.float32 if kinds == "real" else torch.complex64, device)
    op = SparseOperator.from_edge_index(edges.to(device), values.to(device), 23)
    y = pairs(cheb_conv(x.view(2, 23, -1), op, weight, bias, backend=backend)).cpu()
    wide = [each.cpu().to(torch.promote_types(x.dtype, torch.float64)) for each in (x.view(2, 23, -1), weight, bias)]
    dense = values.new_zeros(23, 23).index_put((edges[1], edges[0]), values, accumulate=True)
    expected, grad = pairs(dense_layer(dense, *wide)) * (y > 0), torch.randn_like(y)
    found, wanted = (torch.autograd.grad(each, values, grad, materialize_grads=True)[0] for each in (y, expected))
    assert_near(found, wanted, 1e-5)


def test_gradients_reach_the_weights_through_a_compiled_call():
    edges, values = edges_of(random_matrix([9], is_complex=False))
    (x, weight, _), found = random_inputs(9, 3, 2, 2, torch.float64), []
    for layer in (torch.compile(cheb_conv, fullgraph=True, backend="aot_eager"), cheb_conv):
        given = values.clone().requires_grad_()
        layer(x, SparseOperator.from_edge_index(edges, given), weight).sum().backward()
        found.append(given.grad)
    torch.testing.assert_close(*found)


def test_is_a_copy_and_a_pytree():
    edges, values = edges_of(random_matrix([9]))
    op, (x, *parameters) = SparseOperator.from_edge_index(edges, values), random_inputs(9, 3, 2, 2)
    expected = cheb_conv(x, op, *parameters)
    edges[:], values[:] = 0, 0
    assert torch.equal(cheb_conv(x, tree_map(torch.clone, op), *parameters), expected)


def csr(starts, columns):
    with warnings.catch_warnings(action="ignore"):
        return torch.sparse_csr_tensor(starts, columns, torch.ones(len(columns)), (2, 2), check_invariants=False)


@pytest.mark.parametrize(
    ("sparse", "message"),
    [
        (torch.eye(2), "to_sparse"),
        (torch.ones(2, 3).to_sparse(), "square"),
        (torch.ones(2, 2).to_sparse(1), "sparse both ways"),
        (torch.sparse_coo_tensor([[0, 1], [2, 0]], [1.0, 1], (2, 2), check_invariants=False), "index 2"),
        (csr([0, 1, 2], [0, 5]), "index 5"),
        (csr([0, 3, 2], [0, 1]), "must rise"),
        (torch.tensor([[torch.nan]]).to_sparse(), "NaN or infinite"),
    ],
)
def test_refuses_a_bad_sparse_tensor(sparse, message):
    with pytest.raises(InputError, match=message):
        SparseOperator.from_torch(sparse)


@pytest.mark.parametrize(("nodes", "message"), [(1, "index 1, outside 0 to 0"), (2.5, "whole"), (2**31, "whole")])
def test_refuses_a_bad_number_of_nodes(nodes, message):
    with pytest.raises(InputError, match=message):
        SparseOperator.from_edge_index(torch.tensor([[0], [1]]), num_nodes=nodes)
