"""The settings that fix a GAUGE backbone."""

from dataclasses import dataclass
from typing import Literal

from lightning_gtl.errors import InputError

PUBLISHED_INPUTS = 128


@dataclass(frozen=True)
class GaugeArchitecture:
    """The shape of the backbone. The letters are the paper's.

    Args:
        form: "published" is the paper's model. "residual" unifies features by SVD and several hops, and each layer
            adds to its input.
        width: d, the embedding's dimension.
        rank: r, the vectors in a node's frame.
        layers: L.
        flattenings: M, the rounds of gated flattening in a layer.
        flattening_step: Gamma, the neighbours' share in a flattened frame.
        temperature: T, of the channels' scores and of the gates.
        dropout: In the frames' MLP.

    Examples:
        >>> from lightning_gtl.gauge import GaugeArchitecture
        >>> GaugeArchitecture("published", width=512, rank=16).inputs
        128
    """

    form: Literal["residual", "published"] = "residual"
    width: int = 128
    rank: int = 4
    layers: int = 2
    flattenings: int = 1
    flattening_step: float = 0.1
    temperature: float = 1.0
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if self.form not in ("residual", "published"):
            raise InputError(f"form must be 'residual' or 'published', not {self.form!r}")
        for name, least in (("width", 2), ("rank", 1), ("layers", 1), ("flattenings", 0)):
            if not (isinstance(value := getattr(self, name), int) and value >= least):
                raise InputError(f"{name} must be a whole number from {least}, not {value!r}")
        if self.rank >= self.width:
            raise InputError(f"rank ({self.rank}) must be below width ({self.width})")
        # From one half on, a frame and its neighbours' can cancel.
        if not 0 <= self.flattening_step < 0.5:
            raise InputError(f"flattening_step must be from 0 to below 0.5, not {self.flattening_step}")
        if not (self.temperature > 0 and 0 <= self.dropout < 1):
            raise InputError(f"temperature ({self.temperature}) must be above 0, dropout ({self.dropout}) in [0, 1)")

    @property
    def residual(self) -> bool:
        """Whether the form is "residual"."""
        return self.form == "residual"

    @property
    def inputs(self) -> int:
        """The width of the unified features."""
        return self.width if self.residual else PUBLISHED_INPUTS
