"""Questions whose answers at 32f0fbd are in fixtures/format-2/golden.json. They use public names only."""

import warnings
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Trainer

import lightning_gtl as gtl
from tests.own_parts import Denoiser
from tests.sites import site
from tests.substation import substation, times

FORMAT_1, FORMAT_2 = (Path(__file__).parent / "fixtures" / name for name in ("format-1", "format-2"))
QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "accelerator": "cpu",
}
TERMS = "verdict", "code", "bound", "bound_unread", "w_x", "w_r", "misfit"


def noise(*shape):
    return np.random.default_rng(1).standard_normal(shape)


def digest(values):
    """The mean size of all entries, then 12 of them."""
    values = np.asarray(values, float).ravel()
    some = np.random.default_rng(0).permutation(len(values))[:12]
    return [np.nan_to_num(np.abs(values)).mean(), *values[some]]


def verdict_of(certificate):
    return {name: getattr(certificate, name) for name in TERMS}


def answer_of(found, values, low, high):
    columns = [name for name in ("verdict", "bound", "bound_pu", "bound_unread", "w_r") if name in found.windows]
    places = found.findings[["kind", "element", "index", "start", "end"]].to_numpy()
    return verdict_of(found.certificate) | {
        "values": digest(values),
        "below": digest(values - low),
        "above": digest(high - values),
        **{f"windows {name}": found.windows[name].tolist() for name in columns if len(found.windows)},
        "findings": [" ".join(map(str, each)) for each in places],
    }


def predicted(predictor, *inputs):
    found = predictor.predict(*inputs)
    return answer_of(found, found.values, found.low, found.high)


def opened(module, kind=gtl.Predictor):
    with TemporaryDirectory() as folder:
        module.save_model(Path(folder) / "model.safetensors")
        return kind.load(Path(folder) / "model.safetensors")


