"""Small files that stand for huge ones, and arrays in the wrong form."""

import warnings
import zipfile

import numpy as np
import pytest
import scipy.sparse as sp
import torch
import yaml
from numpy.lib import format as npy

import lightning_gtl as gtl
from lightning_gtl.cli.graph_weights import read_weights
from lightning_gtl.cli.main import main
from lightning_gtl.data.arrays import as_array
from lightning_gtl.data.sources import read_graphs
from lightning_gtl.domains.sensors.series import read_series
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.io.limits import LIMITS
from lightning_gtl.io.yaml_files import read_yaml

EDGES = np.array([np.arange(19), np.arange(1, 20)])
# Each gives the number of nodes.
READERS = {
    "training": lambda path: next(read_graphs(path)).nodes,
    "series": lambda path: read_series(path)[0].operator.shape[0],
    "gauge": lambda path: read_graph(path).nodes,
    "bench": lambda path: read_weights(path).shape[0],
}
every_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


def npz(path, hollow=None, **arrays):
    """``hollow`` names an array with a header of 8 TB and no values, so that reading it could only fail."""
    np.savez(path, **{key: each for key, each in ({"edge_index": EDGES} | arrays).items() if key != hollow})
    if hollow:
        with zipfile.ZipFile(path, "a") as archive, archive.open(f"{hollow}.npy", "w") as part:
            npy.write_array_header_1_0(part, {"descr": "<i8", "fortran_order": False, "shape": (2, 5 * 10**11)})
    return path


@every_reader
def test_an_unused_array_is_not_read_and_a_used_one_is_measured_first(tmp_path, read):
    assert read(npz(tmp_path / "graph.npz", "unused", x=np.ones((20, 2)))) == 20
    with pytest.raises(gtl.InputError, match=r"graph\.npz has 8,000,000,000,\d+ unpacked bytes, past the limit"):
        read(npz(tmp_path / "graph.npz", "edge_index", x=np.ones((20, 2))))


def test_only_a_file_that_packs_unnaturally_well_meets_the_limit(tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "unpacked bytes", 1000)
    np.savez_compressed(tmp_path / "real.npz", edge_index=EDGES, x=np.random.default_rng(0).random((20, 5000)))
    assert read_graph(tmp_path / "real.npz").x.shape == (20, 5000)
    np.savez_compressed(tmp_path / "bomb.npz", edge_index=EDGES, x=np.ones((20, 5000)))
    with pytest.raises(gtl.InputError, match="unpacked bytes"):
        read_graph(tmp_path / "bomb.npz")


@pytest.mark.parametrize(
    ("readers", "arrays"),
    [
        (READERS, {"num_nodes": 10**13}),
        (READERS, {"x": np.ones((10**12, 0))}),
        (["training", "gauge", "bench"], {"edge_index": [[0], [10**12]]}),
        (
            ["training", "series", "bench"],
            {"format": "coo", "data": [1], "row": [0], "col": [1], "shape": [10**12] * 2},
        ),
        (["gauge"], {"x_data": [1.0], "x_indices": [0], "x_indptr": [0] + [1] * 20, "x_shape": [20, 10**12]}),
    ],
)
def test_a_size_that_the_values_do_not_bear_out_is_refused(tmp_path, readers, arrays):
    for name in readers:
        with pytest.raises(gtl.InputError, match="past the limit"):
            READERS[name](npz(tmp_path / "graph.npz", **arrays))


def test_a_pt_file_cannot_multiply_what_it_stores(tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "unpacked bytes", 10**7)
    graph, endless = {"edge_index": torch.from_numpy(EDGES)}, torch.ones(1, 1).expand(20, 10**11)
    wide, deep = [1.0] * 1000, [1.0]
    for _ in range(40):
        deep = [deep]
    for stored, cause in (
        (graph | {"x": endless}, "unpacked bytes"),
        (graph | {"x": [[[wide] * 1000] * 1000] * 1000}, "unpacked bytes"),
        (graph | {"x": deep}, "levels of nesting"),
        (graph | {"y": torch.sparse_coo_tensor([[0]], [1.0], (10**12,), check_invariants=True)}, "past the limit"),
        ([graph | {"num_nodes": 900_000}] * 1000, "past the limit"),
    ):
        torch.save(stored, tmp_path / "graph.pt")
        with pytest.raises(gtl.InputError, match=cause):
            read_graph(tmp_path / "graph.pt")
    torch.save(graph | {"unused": endless}, tmp_path / "graph.pt")
    assert read_graph(tmp_path / "graph.pt").nodes == 20


