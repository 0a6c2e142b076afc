"""A model of many graphs: given a new graph's snapshots as a history, and trained on graphs of any level and scale."""

from collections.abc import Callable

import numpy as np

import lightning_gtl as gtl
from benchmarks.simulations import protocol
from benchmarks.simulations.one_graph import verdicts
from benchmarks.simulations.one_graph_fields import FIELDS, pipes
from benchmarks.study import Rows
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.nn.architecture import Relative

_HISTORIES = (0, 2, 4, 16, 50, 200)
_TRAINED, _SNAPSHOTS, _NEW, _TESTED, _STEPS = 140, 8, 6, 32, 400
Draw = Callable[[int, np.random.Generator], gtl.Graph]


def _pressures(snapshots: int, rng: np.random.Generator) -> gtl.Graph:
    """Heads over uneven ground, which the model is not told."""
    graph = pipes(snapshots, rng, nodes=int(rng.integers(120, 180)))
    ground = 3 * np.sin(np.asarray(graph.positions) @ rng.normal(0, 4, (2, 1))) + rng.standard_normal((graph.nodes, 1))
    return gtl.Graph(graph.operator, graph.state - ground, positions=graph.positions)


_DRAWS: dict[str, Draw] = {"transport": FIELDS["transport"], "pipes": _pressures}


def _trained(graphs: list[gtl.Graph], relative: Relative | None = None) -> gtl.Predictor:
    module, data = gtl.DualPathModule(gtl.Architecture(relative=relative)), gtl.GraphDataModule(graphs, protocol.METERS)
    protocol.fit(module, data, None, 0, callbacks=gtl.CertificateCallback(), max_steps=_STEPS, limit_val_batches=0)
    return gtl.Predictor(Model(module.network.eval(), module.calibration))


def _histories(field: str) -> Rows:
    rng, rows = np.random.default_rng(12), []
    predictor = _trained([_DRAWS[field](_SNAPSHOTS, rng) for _ in range(_TRAINED)])
    new = [_DRAWS[field](_TESTED + max(_HISTORIES), rng) for _ in range(_NEW)]
    windows = [
        (graph, graph.target[part], protocol.read(graph, seed)[part])
        for seed, graph in enumerate(new)
        for part in (slice(_TESTED // 2), slice(_TESTED // 2, _TESTED))
    ]
    for count in _HISTORIES:
        found = [predictor.predict(graph, own, graph.target[-count:] if count else None) for graph, _, own in windows]
        _, truths, readings = map(list, zip(*windows, strict=True))
        errors = np.array(
            [np.sqrt(np.square(each.values - truth).mean()) for each, truth in zip(found, truths, strict=True)]
        )
        if not count:
            without = errors
        row = {"field": field, "history": count, "rmse": errors.mean(), "worst over none": (errors / without).max()}
        rows.append(row | verdicts(found, truths, readings))
    return rows


def _moved(graph: gtl.Graph, level: float, scale: float) -> gtl.Graph:
    given = {"descriptors": graph.descriptors, "positions": graph.positions, "unit": scale * graph.unit}
    return gtl.Graph(graph.operator, level + scale * graph.target, **given)


def _levels(varied: str, relative: Relative | None) -> Rows:
    """Errors are in each graph's own scale."""
    rng = np.random.default_rng(13)
    graphs = [FIELDS["transport"](_SNAPSHOTS, rng) for _ in range(_TRAINED + 40)]
    levels = rng.uniform(0, 100, len(graphs)) * (varied != "nothing")
    scales = 10 ** (rng.uniform(-1, 1, len(graphs)) * (varied == "level and scale"))
    graphs = [*map(_moved, graphs, levels, scales)]
    predictor, tested = _trained(graphs[:_TRAINED], relative), graphs[_TRAINED:]
    meters = gtl.Meters((protocol.RATE, protocol.RATE), (protocol.NOISE,))
    readings = [meters.read(each.signal, each.unit, rng) for each in tested]
    found = [*map(predictor.predict, tested, readings)]
    errors = [*map(protocol.rmse, (each.values for each in found), tested, readings)]
    row = {"varied": varied, "relative": relative or "default", "rmse": float(np.mean(errors / scales[_TRAINED:]))}
    return [row | verdicts(found, [each.target for each in tested], readings)]


def main() -> None:
    steps = protocol.started(__doc__, seconds=0)[1]
    rows = [row for field in _DRAWS for row in steps.step(f"history-{field}", _histories, field)]
    steps.table("history", rows, "With a history")
    cases = ("nothing", None), ("level and scale", None), ("level and scale", "nothing")
    rows = [row for case in cases for row in steps.step(f"levels-{case[0]}-{case[1]}", _levels, *case)]
    steps.table("levels", rows, "At different levels")


if __name__ == "__main__":
    main()
