"""A sensor network whose graph and history have been read once, for any number of calls."""

from typing import cast

import numpy as np

from lightning_gtl.domains.sensors.filling import History, history_of, in_channel
from lightning_gtl.domains.sensors.geometry import Geometry, Operators
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.series import Series, check_channels, checked_site, warn_of_overlap
from lightning_gtl.errors import InputError, listing


class PreparedSite:
    """It holds copies of its inputs, and the fits to its sensors. It holds no readings."""

    def __init__(self, graph: object, history: object, positions: object, reading: Reading) -> None:
        self.network, self.history, frame = checked_site(graph, history, positions, reading)
        self._times = None if frame is None else frame.index
        self._channels = frame.columns.unique(1) if frame is not None and frame.columns.nlevels == 2 else None
        self.geometry = Geometry(self.network.operator, self.network.positions)
        self.operators = Operators.of([self.geometry.flow], [] if self.history is None else [self.geometry.flow])
        count = 0 if self.history is None else self.history.shape[2]
        self._histories = {
            channel: self._history_of(cast(np.ndarray, self.history)[..., channel], in_channel(channel, count))
            for channel in range(count)
        }

    def history_for(self, series: Series) -> np.ndarray | None:
        """As ``checked_series`` gives it."""
        if self.history is not None:
            check_channels(self.history, series.values.shape[2])
        if self._times is not None:
            warn_of_overlap(self._times, series.times)
        if self._channels is not None and series.channels is not None and not self._channels.equals(series.channels):
            raise InputError(
                f"the history has the channels {listing(self._channels)}, and the readings have "
                f"{listing(series.channels)}: give the same, in the same order"
            )
        return self.history

    def screened_history(self, channel: int) -> History:
        if channel not in self._histories:
            self._histories[channel] = self._history_of(None, "")
        return self._histories[channel]

    def _history_of(self, history: np.ndarray | None, name: str) -> History:
        return history_of(history, self.network.nodes, name, remembers=True)
