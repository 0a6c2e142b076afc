"""A network's errors on tasks whose truth is known, beside the fixed estimates'."""

from lightning_gtl.certificate.evidence import Evidence, baseline_errors
from lightning_gtl.certificate.risk import risk_model_of
from lightning_gtl.data.batch import Batch
from lightning_gtl.domains.sensors.batches import for_evaluation, task_batch
from lightning_gtl.domains.sensors.tasks import Task
from lightning_gtl.nn.network import DualPathNetwork

MODEL = "model"


def batch_of(task: Task) -> Batch:
    return task_batch([for_evaluation(task)], [task.name])


def evidence_of(network: DualPathNetwork, batch: Batch) -> Evidence:
    return risk_model_of(network.domain).evidence(network, batch)


def errors_of(network: DualPathNetwork, batch: Batch) -> list[dict[str, float]]:
    """Without the history and with it: each method's mean squared error, in the readings' variances."""
    errors = {MODEL: evidence_of(network, batch).student_risk} | baseline_errors(network.domain, batch)
    return [{name: float(each[row]) for name, each in errors.items()} for row in range(len(batch.names))]
