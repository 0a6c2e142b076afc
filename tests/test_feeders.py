import numpy as np
import pandapower.networks
import pytest

import lightning_gtl as gtl
from lightning_gtl.domains.power.feeders import generate_feeders
from lightning_gtl.domains.power.powerflow import power_flow
from tests.support import phasors, solved


def test_power_flow_agrees_with_pandapower():
    for feeder in generate_feeders(6, 2, gtl.FeederFamily(), seed=3):
        net = feeder.to_pandapower()
        net.sgen["p_mw"] = 0.0
        for demand, slack, voltage in zip(feeder.demand, feeder.slack, feeder.voltage, strict=True):
            net.load["p_mw"], net.load["q_mvar"], net.ext_grid["vm_pu"] = demand[1:].real, demand[1:].imag, slack
            assert np.abs(phasors(solved(net).res_bus) - voltage).max() < 1e-6


def test_the_unperturbed_feeder_is_case33bw():
    fixed = {"spread": (1, 1), "load_level": (1, 1), "slack": (1, 1), "buses": (33, 33)}
    (feeder,) = generate_feeders(1, 1, gtl.FeederFamily(moves=0, pv_share=0, scatter=0, **fixed), seed=0)
    expected = phasors(solved(pandapower.networks.case33bw()).res_bus)
    assert np.abs(feeder.voltage[0] - expected).max() < 1e-6


def test_feeders_are_seeded_distinct_and_span_the_sizes():
    feeders = list(generate_feeders(200, 1, gtl.FeederFamily(), seed=0))
    topologies = {feeder.grid.structure().topology for feeder in feeders}
    assert len(topologies) == 200
    assert {len(feeder.parents) + 1 for feeder in feeders} == set(range(14, 39))
    np.testing.assert_array_equal(next(generate_feeders(1, 1, gtl.FeederFamily(), seed=0)).voltage, feeders[0].voltage)
    others = generate_feeders(50, 1, gtl.FeederFamily(), seed=0, exclude=topologies)
    assert not topologies & {feeder.grid.structure().topology for feeder in others}


def test_a_diverging_snapshot_is_nan_and_spares_the_others():
    (feeder,) = generate_feeders(1, 2, gtl.FeederFamily(), seed=0)
    demand = np.stack([feeder.demand[0], 500 * feeder.grid.load])
    voltage = power_flow(feeder.grid, demand, feeder.slack[:, None] / 1.02)
    np.testing.assert_allclose(voltage[0], feeder.voltage[0], atol=1e-9)
    assert np.isnan(voltage[1]).all()


def test_a_family_with_too_few_topologies_is_refused():
    with pytest.raises(gtl.InputError, match="only 1 of 5 distinct"):
        list(generate_feeders(5, 1, gtl.FeederFamily(buses=(33, 33), moves=0), seed=0))
