"""Findings and windows, on fields that pandapower solves."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

import lightning_gtl as gtl
from lightning_gtl.domains.power.grid import QUANTITIES
from tests.substation import TIE, named, operated, setting, substation, times
from tests.support import phasors


@pytest.fixture(scope="module")
def prepared():
    return gtl.Estimator.load().prepare(substation())


@pytest.fixture(scope="module")
def sound():
    return operated(substation(), count=96)


def failing(result, field):
    """The certified windows whose bound does not hold."""
    squares = pd.Series(np.abs(phasors(result.bus) - field.voltage.ravel()) ** 2, result.bus["time"])
    return [
        row.start for row in result.windows.itertuples() if squares[row.start : row.end].mean() ** 0.5 > row.bound_pu
    ]


def test_a_sound_series_is_certified_window_by_window(prepared, sound):
    result = prepared.estimate(sound.readings)
    assert result.findings.columns.tolist() == ["kind", "element", "index", "start", "end", "evidence", "remedy"]
    assert result.findings.empty
    assert not result.notes
    assert result.windows.columns.tolist() == ["start", "end", "verdict", "bound_pu", "reason"]
    assert result.windows["start"].tolist() == times(96)[::16].tolist()
    assert result.windows["end"].tolist() == times(96)[15::16].tolist()
    assert (result.windows["verdict"] == "certified").all()
    assert not failing(result, sound)
    assert result.meters[["element", "index", "side", "quantity", "readings"]].iloc[-1].tolist() == [
        "line",
        12,
        "from",
        "q_mvar",
        96,
    ]
    assert result.meters["w_r"].max() < 1.2


def test_a_single_snapshot_gets_a_verdict_and_a_wider_bound(prepared, sound):
    whole, holds = prepared.estimate(sound.readings).certificate, []
    for voltage, (_, rows) in zip(sound.voltage[:20], sound.readings.groupby("time"), strict=False):
        result = prepared.estimate(rows)
        assert result.windows[["verdict", "bound_pu"]].to_numpy().tolist() == [
            ["certified", result.certificate.bound_pu]
        ]
        holds.append(
            (np.abs(phasors(result.bus) - voltage) ** 2).mean() ** 0.5
            < result.certificate.bound_pu
            < 3 * whole.bound_pu
        )
    assert sum(holds) >= 18


def test_one_odd_window_in_many_is_refused_alone(prepared, sound):
    readings = pd.concat(
        [sound.readings.assign(time=sound.readings["time"] + pd.Timedelta(days=day)) for day in range(4)],
        ignore_index=True,
    )
    odd = readings["time"].between(*times(48)[[32, 47]])
    readings.loc[odd, "vm_pu"] += np.random.default_rng(0).normal(0, 0.03, odd.sum())
    result = prepared.estimate(readings)
    assert np.flatnonzero(result.windows["verdict"] != "certified").tolist() == [2]
    assert result.certificate.verdict == "certified"
    assert "1 of 24 windows are not certified" in result.certificate.reason


def test_a_moved_open_point_is_named_with_its_switches_and_times(prepared):
    def move(net, t):
        net.switch.loc[[100 + TIE, 103], "closed"] = [t >= 32, t < 32]

    field = operated(substation(), move, count=64)
    result = prepared.estimate(field.readings)
    assert set(named(result)[:2]) == {("switch", "switch", 100 + TIE), ("switch", "switch", 103)}
    assert set(result.findings["kind"]) == {"switch"}
    assert result.findings.loc[0, ["start", "end"]].tolist() == times(64)[[32, 63]].tolist()
    assert result.windows["verdict"].tolist() == ["certified"] * 2 + ["refused"] * 2
    assert result.certificate.verdict == "refused"
    assert "open point" in result.certificate.reason


def test_a_tie_may_be_a_line_out_of_service():
    net, moved = substation(), substation()
    for each, dead in ((net, TIE), (moved, 9)):
        each.switch = each.switch.iloc[:0]
        each.line.loc[dead, "in_service"] = False
    result = gtl.Estimator.load().estimate(net, operated(moved, count=16).readings)
    assert set(named(result)[:2]) == {("switch", "line", TIE), ("switch", "line", 9)}


@pytest.mark.parametrize(
    ("lines", "factor", "head"), [(slice(None), 2, None), (slice(None), 0.5, None), (slice(6, 11), 2, 6)]
)
def test_wrong_lengths_are_named_with_their_factor(prepared, lines, factor, head):
    net = substation()
    net.line.loc[lines, "length_km"] *= factor
    result = prepared.estimate((field := operated(net)).readings)
    assert named(result) == [("impedance", "line", head)]
    assert f"have {factor} times" in result.findings["evidence"][0]
    assert not failing(result, field)


@pytest.mark.parametrize(
    ("kind", "place", "column", "fault"),
    [
        ("bias", {"bus": 13}, "vm_pu", lambda values: values + 0.012),
        ("bias", {"bus": 4}, "p_mw", lambda values: 1000 * values),
        ("stuck", {"bus": 1}, "vm_pu", lambda values: values.iloc[0]),
        ("stuck", {"bus": 19}, "vm_pu", lambda values: 0.0),
        ("stuck", {"line": 6}, "p_mw", lambda values: values.iloc[0]),
    ],
)
def test_a_faulty_meter_is_named_and_allowed_for(prepared, sound, kind, place, column, fault):
    readings, ((element, index),) = sound.readings.copy(), place.items()
    readings.loc[readings[element] == index, column] = fault(readings[column][readings[element] == index])
    result = prepared.estimate(readings)
    assert named(result) == [(kind, element, index)]
    assert any(kind in note and f"{element} {index}" in note for note in result.notes)
    assert result.meters.query("findings != ''")[["element", "index"]].drop_duplicates().to_numpy().tolist() == [
        [element, index]
    ]
    assert not failing(result, sound)


def test_coarse_digits_and_held_values_are_not_stuck(prepared, sound):
    readings = sound.readings.assign(vm_pu=(sound.readings["vm_pu"] * 230).round() / 230)
    hourly = readings["bus"] == 4
    readings.loc[hourly, "p_mw"] = readings["p_mw"][hourly].to_numpy()[::4].repeat(4)
    assert prepared.estimate(readings).findings.empty


def test_a_clock_that_is_off_is_named_with_its_lag(prepared, sound):
    readings = sound.readings.copy()
    readings.loc[readings["bus"] > 1, "time"] += pd.Timedelta(hours=1)
    result = prepared.estimate(readings[readings["time"].isin(times(96)[4:])])
    assert set(named(result)) == {("clock", "bus", bus) for bus in (4, 7, 10, 13, 19)}
    assert "4 snapshots late" in result.findings["evidence"][0]
    assert (result.windows["verdict"] == "refused").all()


@pytest.fixture(scope="module")
def tripped():
    return operated(
        substation(),
        setting("line", "in_service", lambda t: (np.arange(19) != 6) | (t not in range(18, 24))),
    )


def test_a_dead_feeder_is_reported_dead(prepared, tripped):
    result = prepared.estimate(tripped.readings)
    np.testing.assert_array_equal(result.bus["vm_pu"].isna(), np.isnan(tripped.voltage).ravel())
    assert tripped.rmse(result) < 0.0015
    assert named(result) == [("outage", "line", 6)]
    assert result.findings.loc[0, ["start", "end"]].tolist() == times(32)[[18, 23]].tolist()
    assert result.windows["verdict"].tolist() == ["certified", "refused"]
    assert result.certificate.code == "outage"


def test_solve_finds_the_same_outage(prepared, tripped):
    at_buses = tripped.readings.dropna(subset="bus").drop(columns=["line", "side"])
    index = pd.MultiIndex.from_product([times(32), range(20)])
    values = at_buses.set_index(["time", "bus"]).reindex(index=index, columns=QUANTITIES).to_numpy().reshape(32, 20, 4)
    voltage = prepared.solve(values)
    # Without the head's meter, the feeder is surely dead only from its first voltmeter on.
    assert np.flatnonzero(np.isnan(voltage[20])).tolist() == [10, 11, 12, 13]
    np.testing.assert_allclose(voltage.ravel(), phasors(prepared.estimate(at_buses).bus), atol=1e-12)


def test_one_meter_alone_raises_a_doubt_and_a_glitch_none(prepared, tripped, sound):
    result = prepared.estimate(tripped.readings[~tripped.readings["bus"].isin([10, 13])])
    assert named(result) == [("outage", "line", 6)]
    assert result.bus["vm_pu"].notna().all()
    assert result.windows["verdict"][1] == "refused"
    glitch = sound.readings.copy()
    glitch.loc[glitch["bus"].isin([10, 13]) & (glitch["time"] == times(5)[4]), "vm_pu"] = 0.0
    result = prepared.estimate(glitch)
    assert result.findings.empty
    assert len(result.rejected) == 2


def test_unlisted_generation_is_found_from_the_feeders_meters(prepared):
    net = substation()
    pp.create_sgen(net, 18, 5.0)
    result = prepared.estimate(operated(net).readings)
    ((kind, _, bus),) = named(result)
    assert kind == "generation"
    assert 16 <= bus <= 18


def test_a_live_snapshot_of_a_tripped_feeder_is_not_certified(prepared, tripped):
    readings = tripped.readings
    result = prepared.estimate(readings[~readings["bus"].isin([10, 13]) & (readings["time"] == times(21)[20])])
    assert result.certificate.code == "outage"


def test_a_blackout_is_named_and_does_not_steer_the_ranking(prepared, sound):
    dark, then = sound.readings.copy(), sound.readings["time"] < times(7)[6]
    dark.loc[then, ["vm_pu", "p_mw", "q_mvar"]] *= 0
    assert named(prepared.estimate(dark)) == [("outage", "bus", 0)]
    pd.testing.assert_frame_equal(prepared.rank_meters(dark), prepared.rank_meters(dark[~then]))
    with pytest.raises(gtl.InputError, match="outage of the whole grid"):
        prepared.estimate(dark[then])


def test_a_ring_that_opens_leaves_no_bus_dead():
    net, opened = substation(), substation()
    net.switch["closed"] = opened.switch["closed"] = True
    opened.line.loc[0, "in_service"] = False
    result = gtl.Estimator.load().estimate(net, operated(opened, count=16).readings)
    assert "outage" not in set(result.findings["kind"])
    assert result.bus["vm_pu"].notna().all()
    assert result.certificate.verdict == "refused"


def test_meter_faults_are_found_across_known_states(prepared):
    steps = np.arange(96) // 5 % 3 - 1
    field = operated(substation(), setting("trafo", "tap_pos", lambda t: steps[t]), count=96)
    states = pd.DataFrame({"time": times(96), "element": "trafo", "index": 0, "value": steps})
    late, stuck = field.readings.copy(), field.readings.copy()
    late.loc[late["bus"] > 1, "time"] += pd.Timedelta(hours=1)
    assert set(prepared.estimate(late[late["time"].isin(times(96)[4:])], states=states).findings["kind"]) == {"clock"}
    then = (stuck["bus"] == 13) & stuck["time"].between(*times(71)[[40, 70]])
    stuck.loc[then, "vm_pu"] = stuck["vm_pu"][then].iloc[0]
    findings = prepared.estimate(stuck, states=states).findings
    assert findings[["kind", "index", "start", "end"]].to_numpy().tolist() == [["stuck", 13, *times(71)[[40, 70]]]]
