"""What ``CertificateCallback`` needs of a module: from this package's, or through the protocol of a user's own."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import RichProgressBar
from torch import Tensor
from tqdm.auto import tqdm

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.evidence import Evidence, baseline_errors, joined, typical_case
from lightning_gtl.certificate.risk import RiskModel, risk_model_of
from lightning_gtl.certificate.scores import Case
from lightning_gtl.data.arrays import as_array
from lightning_gtl.data.batch import Batch
from lightning_gtl.data.graph import Graph, real_channels
from lightning_gtl.errors import InputError, listing
from lightning_gtl.nn.domain import Domain
from lightning_gtl.training import checkpoints
from lightning_gtl.training.datamodules import GraphDataModule, attached_data
from lightning_gtl.training.path_module import PathModule
from lightning_gtl.training.ranks import gathered, shows_progress, undealt

_JACOBIAN_GRAPHS, _SCREENED_SNAPSHOTS = 8, 4
_AXES = {"teacher_latents": 3, "student_latents": 3, "teacher_risk": 1, "student_risk": 1, "nodes": 1}
# A user's own method: from a graph and its readings [snapshots, N, channels] to the target.
Baseline = Callable[[Graph, np.ndarray], Any]


class BuiltIn:
    def __init__(
        self,
        trainer: Trainer,
        module: PathModule,
        data: GraphDataModule,
        reference_graphs: int,
        baselines: Mapping[str, Baseline] | None = None,
    ) -> None:
        self._trainer, self._module, self._data = trainer, module, data
        self._reference_graphs, self.has_teacher = reference_graphs, module.network.teacher is not None
        self.trains_on_reference = "reference" not in data.splits
        self.default_threshold = data._coverage_threshold
        self._own_baselines = baselines or {}
        if baselines and self.risk_model.reads_series:
            raise InputError("a model of sensor networks takes no further baselines")

    @property
    def risk_model(self) -> RiskModel:
        return risk_model_of(self.domain)

    @property
    def first_calibration(self) -> Calibration | None:
        return self._module.first_calibration

    @property
    def domain(self) -> Domain:
        return self._module.network.domain

    @property
    def by_node(self) -> bool:
        return self._module.network.architecture.by_node

    @property
    def is_costly(self) -> bool:
        return self.by_node or bool(self.domain.channels.known)

    @property
    def has_candidates(self) -> bool:
        return bool(self._data._candidates())

    @property
    def screens_geometry(self) -> bool:
        return not all(graph.snapshots for graph in self._data._candidates())

    @classmethod
    def of(
        cls,
        trainer: Trainer,
        module: PathModule,
        reference_graphs: int,
        level: float,
        baselines: Mapping[str, Baseline] | None = None,
    ) -> Self | None:
        """None if this stage has no graphs to certify with."""
        data = attached_data(trainer)
        return cls(trainer, module, data, reference_graphs, baselines) if data._hold_out(level) else None

    def evidence(self, split: str) -> Evidence:
        """Of "reference", "calibration" or "validation": computed in shares, and whole on every rank."""
        if split == "reference":
            graphs = self._data._reference_graphs(self._trainer.current_epoch, self._reference_graphs)
        else:
            graphs = self._data.splits[split]
        network, scored = self._module.network, split != "calibration"
        batches = map(self._data._host._on_host, self._share(graphs, "Certifying"))
        share = [self.risk_model.evidence(network, batch, scored) for batch in batches]
        return joined(undealt(self._trainer, share))

    def baselines(self) -> dict[str, Tensor]:
        """Each one's scores on the validation graphs, in the order of their evidence."""
        unseen = self._data.splits["validation"]
        plan, share = self._data._dealt(self._data._evaluation_batches(unseen)).own(), []
        for members, batch in zip(plan.members, self._share(unseen, "Baselines"), strict=True):
            estimates = self._baseline_estimates([plan.graphs[each] for each in members], batch)
            share.append(baseline_errors(self.domain, batch, estimates))
        parts = undealt(self._trainer, share)
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def typical_case(self, index: int, baseline: str) -> Case | None:
        """Of the validation graph at that place in their evidence, beside the baseline of that name."""
        if self.risk_model.reads_series:
            return None
        plan = self._data._evaluation_batches(self._data.splits["validation"]).own()
        graphs = [plan.graphs[np.concatenate(plan.members)[index]]]
        batch = plan.collated(graphs)
        estimate = self._baseline_estimates(graphs, batch).get(baseline)
        return typical_case(self._module.network, self._data._host._on_host(batch), estimate)

    @torch.no_grad()
    def _baseline_estimates(self, graphs: list[Graph], batch: Batch) -> dict[str, Tensor]:
        found = self.domain.baselines(batch)
        if further := self._data._further_baselines():
            plan = replace(self._data._evaluation_batches(graphs), observe=further._observe)
            found |= further.baselines(plan.collated(graphs))
        for name, baseline in self._own_baselines.items():
            found[name] = _own_estimates(name, baseline, graphs, batch)
        return found

    def pool(self) -> dict[str, Tensor]:
        """The latents by which this rank's share of the remaining candidates is screened."""
        return self._screened(self._data._candidates())

    def screening_law(self) -> Tensor:
        """The same of the reference graphs: [G, n, d], whole on every rank."""
        graphs = self._data._sample_of_training(self._trainer.current_epoch, self._reference_graphs)
        latents = ChainMap(*gathered(self._trainer, self._screened(graphs)))
        return torch.stack([latents[graph.name] for graph in graphs])

    def _screened(self, graphs: Sequence[Graph]) -> dict[str, Tensor]:
        """The teacher's latents. While a candidate has no state, the student's of each graph without any reading."""
        network, data = self._module.network, self._data
        if not self.screens_geometry:
            most = _SCREENED_SNAPSHOTS if self.by_node else None
            return self.risk_model.screening_samples(network, self._share(graphs, "Screening", most))
        blank = [graph.loaded().blank(data.splits["train"][0].loaded()) for graph in graphs]
        return self.risk_model.screening_samples(network, self._share(blank, "Screening", 1), by_student=True)

    def add(self, names: list[str]) -> None:
        self._data._add(names, first_epoch=self._trainer.current_epoch + 1)

    def training_graphs(self, reference: Evidence) -> int:
        return self._data._training_count(self._trainer.current_epoch)

    def diagnostics(self) -> dict[str, float]:
        probe = replace(self._data._evaluation_batches(self._data.splits["validation"][:_JACOBIAN_GRAPHS]), snapshots=1)
        return self.risk_model.diagnostics(self._module.network, map(self._data._host._on_host, probe))

    @property
    def calibration(self) -> Calibration | None:
        return self._module.calibration

    @calibration.setter
    def calibration(self, calibration: Calibration) -> None:
        self._module.calibration = calibration

    def _share(self, graphs: Sequence[Graph], work: str, most_snapshots: int | None = None) -> Iterable[Batch]:
        batches = self._data._dealt(self._data._evaluation_batches(graphs))
        batches = replace(batches, snapshots=min(batches.snapshots, most_snapshots or batches.snapshots)).own()
        # Beside rich's live bar, each of our updates would leave a line behind.
        is_shown = shows_progress(self._trainer) and not isinstance(
            self._trainer.progress_bar_callback, RichProgressBar
        )
        return tqdm(batches, desc=work, leave=False, delay=2, disable=not is_shown)


