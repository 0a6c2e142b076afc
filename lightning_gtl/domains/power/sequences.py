"""A grid's positive-, zero- and negative-sequence networks.

Each phase is turned back by its 120 degrees, so a balanced voltage or current is the same number on all three. Currents
are in MVA per pu.

| Element | In the zero sequence |
|---|---|
| A line | Its `r0_ohm_per_km` and `x0_ohm_per_km`, or else 4 times its impedance up to 1 kV, and 3 times above. |
| A transformer | Earths the side that it feeds, by `vk0_percent` or else `vk_percent`. YNyn passes it on. |
| A slack | Is earthed by its `s_sc_max_mva`, `rx_max`, `x0x_max` and `r0x0_max`, or else solidly. |
"""

import numba
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.domains.power.ratings import in_service
from lightning_gtl.io.numba_cache import cached

TURN = np.exp(2j * np.pi / 3)
TO_PHASES = TURN ** np.outer(range(3), range(3))  # [phases, (positive, zero, negative)]
TO_SEQUENCES = TO_PHASES.conj().T / 3
_FOUR_WIRE_KV, _FOUR_WIRE_RATIO, _OTHER_RATIO = 1.0, 4.0, 3.0
# The magnetising impedance in percent of the zero-sequence one: of a three-limb core, and one too large to matter.
_THREE_LIMBS, _NO_MAGNETISING = 1e3, 1e6
_SOLID_MVA, _VOLTAGE_FACTOR = 1e9, 1.1


def mixed(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """``values`` [3, ...] from phases to sequences, or back."""
    return (matrix.astype(values.dtype) @ values.reshape(3, -1)).reshape(values.shape)


def _numbers(table: pd.DataFrame, column: str, default: float | np.ndarray = np.nan) -> np.ndarray:
    values = pd.to_numeric(table.reindex(columns=[column])[column], errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values) & (values >= 0), values, default)


def _typical_ratio(kilovolts: np.ndarray) -> np.ndarray:
    return np.where(kilovolts <= _FOUR_WIRE_KV, _FOUR_WIRE_RATIO, _OTHER_RATIO)


def _in_series(admittance: np.ndarray) -> np.ndarray:
    return np.array([[1, -1], [-1, 1]])[..., None] * admittance


def _stated_zero(net: PandapowerGrid) -> np.ndarray:
    return _numbers(net.source.line, "r0_ohm_per_km") + 1j * _numbers(net.source.line, "x0_ohm_per_km")


def guessed_lines(net: PandapowerGrid) -> pd.Index:
    """The live lines that state no zero-sequence impedance."""
    return net.line.index[net.line.live & ~(np.abs(_stated_zero(net)) > 0)]


def _zero_of_lines(net: PandapowerGrid) -> np.ndarray:
    """Admittances, as ``Branches`` has them."""
    table, line = net.source.line, net.line
    positive = _numbers(table, "r_ohm_per_km", 0) + 1j * _numbers(table, "x_ohm_per_km", 0)
    zero = _stated_zero(net)
    stated = (np.abs(zero) > 0) & (positive != 0)
    share = np.divide(positive, zero, out=1 / _typical_ratio(line.kilovolts[0]) + 0j, where=stated)
    return _in_series(-line.admittance[0, 1] * share * line.live)


def _zero_of_transformers(net: PandapowerGrid) -> np.ndarray:
    """A T of the two windings' leakage and the magnetising impedance."""
    table, trafo = net.source.trafo, net.trafo
    group = table.reindex(columns=["vector_group"])["vector_group"].astype(object).fillna("").astype(str).str.lower()
    is_regulator = (group == "").to_numpy(bool) & (trafo.kilovolts[0] == trafo.kilovolts[1])
    passes = group.str.startswith("ynyn").to_numpy(bool) | is_regulator

    def percent(name: str) -> np.ndarray:
        zero = _numbers(table, f"{name}0_percent", 0)
        return np.where(zero > 0, zero, _numbers(table, f"{name}_percent", 0))

    size, resistance = percent("vk").clip(min=1e-3), percent("vkr")
    base = 100 * (_numbers(table, "sn_mva", 1) * _numbers(table, "parallel", 1)).clip(min=1e-9)
    leakage = (resistance + 1j * np.sqrt((size**2 - resistance**2).clip(min=0))) / base
    magnetising = _numbers(table, "mag0_percent", np.where(passes, _NO_MAGNETISING, _THREE_LIMBS)).clip(min=1e-3) / 100
    magnetising = magnetising * size / base * np.exp(1j * np.arctan2(1, _numbers(table, "mag0_rx", 0)))
    high = _numbers(table, "si0_hv_partial", 0.9).clip(0.01, 0.99) * leakage
    low = leakage - high
    through = np.array([[low + magnetising, -magnetising], [-magnetising, high + magnetising]])
    through /= high * low + leakage * magnetising

    # A delta winding shorts the T's far end, a star leaves it open, and a zigzag needs no far end.
    earthing = np.where(group.str.match("yyn").to_numpy(bool), 1 / (low + magnetising), through[1, 1])
    earthing = np.where(group.str.contains("z").to_numpy(bool), 1 / leakage, earthing)
    steps_up = net.tree.parent[trafo.node[0]] == trafo.node[1]
    earthed = np.eye(2)[..., None] * np.array([steps_up, ~steps_up]) * earthing
    idle = net.grid.idle_voltage[trafo.node]
    turns = idle[0] / idle
    return np.where(passes, through * turns.conj()[:, None] * turns, earthed) * trafo.live


