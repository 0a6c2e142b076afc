"""Serves a model of many graphs on a new one: at a level or scale that it has never seen, and with a history."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np

from lightning_gtl.certificate.reasons import Verdict
from lightning_gtl.data.graph import Structure
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.deploy.prediction import Prediction
from lightning_gtl.deploy.serving import Serving, refused, with_bound_unread
from lightning_gtl.domains.field.history import with_history
from lightning_gtl.nn.domain import Domain

# In the training readings' deviations: a level this far off, or a spread this wide, was never trained on.
# A narrow spread shows nothing, since a field may be calm.
_FAR_LEVEL, _WIDE_SPREAD = 6.0, 8.0
# A spread is judged from so many readings. Beside a far level, it counts as the usual one within this range.
_FEWEST_READINGS, _NEAR_SPREAD = 8, (0.33, 3.0)
# Of a history's variance. The meters' noise, as measured over graphs of many scales, may be far too large for this one.
_MOST_RELATIVE_NOISE = 1e-3


def _reconstructs(domain: Domain) -> bool:
    return not domain.channels.known and domain.channels.reconstructs and bool(domain.is_signal.all())


class FieldServing(Serving):
    def takes_history(self, domain: Domain) -> bool:
        return _reconstructs(domain)

    def predict(self, model: Model, structure: Structure, values: np.ndarray) -> Prediction:
        if not _reconstructs(domain := model.network.domain):
            return super().predict(model, structure, values)
        history, structure = structure.history, copy.copy(structure)
        structure.history = None
        predict = partial(self._at_any_level, model, structure)
        if history is None:
            return predict(values)
        noise = domain.meter_variance.cpu().double().numpy()
        if domain.architecture.relative == "scale" or _far_units(domain, values):
            spread = np.ma.masked_invalid(history).var(axis=0).mean(axis=0).filled(0)
            noise = np.minimum(noise, _MOST_RELATIVE_NOISE * spread)
        found = with_history(predict(values), predict, history, values, noise, model.calibration, domain)
        return replace(found, certificate=with_bound_unread(found.certificate, model.network, values))

    def _at_any_level(self, model: Model, structure: Structure, values: np.ndarray) -> Prediction:
        if (units := _far_units(model.network.domain, values)) is None:
            return super().predict(model, structure, values)
        offset, factor = units
        found = super().predict(model, structure, (values - offset) / factor)
        fields = ((offset + factor * each).astype(each.dtype) for each in (found.values, found.low, found.high))
        certificate = (
            found.certificate if model.calibration is None else refused(found.certificate, Verdict.of("far_level"))
        )
        return Prediction(*fields, None, certificate)  # type: ignore[call-arg]


def _far_units(domain: Domain, values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The offset and the factor [X] from the training graphs' units to those of the readings, if they are far apart.

    Medians, so that a few wild readings decide nothing.
    """
    if domain.architecture.is_relative:
        return None
    mean, std = (each.cpu().double().numpy() for each in (domain.signal_scaling.mean, domain.signal_scaling.std))
    readings = np.ma.masked_invalid((values.reshape(-1, len(mean)) - mean) / std)
    level = np.ma.median(readings, axis=0).filled(0)
    spread = 1.48 * np.ma.median(abs(readings - level), axis=0).filled(0)
    spread = np.where((readings.count(axis=0) >= _FEWEST_READINGS) & (spread > 0), spread, 1)
    if not (far := (abs(level) > _FAR_LEVEL) | (spread > _WIDE_SPREAD)).any():
        return None
    factor = np.where(far & ((spread < _NEAR_SPREAD[0]) | (spread > _NEAR_SPREAD[1])), spread, 1)
    return np.where(far, mean + std * level - factor * mean, 0), factor
