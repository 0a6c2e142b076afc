"""A DataModule whose training set can grow during a fit."""

import copy
import hashlib
import heapq
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_warn

from lightning_gtl.certificate.calibration import conformal_rank
from lightning_gtl.data.batch import Batch
from lightning_gtl.data.cache import cache_root
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.known import KnownGraph
from lightning_gtl.data.mesh_fields import check_same_fields
from lightning_gtl.data.meters import Meters, suited_to
from lightning_gtl.data.sampling import EVALUATION_SNAPSHOTS, Batches
from lightning_gtl.data.shapes import Room, plan_shapes
from lightning_gtl.data.shards import StoredGraph
from lightning_gtl.data.snapshot_splits import Layout
from lightning_gtl.data.snapshots import by_graph
from lightning_gtl.data.sources import read_graphs
from lightning_gtl.data.splits import split_by_topology, ties
from lightning_gtl.data.transfer import in_one_storage
from lightning_gtl.domains.field.domain import FieldDomain
from lightning_gtl.errors import InputError, listing, require_at_least
from lightning_gtl.inference.low_rank import evenly
from lightning_gtl.io.meshes.mesh import Location
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.nn.registry import DOMAINS
from lightning_gtl.training.by_snapshot import FEWEST_SNAPSHOTS, MOST_GRAPHS, BySnapshot
from lightning_gtl.training.collate import Collate, Collated, conformed
from lightning_gtl.training.dealing import DealtData
from lightning_gtl.training.loader import Built, Loader
from lightning_gtl.training.pool import Simulations
from lightning_gtl.training.ranks import gathered

_HELD_OUT, _SNAPSHOTS_PER_GRAPH = 20, 4
_SAMPLED = 32  # graphs, and snapshots of each, that show how much a field varies
ATTACHED = "lightning_gtl_data"
_STRUCTURE, _SIMULATED = ("descriptors", "positions", "edge_features"), ("state", "signal", "target")


