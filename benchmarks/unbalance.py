"""The intervals of the worst phases against pandapower's three-phase power flow."""

import argparse
import copy
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd

import lightning_gtl as gtl
from benchmarks.scenes import show, show_machine
from lightning_gtl.domains.power.meters import ACCURACY
from lightning_gtl.domains.power.result import LOADING_MAX, VM_MAX, VM_MIN

PHASES = {"L1": "a", "L2": "b", "L3": "c"}
ACTIVE, REACTIVE = ([name.format(phase) for phase in "abc"] for name in ("p_{}_mw", "q_{}_mvar"))
# Ohms per km and kA: of two mains, an overhead line, and a service cable.
CABLES = ((0.21, 0.08, 0.27), (0.32, 0.08, 0.21), (0.44, 0.3, 0.2), (1.2, 0.09, 0.09))
METERS = ("balanced", "head currents", "house voltmeters", "smart meters")


@dataclass
class Feeder:
    net: Any  # as it is, with an asymmetric load for each house
    known: dict[str, Any]  # the nets that the estimator is given
    bus: list[pd.DataFrame]  # by snapshot, as runpp_3ph gives them
    line: list[pd.DataFrame]
    trafo: list[pd.DataFrame]


def streets(rng: np.random.Generator, houses: int) -> tuple[Any, np.ndarray]:
    """A branching main behind a Dyn transformer, and the buses at the ends of its service cables."""
    net, poles = pp.create_empty_network(), houses * 2 // 3
    pp.create_buses(net, 2 + poles + houses, [20] + [0.4] * (1 + poles + houses))
    pp.create_ext_grid(
        net, 0, rng.uniform(1.0, 1.04), s_sc_max_mva=rng.uniform(50, 500), rx_max=0.3, x0x_max=1, r0x0_max=0.1
    )
    zero = {"vk0_percent": 4, "vkr0_percent": 1.2, "mag0_percent": 100, "mag0_rx": 0, "si0_hv_partial": 0.9}
    size = rng.choice([0.16, 0.25, 0.4])
    pp.create_transformer_from_parameters(net, 0, 1, size, 20, 0.4, 1.2, 4, 0, 0, 150, vector_group="Dyn", **zero)
    before = [1] + [bus - 1 if rng.random() < 0.8 else rng.integers(2, bus) for bus in range(3, 2 + poles)]
    before += rng.integers(2, 2 + poles, houses).tolist()
    r, x, rated = np.array(CABLES)[np.r_[np.full(poles, rng.integers(3)), np.full(houses, 3)]].T
    length = np.r_[rng.uniform(0.2, 1.8, poles) * rng.uniform(0.3, 0.7) / poles, rng.uniform(0.005, 0.03, houses)]
    pp.create_lines_from_parameters(net, before, net.bus.index[2:], length, r, x, 0, rated)
    net.line = net.line.assign(
        r0_ohm_per_km=r * rng.uniform(2.5, 5), x0_ohm_per_km=x * rng.uniform(1, 4.5), c0_nf_per_km=0.0
    )
    return net, np.arange(2 + poles, len(net.bus))


def solved(net: Any, known: dict[str, Any], powers: Iterator[np.ndarray]) -> Feeder:
    """``powers`` are complex [houses, phases], by snapshot."""
    feeder = Feeder(net, known, [], [], [])
    for power in powers:
        net.asymmetric_load[ACTIVE], net.asymmetric_load[REACTIVE] = power.real, power.imag
        pp.runpp_3ph(net, numba=False)
        for element in ("bus", "line", "trafo"):
            getattr(feeder, element).append(net[f"res_{element}_3ph"].copy())
    return feeder


