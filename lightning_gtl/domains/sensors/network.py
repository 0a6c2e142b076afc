"""The teacher, the student and the decoder of sensor networks."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn

from lightning_gtl.domains.sensors.features import ESTIMATES, SITE_CLUES, SNAPSHOT_CLUES, SpanFeatures
from lightning_gtl.domains.sensors.gated_diffusion import DIFFUSED, GatedDiffusion
from lightning_gtl.domains.sensors.geometry import BASES, Operators
from lightning_gtl.domains.sensors.history_baselines import NODE_STATISTICS
from lightning_gtl.domains.sensors.priors import mixed
from lightning_gtl.errors import InputError, require_at_least
from lightning_gtl.inference.kriging import Kriging
from lightning_gtl.inference.variance_components import LEAST_NOISE
from lightning_gtl.nn.chebyshev import ChebyshevStack, ComplexChebyshevStack

_NORMAL_95 = 1.96
_SLOPE_UNIT = 0.2


@dataclass(frozen=True)
class SeriesArchitecture:
    """The shape of a sensor network's model.

    Args:
        width: Of every hidden layer. It must be even.
        code: The size of each node's code.
        order: Chebyshev terms in each layer. With 1, nothing learned looks along an edge.
        site_layers: Chebyshev layers of the teacher, and of the student's reading of a whole span.
        snapshot_layers: Chebyshev layers of the student's reading of each snapshot.
        teacher: Without one, the student's codes serve even where there is a past.

    Examples:
        >>> import lightning_gtl as gtl
        >>> module = gtl.SeriesModule(gtl.SeriesArchitecture(width=32, order=2), pretrained=None)
    """

    width: int = 48
    code: int = 12
    order: int = 3
    site_layers: int = 2
    snapshot_layers: int = 2
    teacher: bool = True

    def __post_init__(self) -> None:
        require_at_least(1, **{each.name: getattr(self, each.name) for each in fields(self) if each.type is int})
        if self.width % 2:
            raise InputError(f"width must be even, not {self.width}")


@dataclass
class Estimate:
    """Of one scene, in its standardised units. All but the codes are [T, N]."""

    mean: Tensor
    std: Tensor
    below: Tensor  # the distances to the ends of the 95% interval, before calibration
    above: Tensor
    student_codes: Tensor  # [N, code]
    teacher_codes: Tensor | None


def _head(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """It starts at 0, so an untrained network gives the fitted priors' answer."""
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight), nn.init.zeros_(last.bias)
    return nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, width), nn.SiLU(), last)


def _bounded(logarithm: Tensor, most: float = 4.0) -> Tensor:
    return (most * (logarithm / most).tanh()).exp()


