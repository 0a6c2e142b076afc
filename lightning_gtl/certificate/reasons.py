"""Every outcome of a certificate, with its words. ``Certificate`` tells users when each is given."""

from typing import Literal, NamedTuple

Kind = Literal["certified", "refused", "undecided"]
CERTIFIED = "like_calibration"


class Reason(NamedTuple):
    verdict: Kind
    code: str
    words: str
    passed: str = ""  # of a statistic that stays within its limit


_MEASURED = "{value:.3g}, limit {limit:.3g}"
# By cause. A cause that has a limit in the calibration is also the name of its statistic.
REASONS = {
    CERTIFIED: Reason("certified", CERTIFIED, ""),
    "misfit": Reason(
        "refused",
        "misfit",
        f"the readings do not fit the {{noun}} (misfit {_MEASURED}): check {{hypotheses}}",
        "the readings fit the {noun}",
    ),
    "misfit_in_windows": Reason("refused", "misfit_in_windows", ""),
    "w_x": Reason(
        "refused",
        "unlike_calibration",
        f"the {{noun}} and readings are unlike those calibrated on ({{distance}} W_x {_MEASURED})",
        f"the {{noun}} and readings are like those calibrated on ({{distance}} W_x {_MEASURED})",
    ),
    "w_r": Reason(
        "refused",
        "misfit",
        f"the residuals are unlike those calibrated on (W_r {_MEASURED}): check the sensors",
        f"the residuals are like those calibrated on (W_r {_MEASURED})",
    ),
    "shift": Reason(
        "refused",
        "unlike_history",
        f"the readings do not fit the history (shift {_MEASURED}): check their units, or give a newer one",
    ),
    "rounding": Reason(
        "refused",
        "unlike_history",
        "the readings are rounded to another step than the history, as after a conversion: check their units",
    ),
    "finer_mesh": Reason(
        "refused",
        "unlike_calibration",
        "the mesh is far finer than those calibrated on, so it was estimated at {kept} of its {nodes} nodes and "
        "interpolated: for a bound, train on meshes like it",
    ),
    "far_level": Reason(
        "refused",
        "unlike_calibration",
        "the readings lie far from the level or scale of those calibrated on, and were brought to it for the estimate: "
        "check their units, and for a bound give a history, or train with Architecture(relative='scale')",
    ),
    "not_finite": Reason("refused", "not_finite", "the model gave NaN or infinity on these readings"),
    "dead_element_is_live": Reason(
        "refused",
        "dead_element_is_live",
        "{elements} is dead in the net, but its readings are not: check the switch states",
    ),
    "outage": Reason("refused", "outage", "the readings show an outage that the net does not have: see the findings"),
    "fault_found": Reason("refused", "fault_found", "the readings show {faults}: see the findings"),
    "signs_reversed": Reason(
        "refused",
        "signs_reversed",
        "the readings fit the grid better with their signs reversed: P and Q are load-positive, "
        "or with generation_positive (--generation-positive) the opposite",
    ),
    "faulty_sensors": Reason("refused", "faulty_sensors", "too few sensors are sound: see the findings"),
    "stuck": Reason(
        "refused",
        "faulty_sensors",
        "the readings at node {nodes} repeat one value, as the snapshots do not: check them, or leave them out",
    ),
    "too_calm": Reason("refused", "misfit", "the readings vary far less than the snapshots: check their units"),
    "no_calibration": Reason(
        "undecided", "no_calibration", "the model has no calibration: train it with CertificateCallback"
    ),
    "too_few_snapshots": Reason(
        "undecided", "too_few_snapshots", "a verdict needs at least {needed} snapshots, and there are {snapshots}"
    ),
    "no_estimate": Reason("undecided", "too_few_snapshots", "no snapshot has an estimate"),
    "too_few_readings": Reason("undecided", "too_few_readings", "a verdict needs at least 3 readings"),
    "no_variation": Reason("undecided", "no_variation", "the readings are all alike: give a history"),
    "not_nodes": Reason("undecided", "not_nodes", "the certificate covers the nodes: points have intervals only"),
}


class Verdict(NamedTuple):
    """On one window, or on several together."""

    cause: str  # a key of REASONS
    reason: str
    bound: float | None = None  # only if it is certified

    @classmethod
    def of(cls, cause: str, **details: object) -> "Verdict":
        return cls(cause, REASONS[cause].words.format(**details))

    @property
    def verdict(self) -> Kind:
        return REASONS[self.cause].verdict

    @property
    def code(self) -> str:
        return REASONS[self.cause].code

    def adding(self, words: str) -> "Verdict":
        return self._replace(reason=self.reason + words)
