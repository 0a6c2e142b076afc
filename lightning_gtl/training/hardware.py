"""The accelerators, strategies and precisions that the modules run under."""

from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import MPSAccelerator

from lightning_gtl.errors import InputError

_SHARDS = "it shards the weights, which the certificate and the model file need whole"
# By a part of the strategy's name, or of its class's.
_REFUSED = {
    "xla": ("XLA", "it compiles for each shape, and every batch has its own"),
    "fsdp": ("FSDP", _SHARDS),
    "deepspeed": ("DeepSpeed", _SHARDS),
    "modelparallel": ("ModelParallelStrategy", _SHARDS),
}


def automatic_accelerator() -> str:
    """Lightning's "auto", except on a Mac, where it would pick MPS."""
    return "cpu" if MPSAccelerator.is_available() else "auto"


def check_accelerator(trainer: Trainer) -> None:
    if isinstance(trainer.accelerator, MPSAccelerator):
        raise InputError(
            "Apple's GPU (MPS) has no float64, which the solves need: pass accelerator='cpu' to the Trainer, or "
            "--trainer.accelerator cpu to gtl"
        )


def check_strategy(name: str) -> None:
    for part, (known_as, reason) in _REFUSED.items():
        if part in name.lower():
            raise InputError(f"the strategy {known_as} is not supported, because {reason}: use 'ddp'")


def check_trainer(trainer: Trainer) -> None:
    check_accelerator(trainer)
    lineage = [kind.__name__ for kind in type(trainer.strategy).__mro__ if kind.__module__.startswith("lightning.")]
    check_strategy(" ".join(lineage))
    if trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
        raise InputError(f"precision {trainer.precision} does not suit the layers: use 32-true or bf16-mixed")
