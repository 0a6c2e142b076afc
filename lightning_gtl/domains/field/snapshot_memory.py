"""What a model keeps of a graph whose snapshots it was trained on, and the closed-form fits that it makes of that."""

from collections.abc import Callable, MutableMapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lightning_gtl.data.known import KnownGraph
from lightning_gtl.data.snapshot_splits import Layout, widened
from lightning_gtl.data.snapshots import NO_FOLD, TRAINING, SideBySide
from lightning_gtl.errors import InputError
from lightning_gtl.inference.kernel_ridge import MOST_AXES, Kernel
from lightning_gtl.inference.low_rank import Modes, modes_of
from lightning_gtl.inference.snapshot_fit import Experience, SnapshotFit
from lightning_gtl.nn.modal_network import FEATURES

# Snapshots that carry the kernel regression: with all the trained sensors, and without: there may be many such sets.
_ANCHORS, _OTHER_ANCHORS = 2048, 384
_KEPT_FITS, _MOVING_DRAWS = 32, 4


class Sensors(NamedTuple):
    entries: tuple[int, ...]
    lags: int


class SnapshotMemory(nn.Module):
    """Its arrays are in the state dict, but are no buffers: they stay on the host, and no rank sends or averages them.

    A held-out snapshot is estimated without its fold, and deployment uses all folds.
    """

    _experience: Experience | None

    def __init__(self, known: KnownGraph, targets: int) -> None:
        super().__init__()
        self.known, self._targets = known, targets
        entries, rank, snapshots = known.fingerprint.nodes * known.channels, known.rank, known.snapshots
        inputs = min(known.sensors, rank) * (1 + known.window)
        shapes = {
            torch.float64: {"mean": [entries], "metric": [inputs, min(inputs, MOST_AXES)], "sizes": [2]},
            torch.float32: {name: [entries] for name in ("scale", "rest", "noise")}
            | {"basis": [entries, rank], "scores": [snapshots, rank], "features": [rank, FEATURES]},
            torch.int64: {name: [snapshots] for name in ("blocks", "earlier", "folds", "tuned_on")}
            | {"entries": [known.sensors], "gap": [1], "read": [2]},
        }
        self._arrays = {
            name: torch.zeros(shape, dtype=dtype).numpy() for dtype in shapes for name, shape in shapes[dtype].items()
        }
        self._forget()

    def learn(self, layout: Layout, directions: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the main directions [directions, N, Y] of the Gaussian's error, and its size [Y] as their unit."""
        snapshots, rows = layout.snapshots, layout.learnt
        names = ("target",) if self.known.channels == self._targets else ("signal", "target")
        modes = modes_of(SideBySide([snapshots.rows(name, rows) for name in names]), self.known.rank)
        noise = np.zeros((snapshots.graph.nodes, self.known.channels))
        noise[:, : layout.noise.shape[1]] = layout.noise
        self._store(**modes._asdict(), noise=np.square(noise.ravel() / modes.scale), gap=layout.gap)
        self._store(blocks=layout.blocks[rows], earlier=snapshots.earlier(rows), folds=layout.folds[rows])
        del modes

        # Nothing that is tuned may rest on the snapshots that calibrate or validate.
        free = np.isin(layout.split[rows], ("train", "tuning"))
        drawn = [self.experience.entries(read) for read in _typical_sensors(layout)]
        fits = [SnapshotFit(self.experience, each, free, _ANCHORS, layout.window) for each in drawn]
        scores, errors = (np.concatenate(each) for each in zip(*(fit.gaussian_trials for fit in fits), strict=True))
        found = _main_directions(self.experience, errors, directions)
        if self.known.sensors:
            kernel, tuned_on = fits[0].best_kernel()
            self._store(entries=drawn[0], **kernel._asdict(), tuned_on=np.isin(np.arange(len(rows)), tuned_on))
        self._store(features=_feature_map(scores), read=layout.meters.counts(snapshots.graph.nodes))
        return found

    @property
    def experience(self) -> Experience:
        if self._experience is None:
            arrays = self._arrays
            modes = Modes(*(arrays[name].astype(np.float64) for name in Modes._fields))
            sizes = self.known.channels, self._targets
            self._experience = Experience(modes, arrays["noise"], arrays["blocks"], arrays["earlier"], *sizes)
        return self._experience

    def is_trained_for(self, sensors: Sensors) -> bool:
        if self.known.sensors:
            return sensors == self.fixed
        least, most = self._arrays["read"]
        return bool(least <= len(np.unique(np.array(sensors.entries) // self.known.channels)) <= most)

    def features(self, scores: np.ndarray) -> np.ndarray:
        """[S, FEATURES], of the Gaussian's scores."""
        return scores @ self._arrays["features"]

    def fit(self, sensors: Sensors, fold: int = NO_FOLD) -> SnapshotFit:
        """For training it is the Gaussian alone."""
        if not (self.known.sensors and sensors == self.fixed):
            return self._other_fits(sensors, fold)
        if fold not in self._fits:
            self._fits[fold] = self._fitted(sensors, fold)
        return self._fits[fold]

    @property
    def fixed_places(self) -> tuple[np.ndarray, np.ndarray]:
        """The fixed sensors' nodes and channels."""
        return np.divmod(self._arrays["entries"], self.known.channels)

    @property
    def fixed(self) -> Sensors:
        return Sensors(tuple(self._arrays["entries"].tolist()), self.known.window)

    def _fitted(self, sensors: Sensors, fold: int) -> SnapshotFit:
        arrays, is_fixed = self._arrays, sensors == self.fixed
        kept = ~widened((arrays["folds"] == fold) & (fold >= 0), int(arrays["gap"][0]))
        has_all = self.known.sensors and {*self.fixed.entries} <= {*sensors.entries}
        anchors = _ANCHORS if has_all else _OTHER_ANCHORS
        fit = SnapshotFit(self.experience, np.array(sensors.entries, dtype=int), kept, anchors, sensors.lags)
        if fold == TRAINING or not self.known.sensors:
            return fit
        kernel = Kernel(arrays["metric"], arrays["sizes"])
        if is_fixed:
            fit.add(kernel, arrays["tuned_on"] > 0)
        elif (fixed := self.fit(self.fixed, fold)).share:
            fit.add(fit.kernel_like(fixed, kernel), arrays["tuned_on"] > 0)
        return fit

    def _store(self, **arrays: Any) -> None:
        for name, values in arrays.items():
            self._arrays[name] = np.broadcast_to(values, self._arrays[name].shape).astype(self._arrays[name].dtype, "C")
        self._forget()

    def _forget(self) -> None:
        self._experience = None
        self._fits: dict[int, SnapshotFit] = {}
        self._other_fits: Callable[[Sensors, int], SnapshotFit] = lru_cache(_KEPT_FITS)(self._fitted)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_experience": None, "_fits": None, "_other_fits": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._forget()

    def _save_to_state_dict(self, destination: MutableMapping[str, Tensor], prefix: str, keep_vars: bool) -> None:
        for name, array in self._arrays.items():
            # NumPy gives an empty array the stride 0, which torch cannot view as bytes.
            tensor = torch.from_numpy(array)
            destination[prefix + name] = tensor if array.size else tensor.new_zeros(array.shape)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *_: object) -> None:
        stored = {name: state_dict.get(prefix + name) for name in self._arrays}
        if faulty := [name for name, each in stored.items() if each is None or each.shape != self._arrays[name].shape]:
            raise InputError(f"it is damaged: {prefix}{faulty[0]} is missing, or has another shape")
        arrays = {name: state_dict[prefix + name].numpy(force=True) for name in stored}
        entries, scale = arrays["entries"], arrays["scale"]
        sizes = (entries, arrays["gap"], *(arrays[name] for name in ("rest", "noise", "sizes", "earlier")))
        within = (entries < len(scale)).all() and arrays["gap"][0] <= self.known.snapshots
        if not (within and (scale > 0).all() and all((each >= 0).all() for each in sizes)):
            raise InputError(f"it is damaged: {prefix}* has a size or an index that cannot be")
        self._store(**arrays)


def _typical_sensors(layout: Layout) -> list[np.ndarray]:
    if layout.sensors is not None:
        return [layout.sensors]
    signal, rng = layout.snapshots.rows("signal", layout.rows("train")[:1])[:], np.random.default_rng(0)
    return [~np.isnan(layout.meters.read(signal, layout.snapshots.graph.unit, rng)[0]) for _ in range(_MOVING_DRAWS)]


def _feature_map(scores: np.ndarray) -> np.ndarray:
    """Onto the principal axes, half whitened: weak directions tell much, and are also noisier."""
    variances, axes = (each[..., ::-1][..., :FEATURES] for each in np.linalg.eigh(scores.T @ scores / len(scores)))
    telling = variances > 1e-10 * variances[0]
    weights = np.where(telling, variances.clip(min=1e-300) ** -0.25, 0)
    size = np.sqrt((variances * weights**2).sum() / max(telling.sum(), 1))
    return np.pad(axes * weights / (size or 1), ((0, 0), (0, FEATURES - len(weights))))


def _main_directions(experience: Experience, errors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    modes = experience.modes
    variances, axes = (each[..., ::-1] for each in np.linalg.eigh(errors.T @ errors / len(errors)))
    fields = experience.of_target(axes[:, :count].T @ modes.basis.T * modes.scale)
    rest = experience.of_target(modes.rest * modes.scale**2).mean(axis=0)
    size = np.sqrt(np.einsum("k,kny->y", variances[:count].clip(min=0), fields**2) / fields.shape[1] + rest)
    size = np.maximum(size, 1e-5 * experience.of_target(modes.scale)[0])
    fields /= size
    fields /= np.sqrt(np.square(fields).sum(axis=2).mean(axis=1)).clip(min=1e-30)[:, None, None]
    return np.pad(fields, ((0, count - len(fields)), (0, 0), (0, 0))), size
