"""A balanced grid in the frame that the networks see.

Voltages are divided by the no-load profile, ``u = V / V0``, which removes taps and phase shifts. Powers are in MVA, so
no power base enters. The unknowns ``x`` are each node's injected current, and at a slack the deviation of its voltage.
Both ``u = 1 + response @ x`` and the currents ``i = idle + current @ x`` are then exactly linear in ``x``.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from lightning_gtl.data.graph import Graph, Structure, real_channels
from lightning_gtl.errors import InputError

DOMAIN = "grid"
QUANTITIES = ("vm_pu", "va_degree", "p_mw", "q_mvar")
# Standard deviations: pu, radians, and shares of the rating.
METER_NOISE = (0.002, 0.002, 0.02, 0.02)
# The response matrices are dense.
MAX_NODES = 4000


@dataclass
class Grid:
    """Arrays run over electrical nodes."""

    admittance: sp.csr_array  # Ybus in MVA per pu squared
    slack: np.ndarray  # bool
    idle_voltage: np.ndarray  # V0: complex pu with nothing connected
    load: np.ndarray  # rated, complex MVA drawn
    generation: np.ndarray  # rated, complex MVA fed in
    rating: np.ndarray  # MVA of all that is connected; 0 where nothing is
    name: str

    def __post_init__(self) -> None:
        if len(self.slack) > MAX_NODES:
            raise InputError(f"{self.name} has {len(self.slack)} nodes; the limit is {MAX_NODES}")
        if not self.rating[~self.slack].any():
            raise InputError(f"{self.name} has no rated load or generator to anchor an estimate: fill in p_mw")

    @cached_property
    def operator(self) -> sp.csr_array:
        """The admittance that acts on ``u``."""
        matrix = self.admittance.tocoo()
        values = self.idle_voltage[matrix.row].conj() * matrix.data * self.idle_voltage[matrix.col]
        return sp.csr_array((values, (matrix.row, matrix.col)), shape=matrix.shape)

    @cached_property
    def physics(self) -> dict[str, np.ndarray]:
        slack, inner = self.slack, ~self.slack
        equations = sp.diags_array(inner.astype(float)) @ self.operator + sp.diags_array(slack.astype(float))
        current = np.eye(len(slack), dtype=complex)
        response = splu(sp.csc_array(equations)).solve(current)
        current[slack] = self.operator[slack] @ response
        return {
            "response": response,
            "current": current,
            "idle": self.operator.sum(axis=1) * slack,
            "slack": slack,
            # What is connected at a slack moves no voltage.
            "load": self.load * inner,
            "generation": self.generation * inner,
            "rating": self.rating * inner,
        }

    @cached_property
    def supplied(self) -> np.ndarray:
        """For each node, the rating that its slack supplies."""
        throughput = np.abs(self.physics["current"][self.slack]) @ self.physics["rating"]
        # An island may hold nothing but its slack.
        throughput = np.where(throughput > 0, throughput, throughput.max())
        return np.abs(self.physics["response"][:, self.slack]) @ throughput

    @cached_property
    def power_unit(self) -> np.ndarray:
        """The MVA against which a node's power readings are judged."""
        unrated = 0.1 * self.rating[~self.slack & (self.rating > 0)].mean()
        return np.where(self.slack, self.supplied, np.where(self.rating > 0, self.rating, unrated))

    def structure(self) -> Structure:
        structure = Structure(self.operator, self._descriptors(), self._unit(), self.name)
        structure.physics = self.physics
        return structure

    def graph(self, voltage: np.ndarray, meter_slack: bool) -> Graph:
        """The training graph for solved voltages [snapshots, nodes]."""
        power, deviation = self.power(voltage), voltage / self.idle_voltage - 1
        signal = self.signal(np.stack([np.abs(voltage), np.angle(voltage, deg=True), power.real, power.imag], axis=-1))
        if not meter_slack:
            signal[:, self.slack] = np.nan
        graph = Graph(
            self.operator,
            np.stack([deviation, power / self.power_unit], axis=-1).astype(np.complex64),
            descriptors=self._descriptors(),
            signal=signal.astype(np.float32),
            target=deviation[..., None].astype(np.complex64),
            unit=self._unit(),
            name=self.name,
        )
        graph.physics = self.physics
        return graph

    def signal(self, values: np.ndarray) -> np.ndarray:
        """Readings [..., nodes, QUANTITIES] as ``|u| - 1``, the angle of ``u`` in radians, MW and Mvar."""
        signal = values.astype(float)
        signal[..., 0] = values[..., 0] / np.abs(self.idle_voltage) - 1
        signal[..., 1] = (np.deg2rad(values[..., 1]) - np.angle(self.idle_voltage) + np.pi) % (2 * np.pi) - np.pi
        return signal

    def voltage(self, target: np.ndarray) -> np.ndarray:
        """A network's output [..., nodes, 2] as complex pu."""
        return self.idle_voltage * (1 + target[..., 0] + 1j * target[..., 1])

    def power(self, voltage: np.ndarray) -> np.ndarray:
        """Load-positive complex MVA at each node, shunts excluded, for voltages [snapshots, nodes]."""
        return -voltage * (self.admittance @ voltage.T).T.conj()

    def _unit(self) -> np.ndarray:
        ones = np.ones(len(self.slack))
        return np.stack([ones, ones, self.power_unit, self.power_unit], axis=1)

    def _descriptors(self) -> np.ndarray:
        """Change 1: nothing here depends on the numbering, the power base or an eigenvector's sign."""
        response, load, generation = (self.physics[key] for key in ("response", "load", "generation"))
        drop, rise = response @ load.conj(), response @ generation.conj()
        driving_point = response.diagonal() * ~self.slack * self.supplied
        shares = [self.physics["rating"] / self.supplied, np.abs(generation) / self.power_unit, self.slack]
        phasors = np.stack([drop, rise, driving_point, load / self.power_unit], axis=1)
        return np.concatenate([real_channels(phasors), np.stack(shares, axis=1)], axis=1)
