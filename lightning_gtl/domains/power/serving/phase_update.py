"""The Gaussian update of the phases' draws on one snapshot's readings."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from lightning_gtl.domains.power.sequences import TO_PHASES, TO_SEQUENCES, Sequences, phase_weights
from lightning_gtl.domains.power.serving.phase_draws import standard_draws
from lightning_gtl.domains.power.serving.phase_meters import MAGNITUDE, REACTIVE
from lightning_gtl.domains.power.unbalance import DRAWS

# The factors on the draws' spread that the readings may call for, and the log odds against each.
_WIDER = 1.3 ** np.arange(8)
_AGAINST_WIDER = 0.5 * np.arange(8)
# In standard deviations from what the other readings predict.
_WILD, _NEAR_WORST = 5.0, 0.8
# No meter is better than the update's linearisation: in pu, or as a share of the spread of what it reads.
_FINEST_VOLTAGE, _FINEST_SHARE = 2e-4, 0.01


class Meters:
    """Arrays run over the meters. The unknowns are the customers' powers, then the voltages of the ``zones``."""

    def __init__(self, table: pd.DataFrame, sequences: Sequences, nodes: np.ndarray, rng: np.random.Generator) -> None:
        self.point, self.node, self.kind = (table[name].to_numpy() for name in ("point", "node", "kind"))
        self.weights, self.nodes = phase_weights(table["phase"].to_numpy()), nodes
        self.is_voltmeter = self.point == self.node
        self.is_ammeter = (self.kind == MAGNITUDE) & ~self.is_voltmeter
        self.points = np.r_[self.point, self.node]  # a power needs the voltage too
        self.noise = standard_draws(rng, len(table))

        watched, first = np.unique(sequences.zone[self.node[self.is_voltmeter]], return_index=True)
        self.zones = self.node[self.is_voltmeter][first]  # a node of each that has a voltmeter
        self.zone_at = np.full(len(sequences.node), -1)  # by point
        self.zone_at[: len(sequences.zone)] = pd.Index(watched).get_indexer(sequences.zone)

        points, which = np.unique(self.point, return_inverse=True)
        by_sequence = sequences.sensitivity(points, nodes)[:, which] * (self.weights @ TO_PHASES).T[..., None]
        # [unknowns, phases, meters]
        self.by_current = np.einsum("smn,sp->npm", by_sequence, TO_SEQUENCES).astype(np.complex64)
        self.by_source = (self.zone_at[self.point] == np.arange(len(watched))[:, None, None]) * self.weights.T

    def watched(self, read: np.ndarray) -> np.ndarray:
        """By zone: whether one of the meters that are ``read`` is a voltmeter in it."""
        return np.isin(np.arange(len(self.zones)), self.zone_at[self.point[read]])


def _real(values: np.ndarray) -> np.ndarray:
    """From complex [phases, unknowns, ...] to [unknowns, 6, ...]."""
    return np.concatenate([values.real, values.imag]).swapaxes(0, 1)


