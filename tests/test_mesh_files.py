"""Graphs from VTU, XDMF and Gmsh files."""

import sys
import tracemalloc

import meshio
import numpy as np
import pytest
import skfem
from scipy.sparse.csgraph import connected_components
from skfem.io.meshio import to_meshio

import lightning_gtl as gtl
from lightning_gtl.data import spool
from lightning_gtl.data.sources import read_graphs
from lightning_gtl.io import limits
from lightning_gtl.io.meshes.files import in_natural_order, write_vtu
from tests.mesh_files import edges, flow, pairs, plate, save, save_run, save_series, states

POINTS, TRIANGLES = plate()
LINEAR = {"triangles": skfem.MeshTri, "quads": skfem.MeshQuad, "tetrahedra": skfem.MeshTet, "hexahedra": skfem.MeshHex}


def saved_fem(path, mesh):
    found = to_meshio(mesh, encode_cell_data=False)
    points = np.pad(found.points, ((0, 0), (0, 3 - found.points.shape[1])))
    return save(path, points, found.cells, {"p": points[:, 0]}, {"q": [np.arange(mesh.nelements) * 1.0]})


@pytest.mark.parametrize("suffix", ["vtu", "xdmf", "msh"])
def test_fields_become_channels_in_the_order_asked(tmp_path, suffix):
    options = {"file_format": "gmsh"} if suffix == "msh" else {}
    fields = flow(POINTS, 0)
    path = save(tmp_path / f"case.{suffix}", POINTS + np.array([0, 0, 7]), TRIANGLES, fields, **options)
    graph = gtl.Graph.from_mesh(path, fields=["p", "U"])
    np.testing.assert_array_equal(graph.state, np.c_[fields["p"], fields["U"]][None])
    np.testing.assert_array_equal(graph.positions, POINTS[:, :2])
    assert not graph.has_descriptors
    assert graph.on_mesh.fields.channels == ["p", "U_x", "U_y", "U_z"]


@pytest.mark.parametrize("kind", LINEAR)
def test_points_join_along_edges_and_cells_through_faces(tmp_path, kind):
    mesh = LINEAR[kind]().refined(2)
    path = saved_fem(tmp_path / "a.vtu", mesh)
    by_point, by_cell = gtl.Graph.from_mesh(path), gtl.Graph.from_mesh(path, ["q"])
    assert edges(by_point) == pairs(mesh.facets if mesh.dim() == 2 else mesh.edges)
    assert edges(by_cell) == pairs(mesh.f2t[:, mesh.f2t[1] >= 0])
    np.testing.assert_allclose(by_cell.positions, mesh.p[:, mesh.t].mean(1).T)
    np.testing.assert_array_equal(by_cell.state[0, :, 0], np.arange(mesh.nelements))


@pytest.mark.parametrize(("kind", "second"), [("triangles", "Tri2"), ("quads", "Quad2"), ("hexahedra", "Hex2")])
def test_stretched_second_order_cells_give_the_refined_mesh(tmp_path, kind, second):
    coarse = LINEAR[kind]().refined(1)
    coarse = coarse.scaled([20, 1, 0.1][: coarse.dim()])
    path = saved_fem(tmp_path / "a.vtu", getattr(skfem, f"Mesh{second}").from_mesh(coarse))
    graph, fine = gtl.Graph.from_mesh(path), coarse.refined(1)
    same = np.linalg.norm(fine.p.T[:, None] - graph.positions, axis=2).argmin(1)
    assert edges(graph) == pairs(same[fine.facets if fine.dim() == 2 else fine.edges])
    assert edges(gtl.Graph.from_mesh(path, "q")) == pairs(coarse.f2t[:, coarse.f2t[1] >= 0])


def test_mixed_cells_share_faces(tmp_path):
    cube = [(x, y, z) for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]
    points = np.array([*cube, (0.5, 0.5, 2), (2, 0.5, 0), (2, 0.5, 1), (0.5, -1, 2)])
    cells = {"hexahedron": range(8), "pyramid": range(4, 9), "wedge": (1, 9, 2, 5, 10, 6), "tetra": (4, 5, 8, 11)}
    blocks = [(kind, [[*corners]]) for kind, corners in cells.items()]
    path = save(tmp_path / "a.vtu", points, blocks, {"p": points[:, 0]}, {"q": [[1.0], [2.0], [3.0], [4.0]]})
    assert edges(gtl.Graph.from_mesh(path, "q")) == {(0, 1), (0, 2), (1, 3)}
    assert len(edges(gtl.Graph.from_mesh(path, "p"))) == 12 + 4 + 5 + 3


