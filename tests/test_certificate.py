from dataclasses import replace

import numpy as np
import ot
import pytest
import scipy.stats
import torch

import lightning_gtl as gtl
from lightning_gtl.certificate.calibration import conformal_quantile
from lightning_gtl.certificate.coverage import Coverage
from lightning_gtl.certificate.diagnostics import local_geometry
from lightning_gtl.certificate.distances import directions, sinkhorn_wasserstein, sliced_wasserstein
from lightning_gtl.certificate.evidence import Evidence
from lightning_gtl.certificate.latent_verdict import judge
from lightning_gtl.certificate.risk import calibrate
from lightning_gtl.certificate.verification import verify


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape))


def pot_sliced(x, y):
    return ot.sliced_wasserstein_distance(x.numpy(), y.numpy(), projections=directions(x.shape[-1]).numpy())


def evidence(graphs, seed):
    """Graphs whose risk grows with their latents' offset."""
    offset = normal(graphs, 1, 3, seed=seed)
    teacher = offset + normal(graphs, 8, 3, seed=seed + 1)
    student = teacher + 0.2 * normal(graphs, 8, 3, seed=seed + 2)
    risk = 1e-6 * offset.norm(dim=(1, 2)) * normal(graphs, seed=seed + 3).exp()
    return Evidence(
        names=[str(index) for index in range(graphs)],
        nodes=torch.full((graphs,), 20),
        teacher_latents=teacher,
        student_latents=student,
        teacher_risk=risk / 5,
        student_risk=risk,
        predicted_risk=risk * (0.5 * normal(graphs, seed=seed + 1000)).exp(),
        misfit=torch.ones(graphs),
        errors=normal(graphs * 8 * 20, 2, seed=seed).abs(),
        target_distances=torch.cdist(teacher, teacher),
    )


@pytest.mark.parametrize(("n", "m"), [(16, 16), (7, 40), (13, 5), (1, 9)])
def test_sliced_distance_matches_pot(n, m):
    x, y = normal(3, n, 6), 0.5 + 2 * normal(3, m, 6, seed=1)
    assert directions(6).shape == (6, 128)
    np.testing.assert_allclose(sliced_wasserstein(x, y), [pot_sliced(*pair) for pair in zip(x, y, strict=True)])
    np.testing.assert_allclose(sliced_wasserstein(x, y[0]), [pot_sliced(each, y[0]) for each in x])


@pytest.mark.parametrize("scale", [1e-3, 1, 100])
@pytest.mark.parametrize("paired", [False, True])
def test_sinkhorn_is_near_the_exact_distance_on_low_rank_latents(scale, paired):
    embed = scale * normal(3, 32, seed=2)
    x = normal(4, 16, 3) @ embed
    y = x + 0.1 * normal(4, 16, 3, seed=1) @ embed if paired else normal(4, 300, 3, seed=1) @ embed
    exact = [ot.emd2([], [], ot.dist(a.numpy(), b.numpy())) ** 0.5 for a, b in zip(x, y, strict=True)]
    np.testing.assert_allclose(sinkhorn_wasserstein(x, y), exact, rtol=0.05)


def test_sinkhorn_leaves_gradients_off():
    with torch.no_grad():
        sinkhorn_wasserstein(normal(1, 4, 2), normal(5, 2, seed=1))
        assert not torch.is_grad_enabled()


def test_conformal_quantile_has_the_finite_sample_correction():
    assert conformal_quantile(torch.arange(1.0, 101), 0.95) == 96
    assert conformal_quantile(torch.arange(1.0, 20), 0.95) == 19
    with pytest.raises(gtl.InputError, match="at least 19 calibration graphs, not 18"):
        conformal_quantile(torch.ones(18), 0.95)


