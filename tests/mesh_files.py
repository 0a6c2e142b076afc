"""Small mesh files, as simulators write them."""

import meshio
import numpy as np
import skfem


def plate(cells=4, stretch=1.0):
    """Points [P, 3] and triangles of a rectangle."""
    mesh = skfem.MeshTri.init_tensor(np.linspace(0, stretch, cells + 1), np.linspace(0, 1, cells + 1))
    return np.pad(mesh.p.T, ((0, 0), (0, 1))), mesh.t.T


def flow(points, seed):
    """A pressure and a planar velocity, from four random amplitudes."""
    a, b, c, d = np.random.default_rng(seed).standard_normal(4)
    x, y, _ = points.T
    velocity = np.c_[a * np.sin(3 * y) + c, b * np.cos(2 * x), 0 * x]
    return {"U": velocity, "p": 100 + a * x + c * y**2 + d * np.sin(4 * x * y)}


def save(path, points, cells, point_data=None, cell_data=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = cells if isinstance(cells, list) else [("triangle", cells)]
    meshio.Mesh(points, cells, point_data, cell_data).write(path, **options)
    return path


def save_run(folder, seeds, cells=4, stretch=1.0):
    points, triangles = plate(cells, stretch)
    return [save(folder / f"step_{seed}.vtu", points, triangles, flow(points, seed)) for seed in seeds]


def save_series(path, seeds):
    """A .pvd, in which a tenth of each seed is its time."""
    files = zip(seeds, save_run(path.parent, seeds), strict=True)
    entries = "".join(f'<DataSet timestep="{seed / 10}" file="{file.name}"/>' for seed, file in files)
    path.write_text(f"<VTKFile><Collection>{entries}</Collection></VTKFile>")
    return path


def states(points, seeds):
    return np.stack([np.column_stack([*flow(points, seed).values()]) for seed in seeds])


def edges(graph):
    return {(int(low), int(high)) for low, high in zip(*graph.operator.nonzero(), strict=True) if low < high}


def pairs(array):
    """Of [2, edges]."""
    return {tuple(sorted(pair)) for pair in array.T.tolist()}
