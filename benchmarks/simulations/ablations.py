"""What each part of the default model earns, in equal time; and whether a teacher that reads the causes pays."""

from collections.abc import Callable

import pandas as pd
import torch

import lightning_gtl as gtl
from benchmarks.simulations import protocol
from benchmarks.study import Rows
from lightning_gtl.domains.field.simulators import Family
from lightning_gtl.nn.filters import FilterBlock, Waves

_FEW_GRAPHS, _FEW_EPOCHS = 20, 60


class RealFilters(gtl.DualPathModule):
    """No edge is turned, and the weights' imaginary parts stay 0."""

    @torch.no_grad()
    def on_train_start(self) -> None:
        super().on_train_start()
        for part in self.modules():
            if isinstance(part, Waves):
                part.vectors.zero_()
            if isinstance(part, FilterBlock):
                part.weight[..., 1] = 0
                part.weight.register_hook(lambda grad: grad * torch.tensor([1, 0]))


VARIANTS: dict[str, Callable[[], gtl.DualPathModule]] = {
    "the default": gtl.DualPathModule,
    "real filters": RealFilters,
    "no filters": lambda: gtl.DualPathModule(gtl.Architecture(order=1)),
    "no teacher": lambda: gtl.DualPathModule(teacher=False),
    "no consistency": lambda: gtl.DualPathModule(objective=gtl.Objective(consistency=0)),
}
# With few simulations: whether the state holds the causes, and the module.
TEACHERS: dict[str, tuple[bool, Callable[[], gtl.DualPathModule]]] = {
    "few, no teacher": (False, VARIANTS["no teacher"]),
    "few, causes": (True, gtl.DualPathModule),
    "few, causes, consistency 0.3": (True, lambda: gtl.DualPathModule(objective=gtl.Objective(consistency=0.3))),
}


def _row(family: Family, variant: str, module: gtl.DualPathModule) -> Rows:
    error = protocol.mean_rmse(protocol.estimate_of(module), protocol.graphs(family, "test", protocol.TEST_GRAPHS // 2))
    return [{"family": family, "variant": variant, "rmse": error, "steps": module.trainer.global_step}]


def _ablated(family: Family, variant: str, seconds: float, seed: int) -> Rows:
    data = gtl.GraphDataModule(protocol.graphs(family, "train", protocol.TRAINING_GRAPHS), protocol.METERS)
    protocol.fit(module := VARIANTS[variant](), data, seconds, seed)
    return _row(family, variant, module)


def _taught(family: Family, variant: str, seed: int) -> Rows:
    """For equal steps: with so few graphs, time is not what is scarce."""
    causes, build = TEACHERS[variant]
    few = protocol.graphs(family, "train", _FEW_GRAPHS + 1, causes)
    data = gtl.GraphDataModule(few, protocol.METERS, validation=1, calibration=0)
    protocol.fit(module := build(), data, None, seed, max_epochs=_FEW_EPOCHS)
    return _row(family, variant, module)


def main() -> None:
    (options, steps), rows = protocol.started(__doc__, seconds=40, families=("transport", "helmholtz")), []
    for family in options.families:
        for seed in options.seeds:
            for name in VARIANTS:
                rows += steps.step(f"ablation-{family}-{name}-{seed}", _ablated, family, name, options.seconds, seed)
            for name in TEACHERS:
                rows += steps.step(f"ablation-{family}-{name}-{seed}", _taught, family, name, seed)
    steps.table("ablations", rows)
    table = (
        pd.DataFrame(rows).groupby(["family", "variant"], sort=False).agg({"rmse": ["mean", "std"], "steps": "mean"})
    )
    print(table.to_string(float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
