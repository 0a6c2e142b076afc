"""What each view says of each node's class. No node's score uses its own label.

A *channel* is one such opinion, [C, N]: each view read in two ways, and four walks.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lightning_gtl.gauge.fewshot.views import NAMES, WIDTH, Views
from lightning_gtl.gauge.structure import fixed_signs

WALKS = 4
CHANNELS = 2 * len(NAMES) + WALKS
_PENALTY = 0.3
# The chances that a near and a far walk go on, and the steps that they take at most.
_NEAR, _FAR, _STEPS, _GUESS_STEPS = 0.6, 0.95, 16, 6
# The far walk goes on for unlabelled nodes. Past its end, its shares are handed on for up to this many edges.
_LONG_STEPS, _MOST_HANDINGS = 64, 1000
# Less than this is near the end of single precision, and has not arrived.
_LEAST_MASS = 1e-30
# Echoes are exact up to this many labels, or this many labels times edges and nodes. Past both, each is off by about
# 1/16 of what the other labels say.
_PROBES, _MOST_EXACT, _AT_ONCE = 256, 5e8, 64
# Up to this many labels of one colour share a probe.
_MOST_TWINS = 16


@dataclass(frozen=True)
class Shots:
    nodes: Tensor  # [L]
    wanted: Tensor  # [L, C], one-hot; every class has a label

    @cached_property
    def counts(self) -> Tensor:
        return self.wanted.sum(0)

    @cached_property
    def peers(self) -> Tensor:
        """[L]: the size of each label's class."""
        return self.wanted @ self.counts


def from_labels(views: Views, shots: Shots) -> Tensor:
    """[CHANNELS, C, N]: each view read by prototypes and by ridge regression."""
    z, known = views.vectors, views.vectors[:, shots.nodes]
    sums = known.mT @ shots.wanted
    prototypes = ((sums / (sums.square().sum(1, keepdim=True) + 1e-4).sqrt()).mT @ z.mT).mT
    rest = (shots.wanted @ sums.mT) - known
    without = (known * rest).sum(2, keepdim=True) / (rest.square().sum(2, keepdim=True) + 1e-4).sqrt()
    prototypes[:, shots.nodes] = without.where(shots.wanted > 0, prototypes[:, shots.nodes])
    return torch.cat([prototypes.mT, _ridge(z, known, shots).mT, _walks(views, shots).mT])


def _ridge(z: Tensor, known: Tensor, shots: Shots) -> Tensor:
    """Every class weighs the same, however many labels it has.

    The origin is the labels' mean. That of all nodes lies in the largest class, whose scores would then be noise.
    """
    count, classes = shots.wanted.shape
    share = (1 / (classes * shots.peers))[:, None]
    origin, wanted, root = share.T @ known, shots.wanted - 1 / classes, (count * share).sqrt().double()
    rows = (known - origin).double() * root
    penalty = _PENALTY * torch.eye(min(count, WIDTH), dtype=rows.dtype, device=z.device)
    # The penalty makes both regular, and checking that would wait for the device.
    if count < WIDTH:
        solved = torch.linalg.solve_ex(rows @ rows.mT + penalty, rows).result.mT
    else:
        solved = torch.linalg.solve_ex(rows.mT @ rows + penalty, rows.mT).result
    slopes = (solved @ (wanted * root)).to(z.dtype)
    scores = (slopes.mT @ z.mT).mT - origin @ slopes
    leverage = (rows * solved.mT).sum(2, keepdim=True).to(z.dtype) + share
    # Less the intercept of the fit without that label, which says only that its class is one short.
    scores[:, shots.nodes] = (scores[:, shots.nodes] - leverage * wanted) / (1 - leverage) + wanted * share / (
        1 - share
    )
    return scores


def _walks(views: Views, shots: Shots) -> Tensor:
    """Each class's share of what arrives from the labels: in one step, in two, and by a near and a far walk."""
    reached, heard = shots.wanted.new_zeros(views.neighbours.nodes, len(shots.counts)), []
    reached[shots.nodes] = shots.wanted
    for echo in echoes(views, shots.nodes):
        reached = views.hop(reached)
        heard.append(reached.index_add(0, shots.nodes, echo[:, None] * shots.wanted, alpha=-1))
    steps = torch.arange(_STEPS, dtype=reached.dtype, device=reached.device)
    mixing = torch.stack([steps == 0, steps == 1, _NEAR**steps, _FAR**steps])
    sent, others = _sent(views, shots)
    mass = torch.tensordot(mixing, torch.stack(heard), 1).clamp(min=0) / sent
    mass[:, shots.nodes] *= others
    total, rounding = mass.sum(2, keepdim=True), 1e-5 / sent.mean()
    shares = mass / (total + 0.03 * total.mean(1, keepdim=True) + rounding)
    if views.revision > 1:
        # A label hears only the first steps, for which its echo is known.
        at_labels = (mass[-1] / (total[-1] + rounding))[shots.nodes]
        shares[-1] = _long_walk(views, mass[-1], reached / sent).index_copy(0, shots.nodes, at_labels)
    return shares


