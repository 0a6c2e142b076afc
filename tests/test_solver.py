"""The sparse, compiled update against a dense Gaussian whose Jacobians come from finite differences."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import torch

from lightning_gtl.domains.power.meters import ACCURACY, GridMeters
from lightning_gtl.domains.power.placement import meter_gains
from lightning_gtl.domains.power.prior import OUTPUTS, negative_log_density, prior_columns, shaped
from lightning_gtl.domains.power.solver.gross_errors import DEFAULT_STD, weigh
from lightning_gtl.domains.power.solver.likelihood import fit
from lightning_gtl.domains.power.solver.passes import FIXED_FACTORS, condition, driving_point, screen, screen_prior
from lightning_gtl.domains.power.solver.system import LOADINGS, SLACK_MEAN, SLACK_WEIGHT, VOLTAGE_TRUST
from lightning_gtl.domains.power.solver.update import prior_gradient
from lightning_gtl.domains.power.synthetic.family import simulate_grids
from lightning_gtl.domains.power.synthetic.operation import operate_grid

GRIDS = [operate_grid(1, (12, 40), seed) for seed in range(90)]
KINDS = {
    "radial": lambda grid: grid.operator.nnz == 3 * len(grid.slack) - 2,
    "meshed": lambda grid: (grid.system.coupling == 0).any(),
    "two slacks": lambda grid: grid.slack.sum() == 2,
    "two transformers": lambda grid: len(grid.system.trafo) == 2,
}


def power_covariance(prior):
    loadings = prior[:, LOADINGS:].reshape(len(prior), -1, 2).transpose(0, 2, 1).reshape(2 * len(prior), -1)
    return scipy.linalg.block_diag(*prior[:, [[2, 3], [3, 4]]]) + loadings @ loadings.T


class Problem:
    """The dense unknowns are the voltages as real pairs, then the transformers' shifts. The first one's is free."""

    def __init__(self, kind):
        simulation, rng = next(each for each in GRIDS if KINDS[kind](each.grid)), np.random.default_rng(0)
        grid = self.grid = simulation.grid
        self.matrix, self.nodes, trafo = grid.operator.toarray(), len(grid.slack), grid.system.trafo.copy()
        lines = (self.matrix != 0) & ~np.eye(self.nodes, dtype=bool)
        lines[trafo[:, 0], trafo[:, 1]] = lines[trafo[:, 1], trafo[:, 0]] = False
        ends = rng.choice(np.argwhere(lines), 4, replace=False)
        admittance = self.matrix[tuple(ends.T)][:, None] * [-1, 1]
        self.taps = np.zeros((len(trafo), 3))
        if len(trafo):
            self.taps[0, :2], trafo[0, 2:] = (0.002, 0.03**2), (0, 1)
            ends[:2], admittance[:2] = (
                [trafo[0, :2], trafo[0, 1::-1]],
                grid.system.trafo_admittance[0, [[0, 1], [3, 2]]],
            )
        self.system = grid.metered(ends, admittance, np.full(4, grid.rating.sum()))._replace(trafo=trafo)
        self.start, unit = simulation.voltage[0] / grid.idle_voltage, self.system.unit
        self.state = np.r_[self.start.view(float), self.taps[:, 0]]

        std = np.c_[np.r_[np.full((self.nodes, 2), 0.002), 0.01 * unit[-4:, None] * [1, 1]], 0.01 * unit, 0.01 * unit]
        read = rng.random(std.shape) < 0.4
        read[self.nodes :] = [True, False, True, True]
        self.weight = read / std**2
        self.values = np.where(read, self.meters(self.state) + std * rng.standard_normal(std.shape), np.nan)
        outputs = shaped(torch.from_numpy(rng.standard_normal((self.nodes, len(OUTPUTS)))))
        self.prior = prior_columns(outputs, torch.from_numpy(grid.system.rating)).numpy()

    def meters(self, state):
        u, (near, far) = state[: 2 * self.nodes].view(complex), self.system.terminal.T
        injected, current = self.matrix @ u, (self.system.terminal_admittance * np.c_[u[near], u[far]]).sum(1)
        for ends, block, shift in zip(
            self.system.trafo, self.system.trafo_admittance, state[2 * self.nodes :], strict=True
        ):
            # An ideal transformer before the winding.
            block, ideal = block.reshape(2, 2), np.diag([1 + shift, 1])
            change = (ideal @ block @ ideal - block) @ u[ends[:2]]
            injected[ends[:2]] += change
            current[:2] += change * (ends[2] == 0)
        power, flow = -u * injected.conj(), u[near] * current.conj()
        return np.r_[
            np.c_[abs(u) - 1, np.angle(u), power.real, power.imag], np.c_[abs(current), 0 * near, flow.real, flow.imag]
        ]

    def slopes(self):
        steps = 1e-8 * np.eye(len(self.state))
        return np.stack([self.meters(self.state + h) - self.meters(self.state - h) for h in steps], axis=-1) / 2e-8

    def dense(self, weight):
        """Mean and covariance after one update about ``state``, and the readings' log likelihood up to a constant."""
        slope, here, slack, pairs = self.slopes(), self.meters(self.state), self.grid.slack.repeat(2), 2 * self.nodes
        # The sources: each node's power, each slack's voltage, and each shift.
        to_sources = np.eye(len(self.state))
        to_sources[:pairs][~slack] = slope[: self.nodes, 2:].reshape(pairs, -1)[~slack]
        response, nothing = np.linalg.inv(to_sources), np.zeros(self.nodes)
        at_slack = np.c_[1 + self.prior[:, SLACK_MEAN], nothing].ravel() - self.state[:pairs]
        offset = np.r_[
            np.where(slack, at_slack, (self.prior[:, :2] - here[: self.nodes, 2:]).ravel()), -self.taps[:, 0]
        ]
        powers = power_covariance(self.prior) + np.diag(slack * np.c_[1 / self.prior[:, SLACK_WEIGHT], nothing].ravel())
        sources = scipy.linalg.block_diag(powers, *self.taps[:, 1])
        mean, covariance = response @ offset, response @ sources @ response.T

        weight = weight.copy()
        weight[: self.nodes, 0] *= self.prior[:, VOLTAGE_TRUST]
        read = weight > 0
        rows = slope[read]
        spread = rows @ covariance @ rows.T + np.diag(1 / weight[read])
        gain, surprise = (
            np.linalg.solve(spread, rows @ covariance).T,
            np.nan_to_num(self.values)[read] - here[read] - rows @ mean,
        )
        evidence = -(surprise @ np.linalg.solve(spread, surprise) + np.linalg.slogdet(spread)[1]) / 2
        return self.state + mean + gain @ surprise, covariance - gain @ rows @ covariance, evidence

    def sparse(self, prior):
        own = [0, 2, 3] if len(self.taps) == 1 else []
        branches = self.system.terminal[own], self.system.terminal_admittance[own]
        about = self.start[None], self.taps[None]
        found = condition(self.system, prior[None], self.values[None], self.weight[None], about, False, True, branches)
        return [each[0] for each in found]