def generated(rng: np.random.Generator, snapshots: int) -> Feeder:
    """In a third of the feeders most houses have three phases. In half, some have single-phase panels."""
    net, buses = streets(rng, houses := int(rng.integers(10, 50)))
    phases = np.eye(3)[rng.choice(3, houses, p=rng.dirichlet([6] * 3))]
    has_three = rng.random(houses) < rng.choice([0, 0.15, 0.9])
    load = (rng.uniform(0.003, 0.008, houses) * (1 + 1j * rng.uniform(0.1, 0.35, houses)))[:, None]
    load = load * np.where(has_three[:, None], rng.dirichlet([4] * 3, houses), phases)
    panels = (rng.random(houses) < rng.choice([0, 0.4])) * rng.uniform(0.002, 0.0046, houses)
    roofs = np.flatnonzero(panels)

    stated, plain = copy.deepcopy(net), copy.deepcopy(net)
    plain.line = plain.line.drop(columns=["r0_ohm_per_km", "x0_ohm_per_km"])
    pp.create_loads(plain, buses, load.sum(1).real, load.sum(1).imag)
    for bus, own in zip(buses, load, strict=True):
        pp.create_asymmetric_load(stated, bus, *own.real, *own.imag)
        pp.create_asymmetric_load(net, bus)
    for roof in roofs:
        pp.create_asymmetric_sgen(stated, buses[roof], *panels[roof] * phases[roof])
        pp.create_sgen(plain, buses[roof], panels[roof])

    def powers() -> Iterator[np.ndarray]:
        shape = rng.uniform(1.5, 6)
        for _ in range(snapshots):
            level = (rng.uniform(0.15, 0.55) * rng.gamma(shape, 1 / shape, load.shape)).clip(max=1.3)
            sun = max(0, rng.uniform(-0.5, 1.0)) * rng.uniform(0.85, 1.0, houses)
            yield level * load - (sun * panels)[:, None] * phases

    return solved(net, {"asymmetric loads": stated, "ordinary loads": plain}, powers())


def european(rng: np.random.Generator, snapshots: int, as_stated: bool = True) -> Feeder:
    """The net is as it comes, with the powers of one minute.

    Its houses draw 30 to 110% of those, each with a scatter of 40%. Or else any house draws that share of their mean,
    with a scatter of 110%.
    """
    net = pandapower.networks.ieee_european_lv_asymmetric()
    load = net.asymmetric_load[ACTIVE].to_numpy(float) + 1j * net.asymmetric_load[REACTIVE].to_numpy(float)
    if not as_stated:
        load = (load != 0) * load.sum() / len(load)
    shape = 6 if as_stated else 0.8
    powers = (load * rng.uniform(0.3, 1.1) * rng.gamma(shape, 1 / shape, (len(load), 1)) for _ in range(snapshots))
    return solved(copy.deepcopy(net), {f"European, {'its own' if as_stated else 'other'} powers": net}, powers)


def readings(feeder: Feeder, meters: str, rng: np.random.Generator) -> pd.DataFrame:
    """At the busbar and the head of the feeder; at every other house too, if the ``meters`` are there."""
    rows, loads = [], feeder.known[next(iter(feeder.known))].asymmetric_load[::2]
    for at, (bus, line) in enumerate(zip(feeder.bus, feeder.line, strict=True)):
        head, busbar = {"time": at, "line": 0, "side": "from"}, {"time": at, "bus": 1, "quantity": "vm_pu"}
        if meters == "head currents":
            for name, phase in PHASES.items():
                rows.append(busbar | {"phase": name, "value": bus[f"vm_{phase}_pu"][1]})
                rows.append(head | {"phase": name, "quantity": "i_ka", "value": line[f"i_{phase}_from_ka"][0]})
            continue
        rows.append(busbar | {"value": bus.loc[1].filter(like="vm_").mean()})
        for quantity in ("p_mw", "q_mvar"):
            rows.append(
                head | {"quantity": quantity, "value": line.loc[0].filter(regex=f"^{quantity[0]}_._from").sum()}
            )
        for house, phase in zip(loads["bus"], loads[ACTIVE].to_numpy().argmax(1), strict=True):
            place = {"time": at, "bus": house}
            if meters != "balanced":
                volts = bus[f"vm_{'abc'[phase]}_pu"][house]
                rows.append(place | {"phase": f"L{phase + 1}", "quantity": "vm_pu", "value": volts})
            if meters == "smart meters":
                for name, column in zip(PHASES, ACTIVE, strict=True):
                    rows.append(place | {"phase": name, "quantity": "p_mw", "value": bus[column][house]})
    table = pd.DataFrame(rows)
    std = np.where(table["quantity"] == "vm_pu", ACCURACY[0], ACCURACY[2] * table["value"].abs())
    return table.assign(value=table["value"] + std * rng.standard_normal(len(table)))