class GraphDataModule(DealtData):
    """Your own graphs: many, split by topology, or one or a few, split by snapshot.

    The split is a seeded hash of the topology, so neither isomorphic graphs nor those of one ``group`` land in two
    splits. It depends on all the sizes. Scaling comes from 1,000 of the training graphs. An epoch visits each graph
    once, with fresh snapshots, meters and noise, and sets ``reload_dataloaders_every_n_epochs=1`` to do so.

    Up to 40 graphs that are too few for those splits, and have 20 snapshots or more each, are split by snapshot. The
    model then serves only those graphs. The splits' sizes count snapshots, and the further split "tuning" weighs the
    network. ``Graph`` objects with the same operator, positions and descriptors are runs on one graph. A group stays in
    one split, as does each of 3 runs or more. An epoch visits each training snapshot about once, in 32 steps or more.

    | Field of a ``Data`` object or .npz file | Meaning |
    |---|---|
    | ``edge_index`` [2, edges], ``edge_weight`` | The operator: sources first, and repeats add up |
    | ``edge_attr`` [edges, channels] | The ``edge_features``. Without ``edge_weight``, a single column is the weight |
    | or ``operator`` [N, N], or what ``scipy.sparse.save_npz`` writes | The operator as a matrix |
    | ``state`` or ``x`` [snapshots, N, channels] | As in ``Graph``. An ``x`` of [N, channels] is one snapshot |
    | ``target``, ``labels`` or ``y`` | Likewise. A ``y`` of whole numbers is labels |
    | ``positions`` or ``pos``, ``descriptors``, ``history``, ``signal``, ``unit``, ``name`` | Likewise |

    Args:
        graphs: A folder of .npz or mesh files, or any mix of ``Graph``, PyTorch Geometric ``Data`` and such paths.
            Those that no other split takes are trained on.
        meters: The meter model. Default: ``Meters()``.
        fields: Of mesh files, as in ``Graph.from_mesh``.
        location: Likewise.
        validation: Graphs on which the certificate's rates are reported. Default: 20, or a tenth of the snapshots.
        calibration: Graphs that set the certificate's constants, and serve nothing else. Default: 20, or a fifth of
            the snapshots, from 20 to 400.
        test: Graphs for ``Trainer.test``.
        split: "graph" or "snapshot". Default: by snapshot only where by graph is impossible. Only if you ask for
            "snapshot" is a graph with fewer than 3 groups split across them.
        ordered: Whether a graph's snapshots follow each other in time, so that blocks of them are held out, with gaps.
            Default: if neighbours are alike.
        window: For such a series and fixed sensors: so many earlier readings also count in each estimate.
        pool: Candidates that ``CertificateCallback`` may add to the training set: how many of the graphs, or a list of
            others. For the form "chebyshev" those may be ``Graph`` objects without a state.
        simulate: Takes such a graph once it is chosen, and returns its states or its whole ``Graph``. It runs on rank
            0, while the other ranks wait.
        cache_dir: Where its results are kept for a resumed run, and where a large folder's snapshots lie during
            the run. Default: $LIGHTNING_GTL_CACHE, or else ~/.cache/lightning-gtl.
        graphs_per_batch: The most graphs in a batch, on each process.
        nodes_per_batch: The most nodes in it, padding included, before the snapshots multiply them. Default: 1,536
            for the form "chebyshev", and otherwise 8,192.
        shapes: For the form "chebyshev", the number of fixed shapes to which training batches are padded. Under the
            module's ``compile``, each is compiled once, and on CUDA replayed as a graph. 0 fixes none.
        snapshots_per_graph: Snapshots of each graph in a training batch. Default: 4. By snapshot a batch has one
            graph on each process, with by default up to 64.
        evaluation_snapshots: Snapshots of each graph in evaluation, and so the fewest that a verdict needs.
            Default: 16, or all that the shortest graph has.
        seed: Seeds the splits, the order and the meters.
        num_workers: DataLoader workers.
        domain: Your own subclass of ``Domain``. Default: that of any graph.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import numpy as np
        >>> graphs = [gtl.Graph(np.roll(np.eye(n), 1, 1), np.random.rand(16, n, 1)) for n in range(8, 58)]
        >>> len(gtl.GraphDataModule(graphs, validation=20, calibration=20).splits["train"])
        10
    """

    _accuracy: tuple[float, ...] = ()
    _by_snapshot: BySnapshot | None = None  # once the splits are made
    _tuning: tuple[Domain, list[Batch], np.ndarray] | None = None
    _default_model: str | None = None  # that a module without an architecture starts from
    _coverage_threshold: float | None = None  # unless the callback has one

    def __init__(
        self,
        graphs: str | Path | Sequence[Any],
        meters: Meters | None = None,
        *,
        fields: Sequence[str] | str | None = None,
        location: Location | None = None,
        validation: int | None = None,
        calibration: int | None = None,
        test: int = 0,
        split: Literal["graph", "snapshot"] | None = None,
        ordered: bool | None = None,
        window: int = 0,
        pool: int | Sequence[Any] = 0,
        simulate: Callable[[Graph], Any] | None = None,
        cache_dir: str | Path | None = None,
        graphs_per_batch: int = 8,
        nodes_per_batch: int | None = None,
        shapes: int = 0,
        snapshots_per_graph: int | None = None,
        evaluation_snapshots: int | None = None,
        seed: int = 0,
        num_workers: int = 0,
        domain: type[Domain] | None = None,
    ) -> None:
        super().__init__(seed, num_workers)
        given = {"validation": validation, "calibration": calibration, "snapshots_per_graph": snapshots_per_graph}
        self._defaults = {name for name, value in given.items() if value is None}
        validation, calibration = (_HELD_OUT if each is None else each for each in (validation, calibration))
        snapshots_per_graph = _SNAPSHOTS_PER_GRAPH if snapshots_per_graph is None else snapshots_per_graph
        self._own_pool: Iterable[object] = pool if isinstance(pool, Iterable) else ()
        pool = 0 if isinstance(pool, Iterable) else pool
        self._simulations = simulate and Simulations(simulate, cache_root(cache_dir))
        if split not in ("graph", "snapshot", None):
            raise InputError(f"split must be 'graph' or 'snapshot', not {split!r}")
        require_at_least(0, calibration=calibration, test=test, pool=pool, shapes=shapes, window=window)
        if window and ordered is False:
            raise InputError("a window of earlier readings needs snapshots in the order of time: leave ordered out")
        self._split_by, self._ordered, self._window = split, ordered, window
        require_at_least(1, validation=validation, graphs_per_batch=graphs_per_batch)
        if nodes_per_batch is not None:
            require_at_least(1, nodes_per_batch=nodes_per_batch)
        require_at_least(1, snapshots_per_graph=snapshots_per_graph)
        if evaluation_snapshots is not None:
            require_at_least(1, evaluation_snapshots=evaluation_snapshots)
        self._given = graphs
        self._read_graphs = partial(read_graphs, fields=fields, location=location, cache_dir=cache_dir)
        self._use_domain(domain)
        self.meters = self.test_meters = meters or Meters()
        self._sizes = {"test": test, "validation": validation, "calibration": calibration, "pool": pool}
        self.graphs_per_batch, self._snapshots_per_graph = graphs_per_batch, snapshots_per_graph
        self._nodes_per_batch, self._wanted_snapshots = nodes_per_batch, evaluation_snapshots
        self._shapes, self._rooms = shapes, dict[tuple[str, int], list[Room]]()
        self._given_limits = graphs_per_batch, nodes_per_batch
        self._evaluation_snapshots = evaluation_snapshots or EVALUATION_SNAPSHOTS
        self._additions: list[tuple[int, list[str]]] = []
        self._reserved: dict[str, set[str]] = {"train": set(), "val": set()}  # topologies that a stage must not see
        self._level: float | None = None  # of this stage's certificate
        self._warned = False

    @cached_property
    def splits(self) -> dict[str, list[Graph]]:
        """The graphs of "train" (before any expansion), "validation", "calibration", "test" and "pool"."""
        return self._split(together=False)

    @property
    def nodes_per_batch(self) -> int:
        return self._nodes_per_batch or self._default_nodes

    @nodes_per_batch.setter
    def nodes_per_batch(self, nodes: int) -> None:
        self._nodes_per_batch = nodes

    @property
    def batch_size(self) -> int:
        """``graphs_per_batch``, for ``Tuner.scale_batch_size``. Past its given value, ``nodes_per_batch`` grows too."""
        return self.graphs_per_batch

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        require_at_least(1, batch_size=size)
        graphs, nodes = self._given_limits
        nodes = nodes or self._default_nodes
        self.graphs_per_batch, self.nodes_per_batch = size, max(nodes, nodes * size // graphs)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.trainer is not None and any(gathered(self.trainer, "splits" not in vars(self))):
            vars(self).setdefault("splits", self._split(together=True))

    def train_dataloader(self) -> Loader:
        return self._dealt_loader(self._shaped(self._training_batches(self._training_graphs(self._epoch), self._epoch)))

    def val_dataloader(self) -> Loader:
        return self._dealt_loader(self._evaluation_batches(self.splits["validation"]))

    def test_dataloader(self) -> Loader:
        if not self.splits["test"]:
            raise InputError("there are no test graphs: set the DataModule's test to 1 or more")
        return self._dealt_loader(replace(self._evaluation_batches(self.splits["test"]), meters=self.test_meters))

    def predict_dataloader(self) -> Loader:
        """The test graphs, or without any the validation graphs. Each goes to one rank."""
        name = "test" if self.splits["test"] else "validation"
        collate = Collate(self.test_meters if name == "test" else self.meters, seed=self._seed)
        plan = self._dealt(self._evaluation_batches(self.splits[name]))
        if self._by_snapshot:
            plan = replace(plan, graphs=self._by_snapshot.together(name), graphs_per_batch=1)
        shares = [[plan.graphs[index] for index in each[plan.rank :: plan.ranks]] for each in plan.members]
        return Loader(Built(len(shares), lambda index: collate(shares[index])), 0)

    def on_before_batch_transfer(self, batch: Batch | Collated, dataloader_idx: int) -> Batch | Collated:
        return self._host._on_host(batch) if isinstance(batch, Batch) else batch

    def state_dict(self) -> dict[str, Any]:
        run = {"simulations": self._simulations.run} if self._simulations else {}
        return {"additions": [[epoch, names] for epoch, names in self._additions], **run}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._simulations and "simulations" in state_dict:
            self._simulations.run = uuid.UUID(state_dict["simulations"]).hex
        pool = {graph.name for graph in self.splits["pool"]}
        if lost := [name for _, names in state_dict["additions"] for name in names if name not in pool]:
            raise InputError(
                f"the checkpoint trained on {listing(lost, 2)}, which this pool lacks: resume with its data settings"
            )
        self._additions = [(epoch, list(names)) for epoch, names in state_dict["additions"]]

    @property
    def _default_nodes(self) -> int:
        network = self._host.architecture.network_class if "_host" in vars(self) else DualPathNetwork
        return network.default_nodes_per_batch

    def _use_domain(self, domain: type[Domain] | None) -> None:
        self.domain = domain or FieldDomain
        name = getattr(self.domain, "name", None)
        if not (isinstance(name, str) and isinstance(self.domain, type) and issubclass(self.domain, Domain)):
            raise InputError(f"domain must be a subclass of Domain that has a name, not {domain!r}")
        if DOMAINS.find(name) is not self.domain:
            raise InputError(f"the domain {self.domain.__name__} needs a name of its own: {name!r} is another's")

    def _draw_for(self, generation: int) -> bool:
        """Provide graphs that no earlier generation of a model has trained on, and say whether that can be done."""
        return False

    def _all_graphs(self, together: bool) -> Sequence[Graph]:
        """``together`` says that all ranks are making this call."""
        return [copy.copy(graph) for graph in self._read_graphs(self._given)]

    def _split(self, together: bool) -> dict[str, list[Graph]]:
        graphs = self._all_graphs(together)
        for index, graph in enumerate(graphs):
            graph.name = graph.name or f"graph-{index}"
            if not graph.snapshots:
                raise InputError(f"{graph.name} has no state: give it one, or put it into the pool, with simulate")
        pool = self._listed_pool()
        given, graphs = graphs, [*graphs, *(graph for graph in pool if graph.snapshots)]
        if self._wanted_snapshots is None:
            self._evaluation_snapshots = min([EVALUATION_SNAPSHOTS, *(len(graph.usable) for graph in graphs)])
        # A graph need not have the last classes.
        labelled = [graph for graph in graphs if graph.labelled]
        classes = np.arange(max((graph.target.shape[-1] for graph in labelled), default=0))
        for graph in labelled:
            graph.target = graph.target.argmax(-1)[..., None] == classes
        self._check([*given, *pool])
        if self._split_by == "snapshot":
            return self._split_by_snapshot(given, pool, "")
        try:
            splits = split_by_topology(given, self._sizes, self._seed)
        except InputError as error:
            if self._split_by or not given:
                raise
            return self._split_by_snapshot(given, pool, f"{error}, and ")
        if self._window or self._ordered is not None:
            raise InputError("window and ordered are for one graph or a few, and these were split by graph")
        trained = (splits["train"][index].loaded() for index in evenly(len(splits["train"]), _SAMPLED))
        self._suit_meters(each.signal[each.usable[evenly(len(each.usable), _SAMPLED)]] / each.unit for each in trained)
        held_out = ties(graph for name in ("validation", "calibration", "test") for graph in splits[name])
        if shared := [graph.name for graph in pool if ties([graph]) & held_out]:
            rank_zero_warn(f"the pool leaves out {listing(shared, 3)}: a held-out graph has the same topology or group")
        splits["pool"] += [graph for graph in pool if not ties([graph]) & held_out]
        return splits

    def _split_by_snapshot(self, graphs: Sequence[Graph], pool: Sequence[Graph], why: str) -> dict[str, list[Graph]]:
        if pool or self._sizes["pool"] or self._shapes:
            raise InputError(f"{why}a split by snapshot takes no pool and no fixed shapes")
        found = by_graph(graphs, MOST_GRAPHS)
        if found is None or min(map(len, found)) < FEWEST_SNAPSHOTS:
            limits = f"up to {MOST_GRAPHS} different graphs, with {FEWEST_SNAPSHOTS} snapshots or more each"
            raise InputError(f"{why}a split by snapshot takes {limits}")
        self._suit_meters(each.rows("signal", evenly(len(each), _SAMPLED))[:] / each.graph.unit for each in found)
        wanted = {name: size for name, size in self._sizes.items() if name not in self._defaults}
        options = self._ordered, self._window, self._seed, self._split_by == "snapshot"
        self._by_snapshot = BySnapshot(found, self.meters, wanted, *options)
        self._evaluation_snapshots = 1
        return self._by_snapshot.splits

    def _suit_meters(self, samples: Iterable[np.ndarray]) -> None:
        if self.domain._suits_noise and self.test_meters is self.meters:
            self.meters = self.test_meters = suited_to(self.meters, samples)

    @property
    def _layouts(self) -> list[Layout]:
        return self._by_snapshot.layouts if self._by_snapshot else []

    def _further_baselines(self) -> Domain | None:
        """On one graph or a few the snapshots' Gaussian is a baseline, whatever the model's own domain."""
        channels = self._host.channels
        if self._by_snapshot is None or channels.labelled or channels.known[0].rank:
            return None
        return self._by_snapshot.gaussian

    def _tuning_batches(self) -> tuple[list[Batch], np.ndarray]:
        """Screened, and the same on all ranks. With a label for each snapshot, which those that depend on it share."""
        if not (self._by_snapshot and self._host.channels.known[0].rank):
            return [], np.zeros(0)
        if self._tuning is None or self._tuning[0] is not self._host:
            batches = [*map(self._host._on_host, self._evaluation_batches(self.splits["tuning"]))]
            blocks = self._by_snapshot.tuning_blocks()
            self._tuning = self._host, batches, np.array([blocks[name] for each in batches for name in each.names])
        return self._tuning[1:]

    def _listed_pool(self) -> list[Graph]:
        pool = [copy.copy(graph) for graph in self._read_graphs(self._own_pool)]
        for index, graph in enumerate(pool):
            graph.name = graph.name or f"pool-{index}"
            if not (graph.snapshots or self._simulations):
                raise InputError(f"{graph.name} of the pool has no state, so the DataModule needs simulate")
        return pool

    def _check(self, graphs: Sequence[Graph]) -> None:
        names = set()
        for graph in graphs:
            if graph.name in names:
                raise InputError(f"two graphs are named {graph.name}")
            names.add(graph.name)
            if graph.snapshots and len(graph.usable) < self._evaluation_snapshots:
                raise InputError(
                    f"{graph.name} has {len(graph.usable)} snapshots, "
                    f"fewer than evaluation_snapshots ({self._evaluation_snapshots})"
                )
            if graph.snapshots and (graph.labelled, graph.pooled) != (graphs[0].labelled, graphs[0].pooled):
                raise InputError(f"{graph.name} and {graphs[0].name} have different kinds of target")
            if graph.has_descriptors != graphs[0].has_descriptors:
                raise InputError(f"only one of {graph.name} and {graphs[0].name} has descriptors")
            fields, first_fields = (each.on_mesh.fields if each.on_mesh else None for each in (graph, graphs[0]))
            check_same_fields(fields, first_fields, graph.name)
            # Stored graphs come from one simulator.
            for part in () if isinstance(graph, StoredGraph) else _STRUCTURE + _SIMULATED * bool(graph.snapshots):
                arrays = getattr(graph, part), getattr(graphs[0].loaded(), part)
                own, first = (0 if each is None else each.shape[-1] for each in arrays)
                if own != first:
                    raise InputError(f"{graph.name} has {own} {part} channels, but {graphs[0].name} has {first}")

    @cached_property
    def _host(self) -> Domain:
        """The domain without trained weights, for building batches. The module sets it through ``bind``."""
        return self._bind(Architecture("anchored", conditioning="tuning" not in self.splits))

    def _bind(self, architecture: Architecture, trained: Channels | None = None) -> Domain:
        """Data that does not state its meters' accuracy takes that of the ``trained`` network."""
        self._level = None
        if only := architecture.network_class.only_domain:
            raise InputError(f"the form {architecture.form!r} is for a {only}: use datamodule=SeriesDataModule(series)")
        largest = max((graph for graphs in self.splits.values() for graph in graphs), key=lambda graph: graph.nodes)
        if trained is None:
            architecture = self.domain._settled_architecture(architecture, self.splits["train"])
        architecture.check_size(largest.nodes, largest.name)
        if not (architecture.by_node or all(graph.snapshots for graph in self.splits["pool"])):
            raise InputError(f"the form {architecture.form!r} cannot rank a pool without states: use 'chebyshev'")
        if self._shapes and not architecture.by_node:
            raise InputError(f"the form {architecture.form!r} takes no fixed shapes: use 'chebyshev', or shapes=0")
        accuracy = self._accuracy or (trained.accuracy if trained else self.domain._accuracy_of(self.meters))
        channels = self.domain._channels_of(self.splits["train"][0].loaded(), architecture, accuracy)
        return self._host_for(architecture, replace(channels, known=self._known(architecture, trained)))

    def _known(self, architecture: Architecture, trained: Channels | None) -> tuple[KnownGraph, ...]:
        if self._by_snapshot is None:
            return ()
        if trained is not None:
            return self._by_snapshot.known(trained.known, bool(self.trainer and self.trainer.state.fn == "fit"))
        pairs = zip(self._by_snapshot.known(None, True), self._layouts, strict=True)
        return tuple(self.domain._sized(known, layout, architecture) for known, layout in pairs)

    def _host_for(self, architecture: Architecture, channels: Channels) -> Domain:
        with torch.random.fork_rng(devices=[]):
            self._host = DOMAINS.find(channels.domain)._build(architecture, channels)
        return self._host

    def _replay(self, added: list[Graph], count: int, epoch: int) -> None:
        """Start anew, on the ``added`` graphs and ``count`` of those that were trained on by that epoch."""
        taken = {graph.topology for graph in added}
        kept = {name: [each for each in graphs if each.topology not in taken] for name, graphs in self.splits.items()}
        self.splits = kept | {"train": self._sample_of_training(epoch, count), "pool": added}
        self._additions = [(0, [graph.name for graph in added])]

    def _hold_out(self, level: float) -> bool:
        """Whether a certificate can be made in this stage. Raises if one should be, and cannot."""
        conformal_rank(len(self.splits["calibration"]), level)
        self._level, self._reserved["val"] = level, ties(self.splits["calibration"])
        self._reserved["train"] = self._reserved["val"] | ties(self.splits["validation"])
        return True

    def _leave_out(self, trained_on: set[str]) -> None:
        """Of the held-out splits, the topologies and groups that the weights have seen."""
        for name in () if self._by_snapshot else ("calibration", "validation", "test"):
            unseen = [graph for graph in self.splits[name] if not ties([graph]) & trained_on]
            if dropped := len(self.splits[name]) - len(unseen):
                if not unseen:
                    raise InputError(f"the weights were trained on every {name} graph: use their run's data settings")
                rank_zero_warn(f"{dropped} {name} graphs are left out, because the weights were trained on them")
                self.splits[name] = unseen
        if self._level is not None:
            conformal_rank(len(self.splits["calibration"]), self._level)

    def _admitted(self, graphs: Sequence[Graph]) -> Sequence[Graph]:
        """Those of a ``Collate``'s batch that the certificate has not reserved."""
        stage = self.trainer and self.trainer.state.fn == "fit" and ("train" if self.trainer.training else "val")
        kept = [graph for graph in graphs if not (stage and ties([graph]) & self._reserved[stage])]
        if stage == "train" and len(kept) < len(graphs) and not self._warned:
            self._warned = True
            rank_zero_warn(
                "training skips graphs that share a topology or group with a validation or calibration graph"
            )
        return kept

    def _training_count(self, epoch: int) -> int:
        return len(self.splits["train"] if self._by_snapshot else self._training_graphs(epoch))

    def _has_grown(self, epoch: int) -> bool:
        return any(names for first_epoch, names in self._additions if first_epoch <= epoch)

    def _training_graphs(self, epoch: int) -> list[Graph]:
        if self._by_snapshot:
            return self._by_snapshot.draws(self._snapshots_in_training)
        added = {name for first_epoch, names in self._additions if first_epoch <= epoch for name in names}
        self._simulate_chosen(added)
        return self.splits["train"] + [graph for graph in self.splits["pool"] if graph.name in added]

    def _simulate_chosen(self, names: set[str]) -> None:
        """All ranks must call this."""
        pool = self.splits["pool"]
        due = [index for index, graph in enumerate(pool) if graph.name in names and not graph.snapshots]
        if due and self._simulations:
            solved = self._simulations.of(
                [pool[index] for index in due], self.splits["train"][0].loaded(), self.trainer
            )
            for index, graph in zip(due, solved, strict=True):
                pool[index] = conformed(graph, self._host)

    def _sample_of_training(self, epoch: int, count: int) -> list[Graph]:
        # By a hash of the name: the sample holds still between epochs, and added graphs get their fair share.
        graphs = self._training_graphs(epoch)
        return heapq.nsmallest(count, graphs, key=lambda graph: hashlib.sha256(graph.name.encode()).digest())

    def _reference_graphs(self, epoch: int, count: int) -> list[Graph]:
        """Those that give the reference laws, and shape the bound."""
        return self._by_snapshot.reference(count) if self._by_snapshot else self._sample_of_training(epoch, count)

    def _candidates(self) -> list[Graph]:
        taken = {name for _, names in self._additions for name in names}
        return [graph for graph in self.splits["pool"] if graph.name not in taken]

    def _add(self, names: list[str], first_epoch: int) -> None:
        self._additions.append((first_epoch, names))
        self._simulate_chosen(set(names))

    def _training_batches(self, graphs: Sequence[Graph], epoch: int) -> Batches:
        batches = replace(self._evaluation_batches(graphs), epoch=epoch)
        if self._by_snapshot:
            # Snapshots with the same sensors share one conditioning.
            return replace(batches, graphs_per_batch=1, snapshots=self._snapshots_in_training, meters_stay=True)
        return replace(batches, snapshots=self._snapshots_per_graph, meters_stay=False)

    @property
    def _snapshots_in_training(self) -> int:
        """Of a batch, if the data is split by snapshot."""
        if "snapshots_per_graph" not in self._defaults:
            return self._snapshots_per_graph
        return cast(BySnapshot, self._by_snapshot).snapshots_per_batch(_SNAPSHOTS_PER_GRAPH * self.nodes_per_batch)

    def _shaped(self, batches: Batches) -> Batches:
        if not self._shapes:
            return batches
        # With the pool, so that expansion changes no shape.
        graphs, limits = self.splits["train"] + self.splits["pool"], (self.graphs_per_batch, self.nodes_per_batch)
        shapes = plan_shapes(graphs, self._shapes, limits, self.meters.rate[1], self._measured)
        return replace(batches, shapes={shape: partial(self._host._observe_in, shape) for shape in shapes})

    def _measured(self, graph: Graph) -> list[Room]:
        if (key := (graph.name, self._host.architecture.levels)) not in self._rooms:
            self._rooms[key] = self._host._rooms_of(graph.loaded())
        return self._rooms[key]

    def _evaluation_batches(self, graphs: Sequence[Graph]) -> Batches:
        return Batches(
            graphs,
            self.meters,
            self.graphs_per_batch * (_SNAPSHOTS_PER_GRAPH if self._by_snapshot else 1),
            self._evaluation_snapshots,
            self._host._observe,
            self._seed,
            nodes_per_batch=self.nodes_per_batch,
            meters_stay=self._host.architecture.by_node,
        )

    def _dealt(self, batches: Batches) -> Batches:
        return replace(batches, rank=self._rank, ranks=self._ranks)

    def _dealt_loader(self, batches: Batches) -> Loader:
        finish = in_one_storage if batches.shapes and not self._host.screens_on_host else self._host._on_host
        return Loader(self._dealt(batches), self._num_workers, finish, len(batches.graphs))


def attached_data(trainer: Trainer) -> GraphDataModule:
    """As ``own_loaders.attach`` left it. The Trainer's own ``datamodule`` outlives the call that it was passed to."""
    return getattr(trainer, ATTACHED, None) or trainer.datamodule  # type: ignore[attr-defined]
