"""``gtl estimate``."""

import sys
import warnings
from pathlib import Path

from lightning_gtl.deploy.estimator import Estimator
from lightning_gtl.deploy.result import write_result
from lightning_gtl.files import check_folder


def estimate(grid: Path, readings: Path, model: Path | None, out: Path) -> None:
    check_folder(out)
    prepared = Estimator.load(model).prepare(grid)
    with warnings.catch_warnings(record=True) as notices:
        result = prepared.estimate(readings)
    for notice in notices:
        print(f"gtl: warning: {notice.message}", file=sys.stderr)
    write_result(result, out, keep=(grid, readings))

    solved = result.bus.groupby("time")["vm_pu"].count() > 0
    print(f"Estimated {solved.sum()} of {len(solved)} snapshots at {result.bus['bus'].nunique()} buses, into {out}")
    if len(result.rejected):
        print(f"Set aside {len(result.rejected)} readings: see {out / 'rejected.csv'}")
    certificate = result.certificate
    bound = "" if certificate.bound_pu is None else f" to an RMSE of {certificate.bound_pu:.2g} pu"
    print(f"Certificate: {certificate.verdict}{bound}: {certificate.reason}")
