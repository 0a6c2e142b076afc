"""Prediction on any graph with a trained model."""

import os
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from lightning_gtl.certificate.hiding import checked_by_hiding
from lightning_gtl.certificate.verdict import judge
from lightning_gtl.data.graph import Structure, Values, as_array, real_channels
from lightning_gtl.data.sampling import EVALUATION_SNAPSHOTS
from lightning_gtl.data.sources import read_fields
from lightning_gtl.data.transfer import to_device
from lightning_gtl.deploy.model_file import Model, load_model
from lightning_gtl.deploy.prediction import Prediction
from lightning_gtl.deploy.thinning import Thinned, thinned
from lightning_gtl.domains.power.domain import GridDomain
from lightning_gtl.domains.sensors.sensor_file import BUNDLED, SensorModel, load_sensor_model
from lightning_gtl.domains.sensors.series import checked_series
from lightning_gtl.domains.sensors.serving import predicted_series
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.graph_files import Fields
from lightning_gtl.io.tensor_file import SERIES, is_of_method
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.nn.node_network import ChebyshevNetwork

# Nodes times snapshots predicted at once.
_CHUNK = 2**15


class Predictor:
    """Fills in the unread nodes of a graph: the bundled model of sensor networks, or a model from ``gtl fit``.

    With a model of sensor networks:

    - It takes 3 sensors, the screen 4, and a history 8 snapshots. Channels are filled one by one.
    - Only the sizes of the operator's entries off the diagonal count, and larger means closer. So a Laplacian gives
      what its adjacency matrix does.
    - Priors are fitted to spans of up to 384 snapshots and to the last 2,048 of the history, and to fewer on large
      graphs. Spans of under 8 snapshots, as past 65,000 nodes, are not screened for stuck sensors.
    - Past 1,200 nodes or 400 sensors, each tile of 32 nodes is conditioned on 28 or more sensors around it, so the cost
      is linear in the edges. The tiles, and so the estimates, then depend slightly on the numbering.
    - Zero is special only in a node whose whole history is 0, which counts as dead. A floor or ceiling is taken from
      the values, so a few snapshots may not show it.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import numpy as np
        >>> ring = np.roll(np.eye(6), 1, axis=1)
        >>> readings = [[20.0, np.nan, 22.0, 23.0, np.nan, 21.0]]  # [snapshots, nodes]
        >>> gtl.Predictor.load().predict(ring + ring.T, readings).values.shape
        (1, 6)
    """

    def __init__(self, model: Model | SensorModel) -> None:
        self._model = model

    @classmethod
    def load(cls, path: PathLike | None = None) -> "Predictor":
        """Open a model file, or the bundled model."""
        if path is None or is_of_method(path, SERIES):
            return cls(load_sensor_model(BUNDLED if path is None else path))
        model = load_model(path)
        if isinstance(model.network.domain, GridDomain):
            raise InputError(f"the model in {path} is for power grids: open it with Estimator.load")
        return cls(model)

    def predict(
        self,
        graph: object,
        readings: object,
        history: object = None,
        positions: object = None,
        *,
        descriptors: Values | None = None,
    ) -> Prediction:
        """Estimate every node. A model of sensor networks reads the snapshots as a series, and others each alone.

        Args:
            graph: An operator, a ``Graph``, a PyTorch Geometric ``Data`` object or an .npz file. No state is read.
                For sensor networks also an edge list or a table of coordinates.
            readings: [snapshots, nodes] or [snapshots, nodes, channels], NaN or masked where unread; or a DataFrame.
            history: For sensor networks: earlier values of as many nodes as possible, in the same form and unit.
            positions: For sensor networks: [nodes, 2] on a plane, in any unit. For other models: as ``descriptors``.
            descriptors: For other models: as in training, for a graph that does not carry them.
        """
        if isinstance(self._model, SensorModel):
            if descriptors is not None:
                raise InputError("a model of sensor networks takes no descriptors: give coordinates as positions")
            series, past = checked_series(graph, readings, history, positions)
            found = predicted_series(self._model, series, past)
            flat = series.values.shape[2] == 1 and np.ndim(cast(ArrayLike, readings)) != 3
        elif history is not None:
            raise InputError("only a model of sensor networks reads a history, such as Predictor.load()")
        else:
            structure, values = structure_of(graph, descriptors, cast(Values | None, positions)), as_array(readings)
            flat = values.ndim == 2
            with torch.inference_mode():
                checked = checked_readings(self._model.network, structure, values[..., None] if flat else values)
                found = predicted(self._model, structure, checked)
        if flat and found.values.shape[2:] == (1,):
            return replace(found, values=found.values[..., 0], low=found.low[..., 0], high=found.high[..., 0])
        return found


