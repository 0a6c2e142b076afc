"""The files of ``gtl predict``: each rank writes its own graphs' arrays, and rank 0 the table of them all."""

import hashlib
import re
from pathlib import Path

import numpy as np
import pandas as pd
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_gtl.cli import stale
from lightning_gtl.data.mesh_tables import MeshReadings
from lightning_gtl.deploy.meshes import MeshEstimates
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.files import replacing
from lightning_gtl.report.tables import write_files
from lightning_gtl.training.collate import Collated
from lightning_gtl.training.ranks import gathered

TABLE = "predictions.csv"
_COLUMNS = ["name", "file", "verdict", "bound", "reason"]


def _file_name(name: str) -> str:
    """A graph's name is the user's text, and may be a path."""
    plain = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[-60:] or "graph"
    return f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:10]}.npz"


def _earlier_files(folder: Path) -> list[list[Path]]:
    """The arrays that an earlier run's table names, and their meshes."""
    text = (folder / TABLE).read_text(encoding="utf-8", errors="replace") if (folder / TABLE).is_file() else ""
    names = re.findall(r',"?([A-Za-z0-9-]+-[0-9a-f]{10}\.npz)"?,', text) if text.startswith(",".join(_COLUMNS)) else []
    meshes = [files for name in names for files in stale.mesh_estimates((folder / name).with_suffix(".vtu"))]
    return [[folder / name] for name in names] + meshes


class PredictionWriter(Callback):
    def __init__(self, folder: Path) -> None:
        self._folder, self._rows = folder, list[dict[str, object]]()
        self._earlier, self._written = _earlier_files(folder), list[Path]()

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: list[dict[str, object]], batch: object, *_: object
    ) -> None:
        meshes = {graph.name: graph.on_mesh for graph in batch.graphs} if isinstance(batch, Collated) else {}
        for found in outputs:
            arrays = {key: value.numpy() for key, value in found.items() if isinstance(value, Tensor)}
            file = _file_name(str(found["name"]))
            with replacing(self._folder / file) as scratch, scratch.open("wb") as opened:
                np.savez(opened, allow_pickle=False, **arrays)
            self._written.append(self._folder / file)
            if on_mesh := meshes.get(str(found["name"])):
                readings = MeshReadings(arrays["readings"], np.arange(len(arrays["readings"])), on_mesh.fields)
                estimates = (arrays[name] for name in ("values", "low", "high"))
                path = (self._folder / file).with_suffix(".vtu")
                self._written += MeshEstimates.of(on_mesh, readings).write(path, *estimates)
            self._rows.append({key: value for key, value in found.items() if key not in arrays} | {"file": file})

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        rows = [row for share in gathered(trainer, self._rows) for row in share]
        table = pd.DataFrame(rows, columns=_COLUMNS).astype({"bound": float})
        if len(repeated := table["name"][table["name"].duplicated()].unique()):
            raise InputError(
                f"{listing(repeated, 3)} came more than once: give each graph its own name, and each rank its own part "
                "of a stream"
            )
        written = [path for share in gathered(trainer, self._written) for path in share]
        if trainer.is_global_zero:
            write_files(self._folder, {TABLE: table.sort_values("name")})
            stale.remove(self._earlier, written)
            print(f"Wrote {TABLE} and the arrays of {len(table)} graphs into {self._folder}")