@pytest.fixture(params=KINDS)
def problem(request):
    return Problem(request.param)


@pytest.mark.parametrize("site_factors", [0, 2])
def test_mean_and_variances_match_the_dense_update(problem, site_factors):
    # These load on the slacks' voltages too.
    size = np.where(problem.grid.slack[:, None], [0.01, 0], 0.1 * problem.grid.rating[:, None])
    loadings = np.tile(size, site_factors) * np.random.default_rng(1).normal(size=(problem.nodes, 2 * site_factors))
    problem.prior = np.c_[problem.prior, loadings]
    (voltage, taps, variance, flows), (mean, covariance, _) = (
        problem.sparse(problem.prior),
        problem.dense(problem.weight),
    )
    np.testing.assert_allclose(np.r_[voltage.view(float), taps[:, 0]], mean, rtol=0, atol=2e-7)
    pairs = 2 * problem.nodes
    np.testing.assert_allclose(taps[:, 2], covariance.diagonal()[pairs:], rtol=1e-3, atol=1e-14)
    for axis, direction in enumerate([problem.start / abs(problem.start), 1j / problem.start.conj()]):
        along = scipy.linalg.block_diag(*direction.view(float).reshape(-1, 1, 2))
        expected = np.diag(along @ covariance[:pairs, :pairs] @ along.T)
        np.testing.assert_allclose(variance[:, axis], expected, rtol=1e-3, atol=1e-12)
    if len(flows):
        # Their slopes are taken at the result.
        problem.state = mean
        rows = problem.slopes()[problem.nodes :][[0, 2, 3]][:, [0, 2]]
        np.testing.assert_allclose(flows, np.einsum("bki,ij,bkj->bk", rows, covariance, rows), rtol=0.05)


