"""The network that weighs the channels, node by node. Nothing that it reads has an axis of features or of classes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gtl.errors import InputError
from lightning_gtl.gauge.fewshot.evidence import CHANNELS, WALKS, Shots, from_guesses, from_labels
from lightning_gtl.gauge.fewshot.views import REVISION, Views

_OF_CHANNELS, _OF_TASKS, _OF_NODES, _OF_FRAMES, _OF_OPINIONS = 12, 13, 3, 2, 3
_OF_PARTITIONS, _OF_LAYOUTS = 4, 3
_NODE_WIDTH = 8
_MOST_ROUNDS = 8
# Of guesses, from logits at a root mean square of 1.
_SHARPNESS = 2.5
# Smaller ones are not stretched: where a symmetry leaves nothing to say, the rounds would amplify rounding errors.
_LEAST_SCORE, _LEAST_LOGIT = 0.01, 0.1


def standardised(scores: Tensor, least: float = _LEAST_SCORE) -> tuple[Tensor, Tensor]:
    """Scores [..., C, N] with a mean of 0 at each node and a mean square of 1, and their former size."""
    scores = scores - scores.mean(-2, keepdim=True)
    size = (scores.square().mean((-2, -1), keepdim=True) + least**2).sqrt()
    return scores / size, size


def _checked(scores: Tensor, consensus: Tensor, logits: Tensor, shots: Shots) -> Tensor:
    """[CHANNELS, 5]: how well each channel predicts the labels. One that is alone in its class cannot tell."""
    held, wanted = scores[..., shots.nodes], shots.wanted.T
    telling = (shots.peers > 1) / (shots.peers + 1)
    # As if two more labels had said nothing.
    weights = telling / (telling.sum() + 2 * telling.mean() + 1e-9)
    right = (held * wanted).sum(1)
    margin = right - (held - 1e4 * wanted).amax(1)
    gain = right @ weights
    spread = ((right - gain[:, None]).square() @ weights + 0.05).sqrt()
    missed = wanted - logits[:, shots.nodes].softmax(0)
    chance = 1 / len(wanted)
    found = [gain, (gain / spread).tanh(), 2 * ((4 * margin).sigmoid() - chance) @ weights]
    found += [(held * missed).sum(1) @ weights, (held * consensus[:, shots.nodes]).mean(1).mean(1)]
    return torch.stack(found, dim=1)


def partition_measures(chances: Tensor, views: Views) -> Tensor:
    """[K, 4], of soft partitions [K, C, N]: modularity, assortativity, and how even the parts' volumes and sizes are.

    With one label a class, only these show that a channel has found the graph's communities.
    """
    weights = views.strength / views.strength.sum().clamp(min=1e-9)
    rows = chances.flatten(0, 1).T.contiguous()
    volumes = chances @ weights
    by_chance = volumes.square().sum(1)
    modularity = (weights @ (rows * views.mean(rows))).view_as(volumes).sum(1) - by_chance
    most = (weights @ rows.square()).view_as(volumes).sum(1) - by_chance
    evenness = [torch.special.entr(shares).sum(1).exp() / shares.shape[1] for shares in (volumes, chances.mean(2))]
    return torch.stack([modularity, modularity / (most + 0.01), *evenness], dim=1)


class _Round(nn.Module):
    def __init__(self, width: int, of_nodes: int, revision: int) -> None:
        super().__init__()
        self.of_nodes = of_nodes
        self.identity = nn.Parameter(0.3 * torch.randn(CHANNELS, width))
        self.reading = nn.Linear(_OF_CHANNELS + _OF_TASKS, width)
        self.alone = nn.Sequential(nn.GELU(), nn.Linear(width, width))
        self.together = nn.Sequential(nn.LayerNorm(4 * width), nn.Linear(4 * width, width), nn.GELU())
        self.channel = nn.Linear(width, 1 + _NODE_WIDTH + _OF_OPINIONS)
        self.node = nn.Sequential(nn.Linear(of_nodes + 1, _NODE_WIDTH), nn.Tanh())
        self.rest = nn.Linear(width, 3)
        for layer in (self.channel, self.rest):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)
        self.structure = nn.Linear(_OF_PARTITIONS + _OF_LAYOUTS, width, bias=False) if revision > 1 else None
        if self.structure is not None:
            nn.init.zeros_(self.structure.weight)

    def forward(
        self, raw: Tensor, views: Views, shots: Shots, logits: Tensor, state: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """New logits [C, N] and the channels' state, from the last round's and the channels' scores [., C, N]."""
        scores, size = standardised(raw)
        classes, nodes = logits.shape
        seen = logits.detach()
        earlier, sureness = standardised(seen, _LEAST_LOGIT)
        consensus = standardised(scores.mean(0) + 3 * earlier, _LEAST_LOGIT)[0]
        flat = scores.flatten(1)
        likeness = flat @ flat.T / flat.shape[1]
        around = views.mean(consensus.T.contiguous()).T.flatten()
        top, energy, agreement = scores.amax(1), scores.square().mean(1), (scores * consensus).mean(1)
        checked = _checked(scores, consensus, seen, shots)
        unlabelled = [size.flatten().log() / 2 + 1, flat @ around / len(around), top.mean(1) - 1, agreement.mean(1)]
        of_views = functional.pad(views.of_views.repeat(2, 1), (0, 0, 0, WALKS))
        lead = 2 * (checked[:, :1] - checked[:, 0].max())
        of_channels = torch.cat([checked, lead, torch.stack(unlabelled, dim=1), of_views], dim=1)
        logs = shots.counts.log() - shots.counts.log().mean()
        task = [
            2 * shots.counts.rsqrt().mean() - 1,
            (shots.counts > 1).float().mean(),
            logs.square().mean().sqrt().tanh(),
            # Filled in on the device: a copy would wait for it.
            logs.new_full((), 3 / classes - 0.7),
            logs.new_full((), 3 * len(shots.nodes) / nodes).tanh(),
            sureness.flatten()[0].log1p(),
        ]
        of_task = torch.cat([torch.stack(task), views.of_graph]).expand(CHANNELS, -1)

        state = state + self.identity + self.reading(torch.cat([of_channels, of_task], dim=1))
        if self.structure is not None:
            # At each node's own scale, since a walk's scores fade far from the labels.
            partitions = (scores * (2 * _SHARPNESS * (energy[:, None] + _LEAST_SCORE).rsqrt())).softmax(1)
            measures = 4 * partition_measures(partitions, views)
            centred = torch.cat([measures[:, :2] - 1, measures[:, 2:] - 3], dim=1)
            state = state + self.structure(torch.cat([centred, views.of_layout.expand(CHANNELS, -1)], dim=1))
        state = state + self.alone(state)
        pooled = [each.expand_as(state) for each in (state.mean(0), state.amax(0))]
        judged = self.together(torch.cat([state, (4 * likeness).softmax(1) @ state, *pooled], dim=1))
        base, by_node, by_opinion = self.channel(judged).split([1, _NODE_WIDTH, _OF_OPINIONS], dim=1)
        of_nodes = torch.cat([views.of_nodes[:, : self.of_nodes], consensus.amax(0)[:, None] - 1], dim=1)
        opinions = torch.stack([top.tanh(), energy.log1p(), agreement.tanh()], dim=1) - 0.6
        moved = base + by_node @ self.node(of_nodes).T + (by_opinion[:, None] @ opinions)[:, 0]
        weights = functional.softplus(2 * moved - 3.5)
        kept, counted, guessed = self.rest(judged.mean(0))
        shares = (seen.softmax(0).mean(1) + 0.01).log()
        bias = counted * logs + guessed * (shares - shares.mean())
        return (weights[:, None] * scores).sum(0) + (2 * kept).sigmoid() * logits + bias[:, None], state