def uncalibrated(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter *= 1.01
    return module


# Grids


def grid_readings(name, count=None):
    """What ``substation.operated`` gave: on the sound net, with a moved open point, or with a tripped feeder."""
    values = np.load(FORMAT_2 / "substation.npz")[name][:count].astype(float)
    meters = [{"bus": bus} for bus in (0, 1, 4, 7, 10, 13, 19)] + [{"line": k, "side": "from"} for k in (0, 6, 12)]
    table = pd.DataFrame([{"time": time} | meter for time in times(len(values)) for meter in meters])
    table[["vm_pu", "p_mw", "q_mvar"]] = values.reshape(-1, 3)
    return table


def grid_inputs(name):
    """The readings, and the known states."""
    readings = grid_readings("sound", {"single": 1, "noisy single": 1, "few": 3, "one window": 16}.get(name))
    if name == "one odd window in many":
        days = (readings.assign(time=readings["time"] + pd.Timedelta(days=day)) for day in range(6))
        readings = pd.concat(days, ignore_index=True)
    errors, third_window = noise(len(readings)), np.arange(len(readings)) // 160 == 2
    match name:
        case "moved" | "tripped":
            readings = grid_readings(name)
        case "reversed":
            readings[["p_mw", "q_mvar"]] *= -1
        case "noisy" | "noisy single":
            readings["vm_pu"] += 0.03 * errors
        case "noisy window":
            readings["vm_pu"] += 0.008 * errors * third_window
        case "odd window" | "one odd window in many":
            readings["vm_pu"] += 0.02 * errors * third_window
        case "biased":
            readings["vm_pu"] += 0.012 * (readings["bus"] == 13)
        case "stuck":
            readings.loc[readings["bus"] == 1, "vm_pu"] = readings["vm_pu"][1]
        case "high":
            readings["vm_pu"] += 0.12
        case "one voltmeter":
            readings = readings[readings["bus"] == 19].drop(columns=["p_mw", "q_mvar"])
        case "dead":
            return readings, pd.DataFrame({"time": times(41)[[40]], "element": "switch", "index": 116, "value": 0})
    return readings, None


@cache
def prepared(model):
    bundled = FORMAT_2 / "estimator.safetensors"  # with that release
    if model == "site":
        return gtl.Estimator.load(bundled).prepare(substation(), site=FORMAT_2 / "site.safetensors")
    if model == "uncalibrated":
        module = gtl.DualPathModule.load_from_checkpoint(FORMAT_1 / "conditioned.ckpt")
        return opened(uncalibrated(module), gtl.Estimator).prepare(substation())
    path = bundled if model == "bundled" else FORMAT_1.parent / f"{model}.safetensors"
    return gtl.Estimator.load(path).prepare(substation())


def on_a_grid(model, name):
    readings, states = grid_inputs(name)
    if model.endswith(("anchored", "paper")):
        readings = readings.dropna(subset="bus").drop(columns=["line", "side"])
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = prepared(model).estimate(readings, states=states)
    magnitude, low, high = (found.bus[name] - 1 for name in ("vm_pu", "vm_low_pu", "vm_high_pu"))
    return answer_of(found, magnitude, low, high) | {"angles": digest(found.bus["va_degree"])}


# Sensor networks


def sensor_inputs(name):
    """The graph, the readings, the history and the positions. A name that ends in "+" has a history."""
    with_history, name = name.endswith("+"), name.removesuffix("+")
    lengths = {"single": 1, "few": 5, "tiles": 8, "one window": 32, "odd window": 128, "spans": 400}
    now = (lengths | {"one odd window in many": 704}).get(name, 64)
    place = site(nodes=1250 if name == "tiles" else 30, past=40 if name == "tiles" else 120, now=now)
    readings, history, positions = place.readings, place.history.copy(), place.positions
    sensors = np.flatnonzero(place.read)
    match name:
        case "unplaced":
            positions = None
        case "gaps":
            readings[noise(*readings.shape) > 1] = history[noise(*history.shape) < -1.3] = np.nan
        case "channels":
            readings, history = (np.stack([each, np.exp(each[::-1] / 20)], axis=2) for each in (readings, history))
        case "other unit":
            readings = 1.8 * readings + 32
        case "odd window" | "one odd window in many":
            readings[96:128] = 1.8 * readings[96:128] + 32
        case "biased":
            readings[:, sensors[3]] += 10
        case "erratic":
            readings[:, sensors[3]] += 8 * noise(now)
        case "heavy tails":
            readings += 0.4 * noise(*readings.shape) ** 5
        case "drift":
            readings[:, sensors[3]] += np.linspace(0, 60, now)
        case "noisy":
            readings += 4 * noise(*readings.shape)
        case "bursts":
            readings = 50 + (readings - 50) * np.where(np.arange(now) % 16 == 0, 1, 0.001)[:, None]
        case "silent":
            readings[32:] = np.nan
        case "flat":
            readings = 0 * readings + 7
        case "stuck":
            readings[20:, sensors[0]] = readings[20, sensors[0]]
        case "spike":
            readings[40, sensors[1]] += 200
        case "code":
            readings[[3, 17, 50], sensors[2]] = -9999
        case "stuck history":
            history[30:90, 4] = history[30, 4]
        case "overrun":
            readings[:, sensors[4:]] = np.nan
            readings[:, sensors[:2]] = -9999
    return place.graph, readings, history if with_history else None, positions


@cache
def predictor(model):
    if model == "bundled":  # with that release
        return gtl.Predictor.load(FORMAT_2 / "predictor.safetensors")
    if model.endswith(".safetensors"):
        return gtl.Predictor.load(FORMAT_1.parent / model)
    kind = gtl.SeriesModule if "series" in model else gtl.DualPathModule
    path, _, change = model.partition(" ")
    module = kind.load_from_checkpoint(FORMAT_1.parent / path)
    return opened(uncalibrated(module) if change else module)


def on_sensors(model, name):
    return predicted(predictor(model), *sensor_inputs(name))


# Any graphs, and a user's own module


def field(seed, snapshots=6):
    """The operator of a ring with chords, and smooth states on it."""
    rng, nodes = np.random.default_rng(seed), 10 + seed % 7
    links = np.triu(np.eye(nodes, k=1) + (rng.random((nodes, nodes)) < 0.15), 1).clip(0, 1)
    operator = links + links.T
    laplacian = np.diag(operator.sum(1)) - operator
    state = np.linalg.solve(np.eye(nodes) + 2 * laplacian, rng.standard_normal((nodes, snapshots)))
    return operator, state.T[..., None]


def write_data(folder):
    """The files that the stored configs name."""
    (folder / "graphs").mkdir()
    for seed in range(40):
        operator, state = field(seed)
        np.savez(folder / "graphs" / f"{seed}.npz", operator=operator, state=state)
    place = site(nodes=12, past=200)
    np.savez(folder / "site.npz", operator=place.graph.toarray(), values=place.history)
    (folder / "pretrained.safetensors").write_bytes((FORMAT_2 / "series-run/model.safetensors").read_bytes())


def graph_inputs(name):
    operator, state = field(100, {"few": 2, "long": 120}.get(name, 6))
    state[:, 1::2] = np.nan
    return operator, state + 3 * (name == "shifted")


def on_a_graph(model, name):
    if model.startswith("format-1"):
        stored = np.load(FORMAT_1 / "any-graph.npz")["readings"]
        readings = {"usual": stored, "few": stored[:1], "shifted": stored + 30}[name]
        return predicted(predictor(model), FORMAT_1 / "any-graph.npz", readings)
    return predicted(predictor(model), *graph_inputs(name))


@cache
def own_callback():
    callback = gtl.CertificateCallback(expansion_budget=0)
    Trainer(callbacks=callback, max_epochs=2, **QUIET).fit(Denoiser(), ckpt_path=FORMAT_2 / "own-module.ckpt")
    return callback


def own_latents(name):
    module = Denoiser.load_from_checkpoint(FORMAT_2 / "own-module.ckpt")
    graphs = {"long": range(120, 125), "far": [190]}.get(name, [120])
    state = module.state(graphs).flatten(0, 1)
    latents = module.student(state[..., :3]).detach()
    return {"few": latents[:3], "nan": latents * torch.nan}.get(name, latents)


def on_own_latents(model, name):
    callback = own_callback() if model == "calibrated" else gtl.CertificateCallback()
    return verdict_of(callback.certify(own_latents(name)))


_SOUND_GRIDS = ["sound", "single", "few", "noisy", "high"]
_FAULTY_GRIDS = ["moved", "tripped", "reversed", "noisy single", "noisy window", "biased", "stuck", "dead"]
_FAULTY_GRIDS += ["odd window", "one odd window in many"]
_SERIES = ["plain", "single", "few", "one window", "spans", "unplaced", "gaps", "channels", "tiles", "bursts", "silent"]
_FAULTY_SERIES = ["flat", "stuck", "spike", "code", "overrun", "biased", "erratic", "heavy tails", "drift"]
_SERIES_WITH_HISTORY = ["other unit+", "odd window+", "noisy+", "stuck history+", "one odd window in many+"]
_GRAPHS = ["usual", "few", "shifted"]
_QUESTIONS = {
    on_a_grid: {
        "bundled": [*_SOUND_GRIDS, *_FAULTY_GRIDS, "one window", "one voltmeter"],
        "site": ["sound", "single", "biased"],
        "format-1/conditioned": [*_SOUND_GRIDS, "noisy window"],
        "format-1/anchored": ["sound", "single", "high"],
        "format-1/paper": ["sound", "single", "high"],
        "format-2/conditioned": ["sound", "single", "moved"],
        "uncalibrated": ["sound"],
    },
    on_sensors: {
        "bundled": [name + end for name in _SERIES + _FAULTY_SERIES for end in ("", "+")] + _SERIES_WITH_HISTORY,
        "format-2/series.safetensors": ["plain", "plain+"],
        "format-2/series-run/model.safetensors": ["plain", "plain+", "single", "heavy tails", "drift", "other unit+"],
        "format-2/series-run/halfway.ckpt": ["plain", "plain+"],
        "format-2/series-run/final.ckpt": ["plain+"],
        "format-2/series-run/final.ckpt changed": ["plain"],
        "format-2/series-tuning/halfway.ckpt": ["plain", "plain+"],
    },
    on_a_graph: {
        "format-1/any-graph.safetensors": _GRAPHS,
        "format-2/graph-run/model.safetensors": [*_GRAPHS, "long"],
        "format-2/graph-run/halfway.ckpt": ["usual"],
        "format-2/graph-run/halfway.ckpt changed": ["usual"],
    },
    on_own_latents: {"calibrated": ["usual", "long", "far", "few", "nan"], "new": ["usual"]},
}
CASES = {
    f"{ask.__name__}: {model}: {name}": partial(ask, model, name)
    for ask, models in _QUESTIONS.items()
    for model, names in models.items()
    for name in names
}


def differences(found, expected):
    """By name, the pairs that differ by more than rounding."""
    pairs = {name: (found.get(name), expected.get(name)) for name in found | expected}
    return {name: pair for name, pair in pairs.items() if not _agree(name, *pair)}


def _agree(name, found, expected):
    if name in ("verdict", "code", "findings", "windows verdict"):
        return found == expected
    found, expected = np.array(found, float), np.array(expected, float)
    if name in ("values", "angles", "below", "above"):
        share = 1e-3 if name in ("below", "above") else 2e-4
        return np.allclose(found, expected, 0, 1e-6 + share * expected[0], equal_nan=True)
    return found.shape == expected.shape and np.allclose(found, expected, 1e-3, 1e-6, equal_nan=True)
