"""Angles with a reference of their own, against pandapower's power flow."""

import numpy as np
import pandas as pd
import pytest

import lightning_gtl as gtl
from tests.substation import named, operated, substation, times
from tests.support import phasors

COUNT = 16
ANYWHERE = np.random.default_rng(0).uniform(-180, 180, COUNT)


@pytest.fixture(scope="module")
def prepared():
    return gtl.Estimator.load().prepare(substation())


@pytest.fixture(scope="module")
def field():
    return operated(substation(), count=COUNT)


def with_angles(field, buses, offset):
    readings = field.readings
    snapshot, bus = times(COUNT).get_indexer(readings.time), readings.bus.fillna(0).astype(int)
    angle = np.angle(field.voltage[snapshot, bus], deg=True) + np.broadcast_to(offset, COUNT)[snapshot]
    angle += np.random.default_rng(1).normal(0, 0.1, len(angle))
    return readings.assign(va_degree=np.where(readings.bus.isin(buses), (angle + 180) % 360 - 180, np.nan))


def reference_notes(result):
    return [note for note in result.notes if "reference of their own" in note]


@pytest.mark.parametrize("buses", [(0, 1, 7, 13, 19), (7, 13, 19), (7,)])
@pytest.mark.parametrize("offset", [1.0, ANYWHERE], ids=["a degree", "anywhere"])
def test_an_offset_of_all_angles_is_taken_out(prepared, field, buses, offset):
    result = prepared.estimate(with_angles(field, buses, offset))
    assert result.certificate.verdict == "certified"
    assert field.rmse(result) < min(0.0006, result.certificate.bound_pu)
    assert result.rejected.empty
    assert result.findings.empty
    (note,) = reference_notes(result)
    assert float(note.split("first ")[1].split()[0]) == pytest.approx(np.ravel(offset)[0], abs=0.3)


def test_angles_in_the_nets_reference_still_tell_the_load(prepared, field):
    readings = with_angles(field, (7, 13, 19), 0.0).dropna(subset="bus").drop(columns=["line", "side"])
    result = prepared.estimate(readings)
    assert not reference_notes(result)
    assert field.rmse(result) < 0.7 * field.rmse(prepared.estimate(readings.drop(columns="va_degree")))


def test_an_offset_that_only_the_series_shows_is_in_the_bound(prepared, field):
    readings = with_angles(field, (0, 1, 7, 13, 19), 0.25).dropna(subset="bus").drop(columns=["line", "side"])
    result = prepared.estimate(readings)
    assert 0.002 < field.rmse(result) < result.certificate.bound_pu


@pytest.mark.parametrize(("buses", "offset"), [((7, 13), 0.0), ((0, 1, 7, 13, 19), 40.0)])
def test_one_wrong_angle_is_set_aside(prepared, field, buses, offset):
    readings = with_angles(field, buses, offset)
    readings.loc[(readings.bus == 7) & (readings.time == times(COUNT)[3]), "va_degree"] += 3
    result = prepared.estimate(readings)
    assert result.rejected[["bus", "quantity"]].to_numpy().tolist() == [[7, "va_degree"]]
    assert result.certificate.verdict == "certified"
    assert field.rmse(result) < 0.0006


@pytest.mark.parametrize("buses", [(1, 7, 13, 19), (7, 13, 19), (7,)])
@pytest.mark.parametrize("offset", [0.3, -0.3])
def test_an_offset_that_passes_for_load_is_in_the_bound(prepared, field, buses, offset):
    readings = with_angles(field, buses, offset).dropna(subset="bus").drop(columns=["line", "side"])
    result = prepared.estimate(readings)
    assert result.findings.empty
    assert field.rmse(result) < result.certificate.bound_pu < 0.012


@pytest.mark.parametrize(("bus", "bias"), [(7, 1), (7, 3), (0, 120)])
def test_one_biased_angle_is_named(prepared, field, bus, bias):
    readings = with_angles(field, (0, 1, 7, 13, 19), 0.0)
    readings.loc[readings.bus == bus, "va_degree"] += bias
    result = prepared.estimate(readings)
    assert named(result) == [("bias", "bus", bus)]
    assert result.findings["evidence"][0].startswith("va_degree")
    assert field.rmse(result) < result.certificate.bound_pu < 0.003


def in_radians(field, buses):
    readings = with_angles(field, buses, 0.0)
    return readings.assign(va_degree=np.deg2rad(readings.va_degree))


@pytest.mark.parametrize("buses", [(0, 7), (7, 13, 19)])
def test_radians_behind_a_phase_shift_are_refused_unless_the_header_says_so(prepared, field, buses):
    readings = in_radians(field, buses)
    with pytest.raises(gtl.InputError, match="seem to be in radians"):
        prepared.estimate(readings)
    result = prepared.estimate(readings.rename(columns={"va_degree": "Angle [rad]"}))
    assert not reference_notes(result)
    assert field.rmse(result) < min(0.0006, result.certificate.bound_pu)


def test_too_few_radians_to_tell_do_not_move_the_estimate_and_the_note_names_the_unit(prepared, field):
    result = prepared.estimate(in_radians(field, (7,)))
    assert field.rmse(result) < min(0.0006, result.certificate.bound_pu)
    assert "check that they are in degrees" in reference_notes(result)[0]


def test_degrees_that_happen_to_lie_near_the_shift_in_radians_pass(prepared, field):
    offset = np.deg2rad(-150) - np.angle(field.voltage[:, [7, 13, 19]], deg=True).mean()
    assert reference_notes(prepared.estimate(with_angles(field, (7, 13, 19), offset)))


def test_solve_takes_the_offset_out_and_leaves_its_argument(prepared, field):
    buses, values = [0, 1, 7, 13, 19], np.full((COUNT, 20, 4), np.nan)
    values[:, buses, 0] = np.abs(field.voltage[:, buses])
    values[:, buses, 1] = np.angle(field.voltage[:, buses] * np.exp(1j * np.deg2rad(ANYWHERE))[:, None], deg=True)
    given, voltage = values.copy(), prepared.solve(values)
    assert np.array_equal(values, given, equal_nan=True)
    assert np.sqrt(np.mean(np.abs(voltage - field.voltage) ** 2)) < 0.002
    rows = pd.DataFrame(values[..., :2].reshape(-1, 2), columns=["vm_pu", "va_degree"])
    result = prepared.estimate(rows.assign(time=np.arange(COUNT).repeat(20), bus=np.tile(np.arange(20), COUNT)))
    assert np.allclose(voltage.ravel(), phasors(result.bus), rtol=0, atol=1e-9)
