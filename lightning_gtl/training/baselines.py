"""The errors that a model has to beat on the validation graphs: the baselines', and its own before training."""

from typing import TypedDict

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import rank_zero_warn
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from lightning_gtl.training.certificate_adapters import Adapter, UsersOwn


class Untrained(TypedDict):
    """Kept in checkpoints, since the weights are gone."""

    names: list[str]
    errors: list[float]
    baselines: dict[str, list[float]]  # tell other data under the same names


def _finite(baselines: dict[str, Tensor]) -> dict[str, Tensor]:
    for name in [name for name, errors in baselines.items() if not errors.isfinite().all()]:
        rank_zero_warn(f"the baseline {name!r} gives NaN or infinity, and is left out")
        del baselines[name]
    return baselines


class BaselineErrors:
    def __init__(self) -> None:
        self.untrained: Untrained | None = None
        self._known: tuple[object, list[str], dict[str, Tensor]] = None, [], {}

    def note_untrained(self, adapter: Adapter, module: LightningModule) -> None:
        """Leaves the generators and the module's modes as they were."""
        modes = {part: part.training for part in module.modules()}
        module.eval()
        with isolate_rng(include_cuda=False):
            unseen = adapter.evidence("validation")
        for part, mode in modes.items():
            part.training = mode
        baselines = {name: errors.tolist() for name, errors in self.of_baselines(adapter, unseen.names).items()}
        self.untrained = Untrained(names=unseen.names, errors=unseen.scored.errors.tolist(), baselines=baselines)

    def of_baselines(self, adapter: Adapter, names: list[str]) -> dict[str, Tensor]:
        first = self._first_baselines(adapter, names)
        # A user's own may be refitted as the run goes on.
        return _finite(adapter.baselines()) if isinstance(adapter, UsersOwn) else first

    def _first_baselines(self, adapter: Adapter, names: list[str]) -> dict[str, Tensor]:
        if self._known[:2] != (adapter, names):
            self._known = adapter, names, _finite(adapter.baselines())
        return self._known[2]

    def before_training(self, adapter: Adapter, names: list[str]) -> Tensor | None:
        """None if it was never measured on these graphs and readings."""
        if self.untrained is None or sorted(self.untrained["names"]) != sorted(names):
            return None
        place = {name: index for index, name in enumerate(self.untrained["names"])}
        order, then = [place[name] for name in names], self.untrained["baselines"]
        for name, errors in self._first_baselines(adapter, names).items():
            if name in then and not np.allclose(np.take(then[name], order), errors, rtol=1e-2, atol=0):
                return None
        return torch.tensor(self.untrained["errors"], dtype=torch.float64)[order]