def test_boundary_cells_keep_their_numbers_and_hold_no_value(tmp_path):
    points = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (2, 0, 0), (2, 1, 0), (3, 0.5, 0)], float)
    blocks = [("line", [[0, 1]]), ("quad", [[0, 1, 2, 3]]), ("triangle", [[1, 4, 2]]), ("polygon", [[4, 6, 5, 2]])]
    path = save(tmp_path / "a.vtu", points, blocks, None, {"q": [[0.0], [1.0], [2.0], [3.0]]})
    graph = gtl.Graph.from_mesh(path)
    assert edges(graph) == {(0, 1), (1, 2), (2, 3)}
    np.testing.assert_array_equal(graph.state[0, :, 0], [np.nan, 1, 2, 3])


def test_an_unused_point_keeps_its_number_and_counts_for_nothing(tmp_path):
    points = np.r_[[[1e6, 0, 50]], POINTS]
    graph = gtl.Graph.from_mesh(save(tmp_path / "a.vtu", points, TRIANGLES + 1, {"p": np.r_[np.inf, POINTS[:, 0]]}))
    np.testing.assert_array_equal(graph.state[0, :, 0], np.r_[np.nan, POINTS[:, 0]])
    np.testing.assert_array_equal(graph.positions, np.r_[[[1, 0]], POINTS[:, :2]])


def test_cells_with_points_of_their_own_still_meet(tmp_path):
    points, own = POINTS[TRIANGLES.ravel()], np.arange(TRIANGLES.size).reshape(-1, 3)
    by_cell = {"q": [np.ones(len(own))]}
    apart = save(tmp_path / "a.vtu", points, own, {"p": points[:, 0]}, by_cell)
    whole = save(tmp_path / "b.vtu", POINTS, TRIANGLES, None, by_cell)
    assert connected_components(gtl.Graph.from_mesh(apart).operator)[0] == 1
    assert edges(gtl.Graph.from_mesh(apart, "q")) == edges(gtl.Graph.from_mesh(whole))


def test_defaults_take_real_fields_and_points_before_cells(tmp_path):
    gappy = np.where(np.arange(25) == 3, np.nan, 1.0)
    path = save(tmp_path / "a.vtu", POINTS, TRIANGLES, {"id": np.arange(25), "p": gappy}, {"p": [np.ones(32)]})
    np.testing.assert_array_equal(gtl.Graph.from_mesh(path).state, gappy[None, :, None])
    assert gtl.Graph.from_mesh(path, "p", location="cells").nodes == 32
    assert gtl.Graph.from_mesh(path, "p, id").state[0, 7].tolist() == [1, 7]
    assert gtl.Graph.from_mesh(path, []).snapshots == 0


def test_a_folder_gives_snapshots_in_natural_order_and_a_graph_for_each_mesh(tmp_path):
    save_run(tmp_path, [10, 2, 1])
    save_run(tmp_path, [3, 20], stretch=2)
    save(tmp_path / "step_4.vtu", POINTS + 1e-9, TRIANGLES, {k: v.astype("f4") for k, v in flow(POINTS, 4).items()})
    save(tmp_path / "input.msh", POINTS, TRIANGLES, file_format="gmsh")
    (tmp_path / "._step_1.vtu").write_text("of another system")
    first, second = read_graphs(tmp_path)
    np.testing.assert_allclose(first.state, states(POINTS, [1, 2, 4, 10]), rtol=1e-6)
    np.testing.assert_array_equal(second.state, states(plate(stretch=2)[0], [3, 20]))
    assert (first.name, first.group) == (f"{tmp_path.name}/step_1", None)
    with pytest.raises(gtl.InputError, match=r"step_3.vtu has another mesh than .*step_1.vtu"):
        gtl.Graph.from_mesh(tmp_path)


@pytest.mark.parametrize("names", [["t0.125", "t0.25", "t0.5", "t2", "t10"], ["run1.1", "run1.2", "run1.10"]])
def test_decimal_times_sort_by_value(tmp_path, names):
    files = [tmp_path / f"{name}.vtu" for name in names]
    assert in_natural_order(files[::-1]) == files