def _own_estimates(name: str, baseline: Baseline, graphs: list[Graph], batch: Batch) -> Tensor:
    """Padded as the batch's target is."""
    found = torch.zeros_like(batch.target)
    for own, readings, graph in zip(found, batch.readings, graphs, strict=True):
        estimate = baseline(graph.loaded(), readings[:, : graph.nodes].numpy().copy())
        estimate, place = real_channels(as_array(estimate, f"the baseline {name!r}")), own[:, : graph.nodes]
        if estimate.shape != place.shape:
            raise InputError(f"the baseline {name!r} must give {list(place.shape)}, not {list(estimate.shape)}")
        place.copy_(torch.tensor(estimate))
    return found


class OwnCalibration(NamedTuple):
    """Of a user's own module, so the callback keeps it."""

    weights: bytes = b""  # their fingerprint
    calibration: Calibration | None = None
    with_variance: bool = False  # whether its margin is on the module's predicted variance


class _Step(NamedTuple):
    """What ``certificate_step`` gave for one batch."""

    evidence: Evidence
    with_variance: bool
    baselines: dict[str, Tensor]


class UsersOwn:
    """A module with ``certificate_batches`` and ``certificate_step``, and for expansion ``add_graphs``."""

    domain = first_calibration = default_threshold = None
    risk_model = RiskModel()
    has_teacher = trains_on_reference = True
    by_node = is_costly = screens_geometry = False

    def __init__(self, trainer: Trainer, module: LightningModule, calibrated: OwnCalibration) -> None:
        if missing := [name for name in ("certificate_batches", "certificate_step") if not hasattr(module, name)]:
            raise InputError(
                f"CertificateCallback needs a DualPathModule, a StudentModule, or a module with {' and '.join(missing)}"
            )
        self._trainer = trainer
        self._module: Any = module
        self.calibrated = calibrated
        self._with_variance: set[bool] = set()
        self._baselines: dict[str, Tensor] = {}
        if hasattr(module, "add_graphs"):
            trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]

    def evidence(self, split: str) -> Evidence:
        steps = undealt(self._trainer, list(self._share(split)))
        parts = [step.evidence for step in steps]
        if len(shapes := {tuple(part.student_latents.shape[1:]) for part in parts}) != 1:
            raise InputError(
                f"the {split} batches must give latents of one shape [snapshots, latent], not {shapes or 'none'}"
            )
        self._with_variance |= {step.with_variance for step in steps}
        if len(self._with_variance) > 1:
            raise InputError("certificate_step must give predicted_variance for every batch, or for none")
        if split == "validation":
            self._baselines = _joined_baselines([step.baselines for step in steps])
        return joined(parts)

    def baselines(self) -> dict[str, Tensor]:
        """Those that came with the latest evidence of the validation graphs, and so in its order."""
        return dict(self._baselines)

    def pool(self) -> dict[str, Tensor]:
        parts = (step.evidence for step in self._share("pool")) if self.has_candidates else ()
        return {name: own for part in parts for name, own in zip(part.names, part.teacher_latents, strict=True)}

    @property
    def has_candidates(self) -> bool:
        return hasattr(self._module, "add_graphs")

    def screening_law(self) -> Tensor:
        return self.evidence("reference").teacher_latents

    def add(self, names: list[str]) -> None:
        self._module.add_graphs(names)

    def training_graphs(self, reference: Evidence) -> int:
        try:
            return len(self._trainer.train_dataloader.dataset)  # type: ignore[union-attr]
        except (AttributeError, TypeError):
            return len(reference.names)

    def diagnostics(self) -> dict[str, float]:
        return {}

    @property
    def calibration(self) -> Calibration | None:
        weights, calibration, _ = self.calibrated
        return calibration if weights == checkpoints.fingerprint(self._module.state_dict()) else None

    @calibration.setter
    def calibration(self, calibration: Calibration) -> None:
        weights = checkpoints.fingerprint(self._module.state_dict())
        self.calibrated = OwnCalibration(weights, calibration, any(self._with_variance))

    def _share(self, split: str) -> Iterator[_Step]:
        trainer = self._trainer
        for batch in islice(self._module.certificate_batches(split), trainer.global_rank, None, trainer.world_size):
            with torch.no_grad():
                found = self._module.certificate_step(trainer.strategy.batch_to_device(batch))
            yield _as_step(found)


