"""The simulators must solve the equations that they state, on meshes that fill their shapes."""

from dataclasses import replace
from itertools import combinations
from math import gamma, pi

import numpy as np
import pytest
import skfem
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import hankel1
from skfem.models import mass

from lightning_gtl.domains.field.simulators import FAMILIES, Geometry, draw_geometry, heat, helmholtz, solve, transport
from lightning_gtl.domains.field.simulators.meshing import mesh_shape
from lightning_gtl.domains.field.simulators.shapes import Balls, bent_shape
from lightning_gtl.errors import InputError


def seeded(seed=0):
    return np.random.default_rng(seed)


def straight_box(sides, nodes, hole=None):
    """With a hole of that radius at its centre, if any."""
    sides = np.array(sides, dtype=float)
    radii = np.array([] if hole is None else [hole])
    shape = bent_shape(sides, Balls(np.tile(sides / 2, (len(radii), 1)), radii), seeded())
    shape = replace(shape, sway=np.zeros(len(sides)))
    return Geometry("", shape, *mesh_shape(shape, nodes, seeded()))


def relative_error(estimate, truth):
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)


def signed_volumes(points, cells):
    return np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]]) / gamma(cells.shape[1])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rare", [False, True])
def test_a_mesh_fills_its_shape(family, rare):
    geometry = draw_geometry(family, 1500, seeded(), rare)
    shape, axes = geometry.shape, geometry.positions.shape[1]
    holes = pi ** (axes / 2) / gamma(axes / 2 + 1) * np.sum(shape.holes.radii**axes)
    volume = np.abs(signed_volumes(geometry.reference, geometry.cells)).sum()
    assert np.prod(shape.sides) - volume == pytest.approx(holes, rel=0.05 if axes == 2 else 0.35)
    assert geometry.nodes == pytest.approx(1500, rel=0.15)
    assert geometry.on_holes.any(axis=0).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_bending_folds_no_cell(family):
    for seed in range(5):
        geometry = draw_geometry(family, 300, seeded(seed))
        bent, straight = (signed_volumes(each, geometry.cells) for each in (geometry.positions, geometry.reference))
        assert (bent / straight > 0).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_operator_is_the_laplacian_of_the_edges(family):
    geometry = draw_geometry(family, 150, seeded())
    adjacency = np.zeros((geometry.nodes, geometry.nodes))
    for cell in geometry.cells:
        for first, second in combinations(cell, 2):
            adjacency[first, second] = adjacency[second, first] = 1
    np.testing.assert_array_equal(geometry.operator.toarray(), np.diag(adjacency.sum(axis=1)) - adjacency)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_coarsest_meshes_are_connected_distinct_and_solved(family):
    rng = seeded()
    graphs = [solve(draw_geometry(family, 150, rng, rare=bool(index % 2)), 1, rng) for index in range(12)]
    assert len({graph.topology for graph in graphs}) == len(graphs)
    assert all(connected_components(graph.operator)[0] == 1 for graph in graphs)
    assert all(0.05 < graph.target.std() < 5 for graph in graphs)


@pytest.mark.parametrize("family", FAMILIES)
def test_rare_shapes_have_more_holes_than_any_usual_one(family):
    rng = seeded()
    usual, rare = (
        [len(draw_geometry(family, 150, rng, rare).shape.holes.radii) for _ in range(15)] for rare in (False, True)
    )
    assert max(usual) < min(rare)


@pytest.mark.parametrize("family", FAMILIES)
def test_one_seed_converges_to_one_field_under_refinement(family):
    def simulated(nodes):
        rng = seeded(1)
        return solve(draw_geometry(family, nodes, rng), 2, rng)

    coarse, middle, fine = map(simulated, (200, 1000, 6000))
    nearest = KDTree(fine.positions).query
    errors = [relative_error(each.target, fine.target[:, nearest(each.positions)[1]]) for each in (coarse, middle)]
    assert errors[1] < min(0.15, 0.75 * errors[0])


@pytest.mark.parametrize(("family", "channels"), [("transport", 4), ("helmholtz", 3), ("heat", 3)])
def test_causes_widen_the_state_alone(family, channels):
    geometry = draw_geometry(family, 150, seeded())
    plain, caused = (solve(geometry, 3, seeded(), causes) for causes in (False, True))
    assert caused.state.shape == (3, geometry.nodes, channels)
    assert np.iscomplexobj(plain.state) == (family == "helmholtz")
    np.testing.assert_array_equal(caused.state[:, :, :1], plain.state)
    np.testing.assert_array_equal(caused.signal, plain.signal)
    np.testing.assert_array_equal(caused.target, plain.target)
    np.testing.assert_allclose(plain.descriptors[:, : plain.positions.shape[1]], plain.positions, atol=1e-6)


