"""Truth, estimate, error and interval on one graph, at its nodes' positions."""

import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lightning_gtl.certificate.answer import plural
from lightning_gtl.certificate.scores import Case, Maps
from lightning_gtl.report.contents import Report, worst_channel
from lightning_gtl.report.surface import Surface

_WIDTH, _DPI = 11.0, 120
_BLUE, _ORANGE, _RED, _GREY = "#0072b2", "#e69f00", "#d55e00", "#bbbbbb"
_ERROR, _INTERVAL = "Error: estimate - truth", "Half-width of the 95% interval"
# Past this share of the nodes, the sensors' marks would hide the field.
_MOST_MARKED = 0.5


class _Panel(NamedTuple):
    title: str
    values: np.ndarray  # [N], NaN at a gap
    colours: Colormap
    scale: Normalize
    ticks: dict[float, str] | None = None  # only classes have them
    only_sensors: bool = False


def case_maps(report: Report, case: Case) -> Figure:
    maps = case["maps"]
    points = _varying(np.array(maps["positions"]).T)
    panels = _class_panels(maps) if case["channel"] is None else _field_panels(maps)
    sensors = maps["sensors"] if len(maps["sensors"]) <= _MOST_MARKED * len(points) else []
    if "baseline" in maps:
        panels = _beside_baseline(panels, maps, points.shape[1])
        panels = [each for each in panels if sensors or not each.only_sensors]
    figure = Figure(dpi=_DPI, layout="compressed")
    draw = (_along_a_line, _in_a_plane, _in_space)[points.shape[1] - 1]
    draw(figure, points, panels, sensors)
    figure.supxlabel(_footnote(report, case, bool(sensors)), fontsize="medium", color="#444444")
    return figure


def _varying(points: np.ndarray) -> np.ndarray:
    """A flat mesh may come with three coordinates."""
    spans = np.ptp(points, axis=0)
    return points[:, spans > 1e-4 * spans.max()] if spans.any() else points[:, :1]


def _footnote(report: Report, case: Case, marked: bool) -> str:
    maps, nodes = case["maps"], plural(report["node_noun"])
    parts = [f"Shown: {worst_channel(report, case)}."]
    if maps["sensors"]:
        parts.append("Rings mark the sensors." if marked else f"Most {nodes} were read, so the sensors are not marked.")
    if "baseline" in maps:
        parts.append(f"The best baseline is {next(iter(report['answer']['baselines']))}.")
    if None in maps["truth"]:
        parts.append("Where it is grey or missing, the truth is unknown.")
    if len(maps["truth"]) < maps["nodes"]:
        parts.append(f"From {len(maps['truth']):,} of {maps['nodes']:,} {nodes}.")
    return textwrap.fill(" ".join(parts), 140)


def _floats(values: list[float | None]) -> np.ndarray:
    return np.array(values, dtype=float)


def _range(*values: np.ndarray) -> tuple[float, float]:
    known = np.concatenate([each[np.isfinite(each)] for each in values])
    return (known.min(), known.max()) if len(known) else (0, 0)


def _field_panels(maps: Maps) -> list[_Panel]:
    truth, estimate, error = _floats(maps["truth"]), _floats(maps["estimate"]), _floats(maps["error"])
    low, high = _range(truth, estimate)
    shared = Normalize(low, high) if low < high else Normalize(low - 1, high + 1)
    largest = _range(np.abs(error))[1] or 1
    panels = [
        _Panel("Truth", truth, colormaps["viridis"], shared),
        _Panel("Estimate", estimate, colormaps["viridis"], shared),
        _Panel(_ERROR, error, colormaps["RdBu_r"], Normalize(-largest, largest)),
    ]
    if "interval" in maps and np.isfinite(interval := _floats(maps["interval"])).any():
        panels.append(_Panel(_INTERVAL, interval, colormaps["YlOrBr"], Normalize(0, _range(interval)[1] or 1)))
    return panels