def _sources(net: PandapowerGrid) -> tuple[np.ndarray, np.ndarray]:
    """By node, the admittances to earth in the zero and in the negative sequence."""
    rows, zero, negative = in_service(net.source, "ext_grid"), *np.zeros((2, len(net.grid.slack)), complex)
    node, power = net.buses.fused[net.buses.labels.get_indexer(rows.bus)], _numbers(rows, "s_sc_max_mva", 0)
    impedance = _VOLTAGE_FACTOR / np.where(power > 0, power, _SOLID_MVA)
    impedance = impedance * np.exp(1j * np.arctan2(1, _numbers(rows, "rx_max", 0.1)))
    reactance = _numbers(rows, "x0x_max", 1).clip(min=1e-3) * impedance.imag
    np.add.at(negative, node[node >= 0], 1 / impedance[node >= 0])
    np.add.at(zero, node[node >= 0], 1 / (reactance * (_numbers(rows, "r0x0_max", 0.1) + 1j))[node >= 0])
    solid = _SOLID_MVA * (net.grid.slack & (negative == 0))
    return zero + solid, negative + solid


def _currents(node: np.ndarray, admittance: np.ndarray, nodes: int) -> sp.csr_array:
    """From the nodes' voltages to the currents into branches: at all their first ends, then at their second."""
    ends = np.arange(node.size).reshape(2, 1, -1)
    rows, columns = (np.broadcast_to(each, admittance.shape).ravel() for each in (ends, node))
    return sp.csr_array((admittance.ravel(), (rows, columns)), shape=(node.size, nodes))


def _assembled(node: np.ndarray, admittance: np.ndarray, nodes: int) -> sp.csr_array:
    return sp.eye_array(nodes, format="csr")[node.ravel()].T @ _currents(node, admittance, nodes)


@cached
@numba.njit(nogil=True)
def _substitute(start: np.ndarray, row: np.ndarray, value: np.ndarray, order: np.ndarray, x: np.ndarray) -> None:
    """Solve in place with a triangular CSC matrix whose diagonal is 1, and is left out."""
    for column in order:
        known = x[column]
        for entry in range(start[column], start[column + 1]):
            factor, unknown = value[entry], x[row[entry]]
            for sample in range(len(known)):
                unknown[sample] -= factor * known[sample]


class _Factors:
    """SuperLU's own solve takes one column at a time, which is ten times slower for hundreds of them.

    The voltages are ``voltages @ solve(...)``. Readers take that matrix in, which saves two passes over the draws.
    """

    def __init__(self, matrix: sp.sparray) -> None:
        self.lu = splu(sp.csc_array(matrix), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01)
        scale = sp.diags_array(1 / self.lu.U.diagonal(), format="csr")
        self._lower, self._upper = sp.tril(self.lu.L, -1, "csc"), sp.triu(self.lu.U @ scale, 1, "csc")
        self.voltages = scale[self.lu.perm_c]

    def solve(self, nodes: np.ndarray, fed: np.ndarray) -> np.ndarray:
        order = np.arange(self.lu.shape[0])
        x = np.zeros((len(order), fed.shape[1]), complex)
        x[self.lu.perm_r[nodes]] = fed
        for part, columns in ((self._lower, order), (self._upper, order[::-1].copy())):
            _substitute(part.indptr, part.indices, part.data, columns, x)
        return x


