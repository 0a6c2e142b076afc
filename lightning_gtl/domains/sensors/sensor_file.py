"""The model file of sensor networks. It keeps the teacher, which reads a site's past."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lightning_gtl.certificate.windows import SeriesCalibration
from lightning_gtl.domains.sensors.network import SensorNetwork, SeriesArchitecture
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.stored_weights import restored
from lightning_gtl.io.tensor_file import SERIES, reading_model, write_model

BUNDLED_NAME = "predictor"
BUNDLED = Path(__file__).with_name(f"{BUNDLED_NAME}.safetensors")


class SensorModel(NamedTuple):
    network: SensorNetwork
    calibration: SeriesCalibration | None


def described(network: SensorNetwork, calibration: SeriesCalibration | None) -> dict[str, object]:
    constants = calibration and asdict(calibration)
    return {"method": SERIES, "architecture": asdict(network.architecture), "calibration": constants}


def save_sensor_model(path: PathLike, network: SensorNetwork, calibration: SeriesCalibration | None) -> None:
    write_model(path, described(network, calibration), network.state_dict())


def load_sensor_model(path: PathLike) -> SensorModel:
    with reading_model(path, SERIES) as (metadata, tensors):
        architecture = SeriesArchitecture(**metadata["architecture"])
        network = restored(partial(SensorNetwork, architecture), tensors, checksummed=True)
        calibration = metadata["calibration"] and SeriesCalibration.from_stored(metadata["calibration"])
        if calibration and len(calibration.codes[0]) != architecture.code:
            raise InputError("its calibration is of another model")
    return SensorModel(network.eval().requires_grad_(False), calibration)