def test_the_marginal_likelihood_ranks_nets_as_the_dense_gaussian_does():
    problem, found, expected = Problem("two transformers"), [], []
    problem.weight[problem.nodes :] = 0
    stated, matrix, loose = problem.system, problem.matrix, np.zeros((1, problem.nodes))
    problem.prior = np.zeros((problem.nodes, LOADINGS + 2 * FIXED_FACTORS))
    for factor, free in ((1, False), (1, True), (0.6, True)):
        scaled = ("diagonal", "coupling", "trafo_admittance")
        problem.system = stated._replace(**{name: factor * getattr(stated, name) for name in scaled})
        problem.matrix, problem.taps[:, 1] = factor * matrix, 0.03**2 * free
        own = fit(problem.system, problem.values[None], problem.weight[None], np.full((1, 2), free), loose, True)
        problem.taps[:, 0] = own.taps[0, :, 0] * free
        problem.state = np.r_[own.voltage[0].view(float), problem.taps[:, 0]]
        screen_prior(problem.system, problem.values, problem.weight, problem.taps, problem.prior)
        found.append(own.evidence[0])
        expected.append(problem.dense(problem.weight)[2])
    assert np.abs(np.diff(expected)).min() > 0.5
    np.testing.assert_allclose(np.diff(found), np.diff(expected), rtol=0.01, atol=0.1)


def test_gradient_matches_finite_differences(problem):
    rng = np.random.default_rng(1)
    upstream = rng.standard_normal(2 * problem.nodes)
    arguments = (problem.prior, problem.values, problem.weight, problem.start, problem.taps, upstream.view(complex))
    gradient = prior_gradient(problem.system, *(each[None] for each in arguments))[0]
    for column in range(problem.prior.shape[1]):
        step = np.zeros_like(problem.prior)
        step[:, column] = 1e-4 * problem.prior[:, column] * rng.standard_normal(problem.nodes)
        change = problem.sparse(problem.prior + step)[0] - problem.sparse(problem.prior - step)[0]
        assert (gradient * step).sum() == pytest.approx(upstream @ change.view(float) / 2, rel=2e-3, abs=1e-12)


def test_a_meters_worth_is_the_variance_that_adding_it_removes(problem):
    problem.prior[:, VOLTAGE_TRUST], pairs = 1, 2 * problem.nodes
    arguments = (problem.prior, problem.values, problem.weight, problem.start, problem.taps)
    gain, total = meter_gains(problem.system, *arguments, np.array([0.002, 0.002, 0, 0.01]), np.arange(problem.nodes))
    assert total == pytest.approx(problem.dense(problem.weight)[1].diagonal()[:pairs].sum(), rel=1e-3)
    for node in range(0, problem.nodes, 3):
        weight = problem.weight.copy()
        weight[node, 0], weight[node, 2:] = 0.002**-2, (0.01 * problem.system.unit[node]) ** -2
        assert total - gain[node] == pytest.approx(problem.dense(weight)[1].diagonal()[:pairs].sum(), rel=3e-3)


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
            voltage = screen(graph.physics, values, weight, reason, False).voltage
            errors.append(np.linalg.norm(voltage - simulation.voltage / simulation.grid.idle_voltage))
            rejected.append(np.count_nonzero(reason) / np.isfinite(values).sum())
    assert np.mean(rejected[::2]) < 0.003 < 0.01 < np.mean(rejected[1::2])
    assert np.exp(np.log(np.divide(errors[1::2], errors[::2])).mean()) < 1.25
