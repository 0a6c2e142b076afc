"""Small data, networks and runs that several test files share."""

import copy

import numpy as np
import pandapower as pp
import pandas as pd
import scipy.sparse as sp
import torch
from lightning.pytorch import Trainer, seed_everything

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.data.observation import stack
from lightning_gtl.domains.field.spreading import gather_walks
from lightning_gtl.domains.power.grid import QUANTITIES

TINY = {"latent": 8, "width": 16, "heads": 2, "teacher_channels": 8, "student_layers": 1}


def random_graph(nodes, seed, dtype=complex, snapshots=6, **options):
    rng = np.random.default_rng(seed)
    operator = sp.random_array((nodes, nodes), density=0.3, dtype=dtype, rng=rng) + sp.eye_array(nodes)
    state = rng.standard_normal((snapshots, nodes, 2)).astype(dtype)
    if dtype is complex:
        state += 1j * rng.standard_normal(state.shape)
    return gtl.Graph(operator, state, **options)


def gappy_graph(nodes, seed):
    """Snapshot 1, node 0 and a fifth of the other values are masked."""
    graph = random_graph(nodes, seed, float)
    mask = np.random.default_rng(seed).random(graph.state.shape) < 0.2
    mask[1] = mask[:, 0] = True
    return gtl.Graph(graph.operator, np.ma.array(np.where(mask, 1e9, graph.state), mask=mask), name=f"gappy-{seed}")


def observe(graphs, times, readings):
    """As the domain of any graph does."""
    walks = gather_walks(graphs, max(graph.nodes for graph in graphs))
    return stack(graphs, [graph.descriptors for graph in graphs], walks, times, readings)


def small_feeders(**options):
    sizes = {"train": 16, "validation": 8, "calibration": 19, "test": 4, "snapshots": 4, "evaluation_snapshots": 4}
    return gtl.FeederDataModule(**sizes | options)


def fitted(module, data, ckpt_path=None, **options):
    seed_everything(0, verbose=False)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    trainer = Trainer(**quiet | {"enable_model_summary": False, "max_epochs": 2} | options)
    trainer.fit(module, datamodule=data, ckpt_path=ckpt_path)
    return trainer


def randomised(network):
    """A decoder starts at zero, where any invariance would hold trivially."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    return network.eval()


def gtl_fit(folder, *options, config="quick"):
    small = ["--data.train=16", "--data.pool=0", "--data.validation=20", "--data.calibration=20", "--data.test=0"]
    settings = [f"--trainer.default_root_dir={folder}", "--trainer.max_epochs=1", "--trainer.accelerator=cpu"]
    return main(["fit", "--config", str(config), *small, *settings, *options])


def phasors(table):
    return (table["vm_pu"] * np.exp(1j * np.deg2rad(table["va_degree"]))).to_numpy()


def solved(net):
    pp.runpp(net, numba=False, calculate_voltage_angles=True, init="dc", tolerance_mva=1e-9)
    return net


def exact_readings(net, buses, time="noon"):
    """Noise-free readings of a solved network without shunts."""
    return net.res_bus.loc[buses, list(QUANTITIES)].rename_axis("bus").reset_index().assign(time=time)


def awkward_net():
    """Odd labels, a 150-degree transformer off its neutral tap, a loop, fused buses, an open switch and dead buses."""
    net = pp.create_empty_network(sn_mva=7)
    pp.create_bus(net, 110, index=50)
    pp.create_buses(net, 10, 20, index=[3, 41, 7, 8, 20, 21, 22, 9, 90, 91], in_service=[True] * 9 + [False])
    pp.create_ext_grid(net, 50, vm_pu=1.02, va_degree=-25)
    pp.create_transformer(net, 50, 3, "25 MVA 110/20 kV", tap_pos=-2, index=4)
    net.trafo["shift_degree"] = 150.0
    tails, heads = [3, 41, 7, 3, 20, 22, 9, 9], [41, 7, 8, 20, 7, 9, 8, 91]
    pp.create_lines(net, tails, heads, 3.0, "NA2XS2Y 1x95 RM/25 12/20 kV", index=range(10, 18))
    pp.create_line(net, 41, 9, 1.0, "NA2XS2Y 1x95 RM/25 12/20 kV", in_service=False, index=2)
    pp.create_switch(net, 20, 21, "b")
    pp.create_switch(net, 21, 22, "b")
    pp.create_switch(net, 8, 16, "l", closed=False)
    pp.create_loads(net, [7, 8, 20, 22, 9, 90], [1.5, 1.0, 0.8, 1.2, 2.0, 1.0], [0.4, 0.3, 0.2, 0.5, 0.6, 0.1])
    pp.create_sgen(net, 8, 1.4)
    return net


def in_use(net, level=0.6, seed=0):
    """A solved copy at a share of the ratings."""
    net, rng = copy.deepcopy(net), np.random.default_rng(seed)
    net.load["scaling"] = level * rng.uniform(0.7, 1.3, len(net.load))
    net.sgen["scaling"] = 0.4
    return solved(net)


def feeder_readings(feeder, rate=0.3, seed=0):
    """Noisy readings of every snapshot of a simulated feeder."""
    rng = np.random.default_rng(seed)
    voltage, demand = feeder.voltage, feeder.demand
    values = np.stack([np.abs(voltage), np.angle(voltage, deg=True), demand.real, demand.imag], axis=-1)
    values[:, 0] = np.nan
    unit = np.stack(np.broadcast_arrays(1, 180 / np.pi, feeder.grid.rating, feeder.grid.rating), axis=1)
    values = gtl.Meters((rate, rate), (0.002, 0.002, 0.02, 0.02)).read(values, unit, rng)
    index = pd.MultiIndex.from_product(map(range, values.shape[:2]), names=["time", "bus"])
    return pd.DataFrame(values.reshape(-1, 4), index, QUANTITIES).dropna(how="all").reset_index()
