"""``gtl expand``: screen a user's own grids against a finished run, and fine-tune on those it does not cover."""

from pathlib import Path

import numpy as np
import torch

from lightning_gtl.certificate.evidence import teacher_latents
from lightning_gtl.cli import fit
from lightning_gtl.cli.runs import on_one_device
from lightning_gtl.data.graph import Graph
from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.files import check_folder, existing_file
from lightning_gtl.power.domain import GridDomain
from lightning_gtl.power.pandapower_net import read_network
from lightning_gtl.power.synthetic.family import simulate_on
from lightning_gtl.training import checkpoints

# Each grid is simulated under this many load laws, and judged by most of them.
_VARIANTS = 16
_SNAPSHOTS = 32
# Old graphs replayed for each new one, and at least.
_REPLAY, _LEAST_REPLAY = 4, 500
_RATE_SHARE = 0.25


def _simulated(path: Path, snapshots: int) -> list[Graph]:
    with blaming(path):
        grid, rng = read_network(path).grid, np.random.default_rng(0)
    graphs = []
    for variant in range(_VARIANTS):
        simulation = simulate_on(grid, snapshots, rng)
        graphs.append(grid.graph(simulation.voltage, simulation.power))
        graphs[-1].name = f"{path} ({variant + 1})"
    return graphs


def expand(run: Path, grids: list[Path], out: Path, epochs: int, budget: int) -> None:
    if epochs < 1 or budget < 1:
        raise InputError("--epochs and --budget must be 1 or more")
    if out.resolve() == run.resolve():
        raise InputError("--out must not be the run itself, which stays as it is")
    check_folder(out)
    if (run / fit.CHECKPOINT).exists() and not (run / fit.CONFIG).exists():
        raise InputError(
            f"{run} has no {fit.CONFIG}. If gtl expand wrote it, start from the first run with all the grids"
        )
    config = existing_file(run / fit.CONFIG, "the run's config")
    checkpoint = checkpoints.read(run / fit.CHECKPOINT, "the run's checkpoint")
    options = {"default_root_dir": out, "max_epochs": epochs, "max_steps": -1}
    with fit.quietly():
        cli = fit.configure([*on_one_device(config), *(f"--trainer.{key}={value}" for key, value in options.items())])
        module, data = cli.model, cli.datamodule
        if not module.has_student or data.domain is not GridDomain:
            raise InputError(f"{run} is not a run of a student on power grids")
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"])
        own = {path: _simulated(path, max(_SNAPSHOTS, data.evaluation_batches([]).snapshots)) for path in grids}
        for path, graphs in own.items():
            module.network.architecture.check_size(graphs[0].nodes, str(path))
        data.load_state_dict(checkpoint[type(data).__qualname__])
        data.bind(module.network.architecture)

        callback, finished = fit.certificate_callback(cli.trainer), checkpoint["epoch"] + 1
        sets = (
            [graph for graphs in own.values() for graph in graphs],
            data.sample_of_training(finished, callback.reference_graphs),
        )
        candidates, reference = (teacher_latents(module.network.eval(), data.evaluation_batches(each)) for each in sets)
        law = torch.stack([*reference.values()])
        found = callback.coverage.uncovered(callback.coverage.w_s(candidates, law), law)
        rank = {name: place for place, name in enumerate(found)}
        far = {path: sorted(rank[graph.name] for graph in graphs if graph.name in rank) for path, graphs in own.items()}
        chosen = sorted((path for path in own if 2 * len(far[path]) >= _VARIANTS), key=lambda path: far[path])[:budget]
        for path, places in far.items():
            state = "added" if path in chosen else "past the budget" if 2 * len(places) >= _VARIANTS else "covered"
            print(f"{path}: {state} ({len(places)} of {_VARIANTS} simulations lie outside the training set's W_s)")
        if not chosen:
            print("The run covers every grid, so nothing was trained or written.")
            return

        added = [graph for path in chosen for graph in own[path]]
        data.replay(added, max(_LEAST_REPLAY, _REPLAY * len(added)), finished)
        module.learning_rate *= _RATE_SHARE
        module.train()
        # No config could repeat this run, so it gets none.
        fit.run(cli, with_config=False)
