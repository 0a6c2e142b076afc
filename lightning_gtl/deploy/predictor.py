"""Prediction on any graph with a trained model."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lightning_gtl.data.graph import Values
from lightning_gtl.data.mesh_readings import readings_on
from lightning_gtl.data.mesh_tables import TableOptions
from lightning_gtl.deploy.meshes import MeshEstimates, opened
from lightning_gtl.deploy.model_file import BUNDLED, Model, load_model
from lightning_gtl.deploy.prediction import Prediction
from lightning_gtl.deploy.ranking import ranking
from lightning_gtl.deploy.serving import Serving, serving_of
from lightning_gtl.deploy.settings import torch_defaults
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.silence import FILTERS_LOCK


class Predictor:
    """Fills in the unread nodes of a graph: the bundled model of sensor networks, or a model from ``gtl fit``.

    torch's default dtype, autocast and count of threads change no result beyond rounding, and stay as they are.

    With a model of sensor networks:

    - It takes 3 sensors, the screen 4, and a history 8 snapshots. Channels are filled one by one.
    - Only the sizes of the operator's entries off the diagonal count, and larger means closer. So a Laplacian gives
      what its adjacency matrix does.
    - Priors are fitted to spans of up to 384 snapshots and to the last 2,048 of the history, and to fewer on large
      graphs. Spans of under 8 snapshots, as past 65,000 nodes, are not screened for stuck sensors. A span in
      which fewer than 3 sensors are read, as in an outage, also reads the nearest span that has them.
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

    def __init__(self, model: Model) -> None:
        self._model = model

    @classmethod
    @torch_defaults()
    def load(cls, path: PathLike | None = None) -> "Predictor":
        """Open a model file, or the bundled model."""
        model = load_model(BUNDLED["predictor"] if path is None else path)
        if model.network.domain._served_elsewhere:
            raise InputError(f"the model in {path} is {model.network.domain._served_elsewhere}")
        return cls(model)

    def _check_options(self, given: Mapping[str, object]) -> None:
        serving_of(self._model.network).check_options(dict(given))

    @torch_defaults()
    def predict(
        self,
        graph: object,
        readings: object,
        history: object = None,
        positions: object = None,
        *,
        descriptors: Values | None = None,
        covariates: object = None,
        angles: bool | Sequence[bool] = False,
        below_limit: object = None,
        step: object = None,
        at: object = None,
        raster: float | None = None,
    ) -> Prediction:
        """Estimate every node. A model of sensor networks reads the snapshots as a series, and others each alone.

        Args:
            graph: An operator, a ``Graph``, a PyTorch Geometric ``Data`` object, an .npz file or a mesh file. No
                state is read. For sensor networks also an edge list or a table of coordinates.
            readings: [snapshots, nodes] or [snapshots, nodes, channels], NaN or masked where unread; or a DataFrame.
                For sensor networks also a file, or an xarray DataArray or Dataset. On a mesh also a table of nodes or
                coordinates, an .npy file, or mesh files.
            history: If the model reads one: earlier values of as many nodes as possible, in the same form and unit.
                For a model of many graphs: dense snapshots of this one, from 2 on and in any order.
            positions: For sensor networks: [nodes, 2] on a plane, in any unit. For other models: as ``descriptors``.
            descriptors: For other models: as in training, for a graph that does not carry them.
            covariates: [nodes] or [nodes, covariates], such as heights; or names of columns beside the coordinates.
                This and the following are for sensor networks.
            angles: Whether the readings are directions in degrees, for all channels or for each.
            below_limit: As ``readings``: True where the value lies below the number given, and -1 where above it.
            step: A length of time, such as "1h", to average the readings and the history over.
            at: Further places, for ``Prediction.points``: [points, axes], then any covariates; a table; or a raster.
            raster: In place of ``at``: the step of a raster over the sensors, in the unit of their coordinates.
        """
        given = {"history": history, "positions": positions, "descriptors": descriptors}
        given |= {"covariates": covariates, "angles": angles if np.any(angles) else None, "below_limit": below_limit}
        given |= {"step": step, "at": at, "raster": raster}
        found = self._predict_on(graph, readings, given, TableOptions())
        is_table = found._mesh is not None and isinstance(readings, str | os.PathLike | pd.DataFrame)
        has_channels = is_table or (not hasattr(readings, "data_vars") and np.ndim(cast(ArrayLike, readings)) == 3)
        return found if has_channels or found.values.shape[2:] != (1,) else _without_channels(found)

    @torch_defaults()
    def _predict_on(self, graph: object, readings: object, given: dict[str, Any], options: TableOptions) -> Prediction:
        network, estimates = self._model.network, None
        with FILTERS_LOCK:
            graph, given = self._opened(graph, given, readings, options)
            if on_mesh := getattr(graph, "on_mesh", None):
                own = readings_on(on_mesh, readings, options)
                readings, estimates = own.values, MeshEstimates.of(on_mesh, own)
            structure, values = serving_of(network).inputs(network, graph, readings, given)
        found = serving_of(network).predict(self._model, structure, values)
        return replace(found, _mesh=None if network.channels.pooled else estimates)

    def _opened(
        self, graph: object, given: dict[str, Any], readings: object = None, options: TableOptions | None = None
    ) -> tuple[object, dict[str, Any]]:
        """A mesh file as a ``Graph``, and a history on it as an array. Anything else stays as it is."""
        history = given.get("history")
        graph = opened(graph, self._model.network.channels.fields, history if readings is None else readings)
        if history is not None and (on_mesh := getattr(graph, "on_mesh", None)):
            given = given | {"history": readings_on(on_mesh, history, options or TableOptions()).values}
        return graph, given

    @torch_defaults()
    def prepare(
        self,
        graph: object,
        history: object = None,
        positions: object = None,
        *,
        descriptors: Values | None = None,
        covariates: object = None,
        angles: bool | Sequence[bool] = False,
        step: object = None,
        at: object = None,
        raster: float | None = None,
    ) -> "PreparedNetwork":
        """Read a graph and its history once, for many calls of a few snapshots. The arguments are ``predict``'s."""
        options = {"covariates": covariates, "angles": angles if np.any(angles) else None}
        options |= {"step": step, "at": at, "raster": raster}
        given = {"history": history, "positions": positions, "descriptors": descriptors} | options
        with FILTERS_LOCK:
            graph, given = self._opened(graph, given)
            prepared = serving_of(self._model.network).prepare(self._model.network, graph, given)
        if on_mesh := getattr(graph, "on_mesh", None):
            prepared.on_mesh = on_mesh  # type: ignore[attr-defined]
        return PreparedNetwork(self, prepared, copy.deepcopy(options))

    @torch_defaults()
    def rank_sensors(
        self,
        graph: object,
        count: int,
        allowed: object = None,
        *,
        existing: object = None,
        history: object = None,
        positions: object = None,
        descriptors: Values | None = None,
    ) -> pd.DataFrame:
        """The nodes to read, best first: a greedy choice of those that remove the most variance, with exchanges.

        The prior is Gaussian. It is the ``history``'s, or else the one that the model has learnt, or else one in which
        near nodes are alike. A sensor reads all channels of its node, and each channel counts in its own deviations.

        Args:
            graph: As for ``predict``.
            count: How many to choose.
            allowed: Where a sensor may stand: nodes' numbers or ids, or a boolean for each. Default: anywhere.
            existing: Likewise, the nodes that are read already. Default: none.
            history: 4 or more snapshots of this graph, simulated or measured, with any gaps. Every model takes them.
            positions: As for ``predict``.
            descriptors: As for ``predict``.

        Returns:
            A row for each sensor: its ``node``, its ``gain``, and the ``error_left`` after it. Both are shares of the
            RMSE that the prior expects with the existing sensors alone. They are expectations, and no bound.

        Examples:
            >>> import lightning_gtl as gtl
            >>> import numpy as np
            >>> path = np.eye(9, k=1) + np.eye(9, k=-1)
            >>> gtl.Predictor.load().rank_sensors(path, 1, positions=np.arange(9.0)[:, None])["node"].tolist()
            [4]
        """
        network, given = self._model.network, {"history": history, "positions": positions, "descriptors": descriptors}
        with FILTERS_LOCK:
            graph, given = self._opened(graph, given)
            on_mesh = getattr(graph, "on_mesh", None)
            # A simulator's files have no faulty sensors to screen.
            serving = Serving() if on_mesh and history is not None else serving_of(network)
            structure, labels = serving.site(network, graph, given)
        structure.on_mesh = on_mesh
        return ranking(network.domain, structure, labels, count, allowed, existing)


