"""Fields on graphs whose own snapshots were trained on: a closed-form estimate, and what a network adds to it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.graph import Structure
from lightning_gtl.data.known import index_among
from lightning_gtl.data.observation import Observation, Screened
from lightning_gtl.data.shapes import Shape
from lightning_gtl.data.snapshot_splits import Layout
from lightning_gtl.data.snapshots import NO_FOLD, TRAINING, Part
from lightning_gtl.domains.field.domain import FieldDomain
from lightning_gtl.domains.field.known_serving import KnownServing
from lightning_gtl.domains.field.snapshot_memory import Sensors, SnapshotMemory
from lightning_gtl.inference.placement import Covariance
from lightning_gtl.inference.placement_priors import standardised
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.inference.ridge import clear_share
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.modal_network import FEATURES, Modal

GAUSSIAN = "the snapshots' Gaussian"


class Context(NamedTuple):
    """An observation's physics, on the host."""

    graphs: np.ndarray  # [G]: each one's place among the known
    folds: np.ndarray  # [G]
    earlier: np.ndarray  # [G, S, window, sensors]: the fixed sensors' readings, the latest first; NaN if unknown


class Start(NamedTuple):
    """A screened observation's physics. Fields are [G, S, N, Y]."""

    modal: Modal
    is_training: bool
    gaussian: Tensor  # which the network corrects
    mean: Tensor  # with the kernel regression
    std: Tensor
    misfit: Tensor  # [G, S]
    usual: Tensor  # [G, S]: whether the sensors are those that the network was trained for


class _Group(NamedTuple):
    """Snapshots of one graph that have the same sensors."""

    graph: int
    fold: int
    sensors: Sensors
    where: tuple[np.ndarray, np.ndarray]  # in [G, S]
    readings: np.ndarray  # [snapshots, 1 + lags, entries]