class SensorNetwork(nn.Module):
    def __init__(self, architecture: SeriesArchitecture) -> None:
        super().__init__()
        self.architecture, width, code, order = architecture, architecture.width, architecture.code, architecture.order
        if architecture.teacher:
            self.teacher_input = nn.Linear(NODE_STATISTICS, width)
            self.teacher = ComplexChebyshevStack(width, architecture.site_layers, order)
            self.teacher_code = nn.Sequential(nn.Linear(width, code), nn.LayerNorm(code, elementwise_affine=False))
        self.site_input = nn.Linear(SITE_CLUES, width)
        self.site_student = ChebyshevStack(width, architecture.site_layers, order)
        self.student_code = nn.Linear(width, code)
        self.code_input = nn.Sequential(nn.Linear(code, width), nn.SiLU(), nn.Linear(width, width))
        self.snapshot_input = nn.Linear(SNAPSHOT_CLUES, width)
        self.relay = GatedDiffusion(width) if order > 1 else None
        self.snapshot_student = ChebyshevStack(width, architecture.snapshot_layers, order)
        # By graph: the kernel's weights, the empirical covariance's, and the levels'. By node: noise and mixture.
        self.graph_decoder = _head(width, width, BASES + 2)
        self.node_decoder = _head(width, width, 1 + len(ESTIMATES))
        self.snapshot_decoder = _head(width, width, 7 + len(ESTIMATES))
        # A mixture stays between its estimates. These slopes on them, and on the relayed readings, can go beyond.
        self.slope_decoder = _head(width, width, len(ESTIMATES) + DIFFUSED * (order > 1))
        # Scenes are in single precision, whatever torch's default is.
        self.float()

    def read_sites(
        self, scenes: Sequence[SpanFeatures], operators: Operators
    ) -> tuple[Tensor, list[Tensor], list[Tensor | None]]:
        """The nodes' hidden states [all nodes, width], then by scene the student's codes and the teacher's."""
        sizes = [len(each.site_clues) for each in scenes]
        hidden = self.site_input(torch.cat([each.site_clues for each in scenes]))
        hidden = self.site_student(hidden, (operators.along, operators.against))
        predicted, taught = self.student_code(hidden).split(sizes), list[Tensor | None]([None] * len(scenes))
        if self.architecture.teacher and operators.magnetic is not None:
            node_statistics = torch.cat([each.node_statistics for each in scenes if each.node_statistics is not None])
            codes = self.teacher_code(self.teacher(self.teacher_input(node_statistics), operators.magnetic))
            parts = iter(
                codes.split([len(each.node_statistics) for each in scenes if each.node_statistics is not None])
            )
            taught = [None if each.node_statistics is None else next(parts) for each in scenes]
        used = [own if code is None else code.to(own.dtype) for own, code in zip(predicted, taught, strict=True)]
        return hidden + self.code_input(torch.cat(used)), list(predicted), taught

    def forward(
        self, scenes: Sequence[SpanFeatures], operators: Operators, bases: Tensor | None = None
    ) -> list[Estimate]:
        """The scenes have equally many snapshots. ``bases`` are a single scene's, if they are at hand."""
        sizes, (site, predicted, taught) = [len(each.site_clues) for each in scenes], self.read_sites(scenes, operators)
        hints = torch.cat([each.estimates.float().asinh() for each in scenes], dim=1)
        clues = torch.cat([each.snapshot_clues.float() for each in scenes], dim=1)
        hidden = self.snapshot_input(torch.cat([clues, hints], dim=2)) + site
        if self.relay is not None:
            relayed, hidden = self.relay(scenes, operators, hidden)
            hints = torch.cat([hints, relayed], dim=2)
        hidden = self.snapshot_student(hidden, (operators.along, operators.against))
        beyond = (_SLOPE_UNIT * self.slope_decoder(hidden).float() * hints).sum(2).split(sizes, dim=1)
        by_graph = self.graph_decoder(torch.stack([each.mean(0) for each in site.split(sizes)])).float()
        by_node = self.node_decoder(site).float().split(sizes)
        by_snapshot = self.snapshot_decoder(hidden).float().split(sizes, dim=1)
        with torch.autocast(site.device.type, enabled=False):
            return [
                Estimate(*_posterior(scene, bases, *decoded), student, teacher)
                for scene, student, teacher, *decoded in zip(
                    scenes, predicted, taught, by_graph, by_node, by_snapshot, beyond, strict=True
                )
            ]


def _posterior(
    scene: SpanFeatures, bases: Tensor | None, by_graph: Tensor, by_node: Tensor, by_snapshot: Tensor, beyond: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The decoded prior is a mixture: of one Gaussian that is conditioned here, and of those that the scene holds."""
    prior, deviation = scene.prior, scene.deviation
    shift, stretch, correction, spread, below, above, logit = by_snapshot[..., :7].unbind(2)
    weights = prior.weights[:-1] * _bounded(by_graph[:BASES])
    covariance, variance = mixed(scene.around.bases() if bases is None else bases, weights), weights.sum()
    if prior.empirical is not None and prior.empirical_variance is not None:
        covariance = covariance + _bounded(by_graph[-2]) * prior.empirical
        variance = variance + _bounded(by_graph[-2]) * prior.empirical_variance
    noise = prior.weights[-1] * _bounded(by_node[:, 0]) + 0.1 * LEAST_NOISE * variance
    centre = prior.centre.lerp(prior.level, (by_graph[-1] - 1).sigmoid()) + deviation * shift
    scale, kriging = prior.scale * _bounded(stretch, 2.0), Kriging(covariance, noise, scene.around.tiles, scene.gaps)
    conditioned = centre + scale * kriging.mean((scene.values.nan_to_num() - centre) / scale)
    conditioned_std = scale * kriging.variance(variance.expand_as(noise)).sqrt()
    logits = torch.cat([logit[..., None], scene.logits + by_node[:, 1:] + by_snapshot[..., 7:]], dim=2)
    departures = torch.cat([((conditioned - scene.reference) / deviation)[..., None], scene.estimates.float()], dim=2)
    mean = scene.reference + deviation * ((logits.softmax(2) * departures).sum(2) + correction + beyond)
    std = deviation * (conditioned_std.detach() / deviation) ** 0.3 * _bounded(spread)
    reach = _NORMAL_95 * std.detach()
    return mean, std, reach * _bounded(below), reach * _bounded(above)
