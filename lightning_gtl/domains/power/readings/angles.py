"""Radians under the name of degrees, which the transformers' phase shifts give away."""

import numpy as np

from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.errors import InputError

# In radians: how far a true angle lies from that of no load.
_LOADED = 0.25
# This many angles never vary so little in degrees.
_MANY, _STEADY = 32, 0.04
_MOST = 0.9


def refuse_radians(degrees: np.ndarray, network: PandapowerGrid) -> None:
    """``degrees`` [snapshots, buses] are NaN where unread.

    A few angles behind one shift may also be degrees from a reference of their own, so those pass.
    """
    snapshot, bus = np.nonzero(np.isfinite(degrees) & (network.buses.node >= 0))
    value, idle = degrees[snapshot, bus], network.grid.idle_voltage[network.buses.node[bus]]
    gap = np.angle(np.exp(1j * value) / idle)
    fits = (np.abs(value) < 2 * np.pi + _LOADED) & (np.abs(gap) < _LOADED)
    is_shifted = fits & (np.abs(np.angle(idle)) > 2 * _LOADED)
    if not is_shifted.any() or fits.mean() < _MOST:
        return
    spans_a_shift = np.abs(np.angle(idle[fits] / idle[fits][0])).max() > 2 * _LOADED
    if spans_a_shift or (fits.sum() >= _MANY and gap[fits].std() < _STEADY):
        first = is_shifted.argmax()
        raise InputError(
            f"the angles seem to be in radians, not degrees: one is {value[first]:.3g} where the transformers' shifts "
            f"give about {np.angle(idle[first], deg=True):.0f} degrees; correct the unit in the header or the column "
            "unit, or give degrees that include those shifts"
        )
