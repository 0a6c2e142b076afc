"""How ``GraphDataModule`` serves one graph or a few. In the held-out splits each snapshot counts as a graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from lightning_gtl.data.graph import Graph
from lightning_gtl.data.known import KnownGraph, fingerprint_of, index_among
from lightning_gtl.data.meters import Meters
from lightning_gtl.data.snapshot_splits import HELD_OUT, Layout, gap_of, layout_of, units_of
from lightning_gtl.data.snapshots import TRAINING, Part, Snapshots
from lightning_gtl.domains.field.domain import FieldDomain
from lightning_gtl.errors import InputError
from lightning_gtl.inference.low_rank import evenly
from lightning_gtl.nn.architecture import Architecture
from lightning_gtl.nn.domain import Domain

MOST_GRAPHS, FEWEST_SNAPSHOTS = 40, 20
# By split: its share of the snapshots, the fewest, and the most that are evaluated, with fixed meters and with others.
_DEFAULTS = {"calibration": (0.2, 20, 400, 120), "validation": (0.1, 2, 100, 30), "tuning": (0.12, 2, 400, 120)}
# Nodes times snapshots that a split may hold, unless that leaves it very few.
_EVALUATED_VALUES, _FEW = 2**22, 40
_MOST_PER_BATCH, _FEWEST_STEPS = 64, 32
# Of the training snapshots, so many without a gap at the meters are enough.
_COMPLETE_SHARE = 0.25


class BySnapshot:
    """``wanted`` has the sizes over all graphs: of the test, and of any split that is not left to its default."""

    def __init__(
        self,
        graphs: Sequence[Snapshots],
        meters: Meters,
        wanted: Mapping[str, int],
        ordered: bool | None,
        window: int,
        seed: int,
        insist: bool,
    ) -> None:
        total, largest = sum(map(len, graphs)), max(each.graph.nodes for each in graphs)
        evaluated, held = {"test": wanted["test"]}, {"test": wanted["test"]}
        for name, (share, fewest, *most) in _DEFAULTS.items():
            if (size := wanted.get(name)) is None:
                held[name] = max(fewest, round(share * total))
                evaluated[name] = min(held[name], most[meters.nodes is None], max(_FEW, _EVALUATED_VALUES // largest))
            else:
                held[name] = evaluated[name] = size
        self.layouts, placed = list[Layout](), dict[str, str]()
        self.splits: dict[str, list[Graph]] = {name: [] for name in ("train", *HELD_OUT, "pool")}
        for snapshots in graphs:
            gap, share = gap_of(snapshots, ordered, window), len(snapshots) / total
            units = units_of(snapshots, insist)
            # Snapshots that depend on each other are drawn from a wider stretch.
            sizes = held if gap or units is not None else evaluated
            sizes = {name: math.ceil(size * share - 1e-9) for name, size in sizes.items()}
            self.layouts.append(layout := layout_of(snapshots, meters, sizes, units, gap, window, seed, placed))
            if layout.sensors is None and window:
                raise InputError(
                    "a window needs sensors that stay: give Meters(nodes=...), with channels always or never"
                )
            self.splits["train"].append(_part(layout, _trained_rows(layout), snapshots.graph.name, TRAINING))
            for name in HELD_OUT:
                rows = layout.rows(name)
                rows = rows if name == "test" else rows[evenly(len(rows), math.ceil(evaluated[name] * share - 1e-9))]
                self.splits[name] += [_single(layout, row) for row in rows]

    def known(self, trained: Sequence[KnownGraph] | None, fitting: bool) -> tuple[KnownGraph, ...]:
        """Without what the domain keeps of them, unless they are a ``trained`` model's."""
        if trained is None:
            return tuple(KnownGraph(fingerprint_of(each.snapshots.graph), each.key) for each in self.layouts)
        if not trained:
            raise InputError(
                "these weights are for unseen graphs, and the data has new snapshots of one graph or a few: train a "
                "new DualPathModule on them, or give them to Predictor.predict as the history"
            )
        for layout in self.layouts:
            if trained[index_among(trained, layout.snapshots.graph)].split != layout.key and fitting:
                raise InputError(
                    "the weights rest on other snapshots, splits or meters of this graph: go on with their run's "
                    "data settings, or train a new DualPathModule"
                )
        return tuple(trained)

    @cached_property
    def gaussian(self) -> Domain:
        """The default domain, fitted, for the baselines of a model that has another."""
        architecture = Architecture("modal")
        pairs = zip(self.known(None, True), self.layouts, strict=True)
        known = tuple(FieldDomain._sized(each, layout, architecture) for each, layout in pairs)
        channels = FieldDomain._channels_of(self.splits["train"][0], architecture, ())
        domain = FieldDomain._build(architecture, replace(channels, known=known))
        domain._learn_from(self.layouts)
        return domain

    def snapshots_per_batch(self, nodes: int) -> int:
        """Within so many nodes, counted in each snapshot."""
        return int(np.clip(nodes // max(each.nodes for each in self.splits["train"]), 1, _MOST_PER_BATCH))

    def draws(self, snapshots: int) -> list[Graph]:
        """An epoch's training graphs: each graph as often as its snapshots fill a batch. A name seeds each draw."""
        graphs = self.splits["train"]
        total = sum(len(each.usable) for each in graphs)
        steps = max(_FEWEST_STEPS, total / snapshots)
        return [
            _part(layout, graph.usable, f"{graph.name} #{draw}", TRAINING)
            for layout, graph in zip(self.layouts, graphs, strict=True)
            for draw in range(math.ceil(steps * len(graph.usable) / total))
        ]

    def reference(self, count: int) -> list[Graph]:
        """Training snapshots, one by one."""
        pairs = zip(self.layouts, self.splits["train"], strict=True)
        rows = [(layout, row) for layout, graph in pairs for row in graph.usable]
        return [_single(*rows[index]) for index in evenly(len(rows), count)]

    def tuning_blocks(self) -> dict[str, int]:
        """By name, a label that snapshots share if they depend on each other."""
        return {
            layout.snapshots.name_of(row): row // (2 * layout.gap) if layout.gap else layout.blocks[row]
            for layout in self.layouts
            for row in layout.rows("tuning")
        }

    def together(self, name: str) -> list[Graph]:
        """A split's snapshots in as few graphs as can be: one for each fold, or with a window each stretch of time."""
        found: list[Graph] = []
        for layout in self.layouts:
            rows = layout.rows(name)
            labels = np.cumsum(layout.snapshots.earlier(rows) == 0) if layout.window else layout.folds[rows]
            for number, label in enumerate(distinct := np.unique(labels)):
                own = rows[labels == label]
                title = layout.snapshots.graph.name + f"-{number}" * (len(distinct) > 1)
                found.append(_part(layout, own, title, int(layout.folds[own[0]])).alone())
        return found


def _part(layout: Layout, rows: np.ndarray, name: str, fold: int) -> Part:
    return layout.snapshots.part(rows, name, fold=fold, split=layout.key, noise=layout.noise)


def _single(layout: Layout, row: int) -> Part:
    return _part(layout, np.array([row]), layout.snapshots.name_of(row), int(layout.folds[row]))


def _trained_rows(layout: Layout) -> np.ndarray:
    """A network serves whole sets of readings alone, so it trains on those if there are enough."""
    rows, snapshots = layout.rows("train"), layout.snapshots
    if layout.sensors is None:
        return rows
    nodes = np.flatnonzero(layout.sensors.any(axis=1))
    gaps = np.isnan(snapshots.rows("signal", rows).at_nodes(nodes)) & layout.sensors[nodes]
    is_whole = ~gaps.any(axis=(1, 2)) & (snapshots.earlier(np.arange(len(snapshots)))[rows] >= layout.window)
    return rows[is_whole] if is_whole.mean() >= _COMPLETE_SHARE else rows
