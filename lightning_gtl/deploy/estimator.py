"""State estimation on a pandapower network with a trained student and decoder."""

import warnings
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Complex
from numpy.typing import ArrayLike

from lightning_gtl.deploy.bound_model import BoundModel
from lightning_gtl.deploy.model_file import BUNDLED, Model, load_model
from lightning_gtl.deploy.result import Result
from lightning_gtl.deploy.snapshots import Solution
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.files import PathLike
from lightning_gtl.power.domain import GridDomain
from lightning_gtl.power.flows import long_table
from lightning_gtl.power.grid import QUANTITIES
from lightning_gtl.power.pandapower_net import read_network
from lightning_gtl.power.readings import Options, Readings, read_readings

if TYPE_CHECKING:
    from pandapower import pandapowerNet

Table: TypeAlias = pd.DataFrame | PathLike | Readings | None


class Estimator:
    """A deployed model. It holds no teacher.

    Example:
        >>> result = Estimator.load().estimate(pandapower.networks.case33bw(), "readings.csv")
        >>> result.bus, result.certificate.verdict
    """

    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    def load(cls, path: PathLike | None = None) -> Self:
        """Open a model file, or the bundled model."""
        model = load_model(BUNDLED if path is None else path)
        if not isinstance(model.network.domain, GridDomain):
            raise InputError(f"the model in {path} was not trained on power grids")
        return cls(model)

    def prepare(self, grid: "pandapowerNet | PathLike") -> "PreparedGrid":
        """Do all per-grid work for a pandapower network, which is left unchanged, or the path of a grid file."""
        return PreparedGrid(BoundModel(self.model, read_network(grid, self.model.network.architecture.check_size)))

    def estimate(self, grid: "pandapowerNet | PathLike", readings: Table = None, **options: Any) -> Result:
        """``prepare(grid).estimate(readings, **options)``."""
        return self.prepare(grid).estimate(readings, **options)


class PreparedGrid:
    """An estimator bound to one grid, as it was when prepared. A snapshot's voltages depend on its readings alone."""

    def __init__(self, bound: BoundModel) -> None:
        self.bound = bound

    def solve(self, values: ArrayLike) -> Complex[np.ndarray, "snapshots buses"]:
        """Complex voltages [snapshots, buses] in pu, equal to ``estimate``'s.

        Args:
            values: [snapshots, buses in ``net.bus`` order, (vm_pu, va_degree, p_mw, q_mvar)], NaN where unread.
        """
        expected, buses = "values must be numbers of shape [snapshots, {} buses, 4 quantities]", len(self.bound.node)
        try:
            if isinstance(values, np.ma.MaskedArray):
                values = np.ma.filled(values.astype(float), np.nan)
            values = np.require(values, float, ["C", "W", "E"])
        except (TypeError, ValueError) as error:
            raise InputError(f"{expected.format(buses)}: {error}") from error
        if values.shape[1:] != (buses, len(QUANTITIES)):
            raise InputError(f"{expected.format(buses)}, not {values.shape}")
        return self.bound.voltages(values)

    def estimate(self, readings: Table = None, **options: Any) -> Result:
        """Estimate every snapshot. docs/inputs.md lists the forms, units and signs.

        Args:
            readings: A DataFrame, or a CSV, TSV, xlsx or Parquet file. By default, the net's measurement table.
            **options: For what a file leaves open.

                - mapping: A table or file that gives each meter's bus, quantity and unit.
                - columns: What columns are, as in ``{"meter": "MPRN", "Import [kWh]": "Verbrauch"}``.
                - good_quality: The quality flags that mean good.
                - generation_positive: Whether P and Q at buses are positive when fed in.
                - day_first: Whether 01/02/2025 is in February.
                - timezone: Of times without an offset, such as "Europe/Berlin".
                - decimal: "." or ",".
                - interval_minutes: Over which energies were counted.
        """
        net, table = self.bound.net, self.read(readings, **options)
        run = self.bound.run(table)
        certificate, solution = run.certificate, run.solution
        reversed_signs = certificate.code == "signs_reversed"
        doubts = [certificate.reason] if reversed_signs else run.rows.mostly_rejected(table, solution.reason)
        if not run.solved.all():
            doubts.append(f"no reading can be used at {listing(table.times[~run.solved], 3)}, where the result is NaN")
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=2)
        voltage = solution.voltage * net.grid.idle_voltage
        return Result(
            bus=long_table(table.times, "bus", net.buses.labels, self._bus_columns(solution, voltage)),
            line=net.line.table(table.times, voltage),
            trafo=net.trafo.table(table.times, voltage),
            rejected=run.rows.rejected(table, solution.reason),
            certificate=certificate,
            notes=(*net.notes, *table.notes, *doubts),
            grid=net,
        )

    def rank_meters(self, readings: Table = None, **options: Any) -> pd.DataFrame:
        """Where one more meter of |V|, P and Q would help most. The arguments are ``estimate``'s.

        Returns:
            ``bus`` and ``error_cut_percent``, the expected cut in the voltages' RMSE, with the best bus first. Each row
            is for that one meter alone. Buses that are dead or always metered are left out.
        """
        if not self.bound.conditioned:
            raise InputError("ranking meters needs an 'anchored' model with conditioning")
        table, buses = self.read(readings, **options), self.bound.net.buses
        cut = 100 * self.bound.error_cuts(table)
        free = (buses.node >= 0) & np.isnan(table.values[:, : len(cut)]).all(axis=2).any(axis=0)
        ranking = pd.DataFrame({"bus": buses.labels, "error_cut_percent": cut})[free]
        return ranking.sort_values("error_cut_percent", ascending=False, kind="stable", ignore_index=True)

    def read(self, readings: Table, **options: Any) -> Readings:
        if isinstance(readings, Readings):
            return readings
        return read_readings(readings, self.bound.net, Options(**options))

    def _bus_columns(self, solution: Solution, voltage: np.ndarray) -> dict[str, np.ndarray]:
        bound, grid, calibration = self.bound, self.bound.net.grid, self.bound.model.calibration
        phasor = solution.voltage[:, bound.node] * bound.idle_voltage
        # Rounding must not show as power at a bus with nothing connected.
        power = bound.net.buses.at_buses(
            grid.power(voltage) * (grid.slack | (grid.rating > 0) | (not bound.conditioned))
        )
        scale = np.nan if calibration is None else calibration.interval_scale[0]
        magnitude, margin = np.abs(phasor), scale * solution.std[:, bound.node, 0] * np.abs(bound.idle_voltage)
        columns = {"vm_pu": magnitude, "va_degree": np.angle(phasor, deg=True)}
        columns |= {"vm_low_pu": magnitude - margin, "vm_high_pu": magnitude + margin}
        return columns | {"p_mw": power.real + 0.0, "q_mvar": np.where(np.isnan(power), np.nan, power.imag + 0.0)}
