"""Run a network over graphs, and keep what the certificate needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace

import torch
from torch import Tensor

from lightning_gtl.certificate.hiding import checked_by_hiding
from lightning_gtl.certificate.scores import Case, Scores, joined_scores, score
from lightning_gtl.data.batch import Batch
from lightning_gtl.data.transfer import to_device
from lightning_gtl.errors import InputError, listing
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.losses import squared_error
from lightning_gtl.nn.network import DualPathNetwork

# In place of an absolute error, where the truth is unknown.
_GAP = -1.0


@dataclass
class Outcomes:
    """What deployment knows of G graphs, and their errors. A risk is a mean squared error in the target's units."""

    student_latents: Tensor  # [G, n, d]: snapshot by snapshot, ``points`` of each
    predicted_risk: Tensor  # [G]: the mean predicted variance; 1 if the model predicts none
    misfit: Tensor  # [G]; 0 without conditioning
    nodes: Tensor  # [G]
    student_risk: Tensor  # [G], equation 35
    errors: Tensor  # [graph by graph, each snapshot's nodes; Y]: absolute, in predicted standard deviations if any
    _: KW_ONLY
    points: int = 1
    # [G, (risk, predicted risk, misfit)] of each graph's first snapshot, if the model conditions and there are no gaps.
    alone: Tensor | None = None
    spans: list = field(default_factory=list)  # by graph, what a domain's own risk model keeps

    @property
    def by_node(self) -> bool:
        """Whether the latents are those of nodes, and not of whole graphs."""
        return self.points > 1

    @property
    def snapshots(self) -> int:
        return self.student_latents.shape[1] // self.points

    @property
    def error_weights(self) -> Tensor:
        """For the rows of ``errors``, or with gaps for each entry: they sum to 1, and to the same for each graph."""
        rows, known = self.nodes * self.snapshots, self.errors != _GAP
        if known.all():
            return (1 / (len(rows) * rows.double())).repeat_interleave(rows)
        counts = torch.stack([own.sum(0) for own in known.split(rows.tolist())]).double()
        if len(unknown := (counts.sum(0) == 0).nonzero()):
            raise InputError(
                f"channel {int(unknown[0])} of the target is unknown in all evaluated snapshots of a split"
            )
        return known / ((counts > 0).sum(0) * counts.clamp(min=1)).repeat_interleave(rows, dim=0)

    def coverage(self, limits: Tensor) -> Tensor:
        """The share of the errors that are within their channel's limit."""
        weights, within = self.error_weights, (self.errors <= limits).double()
        return (weights @ within if weights.dim() == 1 else (weights * within).sum(0)).mean()


@dataclass
class Evidence(Outcomes):
    """With the teacher too, for which the student stands in where there is none. All on the CPU."""

    names: list[str]
    teacher_latents: Tensor  # [G, n, d]
    teacher_risk: Tensor  # [G], equation 34
    target_distances: Tensor  # [G, snapshots, snapshots], between a graph's snapshots
    scores: Scores | None = None  # a user's own module does not say which nodes it read

    @property
    def scored(self) -> Scores:
        return self.scores or Scores(self.student_risk, torch.zeros(len(self.names), dtype=torch.bool))


@torch.no_grad()
def batch_evidence(network: DualPathNetwork, batch: Batch, score_teacher: bool = True) -> Evidence:
    """Calibration never reads the teacher's risk, so without ``score_teacher`` that is left at 0."""
    batch = network.moved(network.domain._on_host(batch))
    screened = network.screen(batch)
    batch = replace(batch, screened=screened)
    student = network.encode_readings(screened)
    teacher = student if network.teacher is None else network.encode_state(batch)
    deployed, *taught = network.posteriors(
        [student, teacher] if score_teacher and teacher is not student else [student], screened
    )
    taught = [deployed] if teacher is student else taught
    deployed = checked_by_hiding(network, screened, deployed, batch.target.shape[1])
    student, teacher = (network.law(each, batch, batch.target.shape[1]) for each in (student, teacher))
    errors, ones = network.domain._errors(deployed, batch.target).abs(), student.new_ones(len(student))
    if deployed.std is not None:
        errors = errors / deployed.std
    if batch.known is not None:
        errors = errors.where(batch.known, _GAP)
    found = {
        "nodes": batch.node_mask.sum(1),
        "teacher_latents": teacher.flatten(1, 2),
        "student_latents": student.flatten(1, 2),
        "teacher_risk": squared_error(taught[0].mean if taught else batch.target, batch.target, batch).double(),
        "student_risk": squared_error(deployed.mean, batch.target, batch).double(),
        "predicted_risk": ones if deployed.std is None else batch.target_mean(deployed.std.square()),
        "misfit": 0 * ones if deployed.misfit is None else deployed.misfit.mean(1),
        "errors": errors.flatten(0, 2)[batch.slot],
        "target_distances": batch.target_distances(network.domain.target_scaling.std),
    }
    if deployed.std is not None and deployed.misfit is not None and batch.known is None and student.shape[2] == 1:
        risks = (batch.node_mean(each.square().sum(-1)) for each in (deployed.mean - batch.target, deployed.std))
        found["alone"] = torch.stack([*risks, deployed.misfit], dim=-1)[:, 0].double()
    scored, drawn = (deployed.mean, batch.target, batch.readings.isnan().all(-1)), (batch.positions, deployed.std)
    found, scored, drawn = to_device((found, scored, drawn), "cpu")
    scores = score(*scored, found["nodes"], batch.names, network.channels, *drawn)
    return Evidence(names=batch.names, scores=scores, points=student.shape[2], spans=[], **found)