class KnownField(FieldDomain):
    """The network corrects the Gaussian, and counts as far as the tuning snapshots bear out: at first not at all.

    It does not count for other sensors than it was trained for.
    """

    screens_on_host = decoder_reads_clues = True
    _serving = KnownServing()
    # By graph: the network's share, what that leaves of the error, and the Gaussian's error by channel.
    shares: Tensor
    remains: Tensor
    sizes: Tensor
    directions: Tensor  # [graphs, latent, N, Y]

    def __init__(self, architecture: Architecture, channels: Channels) -> None:
        super().__init__(architecture, channels)
        graphs, nodes = len(channels.known), max(each.fingerprint.nodes for each in channels.known)
        self.memories = nn.ModuleList(SnapshotMemory(each, channels.target) for each in channels.known)
        self._is_modal = not architecture.network_class.reads_graph
        self.clue_channels = 0 if self._is_modal else channels.target
        self.register_buffer("shares", torch.zeros(graphs))
        self.register_buffer("remains", torch.ones(graphs))
        self.register_buffer("sizes", torch.ones(graphs, channels.target))
        directions = torch.zeros(graphs, architecture.latent * self._is_modal, nodes, channels.target)
        self.register_buffer("directions", directions)

    @property
    def window(self) -> int:
        return self.channels.known[0].window

    @property
    def tolerance(self) -> float:
        """A tenth of how much the snapshots differ, since what they share is known."""
        experiences = (self.memory(index).experience for index in range(len(self.memories)))
        return 0.1 * float(np.mean([np.linalg.norm(each.of_target(each.modes.scale)[0]) for each in experiences]))

    def memory(self, graph: int) -> SnapshotMemory:
        return cast(SnapshotMemory, self.memories[graph])

    def screen(self, observation: Observation) -> Screened:
        context, shape = cast(Context, observation.physics), observation.readings.shape
        gaussian, mean, variance = np.zeros((3, *shape[:3], self.channels.target), np.float32)
        features, residuals = np.zeros((*shape[:2], FEATURES), np.float32), np.full(shape, np.nan, np.float32)
        misfit, usual = np.ones(shape[:2], np.float32), np.zeros(shape[:2], dtype=bool)
        for group in self.groups(observation):
            memory, at_nodes = self.memory(group.graph), (*group.where, slice(self._nodes(group.graph)))
            fit = memory.fit(group.sensors, group.fold)
            scores = fit.scores(group.readings)
            gaussian[at_nodes] = fit.field(scores, group.readings)
            features[group.where], usual[group.where] = memory.features(scores), memory.is_trained_for(group.sensors)
            if group.fold != TRAINING:
                mean[at_nodes], variance[at_nodes], misfit[group.where] = fit.estimate(group.readings)
                nodes, channels = np.divmod(np.array(group.sensors.entries, dtype=int), memory.known.channels)
                residuals[*(each[:, None] for each in group.where), nodes, channels] = fit.residuals(group.readings)
        modal = Modal(torch.from_numpy(context.graphs), torch.from_numpy(features))
        std = np.sqrt(variance, where=variance > 0, out=np.ones_like(variance))
        is_training = bool((context.folds == TRAINING).all())
        start = Start(modal, is_training, *map(torch.from_numpy, (gaussian, mean, std, misfit, usual)))
        found = {"physics": start, "residuals": torch.from_numpy(residuals)}
        return Screened.of(observation, **found, clues=self._clues(start)[..., : self.clue_channels])

    def groups(self, observation: Observation) -> Iterator[_Group]:
        context, readings = cast(Context, observation.physics), observation.readings.detach().numpy()
        members: dict[tuple[int, int, bytes, bool], list[tuple[int, int]]] = {}
        for place in np.ndindex(readings.shape[:2]):
            graph, fold = int(context.graphs[place[0]]), int(context.folds[place[0]])
            entries = self.memory(graph).experience.entries(~np.isnan(readings[place]))
            has_window = not np.isnan(context.earlier[place][:, : self.channels.known[graph].sensors]).any()
            members.setdefault((graph, fold, entries.tobytes(), has_window), []).append(place)
        for (graph, fold, packed, has_window), places in members.items():
            entries, memory, (rows, times) = np.frombuffer(packed, int), self.memory(graph), np.transpose(places)
            nodes, channels = np.divmod(entries, memory.known.channels)
            own = readings[rows[:, None], times[:, None], nodes, channels][:, None].astype(np.float64)
            sensors = Sensors(tuple(entries.tolist()), self.window)
            if self.window and has_window and memory.is_trained_for(sensors):
                own = np.concatenate([own, context.earlier[rows, times, :, : len(entries)]], axis=1)
            yield _Group(graph, fold, sensors._replace(lags=own.shape[1] - 1), (rows, times), own)

    def condition(self, decoded: Tensor, screened: Screened) -> Posterior:
        start = cast(Start, screened.physics)
        graphs, corrected = start.modal.graphs, self._corrected(decoded, screened)
        size = self.sizes[graphs][:, None, None]
        if start.is_training:
            return Posterior(corrected, size.expand_as(corrected), screened.residuals, start.misfit, size)
        share = (self.shares[graphs, None] * start.usual)[..., None, None]
        remains = self.remains[graphs, None].where(start.usual, 1)[..., None, None]
        mean = self._pooled(start.mean + share * (corrected - start.mean), screened)
        return Posterior(mean, start.std * remains, screened.residuals, start.misfit, size)

    def baselines(self, observation: Observation) -> dict[str, Tensor]:
        gaussian = cast(Start, self.screen(observation).physics).gaussian
        mean = torch.zeros_like(gaussian)
        for own, graph in zip(mean, cast(Context, observation.physics).graphs.tolist(), strict=True):
            experience = self.memory(graph).experience
            own[:, : self._nodes(graph)] = torch.from_numpy(experience.of_target(experience.modes.mean))
        return {"the snapshots' mean": mean, GAUSSIAN: gaussian}

    def _learn_from(self, layouts: Sequence[Layout]) -> None:
        for graph, layout in enumerate(layouts):
            directions, size = self.memory(graph).learn(layout, self.architecture.latent)
            self.directions[graph, :, : self._nodes(graph)] = torch.from_numpy(directions[: self.directions.shape[1]])
            self.sizes[graph] = torch.from_numpy(size)

    def _share_with(self, host: "FieldDomain") -> None:  # type: ignore[override]
        host.memories = self.memories

    def _weigh(
        self, decoded: Sequence[Tensor], batches: Sequence[Batch], blocks: np.ndarray, agreed: Callable, most: float
    ) -> float:
        columns = []
        for own, batch in zip(decoded, batches, strict=True):
            screened = cast(Screened, batch.screened)
            start = cast(Start, screened.physics)
            size = self.sizes[start.modal.graphs][:, None, None]
            errors = batch.at_known(batch.target - start.mean) / size
            correction = (self._corrected(own, screened) - start.mean) / size * start.usual[..., None, None]
            pairs = (errors, errors), (errors, correction), (correction, correction)
            sums = [batch.target_mean(some * other).double() for some, other in pairs]
            columns.append(torch.stack([start.modal.graphs.double(), *sums]))
        graphs, errors, products, squares = agreed(torch.cat(columns, dim=1).cpu().numpy())
        shares, remains = np.zeros(len(self.shares)), np.ones(len(self.shares))
        for graph in np.unique(graphs).astype(int):
            own = graphs == graph
            shares[graph] = share = clear_share(products[own], squares[own], blocks[own])
            gain = share * (2 * products[own].sum() - share * squares[own].sum()) / errors[own].sum() if share else 0
            remains[graph] = max(1 - gain, 1e-4) ** 0.5
        if remains.mean() < most:
            self.shares.copy_(torch.from_numpy(shares))
            self.remains.copy_(torch.from_numpy(remains))
        return float(remains.mean())

    def _placement_prior(self, structure: Structure, rank: int) -> Covariance | None:
        experience = self.memory(index_among(self.channels.known, structure)).experience
        prior = experience.modes.prior(experience.channels)
        signal = slice(self.channels.signal)
        prior = type(prior)(*(each[:, signal] for each in prior))
        noise = (experience.noise * experience.modes.scale**2).reshape(-1, experience.channels)[:, signal]
        # No mode reaches a node that was never known.
        shared = np.square(prior.factor).sum(axis=2)
        return standardised(prior, shared > 1e-12 * shared.mean(axis=0), noise.mean(axis=0))

    def _observe_in(
        self, shape: Shape, structures: Sequence[Structure], times: Sequence[np.ndarray], readings: Sequence[np.ndarray]
    ) -> Observation:
        known = self.channels.known
        graphs = np.array([index_among(known, each) for each in structures])
        folds = np.array([_fold_of(each, known[graph].split) for each, graph in zip(structures, graphs, strict=True)])
        earlier = np.full((len(graphs), len(times[0]), self.window, max(each.sensors for each in known)), np.nan)
        for index, graph in enumerate(graphs if self.window else ()):
            sensors = self.memory(graph).fixed_places
            own = _earlier(structures[index], times[index], readings[index], sensors, self.window)
            earlier[index, ..., : own.shape[2]] = own
        observation: Observation = super()._observe_in(shape, structures, times, readings)
        return replace(observation, physics=Context(graphs, folds, earlier))

    def _physics(self, shape: Shape, structures: Sequence[Structure], readings: Sequence[np.ndarray]) -> None:  # type: ignore[override]
        return None

    def _nodes(self, graph: int) -> int:
        return self.channels.known[graph].fingerprint.nodes

    def _clues(self, start: Start) -> Tensor:
        """How far the Gaussian has moved from the mean, in the snapshots' deviations."""
        if self._is_modal:
            return start.gaussian
        clues = torch.zeros_like(start.gaussian)
        for index, graph in enumerate(start.modal.graphs.tolist()):
            experience, nodes = self.memory(graph).experience, self._nodes(graph)
            mean, scale = (torch.from_numpy(experience.of_target(each)) for each in experience.modes[:2])
            clues[index, :, :nodes] = (start.gaussian[index, :, :nodes] - mean) / scale
        return clues

    def _corrected(self, decoded: Tensor, screened: Screened) -> Tensor:
        start = cast(Start, screened.physics)
        return start.gaussian + decoded * self.sizes[start.modal.graphs][:, None, None]


def _fold_of(structure: Structure, split: str) -> int:
    return structure.fold if isinstance(structure, Part) and structure.split == split else NO_FOLD


def _earlier(
    structure: Structure, times: np.ndarray, readings: np.ndarray, sensors: tuple[np.ndarray, np.ndarray], window: int
) -> np.ndarray:
    """[S, window, sensors]. Simulated data has them read anew; elsewhere the ``readings`` are the series."""
    lags = np.arange(1, window + 1)
    if isinstance(structure, Part) and structure.earlier is not None:
        rows, is_known = times[:, None] - lags, lags <= structure.earlier[times, None]
        values = structure.signal.at(rows.clip(min=0).ravel(), sensors).reshape(*rows.shape, -1)  # type: ignore[attr-defined]
        # Seeded by the readings, so that it is the same in every process.
        rng = np.random.default_rng(np.nan_to_num(readings[0][sensors]).astype("<f8").view("<u4"))
        values = values + structure.noise[sensors] * rng.standard_normal(values.shape)
    else:
        rows = np.arange(len(readings))[:, None] - lags
        values, is_known = readings[:, *sensors][rows.clip(min=0)], rows >= 0
    return np.where(is_known[..., None], values, np.nan)
