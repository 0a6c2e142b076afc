"""Reading classes and links off fixed embeddings."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import rankdata
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

# As scikit-learn's C, on unit vectors.
_INVERSE_PENALTY = 10.0
# A class's pseudo-labels together count as this many true ones, and this many of them stand for all.
_PSEUDO_WEIGHT, _MOST_PSEUDO_LABELS = 3.0, 64


def nearest_prototype(z: Tensor, train: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each node's class, by the cosine of its centred vector to the means of the ``train`` nodes with ``labels``."""
    z, classes = z - z.mean(0), np.unique(labels)
    prototypes = torch.stack([z[train[labels == label]].mean(0) for label in classes])
    return classes[(z @ normalize(prototypes).T).argmax(1).numpy()]


def logistic_probe(
    z: np.ndarray, train: np.ndarray, labels: np.ndarray, classes: int, self_training: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Weights [C, d] and biases [C] of a logistic regression.

    With ``self_training``, it is fitted again with its own surest answers: that share of the nodes, equally many for
    each class.
    """
    centre = z.mean(axis=0)
    size = max(float(np.sqrt(np.square(z - centre).sum(axis=1).mean())), 1e-6)
    z = (z - centre) / size
    weights, biases = _fitted(z[train], labels, np.ones(len(train)), classes)
    seen, others = np.unique(labels), np.setdiff1d(np.arange(len(z)), train)
    if count := int(self_training * len(others) / len(seen)):
        surest = np.argsort(-log_softmax(z[others] @ weights.T + biases, axis=1)[:, seen], axis=0, kind="stable")
        pseudo = others[surest[: count : -(-count // _MOST_PSEUDO_LABELS)]]
        importance = np.r_[np.ones(len(train)), np.full(pseudo.size, _PSEUDO_WEIGHT / len(pseudo))]
        rows = np.r_[train, pseudo.ravel()]
        weights, biases = _fitted(z[rows], np.r_[labels, np.tile(seen, len(pseudo))], importance, classes)
    return weights / size, biases - weights @ centre / size


def _fitted(z: np.ndarray, labels: np.ndarray, importance: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    inputs, wanted = np.c_[z, np.ones(len(z))], np.eye(classes)[labels]
    # A slight penalty on the biases bounds that of a class without labels.
    penalty = np.r_[np.ones(z.shape[1]), 1e-3] / _INVERSE_PENALTY

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(classes, -1)
        logs = log_softmax(inputs @ weights.T, axis=1)
        gradient = (importance[:, None] * (np.exp(logs) - wanted)).T @ inputs + penalty * weights
        return (penalty * weights**2).sum() / 2 - importance @ (logs * wanted).sum(axis=1), gradient.ravel()

    best = minimize(objective, np.zeros(classes * inputs.shape[1]), jac=True, method="L-BFGS-B").x.reshape(classes, -1)
    return best[:, :-1], best[:, -1]


def cosines(z: Tensor, pairs: np.ndarray) -> np.ndarray:
    return torch.cat([cosine_similarity(z[i], z[j]) for i, j in torch.from_numpy(pairs).split(2**16, 1)]).cpu().numpy()


def area_under_roc(scores: np.ndarray, positive: np.ndarray) -> float:
    hits = int(positive.sum())
    return float((rankdata(scores)[positive].sum() - hits * (hits + 1) / 2) / (hits * (len(scores) - hits)))


def average_precision(scores: np.ndarray, positive: np.ndarray) -> float:
    return float(np.mean(rankdata(-scores[positive], "max") / rankdata(-scores, "max")[positive]))
