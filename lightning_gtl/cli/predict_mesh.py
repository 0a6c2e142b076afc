"""``gtl predict MESH READINGS``."""

from pathlib import Path

from lightning_gtl.certificate.verdict import Certificate, as_json
from lightning_gtl.cli import stale
from lightning_gtl.cli.notices import plain_warnings, say
from lightning_gtl.cli.outputs import check_outputs
from lightning_gtl.data.mesh_tables import TableOptions
from lightning_gtl.deploy.predictor import Predictor
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import replacing
from lightning_gtl.io.meshes.vtu import series_names

ESTIMATES, CERTIFICATE = "estimates.vtu", "certificate.json"


def predict_mesh(
    mesh: Path, readings: Path, history: Path | None, model: Path | None, out: Path, options: TableOptions
) -> None:
    inputs = [mesh, readings, history, model]
    check_outputs(inputs, out, [ESTIMATES, CERTIFICATE])
    for folder in (path for path in inputs if path and path.is_dir() and out.resolve().is_relative_to(path.resolve())):
        raise InputError(f"the results would be read as a part of {folder} next time: choose another --out")
    with plain_warnings():
        found = Predictor.load(model)._predict_on(mesh, readings, {"history": history}, options)
    check_outputs(inputs, out, [path.name for path in series_names(out / ESTIMATES, len(found.values))])
    earlier = stale.predictions(out)
    # Every file, or none.
    with replacing(out / CERTIFICATE) as verdict:
        verdict.write_text(as_json(found.certificate), encoding="utf-8")
        files = found.to_vtu(out / ESTIMATES)
    stale.remove(earlier, files, inputs)
    snapshots, nodes = found.values.shape[:2]
    say(
        f"Estimated {snapshots} snapshot{'s' * (snapshots > 1)} at {nodes} nodes",
        verdict_line(found.certificate),
        f"Open {files[-1]} in ParaView",
    )


def verdict_line(certificate: Certificate) -> str:
    bound = "" if certificate.bound is None else f" to an RMSE of {certificate.bound:.3g}"
    if certificate.bound_unread is not None:
        bound = f" to an RMSE of {certificate.bound_unread:.3g} at the unread values"
    return f"Certificate: {certificate.verdict}{bound}: {certificate.reason}"
