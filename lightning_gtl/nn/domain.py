"""All that differs between kinds of graphs. CONTRIBUTING.md shows how to add one."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Generic, cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from lightning_gtl.data.axes import count_derived, smooth_columns
from lightning_gtl.data.batch import Batch
from lightning_gtl.data.coarsening import Hierarchy, levels_for
from lightning_gtl.data.graph import Graph, Structure
from lightning_gtl.data.known import KnownGraph
from lightning_gtl.data.meters import Meters
from lightning_gtl.data.observation import Observation, Physics, Screened, stack
from lightning_gtl.data.operators import undirected
from lightning_gtl.data.padding import padded
from lightning_gtl.data.pyramid import stacked
from lightning_gtl.data.scaling import Standardizer
from lightning_gtl.data.shapes import ANY_SHAPE, Room, Shape
from lightning_gtl.data.snapshot_splits import Layout
from lightning_gtl.errors import InputError
from lightning_gtl.inference.placement import Covariance
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.registry import DOMAINS

if TYPE_CHECKING:
    from lightning_gtl.certificate.risk import RiskModel
    from lightning_gtl.deploy.serving import Serving

LEAST_STD = 1e-3
_GRAPHS_FOR_AXES = 16


class Domain(nn.Module, Generic[Physics]):
    """What a kind of graphs knows: how to screen its readings, and how to condition the decoder's outputs on them.

    Subclass it with a ``name``, override what differs, and pass the class to ``GraphDataModule(domain=...)``. As it
    stands it screens nothing, and the decoder's outputs are the standardised target. Its own parameters are trained
    and saved with the network.

    Axes count G graphs, S snapshots, N nodes with padding, and Y target channels. Before training, the domain is tried
    on one batch: a wrong shape, a NaN or a ``std`` of 0 is an ``InputError`` that names it.

    Attributes:
        name: Stored in model files, and finds the class again.
        noun, units: What verdicts and reports call a graph, and the target's units.
        node_noun, target_names: What reports call a node, and the target's channels.
        default_form: The network that it gets unless the ``Architecture`` names one.
        hypotheses: What could explain readings that do not fit. A refusal says "check" and then these words.
        outputs: The decoder's channels at each node. Default: the target's.
        clue_channels: The width of the screen's clues.
        decoder_reads_clues: Whether the decoder gets them, as the student does.
        reads_history: Whether observations get the graphs' ``history``, and ``Predictor`` takes one.
        screens_on_host: Whether ``screen`` runs on the CPU, before a batch is moved. It then gets no trained weights.
        signal_scaling, target_scaling: Standardise by the training data's ``mean`` and ``std``; ``inverse`` undoes it.

    Examples:
        >>> import lightning_gtl as gtl
        >>> class Concentration(gtl.Domain):
        ...     name, units = "concentration", "mg/l"
        ...     def condition(self, decoded, screened):
        ...         return gtl.Posterior(self.target_scaling.inverse(decoded).clamp(min=0))
    """

    name: ClassVar[str]
    noun, units, hypotheses = "graph", "the target's units", "their units and nodes, and the meters"
    node_noun = "node"
    default_form: ClassVar[str] = "chebyshev"
    target_names: tuple[str, ...] = ()
    clue_channels, decoder_reads_clues, screens_on_host = 0, False, False
    reads_history = False
    _risk_model: "ClassVar[RiskModel | None]" = None
    _serving: "ClassVar[Serving | None]" = None
    _served_elsewhere = ""  # why ``Predictor`` does not take its models
    _stores_scaling = True
    _suits_noise = False  # whether the meters' default noise may be lowered to suit the data
    # For a network of node latents, by channel: 1 if the target is what the meters read, and their noise's variance.
    is_signal: Tensor
    meter_variance: Tensor

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not isinstance(inspect.getattr_static(cls, "describe"), classmethod | staticmethod):
            raise InputError(f"{cls.__name__}.describe needs @classmethod: its result sizes the network")
        if "name" in vars(cls):
            DOMAINS.add(cls.name, cls)

    def __init__(self, architecture: Architecture, channels: Channels) -> None:
        super().__init__()
        self.architecture, self.channels = architecture, channels
        self.outputs: int = getattr(self, "outputs", channels.target)
        if channels.fields:
            self.target_names = tuple(channels.fields.channels)
        if channels.known:
            self.noun = "snapshot"  # what its splits hold
        self.signal_scaling = Standardizer(channels.signal, self._stores_scaling)
        self.target_scaling = Standardizer(channels.target, self._stores_scaling)
        if architecture.by_node and channels.reconstructs:
            self.register_buffer("is_signal", torch.zeros(channels.target))
            self.register_buffer("meter_variance", torch.zeros(channels.target))

    @classmethod
    def _build(cls, architecture: Architecture, channels: Channels) -> "Domain":
        """A domain with several models picks its subclass here."""
        if architecture.diffusion_steps:
            raise InputError(
                "diffusion_steps is for 'anchored' with conditioning, off grids, whose target is the signal"
            )
        if architecture.is_relative:
            raise InputError("relative is for the form 'chebyshev', on many graphs whose target is the signal")
        return cls(architecture, channels)

    @classmethod
    def describe(cls, structure: Structure, architecture: Architecture) -> Float[np.ndarray, "N P"]:
        """The nodes' descriptors. ``structure`` has a graph's ``operator``, ``descriptors`` and ``nodes``."""
        if architecture.form and not architecture.network_class.reads_graph:
            return np.zeros((structure.nodes, 1))
        return structure.described(architecture.spectral, architecture.descriptors, architecture.by_node)

    def gather(self, structures: Sequence[Structure], nodes: int) -> Physics:
        """An observation's ``physics``, for graphs padded to ``nodes``. Its tensors follow the batch to its device."""
        return cast(Physics, None)

    def screen(self, observation: Observation[Physics]) -> Screened[Physics]:
        """Set gross errors aside and find clues, before the student reads anything."""
        return Screened.of(observation)

    def condition(self, decoded: Float[Tensor, "G S N outputs"], screened: Screened[Physics]) -> Posterior:
        """The posterior, from the decoder's outputs and the readings."""
        decoded = self._pooled(decoded, screened)
        if not self.channels.labelled:
            return Posterior(self.target_scaling.inverse(decoded), None, screened.residuals)
        chance = decoded.softmax(-1)
        std = (chance * (1 - chance) + LEAST_STD**2).sqrt().detach()
        return Posterior(chance, std, screened.residuals, log_probability=decoded.log_softmax(-1))

    def baselines(self, observation: Observation[Physics]) -> dict[str, Float[Tensor, "G S N Y"]]:
        """Estimates that need no training, by name, for an observation on the CPU."""
        name = "the commonest class" if self.channels.labelled else "the training mean"
        return {name: self.target_scaling.mean.cpu().expand(*observation.readings.shape[:3], -1)}

    @property
    def tolerance(self) -> float:
        """The RMSE that counts as a success, unless the user sets one: a tenth of the target's standard deviation."""
        return 0.1 * float(self.target_scaling.std.norm())

    @classmethod
    def _settled_architecture(cls, architecture: Architecture, graphs: Sequence[Graph]) -> Architecture:
        """With what it left open decided for these training graphs."""
        form = architecture.form or ("anchored" if architecture.asks_for_pooling else cls.default_form)
        architecture = replace(architecture, form=form)
        architecture = replace(architecture, order=architecture.terms)
        if not architecture.by_node:
            return architecture
        some, columns = [each.loaded() for each in graphs[:_GRAPHS_FOR_AXES]], architecture.axes
        if columns is None and some[0].has_descriptors and some[0].positions is None:
            columns = smooth_columns((undirected(each.operator), each.descriptors) for each in some)
        if columns and some[0].positions is not None:
            raise InputError("axes stand in for positions, and these graphs have positions: leave axes out")
        if columns and max(columns) >= (count := some[0].descriptors.shape[1]):
            raise InputError(f"axes names column {max(columns)}, and the graphs have {count} descriptors")
        levels = architecture.levels or levels_for(max(each.nodes for each in graphs))
        return replace(architecture, levels=levels, axes=columns or ())

    def _count_axes(self) -> int:
        return self.channels.positions or count_derived(self.architecture.axes or ())

    def _hierarchy_of(self, structure: Structure) -> Hierarchy:
        return structure.hierarchy(self.architecture.levels, self.architecture.axes or ())

    def _placement_prior(self, structure: Structure, rank: int) -> Covariance | None:
        """What the model has learnt of how this graph's nodes vary together, if anything."""
        return None

    @classmethod
    def _sized(cls, known: KnownGraph, layout: Layout, architecture: Architecture) -> KnownGraph:
        """With the sizes of what the domain keeps of that graph's snapshots."""
        if layout.window:
            raise InputError("a window is for a regression in the default domain, with conditioning")
        return known

    def _learn_from(self, layouts: Sequence[Layout]) -> None:
        """Of each known graph, before anything else is fitted."""

    def _share_with(self, host: "Domain") -> None:
        """Hands what its screen needs of that to the data's own copy of the domain."""

    def _weigh(
        self, decoded: Sequence[Tensor], batches: Sequence[Batch], blocks: np.ndarray, agreed: Callable, most: float
    ) -> float:
        """Sets how much the decoder counts, if on these batches that leaves under ``most`` of the error.

        Returns what is left. ``blocks`` labels snapshots that depend on each other; ``agreed`` gives rank 0's value.
        """
        return 1.0

    def _fit_constants(self, batches: Sequence[Batch]) -> None:
        """From a few training batches, once the scaling is known."""
        if self.architecture.by_node and self.channels.reconstructs:
            self.is_signal.copy_(torch.tensor([each.signal_is_target for each in batches]).all(0))
            noise = torch.cat([(each.readings - each.target).flatten(0, 2) for each in batches])
            self.meter_variance.copy_(noise.square().nanmean(0).nan_to_num())
        # The zero component of a planar vector would be estimated in units of 1, whatever the vector's size.
        for own in self.channels.fields.columns.values() if self.channels.fields else ():
            std = self.target_scaling.std[own]
            varies = torch.cat([each.target[..., own].flatten(0, 2) for each in batches]).nan_to_num().any(0)
            if varies.any():
                std[~varies] = std[varies].min()

    @classmethod
    def _channels_of(cls, graph: Graph, architecture: Architecture, accuracy: tuple[float, ...]) -> Channels:
        arrays = graph.state, graph.signal, cls.describe(graph, architecture), graph.target
        state, signal, descriptors, target = (each.shape[-1] for each in arrays)
        task = graph.labelled, graph.pooled, graph.own_descriptors(architecture.by_node) is not None
        positions = graph.positions.shape[1] if architecture.by_node and graph.positions is not None else 0
        edges = 0 if graph.edge_features is None else graph.edge_features.shape[1]
        fields = graph.on_mesh.fields if graph.on_mesh else None
        return Channels(cls.name, state, signal, descriptors, target, accuracy, *task, positions, edges, fields)

    @classmethod
    def _accuracy_of(cls, meters: Meters) -> tuple[float, ...]:
        """What ``Channels`` keeps of them."""
        return ()

    def _observe(
        self, structures: Sequence[Structure], times: Sequence[np.ndarray], readings: Sequence[np.ndarray]
    ) -> Observation[Physics]:
        return self._observe_in(ANY_SHAPE, structures, times, readings)

    def _observe_in(
        self, shape: Shape, structures: Sequence[Structure], times: Sequence[np.ndarray], readings: Sequence[np.ndarray]
    ) -> Observation[Physics]:
        descriptors = [self.describe(each, self.architecture) for each in structures]
        for structure, own in zip(structures, descriptors, strict=True):
            if np.shape(own) != (structure.nodes, self.channels.descriptors):
                raise InputError(
                    f"{type(self).__name__}.describe must return [nodes, P], with one P for all graphs, "
                    f"not {list(np.shape(own))} for {structure.nodes} nodes"
                )
        physics, with_operator = self._physics(shape, structures, readings), self.architecture.network_class.reads_graph
        observation = stack(structures, descriptors, physics, times, readings, shape, with_operator)
        if self.architecture.by_node:
            observation.pyramid = stacked([self._hierarchy_of(each) for each in structures], shape)
        if self.reads_history:
            unknown = np.full((1, observation.node_mask.shape[1], self.channels.signal), np.nan)
            latest_first = [unknown if each.history is None else each.history[::-1] for each in structures]
            observation.history = padded(latest_first, fill=np.nan, least=[0, shape.nodes]).flip(1)
        return observation

    def _physics(self, shape: Shape, structures: Sequence[Structure], readings: Sequence[np.ndarray]) -> Physics:
        return self.gather(structures, max(shape.nodes, *(each.nodes for each in structures)))

    def _rooms_of(self, structure: Structure) -> list[Room]:
        """The sizes of its operator, and then of its levels."""
        operators = [structure.shift, *(level.shift for level in self._hierarchy_of(structure).levels)]
        return [Room(each.shape[0], each.nnz) for each in operators]

    def _on_host(self, batch: Batch) -> Batch:
        """The batch, ready to be moved to a device."""
        return replace(batch, screened=self.screen(batch)) if self.screens_on_host and not batch.screened else batch

    def _condition_each(self, decodings: Sequence[Tensor], screened: Screened, with_std: bool) -> list[Posterior]:
        """An override may share work, and leave out any ``std`` but the first's ``with_std``."""
        found = [self.condition(decoded, screened) for decoded in decodings]
        return [replace(each, residuals=screened.residuals) if each.residuals is None else each for each in found]

    def _signal(self, observation: Observation) -> Tensor:
        """The readings as the student gets them, before they are standardised."""
        return observation.readings

    def _for_teacher(self, batch: Batch) -> Batch:
        """With the state as the teacher gets it, before it is standardised."""
        return batch

    def _pooled(self, decoded: Tensor, observation: Observation) -> Tensor:
        """For a target of the whole graph, the nodes' mean at every node."""
        if not self.channels.pooled:
            return decoded
        mask = observation.node_mask[:, None, :, None]
        return (decoded.where(mask, 0).sum(2, keepdim=True) / mask.sum(2, keepdim=True)).expand_as(decoded)

    def _errors(self, posterior: Posterior, target: Tensor) -> Tensor:
        """Along the axes that ``posterior.std`` refers to."""
        return posterior.mean.detach() - target

    def _prior_loss(self, posterior: Posterior, batch: Batch) -> Tensor | None:
        """By graph: how badly the decoder's prior alone explains the true state."""
        return None

    def _exported(self, decoded: Tensor, screened: Screened) -> Tensor:
        """What an ONNX file returns. It has no ``physics`` to condition with."""
        return decoded
