"""A model bound to one grid: what it makes of a table of readings, and its verdict on that."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from tqdm.auto import tqdm

from lightning_gtl.certificate.verdict import Certificate, judge
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.deploy.snapshots import ByNetwork, ByTwin, Solution
from lightning_gtl.errors import InputError, listing
from lightning_gtl.power.domain import ConditionedGrid
from lightning_gtl.power.pandapower_net import PandapowerGrid
from lightning_gtl.power.placement import meter_gains
from lightning_gtl.power.reading_rows import ReadingRows
from lightning_gtl.power.readings import Readings
from lightning_gtl.power.solver.gross_errors import DEFAULT_STD, weigh
from lightning_gtl.power.solver.passes import screen

# Nodes times snapshots solved at once: few enough to stay in the cache.
_CHUNK = 2**12
# Snapshots looked at to rank meters and to check signs.
_SAMPLED = 24
_CLEARLY_WORSE, _GOOD_FIT = 1.3, 0.8
_REVERSED = (
    "the readings fit the grid better with their signs reversed: P and Q are load-positive, "
    "or with generation_positive (--generation-positive) the opposite"
)


@dataclass
class Run:
    rows: ReadingRows
    solution: Solution
    solved: np.ndarray  # by snapshot: whether any reading could be used
    signals: tuple[torch.Tensor, ...]  # by solved snapshot: the latent, the mean predicted variance, and the misfit
    certificate: Certificate


class BoundModel:
    def __init__(self, model: Model, net: PandapowerGrid) -> None:
        domain = model.network.domain
        self.model, self.net, self.conditioned = model, net, isinstance(domain, ConditionedGrid)
        self.solver = (ByTwin if self.conditioned and domain.built_in else ByNetwork)(
            model.network, net.grid.structure()
        )
        self._buses_only = ReadingRows(net, np.zeros((0, 3), dtype=int))
        # By bus. Fused buses report one voltage.
        self.node = net.buses.fused
        self.idle_voltage = np.where(self.node >= 0, net.grid.idle_voltage[self.node], np.nan)

    def voltages(self, values: np.ndarray) -> np.ndarray:
        """Complex [snapshots, buses] in pu, for readings at buses alone."""
        voltage, rows = np.empty(values.shape[:2], dtype=complex), self._buses_only
        for chunk in self._chunks(len(values)):
            solution, _ = self.solver.solve(rows.system, rows.signal(values[chunk]), DEFAULT_STD, False)
            np.multiply(solution.voltage.take(self.node, axis=1), self.idle_voltage, out=voltage[chunk])
        return voltage

    def run(self, table: Readings) -> Run:
        count, rows, whole = len(table.times), self._rows(table), None
        with tqdm(total=count, desc="Estimating", unit="snapshot", delay=1, mininterval=0.5) as bar:
            for chunk in self._chunks(count):
                part, _ = self.solver.solve(rows.system, *rows.of(table, chunk), True)
                whole = whole or [np.empty((count, *each.shape[1:]), each.dtype) for each in part]
                for target, each in zip(whole, part, strict=True):
                    target[chunk] = each
                bar.update(len(part.voltage))
        solution = Solution(*whole or ())
        solved, variance = ~np.isnan(solution.voltage[:, 0]), np.ones(count)
        if not solved.any():
            reasons = "; ".join(rows.rejected(table, solution.reason)["reason"].unique()[:3])
            nothing = "every value is missing, or is a power at a bus with nothing connected"
            raise InputError(f"no reading can be used: {reasons or nothing}")
        if self.conditioned:
            share = np.bincount(self.node[self.node >= 0], minlength=solution.std.shape[1])
            variance = np.einsum("snc,snc,n->s", solution.std, solution.std, share / share.sum())
        signals = tuple(torch.from_numpy(each[solved]) for each in (solution.latent, variance, solution.misfit))
        return Run(rows, solution, solved, signals, self._certificate(table, rows, *signals))

    def error_cuts(self, table: Readings) -> np.ndarray:
        """By bus: the share of the voltages' RMSE that one more meter there is expected to remove."""
        rows, node = self._rows(table), self.net.buses.node
        values, std = self._sample(table, rows)
        _, (prior, weight, start) = self.solver.solve(rows.system, values, std, False)
        gains = [
            meter_gains(rows.system, *each, self.solver.accuracy, node[node >= 0])
            for each in zip(prior, values, weight, start, strict=True)
        ]
        gain, total = (np.sum(each, axis=0) for each in zip(*gains, strict=True))
        return 1 - np.sqrt(1 - np.clip(gain[node] / total, 0, 1))

    def _rows(self, table: Readings) -> ReadingRows:
        terminals = table.places.terminals
        return ReadingRows(self.net, terminals, self.conditioned) if len(terminals) else self._buses_only

    def _chunks(self, snapshots: int) -> list[slice]:
        size = max(1, _CHUNK // len(self.node))
        return [slice(start, start + size) for start in range(0, snapshots, size)]

    def _sample(self, table: Readings, rows: ReadingRows) -> tuple[np.ndarray, np.ndarray]:
        return rows.of(table, np.unique(np.linspace(0, len(table.times) - 1, _SAMPLED).astype(int)))

    def _certificate(
        self, table: Readings, rows: ReadingRows, latents: torch.Tensor, variance: torch.Tensor, misfit: torch.Tensor
    ) -> Certificate:
        (network, calibration), unit = self.model, float(np.nanmax(np.abs(self.idle_voltage)))
        certificate = judge(calibration, latents, variance, misfit, network.domain, unit)
        # On a grid with much generation, reversed signs can pass for a sunny day. A few snapshots cannot tell,
        # unless plain loads feed in.
        can_tell = self.conditioned and (certificate.verdict != "undecided" or table.loads_feed_in)
        if dead := rows.live_but_dead(table):
            code = "dead_element_is_live"
            reason = f"{listing(dead, 3)} is dead in the net, but its readings are not: check the switch states"
        elif can_tell and self._signs_seem_reversed(table, rows):
            code, reason = "signs_reversed", _REVERSED
        else:
            return certificate
        return replace(certificate, verdict="refused", code=code, reason=reason, bound_pu=None)

    def _signs_seem_reversed(self, table: Readings, rows: ReadingRows) -> bool:
        """Whether the readings would fit clearly better with every P and Q negated."""
        values, std = self._sample(table, rows)
        given, negated = (
            screen(rows.system, each, *weigh(rows.system, each, std, self.solver.accuracy))[-1].mean()
            for each in (values, values * [1, 1, -1, -1])
        )
        return bool(given > max(_CLEARLY_WORSE * negated, _GOOD_FIT))
