"""What covariates, angles, detection limits and points bring, on Gaussian sites that the model's family does not draw.

python -m benchmarks.sensors.options [--sites 20] [--seed 0] [--only WORD ...]
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import lightning_gtl as gtl

_PAST = 96
Row = dict[str, float]


@dataclass
class Site:
    """Arrays over time begin with a past."""

    rng: np.random.Generator
    positions: np.ndarray
    read: np.ndarray  # [snapshots, nodes]

    @classmethod
    def draw(cls, rng: np.random.Generator, sensors: int | None = None) -> "Site":
        sensors = sensors or int(rng.integers(12, 50))
        nodes, snapshots = sensors + 30, rng.choice([1, 12, 48, 48])
        read = (np.arange(nodes) < sensors) & (rng.random((snapshots, nodes)) > rng.choice([0, 0.15]) * (snapshots > 1))
        return cls(rng, rng.random((nodes, 2)), read)

    def field(self, rows: int, persistence: float = 0.0) -> np.ndarray:
        """Of unit variance, with a range, a smoothness and a noise of its own."""
        rng, nodes = self.rng, len(self.positions)
        x, noise = cdist(self.positions, self.positions) / rng.uniform(0.1, 0.5), rng.choice([0.01, 0.05, 0.3])
        covariance = (1 - noise) * np.exp(-x) * (1 + x * rng.integers(2)) + noise * np.eye(nodes)
        return self.course(rows, nodes, persistence) @ np.linalg.cholesky(covariance).T

    def course(self, rows: int, width: int, persistence: float) -> np.ndarray:
        shocks = self.rng.standard_normal((rows + 40, width)) * (1 - persistence**2) ** 0.5
        return lfilter([1], [1, -persistence], shocks, axis=0)[40:]

    def weather(self) -> np.ndarray:
        rows = _PAST + len(self.read)
        common = 2 * self.course(rows, 1, 0.9)
        return common + self.field(rows, self.rng.uniform(0.3, 0.95)) + self.rng.uniform(0.2, 1) * self.field(1)

    def heights(self, count: int) -> np.ndarray:
        """[nodes, count]: smooth or rough, and some with a long tail."""
        found = [
            self.field(1)[0] + self.rng.choice([0, 1]) * self.rng.standard_normal(len(self.positions))
            for _ in range(count)
        ]
        return np.transpose([np.exp(0.6 * each) if self.rng.random() < 0.4 else each for each in found])

    def predict(self, values: np.ndarray, past: Any = None, **options: Any) -> gtl.Prediction:
        stations = pd.DataFrame(self.positions, columns=["x", "y"])
        history = None if past is None else np.where(past, values[:_PAST], np.nan)
        return PREDICTOR.predict(stations, np.where(self.read, values[_PAST:], np.nan), history, **options)

    def scores(self, found: gtl.Prediction, plain: gtl.Prediction, truth: np.ndarray, turn: float | None = None) -> Row:
        def errors(values: np.ndarray) -> np.ndarray:
            differences = (truth[_PAST:] - values)[~self.read]
            return (differences + turn / 2) % turn - turn / 2 if turn else differences

        own, before = (np.sqrt(np.mean(errors(each.values) ** 2)) for each in (found, plain))
        below, above = ((each - found.values)[~self.read] for each in (found.low, found.high))
        bound = found.certificate.bound_unread or np.nan
        return {
            "ratio": own / before,
            "coverage": np.mean((below <= errors(found.values)) & (errors(found.values) <= above)),
            "certified": bound > 0,
            "wrong": bound < own,
            "wrong without": (plain.certificate.bound_unread or np.inf) < before,
            "bound": bound / own,
        }


def covariates(
    rng: np.random.Generator, useful: int, useless: int, sensors: int | None = None, past: str = "", form: str = ""
) -> Row:
    site = Site.draw(rng, sensors)
    heights, truth = site.heights(useful + useless), site.weather()
    effects = heights[:, :useful] / heights[:, :useful].std(0)
    if form in ("summits", "levelling"):
        # The sensors stand in the lower part.
        heights[:, 0] = effects[:, 0] = np.sort(effects[:, 0])
        effects = effects.clip(max=effects[site.read.any(0)].max() if form == "levelling" else None)
    size = rng.uniform(0.1, 0.5) if form == "weak" else rng.uniform(1, 4)
    truth += size * (1 + rng.uniform(0, 0.6) * site.course(len(truth), useful, 0.9)) @ effects.T
    known = {"": None, "all": np.array(True), "sensors": site.read.any(0)}[past]
    return site.scores(site.predict(truth, known, covariates=heights), site.predict(truth, known), truth)


def angles(rng: np.random.Generator, past: bool) -> Row:
    site = Site.draw(rng)
    truth = (rng.choice([10, 25, 50]) * site.weather() + rng.normal(0, 40)).round() % 360
    known = np.array(True) if past else None
    return site.scores(site.predict(truth, known, angles=True), site.predict(truth, known), truth, 360)


def limits(rng: np.random.Generator, share: float) -> Row:
    """Against the same readings with gaps for the bounds."""
    site = Site.draw(rng, 30)
    truth = np.exp(0.35 * (weather := site.weather()) - 0.25 * weather.mean(1, keepdims=True))
    limit = np.quantile(truth[_PAST:], share)
    found = site.predict(truth.clip(min=limit), below_limit=site.read & (truth[_PAST:] < limit))
    return site.scores(found, site.predict(np.where(truth < limit, np.nan, truth)), truth)


def points(rng: np.random.Generator, height: bool) -> Row:
    """Against the same places as nodes."""
    site = Site.draw(rng)
    heights, count = site.heights(1), len(site.positions) - 30
    truth = site.weather() + 2 * height * heights.T
    stations = Site(rng, site.positions[:count], site.read[:, :count])
    at = np.c_[site.positions, heights][count:, : 2 + height]
    found = stations.predict(truth[:, :count], covariates=heights[:count] if height else None, at=at).points
    assert found is not None
    nodes = site.predict(truth, covariates=heights if height else None)
    there = truth[_PAST:, count:]
    own, before = (np.sqrt(np.mean((each - there) ** 2)) for each in (found.values, nodes.values[:, count:]))
    return {"ratio": own / before, "coverage": float(np.mean((found.low <= there) & (there <= found.high)))}


CASES: dict[str, Callable[[np.random.Generator], Row]] = {
    "one useful": partial(covariates, useful=1, useless=0),
    "one weak": partial(covariates, useful=1, useless=0, form="weak"),
    "one useless": partial(covariates, useful=0, useless=1),
    "20 useless": partial(covariates, useful=0, useless=20),
    "3 useful, 12 useless": partial(covariates, useful=3, useless=12),
    "6 sensors, useful": partial(covariates, useful=1, useless=0, sensors=6),
    "6 sensors, 8 useless": partial(covariates, useful=0, useless=8, sensors=6),
    "summits": partial(covariates, useful=1, useless=0, form="summits"),
    "levelling off": partial(covariates, useful=1, useless=0, form="levelling"),
    "history of all": partial(covariates, useful=1, useless=2, past="all"),
    "history of sensors": partial(covariates, useful=1, useless=2, past="sensors"),
    "angles": partial(angles, past=False),
    "angles, history": partial(angles, past=True),
    "25% below a limit": partial(limits, share=0.25),
    "65% below a limit": partial(limits, share=0.65),
    "points": partial(points, height=False),
    "points, height": partial(points, height=True),
}
PREDICTOR = gtl.Predictor.load()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD")
    options, table = parser.parse_args(), {}
    warnings.simplefilter("ignore", UserWarning)
    for number, (name, case) in enumerate(CASES.items()):
        if any(word in name for word in options.only):
            rows = pd.DataFrame(
                case(np.random.default_rng([options.seed, number, each])) for each in range(options.sites)
            )
            table[name] = rows.mean().to_dict() | rows.filter(["ratio", "bound"]).median().to_dict()
            table[name]["worst"] = rows["ratio"].max()
    print("The RMSE over that without the option, and the bound over the RMSE, are medians. Others are shares.")
    print(pd.DataFrame(table).T.round(2).to_string())


if __name__ == "__main__":
    main()