def test_subfolders_name_groups_unless_each_is_one_step(tmp_path):
    for run, seeds in (("north", [0, 1]), ("south/more", [2, 3])):
        save_run(tmp_path / "runs" / run, seeds)
    assert [(each.group, each.snapshots) for each in read_graphs(tmp_path)] == [("north", 2), ("south", 2)]
    for step in (20, 100, 3):
        save(tmp_path / "VTK" / f"case_{step}" / "internal.vtu", POINTS, TRIANGLES, flow(POINTS, step))
    (graph,) = read_graphs(tmp_path / "VTK")
    np.testing.assert_array_equal(graph.state, states(POINTS, [3, 20, 100]))
    assert graph.group is None


def test_each_series_of_a_folder_is_a_run_that_lands_in_one_split(tmp_path):
    for run in range(12):
        save_series(tmp_path / f"run_{run}.pvd", range(5 * run, 5 * run + 5))
    truth = states(POINTS, range(60))
    np.testing.assert_array_equal([each.state for each in read_graphs(tmp_path)], np.split(truth, 12))
    np.testing.assert_array_equal(gtl.Graph.from_mesh(tmp_path).state, truth)
    splits = gtl.GraphDataModule(tmp_path, ordered=False).splits
    trained, held_out = (
        {row // 5 for each in splits[name] for row in each.usable} for name in ("train", "calibration")
    )
    assert len(held_out) == 4
    assert trained.isdisjoint(held_out)


def test_a_pvd_gives_the_order_and_a_pvtu_joins_its_pieces(tmp_path):
    for name, seed in (("a", 1), ("b", 0), ("old", 5)):
        for rank, cells in enumerate(np.split(TRIANGLES, 2)):
            used, own = np.unique(cells, return_inverse=True)
            save(tmp_path / f"{name}{rank}.vtu", POINTS[used], own.reshape(-1, 3), flow(POINTS[used], seed))
        pieces = f'<Piece Source="{name}0.vtu"/><Piece Source="{name}1.vtu"/>'
        (tmp_path / f"{name}.pvtu").write_text(f"<VTKFile><PUnstructuredGrid>{pieces}</PUnstructuredGrid></VTKFile>")
    entries = '<DataSet timestep="10" file="a.pvtu"/><DataSet timestep="9.5" file="b.pvtu"/>'
    (tmp_path / "run.pvd").write_text(f"<VTKFile><Collection>{entries}</Collection></VTKFile>")
    with pytest.warns(UserWarning, match="old.pvtu is left out"):
        graph = gtl.Graph.from_mesh(tmp_path)
    np.testing.assert_array_equal(graph.state, states(np.pad(graph.positions, ((0, 0), (0, 1))), [0, 1]))
    assert connected_components(graph.operator)[0] == 1


@pytest.mark.parametrize("storage", ["HDF", "XML"])
def test_an_xdmf_series_is_read_by_time_and_with_a_series_for_each_field(tmp_path, monkeypatch, storage):
    monkeypatch.chdir(tmp_path)
    for name in ("U", "p"):
        with meshio.xdmf.TimeSeriesWriter(f"{name}.xdmf", storage) as writer:
            writer.write_points_cells(POINTS[:, :2], [("triangle", TRIANGLES)])
            for seed in (2, 0, 1):
                writer.write_data(seed / 10, {name: flow(POINTS, seed)[name]})
    first, second = ((tmp_path / f"{name}.xdmf").read_text() for name in ("U", "p"))
    series = second[second.index('<Grid Name="TimeSeries') : second.index('<Grid Name="mesh"')]
    (tmp_path / "both.xdmf").write_text(first.replace("</Domain>", series + "</Domain>"))
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_allclose(gtl.Graph.from_mesh(tmp_path / "both.xdmf").state, states(POINTS, range(3)))


GMSH = {
    "2.2": "$Nodes\n4\n7 0 0 0\n3 1 0 0\n9 1 1 0\n4 0 1 0\n$EndNodes\n"
    "$Elements\n3\n5 1 2 1 1 7 3\n12 2 2 2 1 7 3 9\n11 2 2 2 1 7 9 4\n$EndElements\n",
    "4.1": "$Nodes\n2 4 3 9\n0 1 0 1\n7\n0 0 0\n2 1 0 3\n3\n9\n4\n1 0 0\n1 1 0\n0 1 0\n$EndNodes\n"
    "$Elements\n2 3 5 12\n1 1 1 1\n5 7 3\n2 1 2 2\n12 7 3 9\n11 7 9 4\n$EndElements\n",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("version", GMSH)
def test_gmsh_values_go_by_their_tags_and_steps(tmp_path, version, newline):
    text = f"$MeshFormat\n{version} 0 8\n$EndMeshFormat\n{GMSH[version]}"
    for step in range(2):
        for section, name, tags in (("NodeData", "T", (3, 4, 7, 9)), ("ElementData", "q", (11, 12))):
            rows = "".join(f"{tag} {tag + step / 2}\n" for tag in tags)
            text += f'${section}\n1\n"{name}"\n1\n{step}.0\n3\n{step}\n1\n{len(tags)}\n{rows}$End{section}\n'
    (path := tmp_path / "a.msh").write_text(text, newline=newline)
    assert gtl.Graph.from_mesh(path).state[..., 0].tolist() == [[7, 3, 9, 4], [7.5, 3.5, 9.5, 4.5]]
    np.testing.assert_array_equal(gtl.Graph.from_mesh(path, "q").state[1, :, 0], [np.nan, 12.5, 11.5])


@pytest.mark.parametrize("kind", ["gmsh22", "gmsh"])
def test_binary_gmsh_files_have_cell_fields(tmp_path, kind):
    path = save(tmp_path / "a.msh", POINTS, TRIANGLES, None, {"q": [np.arange(32.0)]}, file_format=kind)
    assert gtl.Graph.from_mesh(path).state.ravel().tolist() == [*range(32)]


def test_a_large_folder_stays_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY", 2**14)
    monkeypatch.setenv("LIGHTNING_GTL_CACHE", str(tmp_path / "cache"))
    save_run(tmp_path / "run", range(0, 40, 2), cells=15)
    save_run(tmp_path / "run", range(1, 40, 2), cells=16)
    tracemalloc.start()
    graphs = list(read_graphs(tmp_path / "run"))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    for start, graph in enumerate(graphs):
        np.testing.assert_array_equal(graph.state, states(plate(15 + start)[0], range(start, 40, 2)))
    assert held < sum(graph.state.nbytes for graph in graphs)
    assert not any((tmp_path / "cache").iterdir())


def edited(path, old, new):
    text = save(path, POINTS, TRIANGLES, flow(POINTS, 0), binary=False).read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def with_fields(**changed):
    return lambda path: save(path, POINTS, TRIANGLES, flow(POINTS, 0) | changed)


FAULTS = {
    "has no field p on its points: it has U, P on its points": lambda path: edited(path, 'Name="p"', 'Name="P"'),
    "the field p is infinite at point 0": with_fields(p=np.full(25, np.inf)),
    r"the field U has the shape \[25, 2\]": with_fields(U=POINTS[:, :2]),
    "coordinates of point 0 are NaN": lambda path: save(path, POINTS * np.nan, TRIANGLES),
    "names point 25, outside 0 to 24": lambda path: save(path, POINTS, TRIANGLES + 1),
    "no cells that join its points": lambda path: save(path, POINTS, [("vertex", [[0], [1]])], flow(POINTS, 0)),
    "is empty": lambda path: path.write_text(""),
    "is damaged, or is no VTU file": lambda path: path.write_text("<VTKFile><Piece"),
    "1 of its cells are of a kind that": lambda path: edited(path, '"types" format="ascii">\n5', '"types">6'),
    "meshio cannot read its pixel cells": lambda path: edited(path, '"types" format="ascii">\n5', '"types">8'),
    "2 pieces": lambda path: edited(path, "</Piece>", '</Piece><Piece NumberOfPoints="1" NumberOfCells="1"/>'),
    "30,000,000 points, past the limit": lambda path: edited(path, 'Points="25"', 'Points="30000000"'),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_file_is_named_with_its_cause_and_nothing_is_printed(tmp_path, capsys, cause):
    save_run(tmp_path, [0])
    FAULTS[cause](tmp_path / "step_1.vtu")
    capsys.readouterr()
    with pytest.raises(gtl.InputError, match=f"step_1.vtu.*{cause}"):
        list(read_graphs(tmp_path))
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fields": ["T"]}, "a.vtu has no field T: it has p, lost on its points, and q on its cells"),
        ({"fields": ["p", "q"]}, "must all be on points or all on cells"),
        ({"fields": ["p", "lost"]}, "a.vtu: the field lost is NaN everywhere"),
        ({"fields": ["p", "p"]}, "names one twice"),
        ({"location": "faces"}, "location must be"),
    ],
)
def test_a_wrong_choice_of_fields_is_refused(tmp_path, options, cause):
    fields = {"p": POINTS[:, 0], "lost": np.full(25, np.nan)}
    with pytest.raises(gtl.InputError, match=cause):
        gtl.Graph.from_mesh(save(tmp_path / "a.vtu", POINTS, TRIANGLES, fields, {"q": [np.ones(32)]}), **options)


@pytest.mark.parametrize(("suffix", "limit"), [("msh", "points"), ("msh", "cells"), ("xdmf", "values")])
def test_other_formats_are_refused_past_a_limit_and_when_cut_short(tmp_path, monkeypatch, suffix, limit):
    options = {"file_format": "gmsh"} if suffix == "msh" else {}
    path = save(tmp_path / f"a.{suffix}", POINTS, TRIANGLES, flow(POINTS, 0), **options)
    monkeypatch.setitem(limits.LIMITS, f"{limit} of a mesh", 20)
    with pytest.raises(gtl.InputError, match=f"a.{suffix}: .* {limit}, past the limit of 20"):
        gtl.Graph.from_mesh(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(gtl.InputError, match=f"a.{suffix}: it is (truncated|damaged)"):
        gtl.Graph.from_mesh(path)


@pytest.mark.parametrize("package", ["meshio", "h5py"])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, package):
    path = save(tmp_path / "a.xdmf", POINTS, TRIANGLES, flow(POINTS, 0))
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(gtl.InputError, match=r"pip install 'lightning-gtl\[mesh\]'"):
        gtl.Graph.from_mesh(path)


def test_the_writer_keeps_the_mesh_and_any_name_and_leaves_nothing_when_it_fails(tmp_path):
    blocks = [("line", np.array([[0, 1]])), ("triangle", TRIANGLES)]
    source, name = save(tmp_path / "a.vtu", POINTS, blocks), 'ΔT <"&>'
    write_vtu(out := tmp_path / "out" / "b.vtu", source, {name: np.arange(33.0), "read": np.arange(33) < 2}, "cells")
    with pytest.raises(gtl.InputError, match="p must have real numbers for 25 points"):
        write_vtu(out, source, {"p": np.ones(3)})
    found = meshio.read(out)
    np.testing.assert_array_equal(found.points, POINTS)
    np.testing.assert_array_equal(found.cells[1].data, TRIANGLES)
    assert np.concatenate(found.cell_data[name]).tolist() == [*range(33)]
    assert [*out.parent.iterdir()] == [out]


def test_cells_of_the_third_order_are_joined_and_written_by_their_corners(tmp_path):
    lattice = [(0, 0), (3, 0), (0, 3), (1, 0), (2, 0), (2, 1), (1, 2), (0, 2), (0, 1), (1, 1)]
    points = np.pad(np.array(lattice) * [5.0, 1], ((0, 0), (0, 1)))
    source = save(tmp_path / "a.msh", points, [("triangle10", [[*range(10)]])], file_format="gmsh")
    assert gtl.Graph.from_mesh(source).operator.sum(1).tolist() == [2, 2, 2, 4, 4, 4, 4, 4, 4, 6]
    write_vtu(tmp_path / "b.vtu", source, {"p": points[:, 0]})
    assert meshio.read(tmp_path / "b.vtu").cells_dict["triangle"].tolist() == [[0, 1, 2]]


def test_designs_that_share_their_cells_are_split_apart_and_copies_of_one_are_not(tmp_path):
    for design in range(4):
        save_run(tmp_path, [design], stretch=1 + design)
    save(tmp_path / "step_9.vtu", 1000 * POINTS[::-1] + 5, 24 - TRIANGLES, flow(POINTS, 0))
    splits = gtl.GraphDataModule(tmp_path, validation=1, calibration=1).splits
    split_of = {graph.name[-1]: name for name, graphs in splits.items() for graph in graphs}
    assert split_of["0"] == split_of["9"]
    assert len(set(split_of.values())) == 3
    entries = "".join(f'<DataSet timestep="{step}" file="step_{step}.vtu"/>' for step in range(2))
    (tmp_path / "moving.pvd").write_text(f"<VTKFile><Collection>{entries}</Collection></VTKFile>")
    assert [graph.group for graph in read_graphs(tmp_path / "moving.pvd")] == [f"{tmp_path.name}/moving"] * 2
