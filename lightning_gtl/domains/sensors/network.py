"""The teacher, the student and the decoder of sensor networks."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import cast

import torch
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.observation import Screened
from lightning_gtl.domains.sensors.domain import OUTPUTS, SensorDomain
from lightning_gtl.domains.sensors.features import ESTIMATES, SITE_CLUES, SNAPSHOT_CLUES
from lightning_gtl.domains.sensors.gated_diffusion import DIFFUSED, GatedDiffusion
from lightning_gtl.domains.sensors.history_baselines import NODE_STATISTICS
from lightning_gtl.domains.sensors.losses import loss_terms
from lightning_gtl.domains.sensors.screened import ScreenedSensors, SensorPosterior, stacked, unstacked
from lightning_gtl.errors import InputError, require_at_least
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.architecture import Architecture
from lightning_gtl.nn.chebyshev import ChebyshevStack, ComplexChebyshevStack
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.losses import Objective
from lightning_gtl.nn.network import DualPathNetwork

_BY_GRAPH = OUTPUTS["bases"] + OUTPUTS["empirical"] + OUTPUTS["level"]
_BY_SNAPSHOT = SensorDomain.outputs - OUTPUTS["noise"] - _BY_GRAPH
_CORRECTION = [*OUTPUTS].index("correction")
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


def general(sizes: SeriesArchitecture) -> Architecture:
    return Architecture(SensorNetwork.form, latent=sizes.code, options=asdict(sizes))


def _head(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """It starts at 0, so an untrained network gives the fitted priors' answer."""
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight), nn.init.zeros_(last.bias)
    return nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, width), nn.SiLU(), last)


class SensorNetwork(DualPathNetwork):
    """A span has one latent [1, N, ...] for all its snapshots: the student's codes, the teacher's, and a hidden state.

    Without a history, the student's codes stand in for the teacher's.
    """

    form = "series"
    option_names = tuple(each.name for each in fields(SeriesArchitecture))
    deploys_teacher = True
    only_domain = SensorDomain.name

    def __init__(self, domain: Domain, *, teacher: bool = True, student: bool = True) -> None:
        super().__init__(domain)
        sizes = SeriesArchitecture(**self.architecture.options or {"code": self.architecture.latent})
        width, code, order = sizes.width, sizes.code, sizes.order
        if code != self.architecture.latent:
            raise InputError(f"the option code ({code}) must equal latent ({self.architecture.latent})")
        if sizes.teacher:
            self.teacher_input = nn.Linear(NODE_STATISTICS, width)
            self.teacher = ComplexChebyshevStack(width, sizes.site_layers, order)
            self.teacher_code = nn.Sequential(nn.Linear(width, code), nn.LayerNorm(code, elementwise_affine=False))
        self.site_input = nn.Linear(SITE_CLUES, width)
        self.site_student = ChebyshevStack(width, sizes.site_layers, order)
        self.student_code = nn.Linear(width, code)
        self.code_input = nn.Sequential(nn.Linear(code, width), nn.SiLU(), nn.Linear(width, width))
        self.snapshot_input = nn.Linear(SNAPSHOT_CLUES, width)
        self.relay = GatedDiffusion(width) if order > 1 else None
        self.snapshot_student = ChebyshevStack(width, sizes.snapshot_layers, order)
        self.graph_decoder = _head(width, width, _BY_GRAPH)
        # A node's noise, and its weights on the fixed estimates.
        self.node_decoder = _head(width, width, 1 + len(ESTIMATES))
        self.snapshot_decoder = _head(width, width, _BY_SNAPSHOT)
        # A mixture stays between its estimates. These slopes on them, and on the diffused readings, can go beyond.
        self.slope_decoder = _head(width, width, len(ESTIMATES) + DIFFUSED * (order > 1))
        # The features are in single precision, whatever torch's default is.
        self.float()

    def fit_scaling(self, batches: Iterable[Batch]) -> None:
        """Each span has its own."""

    def encode_readings(self, screened: Screened, noise: float = 0.0, seeds: Tensor | None = None) -> Tensor:
        sensors = cast(ScreenedSensors, screened)
        operators = sensors.physics
        hidden = self.site_input(torch.cat([each.site_clues for each in sensors.features]))
        hidden = self.site_student(hidden, (operators.along, operators.against))
        codes = taught = self.student_code(hidden)
        if self.teacher is not None and operators.magnetic is not None:
            statistics = [each.node_statistics for each in sensors.features if each.node_statistics is not None]
            read = self.teacher_code(self.teacher(self.teacher_input(torch.cat(statistics)), operators.magnetic))
            of_teacher = iter(read.to(codes.dtype).split([*map(len, statistics)]))
            pairs = zip(sensors.features, codes.split(sensors.sizes), strict=True)
            taught = torch.cat([own if each.node_statistics is None else next(of_teacher) for each, own in pairs])
        latent = torch.cat([codes, taught, hidden + self.code_input(taught)], dim=1)
        return stacked(latent[None].split(sensors.sizes, dim=1))

    def decode(self, latent: Tensor, screened: Screened) -> Tensor:
        sensors = cast(ScreenedSensors, screened)
        features, operators, sizes = sensors.features, sensors.physics, sensors.sizes
        site = torch.cat(unstacked(latent[..., 2 * self.architecture.latent :], sizes), dim=1)[0]
        hints = torch.cat([each.estimates.float().asinh() for each in features], dim=1)
        clues = torch.cat([each.snapshot_clues.float() for each in features], dim=1)
        hidden = self.snapshot_input(torch.cat([clues, hints], dim=2)) + site
        if self.relay is not None:
            diffused, hidden = self.relay(features, operators, hidden)
            hints = torch.cat([hints, diffused], dim=2)
        hidden = self.snapshot_student(hidden, (operators.along, operators.against))

        by_graph = [self.graph_decoder(each.mean(0)).float().expand(len(each), -1) for each in site.split(sizes)]
        noise, logits = self.node_decoder(site).float().split([1, len(ESTIMATES)], dim=1)
        steady = torch.cat([noise, torch.cat(by_graph)], dim=1).expand(len(hidden), -1, -1)
        outputs = torch.cat([self.snapshot_decoder(hidden).float(), steady], dim=2)
        outputs[..., _BY_SNAPSHOT - len(ESTIMATES) : _BY_SNAPSHOT] += logits
        outputs[..., _CORRECTION] += (_SLOPE_UNIT * self.slope_decoder(hidden).float() * hints).sum(2)
        return stacked(outputs.split(sizes, dim=1))

    def loss_terms(self, objective: Objective, batch: Batch, following: bool) -> tuple[dict[str, Tensor], Posterior]:
        screened = self.screen(batch)
        latent, posterior = self.deployed(screened)
        student, teacher = latent[:, 0, :, : 2 * self.architecture.latent].float().chunk(2, dim=2)
        terms = loss_terms(cast(SensorPosterior, posterior), student, teacher, batch)
        if screened.physics.magnetic is None:
            # DDP waits for every parameter's gradient, and a batch without a history gives the teacher none.
            terms["consistency"] = terms["consistency"] + 0 * sum(each.sum() for each in self.parameters())
        return terms, posterior
