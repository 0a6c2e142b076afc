"""The settings that fix a network's shape."""

import json
import sys
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from msgspec import Meta
from torch import Tensor

from lightning_gtl.data.axes import MOST_AXES
from lightning_gtl.data.descriptors import ENCODINGS, Encoding
from lightning_gtl.data.known import KnownGraph
from lightning_gtl.data.mesh_fields import MeshFields
from lightning_gtl.errors import InputError, listing, refusing
from lightning_gtl.nn.registry import NETWORKS

if TYPE_CHECKING:
    from lightning_gtl.nn.network import DualPathNetwork

# A class_path, and perhaps init_args.
Part = dict[str, Any]
Relative = Literal["nothing", "level", "scale"]
_MOST_DENSE_NODES, _MOST_LEVELS = 4096, 16
_OWN_PARTS = ("teacher", "student", "decoder")
_OPEN = {"form": None, "order": None, "levels": 0, "axes": None, "relative": None}
# Settings that only the forms with a pooled latent have.
_POOLED_SETTINGS = (
    "conditioning",
    "heads",
    "teacher_channels",
    "teacher_layers",
    "decoder_layers",
    "diffusion_steps",
    *_OWN_PARTS,
)


def _checked_part(name: str, part: Part) -> Part:
    """As a file would hand it back."""
    try:
        if part.keys() <= {"class_path", "init_args"} and part["class_path"].rindex("."):
            return json.loads(
                json.dumps({"class_path": part["class_path"], "init_args": {**part.get("init_args", {})}})
            )
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{name} must have a class_path such as 'module.Class', and init_args of plain values: {part!r}")


