"""``DualPathModule`` with the settings of sensor networks."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from lightning_gtl.domains.sensors.domain import CHANNELS
from lightning_gtl.domains.sensors.network import SeriesArchitecture, general
from lightning_gtl.io.files import PathLike
from lightning_gtl.nn.architecture import Architecture
from lightning_gtl.nn.losses import Objective
from lightning_gtl.training.modules import DualPathModule


class SeriesModule(DualPathModule):
    """A ``DualPathModule`` for sensor networks. By default it fine-tunes the bundled model.

    One site's blocks vary less than its future will. So after fine-tuning, no limit of the certificate falls below the
    pretrained model's, and a margin falls at most half the way, in logarithms.

    Args:
        architecture: The sizes of a new network. A pretrained one brings its own.
        pretrained: "predictor" for the bundled model, a model file or a .ckpt file; None starts afresh.
        consistency: The weight of the distance between the student's codes and the teacher's.
        learning_rate: AdamW's peak rate, with a warm-up and a cosine decay over the run.
        weight_decay: AdamW's weight decay.

    Examples:
        >>> import lightning_gtl as gtl
        >>> from lightning.pytorch import Trainer
        >>> module, data = gtl.SeriesModule(), gtl.SyntheticSeriesDataModule(train=8, validation=2)
        >>> Trainer(max_epochs=1).fit(module, datamodule=data)
        >>> module.save_model("model.safetensors")
    """

    def __init__(
        self,
        architecture: SeriesArchitecture | None = None,
        *,
        pretrained: str | Path | None = "predictor",
        consistency: float = 0.02,
        learning_rate: float = 5e-4,
        weight_decay: float = 0.01,
    ) -> None:
        given: object = architecture
        if isinstance(given, Mapping):
            # A checkpoint hands back a dict, which is an Architecture's if a DualPathModule wrote it.
            architecture = None if "form" in given else SeriesArchitecture(**given)
        is_open = architecture is None and pretrained is not None
        super().__init__(
            Architecture() if is_open else general(architecture or SeriesArchitecture()),
            pretrained=pretrained,
            objective=Objective(consistency=consistency),
            learning_rate=learning_rate,
            weight_decay=weight_decay,
        )
        own = {name: self.hparams[name] for name in ("pretrained", "learning_rate", "weight_decay")}
        self.hparams.clear()
        self.save_hyperparameters(
            own | {"architecture": architecture and asdict(architecture), "consistency": consistency}
        )

    def save_model(self, path: PathLike) -> None:
        """Write the model file for ``Predictor``, with the calibration if it is of these weights."""
        # No data is needed to know the network's channels.
        self._generation()
        if not hasattr(self, "network"):
            self._build(self._architecture, CHANNELS)
        super().save_model(path)
