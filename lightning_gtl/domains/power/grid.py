"""A balanced grid in the frame that the networks see.

Voltages are divided by the no-load profile, ``u = V / V0``, which removes taps and phase shifts. Powers are in MVA, so
no power base enters.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import SuperLU, splu

from lightning_gtl.data.graph import Graph, Structure, real_channels
from lightning_gtl.domains.power.solver.passes import driving_point
from lightning_gtl.domains.power.solver.system import System, on_pattern

QUANTITIES = ("vm_pu", "va_degree", "p_mw", "q_mvar")
# Guessed ratings are equal, draw at this power factor, and together cause this drop.
_GUESSED_LOAD, _GUESSED_DROP = 0.95 + 0.31j, 0.06
_Structure = TypeVar("_Structure", bound=Structure)


class Transformers(NamedTuple):
    """Those whose ratio is estimated."""

    node: np.ndarray = np.zeros((0, 2), np.int64)  # the end with the tap changer, then the other
    admittance: np.ndarray = np.zeros((0, 2, 2), complex)  # each one's part of Ybus


@dataclass
class Grid:
    """Arrays run over electrical nodes. What is connected at a slack moves no voltage, and is not counted."""

    admittance: sp.csr_array  # Ybus in MVA per pu squared
    slack: np.ndarray  # bool
    idle_voltage: np.ndarray  # V0: complex pu with nothing connected
    load: np.ndarray  # rated, complex MVA drawn
    generation: np.ndarray  # rated, complex MVA fed in
    flexible: np.ndarray  # rated MVA that may flow either way, such as storage
    name: str
    rated: bool = True  # False if the loads are guesses
    transformers: Transformers = Transformers()  # noqa: RUF009 (immutable)

    def __post_init__(self) -> None:
        self.load, self.generation, self.flexible = (
            x * ~self.slack for x in (self.load, self.generation, self.flexible)
        )
        self.rating = np.abs(self.load) + np.abs(self.generation) + self.flexible

    def with_guessed_loads(self, connected: np.ndarray) -> Self:
        """For a grid without load ratings: equal loads at the ``connected`` nodes."""
        load = _GUESSED_LOAD * (connected & ~self.slack)
        load *= _GUESSED_DROP / np.abs(self.respond(load.conj())).max()
        return replace(self, load=load, rated=False)

    @cached_property
    def operator(self) -> sp.csr_array:
        """The admittance that acts on ``u``."""
        matrix = self.admittance.tocoo()
        values = self.idle_voltage[matrix.row].conj() * matrix.data * self.idle_voltage[matrix.col]
        return sp.csr_array((values, (matrix.row, matrix.col)), shape=matrix.shape)

    def respond(self, drive: np.ndarray) -> np.ndarray:
        """``u`` [nodes, ...] for ``drive``: the current fed into each node, and at a slack its voltage."""
        return self._factors.solve(drive.astype(complex))

    @cached_property
    def system(self) -> System:
        rating = np.c_[real_channels(np.c_[self.load, self.generation].astype(complex)), self.flexible, self.rating]
        by_node = {"slack": self.slack, "rating": rating, "unit": self.power_unit, "usual": self._usual_power()}
        system = System(**on_pattern(self.operator, self.slack), **by_node, rated=self.rated)
        node, admittance = self.transformers
        admittance = self.idle_voltage[node].conj()[:, :, None] * admittance * self.idle_voltage[node][:, None]
        ends = np.ascontiguousarray(np.c_[node, np.full_like(node, -1)])
        return system._replace(trafo=ends, trafo_admittance=np.ascontiguousarray(admittance.reshape(-1, 4)))

    def metered(self, ends: np.ndarray, admittance: np.ndarray, unit: np.ndarray) -> System:
        """The system with terminals at ``ends`` [terminals, (near, far)], whose ``admittance`` acts on ``u``."""
        drives = np.c_[-self.load.conj(), self.generation.conj(), self.flexible]
        drawn, fed, either = (admittance[..., None] * self.respond(drives)[ends]).sum(1).real.T
        flows, room = np.c_[2 * drawn, 1.3 * fed], 1.5 * np.abs(either) + 0.003 * unit if self.rated else np.inf
        usual = np.c_[flows.clip(max=0).sum(1) - room, flows.clip(min=0).sum(1) + room]
        return self.system._replace(
            unit=np.r_[self.power_unit, unit],
            usual=np.r_[self.system.usual, usual],
            terminal=np.ascontiguousarray(ends, np.int64),
            terminal_admittance=np.ascontiguousarray(admittance, complex),
            outward=np.where(drawn < fed, -1.0, 1.0),
        )

    @cached_property
    def power_unit(self) -> np.ndarray:
        """The MVA against which a node's power readings are judged."""
        unrated = 0.1 * self.rating[self.rating > 0].mean()
        return np.where(self.slack, self._supplied[:, 0].real, np.where(self.rating > 0, self.rating, unrated))

    def structure(self) -> Structure:
        return self._with_physics(Structure(self.operator, self.descriptors(), self._unit(), self.name))

    def graph(
        self, voltage: np.ndarray, power: np.ndarray, meter_slack: bool = True, unlisted: np.ndarray | float = 0
    ) -> Graph:
        """The training graph for true voltages and load-positive powers [snapshots, nodes].

        Meters read the ``unlisted`` part of the powers too, but no prior is to learn it.
        """
        deviation = voltage / self.idle_voltage - 1
        signal = self.signal(np.stack([np.abs(voltage), np.angle(voltage, deg=True), power.real, power.imag], axis=-1))
        if not meter_slack:
            signal[:, self.slack] = np.nan
        graph = Graph(
            self.operator,
            np.stack([deviation, (power - unlisted) / self.power_unit], axis=-1).astype(np.complex64),
            descriptors=self.descriptors().astype(np.float32),
            signal=signal.astype(np.float32),
            target=deviation[..., None].astype(np.complex64),
            unit=self._unit(),
            name=self.name,
        )
        return self._with_physics(graph)

    def signal(self, values: np.ndarray) -> np.ndarray:
        """Readings [..., nodes, QUANTITIES] as ``|u| - 1``, the angle of ``u`` in radians, MW and Mvar."""
        signal = values.astype(float)
        signal[..., 0] = values[..., 0] / np.abs(self.idle_voltage) - 1
        signal[..., 1] = (np.deg2rad(values[..., 1]) - np.angle(self.idle_voltage) + np.pi) % (2 * np.pi) - np.pi
        return signal

    def power(self, voltage: np.ndarray, shift: np.ndarray | None = None) -> np.ndarray:
        """Load-positive complex MVA at each node, shunts excluded, for voltages [snapshots, nodes].

        ``shift`` [snapshots, transformers] moves the ratios as in the solver.
        """
        current, (node, admittance) = self.admittance @ voltage.T, self.transformers
        if shift is not None and shift.any():
            high, low = voltage[:, node[:, 0]], voltage[:, node[:, 1]]
            into_high = shift * ((2 + shift) * admittance[:, 0, 0] * high + admittance[:, 0, 1] * low)
            np.add.at(current, node[:, 0], into_high.T)
            np.add.at(current, node[:, 1], (shift * admittance[:, 1, 0] * high).T)
        return -voltage * current.T.conj()

    def __getstate__(self) -> dict[str, object]:
        # SuperLU's factors cannot be pickled or copied.
        return {name: value for name, value in vars(self).items() if name != "_factors"}

    @cached_property
    def _factors(self) -> SuperLU:
        equations = sp.diags_array(1.0 - self.slack) @ self.operator + sp.diags_array(1.0 * self.slack)
        return splu(sp.csc_array(equations))

    @cached_property
    def _supplied(self) -> np.ndarray:
        """[nodes, 4]: the rating, load, generation and flexible rating that each node's slack supplies."""
        ratings = np.c_[self.rating, self.load, np.abs(self.generation), self.flexible]
        at_slack = -(self.operator @ self.respond(ratings)) * self.slack[:, None]
        # An island may hold nothing but its slack.
        throughput = np.abs(at_slack[:, 0])
        at_slack[:, 0] = np.where(throughput > 1e-9 * throughput.max(), throughput, throughput.max()) * self.slack
        return self.respond(at_slack)

    def _usual_power(self) -> np.ndarray:
        """[nodes, (low, high)]. Loads may pass their ratings by far, and generators hardly."""
        drawn = self.load.real.clip(min=0) - self.generation.real.clip(max=0)
        fed = self.generation.real.clip(min=0) - self.load.real.clip(max=0)
        usual = np.c_[
            -2 * fed - 1.5 * self.flexible - 0.02 * self.rating, 5 * drawn + 1.5 * self.flexible + 0.02 * self.rating
        ]
        # A slack takes up no more than all generators feed in, and what other slacks send round.
        exported = -(self.operator @ self.respond(fed + self.flexible)).real
        alone = np.abs(self.operator @ self.respond(self.slack * np.arange(len(fed)))) < 1e-6 * self.power_unit
        usual[self.slack] = np.c_[np.full(len(fed), -np.inf), np.where(alone, 1.1 * exported, np.inf)][self.slack]
        return usual if self.rated else np.full_like(usual, np.inf) * [-1, 1]

    def _with_physics(self, structure: _Structure) -> _Structure:
        structure.physics = self.system
        return structure

    def _unit(self) -> np.ndarray:
        ones = np.ones(len(self.slack))
        return np.stack([ones, ones, self.power_unit, self.power_unit], axis=1)

    def descriptors(self) -> np.ndarray:
        """Nothing here depends on the numbering, the power base or an eigenvector's sign."""
        unit, supplied, ones = self.power_unit, np.abs(self._supplied[:, 0]), np.ones(len(self.slack))
        drop, rise = self.respond(np.c_[self.load, self.generation].conj()).T
        # A slack stands for all that it supplies.
        own = np.c_[self.load, np.abs(self.generation), self.flexible]
        load, generation, flexible = np.where(self.slack[:, None], self._supplied[:, 1:], own).T
        phasors = np.stack([drop, rise, driving_point(self.system) * supplied, load / unit], axis=1)
        shares = [generation.real / unit, flexible.real / unit, self._supplied[:, 2].real / supplied]
        # Size in MVA tells a household from a substation, and a roof from a wind farm.
        sizes = [unit / supplied, unit, np.abs(generation) + 1e-3 * unit, ones * np.count_nonzero(self.rating)]
        flags = [self.slack, ones * self.rated]
        return np.c_[real_channels(phasors), np.transpose(shares), np.log(sizes).T, np.transpose(flags)]
