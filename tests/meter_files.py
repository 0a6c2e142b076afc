"""A small grid, and what is read of meter files on it."""

from functools import cache

import numpy as np
import pandapower as pp
import pytest

from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.domains.power.readings import Options, read_readings


def small_net(names=("Werk", "Süd", "Farm", "Shop")):
    """A slack at 7, a load at 3, load and generation at 5, and a low-voltage load at 11."""
    net = pp.create_empty_network()
    pp.create_buses(net, 4, [20, 20, 20, 0.4], index=[7, 3, 5, 11], name=list(names))
    pp.create_ext_grid(net, 7)
    pp.create_lines(net, [7, 3], [3, 5], 1.0, "NA2XS2Y 1x95 RM/25 12/20 kV", index=[2, 4], name=["main", "spur"])
    pp.create_transformer(net, 5, 11, "0.63 MVA 20/0.4 kV")
    pp.create_loads(net, [3, 5, 11], [2.0, 1.0, 0.4], [0.5, 0.3, 0.1])
    pp.create_sgen(net, 5, 1.0)
    return net


@cache
def _network():
    return read_network(small_net())


def read_in(folder, source, **options):
    """Texts are written to files first."""
    if isinstance(source, str):
        (folder / "readings.csv").write_bytes(source.encode())
        source = folder / "readings.csv"
    if isinstance(options.get("mapping"), str):
        (folder / "mapping.csv").write_text(options["mapping"], encoding="utf-8")
        options["mapping"] = folder / "mapping.csv"
    return read_readings(source, _network(), Options(**options))


def kilowatts(readings, bus):
    return 1e3 * readings.values[:, readings.places.buses.get_loc(bus), 2]


def values(readings):
    """By time, bus or "end", and column."""
    places = [*readings.places.buses, *["end"] * len(readings.places.terminals)]
    cells = np.argwhere(~np.isnan(readings.values))
    return pytest.approx({(readings.times[t], places[p], int(c)): readings.values[t, p, c] for t, p, c in cells})


def rejected(readings, *columns):
    return readings.rejected.table()[list(columns)].to_numpy().tolist()