def joined(parts: Sequence[Evidence]) -> Evidence:
    keys = [each.name for each in fields(Evidence) if each.name not in ("names", "scores", "points", "spans")]
    keys = [key for key in keys if all(getattr(part, key) is not None for part in parts)]
    names = [name for part in parts for name in part.names]
    tensors = {key: torch.cat([getattr(part, key) for part in parts]) for key in keys}
    by_graph = [each.reshape(len(names), -1).isfinite().all(1) for key, each in tensors.items() if key != "errors"]
    if faulty := [name for name, finite in zip(names, torch.stack(by_graph).all(0), strict=True) if not finite]:
        raise InputError(
            f"the network gives NaN or infinity on {listing(faulty, 3)}, so it cannot be certified: "
            "try a lower learning_rate"
        )
    scores = joined_scores([part.scored for part in parts])
    spans = [span for part in parts for span in part.spans]
    return Evidence(names=names, scores=scores, points=parts[0].points, spans=spans, **tensors)


@torch.no_grad()
def baseline_errors(domain: Domain, batch: Batch, estimates: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
    """Each baseline's scores [G], for a batch on the CPU. The ``estimates`` are by default the domain's."""
    found, unread, nodes = {}, batch.readings.isnan().all(-1), batch.node_mask.sum(1)
    for name, estimate in (estimates or domain.baselines(batch)).items():
        if estimate.shape != batch.target.shape:
            raise InputError(f"the baseline {name!r} must be {list(batch.target.shape)}, not {list(estimate.shape)}")
        found[name] = score(estimate.cpu(), batch.target, unread, nodes, batch.names, domain.channels).errors
    return found


@torch.no_grad()
def typical_case(network: DualPathNetwork, batch: Batch, baseline: Tensor | None) -> Case | None:
    """The median snapshot of a batch of one graph, beside a baseline's estimate."""
    batch = network.moved(network.domain._on_host(batch))
    screened = network.screen(batch)
    deployed = checked_by_hiding(network, screened, network.deployed(screened)[1], batch.target.shape[1])
    scored = deployed.mean, batch.target, batch.readings.isnan().all(-1), batch.node_mask.sum(1)
    scored, drawn, baseline = to_device((scored, (batch.positions, deployed.std), baseline), "cpu")
    return score(*scored, batch.names, network.channels, *drawn, typical=True, baseline=baseline).worst


def collect_evidence(network: DualPathNetwork, batches: Iterable[Batch]) -> Evidence:
    return joined([batch_evidence(network, batch) for batch in batches])


@torch.no_grad()
def teacher_latents(network: DualPathNetwork, batches: Iterable[Batch], by_student: bool = False) -> dict[str, Tensor]:
    """Each graph's [n, d], by name; without a teacher, the student's. The host waits for the device only once."""

    by_student |= network.teacher is None

    def encoded(batch: Batch) -> Tensor:
        if by_student or network.architecture.by_node:
            batch = network.domain._on_host(batch)
        batch = network.moved(batch)
        latent = network.encode_readings(network.screen(batch)) if by_student else network.encode_state(batch)
        return network.law(latent, batch, batch.target.shape[1]).flatten(1, 2)

    parts = to_device([(batch.names, encoded(batch)) for batch in batches], "cpu")
    return {name: own for names, latents in parts for name, own in zip(names, latents, strict=True)}
