"""Reading classes and links off fixed embeddings."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import mannwhitneyu
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

# As scikit-learn's C, on unit vectors.
_INVERSE_PENALTY = 10.0


def nearest_prototype(z: Tensor, train: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each node's class, by the cosine of its centred vector to the means of the ``train`` nodes with ``labels``."""
    z, classes = z - z.mean(0), np.unique(labels)
    prototypes = torch.stack([z[train[labels == label]].mean(0) for label in classes])
    return classes[(z @ normalize(prototypes).T).argmax(1).numpy()]


def logistic_probe(z: np.ndarray, train: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights [C, d] and biases [C] of a logistic regression on the ``train`` rows, scaled by the spread of all."""
    centre = z.mean(axis=0)
    size = max(float(np.sqrt(np.square(z - centre).sum(axis=1).mean())), 1e-6)
    inputs, wanted = np.c_[(z[train] - centre) / size, np.ones(len(train))], np.eye(classes)[labels]
    # A slight penalty on the biases bounds that of a class without labels.
    penalty = np.r_[np.ones(z.shape[1]), 1e-3] / _INVERSE_PENALTY

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(classes, -1)
        logs = log_softmax(inputs @ weights.T, axis=1)
        gradient = (np.exp(logs) - wanted).T @ inputs + penalty * weights
        return (penalty * weights**2).sum() / 2 - (logs * wanted).sum(), gradient.ravel()

    best = minimize(objective, np.zeros(classes * inputs.shape[1]), jac=True, method="L-BFGS-B").x.reshape(classes, -1)
    weights = best[:, :-1] / size
    return weights, best[:, -1] - weights @ centre


def cosines(z: Tensor, pairs: np.ndarray) -> np.ndarray:
    return torch.cat([cosine_similarity(z[i], z[j]) for i, j in torch.from_numpy(pairs).split(2**16, 1)]).cpu().numpy()


def area_under_roc(scores: np.ndarray, positive: np.ndarray) -> float:
    """torchmetrics would put scores past 1 through a sigmoid, which ties the large ones."""
    ordered_pairs = mannwhitneyu(scores[positive], scores[~positive], method="asymptotic").statistic
    return float(ordered_pairs / (positive.sum() * (~positive).sum()))
