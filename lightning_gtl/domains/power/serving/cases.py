"""A user's own simulations: folders with a grid, readings and the true voltages, for checking or recalibrating."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.evidence import Outcomes
from lightning_gtl.certificate.risk import SNAPSHOT
from lightning_gtl.certificate.verdict import Certificate
from lightning_gtl.domains.power.estimator import Estimator
from lightning_gtl.domains.power.serving.estimation import Estimation
from lightning_gtl.domains.power.serving.variants import Variants
from lightning_gtl.domains.power.serving.verdicts import verdicts
from lightning_gtl.errors import InputError, listing


@dataclass
class Case:
    """One folder's solved snapshots. Errors are relative to the no-load voltage, as the network's own are."""

    certificate: Certificate
    signals: tuple[torch.Tensor, ...]  # by snapshot: latent, mean predicted variance, misfit
    rmse_pu: float | None = None  # None without a truth.csv, like the next two
    risk: np.ndarray | None = None  # [snapshots]
    errors: np.ndarray | None = None  # [snapshots, live buses, 2], as in ``Outcomes``


def run_case(estimator: Estimator, folder: Path, **options: Any) -> Case:
    """Estimate ``readings.csv`` on ``grid.json``, and compare with ``truth.csv`` if it is there.

    The reader's ``options`` describe the readings. The truth shares only those on times.
    """
    if not folder.is_dir():
        raise InputError(f"the case {folder} is not a folder")
    prepared = estimator.prepare(folder / "grid.json")
    readings, bound = prepared.read(folder / "readings.csv", **options), prepared.bound
    found = Estimation(Variants(bound.model, bound.net, None), readings, {(): np.arange(len(readings.times))})
    live, certificate = bound.node >= 0, verdicts(found)[0]
    # Where a part is dead, the verdict is a refusal, and there is no error to calibrate on.
    solved = np.isfinite(found.columns["bus"]["vm_pu"][:, live]).all(1)
    signals = tuple(torch.from_numpy(found.signals(name)[solved]) for name in ("latent", "variance", "misfit"))
    case = Case(certificate, signals)
    if not ((folder / "truth.csv").exists() and solved.any()):
        return case

    clock = {name: options.get(name) for name in ("day_first", "timezone")}
    truth, times = prepared.read(folder / "truth.csv", **clock), readings.times[solved]
    rows = truth.times.get_indexer(times)
    magnitude, angle = np.moveaxis(truth.values[rows, : len(live)][:, live, :2], -1, 0)
    if (gaps := (rows < 0) | ~np.isfinite(magnitude + angle).all(axis=1)).any():
        raise InputError(f"{folder / 'truth.csv'} lacks vm_pu or va_degree of a live bus at {listing(times[gaps], 3)}")
    idle, at = bound.idle_voltage[live], np.ix_(solved, live)
    estimate = found.columns["bus"]["vm_pu"][at] * np.exp(1j * np.deg2rad(found.columns["bus"]["va_degree"][at])) / idle
    error = estimate - magnitude * np.exp(1j * np.deg2rad(angle)) / idle
    case.rmse_pu, case.risk = float(np.sqrt(np.mean(np.abs(error * idle) ** 2))), (np.abs(error) ** 2).mean(axis=1)
    if bound.conditioned:
        error *= np.abs(estimate) / estimate
    case.errors = np.abs(np.stack([error.real, error.imag], axis=-1)) / found.signals("std")[at]
    return case


def calibration_samples(cases: dict[Path, Case], calibration: Calibration, by_block: bool) -> Outcomes:
    """One sample of the calibrated size from each case, or with ``by_block`` as many disjoint ones as it has."""
    samples, alone, size = [], [], calibration.snapshots
    for folder, case in cases.items():
        if case.risk is None or case.errors is None:
            raise InputError(f"recalibration needs the truth, and {folder} has no truth.csv")
        if len(case.risk) < size:
            raise InputError(f"recalibration needs {size} snapshots in each case, and {folder} has {len(case.risk)}")
        latents, variance, misfit = case.signals
        errors, risk = torch.from_numpy(case.errors), torch.from_numpy(case.risk)
        # Consecutive, since interleaved blocks of a time series would be near copies of each other.
        blocks = torch.arange(len(risk) // size * size).view(-1, size)
        for block in blocks if by_block else [torch.arange(size) * len(risk) // size]:
            means = (each[block].mean() for each in (variance, misfit))
            alone.append(torch.stack([each[block[0]] for each in (risk, variance, misfit)]))
            samples.append(
                (latents[block], *means, torch.tensor(errors.shape[1]), risk[block].mean(), errors[block].flatten(0, 1))
            )
    *by_sample, by_value = zip(*samples, strict=True)
    single = torch.stack(alone) if SNAPSHOT in calibration.constants else None
    return Outcomes(*map(torch.stack, by_sample), errors=torch.cat(by_value), alone=single)  # type: ignore[misc]
