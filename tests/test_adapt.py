"""Learning a site from its past readings."""

import copy
from pathlib import Path

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.toolbox import merge_nets

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.deploy.model_file import BUNDLED
from lightning_gtl.domains.power.site import factor_model, perturbation
from lightning_gtl.domains.power.slack_law import OWN_STD, slack_law
from lightning_gtl.domains.power.solver.system import PRIOR_COLUMNS
from tests.substation import Field, operated, substation, times
from tests.test_solver import power_covariance

FIXTURES = Path(__file__).parent / "fixtures"
HABITS = np.random.default_rng(5).lognormal(-0.1, 0.5, 18)
UNMETERED = [2, 3, 5, 6, 8, 9, 11, 12, 14, 15, 16, 17, 18]


def as_they_live(net, t):
    net.load["scaling"] *= HABITS


@pytest.fixture(scope="module")
def prepared():
    return gtl.Estimator.load().prepare(substation())


@pytest.fixture(scope="module")
def history():
    past = operated(substation(), as_they_live, count=128, seed=1)
    smart = past.results["bus"][["p_mw"]].assign(time=times(128).repeat(20), bus=np.tile(range(20), 128))
    return pd.concat([past.readings, smart[smart["bus"].isin(UNMETERED[:-3])]])


@pytest.fixture(scope="module")
def live():
    return operated(substation(), as_they_live)


@pytest.fixture(scope="module")
def site(prepared, history):
    return prepared.adapt(history)


def test_a_history_cuts_the_error_in_unmetered_power(prepared, site, live):
    plain, adapted = (each.estimate(live.readings) for each in (prepared, site))
    errors = [
        (each.bus["p_mw"] - live.results["bus"]["p_mw"])[each.bus["bus"].isin(UNMETERED)].std()
        for each in (plain, adapted)
    ]
    assert errors[1] < 0.6 * errors[0]
    assert live.rmse(adapted) < min(live.rmse(plain), adapted.certificate.bound_pu)


def test_a_site_file_gives_the_same_estimate_whatever_the_switches(site, live, tmp_path):
    site.save(path := tmp_path / "site.safetensors")
    pp.to_json(substation(), tmp_path / "grid.json")
    again = gtl.Estimator.load().prepare(tmp_path / "grid.json", site=path)
    pd.testing.assert_frame_equal(again.estimate(live.readings).bus, site.estimate(live.readings).bus)
    moved = substation()
    moved.switch.loc[[118, 103], "closed"] = [True, False]
    states = pd.DataFrame({"element": "switch", "index": [118, 103], "value": [1, 0]})
    readings = operated(copy.deepcopy(moved), as_they_live, count=2).readings
    expected = gtl.Estimator.load().prepare(moved, site=path).estimate(readings).bus
    pd.testing.assert_frame_equal(site.estimate(readings, states=states).bus, expected)


def test_a_stored_site_opens(prepared, live):
    stored = gtl.Estimator.load().prepare(substation(), site=FIXTURES / "format-2/site.safetensors")
    assert live.rmse(stored.estimate(live.readings)) < live.rmse(prepared.estimate(live.readings))


def test_another_grid_and_another_file_are_refused(site, tmp_path):
    site.save(path := tmp_path / "site.safetensors")
    larger, rewired, rerated, estimator = substation(), substation(), substation(), gtl.Estimator.load()
    pp.create_line(larger, 19, pp.create_bus(larger, 20), 1.0, "NA2XS2Y 1x95 RM/25 12/20 kV")
    rewired.line.loc[17, "from_bus"], rerated.load.loc[3, "p_mw"] = 16, 0.9
    for net, cause in (
        (larger, "20 buses, and this one 21"),
        (rewired, "branches differ"),
        (rerated, "differ at bus 5"),
    ):
        with pytest.raises(gtl.InputError, match=f"site.safetensors: it is of another grid .*{cause}"):
            estimator.prepare(net, site=path)
    with pytest.raises(gtl.InputError, match="not a site's"):
        estimator.prepare(substation(), site=BUNDLED["estimator"])
    with pytest.raises(gtl.InputError, match="is a site's"):
        gtl.Estimator.load(path)
    path.write_bytes(path.read_bytes()[:-8] + bytes(range(8)))
    with pytest.raises(gtl.InputError, match=r"the site file .* is damaged"):
        estimator.prepare(substation(), site=path)


def test_a_history_that_cannot_teach_is_refused(prepared, history, tmp_path):
    with pytest.raises(gtl.InputError, match=r"needs 32 snapshots .* 20 of 20"):
        prepared.adapt(history[history["time"] < times(21)[20]])
    with pytest.raises(gtl.InputError, match="signs reversed"):
        prepared.adapt(history.assign(p_mw=-history["p_mw"], q_mvar=-history["q_mvar"]))
    with pytest.raises(gtl.InputError, match="nothing to save"):
        prepared.save(tmp_path / "site")
    with pytest.raises(gtl.InputError, match="adapting needs an 'anchored' model with conditioning"):
        gtl.Estimator.load(FIXTURES / "format-1/paper.safetensors").prepare(substation()).adapt(history)


