"""Truth, estimate, error and interval as maps: what a report keeps, how it is drawn, and where it is sent."""

import copy
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lightning_gtl as gtl
from lightning_gtl.certificate.scores import score, with_intervals
from lightning_gtl.data.axes import in_box
from lightning_gtl.domains.field.simulators import draw_geometry, solve
from lightning_gtl.nn.architecture import Channels
from lightning_gtl.report import dashboard, figures
from lightning_gtl.report.surface import Surface
from lightning_gtl.training import loggers
from tests.support import fitted
from tests.test_answer import text_of
from tests.test_loggers import private_wandb_folders, wandb_history, wandb_records  # noqa: F401

NAME = "<script>$\\frac$"


def lattice(side, axes=2):
    return np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, side)] * axes), axis=-1).reshape(-1, axes)


def worst(points, truth, estimate, std=None, every=10, **task):
    """Of one snapshot [N, Y] with a sensor at every so many nodes, and three nodes of padding."""

    def padded(values):
        return None if values is None else torch.tensor(np.pad(values, ((0, 3), (0, 0))))[None, None]

    unread = (torch.arange(len(points) + 3) % every != 0)[None, None]
    channels, nodes = Channels("graph", 1, 1, 1, truth.shape[1], (), **task), torch.tensor([len(points)])
    return score(padded(estimate), padded(truth), unread, nodes, [NAME], channels, padded(points)[0], padded(std)).worst


def drawn(case):
    words = {"node_noun": "node", "units": "$\\frac$", "target_names": [], "answer": {"baselines": {"$\\frac$": 1}}}
    (figure,) = figures.maps({"worst": case} | words).values()
    figure.set_dpi(30)
    figure.draw_without_rendering()
    return figure


def panels(figure):
    """Each map and its colour bar, by title."""
    maps, bars = ([each for each in figure.axes if (each.get_label() == "<colorbar>") == bar] for bar in (False, True))
    return {axes.get_title(): (axes, bar) for axes, bar in zip(maps, bars, strict=True)}


def colour_at(axes, x, y):
    (image,) = axes.images
    (left, right, bottom, top), pixels = image.get_extent(), image.get_array()
    return pixels[int((y - bottom) / (top - bottom) * len(pixels)), int((x - left) / (right - left) * pixels.shape[1])]


@pytest.fixture(scope="module")
def report():
    rng = np.random.default_rng(0)
    graphs = [solve(draw_geometry("helmholtz", 150, rng), 2, rng) for _ in range(25)]
    for index, graph in enumerate(graphs):
        graph.name = f"{NAME} {index}"
    data = gtl.GraphDataModule(graphs, gtl.Meters((0.03, 0.055)), validation=3, calibration=19)
    callback = gtl.CertificateCallback(baselines={"a cheat": lambda graph, readings: 0.75 * graph.state})
    fitted(module := gtl.DualPathModule(), data, callbacks=callback, max_steps=1, num_sanity_val_steps=0)
    assert module.network.architecture.form == "chebyshev"
    (graph,) = [each for each in graphs if each.name == callback.report["worst"]["name"]]
    return json.loads(json.dumps(callback.report)) | {"graph": graph, "by_name": {each.name: each for each in graphs}}


def test_the_maps_hold_the_worst_channel_with_its_own_intervals_and_gaps():
    points = lattice(6)
    truth = 300 + 0.01 * points
    estimate = truth + [0, 0.002] * points
    truth[7] = np.nan
    case = worst(points, truth, estimate, std=1 + points)
    maps = with_intervals(case, [5.0, 2.0])["maps"]
    assert (case["channel"], maps["nodes"], maps["sensors"]) == (1, 36, [0, 10, 20, 30])
    assert maps["truth"][7] is maps["error"][7] is None
    found = np.array([*maps["positions"], maps["truth"], maps["estimate"], maps["error"], maps["interval"]], float)
    expected = [*points.T, truth[:, 1], estimate[:, 1], (estimate - truth)[:, 1], 2 + 2 * points[:, 1]]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
    assert json.loads(json.dumps(maps, allow_nan=False)) == maps
    assert "deviation" not in maps
    assert "interval" not in case["maps"]
    assert set(with_intervals(worst(points, truth, estimate), [5.0, 2.0])["maps"]["interval"]) == {2}


def test_a_target_of_the_whole_graph_has_no_maps():
    case = worst(lattice(3), np.ones((9, 1)), np.zeros((9, 1)), pooled=True)
    assert "maps" not in with_intervals(case, [1.0])
    assert figures.maps({"worst": case}) == {}
    assert with_intervals(None, [1.0]) is None


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_a_large_graph_is_thinned_but_keeps_its_sensors_and_its_largest_error(axes):
    points = np.random.default_rng(0).random((40_000, axes)) - 0.5
    estimate = np.zeros((len(points), 1))
    estimate[-1] = 7
    maps = worst(points, 0 * estimate, estimate, every=100)["maps"]
    assert 2000 < len(maps["truth"]) <= 3000 + 400 + 1
    np.testing.assert_allclose(np.array(maps["positions"]).T[maps["sensors"]], points[::100], atol=1e-5)
    assert max(maps["error"]) == 7
    assert len(worst(points, 0 * estimate, estimate, every=1)["maps"]["truth"]) <= 3001