class PreparedNetwork:
    """A predictor bound to one graph and its history, as they were when prepared. Threads may share it.

    It remembers no readings. With a model of sensor networks:

    - The first call fits the history to the sensors that it reads, and takes as long as ``Predictor.predict``. Later
      calls on those sensors reuse the fit, and give that method's answer, to rounding.
    - A sensor that falls silent is a gap in the fit, as within a series. A new sensor costs a new fit, which keeps the
      silent ones. So does a call that has a quarter fewer readings a snapshot, or a third more. The last two fits stay.
    - Without a history, readings that call for another smoothness than the last cost a new fit too.
    - A lone snapshot cannot show a stuck sensor, or how an event began. For that, give the last 8 or more.
    - With ``covariates`` or ``angles``, or with readings below a limit, each call fits the history again.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import numpy as np
        >>> ring = np.roll(np.eye(6), 1, axis=1)
        >>> prepared = gtl.Predictor.load().prepare(ring + ring.T)
        >>> prepared.predict([[20.0, np.nan, 22.0, 23.0, np.nan, 21.0]]).values.shape
        (1, 6)
    """

    def __init__(self, predictor: Predictor, graph: object, options: dict[str, Any]) -> None:
        self._predictor, self._graph, self._options = predictor, graph, options

    def predict(self, readings: object, *, below_limit: object = None) -> Prediction:
        """Estimate every node. The arguments are those of ``Predictor.predict``."""
        return self._predictor.predict(self._graph, readings, below_limit=below_limit, **self._options)


def _without_channels(found: Prediction) -> Prediction:
    arrays = {name: getattr(found, name) for name in ("values", "low", "high", "slopes")}
    arrays = {name: each[..., 0] for name, each in arrays.items() if each is not None}
    return replace(found, **arrays, points=found.points and _without_channels(found.points))
