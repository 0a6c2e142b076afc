"""Which operations make the host wait for a CUDA device, and a tally of them."""

import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch

_STAND_IN = (str(each) for each in Path(__file__).parent.glob("*.py") if not each.name.startswith("test_"))
_PASSED_OVER = (f"{Path(torch.__file__).parent}/", *_STAND_IN)
_OURS = "/lightning_gtl/"

# The host reads a value, a result's size, or a solver's status.
_ALWAYS = {
    *("_local_scalar_dense", "equal", "allclose", "is_nonzero"),
    *("nonzero", "masked_select", "bincount", "_unique", "_unique2", "unique_dim", "unique_consecutive"),
    *("_linalg_check_errors", "_linalg_eigh", "linalg_eig", "_linalg_eigvals", "_linalg_svd", "linalg_lstsq"),
    *("linalg_pinv", "cholesky", "cholesky_inverse", "linalg_matrix_exp"),
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


@dataclass
class Seen:
    """Waits by (cause, source line): in all, and in each training step from its fetch to its last hook."""

    waits: Counter = field(default_factory=Counter)
    steps: list[Counter] = field(default_factory=list)

    @property
    def most_in_a_step(self):
        return max(step.total() for step in self.steps)

    def __repr__(self):
        lines = [f"{self.waits.total()} waits in all:", *_listed(self.waits)]
        if self.steps:
            lines += [f"By step: {[step.total() for step in self.steps][:100]}. The worst:"]
            lines += _listed(max(self.steps, key=Counter.total))
        return "\n".join(lines)


def _listed(waits):
    return [f"{count:7} {cause} at {line}" for (cause, line), count in waits.most_common()]


_watchers: list[Seen] = []


@contextmanager
def watching():
    _watchers.append(seen := Seen())
    try:
        yield seen
    finally:
        _watchers.pop()


@contextmanager
def one_step():
    with watching() as step:
        yield
    for seen in _watchers:
        seen.steps.append(step.waits)


def note(cause):
    line = source_line() if _watchers else None
    for seen in _watchers:
        seen.waits[cause, line] += 1


def source_line():
    """The nearest caller outside torch and the stand-in, and the package's own line that led there."""
    frame, lines = sys._getframe(), []
    while frame and not (lines and _OURS in lines[-1]):
        file = frame.f_code.co_filename
        if not file.startswith(_PASSED_OVER) and (not lines or _OURS in file):
            lines.append(f"{file}:{frame.f_lineno}")
        frame = frame.f_back
    return " from ".join("/".join(line.split("/")[-3:]) for line in lines)


def cause_in(operator, arguments, options):
    """Why the operator would wait, or None. Copies are judged where they are made."""
    name = operator.overloadpacket.__name__
    if name in _ALWAYS:
        return name
    if name == "repeat_interleave" and options.get("output_size") is None:
        return "repeat_interleave without output_size"
    if name.startswith("linalg_") and options.get("check_errors"):
        return f"{name} with check_errors"
    if name in INDEXING:
        indices = [each for each in arguments[1] if each is not None]
        # CUDA turns x[mask] = number into masked_fill.
        fills = name != "index" and len(indices) == 1 and getattr(arguments[2], "is_number", False)
        if any(each.is_cpu and each.dim() for each in indices):
            return "indices from the host"
        if any(each.dtype == torch.bool for each in indices) and not fills:
            return "boolean mask"
    return None
