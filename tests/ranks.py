"""What each process of test_distributed.py runs: ``python -m tests.ranks SCENARIO FOLDER [options of gtl fit]``."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import torch
from lightning.pytorch import Callback

import lightning_gtl as gtl
from lightning_gtl.training import simulated
from tests.support import TINY, fitted, gtl_fit, randomised, small_feeders


class Gradients(Callback):
    def __init__(self):
        self.steps = []

    def on_fit_start(self, trainer, module):
        randomised(module.network).train()

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.steps.append(torch.cat([each.grad.flatten() for each in module.parameters() if each.requires_grad]))


class Fault(Callback):
    """Acts once, on the last rank, as FAULT says: "SIGKILL 2 1" is in epoch 2, before batch 1."""

    def on_train_batch_start(self, trainer, module, batch, index):
        what, *when = os.environ.get("FAULT", "none").split()
        if when == [str(trainer.current_epoch), str(index)] and trainer.global_rank == trainer.world_size - 1:
            if what == "raise":
                raise RuntimeError("this rank's disk is on fire")
            # As a scheduler does it: to the workers too, and from another process.
            pids = [os.getpid(), *(worker.pid for worker in multiprocessing.active_children())]
            subprocess.run(["sh", "-c", f"kill -s {what[3:]} {' '.join(map(str, pids))}"], check=True)


def standing_still(folder, ranks, **options):
    """Fits at a rate too low to move the weights, so that any number of ranks should see the same."""
    found, objective = {}, gtl.Objective(noise=0.5, local=0.01, local_radius=2)
    for name, pool in (("teacher", 0), ("dual", 7), ("student", 1)):
        torch.manual_seed(0)
        if name == "student":
            module = gtl.StudentModule(folder / "teacher.ckpt", objective=objective, learning_rate=1e-12)
        else:
            kind = gtl.TeacherModule if name == "teacher" else gtl.DualPathModule
            module = kind(gtl.Architecture(**TINY), objective=objective, learning_rate=1e-12)
        # Global batches of 4 and 1, then of 4 and 3 after expansion: uneven shards, and an empty one.
        data = small_feeders(train=5, validation=5, calibration=30, pool=pool, graphs_per_batch=4 // ranks)
        gradients = Gradients()
        callback = gtl.CertificateCallback(coverage_threshold=0, expansion_budget=2, expansion_lipschitz=0.1)
        trainer = fitted(module, data, callbacks=[gradients] + [callback] * (name != "teacher"), **options)
        trainer.save_checkpoint(folder / f"{name}.ckpt")
        found[name] = {
            "gradients": gradients.steps,
            "added": data.state_dict(),
            "report": callback.report,
            "logged": {key: float(value) for key, value in trainer.callback_metrics.items() if "second" not in key},
        }
    return found


def two_nodes(folder):
    drawn, simulate = [], simulated.FeederDataModule._simulate
    simulated.FeederDataModule._simulate = lambda data, index: drawn.append(index) or simulate(data, index)
    layout = {"strategy": "ddp", "devices": 1, "num_nodes": 2}
    found = standing_still(folder, 2, **layout) | {"drawn": drawn}
    data = small_feeders(train=5, graphs_per_batch=2)
    poisoned = data.splits["train"][3]
    poisoned.target = poisoned.target + float("inf")  # NaN would be a gap
    try:
        fitted(gtl.DualPathModule(gtl.Architecture(**TINY)), data, **layout)
    except gtl.InputError as error:
        found |= {"poisoned": poisoned.name, "error": str(error)}
    torch.save(found, folder / f"rank-{os.environ['RANK']}.pt")


def fit(folder, *options):
    sizes = ["--data.train=36", "--data.pool=6", "--data.evaluation_snapshots=4", "--data.snapshots_per_graph=1"]
    expansion = "{coverage_threshold: 0, expand_every: 2, expansion_lipschitz: 1}"
    callbacks = f"[{{class_path: lightning_gtl.CertificateCallback, init_args: {expansion}}}, tests.ranks.Fault]"
    settings = [f"--trainer.callbacks={callbacks}", "--trainer.max_epochs=3", "--data.graphs_per_batch=1"]
    return gtl_fit(folder, *sizes, *settings, "--ckpt_path=last", *options)


def simulations(folder, ranks):
    """``gtl fit --config simulations``, in small. Notes which rank solves which of the pool's meshes."""
    solve = gtl.SimulationDataModule._solve_candidate

    def noted(data, graph):
        with (folder / "solved.txt").open("a") as file:
            print(data.trainer.global_rank, graph.name, file=file)
        return solve(data, graph)

    gtl.SimulationDataModule._solve_candidate = noted
    sizes = ["--data.train=6", "--data.pool=6", "--data.validation=3", "--data.nodes=150", "--data.snapshots=4"]
    layout = [f"--trainer.devices={ranks}", f"--data.graphs_per_batch={4 // int(ranks)}", "--trainer.max_epochs=3"]
    expansion = "{coverage_threshold: 0, expand_every: 2, expansion_budget: 2}"
    callbacks = f"--trainer.callbacks=[{{class_path: lightning_gtl.CertificateCallback, init_args: {expansion}}}]"
    return gtl_fit(folder, *sizes, *layout, callbacks, config="simulations")


if __name__ == "__main__":
    sys.exit(
        {"two-nodes": two_nodes, "fit": fit, "simulations": simulations}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
    )
