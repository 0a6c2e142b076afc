"""From a graph and its readings to a ``Prediction``. By default each snapshot is estimated alone."""

import os
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_gtl.certificate.hiding import checked_by_hiding
from lightning_gtl.certificate.latent_verdict import judge
from lightning_gtl.certificate.reasons import Verdict
from lightning_gtl.certificate.snapshot_risk import judge_snapshots
from lightning_gtl.certificate.verdict import Certificate
from lightning_gtl.data.graph import Structure, as_array, real_channels
from lightning_gtl.data.known import index_among
from lightning_gtl.data.sampling import EVALUATION_SNAPSHOTS
from lightning_gtl.data.sources import FROM_POS, read_fields
from lightning_gtl.data.transfer import to_device
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.deploy.prediction import Prediction
from lightning_gtl.deploy.thinning import Thinned, thinned
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.graph_files import Fields
from lightning_gtl.nn.architecture import Channels
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.network import DualPathNetwork

# Nodes times snapshots predicted at once.
_CHUNK = 2**15
_SENSOR_OPTIONS = ("covariates", "angles", "below_limit", "step", "at", "raster")


class Serving:
    """A domain that reads its snapshots together has a subclass as its ``serving``."""

    def check_options(self, given: Fields) -> None:
        """Refuses those of ``predict``'s arguments that this kind of model cannot honour."""
        if asked := [name for name in _SENSOR_OPTIONS if given.get(name) is not None]:
            raise InputError(f"only a model of sensor networks, such as the bundled one, takes {listing(asked)}")

    def takes_history(self, domain: Domain) -> bool:
        return domain.reads_history

    def prepare(self, network: DualPathNetwork, graph: object, given: Fields) -> object:
        """A graph for ``inputs`` that holds the history, the positions and the descriptors, and is read no more."""
        return self._structure(network, graph, given)

    def inputs(
        self, network: DualPathNetwork, graph: object, readings: object, given: Fields
    ) -> tuple[Structure, np.ndarray]:
        """The checked graph and readings [snapshots, nodes, channels]. ``given`` are ``predict``'s other arguments."""
        structure, values = self._structure(network, graph, given), as_array(readings)
        return structure, checked_readings(network, structure, values[..., None] if values.ndim == 2 else values)

    def site(self, network: DualPathNetwork, graph: object, given: Fields) -> tuple[Structure, pd.Index]:
        """For placing sensors: the graph with its positions and any history, and what the user calls its nodes."""
        structure = structure_of(graph, given, network.channels)
        if structure.history is None:
            check_inputs(network, structure, network.channels.signal)
        return structure, pd.RangeIndex(structure.nodes)

    def _structure(self, network: DualPathNetwork, graph: object, given: Fields) -> Structure:
        if given.get("history") is not None and not self.takes_history(network.domain):
            raise InputError(
                "this model reads no history. Those that do are the bundled Predictor.load(), those of many graphs in "
                "the form 'chebyshev' whose target is the signal, and those of one graph with a window"
            )
        self.check_options(given)
        return structure_of(graph, given, network.channels)

    @torch.inference_mode()
    def predict(self, model: Model, structure: Structure, values: np.ndarray) -> Prediction:
        """The network may be on any device."""
        resolution = None if model.network.channels.known else model.network.training_resolution()
        sample = resolution and thinned(structure, ~np.isnan(values).all(axis=2), *resolution)
        if not sample:
            return _predicted(model, structure, values)
        return _on_all_nodes(_predicted(model, sample.structure, values[:, sample.kept]), sample, model.network)


def serving_of(network: DualPathNetwork) -> Serving:
    return network.domain._serving or Serving()


def refused(certificate: Certificate, refusal: Verdict) -> Certificate:
    unbounded = replace(certificate, bound_pu=None, bound_unread=None)
    return replace(unbounded, verdict="refused", code=refusal.code, reason=refusal.reason)


def _on_all_nodes(found: Prediction, sample: Thinned, network: DualPathNetwork) -> Prediction:
    """No calibration graph shows what lies between the sample's nodes, so there is no bound."""
    if found.certificate.verdict == "certified":
        refusal = Verdict.of("finer_mesh", kept=len(sample.kept), nodes=sample.interpolation.shape[0])
        found = replace(found, certificate=refused(found.certificate, refusal))
    if network.channels.pooled:
        return found
    values, low, high = map(sample.spread, (found.values, found.low, found.high))
    return Prediction(values, low, high, None if found.labels is None else values.argmax(-1), found.certificate)


class Estimates(NamedTuple):
    """By snapshot, on the host."""

    latents: Tensor
    mean: Tensor
    std: Tensor  # 1 if the domain predicts none
    variance: np.ndarray  # [S]: the mean over the nodes, summed over the channels
    misfit: np.ndarray