@dataclass(frozen=True)
class Architecture:
    """The shape of teacher, student and decoder.

    | | "chebyshev" | "anchored" | "paper" |
    |---|---|---|---|
    | Latent | One for each node | One for the graph | One for the graph |
    | Descriptors | The graph's own, and its axes | The graph's own; on grids, electrical ones | Two eigenvectors |
    | Teacher | The student's last filters | Chebyshev layers, attention pooling | The same, without descriptors |
    | Student | Filters on coarsened levels | Transformer over the meters | The same, with a vector per node index |
    | Decoder | Linear | An MLP on descriptors, modulated by the latent | Transformer with a query per node index |
    | Graphs | Any, but no grids | Any | Up to ``max_nodes``, in a fixed numbering |

    On one graph or a few, the default is "modal": a perceptron of twice the ``width``, with ``student_layers`` hidden
    layers after its first, that corrects the snapshots' Gaussian along ``latent`` directions. It has no teacher.

    Otherwise, without a ``form`` it is "chebyshev", except on grids, for a ``TeacherModule``, and if you change a
    setting that "chebyshev" lacks: ``conditioning``, ``heads``, ``teacher_channels``, ``teacher_layers``,
    ``decoder_layers``, ``diffusion_steps``, or a part of your own. Then it is "anchored". Only "chebyshev" reads
    positions. ``module.network.architecture`` has the settings that the data decided.

    Derived ``descriptors`` are taken on the undirected graph of the operator's magnitudes, component by component, and
    follow any renumbering. The first two use the lowest 12 eigenpairs, without an eigenspace that may reach past those.

    | Name | Channels | What |
    |---|---|---|
    | "eigenvectors" | 8 | ``sqrt(diag P)`` and ``P diag P``, for the projectors P on the first four eigenspaces |
    | "diffusion" | 3 | The length of the node's diffusion coordinates, at three times |
    | "random_walk" | 5 | The probability that a walk is back after 2 to 6 steps. Hubs make it slow |

    A part of your own is built with the keywords below and its ``init_args``. B counts snapshots over all graphs. On
    grids it runs in torch, which is slower than the compiled built-in parts. Dropout or batch statistics in it make a
    run depend on the number of ranks.

    | Part | Keywords | ``forward`` takes | and returns |
    |---|---|---|---|
    | teacher | inputs, latent | x [rows, inputs], operator, edge_index [2, edges], ptr [B + 1] | [B, latent] |
    | student | inputs, latent | tokens [B, meters, inputs], present [B, meters] | [B, latent] |
    | decoder | inputs, latent, outputs | latent [B, latent], features [B, N, inputs], mask [B, N] | [B, N, outputs] |

    Args:
        form: "chebyshev" is for a simulator's fields, "anchored" for grids, and "paper" is the published model.
            ``SeriesArchitecture`` describes "series". A ``DualPathNetwork`` of your own adds its form.
        conditioning: Whether the readings reach the estimate of "anchored" past the latent too. The domain decides how:
            grids condition a decoded prior through the physics, and other graphs spread the readings along the edges.
        latent: Dimension of the shared latent. In "chebyshev" it is the width on the graph itself.
        width: Hidden width of the student, the decoder and the teacher's MLP. In "chebyshev", of the coarse levels.
        heads: Attention heads, and the teacher's pooling heads.
        teacher_channels: Complex channels of each Chebyshev layer.
        teacher_layers: Number of Chebyshev layers.
        order: Chebyshev terms in each layer, the paper's K. Default: 6 in "chebyshev", and otherwise 4.
        student_layers: Number of transformer layers. In "chebyshev", of filter blocks on each level.
        decoder_layers: Number of decoder layers.
        max_nodes: The largest graph that "paper" takes, its N_max.
        diffusion_steps: Above 0, conditioning on other graphs also uses a Gaussian prior: a learned mix of up to this
            many diffusion steps. The target must be the signal. It is dense, and takes up to 4,096 nodes.
        descriptors: Descriptors derived from the operator, which follow each graph's own. Not for grids.
        teacher: Your own module in place of the built-in one: ``{"class_path": ..., "init_args": {...}}``.
        student: Likewise.
        decoder: Likewise.
        levels: In "chebyshev": the graph and its coarsenings, each with about a quarter of the nodes before it.
            Default: enough to bring the largest training graph down to 192 nodes or fewer.
        axes: In "chebyshev", for graphs without positions: up to 3 columns of the descriptors that stand in for them.
            Distances on the graph are added to fewer than two. Default: those that change little along the edges.
        options: Plain values, for a network of your own that lists their names.
        relative: In "chebyshev", on many graphs whose target is the signal: "level" takes each snapshot relative to the
            mean of its readings, and "scale" also to their deviation. Default: as far as the training graphs differ.

    Examples:
        >>> import lightning_gtl as gtl
        >>> module = gtl.DualPathModule(gtl.Architecture(width=48, heads=2, descriptors=("random_walk",)))
    """

    form: str | None = None
    conditioning: bool = True
    latent: int = 32
    width: int = 64
    heads: int = 4
    teacher_channels: int = 32
    teacher_layers: int = 2
    order: int | None = None
    student_layers: int = 2
    decoder_layers: int = 2
    max_nodes: int = 64
    diffusion_steps: int = 0
    descriptors: tuple[Encoding, ...] = ()
    teacher: Part | None = None
    student: Part | None = None
    decoder: Part | None = None
    levels: int = 0
    axes: tuple[int, ...] | None = None
    options: dict[str, Any] | None = None
    relative: Relative | None = None

    def __post_init__(self) -> None:
        given: object = self.descriptors
        object.__setattr__(self, "descriptors", (given,) if isinstance(given, str) else tuple(self.descriptors))
        if not set(self.descriptors) <= set(ENCODINGS):
            raise InputError(f"descriptors must be among {', '.join(ENCODINGS)}, not {self.descriptors}")
        for name in _OWN_PARTS:
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _checked_part(name, getattr(self, name)))
        if self.options is not None:
            with refusing(f"options must be plain values by name, not {self.options!r}", TypeError, ValueError):
                object.__setattr__(self, "options", json.loads(json.dumps({**self.options})))
            if unknown := sorted(self.options.keys() - set(self.network_class.option_names)):
                raise InputError(f"the form {self.form!r} takes no option {listing(unknown)}")
        for each in fields(self):
            value, least = getattr(self, each.name), int(each.default != 0)
            counts = each.type is int or (each.type == int | None and value is not None)
            if counts and not (isinstance(value, int) and value >= least):
                raise InputError(f"{each.name} must be a whole number from {least}, not {value!r}")
        if self.axes is not None:
            object.__setattr__(self, "axes", tuple(self.axes))
            if len(self.axes) > MOST_AXES or not all(isinstance(each, int) and each >= 0 for each in self.axes):
                raise InputError(f"axes must be up to {MOST_AXES} columns of the descriptors, from 0, not {self.axes}")
        if self.relative not in (None, *get_args(Relative)):
            raise InputError(f"relative must be one of {', '.join(get_args(Relative))}, not {self.relative!r}")
        if self.by_node:
            self._check_by_node()
        elif (self.form or self.asks_for_pooling) and self.width % self.heads:
            raise InputError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        elif self.form and (self.levels or self.axes is not None):
            raise InputError(f"levels and axes are settings of the form 'chebyshev', not of {self.form!r}")

    def _check_by_node(self) -> None:
        if given := [name for name in ("diffusion_steps", *_OWN_PARTS) if getattr(self, name)]:
            raise InputError(f"the form {self.form!r} takes no {' or '.join(given)}: use the form 'anchored'")
        if self.levels > _MOST_LEVELS:
            raise InputError(f"levels must be {_MOST_LEVELS} or fewer, not {self.levels}")

    @property
    def asks_for_pooling(self) -> bool:
        """Whether a setting was changed that only the forms with a pooled latent have."""
        return any(getattr(self, name) != getattr(Architecture, name) for name in _POOLED_SETTINGS)

    def allows(self, settled: "Architecture") -> bool:
        """Whether ``settled`` differs only in what this one leaves open."""
        own, other = vars(self), vars(settled)
        return all(own[name] == other[name] or (name in _OPEN and own[name] == _OPEN[name]) for name in own)

    @property
    def network_class(self) -> "type[DualPathNetwork]":
        return NETWORKS.find(self.form or "anchored")

    @property
    def terms(self) -> int:
        return self.order or self.network_class.default_order

    @property
    def is_relative(self) -> bool:
        return self.relative in ("level", "scale")

    @property
    def by_node(self) -> bool:
        return self.form is not None and self.network_class.by_node

    @property
    def spectral(self) -> bool:
        """Whether the descriptors are eigenvectors."""
        return self.network_class.spectral

    @property
    def conditioned(self) -> bool:
        """Whether the readings reach the estimate past the latent too, in the domain's own way."""
        return self.conditioning and not self.spectral

    def tamed(self, standardised: Tensor) -> Tensor:
        """An unseen graph can lie far outside the training range; our forms grow only logarithmically there."""
        return standardised if self.spectral else standardised.asinh()

    def check_size(self, nodes: int, what: str) -> None:
        if self.diffusion_steps and nodes > _MOST_DENSE_NODES:
            raise InputError(f"{what} has {nodes} nodes, and diffusion_steps' dense prior takes {_MOST_DENSE_NODES}")
        if self.spectral and nodes > self.max_nodes:
            raise InputError(
                f"{what} has {nodes} nodes, past this 'paper' model's N_max of {self.max_nodes}: "
                "train with a larger max_nodes, or with the form 'anchored', which takes any size"
            )


