"""The bundled estimator on published networks with synthetic customers: voltages, loadings and meter placement."""

from typing import Any

import numpy as np
import pandas as pd

import lightning_gtl as gtl
from benchmarks.peers import pandapower_wls, with_pseudo_measurements
from benchmarks.scenes import Scene, masked, phasors, published_networks, show, show_machine
from lightning_gtl.domains.power.pandapower_net import read_network

DRAWS, SNAPSHOTS = 12, 8
PLACEMENT_SNAPSHOTS, RANDOM_PLACES = 200, 20


def untrained() -> gtl.Estimator:
    """The bundled model with its decoder's output at zero, as it is before training."""
    estimator = gtl.Estimator.load()
    for parameter in estimator.model.network.get_submodule("decoder.output").parameters():
        parameter.zero_()
    return estimator


def errors(name: str, net: Any, rng: np.random.Generator) -> dict[str, Any]:
    """At 30% metering. Loadings are in percentage points."""
    prepared, plain, network, squares = (
        gtl.Estimator.load().prepare(net),
        untrained().prepare(net),
        read_network(net),
        [],
    )
    for _ in range(DRAWS):
        history = Scene.of_net(net, SNAPSHOTS + 200, rng)
        scene = Scene(net, history.voltage[:SNAPSHOTS], history.power[:SNAPSHOTS])
        values = scene.readings(0.3, rng)
        result = prepared.estimate(scene.table(values))
        wls = pandapower_wls(net, *with_pseudo_measurements(net, values, scene.std(), history.power[SNAPSHOTS:]))[0]
        found = {"RMSE": phasors(result.bus), "untrained prior": plain.solve(values), "WLS with history": wls}
        row = {label: scene.rmse(voltage) ** 2 for label, voltage in found.items()}
        for element in ("line", "trafo"):
            # Open switches add nodes that no bus has, so the true flows come from the true injections.
            true = getattr(network, element).columns(scene_nodes(scene, network))
            row[f"{element} error"] = (
                (getattr(result, element)["loading_percent"] - true["loading_percent"].ravel()) ** 2
            ).mean()
        squares.append(row)
    return {"grid": name, **pd.DataFrame(squares).mean(skipna=False) ** 0.5}


def scene_nodes(scene: Scene, network: Any) -> np.ndarray:
    """The scene's voltages at every electrical node."""
    grid, node = network.grid, network.buses.node
    drive = np.zeros((len(grid.slack), len(scene.voltage)), dtype=complex)
    relative = scene.voltage / grid.idle_voltage[node]
    drive[node] = np.where(grid.slack[node], relative, -(scene.power / relative).conj()).T
    return grid.respond(drive).T * grid.idle_voltage


def placement(name: str, net: Any, rng: np.random.Generator) -> dict[str, Any]:
    """From meters at 10% of the buses, the measured cut in RMSE from one more."""
    prepared, cuts = gtl.Estimator.load().prepare(net), []
    for _ in range(DRAWS):
        scene = Scene.of_net(net, PLACEMENT_SNAPSHOTS, rng)
        noisy, meters = scene.noisy(rng), scene.meters(0.1, rng)
        ranking = prepared.rank_meters(scene.table(masked(noisy, meters)))
        places = [ranking["bus"][0], *rng.choice(ranking["bus"], RANDOM_PLACES)]
        before = scene.rmse(prepared.solve(masked(noisy, meters)))
        after = np.array([scene.rmse(prepared.solve(masked(noisy, meters | (net.bus.index == bus)))) for bus in places])
        cut = 100 * (1 - after / before)
        cuts.append({"predicted": ranking["error_cut_percent"][0], "ranked first": cut[0], "random": cut[1:].mean()})
    return {"grid": name, **pd.DataFrame(cuts).mean()}


def main() -> None:
    show_machine()
    nets, rng = published_networks(), np.random.default_rng(0)
    show("Voltage RMSE in pu, and loadings in percent", [errors(name, net, rng) for name, net in nets.items()])
    show("Cut in RMSE from one more meter, in percent", [placement(name, net, rng) for name, net in nets.items()])


if __name__ == "__main__":
    main()
