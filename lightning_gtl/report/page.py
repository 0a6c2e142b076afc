"""HTML pages that need no other file."""

import base64
import io

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lightning_gtl.certificate.answer import plural
from lightning_gtl.errors import listing
from lightning_gtl.gauge.graph import FeatureGraph
from lightning_gtl.gauge.substructures import Substructures
from lightning_gtl.report.contents import Report, distance_label, error_label
from lightning_gtl.report.curves import Curves
from lightning_gtl.report.figures import mapped_cases, training_figures
from lightning_gtl.report.gauge_figures import drawn_nodes
from lightning_gtl.report.sensor_map import sensor_maps
from lightning_gtl.report.sensor_plots import sensor_plots
from lightning_gtl.report.sensor_result import SensorResult
from lightning_gtl.report.timelines import MOST_POINTS, window_plot

ROWS = 15


def _data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def render(template: str, figures: dict[str, Figure], **values: object) -> str:
    loader = jinja2.PackageLoader("lightning_gtl", "report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"short": "{:.3g}".format, "percent": lambda share: f"{100 * share:.3g}%"}
    # For what the user set, such as a limit: 1.055 is not 1.05.
    environment.filters["exact"] = "{:.7g}".format
    environment.filters |= {"plural": plural, "data_uri": _data_uri}
    return environment.get_template(template).render(figures=figures, **values)


def render_report(report: Report, curves: Curves | None = None) -> str:
    """The page of a training run, from the contents of its certificate.json and its steps."""
    graphs, curves = pd.DataFrame(report["graphs"]).sort_values("unread_error", ascending=False), curves or Curves()
    return render(
        "training.html",
        {},
        sections=training_figures(report, curves),
        report=report,
        mapped=len(mapped_cases(report)),
        label=error_label(report["answer"]),
        distance=distance_label(report),
        graphs=graphs.to_dict("records"),
        bound=graphs["rmse_bound"].median(),
        backend=curves.backend,
        speed=pd.DataFrame(curves.speed),
    )


def render_substructures(graph: FeatureGraph, found: Substructures, figure: Figure) -> str:
    members = found.nodes.groupby("component")["node"]
    best = found.components.head(ROWS)
    return render(
        "substructures.html",
        {"Errors and substructures": figure},
        name=graph.name,
        nodes=graph.nodes,
        drawn=len(drawn_nodes(graph, found)),
        tau=found.tau,
        count=len(found.components),
        covered=int(found.components["nodes"].sum()),
        components=best.assign(members=[listing(members.get_group(each)) for each in best["component"]]).to_dict(
            "records"
        ),
    )


def render_prediction(result: SensorResult) -> str:
    """The page of a sensor network. Its size does not grow with the sensors or the snapshots."""
    (snapshots, sensors, _), certified = result.values.shape, result.windows["verdict"].to_numpy() == "certified"
    fullest = snapshots - 1 - int(result.read[::-1, :, 0].sum(axis=1).argmax())
    bound = "bound_unread", "bound on the RMSE\nof unread values"
    return render(
        "prediction.html",
        sensor_maps(result, fullest),
        result=result,
        snapshots=snapshots,
        sensors=sensors,
        time=result.series.times[fullest],
        plots=sensor_plots(result) if snapshots > 1 else {},
        binned=snapshots > MOST_POINTS,
        verdicts={"Verdicts over time": window_plot(result.windows, result.series.times, *bound)}
        if len(certified) > 1
        else {},
        failing=int((~certified).sum()),
        windows=result.windows.iloc[np.argsort(certified, kind="stable")[:ROWS]].to_dict("records"),
        findings=result.findings.head(ROWS).to_dict("records"),
    )