@dataclass(frozen=True)
class Channels:
    """What the data fixes about a network: its domain, and the widths of its inputs and output, and its meters."""

    domain: str
    state: int
    signal: int
    descriptors: int
    target: int
    accuracy: tuple[Annotated[float, Meta(ge=0, le=sys.float_info.max)], ...]  # of the meters, as the domain takes it
    labelled: bool = False  # the target is one-hot classes
    pooled: bool = False  # it belongs to the whole graph, and every node repeats it
    described: bool = True  # the graphs brought descriptors of their own
    positions: int = 0  # the axes of the graphs' positions, if they have any and the form reads them
    edge_features: int = 0  # they are among the descriptors
    # Of mesh files. They only name the channels, so a network may go on with arrays.
    fields: MeshFields | None = field(default=None, compare=False)
    known: tuple[KnownGraph, ...] = ()  # if the data was split by snapshot, the only graphs that the model takes

    def __post_init__(self) -> None:
        object.__setattr__(self, "accuracy", tuple(self.accuracy))
        if self.fields and not self.fields.fits(self.signal):
            raise InputError(f"the fields {listing(self.fields.names)} do not make up {self.signal} channels")

    @property
    def reconstructs(self) -> bool:
        """Whether the target has the form of the signal."""
        return not self.labelled and not self.pooled and self.signal == self.target
