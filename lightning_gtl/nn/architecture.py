"""The settings that fix a network's shape."""

import json
from dataclasses import dataclass, fields
from typing import Any, Literal

from torch import Tensor

from lightning_gtl.data.descriptors import ENCODINGS, Encoding
from lightning_gtl.errors import InputError

# A class_path, and perhaps init_args.
Part = dict[str, Any]
_MOST_DENSE_NODES = 4096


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

    | | "paper" | "anchored" |
    |---|---|---|
    | Descriptors | Two eigenvectors of the operator | The graph's own; on grids, electrical ones |
    | Teacher | Chebyshev layers on the state, attention pooling, MLP | The same, on state and descriptors |
    | Student | Transformer over the meters, with an embedding per node index | The same without the embedding |
    | Decoder | Transformer with a query per node index | An MLP on each node's descriptors, modulated by the latent |
    | Graphs | Up to ``max_nodes``, in a fixed numbering | Any |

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
        form: "anchored" takes graphs of any size and numbering. "paper" is the published model.
        conditioning: Whether the readings reach the estimate of "anchored" past the latent too. The domain decides how:
            grids condition a decoded prior through the physics, and other graphs spread the readings along the edges.
        latent: Dimension of the shared latent.
        width: Hidden width of the student, the decoder and the teacher's MLP.
        heads: Attention heads, and the teacher's pooling heads.
        teacher_channels: Complex channels of each Chebyshev layer.
        teacher_layers: Number of Chebyshev layers.
        order: Chebyshev terms in each layer, the paper's K.
        student_layers: Number of transformer layers.
        decoder_layers: Number of decoder layers.
        max_nodes: The largest graph that "paper" takes, its N_max.
        diffusion_steps: Above 0, conditioning on other graphs also uses a Gaussian prior: a learned mix of up to this
            many diffusion steps. The target must be the signal. It is dense, and takes up to 4,096 nodes.
        descriptors: Descriptors derived from the operator, which follow each graph's own. Not for grids.
        teacher: Your own module in place of the built-in one: ``{"class_path": ..., "init_args": {...}}``.
        student: Likewise.
        decoder: Likewise.

    Examples:
        >>> import lightning_gtl as gtl
        >>> module = gtl.DualPathModule(gtl.Architecture(width=48, heads=2, descriptors=("random_walk",)))
    """

    form: Literal["anchored", "paper"] = "anchored"
    conditioning: bool = True
    latent: int = 32
    width: int = 64
    heads: int = 4
    teacher_channels: int = 32
    teacher_layers: int = 2
    order: int = 4
    student_layers: int = 2
    decoder_layers: int = 2
    max_nodes: int = 64
    diffusion_steps: int = 0
    descriptors: tuple[Encoding, ...] = ()
    teacher: Part | None = None
    student: Part | None = None
    decoder: Part | None = None

    def __post_init__(self) -> None:
        given: object = self.descriptors
        object.__setattr__(self, "descriptors", (given,) if isinstance(given, str) else tuple(self.descriptors))
        if not set(self.descriptors) <= set(ENCODINGS):
            raise InputError(f"descriptors must be among {', '.join(ENCODINGS)}, not {self.descriptors}")
        for name in ("teacher", "student", "decoder"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _checked_part(name, getattr(self, name)))
        if self.form not in ("anchored", "paper"):
            raise InputError(f"form must be 'anchored' or 'paper', not {self.form!r}")
        for field in fields(self):
            value, least = getattr(self, field.name), int(field.default != 0)
            if field.type is int and not (isinstance(value, int) and value >= least):
                raise InputError(f"{field.name} must be a whole number from {least}, not {value!r}")
        if self.width % self.heads:
            raise InputError(f"width ({self.width}) must be a multiple of heads ({self.heads})")

    @property
    def spectral(self) -> bool:
        """Whether the descriptors are eigenvectors."""
        return self.form == "paper"

    @property
    def conditioned(self) -> bool:
        """Whether the readings reach the estimate past the latent too, in the domain's own way."""
        return self.form == "anchored" and self.conditioning

    def tamed(self, standardised: Tensor) -> Tensor:
        """An unseen graph can lie far outside the training range; "anchored" grows only logarithmically there."""
        return standardised.asinh() if self.form == "anchored" else standardised

    def check_size(self, nodes: int, what: str) -> None:
        if self.diffusion_steps and nodes > _MOST_DENSE_NODES:
            raise InputError(f"{what} has {nodes} nodes, and diffusion_steps' dense prior takes {_MOST_DENSE_NODES}")
        if self.form == "paper" and nodes > self.max_nodes:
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
    accuracy: tuple[float, ...]  # of the meters, as the domain takes it
    labelled: bool = False  # the target is one-hot classes
    pooled: bool = False  # it belongs to the whole graph, and every node repeats it
    described: bool = True  # the graphs brought descriptors of their own

    def __post_init__(self) -> None:
        object.__setattr__(self, "accuracy", tuple(self.accuracy))

    @property
    def reconstructs(self) -> bool:
        """Whether the target has the form of the signal."""
        return not self.labelled and not self.pooled and self.signal == self.target
