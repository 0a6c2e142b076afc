"""What a reader tells the user about how a table was understood."""

import warnings
from dataclasses import dataclass, field

from lightning_gtl.errors import printable

_MOST_REMARKS = 40


@dataclass(kw_only=True)
class Notes:
    """A remark on something lost or doubtful is also a warning."""

    remarks: list[str] = field(default_factory=list)

    def say(self, remark: str) -> None:
        if remark not in self.remarks:
            self.remarks.append(remark)

    def warn(self, remark: str) -> None:
        if len(self.remarks) >= _MOST_REMARKS:
            remark = "further warnings are not shown"
        if remark not in self.remarks:
            warnings.warn(printable(remark), stacklevel=2)
        self.say(remark)
