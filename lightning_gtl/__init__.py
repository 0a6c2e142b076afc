"""Graph models that transfer to unseen graphs, and say how far to trust them.

Names load on first use, so that deployment never imports Lightning and ``gtl --help`` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_gtl.errors import InputError

if TYPE_CHECKING:
    from lightning_gtl.certificate.verdict import Certificate
    from lightning_gtl.data.graph import Graph
    from lightning_gtl.data.meters import Meters
    from lightning_gtl.deploy.estimator import Estimator, PreparedGrid
    from lightning_gtl.deploy.predictor import Prediction, Predictor
    from lightning_gtl.deploy.result import Result
    from lightning_gtl.nn.architecture import Architecture
    from lightning_gtl.nn.losses import Objective
    from lightning_gtl.power.feeders import FeederFamily
    from lightning_gtl.report.dashboard import wandb_workspace
    from lightning_gtl.training.callback import CertificateCallback
    from lightning_gtl.training.datamodules import GraphDataModule
    from lightning_gtl.training.modules import DualPathModule, StudentModule, TeacherModule
    from lightning_gtl.training.simulated import FeederDataModule, GraphonDataModule, GridDataModule

__version__ = "0.1.0"

__all__ = [
    "Architecture",
    "Certificate",
    "CertificateCallback",
    "DualPathModule",
    "Estimator",
    "FeederDataModule",
    "FeederFamily",
    "Graph",
    "GraphDataModule",
    "GraphonDataModule",
    "GridDataModule",
    "InputError",
    "Meters",
    "Objective",
    "Prediction",
    "Predictor",
    "PreparedGrid",
    "Result",
    "StudentModule",
    "TeacherModule",
    "wandb_workspace",
]

_HOMES = {
    "Architecture": "nn.architecture",
    "Certificate": "certificate.verdict",
    "CertificateCallback": "training.callback",
    "DualPathModule": "training.modules",
    "Estimator": "deploy.estimator",
    "FeederDataModule": "training.simulated",
    "FeederFamily": "power.feeders",
    "Graph": "data.graph",
    "GraphDataModule": "training.datamodules",
    "GraphonDataModule": "training.simulated",
    "GridDataModule": "training.simulated",
    "Meters": "data.meters",
    "Objective": "nn.losses",
    "Prediction": "deploy.predictor",
    "Predictor": "deploy.predictor",
    "PreparedGrid": "deploy.estimator",
    "Result": "deploy.result",
    "StudentModule": "training.modules",
    "TeacherModule": "training.modules",
    "wandb_workspace": "report.dashboard",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