def test_algorithm_1_step_by_step():
    reference, unseen = evidence(10, 0), evidence(40, 10)
    held_out = evidence(200, 20)
    calibration = calibrate(reference, held_out, "sliced", 0.9)
    summary = verify(calibration, reference, held_out, unseen, tolerance=1e-3).summary

    pairs = zip(reference.student_latents, reference.teacher_latents, strict=True)
    w_c = np.sqrt(np.mean([pot_sliced(*pair) ** 2 for pair in pairs]))
    w_x = np.array([pot_sliced(each, reference.student_latents.flatten(0, 1)) for each in unseen.student_latents])
    floor, risk, k = reference.teacher_risk.mean().item(), unseen.student_risk.numpy(), calibration.paper.lipschitz
    quantile = np.quantile(w_x, 0.9, method="inverted_cdf")
    expected = {"success_rate": np.mean(risk <= 1e-6), "w_x_quantile": quantile, "w_c": w_c}
    expected |= {"quantile_bound": floor + k * (w_c + quantile), "pass_rate": np.mean(risk <= floor + k * (w_c + w_x))}
    expected["w_x_rank_correlation"] = scipy.stats.spearmanr(w_x, risk).statistic
    assert {name: summary[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert calibration.interval_scale == pytest.approx([1.96, 1.96], rel=0.05)


def test_the_bound_holds_at_its_level_over_calibration_draws():
    reference, unseen = evidence(10, 0), evidence(500, 4)
    calibrations = [calibrate(reference, evidence(39, 8 + 4 * draw), "sliced", 0.9) for draw in range(40)]
    summaries = [verify(calibration, reference, reference, unseen, 1).summary for calibration in calibrations]
    for name in ("pass_rate", "conformal_pass_rate"):
        assert 0.87 < np.mean([summary[name] for summary in summaries]) < 0.93
    assert 0.95 < np.mean([summary["interval_coverage"] for summary in summaries]) < 0.985


def test_the_teacher_access_bound_is_equation_50():
    reference, held_out = evidence(10, 0), evidence(99, 20)
    summary = verify(calibrate(reference, held_out, "sliced", 0.9), reference, held_out, held_out, 1).summary
    w_s, w_x = (
        np.array([pot_sliced(each, getattr(reference, path).flatten(0, 1)) for each in getattr(held_out, path)])
        for path in ("teacher_latents", "student_latents")
    )
    required = ((held_out.student_risk - reference.teacher_risk.mean()).numpy() / (w_s + w_x)).clip(min=0)
    assert summary["teacher_access_lipschitz"] == pytest.approx(np.sort(required)[89], rel=1e-5)
    assert summary["required_lipschitz_p95"] == pytest.approx(np.percentile(required, 95), rel=1e-5)
    assert summary["teacher_access_pass_rate"] == pytest.approx(90 / 99, abs=0.011)


def test_local_geometry_sees_torn_neighbourhoods_and_separate_clusters():
    faithful = evidence(20, 0)
    assert local_geometry(faithful) == {"neighbourhood_preservation": 1, "connectivity": 1}
    torn = normal(20, 8, 3, seed=9) + 100 * (torch.arange(20) < 5)[:, None, None]
    found = local_geometry(replace(faithful, teacher_latents=torn))
    assert found == pytest.approx({"neighbourhood_preservation": 2 / 7, "connectivity": 0.75}, abs=0.07)


def test_nan_on_a_calibration_graph_sets_no_bound():
    held_out = evidence(30, 20)
    held_out.student_risk[3] = np.nan
    with pytest.raises(gtl.InputError, match="NaN"):
        calibrate(evidence(10, 0), held_out, "sliced", 0.9)


def test_a_collapsed_latent_is_not_certified():
    collapsed = replace(evidence(20, 0), student_latents=torch.ones(20, 8, 3))
    with pytest.raises(gtl.InputError, match="collapsed"):
        calibrate(collapsed, collapsed, "sliced", 0.9)


def test_the_screen_finds_the_shifted_candidates_farthest_first():
    candidates = normal(5, 32, 3, seed=1) + torch.tensor([0, 2, 0, 5, 0])[:, None, None]
    reference = normal(20, 32, 3)

    def uncovered(threshold, quantile):
        coverage = Coverage("sliced", threshold, quantile)
        return "".join(
            coverage.uncovered(coverage.w_s(dict(zip("abcde", candidates, strict=True)), reference), reference)
        )

    assert (uncovered(1, 0), uncovered(None, 1)[:2], uncovered(9, 0)) == ("db", "db", "")


def test_verdicts():
    calibration = calibrate(evidence(10, 0), evidence(30, 20), "sliced", 0.9)
    familiar, fits = calibration.reference[::4].double(), np.ones(20)
    certified = judge(calibration, familiar, 4e-6 * fits, fits)
    signs = certified.w_x ** calibration.weights["w_x"] * 1.5 ** calibration.weights["misfit"]
    assert (certified.verdict, certified.bound_pu) == (
        "certified",
        pytest.approx(calibration.constants["series"].margin * 2e-3 * signs),
    )
    for verdict, code, cause, arguments in [
        ("refused", "unlike_calibration", "unlike", (calibration, familiar + 9, fits, fits)),
        ("refused", "misfit", "do not fit", (calibration, familiar, fits, 5 * fits)),
        ("refused", "misfit", "do not fit", (calibration, familiar[:1], fits[:1], 20 * fits[:1])),
        (
            "refused",
            "misfit_in_windows",
            "snapshots 9 to 16",
            (calibration, familiar, fits, 0.5 + 1.5 * (np.arange(20) // 8 == 1)),
        ),
        ("refused", "not_finite", "NaN", (calibration, familiar * np.nan, fits, fits)),
        ("refused", "not_finite", "NaN", (calibration, familiar, fits * np.nan, fits)),
        ("undecided", "too_few_snapshots", "at least 8 snapshots", (calibration, familiar[:7], fits[:7], fits[:7])),
        ("undecided", "no_calibration", "no calibration", (None, familiar, fits, fits)),
    ]:
        certificate = judge(*arguments)
        assert (certificate.verdict, certificate.code, certificate.bound_pu) == (verdict, code, None)
        assert cause in certificate.reason