def stored_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Of a head in a file or a checkpoint. Up to format 3 they name no revision."""
    return {"revision": 1, **stored}


class Head(nn.Module):
    """The first round weighs what the labels say. Each later one weighs what the last round's guesses say."""

    def __init__(self, width: int = 32, rounds: int = 3, frames: bool = False, revision: int = REVISION) -> None:
        super().__init__()
        if not (width >= 1 and 1 <= rounds <= _MOST_ROUNDS):
            raise InputError(f"the head needs a width from 1 and 1 to {_MOST_ROUNDS} rounds, not {width} and {rounds}")
        if revision not in range(1, REVISION + 1):
            raise InputError(f"the head reads revision {revision!r} of the views, and there are 1 to {REVISION}")
        self.settings: dict[str, Any] = {"width": width, "rounds": rounds, "frames": frames, "revision": revision}
        of_nodes = _OF_NODES + _OF_FRAMES * bool(frames)
        self.rounds = nn.ModuleList(_Round(width, of_nodes, revision) for _ in range(rounds))

    def forward(self, views: Views, shots: Shots) -> list[Tensor]:
        """Each round's logits [N, C]."""
        raw = from_labels(views, shots)
        logits, state, found = torch.zeros_like(raw[0]), 0.0, list[Tensor]()
        for each in self.rounds:
            if found:
                guesses = (_SHARPNESS * standardised(logits.detach(), _LEAST_LOGIT)[0]).softmax(0)
                raw = from_guesses(views, guesses.index_copy(1, shots.nodes, shots.wanted.T))
            logits, state = each(raw, views, shots, logits, state)
            found.append(logits.T)
        return found
