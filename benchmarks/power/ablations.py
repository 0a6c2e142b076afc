"""What each part adds, and whether the dual path forgets less than a single encoder. All at 30% metering."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch

import lightning_gtl as gtl
from benchmarks.power.protocol import SIZES, expanded, feeders, module
from benchmarks.study import Rows, Study
from lightning_gtl.data.batch import collate
from lightning_gtl.domains.power.screening import system_of
from lightning_gtl.domains.power.solver.system import on_pattern
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.losses import squared_error
from lightning_gtl.training import checkpoints

OLD, NEW = gtl.FeederFamily(buses=(14, 22)), gtl.FeederFamily(buses=(30, 38))


class SingleEncoder(gtl.DualPathModule):
    def _build(self, architecture: Architecture, channels: Channels) -> None:
        super()._build(architecture, channels)
        self.network.teacher = None


@torch.no_grad()
def rmse(trained: Any, data: gtl.FeederDataModule, shuffle: bool = False) -> float:
    """On the test feeders. Shuffled ones keep their readings."""
    network, errors, rng = trained.network.eval(), [], np.random.default_rng(0)
    for graph in data.splits["test"]:
        readings = data.test_meters.read_graph(graph, snapshots := np.arange(graph.snapshots), rng)
        order = rng.permutation(graph.nodes)
        if shuffle:
            graph, readings = renumbered(graph, order), readings[:, order]
        batch = collate([graph], [snapshots], [readings], network.domain._observe)
        errors.append(squared_error(network(batch)[1].mean, batch.target, batch))
    return float(torch.cat(errors).mean().sqrt())


def renumbered(graph: gtl.Graph, order: np.ndarray) -> gtl.Graph:
    """Every array in the new order, with the eigenvectors and the solver's elimination found anew."""
    arrays = {name: getattr(graph, name)[:, order] for name in ("signal", "target")}
    operator, old = graph.operator[order][:, order], system_of(graph)
    moved = gtl.Graph(
        operator, graph.state[:, order], descriptors=graph.descriptors[order], unit=graph.unit[order], **arrays
    )
    by_node = {name: getattr(old, name)[order] for name in ("slack", "rating", "unit", "usual")}
    moved.physics = old._replace(**on_pattern(operator, by_node["slack"]), **by_node)
    return moved


def ablate(study: Study, form: str, seed: int) -> Rows:
    size = SIZES[study.size]
    # Without the physics to start from, "direct" needs longer before any part can show.
    epochs = size.ablation_epochs * (3 if form == "direct" else 1)
    data, found = feeders(size, size.ablation_pool, seed), {}

    def train(name: str, build: Any) -> Any:
        return study.train(f"{form}-{seed}-{name}", build, data, epochs, seed)

    joint = train("joint", partial(module, size, form))
    found["joint, without expansion"], found["shuffled numbering"] = rmse(joint, data), rmse(joint, data, shuffle=True)
    if form == "anchored":
        for parameter in joint.network.decoder.output.parameters():
            parameter.data.zero_()
        found["untrained prior"] = rmse(joint, data)
    if form == "direct":
        found["ten times the consistency"] = rmse(train("tied", partial(module, size, form, consistency=0.3)), data)
    if form != "paper":
        found["without the teacher"] = rmse(train("single", partial(module, size, form, SingleEncoder)), data)
        found["without consistency"] = rmse(train("free", partial(module, size, form, consistency=0)), data)
        train("teacher", partial(module, size, form, gtl.TeacherModule))
        teacher = checkpoints.newest([study.out / "steps" / f"{form}-{seed}-teacher"])
        found["two-stage"] = rmse(train("student", partial(gtl.StudentModule, str(teacher), learning_rate=3e-3)), data)
        grown = expanded(study, f"{form}-{seed}-expanded", form, data, epochs // 2, size.ablation_pool // 5, seed)
        found["joint, with expansion"] = rmse(grown, data)
    return [{"model": form, "variant": name, "seed": seed, "rmse": value} for name, value in found.items()]


def forget(study: Study, form: str, seed: int) -> Rows:
    """Trains on small feeders, and then on large ones alone."""
    size, rows = SIZES[study.size], []
    old, new = (feeders(size, 0, seed, family=family, train=size.train // 2, calibration=0) for family in (OLD, NEW))
    for name, kind in (("single encoder", SingleEncoder), ("dual path", gtl.DualPathModule)):
        label = f"forgetting-{form}-{seed}-{kind.__name__}"
        before = study.train(f"{label}-old", partial(module, size, form, kind), old, size.ablation_epochs, seed)

        def resumed(kind: Any = kind, before: Any = before) -> Any:
            tuned = module(size, form, kind)
            tuned.network = copy.deepcopy(before.network).train()
            return tuned

        after = study.train(f"{label}-new", resumed, new, size.ablation_epochs, seed)
        errors = {"old, before": rmse(before, old), "old, after": rmse(after, old), "new, after": rmse(after, new)}
        rows.append({"model": form, "variant": name, "seed": seed, **errors})
    return rows
