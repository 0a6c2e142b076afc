"""What ``Predictor.predict`` returns."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from lightning_gtl.certificate.findings import findings_table
from lightning_gtl.certificate.verdict import Certificate
from lightning_gtl.deploy.meshes import MeshEstimates
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.netcdf import xarray

WINDOW_COLUMNS = ["start", "end", "verdict", "bound", "bound_unread", "w_r", "reason"]
# By name, as xarray has them: a dimension and its labels.
Coordinates = dict[str, tuple[str, pd.Index]]


@dataclass(frozen=True)
class Prediction:
    """What ``Predictor.predict`` returns.

    Arrays are [snapshots, nodes, channels], without the node axis for a graph-level task. Readings without a channel
    axis give arrays without one, unless the target has several channels.

    Values and intervals are in the target's unit, which on sensor networks is that of the readings.

    Attributes:
        values: The target, with a complex one as (real, imaginary) pairs; or the classes' probabilities. A model of
            sensor networks returns each reading as it is, unless it was set aside.
        low, high: The 95% interval of each value. NaN if a model of your own graphs has no calibration.
        labels: The likeliest class, without the channel axis. None for a regression.
        certificate: The verdict, with a ``bound`` on the RMSE of ``values``.
        windows: For sensor networks, each window's start and end (inclusive), verdict, bounds, W_r and reason.
        findings: For sensor networks, what seems wrong: kind, element, index, start, end, evidence and remedy.
        slopes: With covariates, [snapshots, covariates, channels]: the change for one unit of each; 0 if it is unused.
        points: The ``Prediction`` at the points, or on the raster's [rows, columns], in place of the nodes.
        coordinates: For sensor networks, by name: a dimension of the arrays, and its labels.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import numpy as np
        >>> ring = np.roll(np.eye(6), 1, axis=1)
        >>> found = gtl.Predictor.load().predict(ring + ring.T, [[20.0, np.nan, 22.0, 23.0, np.nan, 21.0]])
        >>> bool(found.low[0, 1] < 21 < found.high[0, 1])
        True
    """

    values: Float[np.ndarray, " snapshots *entries"]
    low: Float[np.ndarray, " snapshots *entries"]
    high: Float[np.ndarray, " snapshots *entries"]
    labels: Int[np.ndarray, " snapshots *nodes"] | None
    certificate: Certificate
    windows: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=WINDOW_COLUMNS))
    findings: pd.DataFrame = field(default_factory=lambda: findings_table([], pd.Index([]), pd.Index([])))
    slopes: np.ndarray | None = None
    points: "Prediction | None" = None
    coordinates: Coordinates = field(default_factory=dict, repr=False)
    _mesh: MeshEstimates | None = field(default=None, repr=False)

    def to_vtu(self, path: PathLike) -> list[Path]:
        """Write the estimates on the mesh that they were made on, for ParaView. Returns the files, all or none.

        A field p is written as ``p``, ``p_low`` and ``p_high``, and ``read`` is 1 at the nodes that were read. Several
        snapshots go to numbered files beside ``path``, with a .pvd of its name, which comes last.
        """
        if self._mesh is None:
            raise InputError("to_vtu needs a prediction for the nodes of a mesh file, or of a Graph.from_mesh")
        if Path(path).suffix.lower() not in (".vtu", ".pvd"):
            raise InputError(f"{path} must end in .vtu, by which ParaView knows it")
        return self._mesh.write(Path(path).with_suffix(".vtu"), *map(np.atleast_3d, (self.values, self.low, self.high)))

    def to_xarray(self) -> Any:
        """A Dataset of ``value``, ``low`` and ``high``, with the certificate as its attributes.

        It needs the extra ``xarray``. Times with a zone are given in UTC.
        """
        dimensions = dimensions_of(self)
        labels = {
            name: (dimension, (own.tz_convert(None) if getattr(own, "tz", None) else own).to_numpy())
            for name, (dimension, own) in self.coordinates.items()
            if dimension in dimensions
        }
        arrays = {"value": self.values, "low": self.low, "high": self.high}
        stated = {name: each for name, each in asdict(self.certificate).items() if each is not None}
        return xarray().Dataset({name: (dimensions, each) for name, each in arrays.items()}, labels, stated)


def dimensions_of(found: Prediction) -> list[str]:
    named = [*dict.fromkeys(dimension for dimension, _ in found.coordinates.values())][: found.values.ndim]
    return named or ["time", *(f"axis_{each}" for each in range(1, found.values.ndim))]
