"""One series estimated, state by state, and gathered by the user's own elements."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from tqdm.auto import tqdm

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.certificate.windows import windows
from lightning_gtl.domains.power.diagnosis.clocks import lags_to_try
from lightning_gtl.domains.power.diagnosis.meter_faults import signed_residuals
from lightning_gtl.domains.power.diagnosis.record import Record
from lightning_gtl.domains.power.diagnosis.search import WINDOW, diagnose
from lightning_gtl.domains.power.flows import Columns
from lightning_gtl.domains.power.known_ratios import LEFT_OPEN
from lightning_gtl.domains.power.reading_rows import UNPOWERED, describe, rejected_table
from lightning_gtl.domains.power.readings import Readings
from lightning_gtl.domains.power.sequences import guessed_lines
from lightning_gtl.domains.power.serving.bound_model import BoundModel, Run
from lightning_gtl.domains.power.serving.phase_meters import shown_unbalance
from lightning_gtl.domains.power.serving.variants import Part, Variants
from lightning_gtl.domains.power.serving.worst_phases import worst_phases
from lightning_gtl.domains.power.solver.work import SHIFT, VARIANCE
from lightning_gtl.domains.power.states import State
from lightning_gtl.errors import InputError, listing


def _bus_columns(bound: BoundModel, run: Run, shift: np.ndarray, scale: float) -> Columns:
    grid, solution = bound.net.grid, run.solution
    phasor = solution.voltage[:, bound.node] * bound.idle_voltage
    # Rounding must not show as power at a bus with nothing connected, unless a meter reads some.
    connected = grid.slack | (grid.rating > 0) | (not bound.conditioned)
    power = grid.power(solution.voltage * grid.idle_voltage, shift[:, bound.net.changers.live])
    if (record := run.record) is not None and len(meters := np.flatnonzero(record.is_customers_power)):
        connected = np.tile(connected, (len(power), 1))
        snapshot, meter = np.nonzero(~np.isnan(record.std[:, meters]) & (record.reason[:, meters] == 0))
        connected[np.flatnonzero(~np.isnan(phasor).all(1))[snapshot], record.row[meters[meter]]] = True
    power = bound.net.buses.at_buses(power * connected)
    magnitude, margin = np.abs(phasor), scale * solution.std[:, bound.node, 0] * np.abs(bound.idle_voltage)
    columns = {"vm_pu": magnitude, "va_degree": np.angle(phasor, deg=True)}
    columns |= {"vm_low_pu": magnitude - margin, "vm_high_pu": magnitude + margin}
    return columns | {"p_mw": power.real + 0.0, "q_mvar": np.where(np.isnan(power), np.nan, power.imag + 0.0)}


def _element_columns(bound: BoundModel, run: Run) -> dict[str, Columns]:
    net, calibration, solution = bound.net, bound.model.calibration, run.solution
    scale = np.nan if calibration is None else calibration.interval_scale[0]
    taps = np.concatenate([solution.taps, np.zeros((len(solution.taps), 1, solution.taps.shape[2]))], axis=1)
    two_windings = taps[:, run.rows.bank[: len(net.trafo.index)]]
    shift, std = two_windings[..., SHIFT], np.sqrt(two_windings[..., VARIANCE])
    voltage, (by_line, by_trafo) = solution.voltage * net.grid.idle_voltage, run.rows.by_element(solution.flow_std)
    trafo = net.trafo.columns(voltage, shift, scale * by_trafo)
    stated, margin = net.trafo.ratio + 0 * voltage[:, :1].real, (scale if bound.conditioned else np.nan) * std
    power = 2 * net.trafo.tapped - 1
    for name, side in (("ratio", 0), ("ratio_low", -margin), ("ratio_high", margin)):
        trafo[name] = stated * (1 + shift + power * side) ** power
    line = net.line.columns(voltage, None, scale * by_line)
    return {"bus": _bus_columns(bound, run, taps[:, run.rows.bank, SHIFT], scale), "line": line, "trafo": trafo}


class Estimation:
    """Arrays run over all snapshots. They are NaN, or 0, where one could not be solved."""

    def __init__(self, variants: Variants, table: Readings, states: dict[State, np.ndarray]) -> None:
        self.table, self.stated, count = table, variants.stated, len(table.times)
        self.columns: dict[str, Columns] = {"bus": {}, "line": {}, "trafo": {}, "signals": {}}
        self.findings, self.notes = list[Finding](), list[str]()
        self.reason, self.solved = np.zeros(table.values.shape, np.int8), np.zeros(count, dtype=bool)
        self.residuals = np.full((count, len(table.meters[0])), np.nan, np.float32)
        self.effect = np.zeros(count)  # of the faults that were found, on the voltages
        self.doubt = np.zeros(count)  # the same, of those that are not ruled out
        self.live_but_dead = np.full(count, "", dtype=object)  # elements whose readings contradict the net
        self.sure_outage = False  # more than one meter's brief drop to zero
        # By regulator and shunt: the snapshots in which the readings leave its setting open.
        self.unwatched = Counter[tuple[str, int]]()
        self.signs_reversed, calibration = False, self.stated.model.calibration
        self.windows = windows(count, max(WINDOW, calibration.snapshots if calibration else 0))
        self._phases = shown_unbalance(table, self.stated.net) if self.stated.conditioned else None
        if self._phases is not None and len(guessed := guessed_lines(self.stated.net)):
            self.notes.append(
                f"line {listing(guessed, 3)} has no r0_ohm_per_km and x0_ohm_per_km, so the phases' voltages rest on a "
                "typical zero-sequence impedance"
            )
        with tqdm(total=count, desc="Estimating", unit="snapshot", delay=1, mininterval=0.5) as bar:
            for part in variants.parts(table, states):
                self.findings += [*part.outages, *part.switched]
                self.sure_outage |= part.is_outage or any(each.end - each.start > 1 for each in part.outages)
                if len(part.snapshots):
                    self._add(part, bar)
        if not self.solved.any() and self.sure_outage:
            raise InputError("no reading can be used: they show an outage of the whole grid")
        if not self.solved.any():
            reasons = "; ".join(rejected_table(table, self.reason)["reason"].unique()[:3])
            nothing = "every value is missing, or is a power at a bus with nothing connected"
            raise InputError(f"no reading can be used: {reasons or nothing}")

    def signals(self, name: str) -> np.ndarray:
        """The "latent", "misfit", "angle_offset", mean "variance" and its "unsettled" rest, or each bus's "std"."""
        return self.columns["signals"][name]

    def _add(self, part: Part, bar: tqdm) -> None:
        bound, snapshots, table = part.bound, part.snapshots, self.table
        self._note_dead(part)
        if bound is None:
            self.reason[snapshots], buses = UNPOWERED, self.stated.net.buses
            fed = np.flatnonzero((buses.node >= 0) & ~self.stated.net.grid.slack[buses.fused])
            lit = table.values[snapshots[:, None], fed, 0] > 0.5
            self._note_life([(fed[k], snapshots[lit[:, k]]) for k in np.flatnonzero(lit.mean(0) > 0.5)])
            return
        # The phases take most of the time.
        run = bound.run(table, snapshots, bar.update if self._phases is None else lambda count: None)
        solution, solved = run.solution, snapshots[~np.isnan(run.solution.voltage[:, 0])]
        self.reason[snapshots], self.solved[solved] = run.rows.by_place(solution.reason), True
        std = solution.std[:, bound.node]
        variance = (std[:, bound.node >= 0] ** 2).sum(2).mean(1) if bound.conditioned else np.ones(len(std))
        # The calibration has seen no such doubt, so the bound allows for it apart.
        unsettled = solution.unsettled[:, bound.node[bound.node >= 0]].mean(1)
        signals = {"latent": solution.latent, "variance": variance - unsettled, "misfit": solution.misfit, "std": std}
        signals |= {"unsettled": unsettled, "angle_offset": solution.angle_offset}
        found = _element_columns(bound, run)
        if self._phases is not None:
            by_phase = worst_phases(bound, run, table, self._phases, snapshots, found, bar.update)
            found = {element: columns | by_phase[element] for element, columns in found.items()}
        for element, columns in (found | {"signals": signals}).items():
            for name, values in columns.items():
                if len(snapshots) == len(table.times):
                    self.columns[element][name] = values
                    continue
                if name not in self.columns[element]:
                    self.columns[element][name] = np.full((len(table.times), *values.shape[1:]), np.nan)
                self.columns[element][name][snapshots] = values
        self._note_unwatched(part, bound, run)
        self._note_life(run.rows.live_but_dead(table, snapshots))
        # An outage's extent is a guess, which would be blamed on the net.
        if run.record is not None and not part.is_outage:
            self._diagnose(bound, run.record, solved)

    def _note_unwatched(self, part: Part, bound: BoundModel, run: Run) -> None:
        self.unwatched.update({("shunt", position): count for position, count in part.unwatched})
        for bank in np.flatnonzero(prior := run.rows.system.regulating):
            count = np.count_nonzero(run.solution.taps[:, bank, VARIANCE] > LEFT_OPEN * prior[bank])
            for changer in np.flatnonzero(run.rows.bank == bank):
                self.unwatched[bound.net.changers.elements[changer]] += int(count)

    def _note_dead(self, part: Part) -> None:
        buses = self.stated.net.buses
        when = listing(self.table.times[part.snapshots], 2)
        if part.bound is None:
            self.notes.append(f"no bus but a slack is energised at {when}, so nothing is estimated")
        elif (dead := (buses.node >= 0) & (part.bound.node < 0)).any():
            self.notes.append(f"bus {listing(buses.labels[dead])} is dead at {when}, and so is NaN")

    def _note_life(self, places: Iterable[tuple[int, np.ndarray]]) -> None:
        for place, alive in places:
            element, position, _ = describe(len(self.table.places.buses), self.table.places.terminals, place, 0)
            self.live_but_dead[alive] = f"{element} {self.stated.net.labels[element][position]}"
            evidence = f"the net has it dead, and {len(alive)} of its readings show life"
            remedy = "check the switch states that lead to it"
            self.findings.append(Finding("switch", element, position, alive[0], alive[-1], evidence, remedy))

    def _diagnose(self, bound: BoundModel, record: Record, solved: np.ndarray) -> None:
        table, calibration = self.table, bound.model.calibration
        columns = np.flatnonzero(record.rows.is_usable[table.meters])
        self.residuals[np.ix_(solved, columns)] = signed_residuals(record.residual, record.reason)
        # On a grid with much generation, reversed signs can pass for a sunny day. A few snapshots cannot tell,
        # unless plain loads feed in.
        can_tell = table.loads_feed_in or (calibration is not None and len(solved) >= calibration.snapshots)
        if can_tell and bound.signs_seem_reversed(table, record.rows, solved):
            self.signs_reversed = True
            return
        window = np.searchsorted([span.stop for span in self.windows], solved, side="right")
        found = diagnose(record, window, lags_to_try(table.times))
        self.findings += found.findings
        self.effect[solved], self.doubt[solved] = found.effect, found.doubt
