"""The files of ``gtl predict``: each rank writes its own graphs' arrays, and rank 0 the table of them all."""

import hashlib
import re
from pathlib import Path

import numpy as np
import pandas as pd
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_gtl.data.mesh_tables import MeshReadings
from lightning_gtl.deploy.meshes import MeshEstimates
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.files import replacing
from lightning_gtl.report.tables import write_files
from lightning_gtl.training.collate import Collated
from lightning_gtl.training.ranks import gathered

TABLE = "predictions.csv"


def _file_name(name: str) -> str:
    """A graph's name is the user's text, and may be a path."""
    plain = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[-60:] or "graph"
    return f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:10]}.npz"


class PredictionWriter(Callback):
    def __init__(self, folder: Path) -> None:
        self._folder, self._rows = folder, list[dict[str, object]]()

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: list[dict[str, object]], batch: object, *_: object
    ) -> None:
        meshes = {graph.name: graph.on_mesh for graph in batch.graphs} if isinstance(batch, Collated) else {}
        for found in outputs:
            arrays = {key: value.numpy() for key, value in found.items() if isinstance(value, Tensor)}
            file = _file_name(str(found["name"]))
            with replacing(self._folder / file) as scratch, scratch.open("wb") as opened:
                np.savez(opened, allow_pickle=False, **arrays)
            if on_mesh := meshes.get(str(found["name"])):
                readings = MeshReadings(arrays["readings"], np.arange(len(arrays["readings"])), on_mesh.fields)
                estimates = (arrays[name] for name in ("values", "low", "high"))
                MeshEstimates.of(on_mesh, readings).write((self._folder / file).with_suffix(".vtu"), *estimates)
            self._rows.append({key: value for key, value in found.items() if key not in arrays} | {"file": file})

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        rows = [row for share in gathered(trainer, self._rows) for row in share]
        table = pd.DataFrame(rows, columns=["name", "file", "verdict", "bound", "reason"]).astype({"bound": float})
        if len(repeated := table["name"][table["name"].duplicated()].unique()):
            raise InputError(
                f"{listing(repeated, 3)} came more than once: give each graph its own name, and each rank its own part "
                "of a stream"
            )
        if trainer.is_global_zero:
            write_files(self._folder, {TABLE: table.sort_values("name")})
            print(f"Wrote {TABLE} and the arrays of {len(table)} graphs into {self._folder}")
