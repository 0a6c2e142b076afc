"""The time of a training step with and without the teacher, in turns on the same batches."""

import time

import numpy as np

import lightning_gtl as gtl
from benchmarks.simulations import protocol
from benchmarks.study import Rows
from lightning_gtl.domains.field.simulators import Family
from lightning_gtl.nn.losses import loss_terms

_GRAPHS, _ROUNDS = 80, 4


def _timed(family: Family) -> Rows:
    """A step is the batch's construction, both passes and the optimizer."""
    data = gtl.GraphDataModule(protocol.graphs(family, "train", _GRAPHS), protocol.METERS)
    modules = [gtl.DualPathModule(teacher=teacher) for teacher in (True, False)]
    optimizers = [protocol.fit(module, data, None, 0, max_steps=2).optimizers[0] for module in modules]
    batches, seconds = data._training_batches(data.splits["train"], epoch=0), []
    for index in list(range(len(batches))) * _ROUNDS:
        for module, optimizer in zip(modules, optimizers, strict=True):
            start = time.perf_counter()
            optimizer.zero_grad()
            terms = loss_terms(module.network.train(), module.objective, batches[index])[0]
            module.objective.total(terms).mean().backward()
            optimizer.step()
            seconds.append(time.perf_counter() - start)
    taught, alone = np.reshape(seconds, (-1, 2)).T
    return [{"family": family, "ms with a teacher": 1000 * np.median(taught), "ratio": np.median(taught / alone)}]


def main() -> None:
    options, steps = protocol.started(__doc__, seconds=0)
    steps.table("step", [row for family in options.families for row in _timed(family)], "A training step")


if __name__ == "__main__":
    main()
