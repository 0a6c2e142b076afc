"""The dashboard's sections and line charts, which the page, TensorBoard and W&B share."""

from typing import NamedTuple

ANSWER, BOUND, TRAINING, SPEED, PAPER = SECTIONS = (
    "Does it transfer, and was training worth it?",
    "Does the bound hold?",
    "Training",
    "Speed",
    "The paper's bound",
)


class Lines(NamedTuple):
    section: str
    labels: dict[str, str]  # by metric
    log: bool = False
    on_page: bool = True

    @property
    def by_step(self) -> bool:
        return next(iter(self.labels)).startswith(("step/", "speed/"))


ERRORS, HELD, PAPER_HELD = "Error by epoch", "Share within the bound", "Share within the paper's bound"
LINES = {
    ERRORS: Lines(
        ANSWER,
        {
            "answer/unread_error": "this model",
            "answer/baseline_error": "the best baseline",
            "answer/untrained_error": "before training",
            "answer/training_error": "this model, where trained",
        },
    ),
    HELD: Lines(BOUND, {"certificate/conformal_pass_rate": "within the bound", "certificate/level": "target"}),
    "Loss": Lines(TRAINING, {"step/loss": "loss"}),
    "Learning rate": Lines(TRAINING, {"step/learning_rate": "learning rate"}),
    "Gradient norm": Lines(TRAINING, {"step/gradient_norm": "before clipping"}, log=True),
    "Reconstruction losses": Lines(
        TRAINING, {"val/student": "student", "val/teacher": "teacher", "val/error": "deployed"}
    ),
    "Size of the training set": Lines(TRAINING, {"expansion/training_graphs": "trained on"}),
    "Share of the pool covered": Lines(TRAINING, {"expansion/coverage": "covered"}, on_page=False),
    "Milliseconds a step": Lines(
        SPEED, {"speed/step_ms": "in all", "speed/data_wait_ms": "waiting for data", "speed/cheb_conv_ms": "cheb_conv"}
    ),
    "Samples per second": Lines(SPEED, {"speed/samples_per_second": "all processes"}, on_page=False),
    "Share of the device's peak": Lines(SPEED, {"speed/share_of_peak": "counted flops"}),
    "Memory in MB": Lines(SPEED, {"speed/host_memory_mb": "host", "speed/device_memory_mb": "device"}, on_page=False),
    PAPER_HELD: Lines(PAPER, {"certificate/pass_rate": "within the bound", "certificate/level": "target"}),
    "Mean squared error and its bound": Lines(
        PAPER,
        {
            "certificate/risk": "student, unseen",
            "certificate/teacher_risk": "teacher, where trained",
            "certificate/quantile_bound": "quantile bound",
        },
        log=True,
    ),
    "Latent distances": Lines(
        PAPER, {f"{name}/w_{end}": f"{name} W_{end}" for name in ("sliced", "sinkhorn") for end in "xc"}, log=True
    ),
}
