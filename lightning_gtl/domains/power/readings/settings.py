"""What a user may state where a file leaves it open."""

from dataclasses import dataclass
from numbers import Real

from lightning_gtl.errors import InputError
from lightning_gtl.tables.times import Clock


@dataclass(frozen=True)
class Options:
    """``PreparedGrid.estimate`` describes each."""

    mapping: object = None
    generation_positive: bool = False
    day_first: bool | None = None
    timezone: str | None = None
    decimal: str | None = None
    interval_minutes: float | None = None
    columns: object = None
    good_quality: object = None

    def __post_init__(self) -> None:
        if self.generation_positive not in (True, False):
            raise InputError("generation_positive must be True or False")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}")
        minutes = self.interval_minutes
        if minutes is not None and not (isinstance(minutes, Real) and 0 < float(minutes) < float("inf")):
            raise InputError(f"interval_minutes must be a number above 0, not {minutes!r}")
        Clock(self.day_first, self.timezone)