Adapter = BuiltIn | UsersOwn


def _as_step(found: Mapping) -> _Step:
    evidence = _as_evidence(found)
    variance, baselines = found.get("predicted_variance"), found.get("baseline_risks", {})
    if variance is not None:
        evidence.predicted_risk = _by_graph(variance, "predicted_variance", evidence.names)
        if faulty := [name for name, own in zip(evidence.names, evidence.predicted_risk, strict=True) if not own > 0]:
            raise InputError(f"certificate_step's predicted_variance is not above 0 on {listing(faulty, 3)}")
    if not isinstance(baselines, Mapping):
        raise InputError("certificate_step's baseline_risks must be a dict, from each baseline's name to its risks")
    risks = {str(name): _by_graph(own, f"baseline_risks[{name!r}]", evidence.names) for name, own in baselines.items()}
    return _Step(evidence, variance is not None, risks)


def _by_graph(values: object, key: str, names: list[str]) -> Tensor:
    tensor = torch.as_tensor(values).detach().cpu().double()
    if tensor.shape != (len(names),):
        raise InputError(f"certificate_step's {key} must be [graphs] for {len(names)} names, not {list(tensor.shape)}")
    if (tensor < 0).any():
        raise InputError(f"certificate_step's {key} must be a mean of squares, and cannot be negative")
    return tensor


def _joined_baselines(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    if partial := {name for part in parts for name in part if not all(name in other for other in parts)}:
        raise InputError(f"some validation batches lack the baseline_risks of {listing(sorted(partial), 3)}")
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _as_evidence(found: Mapping) -> Evidence:
    if missing := [key for key in ("names", *_AXES) if not isinstance(found, Mapping) or key not in found]:
        raise InputError(f"certificate_step must return a dict that has {', '.join(missing)}")
    names, tensors = [str(name) for name in found["names"]], {key: torch.as_tensor(found[key]).cpu() for key in _AXES}
    for key, tensor in tensors.items():
        like = tensors["teacher_latents"].shape[: _AXES[key]]
        if tensor.dim() != _AXES[key] or tensor.shape != like or len(tensor) != len(names):
            axes = "[graphs]" if _AXES[key] == 1 else "[graphs, snapshots, latent]"
            raise InputError(
                f"certificate_step's {key} must be {axes} for {len(names)} names, not {list(tensor.shape)}"
            )
    latents, nodes = tensors["student_latents"].float(), tensors["nodes"].long()
    return Evidence(
        names=names,
        nodes=nodes,
        student_latents=latents,
        teacher_latents=tensors["teacher_latents"].float(),
        student_risk=tensors["student_risk"].double(),
        teacher_risk=tensors["teacher_risk"].double(),
        predicted_risk=torch.ones(len(names)),
        misfit=torch.zeros(len(names)),
        errors=torch.zeros(int(nodes.sum()) * latents.shape[1], 0),
        target_distances=torch.zeros(len(names), 0, 0),
    )
