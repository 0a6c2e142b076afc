"""The certificate that users get."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.reasons import Kind, Verdict


@dataclass(frozen=True)
class Certificate:
    """How far to trust an estimate.

    | ``verdict`` | ``code`` | When |
    |---|---|---|
    | certified | ``like_calibration`` | The readings fit, and are like those of the calibration. |
    | refused | ``misfit`` | The misfit, or on sensor networks W_r, is past its limit. |
    | | ``misfit_in_windows`` | It is past it in over 2% of the windows; on grids, 5%. |
    | | ``unlike_calibration`` | W_x is past its limit, or the level or the mesh is far from training's. |
    | | ``not_finite`` | The model gave NaN or infinity. |
    | | ``dead_element_is_live`` | Grids: a dead element's meter shows life. |
    | | ``outage`` | Grids: a part is dead that the net has live. |
    | | ``fault_found`` | Grids: over 5% of the windows are refused for a finding. |
    | | ``signs_reversed`` | Grids: the readings fit better with their signs reversed. |
    | | ``unlike_history`` | Sensor networks: the readings do not fit the history, as in another unit. |
    | | ``faulty_sensors`` | Sensor networks: fewer than 3 pass the screen. One graph: a sensor is stuck. |
    | undecided | ``no_calibration`` | The model was trained without ``CertificateCallback``. |
    | | ``too_few_snapshots`` | There are fewer than in calibration. Bundled and one-graph models take one. |
    | | ``too_few_readings`` | Sensor networks: a window has fewer than 3. |
    | | ``no_variation`` | Sensor networks: the readings are all alike, and there is no history. |
    | | ``not_nodes`` | Sensor networks: always, for ``Prediction.points``. |

    A sensor network is refused if over 5% of its windows are, and undecided if over a quarter are. Otherwise its bound
    leaves those windows out. With several channels it is the root of the sum of their squared bounds.

    Attributes:
        verdict: "certified", "refused" or "undecided".
        reason: The verdict in plain words.
        code: The reason, for programs.
        bound: If certified, a bound on the RMSE over all nodes and snapshots, in the target's units.
        bound_pu: The same number, under its name on grids.
        level: The share of graphs like the calibration graphs on which the bound holds.
        distance: "sliced" or "sinkhorn".
        teacher_risk, lipschitz, w_c, w_x: The terms of the paper's bound ``teacher_risk + lipschitz * (w_c + w_x)``
            on the mean squared error. ``bound`` is tighter, since it also uses the predicted variance.
        misfit: The readings' mean squared residual, near 1 if they fit; 0 if the domain has none.
        bound_unread: From ``Predictor``, if certified: a bound on the RMSE at the nodes that were not read.
        w_r: For sensor networks: the distance of the leave-one-out residuals' law from the calibration's.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import pandapower.networks
        >>> import pandas as pd
        >>> net = pandapower.networks.case33bw()
        >>> readings = pd.DataFrame({"bus": [0, 17, 32], "vm_pu": [1.0, 0.95, 0.953], "p_mw": [-2.3, 0.05, 0.04]})
        >>> certificate = gtl.Estimator.load().estimate(net, readings).certificate
        >>> certificate.code, certificate.bound_pu < 0.02
        ('like_calibration', True)
    """

    verdict: Kind
    reason: str
    bound_pu: float | None = field(default=None, repr=False)
    level: float | None = None
    distance: str | None = None
    teacher_risk: float | None = None
    lipschitz: float | None = None
    w_c: float | None = None
    w_x: float | None = None
    misfit: float | None = None
    code: str = ""
    bound_unread: float | None = None
    w_r: float | None = None
    # A field for repr and asdict, but never stored, so that it is right after any unpickling.
    bound: float | None = field(default=property(lambda self: self.bound_pu), init=False)  # type: ignore[assignment]


def certificate_of(verdict: Verdict, calibration: Calibration | None, **measured: Any) -> Certificate:
    """``measured`` are further fields, such as ``w_x``."""
    if calibration is not None:
        measured |= {"level": calibration.level, "distance": calibration.distance}
        measured |= vars(calibration.paper) if calibration.paper else {}
    return Certificate(verdict.verdict, verdict.reason, verdict.bound, code=verdict.code, **measured)


def as_json(certificate: Certificate) -> str:
    """The certificate.json of an estimate."""
    return json.dumps(asdict(certificate), indent=2) + "\n"