@pytest.mark.parametrize(("family", "nodes"), [("transport", 400), ("helmholtz", 600)])
def test_the_filled_area_is_the_meshs_own(family, nodes):
    rng = np.random.default_rng(0)
    geometry = draw_geometry(family, nodes, rng, rare=True)
    points = in_box(solve(geometry, 1, rng).positions)
    area = np.abs(np.linalg.det(np.diff(points[geometry.cells], axis=1))).sum() / 2
    assert area < 0.85 * np.ptp(points, axis=0).prod()
    assert Surface.through(points).inside.mean() * np.ptp(points, axis=0).prod() == pytest.approx(area, rel=0.02)


@pytest.mark.parametrize("flat_axes", [0, 1])
def test_a_plane_shows_its_values_sensors_gaps_and_hole(flat_axes):
    points = lattice(21)
    points = points[np.linalg.norm(points, axis=1) > 0.2]
    truth = np.where(points[:, 1:] > 0.4, np.nan, points[:, :1])
    case = worst(np.pad(points, ((0, 0), (flat_axes, 0))), truth, 2 * points[:, :1] + 0.25)
    found = panels(drawn(with_intervals(case, [3.0])))
    limits = [bar.get_ylim() for _, bar in found.values()]
    np.testing.assert_allclose(limits, [(-0.75, 1.25), (-0.75, 1.25), (-0.75, 0.75), (0, 3)])
    for axes, _ in found.values():
        assert (axes.get_aspect(), colour_at(axes, 0, 0)[3], colour_at(axes, 0.3, 0.3)[3]) == (1, 0, 1)
        np.testing.assert_allclose(axes.lines[-1].get_xydata(), points[::10], atol=1e-5)
    truth, estimate, error, _ = (axes for axes, _ in found.values())
    # Both are 0.25 at these places.
    np.testing.assert_allclose(colour_at(truth, 0.25, -0.3), colour_at(estimate, 0, -0.3), atol=0.01)
    assert colour_at(error, 0.45, 0)[0] > 0.4 > colour_at(error, 0.45, 0)[2]
    assert [np.ptp(colour_at(each, 0, 0.48)[:3]) == 0 for each in (truth, estimate, error)] == [True, False, True]


def test_classes_are_not_blended_and_have_no_interval():
    points = lattice(8)
    truth, estimate = (np.eye(3)[2 * (points[:, 0] > edge)] for edge in (0, 0.3))
    case = with_intervals(worst(points, truth, estimate, labelled=True), [1.0] * 3)
    assert sum(case["maps"]["error"]) == 16
    found = panels(drawn(case))
    assert list(found) == ["True class", "Estimated class", "Error"]
    assert len(np.unique(found["True class"][0].images[0].get_array()[5], axis=0)) == 2


def test_a_line_is_drawn_in_order_with_its_band_and_a_body_as_dots():
    points = lattice(11, 1)[::-1]
    above, below = drawn(with_intervals(worst(points, points, 3 * points), [2.0])).axes
    np.testing.assert_allclose([each.get_ydata() for each in above.lines[:2]], np.outer([1, 3], points[::-1]))
    assert np.ptp(below.collections[0].get_paths()[0].vertices[:, 1]) == 4

    points = lattice(4, 3)
    found = panels(drawn(with_intervals(worst(points, points[:, 2:], 0 * points[:, 2:]), [2.0])))
    assert [(axes.name, len(axes.collections[0].get_offsets())) for axes, _ in found.values()] == [("3d", 64)] * 4


@pytest.mark.parametrize(
    "points", [np.zeros((1, 2)), np.zeros((5, 3)), lattice(5, 1) * [1, 1]], ids=["one", "same", "skew"]
)
def test_nodes_that_span_no_area_and_a_constant_field_are_drawn(points):
    ones = np.ones((len(points), 1))
    axes = drawn(with_intervals(worst(points, ones, ones), [float("inf")])).axes[0]
    assert len(axes.collections[0].get_offsets() if axes.collections else axes.lines[0].get_xydata()) == len(points)


def test_a_fit_on_a_complex_field_opens_its_page_with_maps(report):
    case, graph = report["worst"], report["graph"]
    np.testing.assert_allclose(case["maps"]["truth"], graph.target[case["snapshot"], :, case["channel"]], atol=1e-3)
    np.testing.assert_allclose(np.transpose(case["maps"]["positions"]), in_box(graph.positions), atol=1e-4)
    assert case["maps"]["sensors"] == sorted(np.array(case["place"])[case["read"]])
    assert min(case["maps"]["interval"]) > 0
    page = text_of(report)
    assert '<div class="figures paired wide-2"> <figure><figcaption>Maps of a typical unseen graph' in page
    assert "Maps of the worst graph" in page
    assert "<script>" not in page


