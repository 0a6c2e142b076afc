"""The counts of launches and bytes, against what the kernels load and store in the interpreter."""

import numpy as np
import pytest
import scipy.sparse
import torch

from lightning_gtl.kernels import SparseOperator, cheb_conv, cheb_filter
from lightning_gtl.kernels._triton import adjoint, clenshaw, gradients, stepping, traffic
from tests.kernels.cases import INTERPRETING, chained_matrix

interpreted = pytest.mark.skipif(not INTERPRETING, reason="only the interpreter shows each load")


def rings(*sizes):
    """No two rows of a block fetch the same neighbour in one step, so a load's distinct addresses are all its own."""
    firsts = np.cumsum([0, *sizes[:-1]])
    reached = [
        first + (np.arange(size)[:, None] + [1, 2, 3, 5]) % size for first, size in zip(firsts, sizes, strict=True)
    ]
    columns = np.concatenate(reached).ravel()
    values = np.full(len(columns), 0.2, np.float32)
    return SparseOperator.from_scipy(scipy.sparse.csr_array((values, columns, 4 * np.arange(sum(sizes) + 1))))


@pytest.fixture
def moved(monkeypatch):
    """The bytes of each load and store."""
    from triton.runtime.interpreter import interpreter_builder as builder

    sizes = []

    def counted(access, mask_at):
        def count(pointers, *rest, **named):
            mask = np.broadcast_to(rest[mask_at].data, pointers.data.shape).astype(bool)
            sizes.append(len(np.unique(pointers.data[mask])) * pointers.get_element_ty().primitive_bitwidth // 8)
            return access(pointers, *rest, **named)

        return count

    monkeypatch.setattr(builder, "create_masked_load", counted(builder.create_masked_load, 0))
    monkeypatch.setattr(builder, "create_masked_store", counted(builder.create_masked_store, 1))
    for module in (adjoint, clenshaw, gradients, stepping):
        monkeypatch.setattr(module, "CONFIGS", (module.CONFIGS[0]._replace(rows=512),))
    return sizes


def assert_counted(layer, op, weight_shape, counts, moved, launches):
    x = torch.randn(2, op.shape[0], weight_shape[1], dtype=torch.complex64, requires_grad=True)
    y = layer(x, op, torch.randn(weight_shape, dtype=torch.complex64), None, True, backend="triton")
    found = [(len(launches), sum(moved))]
    launches.clear()
    moved.clear()
    y.backward(y.detach())
    found.append((len(launches), sum(moved)))
    assert found == [(count.launches, pytest.approx(count.bytes, rel=0.01)) for count in counts]


@interpreted
@pytest.mark.parametrize(("sizes", "shape"), [((100, 300), (5, 10)), ((200, 1030), (5, 4))], ids=["small", "mixed"])
def test_the_filters_counts(sizes, shape, moved, launches):
    op = rings(*sizes)
    assert_counted(cheb_filter, op, shape, traffic.filter_traffic(op, shape, True, 2, True), moved, launches)


@interpreted
@pytest.mark.parametrize(
    ("sizes", "shape"), [((100, 300), (4, 18, 18)), ((90, 1030), (3, 2, 8))], ids=["small", "mixed-widening"]
)
def test_the_layers_counts(sizes, shape, moved, launches):
    op = rings(*sizes)
    assert_counted(cheb_conv, op, shape, traffic.conv_traffic(op, shape, True, 2, processors=4), moved, launches)


def test_on_chip_only_the_operator_is_read_at_each_order():
    op = rings(480, 500)
    (few, _), (many, _) = (traffic.filter_traffic(op, (orders, 24), True) for orders in (2, 240))
    assert many.gathered == 0
    assert many.streamed - few.streamed == 238 * 2 * 24 * 8  # the weights, for each of two tiles


def test_sorting_fills_the_lanes():
    """Every other row has three entries, and the others one."""
    nodes = 2048
    rows = np.repeat(np.arange(nodes), [3, 1] * (nodes // 2))
    op = SparseOperator.from_scipy(scipy.sparse.coo_array((np.ones(len(rows)), (rows, -np.arange(len(rows)) % nodes))))
    assert traffic.working_lanes(op, 128, scheduled=False) == pytest.approx(2 / 3)
    assert traffic.working_lanes(op, 128) == 1
    one_block = SparseOperator.from_scipy(chained_matrix([100]))
    assert traffic.working_lanes(one_block, 128) == traffic.working_lanes(one_block, 128, scheduled=False)
