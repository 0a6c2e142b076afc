"""Three priors from a site's past: plain statistics, the teacher, and the student on corrected ratings."""

import argparse
import copy
from typing import Any

import numpy as np
import pandas as pd
import torch

import lightning_gtl as gtl
from benchmarks.operation.__main__ import draw_site, score
from benchmarks.operation.site import Site
from benchmarks.scenes import phasors, show
from lightning_gtl.data.batch import collate
from lightning_gtl.domains.power.powerflow import power_flow
from lightning_gtl.domains.power.prior import prior_columns, shaped
from lightning_gtl.domains.power.serving.variants import Variants
from lightning_gtl.domains.power.site import factor_model, perturbation

_READ_BY_TEACHER = 336


@torch.no_grad()
def by_teacher(network: Any, prepared: gtl.PreparedGrid, past: pd.DataFrame, site: Site) -> gtl.PreparedGrid:
    """It reads the past's estimated states. The priors that its latents decode to are pooled into one."""
    net, rng = prepared.bound.net, np.random.default_rng(0)
    grid, node, buses = net.grid, net.buses.node, len(net.buses.labels)
    chosen = rng.permutation(len(past) // buses)[:_READ_BY_TEACHER]
    power = np.zeros((len(chosen), len(grid.slack)), complex)
    power[:, node] = (past["p_mw"] + 1j * past["q_mvar"]).to_numpy().reshape(-1, buses)[chosen]
    slack = np.abs(phasors(past)).reshape(-1, buses)[chosen, :1] / site.net.ext_grid.vm_pu.iloc[0]
    graph = grid.graph(voltage := power_flow(grid, power, slack), grid.power(voltage))
    batch = collate([graph], [np.arange(len(chosen))], [graph.signal], network.domain._observe)
    outputs = shaped(network.decode(network.encode_state(batch), network.screen(batch))[0].double())
    prior = prior_columns(outputs, torch.from_numpy(grid.system.rating)).numpy()
    step = perturbation(prior, rng)
    return gtl.PreparedGrid(
        Variants(prepared.bound.model, net, factor_model(np.r_[prior + step, prior - step][:, node, :2], rng))
    )


def on_corrected_ratings(estimator: gtl.Estimator, past: pd.DataFrame, site: Site) -> gtl.PreparedGrid:
    """Each load without a generator beside it is rated by its share of the past's mean power."""
    net = copy.deepcopy(site.net)
    own = ~net.load.bus.isin(net.sgen.bus)
    level = past.groupby("bus")["p_mw"].mean()[net.load.bus[own]].to_numpy() / net.load.p_mw[own]
    net.load.loc[own, "scaling"] = (level / level.mean()).clip(lower=0.1)
    return estimator.prepare(net)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the folder of gtl fit --config estimator, since model files hold no teacher")
    parser.add_argument("--sites", type=int, default=12)
    options, rows = parser.parse_args(), []
    estimator = gtl.Estimator.load(f"{options.run}/model.safetensors")
    network = gtl.DualPathModule.load_from_checkpoint(f"{options.run}/final.ckpt").network.eval()
    for site in (draw_site(1, index) for index in range(options.sites)):
        prepared, sound, history = estimator.prepare(site.net), next(site.scenarios()), site.history()
        past, unmetered = prepared.estimate(history).bus, np.setdiff1d(site.customers, site.metered)
        plain = score(prepared, sound, unmetered)
        for name, adapted in (
            ("plain statistics, as shipped", prepared.adapt(history)),
            ("the teacher's latents", by_teacher(network, prepared, past, site)),
            ("the student on corrected ratings", on_corrected_ratings(estimator, past, site)),
        ):
            found = score(adapted, sound, unmetered)
            rows.append({"prior": name} | {key: np.log(found[key] / plain[key]) for key in ("RMSE", "P RMSE")})
    show(
        "Error over that without a history",
        np.exp(pd.DataFrame(rows).groupby("prior", sort=False).mean()).reset_index(),
    )


if __name__ == "__main__":
    main()
