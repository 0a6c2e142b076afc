"""The share of a card's peak that training reaches."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lightning_gtl.data.batch import Batch

# TFLOP/s of dense bfloat16 products, by the first of these words that is in a card's name.
_PEAKS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H200 NVL": 835,
    "H100": 989,
    "H200": 989,
    "A100-": 312,
    "A100 ": 312,
    "L40S": 362,
}


def peak_flops(device: torch.device) -> float | None:
    """None for an unknown device, and for a slice of a card."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((1e12 * peak for word, peak in _PEAKS.items() if word in name and "MIG" not in name), None)


class Utilisation:
    """Counts both passes over a run's first batch. Later batches cost as much for each node, and padding earns nothing.

    Without a ``peak`` it does nothing.
    """

    def __init__(self, peak: float | None = None) -> None:
        self._peak, self.counting = peak, peak is not None
        self._flops = self._counted_rows = self._rows = 0

    def note_batch(self, batch: Batch) -> None:
        """While it is on the host."""
        if self._peak:
            snapshots = batch.target.shape[1]
            self._counted_rows = self._counted_rows or snapshots * batch.node_mask.numel()
            self._rows += snapshots * int(batch.node_mask[: batch.counted].sum())

    @contextmanager
    def counted(self, last: bool = False) -> Iterator[None]:
        """Around a pass, which must be eager while ``counting``."""
        if not self.counting:
            yield
            return
        from torch.utils.flop_counter import FlopCounterMode  # it imports triton

        with FlopCounterMode(display=False) as counter:
            yield
        self._flops += counter.get_total_flops()
        self.counting = not last

    def take(self, seconds: float) -> dict[str, float]:
        """The metric, of the batches since the last call."""
        rows, self._rows = self._rows, 0
        if not (self._peak and self._flops and rows):
            return {}
        return {"speed/share_of_peak": self._flops * rows / self._counted_rows / seconds / self._peak}
