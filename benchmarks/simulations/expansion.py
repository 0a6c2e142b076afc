"""Expansion against a random choice, for equally many simulations, where a twentieth of the pool is crowded."""

import numpy as np
import pandas as pd
from lightning.pytorch import Callback, LightningModule, Trainer

import lightning_gtl as gtl
from benchmarks.simulations import protocol
from benchmarks.study import Rows
from lightning_gtl.fields.simulators import Family

_FIRST, _HELD_OUT, _USUAL, _CROWDED, _BUDGET = 60, 20, 285, 15, 15
_EPOCHS, _EXPANDED_AFTER = 30, 8


class _OneRound(Callback):
    """No validation follows the first, and so no further round."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch == _EXPANDED_AFTER:
            trainer.limit_val_batches = 0


def _expanded(family: Family, chosen_by: str, seed: int) -> Rows:
    usual = protocol.graphs(family, "train", _FIRST + _HELD_OUT + _USUAL)
    solved = {each.name: each for each in usual[-_USUAL:] + protocol.graphs(family, "crowded candidates", _CROWDED)}
    names = list(solved)
    if chosen_by == "chance":
        names = np.random.default_rng(seed).choice(names, _BUDGET, replace=False).tolist()
    pool = [
        gtl.Graph(each.operator, descriptors=each.descriptors, positions=each.positions, name=each.name)
        for each in map(solved.__getitem__, names)
    ]
    asked: list[str] = []

    def simulate(graph: gtl.Graph) -> gtl.Graph:
        """The solutions were made beforehand, and the callback sees only those that it asks for."""
        asked.append(graph.name)
        return solved[graph.name]

    data = gtl.GraphDataModule(
        usual[:-_USUAL], protocol.METERS, validation=1, calibration=19, pool=pool, simulate=simulate
    )
    callback = gtl.CertificateCallback(expansion_budget=_BUDGET, coverage_threshold=0, reference_graphs=32)
    module = gtl.DualPathModule()
    protocol.fit(
        module,
        data,
        None,
        seed,
        callbacks=[callback, _OneRound()],
        max_epochs=_EPOCHS,
        check_val_every_n_epoch=_EXPANDED_AFTER,
    )
    estimate = protocol.estimate_of(module)
    errors = {name: protocol.mean_rmse(estimate, protocol.graphs(family, name, 30)) for name in ("test", "crowded")}
    counts = {"simulated": len(asked), "of them crowded": sum("crowded" in name for name in asked)}
    return [{"family": family, "chosen by": chosen_by, **counts, **errors}]


def main() -> None:
    (options, steps), rows = protocol.started(__doc__, seconds=0), []
    for family in options.families:
        for seed in options.seeds:
            for chosen_by in ("chance", "the callback"):
                rows += steps.step(f"expansion-{family}-{chosen_by}-{seed}", _expanded, family, chosen_by, seed)
    steps.table("expansion", rows)
    table = pd.DataFrame(rows).groupby(["family", "chosen by"], sort=False).agg(["mean", "std"])
    print(table.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
