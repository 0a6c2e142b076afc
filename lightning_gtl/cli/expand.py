"""``gtl expand``: screen a user's grids against a run or a model file, and fine-tune on those it does not cover.

Each grid is simulated under 16 of the wide family's load laws, and is added if half of them are uncovered. Fine-tuning
runs at a quarter of the rate, with old graphs replayed, and the run's own calibration graphs calibrate anew. To expand
further, start from the first run again and name all the grids. It uses one device of the machine that it runs on, in
float32 if that is a CPU, whatever the run's config says.

A model file has neither data nor a teacher. So the student screens the grids, against the reference latents in the
file, and the settings are those of the `finetune` config: new grids of the wide family are replayed, and 500 others
calibrate. The new bound is then for that family, whatever the file was trained on.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from lightning_gtl.certificate.evidence import teacher_latents
from lightning_gtl.cli import fit
from lightning_gtl.cli.evaluate import restore
from lightning_gtl.cli.notices import say
from lightning_gtl.cli.outputs import check_outputs
from lightning_gtl.cli.runs import on_one_device
from lightning_gtl.data.graph import Graph
from lightning_gtl.deploy.model_file import BUNDLED
from lightning_gtl.domains.power.domain import GridDomain
from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.domains.power.synthetic.family import simulate_on
from lightning_gtl.errors import InputError, blaming, require_at_least
from lightning_gtl.io.files import existing_file
from lightning_gtl.training import checkpoints
from lightning_gtl.training.pretrained import read_pretrained

# Each grid is simulated under this many load laws, and judged by most of them.
_VARIANTS = 16
_SNAPSHOTS = 32
# Old graphs replayed for each new one, and at least.
_REPLAY, _LEAST_REPLAY = 4, 500
_RATE_SHARE = 0.25
# A model file has neither data nor a teacher. A new teacher would know nothing of what the model covers.
FROM_A_FILE = ["--config=finetune", "--model.teacher=false"]


def _simulated(path: Path, snapshots: int) -> list[Graph]:
    with blaming(path):
        grid, rng = read_network(path).grid, np.random.default_rng(0)
    graphs = []
    for variant in range(_VARIANTS):
        simulation = simulate_on(grid, snapshots, rng)
        graphs.append(grid.graph(simulation.voltage, simulation.power))
        graphs[-1].name = f"{path} ({variant + 1})"
    return graphs


def _finished_run(run: Path, settings: list[str]) -> tuple[fit.FitCLI, int]:
    """With the number of its epochs."""
    if (run / fit.CHECKPOINT).exists() and not (run / fit.CONFIG).exists():
        raise InputError(
            f"{run} has no {fit.CONFIG}. If gtl expand wrote it, start from the first run with all the grids"
        )
    config = existing_file(run / fit.CONFIG, "the run's config")
    checkpoint = checkpoints.read(run / fit.CHECKPOINT, "the run's checkpoint")
    cli = fit.configure([*on_one_device(config), *settings])
    module, data = cli.model, cli.datamodule
    if not module.has_student or getattr(data, "domain", None) is not GridDomain:
        raise InputError(f"{run} is not a run of a student on power grids")
    restore(module, checkpoint)
    data._draw_for(module._generation())
    data.load_state_dict(checkpoint[type(data).__qualname__])
    module.learning_rate *= _RATE_SHARE
    return cli, checkpoint["epoch"] + 1


def _model_file(path: Path, settings: list[str], epochs: int) -> fit.FitCLI:
    source = str(path if str(path) in BUNDLED and not path.exists() else path.absolute())
    if read_pretrained(source).description.channels.domain != GridDomain.name:
        raise InputError(f"{path} is not a model of power grids")
    own = [f"--model.pretrained={source}", f"--trainer.check_val_every_n_epoch={epochs}", "--trainer.devices=1"]
    cli = fit.configure([*FROM_A_FILE, *settings, *own])
    cli.datamodule._draw_for(cli.model._generation())
    return cli


def expand(run: Path, grids: list[Path], out: Path, epochs: int, budget: int) -> None:
    require_at_least(1, epochs=epochs, budget=budget)
    if out.resolve() == run.resolve():
        raise InputError("--out must not be the run itself, which stays as it is")
    check_outputs([run], out, [fit.MODEL, fit.CHECKPOINT])
    options = {"default_root_dir": out, "max_epochs": epochs, "max_steps": -1}
    settings = [f"--trainer.{key}={value}" for key, value in options.items()]
    with fit.quietly():
        cli, finished = _finished_run(run, settings) if run.is_dir() else (_model_file(run, settings, epochs), 0)
        module, data, callback = cli.model, cli.datamodule, fit.certificate_callback(cli.trainer)
        network, old = module.network.eval(), module.calibration
        data._host_for(network.architecture, network.channels)
        # A model file keeps the student's latents on its training graphs.
        if not finished and old is not None:
            law = old.reference.unflatten(0, (-1, old.snapshots))
        else:
            reference = data._sample_of_training(finished, callback.reference_graphs)
            law = torch.stack([*teacher_latents(network, data._evaluation_batches(reference)).values()])
        own = {path: _simulated(path, max(_SNAPSHOTS, law.shape[1])) for path in grids}
        for path, graphs in own.items():
            network.architecture.check_size(graphs[0].nodes, str(path))
        batches = data._evaluation_batches([graph for graphs in own.values() for graph in graphs])
        candidates = teacher_latents(network, replace(batches, snapshots=law.shape[1]))
        found = callback.coverage.uncovered(callback.coverage.w_s(candidates, law), law)
        rank = {name: place for place, name in enumerate(found)}
        far = {path: sorted(rank[graph.name] for graph in graphs if graph.name in rank) for path, graphs in own.items()}
        chosen = sorted((path for path in own if 2 * len(far[path]) >= _VARIANTS), key=lambda path: far[path])[:budget]
        for path, places in far.items():
            state = "added" if path in chosen else "past the budget" if 2 * len(places) >= _VARIANTS else "covered"
            say(f"{path}: {state} ({len(places)} of {_VARIANTS} simulations lie outside the training set's W_s)")
        if not chosen:
            print(f"The {'run' if finished else 'model'} covers every grid, so nothing was trained or written.")
            return

        added = [graph for path in chosen for graph in own[path]]
        data._replay(added, max(_LEAST_REPLAY, _REPLAY * len(added)), finished)
        module.train()
        # No config could repeat this run, so it gets none.
        fit.run(cli, with_config=False)
