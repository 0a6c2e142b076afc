"""Serves a model of one graph or a few. Other sensors than its own are tried on the snapshots that it has kept."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from lightning_gtl.certificate.calibration import SERIES, Calibration, Constants, fewest_graphs
from lightning_gtl.certificate.snapshot_risk import widest, window_constants
from lightning_gtl.certificate.verdict import certificate_of
from lightning_gtl.data.graph import Structure
from lightning_gtl.data.known import index_among
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.deploy.prediction import Prediction
from lightning_gtl.deploy.serving import Serving, estimates_of, judged, prediction_of
from lightning_gtl.domains.field.snapshot_memory import Sensors
from lightning_gtl.domains.field.stillness import stillness
from lightning_gtl.inference.low_rank import evenly
from lightning_gtl.inference.snapshot_fit import SnapshotFit, Trials
from lightning_gtl.nn.domain import Domain

if TYPE_CHECKING:
    from lightning_gtl.domains.field.known_field import KnownField

_TRIED_SETS = 6


class KnownServing(Serving):
    def takes_history(self, domain: Domain) -> bool:
        return cast("KnownField", domain).window > 0

    @torch.inference_mode()
    def predict(self, model: Model, structure: Structure, values: np.ndarray) -> Prediction:
        network, domain = model.network, cast("KnownField", model.network.domain)
        series = values
        if domain.window and structure.history is not None:
            earlier = np.where(np.isnan(values[0]), np.nan, structure.history[-domain.window :])
            series = np.concatenate([earlier, values])
        found = estimates_of(network, structure, series, 1, len(series) - len(values), domain.window)
        if model.calibration is not None:
            model = Model(network, _for_sensors(model.calibration, domain, structure, series, len(values)))
        certificate = judged(model, found)
        experience = domain.memory(index_among(domain.channels.known, structure)).experience
        if certificate.bound is not None and (refusal := stillness(experience, values)):
            certificate = certificate_of(refusal, model.calibration, misfit=certificate.misfit)
        return prediction_of(model, found, certificate, values)


def _for_sensors(
    calibration: Calibration, domain: "KnownField", structure: Structure, series: np.ndarray, count: int
) -> Calibration:
    """No narrower than the kept snapshots ask for, with the sensors of the ``series``' last ``count`` snapshots."""
    memory = domain.memory(index_among(domain.channels.known, structure))
    read = [Sensors(tuple(memory.experience.entries(~np.isnan(each)).tolist()), domain.window) for each in series]
    usual = np.array([memory.is_trained_for(each) for each in read])
    others = [
        read[time]._replace(lags=0)
        for time in range(len(series) - count, len(series))
        if time < domain.window or not usual[time - domain.window : time + 1].all()
    ]
    constants = calibration.constants
    if memory.known.sensors:
        # Rare large errors decide a window's, and all the snapshots show more of them than the calibration's do.
        wider = widest(constants, _tried(calibration, fit := memory.fit(memory.fixed)))
        # For one snapshot the conformal margin stands, if they are independent enough for it.
        is_conformal = fit.independent > len(fit.trials.risk) / 2
        constants = wider | {SERIES: constants[SERIES]} if is_conformal else wider
    for sensors in dict.fromkeys(others[index] for index in evenly(len(others), _TRIED_SETS)):
        constants = widest(constants, _tried(calibration, memory.fit(sensors)))
    return replace(calibration, constants=constants)


def _tried(calibration: Calibration, fit: SnapshotFit) -> dict[str, Constants]:
    known = vars(fit).setdefault("_constants", {})
    if (key := (calibration.level, calibration.floors["misfit"])) not in known:
        # The calibration snapshots are among the kept ones, so there are enough for the level, or nearly.
        repeats = -(-fewest_graphs(calibration.level) // len(fit.trials.risk))
        trials = Trials(*(np.tile(each, repeats) for each in fit.trials))
        known[key] = window_constants(calibration, trials, fit.independent)
    return known[key]
