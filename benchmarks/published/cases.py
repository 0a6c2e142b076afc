"""Grids from pandapower and SimBench under SimBench's profiles, solved by pandapower. For evaluation only."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd

from benchmarks.scenes import Scene, masked, phasors, published_networks

SIMBENCH = {"SimBench LV rural 3": "1-LV-rural3--0-sw", "SimBench MV rural": "1-MV-rural--0-sw"}
# The share of the buses that is metered, and whether the data has a field's faults.
CONDITIONS = {"clean, 10%": (0.1, False), "clean, 30%": (0.3, False), "field, 30%": (0.3, True)}
SNAPSHOTS_PER_METER_SET = 12
_MISSING, _GROSS, _IMPEDANCES, _SLACK = 0.1, 0.03, 0.15, 0.01


@dataclass
class Case:
    """``loads`` has the columns NAME_pload and NAME_qload, and ``plants`` NAME: shares of the rating over a year."""

    name: str
    net: Any  # its loads and generators name their ``profile``
    loads: pd.DataFrame
    plants: pd.DataFrame

    def scene(self, snapshots: int, field: bool, rng: np.random.Generator) -> Scene:
        """Moments drawn from the year. In the field, the true lines differ from those of the net."""
        rated, net, states = self.net, copy.deepcopy(self.net), []
        if field:
            net.line["length_km"] *= rng.uniform(1 - _IMPEDANCES, 1 + _IMPEDANCES, len(net.line))
        for moment in rng.integers(len(self.loads), size=snapshots):
            for column, suffix in (("p_mw", "_pload"), ("q_mvar", "_qload")):
                net.load[column] = rated.load[column] * self.loads.iloc[moment][rated.load.profile + suffix].to_numpy(
                    float
                )
                net.sgen[column] = rated.sgen[column] * self.plants.iloc[moment][rated.sgen.profile].to_numpy(float)
            net.ext_grid["vm_pu"] = rated.ext_grid.vm_pu + rng.normal(0, _SLACK)
            pp.runpp(net, numba=False)
            states.append([phasors(net.res_bus), net.res_bus.p_mw + 1j * net.res_bus.q_mvar])
        return Scene(rated, *np.array(states).swapaxes(0, 1))


def cases(rng: np.random.Generator) -> Iterator[Case]:
    """pandapower's grids have no profiles, so each of their elements draws one from SimBench's MV grid."""
    import simbench

    for name, code in SIMBENCH.items():
        donor = simbench.get_simbench_net(code)
        loads, plants = donor.profiles["load"], donor.profiles["renewables"]
        # Copying a net would copy its year.
        del donor["profiles"]
        donor.measurement = donor.measurement[:0]
        yield Case(name, donor, loads, plants)
    kinds = donor.sgen.profile.unique()
    wind, sun = ([kind for kind in kinds if kind.startswith(prefix)] for prefix in ("WP", "PV"))
    for name, net in published_networks().items():
        if name != "Kerber village":
            net.load["profile"] = rng.choice(donor.load.profile.unique(), len(net.load))
            net.sgen["profile"] = [rng.choice(wind if kind == "WP" else sun) for kind in net.sgen.type]
            yield Case(name, net, loads, plants)


def readings(scene: Scene, rate: float, field: bool, rng: np.random.Generator) -> np.ndarray:
    """[snapshots, buses, 4], without angles. Gross errors: 0 V, a voltage offset, a flipped sign, kW for MW."""
    sets = [scene.meters(rate, rng) for _ in range(0, len(scene.voltage), SNAPSHOTS_PER_METER_SET)]
    values = masked(scene.noisy(rng), np.repeat(sets, SNAPSHOTS_PER_METER_SET, axis=0)[: len(scene.voltage)])
    if not field:
        return values
    either = rng.random(values.shape) < 0.5
    wrong = values * np.where(either, -1, 1000)
    offset = rng.choice([-1, 1], scene.voltage.shape) * rng.uniform(0.02, 0.08, scene.voltage.shape)
    wrong[..., 0] = np.where(either[..., 0], 0 * values[..., 0], values[..., 0] + offset)
    values = np.where(rng.random(values.shape) < _GROSS, wrong, values)
    return np.where(rng.random(values.shape) < _MISSING, np.nan, values)