def test_a_damaged_pt_file_is_refused_and_a_read_one_may_change(tmp_path):
    x = torch.rand(20, 3)
    torch.save({"edge_index": torch.from_numpy(EDGES), "x": x}, path := tmp_path / "graph.pt")
    graph = read_graph(path)
    path.write_bytes(path.read_bytes().replace(x.numpy().tobytes(), bytes(240)))
    np.testing.assert_array_equal(graph.x, x)
    with pytest.raises(gtl.InputError, match="is damaged"):
        read_graph(path)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LAUGHS, "values of YAML"),
        (CHAIN, "levels of nesting"),
        ("a: " + "[" * 5000 + "]" * 5000, "levels of nesting"),
        ("a: &a [*a]", "within itself"),
        ("#" * 6_000_000, "bytes of YAML"),
        ("a: 2025-13-45", "is not YAML"),
    ],
    ids=range(6),
)
def test_yaml_is_measured_with_its_aliases_written_out(tmp_path, capsys, text, cause):
    (tmp_path / "config.yaml").write_text(text)
    assert main(["fit", "--config", str(tmp_path / "config.yaml")]) == 2
    assert cause in capsys.readouterr().err


def test_a_file_that_a_config_names_is_measured_too_and_plain_aliases_work(tmp_path, capsys):
    (tmp_path / "part.yaml").write_text(LAUGHS)
    assert main(["fit", "--config", "quick", "--data", str(tmp_path / "part.yaml")]) == 2
    assert "values of YAML" in capsys.readouterr().err
    (tmp_path / "part.yaml").write_text(text := "a: &a {b: [1, 2]}\nc: {<<: *a, d: *a}")
    assert read_yaml(tmp_path / "part.yaml", "it") == yaml.safe_load(text)


def test_a_mask_is_honoured_at_any_depth():
    row = np.ma.array([1, 999], mask=[0, 1])
    for given in (row[None, None], [[row]], [([1, np.ma.masked],)]):
        np.testing.assert_array_equal(as_array(given), [[[1, np.nan]]])
    state = np.ones((1, 2, 1))
    assert np.isnan(gtl.Graph(np.eye(2), state, signal=row[None, :, None]).signal.ravel()).tolist() == [False, True]
    for name, values in {"descriptors": row[:, None], "unit": row[:, None], "labels": row[None]}.items():
        with pytest.raises(gtl.InputError, match=f"{name} .*masked"):
            gtl.Graph(np.eye(2), state, **{name: values})


def test_gauge_takes_a_masked_label_for_unknown_and_refuses_a_masked_feature_or_edge():
    def masked(values):
        return np.ma.array(values, mask=np.arange(np.size(values)).reshape(np.shape(values)) == 1)

    graph = {"edge_index": [[0, 1], [1, 2]], "x": np.eye(3)}
    for y in ([4, 9, 5], ["a", "z", "b"]):
        found = read_graph(graph | {"y": masked(y), "split": masked([0, 0, 2])})
        assert (found.y.tolist(), found.classes, found.split.tolist()) == ([0, -1, 1], y[::2], [0, -1, 2])
    assert read_graph(graph | {"train_mask": masked([True] * 3)}).split.tolist() == [0, 2, 0]
    for key, values in graph.items():
        with pytest.raises(gtl.InputError, match=f"{key} holds NaN.*masked"):
            read_graph(graph | {key: masked(values)})


@pytest.mark.parametrize(
    ("reader", "key", "shape", "hint"),
    [
        ("training", "state", (16, 20), "add an axis"),
        ("training", "state", (20, 16, 1), "transposed"),
        ("training", "x", (3, 20), "transposed"),
        ("training", "x", (16, 3, 20), "transposed"),
        ("gauge", "x", (3, 20), "transposed"),
    ],
)
def test_an_arrays_wrong_axes_are_not_blamed_on_the_edges(tmp_path, reader, key, shape, hint):
    with pytest.raises(gtl.InputError, match=f"{key} has the shape .*{hint}") as refusal:
        READERS[reader](npz(tmp_path / "graph.npz", **{key: np.ones(shape)}))
    assert "edge_index" not in str(refusal.value)


@pytest.mark.parametrize("reader", ["training", "gauge"])
def test_a_transposed_array_that_fits_by_its_length_gets_a_warning(tmp_path, reader):
    with pytest.warns(UserWarning, match="only its first 20 nodes have edges: is it transposed"):
        READERS[reader](npz(tmp_path / "graph.npz", x=np.ones((50, 20))))
    with warnings.catch_warnings(action="error"):
        assert READERS[reader](npz(tmp_path / "graph.npz", x=np.ones((50, 3)))) == 50


def test_a_ragged_array_is_called_so():
    ragged, graph = [[1.0, 2.0], [3.0]], {"edge_index": [[0], [1]], "x": np.eye(2)}
    for name, call in {
        "state": lambda: gtl.Graph(sp.eye_array(2), [ragged]),
        "the operator": lambda: gtl.Graph(ragged, np.ones((1, 2, 1))),
        "target": lambda: gtl.Graph(np.eye(2), np.ones((1, 2, 1)), target=np.array(ragged, object)),
        "x": lambda: list(read_graphs([graph | {"x": ragged}])),
        "y": lambda: read_graph(graph | {"y": ragged}),
        "edge_index": lambda: read_graph(graph | {"edge_index": ragged}),
    }.items():
        with pytest.raises(gtl.InputError, match=f"{name} is ragged"):
            call()
