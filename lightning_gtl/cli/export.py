"""``gtl export``."""

from pathlib import Path

from lightning_gtl.cli.outputs import check_outputs
from lightning_gtl.deploy.export import export_onnx
from lightning_gtl.deploy.model_file import BUNDLED, load_model


def export(model: Path | None, out: Path) -> None:
    model = model or BUNDLED["estimator"]
    check_outputs([model], out.parent, [out.name])
    gap = export_onnx(load_model(model)[0], out)
    print(f"Wrote {out}. onnxruntime agrees with torch to {gap:.1g}.")