def estimates_of(
    network: DualPathNetwork, structure: Structure, values: np.ndarray, judged: int, first: int = 0, window: int = 0
) -> Estimates:
    """From snapshot ``first`` on. A verdict takes ``judged`` snapshots, an estimate a ``window`` of earlier ones."""
    parts, size = [], max(1, window, _CHUNK // structure.nodes)
    for start in range(first, len(values), size):
        times = np.arange(max(start - window, 0), min(start + size, len(values)))
        observation = network.domain._observe([structure], [times], [values[times]])
        screened = network.screen_from_host(observation)
        latent, found = network.deployed(screened)
        latent = network.law(latent, screened, judged)
        latent, found = to_device((latent, checked_by_hiding(network, screened, found, judged)), "cpu")
        std = torch.ones_like(found.mean) if found.std is None else found.std
        misfit = torch.zeros(1, len(times)) if found.misfit is None else found.misfit
        parts.append([each[0, start - times[0] :] for each in (latent, found.mean, std, misfit)])
    latents, mean, std, misfit = map(torch.cat, zip(*parts, strict=True))
    variance = torch.ones(len(mean)) if found.std is None else std.square().sum(-1).mean(1)
    return Estimates(latents, mean, std, variance.double().numpy(), misfit.double().numpy())


def judged(model: Model, found: Estimates) -> Certificate:
    (network, calibration), latents = model, found.latents
    if not network.channels.known:
        return judge(calibration, latents, found.variance, found.misfit, network.domain)
    deviations = latents if calibration is None else latents - calibration.reference.mean(0)
    return judge_snapshots(calibration, deviations, found.variance, found.misfit, network.domain)


def _predicted(model: Model, structure: Structure, values: np.ndarray) -> Prediction:
    network, calibration = model
    found = estimates_of(network, structure, values, calibration.snapshots if calibration else EVALUATION_SNAPSHOTS)
    return prediction_of(model, found, judged(model, found), values)


def prediction_of(model: Model, found: Estimates, certificate: Certificate, values: np.ndarray) -> Prediction:
    (network, calibration), mean, std = model, found.mean, found.std
    certificate = with_bound_unread(certificate, network, values)
    margin = std * torch.tensor(np.nan if calibration is None else calibration.interval_scale)
    where = 0 if network.channels.pooled else slice(None)
    values, low, high = (each[:, where].numpy().copy() for each in (mean, mean - margin, mean + margin))
    if network.channels.labelled:
        return Prediction(values, low.clip(0, 1), high.clip(0, 1), values.argmax(-1), certificate)
    return Prediction(values, low, high, None, certificate)


def with_bound_unread(certificate: Certificate, network: DualPathNetwork, values: np.ndarray) -> Certificate:
    if certificate.bound is None or not (share := unread_share(network, values)):
        return certificate
    # The unread nodes' squared errors are a part of all nodes'.
    return replace(certificate, bound_unread=certificate.bound / share**0.5)


def unread_share(network: DualPathNetwork, readings: np.ndarray) -> float:
    return 0.0 if network.channels.pooled else float(np.isnan(readings).all(axis=2).mean())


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
    _check_channels(structure, signal, channels)
    if channels.known:
        index_among(channels.known, structure)
        if not network.reads_graph:
            return
    described = structure.own_descriptors(architecture.by_node) is not None
    if described != channels.described and not architecture.spectral:
        how, remedy = ("with", "give them") if channels.described else ("without", "leave them out")
        raise InputError(f"the model was trained {how} the graphs' own descriptors: {remedy}")
    axes = 0 if structure.positions is None else structure.positions.shape[1]
    if architecture.by_node and axes != channels.positions:
        how = f"with positions on {channels.positions} axes" if channels.positions else "without positions"
        raise InputError(f"the model was trained {how}, and this graph has {f'them on {axes}' if axes else 'none'}")
    if (edges := 0 if structure.edge_features is None else structure.edge_features.shape[1]) != channels.edge_features:
        raise InputError(
            f"the model was trained with {channels.edge_features} features on each edge, and this graph has {edges}: "
            "give a Graph with edge_features, or a Data object with edge_attr"
        )
    if (own := network.domain.describe(structure, architecture).shape[1]) != channels.descriptors:
        raise InputError(
            f"the descriptors have {own} real channels, and the model was trained on {channels.descriptors}"
        )


def _check_channels(structure: Structure, signal: int, channels: Channels) -> None:
    earlier = signal if structure.history is None else structure.history.shape[2]
    for what, own in (("readings", signal), ("values of the history", earlier)):
        if own != channels.signal:
            raise InputError(f"the {what} have {own} real channels, and the model was trained on {channels.signal}")


def structure_of(graph: object, given: Fields, channels: Channels) -> Structure:
    """What is ``given``, and is not None, goes before what the graph carries."""
    fields: Fields = {"operator": graph}
    from_pos = False
    if isinstance(graph, Structure):
        fields = {name: getattr(graph, name) for name in ("operator", "positions", "history", "edge_features")}
        fields["descriptors"], from_pos = graph.descriptors if graph.has_descriptors else None, graph.from_pos
    elif isinstance(graph, str | os.PathLike) or hasattr(graph, "num_edges"):
        fields = read_fields(graph)[0]
        from_pos = FROM_POS in fields
    descriptors, positions, history = (
        fields.get(name) if given.get(name) is None else given[name] for name in ("descriptors", "positions", "history")
    )
    # A model may have read the coordinates as either.
    if from_pos and not channels.positions:
        descriptors, positions = positions if channels.described and descriptors is None else descriptors, None
    elif positions is None and not channels.described and as_array(descriptors).shape[1:] == (channels.positions,):
        descriptors, positions = None, descriptors
    edge_features = fields.get("edge_features") if channels.edge_features else None
    return Structure(fields["operator"], descriptors, None, "", positions, history, edge_features)
