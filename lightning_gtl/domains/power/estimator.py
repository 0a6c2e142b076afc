"""State estimation on a pandapower network with a trained student and decoder."""

import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Complex
from numpy.typing import ArrayLike

from lightning_gtl.certificate.findings import findings_table
from lightning_gtl.certificate.reasons import REASONS
from lightning_gtl.deploy.model_file import BUNDLED, Model, load_model
from lightning_gtl.deploy.settings import torch_defaults
from lightning_gtl.domains.power.domain import ConditionedGrid, GridDomain
from lightning_gtl.domains.power.element_names import element_names, repeated_names, with_names
from lightning_gtl.domains.power.flows import long_table
from lightning_gtl.domains.power.grid import QUANTITIES
from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.domains.power.reading_rows import mostly_rejected, rejected_table
from lightning_gtl.domains.power.readings import Options, Readings, read_readings
from lightning_gtl.domains.power.result import Result
from lightning_gtl.domains.power.serving.adaptation import adapted
from lightning_gtl.domains.power.serving.estimation import Estimation
from lightning_gtl.domains.power.serving.health import meter_table, remarks
from lightning_gtl.domains.power.serving.phases import phase_table, with_worst_phases
from lightning_gtl.domains.power.serving.site_file import load_site, save_site
from lightning_gtl.domains.power.serving.variants import Variants
from lightning_gtl.domains.power.serving.verdicts import verdicts
from lightning_gtl.domains.power.states import State, read_states
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.silence import FILTERS_LOCK
from lightning_gtl.tables.notes import Notes
from lightning_gtl.tables.times import Clock

if TYPE_CHECKING:
    from pandapower import pandapowerNet

Table: TypeAlias = pd.DataFrame | PathLike | Readings | None
_ELEMENTS, _MOST_NOTES = ("bus", "line", "trafo"), 10


def _require_conditioning(model: Model, what: str) -> None:
    if not isinstance(model.network.domain, ConditionedGrid):
        raise InputError(f"{what} needs an 'anchored' model with conditioning")


class Estimator:
    """A trained state estimator for distribution grids: one positive-sequence voltage a bus, and the worst phases.

    The first estimate on a machine compiles the solver, which takes about two minutes, and says so. The result is
    cached beside the package, where it is still read if that becomes read-only. A model without conditioning checks
    readings by their size only and takes no branch readings. Do not use its flows: an error of 1e-4 pu is megawatts on
    a short line.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import pandapower.networks
        >>> import pandas as pd
        >>> net = pandapower.networks.case33bw()
        >>> readings = pd.DataFrame({"bus": [0, 17, 32], "vm_pu": [1.0, 0.95, 0.953], "p_mw": [-2.3, 0.05, 0.04]})
        >>> gtl.Estimator.load().estimate(net, readings).certificate.verdict
        'certified'
    """

    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    @torch_defaults()
    def load(cls, path: PathLike | None = None) -> Self:
        """Open a model file, or the bundled model."""
        model = load_model(BUNDLED["estimator"] if path is None else path)
        if not isinstance(model.network.domain, GridDomain):
            raise InputError(f"the model in {path} was not trained on power grids: open it with Predictor.load")
        return cls(model)

    def prepare(self, grid: "pandapowerNet | PathLike", site: PathLike | None = None) -> "PreparedGrid":
        """Do all per-grid work for a pandapower network, which is left unchanged, or the path of a grid file.

        ``site`` is a file that ``PreparedGrid.save`` wrote for this grid.
        """
        with FILTERS_LOCK:
            net = read_network(grid, self.model.network.architecture.check_size)
        if site is not None:
            _require_conditioning(self.model, "a site")
        return PreparedGrid(Variants(self.model, net, None if site is None else load_site(site, net)))

    def estimate(self, grid: "pandapowerNet | PathLike", readings: Table = None, **options: Any) -> Result:
        """``prepare(grid).estimate(readings, **options)``."""
        return self.prepare(grid).estimate(readings, **options)