def test_the_commands_do_as_the_library(site, history, live, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pp.to_json(substation(), "grid.json")
    history.to_parquet("past.parquet")
    live.readings.to_parquet("live.parquet")
    Path("states.csv").write_text("time,element,index,value\n2026-03-02 07:45,trafo,0,1\n")
    assert main(["adapt", "grid.json", "past.parquet", "--out", "site.safetensors"]) == 0
    flags = ["--site", "site.safetensors", "--states", "states.csv", "--out", "out"]
    assert main(["estimate", "grid.json", "live.parquet", *flags]) == 0
    expected = site.estimate(live.readings, states="states.csv")
    np.testing.assert_allclose(pd.read_csv("out/bus.csv")["vm_pu"], expected.bus["vm_pu"], atol=1e-9)
    for name in ("windows", "findings", "meters", "overloads"):
        assert pd.read_csv(f"out/{name}.csv".replace("meters", "meter_health")).shape == getattr(expected, name).shape
    assert main(["adapt", "grid.json", "past.parquet", "--out", "past.parquet"]) == 2


def test_perturbations_have_the_priors_covariance_and_the_factor_model_recovers_it():
    rng, prior = np.random.default_rng(0), np.zeros((30, PRIOR_COLUMNS))
    prior[:, 2:5], prior[:, 6], prior[:, 8:] = [0.5, 0.2, 0.3], 1, rng.normal(0, 0.5, (30, 10))
    draws = perturbation(np.tile(prior, (8000, 1, 1)), rng)[..., :2]
    np.testing.assert_allclose(np.cov(draws.reshape(8000, -1).T), power_covariance(prior), atol=0.2)
    found = factor_model(draws + 3, rng)
    np.testing.assert_allclose(found.mean, 3, atol=0.1)
    fitted = found._replace(share=np.ones(30)).blended(prior[None], np.zeros(30, bool))[0]
    np.testing.assert_allclose(power_covariance(fitted), power_covariance(prior), atol=0.4)


def two_substations(count, second_slack, seed):
    """Each is solved by pandapower. Both slacks follow one curve, and ``second_slack(t)`` is added to the second."""
    net = merge_nets(substation(), substation(), validate=False, net2_reindex_log_level=None)

    def shift(field, t):
        field.ext_grid["vm_pu"] += second_slack(t)

    first, second = operated(substation(), count=count, seed=seed), operated(substation(), shift, count, seed=seed + 1)
    moved = second.readings.assign(bus=second.readings["bus"] + 20, line=second.readings["line"] + 19)
    readings = pd.concat([first.readings, moved], ignore_index=True).assign(vm_pu_std=0.001)
    return net, Field(readings, np.c_[first.voltage, second.voltage], {})


@pytest.mark.slow
def test_slacks_that_moved_together_inform_each_other_until_they_part(tmp_path):
    net, past = two_substations(64, lambda t: 0, seed=1)
    gtl.Estimator.load().prepare(net).adapt(past.readings).save(tmp_path / "site")
    plain, site = (gtl.Estimator.load().prepare(net, site=path) for path in (None, tmp_path / "site"))
    live = two_substations(16, lambda t: 0, seed=3)[1]
    # The second substation keeps one poor voltmeter.
    readings = live.readings.copy()
    readings.loc[readings["bus"] >= 20, "vm_pu_std"] = 0.004
    readings.loc[readings["bus"] > 20, "vm_pu"] = np.nan
    readings.loc[readings["bus"] == 20, "vm_pu"] += 0.001
    assert live.rmse(site.estimate(readings)) < 0.8 * live.rmse(plain.estimate(readings))
    parted = two_substations(16, lambda t: 0.012, seed=3)[1]
    assert parted.rmse(site.estimate(parted.readings)) < 1.2 * parted.rmse(plain.estimate(parted.readings))


@pytest.mark.parametrize(("own", "expected"), [(0.001, 0.001), (0.006, 0)])
def test_a_slacks_own_part_is_told_from_the_estimates_errors(own, expected):
    rng = np.random.default_rng(0)
    estimates = rng.normal(0, 0.008, (4000, 1)) + rng.normal([0.01, 0, -0.02], np.hypot(own, 0.001), (4000, 3))
    np.testing.assert_allclose(slack_law(estimates, np.full((4000, 3), 1e-6))[:, OWN_STD], expected, rtol=0.1)


def test_redrawing_an_unmetered_customer_from_the_model_does_not_make_its_fit_drift():
    """With nothing read there, a round of EM must leave its regression on the others where it was."""
    rng = np.random.default_rng(0)
    size, own = rng.lognormal(0, 1, (60, 1)), rng.lognormal(-1, 1, (60, 1))
    powers = size * (np.tensordot(rng.normal(size=(1500, 30)), rng.normal(size=(30, 60, 2)) / 4, 1))
    powers += size * own * rng.normal(size=powers.shape)
    metered, predictions = powers[:, 1:].reshape(1500, -1), []
    for _ in range(6):
        site = factor_model(powers, rng)._replace(share=np.ones(60))
        law = power_covariance(site.blended(np.zeros((1, 60, PRIOR_COLUMNS)), np.zeros(60, bool))[0])
        slope = np.linalg.solve(law[2:, 2:], law[2:, :2])
        predictions.append(metered @ slope)
        powers[:, 0] = predictions[-1] + rng.multivariate_normal([0, 0], law[:2, :2] - law[:2, 2:] @ slope, 1500)
    assert np.std(predictions[-1] - predictions[0]) < 0.4 * np.std(predictions[0])