class PhaseUpdate:
    """Gauss-Newton steps that all use the first one's gain.

    The draws' covariance is taken within each customer and through the common factors, so that it has no chance
    correlations. If the readings are too far from the draws, those are widened, and what is still far is left out.
    """

    def __init__(
        self,
        meters: Meters,
        balanced: np.ndarray,
        value: np.ndarray,
        std: np.ndarray,
        unknowns: np.ndarray,
        loadings: np.ndarray,
        factors: np.ndarray,
    ) -> None:
        """A meter with a ``std`` but no ``value`` holds its quantity at the ``balanced`` one."""
        self._meters, self._balanced, self._value, self._std = meters, balanced, value, std
        self._unknowns, self._loadings, self._factors = unknowns, loadings, factors
        self._used = ~np.isnan(std)
        self.evidence = 0.0  # the log likelihood of the readings, up to a constant
        self._gram = self._cross = np.zeros((0, 0))
        self._pull: np.ndarray | None = None

    @property
    def by_phase(self) -> np.ndarray:
        """Which meters' readings of single phases are used."""
        return self._used & ~np.isnan(self._value)

    def step(self, at_points: np.ndarray) -> np.ndarray:
        """The next unknowns, from what the last ones give at ``Meters.points``."""
        if not self._used.any():
            return self._unknowns
        own, voltage = np.einsum("mp,pcmk->cmk", self._meters.weights, at_points.reshape(3, 2, -1, DRAWS))
        if self._pull is None:
            residual = self._first(own, voltage)
        else:
            residual = self._residual(own, voltage) + self._gram @ self._pull
        self._pull = self._inverse @ np.nan_to_num(residual)
        moved = (self._cross @ self._pull.astype(np.float32)).reshape(-1, 6, DRAWS).swapaxes(0, 1)
        found = self._unknowns.copy()
        found.real += moved[:3]
        found.imag += moved[3:]
        return found

    def _first(self, own: np.ndarray, voltage: np.ndarray) -> np.ndarray:
        """Set the gain, and return the residuals."""
        meters, balanced = self._meters, self._balanced
        # Each meter reads along one axis of the complex plane. That of a current has no sign.
        self._axis = np.exp(1j * np.angle(balanced[meters.node])) * np.where(meters.kind == REACTIVE, -1j, 1)
        self._axis[meters.is_ammeter] = np.exp(0.5j * np.angle(np.mean(own[meters.is_ammeter] ** 2, axis=1)))
        self._linearise()
        finest = np.where(meters.is_voltmeter, _FINEST_VOLTAGE, _FINEST_SHARE * np.sqrt(self._gram.diagonal()))
        self._std = np.maximum(self._std, finest + 1e-12)
        along = (own * self._axis.conj()[:, None]).real
        self._sign = np.ones(own.shape)
        if (meters.is_ammeter & self.by_phase).any():
            self._sign[meters.is_ammeter] = self._directions(along, self._residual(own, voltage))[meters.is_ammeter]
        residual = self._residual(own, voltage)
        # Draws that take a current either way are no reason to widen.
        usual = np.sign(self._sign.mean(axis=1) + 1e-9)[:, None] == self._sign
        wider = self._screen(((residual + along) * usual).sum(axis=1) / usual.sum(axis=1) - along.mean(axis=1))
        if wider > 1:
            mean = self._unknowns.mean(axis=2, keepdims=True)
            self._unknowns = mean + np.float32(wider) * (self._unknowns - mean)
            self._gram, self._cross = wider**2 * self._gram, np.float32(wider**2) * self._cross
            residual -= (wider - 1) * (along - along.mean(axis=1, keepdims=True))
        self._inverse = self._inverted(self._used)
        return residual

    def _linearise(self) -> None:
        """The covariances of the unknowns with the readings, and of those with each other."""
        meters, axis, customers = self._meters, self._axis.astype(np.complex64), len(self._meters.nodes)
        # The current is conj(power / voltage).
        by_power = meters.by_current * (1 / self._balanced[meters.nodes, None, None].conj()).astype(np.complex64)
        slopes = np.concatenate([by_power * axis.conj(), (meters.by_source * axis.conj()).conj()], dtype=np.complex64)
        slopes = np.concatenate([slopes.real, slopes.imag], axis=1)
        scatter, loadings = _real(self._unknowns - self._unknowns.mean(axis=2, keepdims=True)), _real(self._loadings)
        scatter[:customers] -= loadings @ self._factors
        cross = (scatter @ scatter.swapaxes(1, 2) / DRAWS) @ slopes
        loadings = loadings.reshape(6 * customers, -1)
        slopes, cross = slopes.reshape(-1, len(axis)), cross.reshape(-1, len(axis))
        cross[: len(loadings)] += loadings @ (loadings.T @ slopes[: len(loadings)])
        self._gram, self._cross = (slopes.T @ cross).astype(float), cross

    def _residual(self, own: np.ndarray, voltage: np.ndarray) -> np.ndarray:
        """[meters, draws]: how far each draw must move along the axis to give its perturbed reading."""
        meters, axis = self._meters, self._axis.conj()[:, None]
        noise, turned = self._std[:, None] * meters.noise, own * axis
        value, power = self._value[:, None] + noise, voltage * own.conj()
        by_size = self._sign * np.sqrt((value**2 - turned.imag**2).clip(min=0)) - turned.real
        by_power = value - np.where((meters.kind == REACTIVE)[:, None], power.imag, power.real)
        by_power /= np.abs(self._balanced[meters.node, None])
        held = (self._balanced[meters.point, None] * axis).real + noise - turned.real
        return np.where(np.isnan(value), held, np.where((meters.kind == MAGNITUDE)[:, None], by_size, by_power))

    def _inverted(self, used: np.ndarray) -> np.ndarray:
        """Of the readings' covariance, with zeros for those that are not ``used``."""
        inverse, cells, scale = np.zeros(self._gram.shape), np.ix_(used, used), np.outer(*[self._std[used]] * 2)
        inverse[cells] = np.linalg.inv(self._gram[cells] / scale + np.eye(len(scale))) / scale
        return inverse

    def _directions(self, along: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """Each draw's sign for the currents that are read, with the odds that the other meters give."""
        others = self._used & ~(self._meters.is_ammeter & self.by_phase)
        expected = along + self._gram @ (self._inverted(others) @ np.nan_to_num(residual))
        mean, std = expected.mean(axis=1, keepdims=True), expected.std(axis=1, keepdims=True) + 1e-12
        against = expit(-2 * mean * np.nan_to_num(self._value[:, None]) / std**2)
        return np.where((expected - mean) / std > ndtri(against), 1, -1)

    def _screen(self, innovation: np.ndarray) -> float:
        """Leave out the wild readings, and return the likeliest factor on the draws' spread."""
        every = self._std[self._used]
        while self.by_phase.any():
            used, std = np.flatnonzero(self._used), self._std[self._used]
            strength, basis = np.linalg.eigh(self._gram[np.ix_(used, used)] / np.outer(std, std))
            variances, turned = 1 + _WIDER[:, None] ** 2 * strength.clip(min=0), innovation[used] / std @ basis
            odds = -(np.log(variances) + turned**2 / variances).sum(axis=1) / 2 - _AGAINST_WIDER
            best = odds.argmax()
            surprise = np.abs(basis @ (turned / variances[best])) / np.sqrt(basis**2 @ (1 / variances[best]))
            if surprise.max() <= _WILD:
                self.evidence = odds[best] - np.log(every).sum() - _WILD**2 / 2 * (len(every) - len(used))
                return float(_WIDER[best])
            self._used[used[surprise >= max(_WILD, _NEAR_WORST * surprise.max())]] = False
        return 1.0
