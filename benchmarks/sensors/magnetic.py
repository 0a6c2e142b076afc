"""The student of simulated fields, on sensor networks: complex filters on magnetic operators read each snapshot.

It has only tied with the bundled student, so it is not used there.
"""

import argparse
from typing import ClassVar, cast

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import seed_everything
from torch import Tensor, nn

import lightning_gtl as gtl
from benchmarks.sensors.ablations import LEARNING_RATE, ratios
from benchmarks.sensors.tasks import unseen_tasks
from benchmarks.sensors.training import trained
from benchmarks.study import quieten
from lightning_gtl.data.coarsening import Hierarchy
from lightning_gtl.data.graph import Structure
from lightning_gtl.data.padding import block_diagonal
from lightning_gtl.data.pyramid import Level
from lightning_gtl.domains.sensors.batches import Prepared, TaskGraph, for_evaluation, task_batch
from lightning_gtl.domains.sensors.network import SensorNetwork, general
from lightning_gtl.domains.sensors.screened import ScreenedSensors
from lightning_gtl.nn.filters import FilterStack, Waves


class _Filters(nn.Module):
    level: Level

    def __init__(self, sizes: gtl.SeriesArchitecture, order: int) -> None:
        super().__init__()
        self.waves = Waves(2, sizes.width)
        self.blocks = FilterStack(sizes.snapshot_layers, sizes.width, order)

    def forward(self, hidden: Tensor, operators: object) -> Tensor:
        return self.blocks(hidden.transpose(0, 1).contiguous(), self.waves(self.level)).transpose(0, 1)


class MagneticNetwork(SensorNetwork):
    """Its axes are the positions, or without any distances on the graph."""

    form = "series, magnetic"
    hierarchies: ClassVar[dict[int, Hierarchy]] = {}  # by the identity of a task's graph

    def __init__(self, domain: gtl.Domain, *, teacher: bool = True, student: bool = True) -> None:
        super().__init__(domain)
        self.snapshot_student = _Filters(gtl.SeriesArchitecture(), order=6)  # type: ignore[assignment]

    @classmethod
    def meet(cls, task: Prepared) -> Prepared:
        flow = task.features[0].flow
        cls.hierarchies[id(flow)] = Structure(flow + flow.T, None, None, "", task.positions).hierarchy(1, ())
        return task

    def decode(self, latent: Tensor, screened: gtl.Screened) -> Tensor:
        sensors = cast(ScreenedSensors, screened)
        levels = [self.hierarchies[id(each.flow)].levels[0] for each in sensors.features]
        operator = block_diagonal([each.shift for each in levels], np.array(sensors.sizes))
        steps = torch.from_numpy(np.concatenate([each.steps[:, :2] for each in levels])).float()
        cast(_Filters, self.snapshot_student).level = Level(operator, steps, steps, steps)
        return super().decode(latent, screened)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("train", 1000), ("epochs", 4), ("seeds", 2), ("tasks", 100)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    quieten()
    data = gtl.SyntheticSeriesDataModule(train=options.train)
    for task in data.splits["train"]:
        MagneticNetwork.meet(cast(TaskGraph, task).prepared())
    unseen = [MagneticNetwork.meet(for_evaluation(task)) for task in unseen_tasks(options.tasks)]
    sets, rows = {"synthetic": [task_batch([each], [each.task]) for each in unseen]}, []
    sizes = general(gtl.SeriesArchitecture())
    for seed in range(options.seeds):
        for form in (SensorNetwork.form, MagneticNetwork.form):
            seed_everything(seed, verbose=False)
            architecture = gtl.Architecture(form, latent=sizes.latent, options=sizes.options)
            module = gtl.DualPathModule(architecture, objective=gtl.Objective(0.02), learning_rate=LEARNING_RATE)
            rows.append({"form": form, "seed": seed} | ratios(trained(module, data, options.epochs).network, sets)[0])
    print("RMSE over that of kriging or, with a history, a shrunk covariance:")
    print(pd.DataFrame(rows).round(4).to_string(index=False))


if __name__ == "__main__":
    main()
