"""Every form of a graph reads as the same graph, and a bad one is refused with its cause."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset

from lightning_gtl import InputError
from lightning_gtl.gauge.graph import dense
from lightning_gtl.gauge.sources import read_graph

X, EDGES, Y = (
    np.array([[1.5, 0], [0, 2], [3, 0], [0, 0]], np.float32),
    np.array([[0, 1], [1, 2]]),
    np.array([4, 7, -1, 4]),
)
PATH = [[0, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]]
NODES = "id,a,b,label\n10,1.5,0,4\n20,0,2,7\n30,3,0,\n40,0,0,4\n"


def data(**fields):
    return Data(
        **{key: torch.as_tensor(each) for key, each in ({"x": X, "edge_index": EDGES, "y": Y} | fields).items()}
    )


def is_the_path(graph):
    found = dense(graph.x).tolist(), graph.adjacency.toarray().tolist(), graph.y.tolist(), graph.classes
    return found == (X.tolist(), PATH, [0, 1, -1, 0], [4, 7])


def tables(folder, edges="source,target\n10,20\n20,30\n", nodes=NODES):
    (folder / "edges.csv").write_text(edges)
    if nodes is not None:
        (folder / "nodes.csv").write_text(nodes)
    return read_graph(folder)


def test_arrays_and_pyg_files_read_alike(tmp_path):
    csr = sp.csr_array(X)
    parts = {"x_data": csr.data, "x_indices": csr.indices, "x_indptr": csr.indptr, "x_shape": csr.shape}
    np.savez(tmp_path / "dense.npz", x=X, edge_index=EDGES, y=Y)
    np.savez(tmp_path / "sparse.npz", edge_index=EDGES, y=Y, **parts)
    torch.save(data(), tmp_path / "one.pt")
    InMemoryDataset.save([data()], str(tmp_path / "root/Name/processed/data.pt"))
    for source in (data(), [data()], *(tmp_path / name for name in ("dense.npz", "sparse.npz", "one.pt", "root"))):
        assert is_the_path(read_graph(source)), source


def test_collections_read_alike(tmp_path):
    graphs = [Data(edge_index=torch.tensor(EDGES), num_nodes=size, y=torch.tensor([size / 2])) for size in (3, 5)]
    InMemoryDataset.save(graphs, str(tmp_path / "processed/data.pt"))
    np.savez(tmp_path / "all.npz", edge_index=np.c_[EDGES, EDGES + 3], node_graph=[0] * 3 + [1] * 5, y=[1.5, 2.5])
    (tmp_path / "csv").mkdir()
    rows = "".join(f"{node},{'ab'[node > 2]},{1.5 + (node > 2)}\n" for node in range(8))
    listed = tables(tmp_path / "csv", "0,1\n1,2\n3,4\n4,5\n", "id,graph,target\n" + rows)
    for graph in map(read_graph, (graphs, Batch.from_data_list(graphs), tmp_path, tmp_path / "all.npz", listed)):
        assert (graph.node_graph.tolist(), graph.y.tolist()) == ([0] * 3 + [1] * 5, [[1.5], [2.5]])
        assert np.transpose(sp.triu(graph.adjacency).nonzero()).tolist() == [[0, 1], [1, 2], [3, 4], [4, 5]]


def test_masks_become_the_split():
    masks = {"train_mask": [True, False, False, False], "val_mask": [False, True, False, False]}
    assert read_graph(data(**masks, test_mask=[False, False, False, True])).split.tolist() == [0, 1, -1, 2]
    assert read_graph([data(**masks), data(**masks)]).split.tolist() == [0, 1, 2, 2] * 2
    assert read_graph(data(test_mask=[False, False, True, True])).split.tolist() == [0, 0, 2, 2]


def test_features_under_another_name_are_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="features is ignored"):
        read_graph({"edge_index": EDGES, "features": X, "y": Y})


@pytest.mark.parametrize(
    "edges",
    [
        "10,20\n20,30",
        "# a comment\n10  20\n30 20\n",
        "# FromNodeId\tToNodeId\n10\t20\n20\t30\n",
        "1.000e+01 2.000e+01\n2.000e+01 3.000e+01\n",
        "first;second\r\n10;20\r\n20;30\r\n",
        "Edges of 2026\n\n,Target,Source\n0,10.0,20.0\n\n1,20.0,30.0\n",
        'from,to\n"10", "20"\nfrom,to\n20,30\n30,20\n40,40\n',
    ],
)
def test_edge_lists_read_alike(tmp_path, edges):
    assert is_the_path(tables(tmp_path, edges))


@pytest.mark.parametrize("name", ["", "Node ID"])
def test_node_tables_read_alike(tmp_path, name):
    nodes = NODES.replace("id", name).replace("3,0,", "3,0,n/a").replace(",4\n", ",4.0\n")
    assert is_the_path(tables(tmp_path, nodes=nodes))


def test_ids_that_spell_units_are_ids(tmp_path):
    graph = tables(tmp_path, "a,v\nv,w\n", "id,label\na,kw\nv,a\nw,kw\n")
    assert (graph.ids.tolist(), graph.y.tolist(), graph.adjacency.nnz) == (["a", "v", "w"], [1, 0, 1], 4)


def test_an_edge_list_alone_keeps_its_ids_and_warns_of_unused_weights(tmp_path):
    with pytest.warns(UserWarning, match="weight"), pytest.warns(UserWarning, match="also has the nodes #b"):
        graph = tables(tmp_path, "source,target,weight\n#b,10,1\n9,10,2\n", None)
    assert (graph.ids.tolist(), graph.adjacency.sum(axis=1).tolist()) == (["9", "10", "#b"], [1, 2, 1])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"edges": "source,target\n10,20\n20,31\n"}, "lacks, first in line 3: 31"),
        ({"edges": "11,21\n20,30\n"}, "first in line 1: 11, 21"),
        ({"edges": "source,target\n10,20\n20,\n"}, "line 3 lacks one end"),
        ({"edges": "source,target\n10,20\n#REF!,30\n"}, "line 3 lacks one end"),
        ({"edges": "10,20,1\n"}, "name the ends' columns"),
        ({"edges": "source,target\n"}, "holds no edge"),
        ({"edges": "p,q\na,b\n", "nodes": None}, "header or with an edge"),
        ({"nodes": NODES.replace("20,0,2", "20,NaN,2")}, "a in line 3 is 'NaN'"),
        ({"nodes": NODES.replace("20,0,2", "20,0,")}, "b in line 3 is empty"),
        ({"nodes": NODES.replace(",b,", ",class,")}, "labels in class, label"),
        ({"nodes": NODES.replace("40", "10")}, "line 5 repeats an id 10"),
        ({"nodes": NODES.replace("id", "c")}, "a column id"),
        ({"nodes": NODES.replace(",b,", ",a,")}, "two columns named a"),
        ({"nodes": "id,graph\n10,a\n20,a\n30,b\n"}, "from node 20 to node 30 joins two graphs"),
        ({"nodes": "id,graph,label\n10,a,1\n20,a,1\n30,a,2\n"}, "line 4 gives it a second"),
        ({"nodes": 'id,a\n10,"1,500"\n20,2\n30,3\n'}, "decimals or thousands"),
    ],
)
def test_bad_tables_are_refused_with_their_place(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        tables(tmp_path, **files)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"x": X}, "needs an edge_index"),
        ({"edge_index": EDGES, "x_data": [1.0]}, "lack x_indices"),
        ({"edge_index": EDGES, "x_data": [1.0], "x_indices": [9], "x_indptr": [0, 1], "x_shape": [1, 2]}, "not a CSR"),
        (data(y=[1, 2, 3]), r"one row for each node \(4\)"),
        (data(split=[0, 1, 2, 3]), "split must hold"),
        ([data(), data(x=X[:, :1])], "graph 1 has 1 features"),
        (HeteroData(), "to_homogeneous"),
        (X, "not a path"),
        ("nowhere.npz", "does not exist"),
    ],
)
def test_bad_graphs_are_refused_with_their_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        read_graph(source)


def test_a_pt_file_runs_no_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save({"edge_index": Touches()}, tmp_path / "graph.pt")
    with pytest.raises(InputError, match="holds more than"):
        read_graph(tmp_path / "graph.pt")
    assert not (tmp_path / "touched").exists()
