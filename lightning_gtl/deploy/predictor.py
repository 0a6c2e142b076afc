"""Prediction on any graph with a trained student and decoder."""

import os
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int

from lightning_gtl.certificate.verdict import Certificate, judge
from lightning_gtl.data.graph import Structure, Values, as_array, real_channels
from lightning_gtl.data.sources import read_fields
from lightning_gtl.data.transfer import to_device
from lightning_gtl.deploy.model_file import Model, load_model
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.graph_files import Fields
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.power.domain import GridDomain

# Nodes times snapshots predicted at once.
_CHUNK = 2**15


@dataclass(frozen=True)
class Prediction:
    """Arrays are [snapshots, nodes, channels], without the node axis for a graph-level task.

    Attributes:
        values: The target, with a complex one as (real, imaginary) pairs; or the classes' probabilities.
        low, high: The 95% interval of each value. NaN if the model has no calibration.
        labels: The likeliest class, without the channel axis. None for a regression.
        certificate: The verdict, with a ``bound`` on the RMSE of ``values``.
    """

    values: Float[np.ndarray, "snapshots *nodes channels"]
    low: Float[np.ndarray, "snapshots *nodes channels"]
    high: Float[np.ndarray, "snapshots *nodes channels"]
    labels: Int[np.ndarray, " snapshots *nodes"] | None
    certificate: Certificate


class Predictor:
    """A deployed model of your own graphs. It holds no teacher.

    Example:
        >>> Predictor.load("model.safetensors").predict(operator, readings).values
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    @classmethod
    def load(cls, path: PathLike) -> "Predictor":
        model = load_model(path)
        if isinstance(model.network.domain, GridDomain):
            raise InputError(f"the model in {path} is for power grids: open it with Estimator.load")
        return cls(model)

    @torch.inference_mode()
    def predict(self, graph: object, readings: Values, *, descriptors: Values | None = None) -> Prediction:
        """Predict every snapshot from its own readings.

        Args:
            graph: An operator, a ``Graph``, a PyTorch Geometric ``Data`` object or an .npz file. No state is read.
            readings: [snapshots, nodes, signal channels], NaN where unread.
            descriptors: As in training, for a graph that does not carry them.
        """
        structure = structure_of(graph, descriptors)
        return predicted(self._model, structure, checked_readings(self._model.network, structure, as_array(readings)))


def predicted(model: Model, structure: Structure, values: np.ndarray) -> Prediction:
    """The network may be on any device."""
    network, calibration = model
    parts, size = [], max(1, _CHUNK // structure.nodes)
    for times in np.split(np.arange(len(values)), range(size, len(values), size)):
        observation = network.domain.observe([structure], [times], [values[times]])
        latent, found = to_device(network.deployed(network.screen_from_host(observation)), "cpu")
        std = torch.ones_like(found.mean) if found.std is None else found.std
        parts.append((latent, found.mean, std, torch.zeros(1, len(times)) if found.misfit is None else found.misfit))
    latents, mean, std, misfit = (torch.cat(each, dim=1)[0] for each in zip(*parts, strict=True))
    variance = torch.ones(len(mean)) if found.std is None else std.square().sum(-1).mean(1)
    certificate = judge(calibration, latents, variance, misfit, network.domain)
    margin = std * torch.tensor(np.nan if calibration is None else calibration.interval_scale)
    where = 0 if network.channels.pooled else slice(None)
    values, low, high = (each[:, where].numpy().copy() for each in (mean, mean - margin, mean + margin))
    if network.channels.labelled:
        return Prediction(values, low.clip(0, 1), high.clip(0, 1), values.argmax(-1), certificate)
    return Prediction(values, low, high, None, certificate)


def checked_readings(network: DualPathNetwork, structure: Structure, readings: np.ndarray) -> np.ndarray:
    readings = structure.checked("readings", readings, (*readings.shape[:1], structure.nodes), gaps=True)
    readings = real_channels(readings)
    check_inputs(network, structure, readings.shape[2])
    if len(empty := np.flatnonzero(np.isnan(readings).all(axis=(1, 2)))):
        raise InputError(f"snapshot {listing(empty, 3)} has no reading")
    return readings


def check_inputs(network: DualPathNetwork, structure: Structure, signal: int) -> None:
    channels, architecture = network.channels, network.architecture
    architecture.check_size(structure.nodes, "the graph")
    if structure.has_descriptors != channels.described and not architecture.spectral:
        how, remedy = ("with", "give them") if channels.described else ("without", "leave them out")
        raise InputError(f"the model was trained {how} the graphs' own descriptors: {remedy}")
    found = network.domain.describe(structure, architecture).shape[1]
    for what, own, trained in (
        ("readings", signal, channels.signal),
        ("descriptors", found, channels.descriptors),
    ):
        if own != trained:
            raise InputError(f"the {what} have {own} real channels, and the model was trained on {trained}")


def structure_of(graph: object, descriptors: Values | None) -> Structure:
    fields: Fields = {"operator": graph}
    if isinstance(graph, Structure):
        fields = {"operator": graph.operator, "descriptors": graph.descriptors if graph.has_descriptors else None}
    elif isinstance(graph, str | os.PathLike) or hasattr(graph, "num_edges"):
        fields = read_fields(graph)[0]
    return Structure(fields["operator"], fields.get("descriptors") if descriptors is None else descriptors, None, "")