def test_the_flow_is_that_around_a_cylinder():
    radius = 0.15
    geometry = straight_box((3, 3), 4000, radius)
    stream = transport.stream_functions(geometry, geometry.basis())[:, 0] - 1.5
    x, y = (geometry.positions - 1.5).T
    near = np.hypot(x, y) < 3 * radius
    assert relative_error(stream[near], (y * (1 - radius**2 / (x**2 + y**2)))[near]) < 0.04


def test_the_tracer_matches_a_manufactured_solution():
    speed, diffusivity, decay = 1.0, 0.005, 0.3

    def error(nodes):
        geometry = straight_box((1, 1), nodes)
        basis = geometry.basis()
        x, y = geometry.positions.T
        truth = np.sin(pi * x / 2) * np.cos(pi * y)
        source = speed * pi / 2 * np.cos(pi * x / 2) * np.cos(pi * y) + (1.25 * pi**2 * diffusivity + decay) * truth
        velocity = transport.curl(basis, speed * y)
        tracer = transport.concentration(basis, velocity, source, np.flatnonzero(x == 0), diffusivity, decay)
        return relative_error(tracer, truth)

    assert error(2000) < min(0.005, error(200) / 2)


def test_all_the_tracer_decays_or_leaves_by_the_outlet():
    geometry = straight_box((2, 1), 1500, hole=0.2)
    basis = geometry.basis()
    stream = transport.stream_functions(geometry, basis) @ [1, 0.4]
    source = geometry.bump(np.array([0.6, 0.5]), 0.05)
    inlet, outlet = map(np.flatnonzero, geometry.on_walls[:, 0].T)
    tracer = transport.concentration(basis, transport.curl(basis, stream), source, inlet, 0.005, 0.3)
    outlet = outlet[np.argsort(geometry.positions[outlet, 1])]
    carried = np.diff(stream[outlet]) @ (tracer[outlet][1:] + tracer[outlet][:-1]) / 2
    areas = mass.assemble(basis) @ np.ones(geometry.nodes)
    assert carried + 0.3 * areas @ tracer == pytest.approx(areas @ source, rel=1e-3)


def test_a_source_radiates_the_outgoing_hankel_wave():
    wavenumber, width = 12.0, 0.06
    geometry = straight_box((2, 2), 5000)
    pressure = helmholtz.assemble(geometry).pressure(wavenumber, geometry.bump(np.ones(2), width))
    distance = np.linalg.norm(geometry.positions - 1, axis=1)
    ring = (distance > 4 * width) & (distance < 0.6)
    strength = 2 * pi * width**2 * np.exp(-((wavenumber * width) ** 2) / 2)
    # The boundary absorbs to first order only, and its echo is most of this error.
    assert relative_error(pressure[ring], strength * 0.25j * hankel1(0, wavenumber * distance[ring])) < 0.12


def test_a_hard_obstacle_absorbs_nothing():
    geometry = straight_box((1.2, 1), 500, hole=0.2)
    absorbing = helmholtz.assemble(geometry).absorption @ np.ones(geometry.nodes)
    assert absorbing.sum() == pytest.approx(2 * (1.2 + 1))
    np.testing.assert_allclose(absorbing[geometry.on_holes[:, 0]], 0, atol=1e-12)


@pytest.mark.parametrize("most_factorised", [0, 10_000])
def test_the_temperature_matches_a_manufactured_solution(most_factorised, monkeypatch):
    monkeypatch.setattr(heat, "_MOST_FACTORISED", most_factorised)
    geometry = straight_box((1, 0.5, 0.5), 1500)
    x = geometry.positions[:, 0]
    truth, slope = x * (2 - x), 2 - 2 * x
    source = -np.exp(x) * ((1 + truth) * (slope - 2) + slope**2)  # -(k (1 + T) T')' for k = exp(x)
    temperature = heat.conduction(geometry.basis(), x, x == 0)(source)
    assert relative_error(temperature, truth) < 0.01


def test_the_basis_numbers_nodes_as_the_geometry_does():
    geometry = draw_geometry("heat", 150, seeded())
    basis = geometry.basis()
    assert isinstance(basis.elem, skfem.ElementTetP1)
    np.testing.assert_allclose(basis.doflocs.T, geometry.positions, atol=1e-9)


def test_bad_settings_are_refused():
    with pytest.raises(InputError, match="transport, helmholtz, heat, not 'wakes'"):
        draw_geometry("wakes", 500, seeded())
    with pytest.raises(InputError, match="nodes must be a whole number from 150"):
        draw_geometry("heat", 20, seeded())
    with pytest.raises(InputError, match="snapshots"):
        solve(draw_geometry("heat", 150, seeded()), 0, seeded())
