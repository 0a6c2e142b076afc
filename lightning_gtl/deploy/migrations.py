"""Brings what formats 1 to 3 stored about a model to today's layout. ``io/tensor_file.py`` describes the formats."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from lightning_gtl.io.tensor_file import SERIES

_SENSOR_CHANNELS = {"state": 1, "signal": 1, "descriptors": 0, "target": 1, "accuracy": (), "described": False}
_SENSOR_FEATURES = (
    "w_r",
    "misfit",
    "novelty",
    "few_sensors",
    "few_snapshots",
    "variance_concentration",
    "error_concentration",
    "error_kurtosis",
)


def description(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Of a model file or a checkpoint."""
    found = dict(stored)
    if found.get("method") == SERIES:
        del found["method"]
        sizes = found["architecture"]
        found["architecture"] = {"form": "series", "latent": sizes["code"], "options": sizes}
        found["channels"] = {"domain": "sensor network", **_SENSOR_CHANNELS}
    return found | {key: calibration(found[key]) for key in ("calibration", "first_calibration") if found.get(key)}


def calibration(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    if "exponents" in stored:
        return _of_latents(stored)
    return _of_sensors(stored) if "slopes" in stored else stored


def _of_latents(stored: Mapping[str, Any]) -> dict[str, Any]:
    found = {key: stored[key] for key in ("distance", "level", "reference", "snapshots", "points") if key in stored}
    found["weights"] = dict(zip(("w_x", "misfit"), stored["exponents"], strict=True))
    found["paper"] = {key: stored[key] for key in ("teacher_risk", "w_c", "lipschitz")}
    limits = {"misfit": stored["misfit_limit"], "w_x": stored["w_x_limit"]}
    series = {"margin": stored["margin"], "limits": limits, "interval_scale": stored["interval_scale"]}
    found["constants"] = {"series": series}
    if stored.get("alone"):
        margin, limit = stored["alone"]
        found["constants"]["snapshot"] = {"margin": margin, "limits": {"misfit": limit}}
    if stored.get("floors"):
        w_x, misfit = stored["floors"]
        found["floors"] = {"w_x": math.log(max(w_x, 1e-12)), "misfit": math.log(misfit + 0.5)}
    return found


def _of_sensors(stored: Mapping[str, Any]) -> dict[str, Any]:
    constants = {}
    for key, ending in (("with_past", ""), ("alone", " without history")):
        own = stored[key]
        shared = {"interval_scale": [own["interval_scale"]], "residual_law": own["law"]}
        pairs = zip(("series", "window"), own["margin"], own["w_r"], own["shift"], strict=True)
        for kind, margin, w_r, shift in pairs:
            limits = {"w_r": w_r, "shift": shift, "sensor_w_r": own["sensor_w_r"]}
            constants[kind + ending] = {"margin": margin, "limits": limits, **shared}
    return {
        "distance": "sliced",
        "level": stored["level"],
        "reference": torch.tensor(stored["codes"], dtype=torch.float32),
        "snapshots": 1,
        "weights": dict(zip(_SENSOR_FEATURES, stored["slopes"], strict=True)),
        "constants": constants,
    }