class PreparedGrid:
    """An estimator bound to one grid, as it was when prepared.

    A snapshot's voltages depend on its readings alone, unless a series shows that a seemingly flipped power is true.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import numpy as np
        >>> import pandapower.networks
        >>> prepared = gtl.Estimator.load().prepare(pandapower.networks.case33bw())
        >>> values = np.full((1, 33, 4), np.nan)
        >>> values[0, [0, 17], 0] = 1.0, 0.95
        >>> abs(prepared.solve(values))[0, [0, 17]].round(2).tolist()
        [1.0, 0.95]
    """

    def __init__(self, variants: Variants) -> None:
        self._variants, self.bound = variants, variants.stated

    def solve(self, values: ArrayLike) -> Complex[np.ndarray, "snapshots buses"]:
        """Complex voltages [snapshots, buses] in pu, equal to ``estimate``'s.

        It sets the same readings aside, but does not list them. Unlike ``estimate``, it cannot tell from a series that
        a small export which the net does not list is no flipped sign.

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
        return self._variants.voltages(values)

    def estimate(
        self, readings: Table = None, *, states: pd.DataFrame | PathLike | None = None, **options: Any
    ) -> Result:
        """Estimate every snapshot. docs/reference/grid-inputs.md lists the forms, units and signs.

        Args:
            readings: A DataFrame, or a CSV, TSV, xlsx or Parquet file. By default, the net's measurement table.
            states: Known settings, as a table or file with the columns time, element, index and value. The element is
                "trafo" or "trafo3w" (its tap_pos), "shunt" (its step), "switch" (closed) or "line" (in service). A row
                holds until the element's next.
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
        table, notes = self.read(readings, **options), Notes()
        found = Estimation(self._variants, table, self._states(states, table, options, notes))
        with FILTERS_LOCK:
            return self._result(found, table, notes)

    def _result(self, found: Estimation, table: Readings, notes: Notes) -> Result:
        net = self.bound.net
        certificate, windows = verdicts(found)
        doubts = [REASONS["signs_reversed"].words] if found.signs_reversed else mostly_rejected(table, found.reason)
        if not found.solved.all():
            doubts.append(
                f"no reading can be used at {listing(table.times[~found.solved], 3)}, where the result is NaN"
            )
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=3)
        findings = findings_table(found.findings, table.times, net.labels)
        phases, names = phase_table(found), self._names
        for remark in (*found.notes[:_MOST_NOTES], *remarks(found, findings, phases)):
            notes.say(remark)
        columns = {name: found.columns[name] | repeated_names(names, name, len(table.times)) for name in _ELEMENTS}
        return Result(
            **{name: long_table(table.times, name, net.labels[name], columns[name]) for name in _ELEMENTS},
            rejected=with_names(rejected_table(table, found.reason), names),
            certificate=with_worst_phases(certificate, found),
            notes=(*net.notes, *table.notes, *doubts, *notes.remarks),
            grid=net,
            windows=windows,
            findings=with_names(findings, names),
            meters=with_names(meter_table(found), names),
            phases=with_names(phases, names),
        )

    @cached_property
    def _names(self) -> dict[str, pd.Series]:
        return element_names(self.bound.net)

    def adapt(self, history: Table, *, states: pd.DataFrame | PathLike | None = None, **options: Any) -> "PreparedGrid":
        """This grid with each customer's prior learnt from past readings. It needs no truth, and leaves ``self`` as is.

        The arguments are ``estimate``'s. The history needs 32 snapshots, and may hold meters that are not read live,
        such as smart meters that give P alone. What an earlier history taught is replaced.

        The past's powers are drawn from their posterior, a model of 20 factors is fitted to the draws, and both steps
        are repeated six times (stochastic EM). Snapshots that do not fit the net are left out, and a long history is
        sampled: 3,000 snapshots, or fewer past 666 buses. The result replaces up to 95% of the network's prior, and
        less after a short history. If several slacks have moved together, they share one level, except in snapshots
        that show them apart. The screen, the findings and the calibration stay as they are.
        """
        model, net = self.bound.model, self.bound.net
        _require_conditioning(model, "adapting")
        table, plain = self.read(history, **options), Variants(model, net, None)
        parts = [*plain.parts(table, self._states(states, table, options, Notes()))]
        return PreparedGrid(Variants(model, net, adapted(parts, table)))

    def save(self, path: PathLike) -> None:
        """Write what ``adapt`` has learnt, for ``Estimator.prepare(grid, site=path)``."""
        if self._variants.site is None:
            raise InputError("this grid has learnt nothing to save: save the one that adapt(history) returns")
        save_site(path, self.bound.net, self._variants.site)

    def rank_meters(
        self, readings: Table = None, *, states: pd.DataFrame | PathLike | None = None, **options: Any
    ) -> pd.DataFrame:
        """Where one more meter of |V|, P and Q would help most, in the commonest state. Arguments as above.

        It averages over up to 24 snapshots, and takes about as long as estimating those.

        Returns:
            ``bus`` and ``error_cut_percent``, the expected cut in the voltages' RMSE, with the best bus first. Each row
            is for that one meter alone. Buses that are dead or always metered are left out.
        """
        _require_conditioning(self.bound.model, "ranking meters")
        table, buses = self.read(readings, **options), self.bound.net.buses
        parts = self._variants.parts(table, self._states(states, table, options, Notes()))
        usual = max(parts, key=lambda part: len(part.snapshots) * (part.bound is not None))
        if usual.bound is None or not len(usual.snapshots):
            raise InputError("meters cannot be ranked: the grid is dead in every snapshot")
        cut = 100 * usual.bound.error_cuts(table, usual.snapshots)
        free = (usual.bound.node >= 0) & np.isnan(table.values[:, : len(cut)]).all(axis=2).any(axis=0)
        with FILTERS_LOCK:
            ranking = pd.DataFrame({"bus": buses.labels, "error_cut_percent": cut})[free]
            ranking = with_names(ranking, self._names)
            return ranking.sort_values("error_cut_percent", ascending=False, kind="stable", ignore_index=True)

    def read(self, readings: Table, **options: Any) -> Readings:
        if isinstance(readings, Readings):
            return readings
        with FILTERS_LOCK:
            return read_readings(readings, self.bound.net, Options(**options))

    def _states(
        self, states: object, table: Readings, options: dict[str, Any], notes: Notes
    ) -> dict[State, np.ndarray]:
        if states is None:
            return {(): np.arange(len(table.times))}
        clock = Clock(options.get("day_first"), options.get("timezone"))
        with FILTERS_LOCK:
            return read_states(states, self.bound.net.source, table.times, clock, notes)
