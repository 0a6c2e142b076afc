"""The sparse, compiled update against a dense Gaussian whose Jacobians come from finite differences."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import torch

from lightning_gtl.power.meters import ACCURACY, GridMeters
from lightning_gtl.power.placement import meter_gains
from lightning_gtl.power.prior import OUTPUTS, negative_log_density, prior_columns, shaped
from lightning_gtl.power.solver.gross_errors import DEFAULT_STD, weigh
from lightning_gtl.power.solver.passes import condition, driving_point, screen
from lightning_gtl.power.solver.system import LOADINGS, SLACK_MEAN
from lightning_gtl.power.solver.update import prior_gradient
from lightning_gtl.power.synthetic.family import simulate_grids

GRIDS = list(simulate_grids(60, 1, (12, 40), seed=0))
KINDS = {
    "radial": lambda grid: grid.operator.nnz == 3 * len(grid.slack) - 2,
    "meshed": lambda grid: (grid.system.coupling == 0).any(),
    "two slacks": lambda grid: grid.slack.sum() == 2,
}


def power_covariance(prior):
    loadings = prior[:, LOADINGS:SLACK_MEAN].reshape(len(prior), -1, 2).transpose(0, 2, 1).reshape(2 * len(prior), -1)
    return scipy.linalg.block_diag(*prior[:, [[2, 3], [3, 4]]]) + loadings @ loadings.T


class Problem:
    def __init__(self, kind):
        simulation, rng = next(each for each in GRIDS if KINDS[kind](each.grid)), np.random.default_rng(0)
        grid = self.grid = simulation.grid
        self.matrix, self.nodes = grid.operator.toarray(), len(grid.slack)
        pairs = np.argwhere((self.matrix != 0) & ~np.eye(self.nodes, dtype=bool))
        ends = np.ascontiguousarray(rng.choice(pairs, 4, replace=False))
        admittance = self.matrix[tuple(ends.T)][:, None] * [-1, 1]
        unit = np.r_[grid.power_unit, np.full(4, grid.rating.sum())]
        self.system = grid.system._replace(terminal=ends, terminal_admittance=admittance, unit=unit)
        self.start = simulation.voltage[0] / grid.idle_voltage

        std = np.c_[np.r_[np.full((self.nodes, 2), 0.002), 0.01 * unit[-4:, None] * [1, 1]], 0.01 * unit, 0.01 * unit]
        read = rng.random(std.shape) < 0.4
        read[self.nodes :] = [True, False, True, True]
        self.weight = read / std**2
        self.values = np.where(read, self.meters(self.start) + std * rng.standard_normal(std.shape), np.nan)
        outputs = shaped(torch.from_numpy(rng.standard_normal((self.nodes, len(OUTPUTS)))))
        self.prior = prior_columns(outputs, torch.from_numpy(grid.system.rating)).numpy()

    def meters(self, u):
        power, (near, far) = -u * (self.matrix @ u).conj(), self.system.terminal.T
        current = (self.system.terminal_admittance * np.c_[u[near], u[far]]).sum(1)
        flow = u[near] * current.conj()
        return np.r_[
            np.c_[abs(u) - 1, np.angle(u), power.real, power.imag], np.c_[abs(current), 0 * near, flow.real, flow.imag]
        ]

    def dense(self, weight):
        """Mean and covariance of the voltages as real pairs, after one update about ``start``."""
        steps = 1e-8 * np.kron(np.eye(self.nodes), [[1], [1j]])
        slope = np.stack([self.meters(self.start + h) - self.meters(self.start - h) for h in steps], axis=-1) / 2e-8
        here, slack, pairs = self.meters(self.start), self.grid.slack, self.start.view(float).reshape(-1, 2)
        # The sources: each node's power, and each slack's voltage.
        to_sources = np.where(
            slack[:, None, None], np.eye(2 * self.nodes).reshape(self.nodes, 2, -1), slope[: self.nodes, 2:]
        )
        response = np.linalg.inv(to_sources.reshape(2 * self.nodes, -1))
        offset = np.where(
            slack[:, None],
            np.c_[1 + self.prior[:, SLACK_MEAN], 0 * slack] - pairs,
            self.prior[:, :2] - here[: self.nodes, 2:],
        )
        sources = power_covariance(self.prior) + np.diag(
            np.c_[slack / self.prior[:, SLACK_MEAN + 1], 0 * slack].ravel()
        )
        mean, covariance = response @ offset.ravel(), response @ sources @ response.T

        weight = weight.copy()
        weight[: self.nodes, 0] *= self.prior[:, SLACK_MEAN + 2]
        read = weight > 0
        rows = slope[read]
        gain = np.linalg.solve(rows @ covariance @ rows.T + np.diag(1 / weight[read]), rows @ covariance).T
        mean += gain @ (np.nan_to_num(self.values)[read] - here[read] - rows @ mean)
        return pairs.ravel() + mean, covariance - gain @ rows @ covariance

    def sparse(self, prior):
        voltage, variance = condition(
            self.system, prior[None], self.values[None], self.weight[None], self.start[None], False, True
        )
        return voltage[0], variance[0]


@pytest.fixture(params=KINDS)
def problem(request):
    return Problem(request.param)


def test_mean_and_variances_match_the_dense_update(problem):
    (voltage, variance), (mean, covariance) = problem.sparse(problem.prior), problem.dense(problem.weight)
    np.testing.assert_allclose(voltage.view(float), mean, rtol=0, atol=2e-7)
    for axis, direction in enumerate([problem.start / abs(problem.start), 1j / problem.start.conj()]):
        along = scipy.linalg.block_diag(*direction.view(float).reshape(-1, 1, 2))
        np.testing.assert_allclose(variance[:, axis], np.diag(along @ covariance @ along.T), rtol=1e-3, atol=1e-12)


def test_gradient_matches_finite_differences(problem):
    rng = np.random.default_rng(1)
    upstream = rng.standard_normal(2 * problem.nodes)
    arguments = (problem.prior, problem.values, problem.weight, problem.start, upstream.view(complex))
    gradient = prior_gradient(problem.system, *(each[None] for each in arguments))[0]
    for column in range(problem.prior.shape[1]):
        step = np.zeros_like(problem.prior)
        step[:, column] = 1e-4 * problem.prior[:, column] * rng.standard_normal(problem.nodes)
        change = problem.sparse(problem.prior + step)[0] - problem.sparse(problem.prior - step)[0]
        assert (gradient * step).sum() == pytest.approx(upstream @ change.view(float) / 2, rel=2e-3, abs=1e-12)


def test_a_meters_worth_is_the_variance_that_adding_it_removes(problem):
    problem.prior[:, SLACK_MEAN + 2] = 1
    arguments = (problem.prior, problem.values, problem.weight, problem.start, np.array([0.002, 0.002, 0, 0.01]))
    gain, total = meter_gains(problem.system, *arguments, np.arange(problem.nodes))
    assert total == pytest.approx(problem.dense(problem.weight)[1].trace(), rel=1e-3)
    for node in range(0, problem.nodes, 3):
        weight = problem.weight.copy()
        weight[node, 0], weight[node, 2:] = 0.002**-2, (0.01 * problem.system.unit[node]) ** -2
        assert total - gain[node] == pytest.approx(problem.dense(weight)[1].trace(), rel=1e-3)


def test_driving_point_impedance_is_the_inverses_diagonal(problem):
    inner = ~problem.grid.slack
    expected = np.linalg.inv(problem.matrix[np.ix_(inner, inner)]).diagonal()
    np.testing.assert_allclose(driving_point(problem.grid.system)[inner], expected, rtol=1e-5)


def test_prior_density_matches_the_dense_gaussian(problem):
    rating = problem.system.rating
    power, rated = rating[:, :2] * np.random.default_rng(0).random((problem.nodes, 2)), rating[:, -1] > 0
    unit = np.repeat(rating[rated, -1], 2)
    covariance, residual = (
        power_covariance(problem.prior[rated]) / np.outer(unit, unit),
        (power - problem.prior[:, :2])[rated].ravel() / unit,
    )
    expected = (residual @ np.linalg.solve(covariance, residual) + np.linalg.slogdet(covariance)[1]) / (2 * rated.sum())
    found = negative_log_density(*(torch.from_numpy(each)[None, None] for each in (problem.prior, rating, power)))
    assert found.item() == pytest.approx(expected, rel=1e-6)


def test_a_radial_grid_needs_no_fill():
    system = Problem("radial").system
    assert len(system.neighbour) == len(system.order) - 1


def test_the_screen_keeps_clean_readings_and_undoes_most_of_what_gross_errors_cost():
    meters, rejected, errors = GridMeters(rate=(0.3, 0.3), substation=1, missing=0), [], []
    for seed, simulation in enumerate(simulate_grids(40, 16, (30, 100), seed=1)):
        graph = simulation.grid.graph(simulation.voltage, simulation.power)
        for faulty in (0, 1):
            values = replace(meters, faulty=faulty).read_graph(graph, np.arange(16), np.random.default_rng(seed))
            weight, reason = weigh(graph.physics, values, DEFAULT_STD, np.array(ACCURACY))
            voltage = screen(graph.physics, values, weight, reason)[0]
            errors.append(np.linalg.norm(voltage - simulation.voltage / simulation.grid.idle_voltage))
            rejected.append(np.count_nonzero(reason) / np.isfinite(values).sum())
    assert np.mean(rejected[::2]) < 0.003 < 0.01 < np.mean(rejected[1::2])
    assert np.exp(np.log(np.divide(errors[1::2], errors[::2])).mean()) < 1.25
