"""Files as agencies and other programs publish them."""

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from lightning_gtl import InputError
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.series import checked_series
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.io.limits import LIMITS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STATIONS = "id,latitude,longitude\n3,48.1,8.1\n1,48.2,8.5\n2,48.6,8.3\n"
# A path 1 - 2 - 3, and a node 4 without edges.
WEIGHTS = np.array([[0, 1.5, 0, 0], [1.5, 0, 0.5, 0], [0, 0.5, 0, 0], [0, 0, 0, 0]])


@pytest.fixture
def write(tmp_path):
    def write(text, name="graph"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def read(write):
    def read(graph=STATIONS, readings="time,1\n0,5\n", **settings):
        graph = write(graph) if isinstance(graph, str) else graph
        return checked_series(graph, write(readings, "readings"), reading=Reading(**settings))[0]

    return read


@pytest.mark.parametrize(
    "table",
    [
        ",stn,latitude,longitude\n1,3,48.1,8.1\n2,1,48.2,8.5\n3,2,48.6,8.3\n",
        "index,stn,latitude,longitude\n0,3,48.1,8.1\n4,1,48.2,8.5\n5,2,48.6,8.3\n",
        STATIONS + "3,48.10002,8.10002\n",
        STATIONS + "9,,\n1,NA,NA\n",
        STATIONS.replace("\n", "\n15s,16s,16s\n", 1),
        STATIONS.replace("\n", "\n,degrees_north,degrees_east\n", 1),
        STATIONS.replace(",l", ",coordinates.l"),
        STATIONS.replace("id,latitude,longitude", "site_no,dec_lat_va,dec_long_va"),
    ],
)
def test_a_station_table_gives_what_the_plain_one_does(read, table):
    found, plain = read(table), read()
    assert list(found.sensors) == ["3", "1", "2"]
    np.testing.assert_array_equal(found.positions, plain.positions)


def test_doubtful_stations_are_named(read):
    with pytest.warns(UserWarning, match="sensor 9 is at 0, 0"):
        read(STATIONS + "9,0,0\n")
    with pytest.warns(UserWarning, match="sensor 9 has no coordinates"):
        read(STATIONS + "9,,\n")
    with pytest.raises(InputError, match="keep one of line 2, 5"):
        read(STATIONS + "3,48.5,8.1\n")
    late = ",x,y,stn\n0,1,1,2\n1,2,4,1\n"
    with pytest.raises(InputError, match="the ids may be in stn"):
        read(late)
    assert list(read("id" + late).sensors) == ["0", "1"]


def test_gauge_takes_no_row_numbers_for_ids_or_ends(write):
    nodes = write(",stn,label\n0,2,a\n1,0,b\n2,1,b\n", "nodes")
    with pytest.raises(InputError, match="the ids may be in stn"):
        read_graph(write("0,1\n1,2\n"), nodes)
    assert read_graph(write("0,1\n1,2\n"), nodes, columns={"id": "stn"}).ids.tolist() == ["2", "0", "1"]
    with pytest.raises(InputError, match="needs a header"):
        read_graph(write("0,3,1\n1,1,2\n2,2,0\n3,0,3\n"))


def test_distances_without_a_header(read):
    pairs = "1,2,300\n2,1,300\n2,3,900\n3,2,900\n"
    loops = "1,1,0\n2,2,0\n3,3,0\n"
    for rows, columns in (pairs + loops, []), (pairs, [("distance", "#3")]):
        headed = read("source,target,distance\n" + rows).operator
        assert headed[0, 1] > headed[1, 2]
        np.testing.assert_array_equal(read(rows, columns=columns).operator.toarray(), headed.toarray())
    with pytest.warns(UserWarning, match="taken as weights: for distances, give"):
        assert read(pairs).operator[1, 2] == 900


def test_two_instruments_at_a_site_are_averaged_and_two_quantities_are_not(read):
    rows = "0,1,a,10\n0,1,b,11\n0,1,b,11\n0,2,a,20\n1,1,a,30\n1,1,b,\n"
    means = [[np.nan, 10.5, 20], [np.nan, 30, np.nan]]
    with pytest.warns(UserWarning, match="differ in POC are averaged"):
        np.testing.assert_array_equal(read(readings="time,site,POC,pm\n" + rows).values[..., 0], means)
    stated = read(readings="time,site,kit,value\n" + rows, columns=[("instrument", "kit")])
    np.testing.assert_array_equal(stated.values[..., 0], means)
    for name, unlike in ("parameter", rows), ("instrument", rows.replace("11", "900")):
        with pytest.raises(InputError, match=f"line 2, 3, 4 .* differ in {name}: .* --column 'instrument={name}'"):
            read(readings=f"time,site,{name},value\n{unlike}")


def network():
    return nx.relabel_nodes(nx.from_numpy_array(WEIGHTS), lambda node: node + 1)


def directed():
    return nx.DiGraph((a, b, {"weight": np.float64(w)}) for a, b, w in network().to_directed().edges(data="weight"))


@pytest.mark.parametrize(
    ("save", "nodes"),
    [
        (lambda file: scipy.io.mmwrite(file, sp.coo_array(WEIGHTS)), 4),
        (lambda file: scipy.io.mmwrite(file, WEIGHTS), 4),
        (lambda file: nx.write_graphml(network(), file), 4),
        (lambda file: nx.write_edgelist(directed(), file), 3),
        (lambda file: nx.write_edgelist(directed(), file, delimiter=","), 3),
        (lambda file: nx.write_weighted_edgelist(directed(), file), 3),
    ],
)
def test_graph_formats(read, tmp_path, save, nodes):
    with (tmp_path / "saved").open("wb") as file:
        save(file)
    series, graph = read(tmp_path / "saved"), read_graph(tmp_path / "saved", weighted=True)
    assert [*map(str, series.sensors)] == graph.ids.tolist() == list("1234")[:nodes]
    np.testing.assert_array_equal(series.operator.toarray(), WEIGHTS[:nodes, :nodes])
    np.testing.assert_allclose(graph.adjacency.toarray(), WEIGHTS[:nodes, :nodes])


def test_a_matrixs_row_receives_and_graphml_brings_its_nodes(read, write, tmp_path):
    arrow = write("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n2 1\n3 2\n")
    assert read(arrow).operator.toarray().tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
    graph = network()
    nx.set_node_attributes(graph, {node: {"age": 10 * node, "label": "ab"[node > 2]} for node in graph})
    nx.write_graphml(graph, tmp_path / "saved")
    found = read_graph(tmp_path / "saved")
    assert (found.x.ravel().tolist(), found.y.tolist()) == ([10, 20, 30, 40], [0, 0, 1, 1])


MATRIX = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MATRIX + "9000000 9000000 1\n1 2 1\n", "past the limit of 100 nodes a value"),
        (MATRIX + "9 9 90000000\n1 2 1\n", "states 90,000,000 entries, and has 1"),
        ("%%MatrixMarket matrix array real symmetric\n1 1\n" + "1\n" * 200, "states 1 entries, and has 200"),
        (MATRIX.replace("coordinate", "array") + "0 0\n", "is empty"),
        (MATRIX + "2 3 1\n1 2 1\n", "must be square"),
        (MATRIX + "2 2 1\n1 7 1\n", "as Matrix Market"),
        ('<!DOCTYPE graphml [<!ENTITY a "b">]><graphml/>', "XML entities"),
        ("<graphml><graph><node id=", "as GraphML"),
        ("1 2 {}\n2 3 {'weight': open('x')}\n", "as an edge list of networkx"),
    ],
)
def test_a_damaged_or_oversized_graph_file_is_refused(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_graph(write(text))


def test_attributes_are_measured_as_a_table(write, monkeypatch):
    monkeypatch.setitem(LIMITS, "cells", 99)
    with pytest.raises(InputError, match="100 cells, past the limit"):
        read_graph(write("".join(f"{node} 0 {{'key{node}': 1}}\n" for node in range(10))))
