"""When the training set grows, and by which of the pool's graphs."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lightning.pytorch import Trainer
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor

from lightning_gtl.certificate.coverage import Coverage, varied
from lightning_gtl.training.certificate_adapters import Adapter
from lightning_gtl.training.ranks import gathered

# A varied batch is chosen among this many times the budget of the farthest candidates.
_SHORTLIST = 3
History = Sequence[Mapping[str, float]]


def _rounds(history: History) -> History:
    """The entries at which the pool was screened."""
    return [entry for entry in history if "expansion/coverage" in entry]


def is_ending(trainer: Trainer) -> bool:
    last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
    return last_epoch or trainer.global_step == trainer.max_steps or trainer.should_stop


@dataclass(frozen=True)
class Expansion:
    """``CertificateCallback`` describes the settings."""

    budget: int
    every: int
    target: float

    def is_due(self, trainer: Trainer, history: History) -> bool:
        """A round falls due after each ``every`` epochs, and waits for the next validation."""
        rounds, next_epoch = _rounds(history), trainer.current_epoch + 1
        last = max((int(entry["epoch"]) + 1 for entry in rounds), default=0)
        return (
            trainer.state.fn == TrainerFn.FITTING
            and self.budget > 0
            and not trainer.overfit_batches  # type: ignore[attr-defined]
            and next_epoch // self.every > last // self.every
            # Nothing that is added now would be trained on.
            and not is_ending(trainer)
            and all(entry["expansion/coverage"] < self.target for entry in rounds)
        )

    def expand(
        self, trainer: Trainer, adapter: Adapter, coverage: Coverage, law: Tensor, history: History
    ) -> dict[str, float]:
        """Screens the pool against the reference's ``law``, adds graphs, and returns the round's metrics."""
        latents = adapter.pool()
        if not (w_s := dict(ChainMap(*gathered(trainer, coverage.w_s(latents, law))))):
            return {}
        # Ranks can round the threshold differently, and must not end up with different training sets.
        found = trainer.strategy.broadcast(coverage.uncovered(w_s, law))
        covered = 1 - len(found) / (len(w_s) + sum(entry["expansion/added"] for entry in _rounds(history)))
        chosen = found[: self.budget] if covered < self.target else []
        if chosen and coverage.by_node and len(found) > self.budget:
            own = {name: latents[name] for name in found[: _SHORTLIST * self.budget] if name in latents}
            chosen = trainer.strategy.broadcast(varied(ChainMap(*gathered(trainer, own)), law, self.budget))
        adapter.add(chosen)
        return {"expansion/coverage": covered, "expansion/added": float(len(chosen))}
