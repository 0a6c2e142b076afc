"""GAUGE's substructures on a tree, a grid, a path and a star: python -m examples.gauge_shapes [FILE.png]"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lightning_gtl.gauge import Gauge
from lightning_gtl.gauge.graph import feature_graph
from lightning_gtl.io.files import replacing
from lightning_gtl.report.gauge_figures import draw


def shapes() -> dict[str, np.ndarray]:
    """Each as an edge_index."""
    cells, child, step, leaf = np.arange(121).reshape(11, 11), np.arange(1, 127), np.arange(1, 25), np.arange(1, 17)
    found = {
        "Binary tree": np.array([(child - 1) // 2, child]),
        "Grid": np.array(
            [np.r_[cells[:-1].ravel(), cells[:, :-1].ravel()], np.r_[cells[1:].ravel(), cells[:, 1:].ravel()]]
        ),
        "Path": np.array([step - 1, step]),
        "Star": np.array([0 * leaf, leaf]),
    }
    # The tree's root, a corner of the grid and the star's centre, joined by two paths.
    tree, grid, path, star = found.values()
    parts = [tree[:, :62], grid + 63, path[:, :12] + 184, path[:, :12] + 197, star + 210]
    return found | {"Joined": np.concatenate([*parts, [[0, 196, 183, 209], [184, 63, 197, 210]]], axis=1)}


def main(path: Path, model: Path | None = None) -> None:
    gauge, figure, graphs = Gauge.load(model), Figure(figsize=(14, 5.6), layout="constrained"), shapes()
    for (name, edge_index), axes in zip(graphs.items(), figure.subplots(2, len(graphs)).T, strict=True):
        found = gauge.substructures(None, edge_index)
        print(f"\n{name}, tau {found.tau:.3f}\n{found.components.to_string(index=False)}")
        errors = draw(axes[0], axes[1], feature_graph(None, edge_index), found)
        figure.colorbar(errors, ax=axes[0], shrink=0.7)
        axes[0].set_title(name)
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=80)
    print(f"\nWrote {path}: the errors above, the substructures below")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:] or ["runs/shapes.png"]))
