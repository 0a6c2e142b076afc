"""State estimation on a pandapower network with a trained student and decoder."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.verdict import Certificate, judge
from lightning_gtl.deploy.engines import ConditionedEngine, DirectEngine, Solution
from lightning_gtl.deploy.model_file import BUNDLED, load_model
from lightning_gtl.deploy.result import Result
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.files import PathLike
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.power.conditioning import DEFAULT_STD
from lightning_gtl.power.flows import long_table
from lightning_gtl.power.grid import DOMAIN, QUANTITIES
from lightning_gtl.power.metering import Metering
from lightning_gtl.power.pandapower_net import PandapowerGrid, read_network
from lightning_gtl.power.placement import meter_gains
from lightning_gtl.power.readings import Options, Readings, read_readings

# Nodes times snapshots solved at once: few enough to stay in the cache.
_CHUNK = 2**12
# Snapshots looked at to rank meters and to check signs.
_SAMPLED = 24
_REVERSED = (
    "the readings fit the grid better with their signs reversed: P and Q are load-positive, "
    "or with generation_positive (--generation-positive) the opposite"
)


class Estimator:
    """A deployed model. It holds no teacher.

    Example:
        >>> result = Estimator.load().estimate(pandapower.networks.case33bw(), "readings.csv")
        >>> result.bus, result.certificate.verdict
    """

    def __init__(self, network: DualPathNetwork, calibration: Calibration | None) -> None:
        self._network, self._calibration = network, calibration

    @classmethod
    def load(cls, path: PathLike | None = None) -> Self:
        """Open a model file, or the bundled model."""
        network, calibration = load_model(BUNDLED if path is None else path)
        if network.channels.domain != DOMAIN:
            raise InputError(f"the model in {path} was not trained on power grids")
        return cls(network, calibration)

    def prepare(self, grid: Any) -> "PreparedGrid":
        """Do all per-grid work for a pandapower network, which is left unchanged, or the path of a grid file."""
        model = read_network(grid, self._network.architecture.check_size)
        return PreparedGrid(self._network, self._calibration, model)

    def estimate(self, grid: Any, readings: Any = None, **options: Any) -> Result:
        """``prepare(grid).estimate(readings, **options)``."""
        return self.prepare(grid).estimate(readings, **options)


class PreparedGrid:
    """An estimator bound to one grid, as it was when prepared. A snapshot's voltages depend on its readings alone."""

    def __init__(self, network: DualPathNetwork, calibration: Calibration | None, model: PandapowerGrid) -> None:
        self._calibration, self._model, self._conditioned = calibration, model, network.readout is not None
        self._engine = (ConditionedEngine if self._conditioned else DirectEngine)(network, model.grid.structure())
        self._buses_only = Metering(model, np.zeros((0, 3), dtype=int))
        # Fused buses report one voltage.
        self._reported = model.buses.fused
        self._idle = np.where(self._reported >= 0, model.grid.idle_voltage[self._reported], np.nan)

    def solve(self, values: Any) -> np.ndarray:
        """Complex voltages [snapshots, buses] in pu, equal to ``estimate``'s.

        Args:
            values: [snapshots, buses in ``net.bus`` order, (vm_pu, va_degree, p_mw, q_mvar)], NaN where unread.
        """
        expected = "values must be numbers of shape [snapshots, {} buses, 4 quantities]"
        try:
            if isinstance(values, np.ma.MaskedArray):
                values = np.ma.filled(values.astype(float), np.nan)
            values = np.require(values, float, ["C", "W", "E"])
        except (TypeError, ValueError) as error:
            raise InputError(f"{expected.format(len(self._idle))}: {error}") from error
        if values.shape[1:] != (len(self._idle), len(QUANTITIES)):
            raise InputError(f"{expected.format(len(self._idle))}, not {values.shape}")
        voltage, metering = np.empty(values.shape[:2], dtype=complex), self._buses_only
        for chunk in self._chunks(len(values)):
            solution = self._engine.solve(metering.system, metering.signal(values[chunk]), DEFAULT_STD, spread=False)
            np.multiply(solution.voltage.take(self._reported, axis=1), self._idle, out=voltage[chunk])
        return voltage

    def estimate(self, readings: Any = None, **options: Any) -> Result:
        """Estimate every snapshot. docs/inputs.md lists the forms, units and signs.

        Args:
            readings: A DataFrame, or a CSV, TSV, xlsx or Parquet file. By default, the net's measurement table.
            **options: For what a file leaves open.

                - mapping: A table or file that gives each meter's bus, quantity and unit.
                - generation_positive: Whether P and Q at buses are positive when fed in.
                - day_first: Whether 01/02/2025 is in February.
                - timezone: Of times without an offset, such as "Europe/Berlin".
                - decimal: "." or ",".
                - interval_minutes: Over which energies were counted.
        """
        model, table = self._model, self._read(readings, **options)
        metering = self._metering(table)
        solution = self._solve(table, metering)
        rejected, solved = metering.rejected(table, solution.reason), ~np.isnan(solution.voltage[:, 0])
        if not solved.any():
            reasons = (
                "; ".join(rejected["reason"].unique()[:3])
                or "every value is missing, or is a power at a bus with nothing connected"
            )
            raise InputError(f"no reading can be used: {reasons}")

        certificate, notes = self._certificate(table, metering, solution), [*model.notes, *table.notes]
        doubts = [_REVERSED] if certificate.reason == _REVERSED else metering.mostly_rejected(table, solution.reason)
        if not solved.all():
            doubts.append(f"no reading can be used at {listing(table.times[~solved], 3)}, where the result is NaN")
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=2)
        voltage = solution.voltage * model.grid.idle_voltage
        return Result(
            bus=long_table(table.times, "bus", model.buses.labels, self._bus_columns(solution, voltage)),
            line=model.line.table(table.times, voltage),
            trafo=model.trafo.table(table.times, voltage),
            rejected=rejected,
            certificate=certificate,
            notes=(*notes, *doubts),
            _network=model,
        )

    def rank_meters(self, readings: Any = None, **options: Any) -> pd.DataFrame:
        """Where one more meter of |V|, P and Q would help most. The arguments are ``estimate``'s.

        Returns:
            ``bus`` and ``error_cut_percent``, the expected cut in the voltages' RMSE, with the best bus first. Each row
            is for that one meter alone. Buses that are dead or always metered are left out.
        """
        engine, buses = self._engine, self._model.buses
        if not isinstance(engine, ConditionedEngine):
            raise InputError("ranking meters needs an 'anchored' model with conditioning")
        table = self._read(readings, **options)
        metering = self._metering(table)
        values, std = self._sample(table, metering)
        weight, _, start, _, prior, _, _ = engine.prior(metering.system, values, std)
        live = buses.node[buses.node >= 0]
        gains = [
            meter_gains(metering.system, *each, engine.accuracy, live)
            for each in zip(prior, values, weight, start, strict=True)
        ]
        gain, total = (np.sum(each, axis=0) for each in zip(*gains, strict=True))
        cut = 100 * (1 - np.sqrt(1 - np.clip(gain[buses.node] / total, 0, 1)))
        free = (buses.node >= 0) & np.isnan(table.values[:, : len(cut)]).all(axis=2).any(axis=0)
        ranking = pd.DataFrame({"bus": buses.labels, "error_cut_percent": cut})[free]
        return ranking.sort_values("error_cut_percent", ascending=False, kind="stable", ignore_index=True)

    def _read(self, readings: Any, **options: Any) -> Readings:
        return readings if isinstance(readings, Readings) else read_readings(readings, self._model, Options(**options))

    def _metering(self, table: Readings) -> Metering:
        terminals = table.places.terminals
        return Metering(self._model, terminals, self._conditioned) if len(terminals) else self._buses_only

    def _chunks(self, snapshots: int) -> list[slice]:
        size = max(1, _CHUNK // len(self._idle))
        return [slice(start, start + size) for start in range(0, snapshots, size)]

    @staticmethod
    def _rows(table: Readings, metering: Metering, times: Any) -> tuple[np.ndarray, np.ndarray]:
        return metering.signal(table.values[times]), DEFAULT_STD if table.std is None else metering.accuracy(
            table.std[times]
        )

    def _solve(self, table: Readings, metering: Metering) -> Solution:
        count, whole = len(table.times), None
        with tqdm(total=count, desc="Estimating", unit="snapshot", delay=1, mininterval=0.5) as bar:
            for chunk in self._chunks(count):
                part = self._engine.solve(metering.system, *self._rows(table, metering, chunk), spread=True)
                whole = whole or [np.empty((count, *each.shape[1:]), each.dtype) for each in part]
                for target, each in zip(whole, part, strict=True):
                    target[chunk] = each
                bar.update(len(part.voltage))
        return Solution(*whole or ())

    def _certificate(self, table: Readings, metering: Metering, solution: Solution) -> Certificate:
        solved = ~np.isnan(solution.voltage[:, 0])
        latents, variance, misfit = (each[solved] for each in self._signals(solution))
        certificate = judge(self._calibration, latents, variance, misfit, float(np.nanmax(np.abs(self._idle))))
        if dead := metering.live_but_dead(table):
            reason = f"{listing(dead, 3)} is dead in the net, but its readings are not: check the switch states"
        # On a grid with much generation, reversed signs can pass for a sunny day. A few snapshots cannot tell,
        # unless plain loads feed in.
        elif (
            (certificate.verdict != "undecided" or table.loads_feed_in)
            and isinstance(self._engine, ConditionedEngine)
            and self._engine.signs_seem_reversed(metering.system, *self._sample(table, metering))
        ):
            reason = _REVERSED
        else:
            return certificate
        return replace(certificate, verdict="refused", reason=reason, bound_pu=None)

    def _sample(self, table: Readings, metering: Metering) -> tuple[np.ndarray, np.ndarray]:
        return self._rows(table, metering, np.unique(np.linspace(0, len(table.times) - 1, _SAMPLED).astype(int)))

    def _signals(self, solution: Solution) -> tuple[torch.Tensor, ...]:
        """By snapshot: the latent, the mean predicted variance over the live buses, and the misfit."""
        variance = np.ones(len(solution.std))
        if self._conditioned:
            share = np.bincount(self._reported[self._reported >= 0], minlength=solution.std.shape[1])
            variance = np.einsum("snc,snc,n->s", solution.std, solution.std, share / share.sum())
        return tuple(map(torch.from_numpy, (solution.latent, variance, solution.misfit)))

    def _bus_columns(self, solution: Solution, voltage: np.ndarray) -> dict[str, np.ndarray]:
        grid = self._model.grid
        phasor = solution.voltage[:, self._reported] * self._idle
        # Rounding must not show as power at a bus with nothing connected.
        power = self._model.buses.at_buses(
            grid.power(voltage) * (grid.slack | (grid.rating > 0) | (not self._conditioned))
        )
        scale = np.nan if self._calibration is None else self._calibration.interval_scale[0]
        magnitude, margin = np.abs(phasor), scale * solution.std[:, self._reported, 0] * np.abs(self._idle)
        columns = {"vm_pu": magnitude, "va_degree": np.angle(phasor, deg=True)}
        columns |= {"vm_low_pu": magnitude - margin, "vm_high_pu": magnitude + margin}
        return columns | {"p_mw": power.real + 0.0, "q_mvar": np.where(np.isnan(power), np.nan, power.imag + 0.0)}