def _sent(views: Views, shots: Shots) -> tuple[Tensor, Tensor]:
    """What each class's labels send [C], and the factor [L, C] that makes up for leaving a label out.

    In the long run a label sends the root of its degree. Unless that is divided out, a hub's class takes every node.
    """
    if views.revision == 1:
        return shots.counts, shots.counts / (shots.counts - shots.wanted).clamp(min=1)
    own = views.strength[shots.nodes, None].sqrt() * shots.wanted
    sent = own.sum(0)
    rest = sent - own
    return sent.where(sent > 0, 1), (sent / rest).where(rest > 1e-4 * sent, 0)


def _long_walk(views: Views, mass: Tensor, reached: Tensor) -> Tensor:
    """Shares [N, C] at every node with a path to a label, from the far walk's ``mass`` so far and its last step."""
    for _ in range(_STEPS, _LONG_STEPS):
        reached = views.hop(reached)
        mass = mass.add(reached, alpha=_FAR**_STEPS)
    total = mass.sum(1, keepdim=True)
    shares = (mass / total).where(total > _LEAST_MASS, 0)
    # The steps past the last one needed change nothing, and counting those would wait for the device.
    for _ in range(min(views.diameter - _LONG_STEPS // 2, _MOST_HANDINGS)):
        shares = shares.where(shares.any(1, keepdim=True), functional.normalize(views.mean(shares), 1))
    return shares


def echoes(views: Views, nodes: Tensor) -> Tensor:
    """[steps, L]: what each of ``nodes`` hears of itself, which is the diagonal of the adjacency's powers."""
    size, found = views.neighbours.nodes, []
    if len(nodes) > max(_PROBES, _MOST_EXACT / (len(views.step) + size)):
        probes = _probes(views.colours[nodes].cpu().numpy()).to(nodes.device)
        reached = probes.new_zeros(size, _PROBES).index_copy(0, nodes, probes)
        for _ in range(_STEPS):
            reached = views.hop(reached)
            found.append((reached[nodes] * probes).sum(1))
        return torch.stack(found)
    for block in nodes.split(_AT_ONCE):
        reached, sums = views.step.new_zeros(size, len(block)).scatter_(0, block[None], 1), []
        # The adjacency is symmetric, so a walk out and back needs only the way out.
        for _ in range(_STEPS // 2):
            before, reached = reached, views.hop(reached)
            sums += [(before * reached).sum(0), reached.square().sum(0)]
        found.append(torch.stack(sums))
    return torch.cat(found, dim=1)


def _probes(colours: np.ndarray) -> Tensor:
    """Random signs by colour, so that the nodes' order does not show, unless a colour is as common as on a lattice."""
    _, places, counts = np.unique(colours, return_inverse=True, return_counts=True)
    keys = np.where(counts[places] > _MOST_TWINS, np.arange(len(colours)), colours)
    return torch.from_numpy(fixed_signs(keys, _PROBES) / _PROBES**0.5).float()


def from_guesses(views: Views, guesses: Tensor) -> Tensor:
    """[CHANNELS, C, N], with every node's guessed chances [C, N] for its label.

    A ridge regression on all nodes is read twice: as a linear discriminant with equal priors, and as it is.
    """
    shares = guesses.mean(1, keepdim=True)
    centred, sizes = guesses - shares, shares + 0.01
    sums = centred @ views.vectors
    slopes = sums @ views.precision
    fitted = (slopes @ views.vectors.mT).addcmul(views.leverage, centred, value=-1) / (1 - views.leverage)
    discriminant = (fitted - (slopes * sums).sum(2, keepdim=True) / (2 * guesses.shape[1] * sizes)) / sizes
    start = centred.T.contiguous()
    far = around = views.mean(start)
    for _ in range(_GUESS_STEPS):
        far = views.mean(0.2 * start + 0.8 * far)
    # Which classes go with which, as under heterophily.
    affinity = functional.normalize(around.T @ start, dim=0, eps=1e-2)
    walks = torch.stack([around, views.mean(around), far, around @ affinity]).mT
    return torch.cat([discriminant, fitted + shares, walks])