def predicted(model: Model, structure: Structure, values: np.ndarray) -> Prediction:
    """The network may be on any device."""
    if isinstance(model.network, ChebyshevNetwork):
        sample = thinned(structure, ~np.isnan(values).all(axis=2), *model.network.resolution.tolist())
        if sample is not None:
            return _on_all_nodes(_predicted(model, sample.structure, values[:, sample.kept]), sample, model.network)
    return _predicted(model, structure, values)


def _on_all_nodes(found: Prediction, sample: Thinned, network: DualPathNetwork) -> Prediction:
    """No calibration graph shows what lies between the sample's nodes, so there is no bound."""
    if found.certificate.verdict == "certified":
        reason = (
            f"the mesh is far finer than those calibrated on, so it was estimated at {len(sample.kept)} of its "
            f"{sample.interpolation.shape[0]} nodes and interpolated: for a bound, train on meshes like it"
        )
        unbounded = replace(found.certificate, bound_pu=None, bound_unread=None)
        found = replace(
            found, certificate=replace(unbounded, verdict="refused", code="unlike_calibration", reason=reason)
        )
    if network.channels.pooled:
        return found
    values, low, high = map(sample.spread, (found.values, found.low, found.high))
    return Prediction(values, low, high, None if found.labels is None else values.argmax(-1), found.certificate)


def _predicted(model: Model, structure: Structure, values: np.ndarray) -> Prediction:
    network, calibration = model
    judged = calibration.snapshots if calibration else EVALUATION_SNAPSHOTS
    parts, size = [], max(1, _CHUNK // structure.nodes)
    for times in np.split(np.arange(len(values)), range(size, len(values), size)):
        observation = network.domain.observe([structure], [times], [values[times]])
        screened = network.screen_from_host(observation)
        latent, found = network.deployed(screened)
        latent = network.law(latent, screened, judged)
        latent, found = to_device((latent, checked_by_hiding(network, screened, found, judged)), "cpu")
        std = torch.ones_like(found.mean) if found.std is None else found.std
        parts.append((latent, found.mean, std, torch.zeros(1, len(times)) if found.misfit is None else found.misfit))
    latents, mean, std, misfit = (torch.cat(each, dim=1)[0] for each in zip(*parts, strict=True))
    variance = torch.ones(len(mean)) if found.std is None else std.square().sum(-1).mean(1)
    certificate = judge(calibration, latents, variance, misfit, network.domain)
    if certificate.bound is not None and (share := unread_share(network, values)):
        # The unread nodes' squared errors are a part of all nodes'.
        certificate = replace(certificate, bound_unread=certificate.bound / share**0.5)
    margin = std * torch.tensor(np.nan if calibration is None else calibration.interval_scale)
    where = 0 if network.channels.pooled else slice(None)
    values, low, high = (each[:, where].numpy().copy() for each in (mean, mean - margin, mean + margin))
    if network.channels.labelled:
        return Prediction(values, low.clip(0, 1), high.clip(0, 1), values.argmax(-1), certificate)
    return Prediction(values, low, high, None, certificate)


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
    if structure.has_descriptors != channels.described and not architecture.spectral:
        how, remedy = ("with", "give them") if channels.described else ("without", "leave them out")
        raise InputError(f"the model was trained {how} the graphs' own descriptors: {remedy}")
    axes = 0 if structure.positions is None else structure.positions.shape[1]
    if architecture.by_node and axes != channels.positions:
        how = f"with positions on {channels.positions} axes" if channels.positions else "without positions"
        raise InputError(f"the model was trained {how}, and this graph has {f'them on {axes}' if axes else 'none'}")
    found = network.domain.describe(structure, architecture).shape[1]
    for what, own, trained in (
        ("readings", signal, channels.signal),
        ("descriptors", found, channels.descriptors),
    ):
        if own != trained:
            raise InputError(f"the {what} have {own} real channels, and the model was trained on {trained}")


def structure_of(graph: object, descriptors: Values | None, positions: Values | None = None) -> Structure:
    fields: Fields = {"operator": graph}
    if isinstance(graph, Structure):
        own = graph.descriptors if graph.has_descriptors else None
        fields = {"operator": graph.operator, "descriptors": own, "positions": graph.positions}
    elif isinstance(graph, str | os.PathLike) or hasattr(graph, "num_edges"):
        fields = read_fields(graph)[0]
    descriptors = fields.get("descriptors") if descriptors is None else descriptors
    positions = fields.get("positions") if positions is None else positions
    return Structure(fields["operator"], descriptors, None, "", positions)
