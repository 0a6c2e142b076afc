"""The solver's system for a net whose lines are not as stated. The no-load voltages stay, as a mere change of units."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lightning_gtl.domains.power.diagnosis.record import Record
from lightning_gtl.domains.power.solver.blocks import link_between
from lightning_gtl.domains.power.solver.system import System, on_pattern


class Tie(NamedTuple):
    """A branch that the net has open."""

    element: str  # "switch", or "line" if it is out of service
    position: int
    line: int  # -1 between two buses
    nodes: np.ndarray
    admittance: complex  # in series


def _series(record: Record, nodes: np.ndarray, admittance: np.ndarray) -> np.ndarray:
    """[2, 2, branches] in the frame of ``u``, for ``nodes`` [2, branches]."""
    idle = record.net.grid.idle_voltage[nodes]
    return idle.conj()[:, None] * idle * admittance * np.array([[1, -1], [-1, 1]])[..., None]


def _matrix(nodes: np.ndarray, blocks: np.ndarray, size: int) -> sp.csr_array:
    rows, columns = np.broadcast_arrays(nodes[:, None], nodes[None])
    return sp.csr_array((blocks.ravel(), (rows.ravel(), columns.ravel())), shape=(size, size))


def _of_lines(record: Record, lines: np.ndarray, in_series: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Their series blocks, or those of their charging, and those blocks' parts of the terminals' admittances."""
    line, (kind, position, side) = record.net.line, record.rows.terminals.T
    blocks = _series(record, line.node[:, lines], -line.admittance[0, 1, lines])
    if not in_series:
        idle = record.net.grid.idle_voltage[line.node[:, lines]]
        blocks = idle.conj()[:, None] * idle * line.admittance[..., lines] - blocks
    at_terminals, own = np.zeros((len(kind), 2), complex), np.flatnonzero((kind == 0) & np.isin(position, lines))
    near = side[own, None]
    at_terminals[own] = blocks[near, np.c_[near, 1 - near], np.searchsorted(lines, position[own])[:, None]]
    return blocks, at_terminals


def with_scaled_lines(record: Record, chosen: np.ndarray) -> Callable[[float, float], System]:
    """From factors on the impedances and on the charging of the ``chosen`` lines to the system."""
    system, lines, parts = record.rows.system, np.flatnonzero(chosen), []
    owner = np.repeat(np.arange(len(system.order)), np.diff(system.start))
    for in_series in (True, False):
        blocks, at_terminals = _of_lines(record, lines, in_series)
        matrix = _matrix(record.net.line.node[:, lines], blocks, len(system.order))
        coupling = np.stack([matrix[owner, system.neighbour], matrix[system.neighbour, owner]], axis=1)
        parts.append({"diagonal": matrix.diagonal(), "coupling": coupling, "terminal_admittance": at_terminals})
    series, shunt = parts
    return lambda impedance, charging: system._replace(
        **{
            name: getattr(system, name) + (1 / impedance - 1) * series[name] + (charging - 1) * shunt[name]
            for name in series
        }
    )


def with_tie(record: Record, tie: Tie) -> System:
    system, (kind, position, side) = record.rows.system, record.rows.terminals.T
    blocks = _series(record, tie.nodes[:, None], np.array([tie.admittance]))
    operator = record.net.grid.operator + _matrix(tie.nodes[:, None], blocks, len(system.order))
    ends, admittance = system.terminal.copy(), system.terminal_admittance.copy()
    for terminal in np.flatnonzero((kind == 0) & (position == tie.line)):
        order = [side[terminal], 1 - side[terminal]]
        ends[terminal], admittance[terminal] = tie.nodes[order], blocks[order[0], order, 0]
    return system._replace(**on_pattern(operator, system.slack), terminal=ends, terminal_admittance=admittance)


def without_line(record: Record, system: System, line: int) -> System:
    """Its charging stays, as it does behind one open switch."""
    (blocks, at_terminals), nodes = _of_lines(record, np.array([line])), record.net.line.node[:, line]
    diagonal, coupling = system.diagonal.copy(), system.coupling.copy()
    link, owner = link_between(system.start, system.neighbour, *nodes)
    diagonal[nodes] -= blocks[[0, 1], [0, 1], 0]
    coupling[link, [owner, 1 - owner]] -= blocks[[0, 1], [1, 0], 0]
    admittance = system.terminal_admittance - at_terminals
    return system._replace(diagonal=diagonal, coupling=coupling, terminal_admittance=admittance)
