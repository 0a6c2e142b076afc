"""Pressures in a water network from five loggers, learnt from EPANET's own simulations. It needs the extra epanet.

python -m examples.epanet_network [NETWORK.inp]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from lightning.pytorch import Trainer, seed_everything

import lightning_gtl as gtl

try:
    import wntr
except ImportError as error:
    raise SystemExit(f"{error}. This example needs an extra: pip install 'lightning-gtl[epanet]'") from None

TOWN = Path(__file__).with_name("town.inp")
KINDS = ("Pipe", "Pump", "Valve")
HOUR = 3600


def simulate(network: Any, hours: int, rng: np.random.Generator) -> np.ndarray:
    """Pressures in metres, [hours, nodes]. Each junction's demand varies about a level that the town shares."""
    level = rng.uniform(0.4, 1.3, hours)
    for _, junction in network.junctions():
        network.add_pattern(pattern := f"drawn-{len(network.patterns)}", level * rng.lognormal(0, 0.4, hours))
        for demand in junction.demand_timeseries_list:
            demand.pattern_name = pattern
    time = network.options.time
    time.duration, time.report_start, time.pattern_start = (hours - 1) * HOUR, 0, 0
    time.hydraulic_timestep = time.pattern_timestep = time.report_timestep = HOUR
    with tempfile.TemporaryDirectory() as folder:
        results = wntr.sim.EpanetSimulator(network).run_sim(str(Path(folder, "run")), convergence_error=True)
    return results.node["pressure"][network.node_name_list].to_numpy()


def graph_of(path: Path, hours: int, seed: int) -> gtl.Graph:
    """Its nodes are those of wntr's ``node_name_list``."""
    network = wntr.network.WaterNetworkModel(str(path))
    number = {name: at for at, name in enumerate(network.node_name_list)}
    rows, columns, features = [], [], []
    for _, link in network.links():
        start, end = number[link.start_node_name], number[link.end_node_name]
        kind = [link.link_type == each for each in KINDS]
        sizes = [getattr(link, "length", 0), getattr(link, "diameter", 0)]
        # A link is an edge each way. A pump or a valve also says which way it works.
        for row, column, way in ((end, start, 1), (start, end, -1)):
            rows.append(row)
            columns.append(column)
            features.append([*kind, way * (link.link_type != "Pipe"), *sizes])
    nodes = [node for _, node in network.nodes()]
    places = np.array([node.coordinates for node in nodes])
    return gtl.Graph(
        sp.coo_array((np.ones(len(rows)), (rows, columns)), shape=(len(nodes), len(nodes))),
        simulate(network, hours, np.random.default_rng(seed))[..., None],
        descriptors=[[getattr(node, "elevation", getattr(node, "base_head", 0))] for node in nodes],
        positions=places if np.ptp(places) else None,
        edge_features=features,
        name=path.stem,
    )


def main(path: Path, folder: Path, hours: int = 1000, epochs: int = 5) -> dict[str, float]:
    seed_everything(0)
    graph = graph_of(path, hours, seed=0)
    loggers = gtl.Predictor.load().rank_sensors(graph, 5, history=graph.state)["node"].tolist()
    meters = gtl.Meters(nodes=loggers, noise=(0.05,))

    module = gtl.DualPathModule()
    trainer = Trainer(max_epochs=epochs, callbacks=gtl.CertificateCallback(), default_root_dir=folder)
    trainer.fit(module, datamodule=gtl.GraphDataModule([graph], meters))
    module.save_model(folder / "model.safetensors")

    truth = graph_of(path, 100, seed=1).state
    readings = meters.read(truth, graph.unit, np.random.default_rng(1))
    found = gtl.Predictor.load(folder / "model.safetensors").predict(graph, readings)
    return {
        "RMSE in metres": np.sqrt(np.mean((found.values - truth) ** 2)),
        "RMSE of each node's mean": np.sqrt(np.mean((graph.state.mean(axis=0) - truth) ** 2)),
        "certified bound": found.certificate.bound or np.nan,
    }


if __name__ == "__main__":
    for name, value in main(Path(sys.argv[1]) if len(sys.argv) > 1 else TOWN, Path("runs/epanet")).items():
        print(f"{name}: {value:.3g}")
