"""An open point that moves too little load for the ratings to show it, where only the feeders' heads are read."""

import numpy as np
import pytest

import lightning_gtl as gtl
from tests.substation import TIE, named, operated, substation, times


@pytest.fixture(scope="module")
def prepared():
    return gtl.Estimator.load().prepare(substation())


@pytest.mark.parametrize(
    ("first", "last", "amperes"), [(21, 47, False), (21, 47, True), (0, 25, False), (12, 35, False)]
)
def test_a_step_in_two_heads_names_the_switches_and_their_times(prepared, first, last, amperes):
    def move(net, t):
        net.switch.loc[[100 + TIE, 110], "closed"] = [first <= t <= last, not first <= t <= last]

    field = operated(substation(), move, count=48, stations=(), amperes=amperes)
    result = prepared.estimate(field.readings)
    assert set(named(result)) == {("switch", "switch", 100 + TIE), ("switch", "switch", 110)}
    assert set(zip(result.findings["start"], result.findings["end"], strict=True)) == {tuple(times(48)[[first, last]])}
    errors = np.abs(result.bus["vm_pu"].to_numpy().reshape(3, -1) - np.abs(field.voltage).reshape(3, -1))
    assert not (np.sqrt(np.mean(errors**2, axis=1)) > result.windows["bound_pu"]).any()


def test_a_step_in_one_head_is_a_customer(prepared):
    def start_work(net, t):
        net.load.loc[net.load["bus"].isin([6, 7]), "scaling"] *= 1.6 if t >= 21 else 0.2

    assert prepared.estimate(operated(substation(), start_work, count=48, stations=()).readings).findings.empty


def test_the_bound_allows_for_a_move_before_the_series_that_is_too_faint_to_name(prepared):
    net = substation()
    net.switch.loc[[100 + TIE, 110], "closed"] = [True, False]
    field = operated(net, count=16, stations=(4, 19))
    result = prepared.estimate(field.readings)
    assert result.findings.empty
    assert field.rmse(result) < result.certificate.bound_pu < 2 * field.rmse(result)
    assert "do not rule out a fault" in result.certificate.reason
