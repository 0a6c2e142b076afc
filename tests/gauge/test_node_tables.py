"""Node tables as a spreadsheet leaves them."""

import warnings

import numpy as np
import pytest

import lightning_gtl as gtl
from lightning_gtl.gauge.sources import read_graph

EDGES, ROWS = "source,target\nann,bo\nbo,cy", ["id,age,income", "ann,31,52.5", "bo,45,61", "cy,27,38.2"]
X = [[31, 52.5], [45, 61], [27, 38.2]]


def read(folder, rows, edges=EDGES, **columns):
    (folder / "edges.csv").write_text(edges, encoding="utf-8")
    (folder / "nodes.csv").write_text("\n".join(rows), encoding="utf-8")
    return read_graph(folder, columns=columns)


@pytest.mark.parametrize(
    "last", ["Total,103,151.7", "Summe:,,151.7", ",103,151.7", "Everyone,103,151.7", "Sum,103,151.7\nAverage,34,50.6"]
)
def test_a_row_of_totals_is_no_node(tmp_path, last):
    with pytest.warns(UserWarning, match="line 5.* holds totals"):
        graph = read(tmp_path, [*ROWS, last])
    assert graph.ids.tolist() == ["ann", "bo", "cy"]
    np.testing.assert_allclose(graph.x, X)


@pytest.mark.parametrize(("last", "edge"), [("Total,103,151.7", "\nTotal,cy"), ("di,103,7", ""), ("4,103,151.7", "")])
def test_a_node_that_only_resembles_totals_stays(tmp_path, last, edge):
    with warnings.catch_warnings(action="error"):
        assert read(tmp_path, [*ROWS, last], EDGES + edge).nodes == 4


@pytest.mark.parametrize("last", ["Total,2", "Total,"])
def test_a_row_of_totals_is_no_edge(tmp_path, last):
    (tmp_path / "edges.csv").write_text(f"{EDGES}\n{last}")
    with pytest.warns(UserWarning, match="line 4 .* is no edge"):
        assert read_graph(tmp_path).ids.tolist() == ["ann", "bo", "cy"]


@pytest.mark.parametrize("cells", [("checked", "", "new"), ("a", "7", "b"), ("", "", ""), ("2025-06-01",) * 3])
def test_a_text_column_is_ignored_with_its_remedy(tmp_path, cells):
    with pytest.warns(UserWarning, match="column Remarks, which holds no numbers: to use such a column, name it label"):
        graph = read(tmp_path, [f"{row},{cell}" for row, cell in zip(ROWS, ("Remarks", *cells), strict=True)])
    assert graph.columns == ["age", "income"]
    np.testing.assert_allclose(graph.x, X)


@pytest.mark.parametrize("cells", [("1", "oops", "3"), ("1", "#N/A", "3"), ("#N/A",) * 3])
def test_a_fault_among_numbers_is_still_refused(tmp_path, cells):
    with pytest.raises(gtl.InputError, match=r"size in line .* not a finite number"):
        read(tmp_path, [f"{row},{cell}" for row, cell in zip(ROWS, ("size", *cells), strict=True)])


OWN = ["class,Person,age,Kind", "1,ann,31,a", "2,bo,45,b", "3,cy,27,a"], "when,Caller,Called\n1,ann,bo\n2,bo,cy"
NAMES = {"source": "caller", "target": "Called", "id": "Person", "label": "Kind"}


def test_any_column_can_be_named_and_overrules_a_known_name(tmp_path):
    with pytest.warns(UserWarning, match="ignored the edges' column when"):
        graph = read(tmp_path, *OWN, **NAMES)
    assert (graph.ids.tolist(), graph.columns, graph.y.tolist()) == (["ann", "bo", "cy"], ["class", "age"], [0, 1, 0])
    assert graph.adjacency.toarray().tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({}, "--column id=NAME"),
        ({"id": "Person"}, "--column source=NAME"),
        ({"id": "Person", "source": "Caller"}, "both source and target"),
        (NAMES | {"split": "Part"}, "no column Part for the split, only class, Person"),
        ({"colour": "Kind"}, "one of source, target, weight, id, label, graph, split, not colour"),
    ],
)
def test_a_lacking_or_misnamed_column_shows_the_option(tmp_path, columns, cause):
    with pytest.raises(gtl.InputError, match=cause):
        read(tmp_path, *OWN, **columns)


@pytest.mark.parametrize("other", ["CAF\u00c9", "cafe\u0301", "caf\u00e9."])
def test_labels_that_look_alike_get_a_warning(tmp_path, other):
    with pytest.warns(UserWarning, match=r"the labels 'caf\\xe9' and .* look alike"):
        assert len(read(tmp_path, ["id,label", "ann,caf\u00e9", f"bo,{other}", "cy,"]).classes) == 2


def test_ids_that_look_alike_are_shown_with_escapes(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\na b,c\nc,a\u00a0b", encoding="utf-8")
    with pytest.warns(UserWarning, match=r"'a b' and 'a\\xa0b' look alike"):
        read_graph(tmp_path)
    with pytest.raises(gtl.InputError, match=r"'a b' and 'a\\xa0b' only look alike"):
        read(tmp_path, ["id", "a b", "c"], "source,target\nc,a\u00a0b")


def test_a_table_of_labels_may_list_only_the_labelled_nodes(tmp_path):
    for labels, classes in ((["cy,x", "ann,y"], ["x", "y"]), (["cy,3", "ann,7"], [3, 7])):
        graph = read(tmp_path, ["id,label", *labels])
        assert (dict(zip(graph.ids, graph.y, strict=True)), graph.classes) == ({"cy": 0, "ann": 1, "bo": -1}, classes)
    with pytest.raises(gtl.InputError, match="lacks"):
        read(tmp_path, ["id,label", "cy,x", "anne,y"])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [(("x", "-1", "y"), ["x", "y"]), (("01", "", "001"), ["001", "01"]), (("1", "1.0", "2"), [1, 2])],
)
def test_labels_are_the_classes_that_were_meant(tmp_path, labels, classes):
    rows = [f"{name},{label}" for name, label in zip(("ann", "bo", "cy"), labels, strict=True)]
    assert read(tmp_path, ["id,label", *rows]).classes == classes


def test_a_class_that_reads_as_unknown_is_named(tmp_path):
    with pytest.warns(UserWarning, match="the label None counts as unknown"):
        assert read(tmp_path, ["id,label", "ann,None", "bo,Mild", "cy,Severe"]).y.tolist() == [-1, 0, 1]
