"""The student and the decoder as ONNX, for one snapshot of any size.

| Name | Shape | Meaning |
|---|---|---|
| `readings` | [nodes, channels] | NaN where unread. On grids: `abs(u) - 1`, u's angle in radians, MW, Mvar. |
| `unit` | [nodes, channels] | On grids: 1, 1, then the node's rating in MVA for both P and Q. |
| `descriptors` | [nodes, descriptors] | Unscaled. |
| `metered` | [meters] | Indices of the nodes that the student reads. |
| `clues` | [nodes, clues] | With conditioning. On grids, 13 from the screen. |
| | | Otherwise 8 a channel from `domains/field/spreading.py`, and with `diffusion_steps` 2 more. |
| `latent` (output) | [latent] | |
| `outputs` (output) | [nodes, outputs] | With conditioning on grids, the 16 `OUTPUTS` of their `prior.py`. |
| | | Otherwise the target: on grids, the real and imaginary part of `u - 1`. |

The file is written only if onnxruntime matches torch within 1e-4 on two other sizes than the traced one.
"""

import logging
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lightning_gtl.data.observation import Screened
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import replacing
from lightning_gtl.io.silence import silenced
from lightning_gtl.kernels import SparseOperator
from lightning_gtl.nn.network import DualPathNetwork

_TOLERANCE = 1e-4
_NO_OPERATOR = SparseOperator.from_scipy(sp.csr_array((1, 1)))  # only a screen would use it


class _OneSnapshot(nn.Module):
    def __init__(self, network: DualPathNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, readings: Tensor, unit: Tensor, descriptors: Tensor, metered: Tensor, clues: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        network, everywhere = self.network, torch.ones_like(unit[None, :, 0], dtype=torch.bool)
        screened = Screened(
            node_mask=everywhere,
            operator=_NO_OPERATOR,
            descriptors=descriptors[None],
            unit=unit[None],
            physics=None,
            times=metered.new_zeros(1, 1),
            readings=readings[None, None],
            metered=metered[None, None],
            present=torch.ones_like(metered[None, None], dtype=torch.bool),
            clues=(readings[:, :0] if clues is None else clues)[None, None],
            residuals=readings[None, None],
        )
        latent = network.encode_readings(screened)
        return latent[0, 0], network.domain._exported(network.decode(latent, screened), screened)[0, 0]


def _example(network: DualPathNetwork, nodes: int) -> dict[str, Tensor]:
    """Seeded inputs in the range of the training statistics."""
    generator = torch.Generator().manual_seed(nodes)

    def normal(channels: int) -> Tensor:
        return torch.randn(nodes, channels, generator=generator)

    signal, clues = network.channels.signal, network.domain.clue_channels
    inputs = {
        "readings": network.domain.signal_scaling.inverse(normal(signal)).where(normal(signal) < 1, torch.nan),
        "unit": (0.1 * normal(signal)).exp(),
        "descriptors": network.descriptor_scaling.inverse(normal(network.channels.descriptors)),
        "metered": torch.randperm(nodes, generator=generator)[: nodes // 2 + 1],
    }
    return inputs | {"clues": normal(clues)} if clues else inputs


def export_onnx(network: DualPathNetwork, path: Path) -> float:
    """Write the file if onnxruntime reproduces torch on other sizes than the traced one. Returns the largest gap."""
    if network.channels.known:
        raise InputError("a model of one graph or a few does not export to ONNX: serve it with Predictor")
    if not network.exports_to_onnx:
        other = "" if network.only_domain else ", or train one with the form 'anchored'"
        raise InputError(
            f"ONNX has no sparse products for the filters of the form {network.form!r}: serve this model with "
            f"Predictor{other}"
        )
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise InputError(f"export needs {', '.join(missing)}: pip install 'lightning-gtl[onnx]'")
    import onnxruntime

    module = _OneSnapshot(network).eval()
    largest = network.architecture.max_nodes if network.architecture.spectral else None
    traced = _example(network, min(11, largest or 11))
    nodes = torch.export.Dim("nodes", max=largest)
    shapes = {name: {0: torch.export.Dim("meters") if name == "metered" else nodes} for name in traced}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with silenced():
        program = torch.onnx.export(
            module, kwargs=traced, dynamic_shapes=shapes, output_names=["latent", "outputs"], dynamo=True, verbose=False
        )
    if program is None:
        raise RuntimeError("torch returned no ONNX program")
    # The exporter's notes on each node hold source paths of this machine.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    with replacing(path) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())
        session, gaps = onnxruntime.InferenceSession(scratch, providers=["CPUExecutionProvider"]), []
        for size in (3, largest or 150):
            inputs = _example(network, size)
            found = session.run(None, {name: value.numpy() for name, value in inputs.items()})
            for theirs, ours in zip(found, module(**inputs), strict=True):
                gaps.append(np.abs(theirs - ours.numpy()).max() / max(1.0, float(ours.abs().max())))
        if not np.max(gaps) <= _TOLERANCE:
            raise InputError(f"onnxruntime differs from torch by {np.max(gaps):.2g}, so {path} was not written")
    return float(np.max(gaps))
