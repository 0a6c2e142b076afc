"""What certificate.json holds, and the labels that follow from it."""

from typing import NotRequired, TypedDict

from lightning_gtl.certificate.answer import UNTRAINED, Answer
from lightning_gtl.certificate.scores import Case

REPORT_FORMAT = 2


class Report(TypedDict):
    format: int
    answer: Answer
    distance: str
    level: float
    teacher: bool  # without one, the student stands in
    tolerance: float
    noun: str
    node_noun: str
    units: str
    target_names: list[str]  # of the channels, if the domain names them
    snapshots: int | None  # of each graph, if they have equally many
    bounds_unread: bool  # whether risks and bounds are of the unread values, and not of all
    calibration_graphs: int
    summary: dict[str, float]
    graphs: dict[str, list]  # by column
    worst: Case | None
    typical: NotRequired[Case | None]  # the median graph's median snapshot, if it has maps
    latents: dict[str, list[list[float]]]
    history: list[dict[str, float]]  # a validation that only expanded has no certificate's metrics


def error_label(answer: Answer) -> str:
    return f"{answer['measure']}, in {answer['units']}" if answer["units"] else answer["measure"]


def distance_label(report: Report) -> str:
    names = {"sliced": "sliced Wasserstein", "sinkhorn": "Sinkhorn"}
    return names[report["distance"]]


def errors_by_method(answer: Answer) -> dict[str, float]:
    untrained = {} if answer["untrained_error"] is None else {UNTRAINED: answer["untrained_error"]}
    return {"this model": answer["error"]} | untrained | answer["baselines"]


def worst_channel(report: Report, case: Case) -> str:
    if (channel := case["channel"]) is None:
        return "class"
    return report["target_names"][channel] if report["target_names"] else f"channel {channel}, in {report['units']}"


def ranked(case: Case) -> dict[str, object]:
    """The columns of the worst case's table, whose rows are in the order of the truth."""
    return {name: column for name, column in case.items() if name != "maps"}