class Sequences:
    """What the customers' currents do to the points where a grid can be read.

    The points are the nodes, with their voltages. Then come currents: into the lines and transformers at their first
    ends, at their second ends, and out of the grid at each slack.
    """

    def __init__(self, net: PandapowerGrid) -> None:
        grid, nodes = net.grid, len(net.grid.slack)
        self.slacks, self.ends = np.flatnonzero(grid.slack), np.c_[net.line.node, net.trafo.node]
        self.node = np.r_[np.arange(nodes), self.ends.ravel(), self.slacks]  # by point
        positive = np.concatenate([net.line.admittance, net.trafo.admittance], axis=-1)
        zero = np.concatenate([_zero_of_lines(net), _zero_of_transformers(net)], axis=-1)
        live = np.r_[net.line.live, net.trafo.live]
        zero_network = _assembled(self.ends, zero, nodes) + self._other_links(net, self.ends[:, live])
        # Transposed, a phase shift turns the other way.
        networks = grid.admittance, sp.csr_array(zero_network), sp.csr_array(grid.admittance.T)
        identity = sp.eye_array(nodes)
        self._by_voltage = [
            sp.vstack([identity, _currents(self.ends, branches, nodes), -network[self.slacks]], format="csr")
            for branches, network in zip((positive, zero, positive.swapaxes(0, 1)), networks, strict=True)
        ]
        held = sp.diags_array(1.0 - grid.slack) @ grid.admittance + sp.diags_array(1.0 * grid.slack)
        earthed = (network + sp.diags_array(own) for network, own in zip(networks[1:], _sources(net), strict=True))
        self._factors = [_Factors(matrix) for matrix in (held, *earthed)]
        # By sequence, from what ``respond`` returns to the points.
        self.readers = [own @ each.voltages for own, each in zip(self._by_voltage, self._factors, strict=True)]

        links = sp.csr_array(abs(grid.admittance) > 0).astype(float)
        high, low = grid.transformers.node.T
        across = sp.csr_array((np.ones(len(high)), (high, low)), shape=links.shape)
        self.zone = connected_components(links > across + across.T, directed=False)[1]  # between transformers

    @staticmethod
    def _other_links(net: PandapowerGrid, known: np.ndarray) -> sp.sparray:
        """Switches, impedances and three-winding transformers pass the zero sequence as a typical line does."""
        links, nodes = sp.triu(net.grid.operator, 1, "coo"), len(net.grid.slack)
        other = ~np.isin(links.row.astype(np.int64) * nodes + links.col, known.min(0) * nodes + known.max(0))
        ends = np.array([links.row[other], links.col[other]])
        idle = net.grid.idle_voltage[ends]
        return _assembled(ends, _in_series(-links.data[other] / _OTHER_RATIO) / (idle.conj()[:, None] * idle), nodes)

    def respond(self, nodes: np.ndarray, drawn: np.ndarray) -> list[np.ndarray]:
        """What the currents ``drawn`` [phases, nodes, samples] add, for ``in_phases``."""
        fed = mixed(-TO_SEQUENCES, drawn)
        return [factors.solve(nodes, own) for factors, own in zip(self._factors, fed, strict=True)]

    def sensitivity(self, points: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """[sequences, points, nodes]: per current drawn."""
        found = np.empty((3, len(points), len(nodes)), np.complex64)
        for own, factors, reader in zip(found, self._factors, self._by_voltage, strict=True):
            for row, point in enumerate(points):
                own[row] = -factors.lu.solve(reader[[point]].toarray()[0].astype(complex), "T")[nodes]
        return found


def in_phases(readers: list[sp.csr_array], voltages: list[np.ndarray]) -> np.ndarray:
    """[phases, points, samples], from some rows of ``Sequences.readers``."""
    found = np.empty((3, readers[0].shape[0], voltages[0].shape[1]), np.complex64)
    for own, reader, voltage in zip(found, readers, voltages, strict=True):
        own[:] = reader @ voltage
    return mixed(TO_PHASES, found)


def phase_weights(names: np.ndarray) -> np.ndarray:
    """[names, phases]: what a meter on "L2", between "L1-L2", or on "" for the balanced value, reads of each phase."""
    weights = {f"L{own + 1}": np.eye(3)[own] + 0j for own in range(3)}
    for own, other in zip(*np.nonzero(1 - np.eye(3)), strict=True):
        lag = TURN ** (own - other)
        weights[f"L{own + 1}-L{other + 1}"] = (np.eye(3)[own] - lag * np.eye(3)[other]) / (1 - lag)
    return np.array([weights.get(name, np.full(3, 1 / 3)) for name in names], complex).reshape(-1, 3)
