"""What ``Gauge.classify`` should not fall far below: each of its views alone, and label propagation."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from lightning_gtl.gauge.fewshot.evidence import from_labels
from lightning_gtl.gauge.fewshot.labels import shots_of
from lightning_gtl.gauge.fewshot.views import NAMES, Views
from lightning_gtl.gauge.unification import normalised_adjacency

READINGS = [f"view {name}, {reader}" for reader in ("prototypes", "ridge") for name in NAMES]
PROPAGATIONS = {f"propagation {alpha}": alpha for alpha in (0.9, 0.99)}
_STEPS = 200


def view_guesses(views: Views, labels: np.ndarray) -> dict[str, np.ndarray]:
    shots, classes = shots_of(labels)
    return dict(zip(READINGS, classes[from_labels(views, shots)[: len(READINGS)].argmax(1).numpy()], strict=True))


def propagated(adjacency: sp.csr_array, labels: np.ndarray) -> dict[str, np.ndarray]:
    """The class with the largest ``sum_t (alpha S)^t Y``."""
    step = normalised_adjacency(adjacency, loops=0)
    reached = (labels[:, None] == np.arange(labels.max() + 1)).astype(float)
    totals = {name: reached.copy() for name in PROPAGATIONS}
    for power in range(1, _STEPS + 1):
        reached = step @ reached
        for name, alpha in PROPAGATIONS.items():
            totals[name] += alpha**power * reached
    return {name: total.argmax(axis=1) for name, total in totals.items()}


def with_best(table: pd.DataFrame) -> pd.DataFrame:
    """A table of graphs by methods, with only the best view and the best propagation of each graph, in hindsight."""
    best = {"best view": table[READINGS].max(axis=1), "propagation": table[list(PROPAGATIONS)].max(axis=1)}
    return table.drop(columns=[*READINGS, *PROPAGATIONS]).assign(**best)
