"""Draws of each customer's power on each phase, about one snapshot's balanced estimate."""

import numpy as np
from scipy.special import ndtri

from lightning_gtl.domains.power.solver.system import COVARIANCE, LOADINGS, SLACK_MEAN
from lightning_gtl.domains.power.unbalance import DRAWS, USUAL_LEVEL, Customers

# Of a load's logarithm: its scatter has a long upper tail.
_SKEW = 0.4
# On the prior's scatter: one phase's power varies more than a customer's whole.
_WIDER = 1.25
# Among houses of which nothing is known: the same, and the scatter of Q over the mean P.
_AMONG_HOUSES, _TANGENT_STD = 1.1, 0.2
# Of a house's power, about its share at the stated moment.
_ABOUT_STATED = 0.6
# Ratings alone may not tell loads from generators. This draws both levels towards the usual one.
_RIDGE = 0.02


def standard_draws(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Normal, [*shape, DRAWS], with a mean of exactly 0 and a variance of exactly 1."""
    return _standardised(rng.standard_normal((*shape, DRAWS)))


def _standardised(draws: np.ndarray) -> np.ndarray:
    return ((draws - draws.mean(-1, keepdims=True)) / draws.std(-1, keepdims=True)).astype(np.float32)


class PowerDraws:
    """The same random numbers serve every snapshot. Arrays by node run over ``customers.nodes``."""

    def __init__(self, customers: Customers, factors: int, rng: np.random.Generator) -> None:
        self.customers = customers
        size = np.abs(customers.rating)
        self._share = size**2 / (customers.sums @ size**2)[customers.at]  # of its node's variance
        self._direction = customers.rating / size
        self._own = _standardised(np.exp(_SKEW * standard_draws(rng, len(size))))
        self._reactive, self._noise = standard_draws(rng, len(size)), standard_draws(rng, 2, len(size))
        self.factors = standard_draws(rng, factors)
        of_mean = np.exp(_AMONG_HOUSES * ndtri((np.arange(DRAWS) + 0.5) / DRAWS))
        self._any_house = rng.permuted(np.tile(of_mean / of_mean.mean() - 1, (len(size), 1)), axis=1)
        kinds = np.c_[~customers.feeds, customers.feeds]
        self._ratings = customers.sums @ (customers.rating[:, None] * kinds)  # [nodes, (loads, generators)]

    def _mean(self, power: np.ndarray) -> np.ndarray:
        """By part. The loads share one level and the generators another, and each part takes its share of the rest."""
        customers, ratings = self.customers, self._ratings
        weighted = ratings.conj().T / (customers.sums @ np.abs(customers.rating))
        gram = (weighted @ ratings).real
        ridge = _RIDGE * gram.diagonal() + 1e-12
        level = np.linalg.solve(gram + np.diag(ridge), (weighted @ power).real + ridge * USUAL_LEVEL).clip(min=0)
        rest = power - ratings @ level
        return level[customers.feeds.astype(int)] * customers.rating + self._share * rest[customers.at]

    def around(
        self, power: np.ndarray, prior: np.ndarray, weight: np.ndarray, alike: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Powers [phases, nodes, draws], and their loadings [phases, nodes, factors] on the common ``factors``.

        They scatter about ``power`` as in the balanced estimate's ``prior``, but for what a node's own meter rules out.
        ``weight`` [nodes, (P, Q)] is that meter's inverse variance. Unmetered houses whose stated powers are of one
        moment share their sum as they did then, or with ``alike`` at random.
        """
        customers, at, share = self.customers, self.customers.at, self._share[:, None]
        pp, pq, qq = prior[:, COVARIANCE:SLACK_MEAN].T
        across = (qq - pq**2 / pp.clip(min=1e-30)).clip(min=0)
        along = _WIDER * np.sqrt(share * (pp + qq - across)[at, None]) * self._direction[:, None]
        scatter = along * self._own + 1j * np.sqrt(share * across[at, None]) * self._reactive
        loadings = share * np.ascontiguousarray(prior[:, LOADINGS:]).view(complex)[at]
        for side, noise, own in zip((np.real, np.imag), self._noise, weight.T, strict=True):
            if len(read := np.flatnonzero(own[at])):
                whole = (customers.sums @ side(scatter))[at[read]]
                std = own[at[read], None] ** -0.5
                variance = whole.var(axis=1, keepdims=True)
                gain = variance / (variance + std**2)
                side(scatter)[read] -= gain * (share[read] * whole + np.sqrt(share[read]) * std * noise[read])
                side(loadings)[read] *= 1 - gain
        mean = self._mean(power)
        if (houses := customers.is_momentary & (weight[at, 0] == 0)).any():
            pattern = np.ones(houses.sum()) if alike else customers.stated_power[houses]
            for each in (mean, loadings):
                each[houses] = np.multiply.outer(pattern / pattern.sum(), each[houses].sum(axis=0))
            active = self._any_house[houses] if alike else _ABOUT_STATED * self._own[houses]
            scatter[houses] = mean[houses, None] * (active + 1j * _TANGENT_STD * self._reactive[houses])
        drawn = mean[:, None] + scatter + loadings @ self.factors
        return customers.on_phases(drawn), customers.on_phases(loadings, customers.mean_shares)


def as_read(drawn: np.ndarray, read: np.ndarray) -> np.ndarray:
    """The same totals, split as the powers ``read`` [(P, Q), phases, nodes] are. An unread Q follows P."""
    total, size = drawn.mean(axis=0), np.abs(read[0]) + 1e-12
    share = (size / size.mean(axis=0))[..., None]
    known = (read[0] + 1j * np.nan_to_num(read[1]))[..., None]
    return known + share * (total - known.mean(axis=0))