def test_the_typical_case_is_the_median_graph_beside_the_best_baseline(report):
    case, graphs = report["typical"], report["graphs"]
    assert case["name"] == graphs["name"][np.argsort(graphs["unread_error"])[1]]
    truth = report["by_name"][case["name"]].target[case["snapshot"], :, case["channel"]]
    np.testing.assert_allclose(case["maps"]["truth"], truth, atol=1e-3)
    np.testing.assert_allclose(case["maps"]["baseline"], 0.75 * truth, atol=1e-3)
    assert min(case["maps"]["interval"]) > 0
    squares = [np.square(report["by_name"][name].target).sum(-1).mean() for name in graphs["name"]]
    assert next(iter(report["answer"]["baselines"].items())) == (
        "a cheat",
        pytest.approx(np.mean(squares) ** 0.5 / 4, 0.05),
    )


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_median_snapshot_is_drawn_with_its_sensors_and_its_baseline(axes):
    points = torch.tensor(lattice(4, axes))[None]
    truth = torch.zeros(1, 3, 4**axes, 1)
    estimate = truth + torch.tensor([3.0, 1.0, 2.0])[:, None, None]
    unread = (torch.arange(4**axes) > 0).expand(1, 3, -1)
    scored = estimate, truth, unread, torch.tensor([4**axes]), [NAME], Channels("graph", 1, 1, 1, 1, ()), points
    figure = drawn(with_intervals(score(*scored, typical=True, baseline=2 * estimate).worst, [1.0]))
    if axes == 1:
        assert [line.get_ydata()[0] for line in figure.axes[0].lines[:3]] == [0, 2, 4]
    else:
        titles = [*panels(figure)]
        assert [*titles[:3], titles[4]] == ["1 sensor", "Estimate: RMSE 2", "Truth", "Best baseline: RMSE 4"]


def test_a_baseline_of_the_wrong_shape_is_refused(report):
    data = gtl.GraphDataModule([*report["by_name"].values()], validation=1, calibration=19)
    callback = gtl.CertificateCallback(baselines={"mine": lambda graph, readings: readings[0]})
    with pytest.raises(gtl.InputError, match=r"the baseline 'mine' must give \[2, \d+, 2\]"):
        fitted(gtl.DualPathModule(), data, callbacks=callback, num_sanity_val_steps=0)
    with pytest.raises(gtl.InputError, match="baselines must map names to functions"):
        gtl.CertificateCallback(baselines=[np.nan_to_num])


def test_a_report_without_maps_or_with_a_partial_history_has_a_page(report):
    older = copy.deepcopy(report) | {"distance": "sinkhorn"}
    del older["typical"]
    del older["worst"]["maps"]
    older["history"].append({"epoch": 1, "val/student": 0.5, "expansion/coverage": 0.5, "expansion/added": 3.0})
    page = text_of(older)
    assert "Maps of" not in page
    assert "with the Sinkhorn distance" in page
    assert dashboard.media(older)["tables/expansion"].get_column("expansion/added") == [3]


def test_a_pass_rate_falls_once_whatever_lies_between_two_certificates():
    def message(*rates):
        names = "certificate/conformal_pass_rate", "certificate/pass_rate"
        history = [{"epoch": epoch} | dict.fromkeys(names if rate else (), rate) for epoch, rate in enumerate(rates)]
        run = {"level": 0.95, "history": history, "graphs": {"name": range(50)}, "calibration_graphs": 50}
        return dashboard.fallen_pass_rate(run)

    assert "fell to 20% in epoch 2" in message(1, None, 0.2)
    assert message(1, 0.2, None) is message(0.2, None, 0.2) is message(None) is None


def test_tensorboard_and_wandb_get_the_maps(report, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "PICTURES", ())
    board = TensorBoardLogger(tmp_path)
    trainer = SimpleNamespace(loggers=[board, WandbLogger(save_dir=tmp_path)], is_global_zero=True, global_step=1)
    loggers.publish_charts(trainer, report)
    board.finalize("success")
    (image,) = EventAccumulator(board.log_dir).Reload().Images("answer/maps")
    history = wandb_history(wandb_records(tmp_path))
    assert [image.width] == history["answer/maps|width"] == [1320]
    assert history["answer/maps|caption"][0].startswith(NAME)
    assert gtl.wandb_workspace("team", "fields").sections[0].panels[1].media_keys == [
        "answer/typical_maps",
        "answer/maps",
    ]
    assert history["answer/typical_maps|width"] == [1320]
