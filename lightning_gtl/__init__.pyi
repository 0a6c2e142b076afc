from .certificate.verdict import Certificate as Certificate
from .data.graph import Graph as Graph
from .data.meters import Meters as Meters
from .data.observation import Observation as Observation
from .data.observation import Screened as Screened
from .deploy.estimator import Estimator as Estimator
from .deploy.estimator import PreparedGrid as PreparedGrid
from .deploy.predictor import Prediction as Prediction
from .deploy.predictor import Predictor as Predictor
from .deploy.result import Result as Result
from .errors import InputError as InputError
from .inference.gaussian import GaussianUpdate as GaussianUpdate
from .inference.posterior import Posterior as Posterior
from .nn.architecture import Architecture as Architecture
from .nn.domain import Domain as Domain
from .nn.losses import Objective as Objective
from .power.feeders import FeederFamily as FeederFamily
from .report.dashboard import wandb_workspace as wandb_workspace
from .training.callback import CertificateCallback as CertificateCallback
from .training.datamodules import GraphDataModule as GraphDataModule
from .training.modules import DualPathModule as DualPathModule
from .training.modules import StudentModule as StudentModule
from .training.modules import TeacherModule as TeacherModule
from .training.simulated import FeederDataModule as FeederDataModule
from .training.simulated import GraphonDataModule as GraphonDataModule
from .training.simulated import GridDataModule as GridDataModule

__version__: str