def _beside_baseline(panels: list[_Panel], maps: Maps, axes: int) -> list[_Panel]:
    """From the sensors to the truth in the first row, and below them the interval, the baseline and the error."""
    truth, estimate, error, *interval = panels
    baseline = estimate._replace(title="best baseline", values=_floats(maps["baseline"]))
    if axes == 1:
        return [*panels, baseline]
    is_read = np.isin(np.arange(len(truth.values)), maps["sensors"])

    def scored(panel: _Panel, title: str) -> _Panel:
        errors = (panel.values - truth.values)[~is_read]
        known = errors[np.isfinite(errors)]
        rmse = f": RMSE {np.sqrt(np.mean(known**2)):.3g}" if len(known) else ""
        return panel._replace(title=title + rmse)

    count = len(maps["sensors"])
    read = truth._replace(title=f"{count:,} sensor{'s' * (count != 1)}", only_sensors=True)
    return [read, scored(estimate, "Estimate"), truth, *interval, scored(baseline, "Best baseline"), error]


def _class_panels(maps: Maps) -> list[_Panel]:
    truth, estimate = _floats(maps["truth"]), _floats(maps["estimate"])
    count = int(_range(truth, estimate)[1]) + 1
    # The palette's eighth colour is a grey, which stands for a gap.
    few = count <= 7
    colours = ListedColormap(colormaps["tab10"](range(count))) if few else colormaps["turbo"].resampled(count)
    scale = Normalize(-0.5, count - 0.5)
    ticks = {float(each): str(each) for each in range(0, count, -(-count // 10))}
    verdicts = ListedColormap(["#dcebf5", _RED])
    return [
        _Panel("True class", truth, colours, scale, ticks),
        _Panel("Estimated class", estimate, colours, scale, ticks),
        _Panel("Error", _floats(maps["error"]), verdicts, Normalize(-0.5, 1.5), {0: "right", 1: "wrong"}),
    ]


def _grid(figure: Figure, count: int, aspect: float, **options: Any) -> list[Axes]:
    """Axes for panels whose height is ``aspect`` times their width: in one row if they are tall, or only three."""
    columns = 3 if count > 4 else count if aspect > 1.3 or (count == 3 and aspect > 0.6) else 2
    rows = -(-count // columns)
    height = np.clip(aspect * (_WIDTH / columns - 1.0), 1.2, 3.8)
    figure.set_size_inches(_WIDTH, rows * (height + 0.45) + 0.35)
    return [figure.add_subplot(rows, columns, index + 1, **options) for index in range(count)]


def _label(figure: Figure, axes: Axes, panel: _Panel, shrink: float = 1.0) -> None:
    axes.set_title(panel.title, fontsize="medium")
    bar = figure.colorbar(ScalarMappable(panel.scale, panel.colours), ax=axes, pad=0.02, shrink=shrink)
    bar.outline.set_visible(False)
    if panel.ticks is not None:
        bar.set_ticks(list(panel.ticks), labels=list(panel.ticks.values()))
    else:
        bar.locator = MaxNLocator(5)


def _mark(axes: Axes, places: np.ndarray, scale: float = 1.0) -> None:
    """Black within white shows on any colour, and an empty ring leaves the value in view."""
    size = scale * np.clip(40 / np.sqrt(max(len(places), 1)), 1.5, 6)
    axes.plot(*places.T, "o", ms=size, mfc="none", mec="white", mew=size / 2.7, zorder=5)
    axes.plot(*places.T, "o", ms=size, mfc="none", mec="black", mew=size / 6, zorder=6, label="sensor")


def _dots(axes: Axes, points: np.ndarray, values: np.ndarray, panel: _Panel, sizes: Any, **options: Any) -> None:
    colours = panel.colours.with_extremes(bad=_GREY)(panel.scale(np.ma.masked_invalid(values)))
    axes.scatter(*points.T, **{"s": sizes, "c": colours, "linewidths": 0} | options)


def _sensors_among_nodes(axes: Axes, points: np.ndarray, panel: _Panel, sensors: list[int]) -> None:
    axes.plot(*points.T, ".", ms=2, mew=0, color=_GREY, zorder=1)
    size = np.clip(2000 / max(len(sensors), 1), 4, 50)
    _dots(axes, points[sensors], panel.values[sensors], panel, size, zorder=3, clip_on=False)


def _in_a_plane(figure: Figure, points: np.ndarray, panels: list[_Panel], sensors: list[int]) -> None:
    surface, spans = Surface.through(points), np.ptp(points, axis=0)
    loose = np.ones(len(points), dtype=bool) if surface is None else surface.loose
    scale = 0.7 if len(panels) > 4 else 1.0
    margin = 0.015 * spans.max()
    (left, bottom), (right, top) = points.min(axis=0) - margin, points.max(axis=0) + margin
    for axes, panel in zip(_grid(figure, len(panels), spans[1] / spans[0]), panels, strict=True):
        if surface is not None and not panel.only_sensors:
            image = np.ma.masked_invalid(surface.image(panel.values, blend=panel.ticks is None))
            pixels = panel.colours.with_extremes(bad=_GREY)(panel.scale(image))
            pixels[~surface.inside, 3] = 0
            axes.imshow(pixels, extent=surface.extent, origin="lower")
        if surface is not None:
            # A small error is nearly white, as a hole is.
            axes.plot(*surface.outline.T, color="#555555", linewidth=0.6)
        if panel.only_sensors:
            _sensors_among_nodes(axes, points, panel, sensors)
        else:
            _dots(axes, points[loose], panel.values[loose], panel, np.clip(12_000 / len(points), 4, 40))
            _mark(axes, points[sensors], scale)
        axes.set(aspect="equal", xlim=(left, right), ylim=(bottom, top))
        axes.set_axis_off()
        _label(figure, axes, panel)


def _prominence(panel: _Panel) -> np.ndarray:
    """[N] from 0 to 1: how far a value is from the usual one."""
    known = np.isfinite(panel.values)
    usual = 0 if panel.title == _ERROR or not known.any() else np.median(panel.values[known])
    distance = np.nan_to_num(np.abs(panel.values - usual))
    return distance / distance.max() if distance.any() else np.full(len(distance), 0.3)


def _in_space(figure: Figure, points: np.ndarray, panels: list[_Panel], sensors: list[int]) -> None:
    """Usual values get small dots, so that what happens inside the body shows through them."""
    figure.set_layout_engine("constrained")
    largest = np.clip(2500 / np.sqrt(len(points)), 20, 120)
    grid: list[Any] = _grid(figure, len(panels), 0.75, projection="3d", proj_type="ortho", computed_zorder=False)
    for axes, panel in zip(grid, panels, strict=True):
        share = 0.12 + 0.88 * _prominence(panel) if panel.ticks is None else 0.4
        if panel.only_sensors:
            _sensors_among_nodes(axes, points, panel, sensors)
        else:
            _dots(axes, points, panel.values, panel, largest * share, depthshade=False, clip_on=False)
            _mark(axes, points[sensors])
        limits = {f"{name}lim": (own.min(), own.max()) for name, own in zip("xyz", points.T, strict=True)}
        axes.set(xticks=[], yticks=[], zticks=[], **limits)
        for each in (axes.xaxis, axes.yaxis, axes.zaxis):
            each.set_pane_color("#e4e4e4")
            each.line.set_color(_GREY)
        axes.set_box_aspect(np.ptp(points, axis=0), zoom=1.08)
        _label(figure, axes, panel, shrink=0.8)


def _along_a_line(figure: Figure, points: np.ndarray, panels: list[_Panel], sensors: list[int]) -> None:
    figure.set_layout_engine("constrained")
    figure.set_size_inches(_WIDTH, 5.2)
    above, below = figure.subplots(2, 1, sharex=True, height_ratios=(3, 2))
    x = (points[:, 0] - points.min()) / (np.ptp(points) or 1)
    order = np.argsort(x, kind="stable")
    truth, estimate, error = (panel.values[order] for panel in panels[:3])
    interval = [panel.values[order] for panel in panels[3:4] if panel.title == _INTERVAL]
    # Dots keep a value between two gaps in view.
    style = {"marker": ".", "ms": 3, "drawstyle": "default" if panels[0].ticks is None else "steps-mid"}
    above.plot(x[order], truth, color="black", label="truth", **style)
    above.plot(x[order], estimate, color=_BLUE, label="estimate", **style)
    for baseline in panels[3 + len(interval) :]:
        above.plot(x[order], baseline.values[order], color=_ORANGE, linewidth=1, label=baseline.title)
    below.plot(x[order], error, color=_RED, **style)
    for width in interval:
        for axes, centre in ((above, estimate), (below, 0)):
            axes.fill_between(
                x[order], centre - width, centre + width, color=_BLUE, alpha=0.2, lw=0, label="95% interval"
            )
    for axes, panel in ((above, panels[1]), (below, panels[2])):
        if sensors:
            _mark(axes, np.column_stack([x, panel.values])[sensors])
        if panel.ticks is not None:
            axes.set_yticks(list(panel.ticks), list(panel.ticks.values()))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    above.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, frameon=False)
    below.set(xlabel="position, as a share of the length", ylabel="error")
