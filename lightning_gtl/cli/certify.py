"""``gtl certify``."""

from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from lightning_gtl.certificate.calibration import fewest_graphs
from lightning_gtl.certificate.risk import recalibrate
from lightning_gtl.cli.notices import plain_warnings, say
from lightning_gtl.deploy.model_file import save_model
from lightning_gtl.domains.power.estimator import Estimator
from lightning_gtl.domains.power.serving.cases import Case, calibration_samples, run_case
from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.files import check_folder

PASSED, FAILED, UNDECIDED = 0, 1, 3


def _outcome(case: Case, tolerance: float | None) -> tuple[int, str]:
    certificate = case.certificate
    truth = "" if case.rmse_pu is None else f" The true RMSE is {case.rmse_pu:.3g} pu."
    if certificate.bound_pu is None:
        return (
            FAILED if certificate.verdict == "refused" else UNDECIDED,
            f"{certificate.verdict}: {certificate.reason}.{truth}",
        )
    line = f"certified to an RMSE of {certificate.bound_pu:.3g} pu.{truth}"
    if case.rmse_pu is not None and case.rmse_pu > certificate.bound_pu:
        return FAILED, f"{line} The bound does not hold."
    if tolerance is not None and certificate.bound_pu > tolerance:
        return FAILED, f"{line} The bound is past the tolerance of {tolerance:g} pu."
    return PASSED, line


def certify(
    cases: list[Path], model: Path | None, tolerance: float | None, recalibrate_to: Path | None, **options: Any
) -> int:
    estimator = Estimator.load(model)
    network, calibration = estimator.model
    if calibration is None:
        raise InputError("the model has no reference latents to certify against: train it with CertificateCallback")
    if tolerance is not None and not tolerance > 0:
        raise InputError(f"--tolerance must be above 0, not {tolerance}")
    if recalibrate_to is not None:
        check_folder(recalibrate_to.parent)
    results = {}
    for folder in tqdm(dict.fromkeys(cases), desc="Cases", delay=2, leave=False):
        with blaming(folder), plain_warnings(f"{folder}: "):
            results[folder] = run_case(estimator, folder, **options)

    if recalibrate_to is None:
        codes = set()
        for folder, case in results.items():
            code, line = _outcome(case, tolerance)
            codes.add(code)
            say(f"{folder}: {line}")
        return FAILED if FAILED in codes else max(codes)

    needed = fewest_graphs(calibration.level)
    by_block = len(results) < needed
    samples = calibration_samples(results, calibration, by_block)
    if len(samples.nodes) < needed:
        raise InputError(
            f"level {calibration.level} needs {needed} cases, or {needed} blocks of {calibration.snapshots} snapshots "
            f"among fewer cases, and these have {len(samples.nodes)} blocks"
        )
    save_model(recalibrate_to, network, recalibrate(calibration, samples))
    scope = "new snapshots of these same grids" if by_block else "new grids like these"
    print(f"Wrote {recalibrate_to}, calibrated on {len(samples.nodes)} samples. Its guarantee covers {scope}.")
    return PASSED