def score(result: gtl.Result, feeder: Feeder) -> dict[str, float]:
    """Branches that carry nothing are left out, since any interval covers them."""
    volts = pd.concat(feeder.bus).filter(like="vm_").to_numpy()
    loading = pd.concat([*feeder.line, *feeder.trafo]).filter(regex="loading_._percent").to_numpy().max(axis=1)
    # The transformer's loading is that of its worse side, which runpp_3ph's own columns leave out.
    sides, rated = pd.concat(feeder.trafo), feeder.net.trafo.iloc[0]
    per_unit = [sides.filter(regex=f"^i_._{side}").max(axis=1) * rated[f"vn_{side}_kv"] for side in ("hv", "lv")]
    loading[-len(sides) :] = 100 * np.sqrt(3) * np.maximum(*per_unit) / rated["sn_mva"]
    branches, carries = pd.concat([result.line, result.trafo]), loading > 1e-3
    rmse = np.sqrt(np.mean((result.bus["vm_pu"] - volts.mean(axis=1)) ** 2))
    found = {"bound fails": float(rmse > (result.certificate.bound_pu or np.inf))}
    for name, table, column, true, balanced in (
        ("lowest", result.bus, VM_MIN, volts.min(axis=1), "vm{}_pu"),
        ("highest", result.bus, VM_MAX, volts.max(axis=1), "vm{}_pu"),
        ("loading", branches[carries], LOADING_MAX, loading[carries], "loading{}_percent"),
    ):
        value, low, high = (table[column.format(end)].to_numpy() for end in ("", "_low", "_high"))
        found[f"{name}: covered"] = np.mean((low <= true) & (true <= high))
        found[f"{name}: above"] = np.mean(true > high)
        found[f"{name}: width"] = np.mean(high - low)
        found[f"{name}: error"] = np.mean(np.abs(value - true))
        low, high = (table[balanced.format(end)].to_numpy() for end in ("_low", "_high"))
        found[f"{name}: balanced covers"] = np.mean((low <= true) & (true <= high))
    return found


def runs(estimator: gtl.Estimator, feeder: Feeder, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    tables = {meters: readings(feeder, meters, rng) for meters in METERS}
    for name, net in feeder.known.items():
        prepared = estimator.prepare(net)
        # Nothing there shows unbalance.
        for meters in METERS[name == "ordinary loads" :]:
            start = time.process_time()
            result = prepared.estimate(tables[meters])
            taken = 1000 * (time.process_time() - start) / len(feeder.bus)
            verdict = {"certified": result.certificate.verdict == "certified", "findings": len(result.findings)}
            yield {"net": name, "meters": meters} | score(result, feeder) | verdict | {"ms": taken}


def summary(rows: list[dict[str, Any]]) -> None:
    table = pd.DataFrame(rows).groupby(["net", "meters"], sort=False).mean()
    for name in ("lowest", "highest", "loading"):
        show(name, table.filter(like=f"{name}:").rename(columns=lambda each: each.split(": ")[1]).reset_index())
    show("verdicts, and milliseconds a snapshot", table[["certified", "bound fails", "findings", "ms"]].reset_index())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--feeders", type=int, default=24)
    parser.add_argument("--snapshots", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1)
    options, estimator, rows = parser.parse_args(), gtl.Estimator.load(), list[dict[str, Any]]()
    warnings.simplefilter("ignore")
    show_machine()
    for index in range(options.feeders):
        rng = np.random.default_rng([options.seed, index])
        rows += runs(estimator, generated(rng, options.snapshots), rng)
    rng = np.random.default_rng(options.seed)
    for as_stated in (True, False):
        rows += runs(estimator, european(rng, 5 * options.snapshots, as_stated), rng)
    summary(rows)


if __name__ == "__main__":
    main()
