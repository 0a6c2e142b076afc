"""report.html: one page that needs no other file."""

import base64
import io
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from lightning_gtl.report.figures import training_figures


def _data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def render_report(report: dict[str, Any]) -> str:
    """The page for the contents of a certificate.json."""
    source = files("lightning_gtl.report").joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    return template.render(
        report=report,
        summary=report["summary"],
        graphs=pd.DataFrame(report["graphs"]).sort_values("risk", ascending=False).to_dict("records"),
        figures={caption: _data_uri(figure) for caption, figure in training_figures(report).items()},
    )
