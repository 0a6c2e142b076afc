"""Building an operator, and every refusal."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.utils._pytree import tree_leaves

from lightning_gtl.errors import InputError
from lightning_gtl.kernels import SparseOperator, _choice, cheb_conv
from lightning_gtl.kernels._layout import HUB_DEGREE, SORT_WINDOW, split_hubs
from tests.kernels.cases import INTERPRETING, assert_matches_dense, chained_matrix, random_inputs, random_matrix


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_takes_every_scipy_format(kind):
    assert_matches_dense(random_matrix([4, 6]).asformat(kind), *random_inputs(10, 3, 2, 2), "auto")


@pytest.mark.parametrize("dtype", [bool, np.int32, np.float32])
def test_takes_an_adjacency_matrix(dtype):
    matrix = scipy.sparse.csr_matrix(np.eye(5, k=1, dtype=dtype))
    assert_matches_dense(matrix, *random_inputs(5, 3, 2, 2, torch.float32), "auto")


def test_is_a_copy_that_survives_pickling():
    matrix = random_matrix([4, 70], hub=True)
    x, weight, bias = random_inputs(74, 3, 2, 2)
    op = SparseOperator.from_scipy(matrix, [4, 0, 70])
    expected = cheb_conv(x, op, weight, bias)
    matrix.data[:], matrix.indices[:] = 0, 0
    assert torch.equal(cheb_conv(x, pickle.loads(pickle.dumps(op)), weight, bias), expected)


def test_to_moves_everything():
    op = SparseOperator.from_scipy(random_matrix([4])).to("meta")
    assert {tensor.device.type for tensor in tree_leaves(op)} == {"meta"}
    x, weight, bias = random_inputs(4, 2, 3, 5, device="meta")
    assert cheb_conv(x, op, weight, bias).shape == (4, 5)
    with pytest.raises(InputError, match="takes a device"):
        op.to(torch.float32)


@pytest.mark.parametrize(
    ("sizes", "tiles", "small"),
    [
        ((30, 98, 1, 128, 5), [0, 128, 129, 257, 262], True),
        ((3, 129, 4, 4), [0, 3, 132, 140], True),
        ((1025, 3), [0, 1025, 1028], False),
    ],
)
def test_tiles_hold_whole_graphs(sizes, tiles, small):
    layout = SparseOperator.from_scipy(random_matrix(sizes)).layout
    assert (layout.tiles.tolist(), layout.small_graphs) == (tiles, small)


@pytest.mark.parametrize(
    ("sizes", "rows", "cuts"),
    [
        ((100, 100, 57), 128, [0, 100, 200, 257]),
        ((480, 20, 130, 300), 512, [0, 500, 930]),
        ((200, 1025, 50, 129), 256, [0, 200, 1225, 1404]),
        ((1025,), 0, [1025]),
    ],
)
def test_small_graphs_are_packed_into_the_lowest_tiles_that_hold_them(sizes, rows, cuts):
    packing = SparseOperator.from_scipy(chained_matrix(sizes)).packing
    assert (packing.rows, packing.cuts.unique().tolist()) == (rows, cuts)


def test_the_packings_shape_depends_only_on_its_height_and_the_nodes():
    batches = [(512,) * 4, (257,) * 7 + (249,), (200, 313) * 3 + (509,)]
    assert len({SparseOperator.from_scipy(chained_matrix(sizes)).packing.cuts.shape for sizes in batches}) == 1


def test_a_large_graph_beside_a_small_one_adds_no_empty_tiles():
    assert SparseOperator.from_scipy(chained_matrix((20_000, 1))).packing.cuts.tolist() == [0, 20_000, 20_001]


def test_rows_are_scheduled_by_falling_degree_within_tiles_and_windows():
    layout = SparseOperator.from_scipy(chained_matrix([100, 200, SORT_WINDOW + 50], hub=True)).layout
    for matrix in (layout.matrix, layout.adjoint):
        small, large = matrix.schedule[:300], ~matrix.schedule[300:]
        first = 0
        for rows in (*small.split([100, 200]), *large.split(SORT_WINDOW)):
            assert rows.sort().values.tolist() == list(range(first, first + len(rows)))
            assert (matrix.starts.diff()[rows].diff() <= 0).all()
            first += len(rows)


def test_hubs_are_cut_into_a_bounded_number_of_even_pieces():
    starts = np.cumsum([0, HUB_DEGREE, HUB_DEGREE + 1, 0, 1000, 3 * 2**30])
    piece_starts, pieces = split_hubs(starts)
    assert np.diff(piece_starts).tolist() == [0, 1, 0, 3, HUB_DEGREE]
    assert (pieces[0, 0], pieces[-1, 1]) == (starts[1], starts[-1])
    assert (pieces[1:, 0] == pieces[:-1, 1]).all()
    assert np.ptp(np.diff(pieces[4:])) <= 1


def tampered(kind, **arrays):
    matrix = scipy.sparse.eye_array(3, format=kind)
    for name, values in arrays.items():
        getattr(matrix, name)[:] = values
    return matrix


@pytest.mark.parametrize(
    ("matrix", "sizes", "message"),
    [
        (np.eye(3), None, "scipy sparse matrix, not ndarray"),
        (torch.eye(3, requires_grad=True), None, "gets no gradient"),
        (scipy.sparse.eye_array(3, 4), None, "square"),
        (scipy.sparse.coo_array((2**31, 2**31)), None, "2,147,483,648 nodes"),
        (tampered("csr", indices=[0, 1, 3]), None, "index 3, outside 0 to 2"),
        (tampered("csc", indices=[0, -1, 2]), None, "index -1"),
        (tampered("coo", row=[0, 7, 2]), None, "index 7"),
        (tampered("lil", rows=np.array([[0], [1], [5], []], object)[:3]), None, "index 5"),
        (tampered("csr", indptr=[0, 2, 1, 3]), None, "indptr"),
        (tampered("csr", indptr=[0, 1, 2, 9]), None, "indptr"),
        (tampered("csr", data=[1, np.inf, 1]), None, "NaN or infinite"),
        (scipy.sparse.eye_array(3), [1, 1], "add up to 2"),
        (scipy.sparse.eye_array(3), [4, -1], "none negative"),
        (scipy.sparse.eye_array(3), [1.5, 1.5], "whole numbers"),
        (random_matrix([2, 4]), [2, 1, 3], "crosses the end of graph 1"),
    ],
)
def test_refuses_a_bad_matrix(matrix, sizes, message):
    with pytest.raises(InputError, match=message):
        SparseOperator.from_scipy(matrix, sizes)


def arguments(**changes):
    op = SparseOperator.from_scipy(scipy.sparse.eye_array(3))
    return {"x": torch.ones(3, 2), "op": op, "weight": torch.ones(4, 2, 5), "bias": torch.ones(5)} | changes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": torch.ones(4, 2)}, r"N = 3, not \[4, 2\]"),
        ({"x": torch.ones(3)}, r"x must be \[N, Cin\]"),
        ({"x": np.ones((3, 2))}, "x must be a dense tensor, not ndarray"),
        ({"x": torch.ones(3, 2).to_sparse()}, "x must be a dense tensor"),
        ({"x": torch.ones(3, 2, dtype=torch.int64)}, "x is torch.int64"),
        ({"x": torch.ones(3, 2, device="meta")}, "x is on meta but the operator is on cpu"),
        ({"weight": torch.ones(4, 3, 5)}, "Cin = 2"),
        ({"weight": torch.ones(0, 2, 5)}, "1 or more"),
        ({"weight": torch.ones(4, 2, 5, dtype=torch.complex128)}, "weight is torch.complex128"),
        ({"bias": torch.ones(1, 5)}, "Cout = 5"),
        ({"op": scipy.sparse.eye_array(3)}, "from_scipy"),
        ({"backend": "cuda"}, "unknown backend 'cuda'"),
        ({"activation": "tanh"}, "True or False"),
        (
            {"x": torch.ones(3, 2).double(), "weight": torch.ones(1, 2, 5).double(), "bias": None, "backend": "triton"},
            "not torch.float64",
        ),
    ],
)
def test_refuses_bad_arguments(changes, message):
    with pytest.raises(InputError, match=message):
        cheb_conv(**arguments(**changes))


def test_refuses_a_matrix_in_the_constructor():
    with pytest.raises(InputError, match="from_scipy"):
        SparseOperator(scipy.sparse.eye_array(3))


@pytest.mark.skipif(INTERPRETING, reason="the interpreter takes CPU tensors")
def test_refuses_a_gpu_back_end_on_cpu_tensors():
    pytest.importorskip("triton")
    with pytest.raises(InputError, match="needs tensors on a GPU"):
        cheb_conv(**arguments(backend="triton"))


def test_names_the_missing_extra(monkeypatch):
    monkeypatch.setattr(_choice, "_has_triton", lambda: False)
    with pytest.raises(InputError, match=r"lightning-gtl\[triton\]"):
        cheb_conv(**arguments(backend="triton"))
