"""A run's steps and speed, thinned for its page."""

from dataclasses import dataclass, field

_MOST_ROWS = 1000


@dataclass
class Curves:
    """A row has a "step", and the ``step/`` or the ``speed/`` metrics."""

    steps: list[dict[str, float]] = field(default_factory=list)
    speed: list[dict[str, float]] = field(default_factory=list)
    backend: str = ""  # of ``cheb_conv``

    def add(self, steps: list[dict[str, float]], speed: dict[str, float]) -> None:
        for kept, rows in ((self.steps, steps), (self.speed, [speed])):
            for row in rows:
                # The spacing grows with the run, so that it stays even.
                if not kept or row["step"] - kept[-1]["step"] >= row["step"] / _MOST_ROWS:
                    kept.append(row)
            if len(kept) > _MOST_ROWS:
                kept[:] = _spaced(kept, 2 * kept[-1]["step"] / _MOST_ROWS)


def _spaced(rows: list[dict[str, float]], gap: float) -> list[dict[str, float]]:
    return list({row["step"] // gap: row for row in rows}.values())
