"""An account of some windows: a net, and for each window one typical snapshot.

Averaging removes the meters' noise and leaves what lasts, at the cost of one solve a window.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lightning_gtl.domains.power.diagnosis.record import Record
from lightning_gtl.domains.power.solver.likelihood import Fit, fit
from lightning_gtl.domains.power.solver.system import LOAD_P, LOAD_Q, RATING, System

# The share of a window in which a meter must be read, and in which it must be set aside to be heard all the same.
_READ, _DISPUTED = 0.75, 0.25
# What averaging does not remove: of a voltmeter's standard deviation, and in pu; of a power, and of its swings.
_LASTING, _FINEST, _GAIN, _SWING = 0.4, 3e-4, 0.005, 0.03
# Of a current, when it stands for an active power.
_REACTIVE = 0.1


def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between voltages [..., nodes], as an RMS."""
    return np.sqrt(np.mean(np.abs(first - second) ** 2, axis=-1))


@dataclass(frozen=True)
class Account:
    """Arrays run over the windows, and are as ``fit`` takes them."""

    system: System
    values: np.ndarray
    weight: np.ndarray
    free: np.ndarray
    loose: np.ndarray
    usage: np.ndarray  # [nodes]: a factor on the loads' ratings

    def __len__(self) -> int:
        return len(self.values)

    def fit(self, in_full: bool = False) -> Fit:
        if (self.usage == 1).all():
            return fit(self.system, self.values, self.weight, self.free, self.loose, in_full)
        parts = []
        for window, usage in enumerate(self.usage):
            own, rating = self.only(slice(window, window + 1)), self.system.rating.copy()
            rating[:, [LOAD_P, LOAD_Q]] *= usage[:, None]
            rating[:, RATING] -= (1 - usage) * np.hypot(*self.system.rating[:, [LOAD_P, LOAD_Q]].T)
            system = self.system._replace(rating=rating)
            parts.append(fit(system, own.values, own.weight, own.free, own.loose, in_full))
        return Fit(*map(np.concatenate, zip(*parts, strict=True)))

    def only(self, windows: slice) -> Self:
        arrays = {name: getattr(self, name)[windows] for name in ("values", "weight", "free", "loose", "usage")}
        return replace(self, **arrays)

    def spliced(self, other: Self, windows: slice) -> Self:
        """With the ``other``'s arrays in these windows."""
        arrays = {name: getattr(self, name).copy() for name in ("values", "free", "loose", "usage")}
        for name, array in arrays.items():
            array[windows] = getattr(other, name)[windows]
        return replace(self, **arrays)


def _as_powers(record: Record, times: slice, meters: np.ndarray) -> np.ndarray:
    """The factors from currents to active powers, in the estimate's direction: a mean of currents would lose it."""
    system = record.rows.system
    terminal = record.row[meters] - len(system.order)
    u = record.voltage[times][:, system.terminal[terminal]]
    current = (u * system.terminal_admittance[terminal]).sum(-1)
    return (u[..., 0] * current.conj()).real / np.abs(current).clip(min=1e-30)


def typical(record: Record, windows: list[slice], usable: np.ndarray) -> tuple[Account, np.ndarray]:
    """Also, by window, whether it hears a meter that the estimate did not. ``usable`` spans these windows."""
    times, system = slice(windows[0].start, windows[-1].stop), record.rows.system
    starts, sizes = np.transpose([(each.start - times.start, each.stop - each.start) for each in windows])

    def sums(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts, dtype=float)

    lost, size = usable & (record.reason[times] > 0), sizes[:, None]
    disputed = (sums(lost) >= np.maximum(3, _DISPUTED * size)) & ~record.is_customers_power
    used = usable & (~lost | disputed.repeat(sizes, axis=0))
    values, fitted, kind = record.values[times].copy(), record.fitted[times].astype(float), record.kind.copy()
    current = record.on_branch & (kind == 0)
    noise = sums(np.where(used, record.std[times] ** 2 + (_REACTIVE * current * values) ** 2, 0))
    if current.any():
        factor, kind[current] = _as_powers(record, times, current), 2
        values[:, current] *= factor
        fitted[:, current] *= factor
        tapped = np.isin(record.row - len(system.order), system.trafo[record.freed[times].any(0), 2:])
        used &= ~(current & (tapped | np.isin(record.row, record.row[record.kind == 2])))
    count = sums(used).clip(min=1e-9)
    mean = sums(fitted) / size + sums(np.where(used, values - fitted, 0)) / count
    swing = sums(np.where(used, values - mean.repeat(sizes, axis=0), 0) ** 2) / count
    of_voltage = noise / count * (1 / count + _LASTING**2) + _FINEST**2
    # A phase's departure from the balanced voltage lasts.
    of_voltage += (kind == 0) * record.table.unbalance[record.place] ** 2
    of_power = noise / count + (_GAIN * mean) ** 2 + _SWING**2 * swing
    variance = np.where(kind < 2, of_voltage, of_power) + swing * (size - count) / size**2

    window, meter = np.nonzero(count >= _READ * size)
    cells, shape = (window, record.row[meter], kind[meter]), (len(windows), len(system.unit), 4)
    account = Account(
        system,
        np.full(shape, np.nan),
        np.zeros(shape),
        sums(record.freed[times]) > 0,
        np.zeros((len(windows), len(system.order))),
        np.ones((len(windows), len(system.order))),
    )
    account.values[cells], account.weight[cells] = mean[window, meter], 1 / variance[window, meter]
    return account, disputed.any(1)
