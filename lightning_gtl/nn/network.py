"""What every network is: two encoders, their shared decoder and its domain, as one module."""

import math
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from dataclasses import replace
from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.observation import Observation, Screened
from lightning_gtl.data.pyramid import SAMPLED_NODES
from lightning_gtl.data.sampling import NODES_PER_BATCH
from lightning_gtl.data.scaling import Standardizer
from lightning_gtl.data.transfer import to_device
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.domain_trial import try_domain
from lightning_gtl.nn.filters import FilterBlock
from lightning_gtl.nn.losses import Objective, loss_terms
from lightning_gtl.nn.noise import seeded_normal
from lightning_gtl.nn.registry import NETWORKS
from lightning_gtl.nn.teacher import TeacherInput

_BATCHES_FITTED_ON = 32


def rename_weights(state: MutableMapping[str, Tensor], prefix: str) -> None:
    """Up to format 3, files name these parts of a domain as if they were the network's."""
    if f"{prefix}domain.signal_scaling.mean" in state:
        return
    parts = tuple(f"{prefix}{part}." for part in ("signal_scaling", "target_scaling", "prior"))
    for key in [key for key in state if key.startswith(parts)]:
        state[f"{prefix}domain.{key.removeprefix(prefix)}"] = state.pop(key)


def _rename_on_load(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    rename_weights(state, prefix)


def _completed(decoded: Tensor, first: Tensor) -> Tensor:
    """A domain conditions whole batches, so ``first`` stands in for the snapshots that a teacher has not read."""
    if decoded.shape[1] == first.shape[1]:
        return decoded
    return torch.cat([decoded, first.detach()[:, decoded.shape[1] :]], dim=1)


class DualPathNetwork(nn.Module):
    """A student that reads the meters, a teacher that reads the state, and the decoder of their latents.

    A subclass with a ``form`` is found by ``Architecture(form=...)``, and is built with the domain and the keywords
    ``teacher`` and ``student``. It sets those parts only if they are asked for: a teacher-only run has no student, and
    a deployed model has no teacher. Any further weights are shared by both paths, and a ``StudentModule`` freezes them.
    CONTRIBUTING.md has an example.

    Attributes:
        form: Stored in model files, and finds the class again.
        by_node: Whether latents are [G, S, N, latent], and not [G, S, latent].
        option_names: What it reads from ``architecture.options``.
        default_order, default_learning_rate, default_nodes_per_batch: For what the user leaves open.
        architecture, channels, domain: ``channels`` has the widths ``signal``, ``descriptors`` and ``target``.
        student, teacher, decoder: Modules. A model file leaves out the teacher.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import torch
        >>> class Linear(gtl.DualPathNetwork):
        ...     form, by_node = "linear", True
        ...     def __init__(self, domain, *, teacher=True, student=True):
        ...         super().__init__(domain)
        ...         self.student = torch.nn.Linear(2 * self.channels.signal, self.architecture.latent)
        ...         self.decoder = torch.nn.Linear(self.architecture.latent, domain.outputs)
        ...     def encode_readings(self, screened, noise=0.0, seeds=None):
        ...         return self.student(self.readings_at_nodes(screened, noise, seeds))
        ...     def decode(self, latent, screened):
        ...         return self.decoder(latent)
        >>> module = gtl.DualPathModule(gtl.Architecture("linear"))
    """

    form: ClassVar[str]
    by_node: ClassVar[bool] = False
    option_names: ClassVar[tuple[str, ...]] = ()
    default_order: ClassVar[int] = 4
    default_learning_rate: ClassVar[float] = 2e-3
    default_nodes_per_batch: ClassVar[int] = NODES_PER_BATCH
    decoder: nn.Module

    spectral: ClassVar[bool] = False  # the descriptors are eigenvectors, and there are weights for each node index
    reads_graph: ClassVar[bool] = True  # its operator
    uses_muon: ClassVar[bool] = False
    exports_to_onnx: ClassVar[bool] = False
    deploys_teacher: ClassVar[bool] = False  # since it reads a history, which deployment has too
    only_domain: ClassVar[str | None] = None
    generation = 0  # how many fine-tuning runs lie behind its weights

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "form" in vars(cls):
            NETWORKS.add(cls.form, cls)

    def __init__(self, domain: Domain, *, teacher: bool = True, student: bool = True) -> None:
        super().__init__()
        self.architecture, self.channels = domain.architecture, domain.channels
        self.domain = domain
        self.descriptor_scaling = Standardizer(self.channels.descriptors, domain._stores_scaling)
        self.teacher: nn.Module | None = None
        self.student: nn.Module | None = None
        self.register_load_state_dict_pre_hook(_rename_on_load)

    def fit_scaling(self, batches: Iterable[Batch]) -> None:
        """Take the statistics from training batches: readings over metered nodes, the rest over all nodes."""
        domain, first = self.domain, []
        for index, batch in enumerate(batches):
            domain.signal_scaling.update(domain._signal(domain._on_host(batch).screened or batch))
            domain.target_scaling.update(batch.target.flatten(0, 2)[batch.slot])
            if not index:
                try_domain(domain, batch)
            self.descriptor_scaling.update(batch.descriptors[batch.node_mask])
            self.fit_teacher_scaling([batch])
            first += [batch] * (index < _BATCHES_FITTED_ON)
        domain._fit_constants(first)

    def fit_teacher_scaling(self, batches: Iterable[Batch]) -> None:
        inputs = [each for each in self.modules() if isinstance(each, TeacherInput)]
        for batch in batches if inputs else ():
            state = torch.view_as_real(self.domain._for_teacher(batch).state)
            if batch.state_gaps is not None:
                state = state.masked_fill(batch.state_gaps[..., None], torch.nan)
            for each in inputs:
                each.scaling.update(state.flatten(1))

    def assume_accuracy(self, accuracy: tuple[float, ...]) -> None:
        """Keep the weights, and take the meters for others."""
        self.channels, old = replace(self.channels, accuracy=accuracy), self.domain
        with torch.random.fork_rng(devices=[]):
            self.domain = type(old)(self.architecture, self.channels).to(self.descriptor_scaling.mean.device)
        self.domain.train(old.training).load_state_dict(old.state_dict())

    def moved(self, batch: Batch) -> Batch:
        return to_device(batch, self.descriptor_scaling.mean.device)

    def screen_from_host(self, observation: Observation) -> Screened:
        device = self.descriptor_scaling.mean.device
        if self.domain.screens_on_host:
            return to_device(self.domain.screen(observation), device)
        return self.domain.screen(to_device(observation, device))

    def screen(self, batch: Batch) -> Screened:
        return batch.screened or self.domain.screen(batch)

    def encode_state(self, batch: Batch) -> Tensor:
        """The teacher's latents. In training they may be of the first snapshots alone."""
        raise NotImplementedError

    def encode_readings(self, screened: Screened, noise: float = 0.0, seeds: Tensor | None = None) -> Tensor:
        """The student's latents. ``noise`` is injected into the standardised readings alone."""
        raise NotImplementedError

    def decode(self, latent: Tensor, screened: Screened) -> Float[Tensor, "G S N outputs"]:
        """The decoder's outputs, for the domain to condition."""
        raise NotImplementedError

    def law(self, latent: Tensor, observation: Observation, snapshots: int) -> Float[Tensor, "G S points latent"]:
        """The samples that each snapshot gives of its graph's law, if that is taken over so many ``snapshots``."""
        if observation.pyramid is None:
            return latent[:, :, None]
        # A few nodes from all over the graph, and in the next snapshot others.
        stride = min(snapshots, SAMPLED_NODES // 2)
        starts = stride * torch.arange(SAMPLED_NODES // stride, device=latent.device)
        places = starts + observation.times[..., None] % stride
        nodes = observation.pyramid.sampled.gather(1, places.flatten(1)).view_as(places)
        return latent.gather(2, nodes[..., None].expand(-1, -1, -1, latent.shape[3]))

    def loss_terms(self, objective: Objective, batch: Batch, following: bool) -> tuple[dict[str, Tensor], Posterior]:
        return loss_terms(self, objective, batch, following)

    def training_resolution(self) -> list[float] | None:
        """If far finer meshes should be thinned: the training graphs' mean and most nodes, and the share read."""
        return None

    def _tune(self, screened: list[Screened], weigh: Callable[[list[Tensor], float], float]) -> None:
        """``weigh`` takes the decoder's outputs on the tuning snapshots, and the error below which to adopt them."""
        weigh([self.decode(self.encode_readings(each), each) for each in screened], math.inf)

    def shared_parts(self) -> list[nn.Module]:
        """What the teacher's latents depend on, besides the teacher. By default, any further module."""
        own = ("teacher", "student", "decoder", "domain")
        return [part for name, part in self.named_children() if name not in own and [*part.parameters()]]

    def use_backend(self, backend: str) -> None:
        for part in self.modules():
            if isinstance(part, TeacherInput | FilterBlock):
                part.backend = backend

    def metered_values(self, screened: Screened, noise: float, seeds: Tensor | None) -> Float[Tensor, "G S M channels"]:
        """At the meters: the standardised readings with 0 for a gap, and then which were read."""
        values = self.domain.signal_scaling(screened.at_meters(self.domain._signal(screened)))
        if noise and seeds is not None:
            places = screened.metered * values.shape[1] + torch.arange(values.shape[1], device=values.device)[:, None]
            values = values + noise * seeded_normal(seeds, places, values.shape[3])
        read = ~values.isnan()
        return torch.cat([self.architecture.tamed(values.where(read, 0)), read.to(values.dtype)], dim=-1)

    def readings_at_nodes(
        self, screened: Screened, noise: float, seeds: Tensor | None
    ) -> Float[Tensor, "G S N channels"]:
        """The standardised readings with 0 where there is none, and then which were read: twice the signal's width."""
        metered = self.metered_values(screened, noise, seeds)
        at_nodes = metered.new_zeros(*metered.shape[:2], screened.node_mask.shape[1], metered.shape[3])
        return at_nodes.scatter(2, screened.metered[..., None].expand_as(metered), metered)

    def posteriors(self, latents: Sequence[Tensor], screened: Screened, with_std: bool = True) -> list[Posterior]:
        """Of each latent. Only the first is sure to have its ``std``."""
        first, *others = (self.decode(latent, screened) for latent in latents)
        return self.domain._condition_each([first, *(_completed(each, first) for each in others)], screened, with_std)

    def forward(self, observation: Observation) -> tuple[Tensor, Posterior]:
        """The deployed path: the student's latents, and the posterior."""
        screened = self.screen(observation) if isinstance(observation, Batch) else self.domain.screen(observation)
        return self.deployed(screened)

    def deployed(self, screened: Screened) -> tuple[Tensor, Posterior]:
        latent = self.encode_readings(screened)
        return latent, self.posteriors([latent], screened)[0]

    def described(self, descriptors: Tensor) -> Tensor:
        """The descriptors, standardised."""
        return self.architecture.tamed(self.descriptor_scaling(descriptors))
