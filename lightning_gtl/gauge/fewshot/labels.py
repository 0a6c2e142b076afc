"""The labels that a user gives, and the tasks that are refused."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from lightning_gtl.data.arrays import as_array
from lightning_gtl.errors import InputError
from lightning_gtl.gauge.fewshot.evidence import Shots

# Memory grows by about 20 kB a node, 50 kB a label, and 1 kB for each node and class.
MOST_NODES, MOST_CHANCES, MOST_CLASSES = 500_000, 10_000_000, 1000
_FORM = "labels must hold a class from 0 for each node, or -1 where it is unknown"


def as_labels(labels: ArrayLike) -> np.ndarray:
    """[N], of whole numbers. A NaN or a masked one is unknown."""
    given = as_array(labels, "labels", -1)
    given = given[:, 0] if given.shape[1:] == (1,) else given
    if given.ndim != 1 or not len(given) or given.dtype.kind not in "biuf":
        raise InputError(f"{_FORM}, not {given.dtype} {list(given.shape)}")
    values = np.where(np.isnan(given), -1, given.astype(np.float64))
    if len(bad := np.flatnonzero((values < -1) | (values != values.round()))):
        raise InputError(f"{_FORM}, and has {given[bad[0]]} at node {bad[0]}")
    if values.max() >= MOST_CLASSES:
        raise InputError(f"labels has the class {given[values.argmax()]}: number up to {MOST_CLASSES} classes from 0")
    return values.astype(np.int64)


def check_task(labels: np.ndarray, nodes: int) -> None:
    if len(labels) != nodes:
        raise InputError(f"labels has {len(labels)} entries, and the graph has {nodes} nodes: give -1 where unknown")
    known = np.unique(labels[labels >= 0])
    if not len(known):
        raise InputError("every label is unknown: label at least one node of each class")
    if len(known) == 1:
        raise InputError("all known labels are of a single class, and -1 means unknown: label a node of another class")
    classes = int(known[-1]) + 1
    if classes > MOST_CLASSES:
        raise InputError(f"the labels have {classes:,} classes, past the limit of {MOST_CLASSES:,}")
    if nodes > (most := min(MOST_NODES, MOST_CHANCES // classes)):
        raise InputError(
            f"the graph has {nodes:,} nodes, and with {classes} classes classify takes {most:,}: "
            "split it, or use gtl gauge finetune"
        )


def shots_of(labels: np.ndarray) -> tuple[Shots, np.ndarray]:
    """Also the classes that have a label, which are the shots' columns."""
    nodes = np.flatnonzero(labels >= 0)
    classes, places = np.unique(labels[nodes], return_inverse=True)
    return Shots(torch.from_numpy(nodes), torch.eye(len(classes), dtype=torch.float32)[places]), classes
