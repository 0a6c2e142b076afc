"""What ``Predictor.predict`` returns."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from lightning_gtl.certificate.findings import findings_table
from lightning_gtl.certificate.verdict import Certificate

WINDOW_COLUMNS = ["start", "end", "verdict", "bound", "bound_unread", "w_r", "reason"]


@dataclass(frozen=True)
class Prediction:
    """What ``Predictor.predict`` returns.

    Arrays are [snapshots, nodes, channels], without the node axis for a graph-level task. Readings without a channel
    axis give arrays without one, unless the target has several channels.

    Values and intervals are in the target's unit, which on sensor networks is that of the readings.

    Attributes:
        values: The target, with a complex one as (real, imaginary) pairs; or the classes' probabilities. A model of
            sensor networks returns each reading as it is, unless it was set aside.
        low, high: The 95% interval of each value. NaN if a model of your own graphs has no calibration.
        labels: The likeliest class, without the channel axis. None for a regression.
        certificate: The verdict, with a ``bound`` on the RMSE of ``values``.
        windows: For sensor networks, each window's start and end (inclusive), verdict, bounds, W_r and reason.
        findings: For sensor networks, what seems wrong: kind, element, index, start, end, evidence and remedy.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import numpy as np
        >>> ring = np.roll(np.eye(6), 1, axis=1)
        >>> found = gtl.Predictor.load().predict(ring + ring.T, [[20.0, np.nan, 22.0, 23.0, np.nan, 21.0]])
        >>> bool(found.low[0, 1] < 21 < found.high[0, 1])
        True
    """

    values: Float[np.ndarray, " snapshots *entries"]
    low: Float[np.ndarray, " snapshots *entries"]
    high: Float[np.ndarray, " snapshots *entries"]
    labels: Int[np.ndarray, " snapshots *nodes"] | None
    certificate: Certificate
    windows: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=WINDOW_COLUMNS))
    findings: pd.DataFrame = field(default_factory=lambda: findings_table([], pd.Index([]), pd.Index([])))
