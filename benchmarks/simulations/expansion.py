"""Expansion against a random choice, for equally many simulations, where a twentieth of the pool is of a rare kind."""

from itertools import product

import numpy as np
import pandas as pd
from lightning.pytorch import Callback, LightningModule, Trainer

import lightning_gtl as gtl
from benchmarks.simulations import protocol
from benchmarks.study import Rows
from lightning_gtl.domains.field.simulators import Family

_FIRST, _HELD_OUT, _USUAL, _RARE, _BUDGET, _TESTED = 60, 20, 285, 15, 15, 30
_EPOCHS, _EXPANDED_AFTER = 30, 8


class _OneRound(Callback):
    """No validation follows the first, and so no further round."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch == _EXPANDED_AFTER:
            trainer.limit_val_batches = 0


def _upright(graph: gtl.Graph) -> gtl.Graph:
    """The same solution with its first two axes swapped: a channel that runs upwards."""
    assert graph.positions is not None
    swapped = [each[:, [1, 0, *range(2, each.shape[1])]] for each in (graph.positions, graph.descriptors)]
    return gtl.Graph(graph.operator, graph.state, positions=swapped[0], descriptors=swapped[1], name=graph.name)


def _rare(family: Family, kind: str) -> tuple[list[gtl.Graph], list[gtl.Graph]]:
    """The pool's, and those to test on."""
    if kind == "crowded":
        return protocol.graphs(family, "crowded candidates", _RARE), protocol.graphs(family, "crowded", _TESTED)
    turned = [_upright(each) for each in protocol.graphs(family, "test", _TESTED + _RARE)]
    return turned[_TESTED:], turned[:_TESTED]


def _expanded(family: Family, kind: str, chosen_by: str, seed: int) -> Rows:
    usual = protocol.graphs(family, "train", _FIRST + _HELD_OUT + _USUAL)
    rare, tested = _rare(family, kind)
    solved = {each.name: each for each in usual[-_USUAL:] + rare}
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
    sets = {"usual": protocol.graphs(family, "test", _TESTED), "rare": tested}
    errors = {name: protocol.mean_rmse(estimate, graphs) for name, graphs in sets.items()}
    counts = {"simulated": len(asked), "of them rare": sum(each.name in asked for each in rare)}
    return [{"family": family, "kind": kind, "chosen by": chosen_by, **counts, **errors}]


def main() -> None:
    (options, steps), rows = protocol.started(__doc__, seconds=0, families=("transport",)), []
    for case in product(options.families, ("crowded", "upright"), ("chance", "the callback"), options.seeds):
        rows += steps.step("-".join(map(str, ("expansion", *case))), _expanded, *case)
    steps.table("expansion", rows)
    table = pd.DataFrame(rows).groupby(["family", "kind", "chosen by"], sort=False).agg(["mean", "std"])
    print(table.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
