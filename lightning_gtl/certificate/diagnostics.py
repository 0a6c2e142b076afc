"""Figures that explain a certificate, and on which no verdict rests."""

from collections.abc import Iterable
from importlib.util import find_spec

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from lightning_gtl.certificate.distances import DISTANCES, measure, pooled_law
from lightning_gtl.certificate.evidence import Evidence
from lightning_gtl.data.batch import Batch
from lightning_gtl.nn.network import DualPathNetwork

_STEP = 0.02
_NEIGHBOURS = 5
# Sinkhorn is slow, so the side-by-side figures take a sample of the graphs.
_COMPARED_GRAPHS, _COMPARED_POINTS = 8, 256
_MOST_POINTS, _DRAWN_POINTS = 2048, 300


@torch.no_grad()
def jacobian_lipschitz(network: DualPathNetwork, batches: Iterable[Batch]) -> float:
    """The 95th percentile of Lemma 4's ``K = L_l (L_D + L_y)``, over ``batches`` of one snapshot a graph.

    L_D is the spectral norm of the decoder's Jacobian, by finite differences. The target map cannot be observed, so
    L_y is taken to equal it. L_l is the squared error's local slope, twice the snapshot's RMSE.
    """
    constants, size = [], network.architecture.latent
    for batch in batches:
        batch = network.moved(batch)
        screened = network.screen(batch)
        latent = network.encode_readings(screened)
        # Once for each latent direction, and once unmoved.
        steps = _STEP * torch.eye(size + 1, size, device=latent.device)
        means = torch.cat([each.mean for each in network.posteriors([latent + s for s in steps], screened, False)], 1)
        share = (batch.node_mask / batch.node_mask.sum(1, keepdim=True)).sqrt()[:, None, :, None]
        if batch.known is not None:
            share = (batch.known / batch.known.sum(2, keepdim=True).clamp(min=1)).sqrt()
        error = (batch.at_known(means - batch.target) * share).flatten(2).cpu().double()
        slope = torch.linalg.matrix_norm((error[:, :size] - error[:, size:]) / _STEP, ord=2)
        constants.append(2 * error[:, size].norm(dim=1) * 2 * slope)
    return float(torch.cat(constants).quantile(0.95))


def both_distances(reference: Evidence, unseen: Evidence) -> dict[str, float]:
    """W_c and the mean W_x under each distance, on the same graphs. No fit fails for want of geomloss here."""
    metrics, pooled, paired = {}, pooled_law(reference.student_latents, reference.by_node), slice(None)
    if reference.by_node:
        pooled, paired = pooled[:_COMPARED_POINTS], slice(_COMPARED_GRAPHS)
    some = slice(None, None, max(1, len(unseen.names) // _COMPARED_GRAPHS))
    for name in DISTANCES:
        if name == "sinkhorn" and not find_spec("geomloss"):
            continue
        distance = measure(name, reference.by_node)
        gaps = distance(reference.student_latents[paired], reference.teacher_latents[paired])
        metrics[f"{name}/w_c"] = float(gaps.square().mean().sqrt())
        metrics[f"{name}/w_x"] = float(distance(unseen.student_latents[some], pooled).mean())
    return metrics


def _nearest(distances: Tensor, count: int) -> Tensor:
    """A mask of each point's ``count`` nearest others."""
    own = torch.eye(distances.shape[-1], dtype=torch.bool)
    return distances.masked_fill(own, torch.inf).argsort(-1).argsort(-1) < count


def local_geometry(graphs: Evidence) -> dict[str, float]:
    """Two checks of the teacher's latents, both 1 at best.

    The share of a snapshot's nearest snapshots by state that are also nearest by latent, and the share of all latents
    in the largest component of their nearest-neighbour graph.
    """
    latents = graphs.teacher_latents.unflatten(1, (-1, graphs.points)).mean(2)
    count = min(_NEIGHBOURS, max(1, latents.shape[1] // 4))
    kept = _nearest(graphs.target_distances, count) & _nearest(torch.cdist(latents, latents), count)
    pooled = _thinned(latents, _MOST_POINTS)
    _, component = connected_components(
        coo_array(_nearest(torch.cdist(pooled, pooled), _NEIGHBOURS).numpy()), directed=False
    )
    return {
        "neighbourhood_preservation": float(kept.sum(-1).double().mean()) / count,
        "connectivity": float(np.bincount(component).max() / len(component)),
    }


def _thinned(latents: Tensor, most: int) -> Tensor:
    pooled = latents.flatten(0, 1)
    return pooled[:: -(-len(pooled) // most)]


def projection(reference: Evidence, unseen: Evidence) -> dict[str, list[list[float]]]:
    """Samples of the latents on the two principal axes of the teacher's reference law."""
    pooled = reference.teacher_latents.flatten(0, 1).double()
    centre = pooled.mean(0)
    axes = torch.linalg.svd(pooled - centre, full_matrices=False).Vh[:2]
    axes = torch.cat([axes, axes.new_zeros(2 - len(axes), axes.shape[1])])
    sets = {
        "teacher": reference.teacher_latents,
        "student": reference.student_latents,
        "unseen graphs": unseen.student_latents,
    }
    return {
        name: ((_thinned(each, _DRAWN_POINTS) - centre) @ axes.T).round(decimals=4).tolist()
        for name, each in sets.items()
    }
