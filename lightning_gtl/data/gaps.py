"""A dense state for the teacher, from one with gaps."""

import numpy as np
import scipy.sparse as sp

_HOPS = 8


def filled(state: np.ndarray, operator: sp.csr_array) -> np.ndarray:
    """[snapshots, N, channels] without NaN. A gap takes its neighbours' mean, hop by hop, and else the snapshot's."""
    if not np.isnan(state).any():
        return state
    values, links = state.transpose(1, 0, 2).reshape(state.shape[1], -1), abs(operator) + abs(operator).T
    for _ in range(_HOPS):
        if not (gaps := np.isnan(values)).any():
            break
        weight = links @ ~gaps
        reached = gaps & (weight > 0)
        values = np.where(reached, links @ np.where(gaps, 0, values) / np.where(reached, weight, 1), values)
    state = values.reshape(state.shape[1], len(state), -1).transpose(1, 0, 2)
    for axes in (1, (0, 1)):
        state = np.ma.where(np.isnan(state), np.ma.masked_invalid(state).mean(axes, keepdims=True), state).filled(
            np.nan
        )
    return np.nan_to_num(state)
