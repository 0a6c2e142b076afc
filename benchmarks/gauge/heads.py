"""Whether the backbone's frames help the head of classify: python -m benchmarks.gauge.heads GRAPHS

Each variant trains on the same episodes, a fraction of the bundled head's. They are scored on new synthetic graphs, and
on the open graphs of ``benchmarks.gauge.classes``. No variant has beaten the plain head, so the bundled one reads no
frames and leaves the backbone as it is.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightning.pytorch import Trainer, seed_everything

from benchmarks.gauge.classes import OPEN
from benchmarks.gauge.tasks import PRETRAINING
from benchmarks.scenes import show, show_machine
from benchmarks.study import Rows, Steps, quieten
from lightning_gtl.gauge import Gauge, evaluation
from lightning_gtl.gauge.fewshot import tasks
from lightning_gtl.gauge.graph import FeatureGraph
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.training.gauge.episodes import EpisodeDataModule, EpisodeModule

# A seed, and the module's arguments.
VARIANTS: dict[str, tuple[int, dict[str, Any]]] = {
    "plain": (0, {}),
    "plain, another seed": (1, {}),
    "frames and errors": (0, {"frames": True}),
    "with the backbone": (0, {"frames": True, "dirichlet_weight": 1.0}),
}
_TASKS, _STEPS, _BATCH, _NEW, _SPLITS = 200, 750, 2, 60, 5


def trained(name: str, graphs: Path, out: Path) -> Gauge:
    if not (path := out / f"{name}.safetensors").exists():
        seed, arguments = VARIANTS[name]
        seed_everything(seed, verbose=False)
        paths = [str(graphs / f"{each}.npz") for each in PRETRAINING]
        data = EpisodeDataModule(paths, tasks=_TASKS, batch_size=_BATCH, steps_per_epoch=_STEPS)
        module = EpisodeModule(**arguments)
        Trainer(max_epochs=1, accelerator="cpu", gradient_clip_val=1.0, barebones=True).fit(module, datamodule=data)
        module.frozen().save(path)
    return Gauge.load(path)


def scores(models: dict[str, Gauge], graphs: list[FeatureGraph], splits: int) -> Rows:
    rows = []
    for graph in graphs:
        chosen = evaluation.few_shot_splits(graph, 5, splits)
        for name, model in models.items():
            (own,) = evaluation.classified(model, graph, chosen).values()
            rows.append({"head": name, "graph": graph.name, "accuracy": np.mean(own)})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Run it again to resume it.")
    parser.add_argument("graphs", type=Path, help="the folder of .npz files that docs/results/gauge.md lists")
    parser.add_argument("--out", type=Path, metavar="DIR", default=Path("runs/gauge-heads"))
    options = parser.parse_args()
    quieten()
    show_machine()
    steps, models = Steps(options.out), {name: trained(name, options.graphs, options.out) for name in VARIANTS}
    new = [tasks.synthetic(np.random.default_rng([99, seed])) for seed in range(_NEW)]
    synthetic, real = steps.step("synthetic", scores, models, new, 2), Rows()
    for name in OPEN:
        real += steps.step(name, scores, models, [read_graph(options.graphs / f"{name}.npz")], _SPLITS)
    table = pd.DataFrame(real).pivot_table("accuracy", "head", "graph", sort=False)
    table = table.assign(mean=table.mean(axis=1), synthetic=pd.DataFrame(synthetic).groupby("head")["accuracy"].mean())
    show("5-shot accuracy, in percent", table.round(1).reset_index())


if __name__ == "__main__":
    main()
