"""Quality flags."""

import pandas as pd

from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.cells import folded, is_missing
from lightning_gtl.power.readings.settings import Notes

# 192 is OPC's code for a good value.
_GOOD = {"good", "ok", "valid", "validated", "measured", "actual", "normal", "true", "yes", "192"}
_BAD = {"bad", "invalid", "suspect", "questionable", "uncertain", "estimated", "substituted", "error", "false", "no"}


def bad_flags(flags: pd.Categorical, notes: Notes) -> list[bool]:
    """By category. Whatever is not blank or a word for good is bad, but a bare code says nothing by itself."""
    words = [folded(flag).rstrip(".") for flag in flags.categories]
    used = {words[code] for code in pd.unique(flags.codes)}
    codes = sorted(word for word in used - _GOOD - _BAD if not is_missing(word))
    if codes and not used & _GOOD:
        if len(used) == 1:
            notes.warn(f"every reading has the quality {codes[0]!r}, which is taken for good")
            return [False] * len(words)
        if len(codes) > 1 or not any(map(is_missing, used)):
            raise InputError(f"the quality codes {listing(codes)} differ between systems: write good or bad")
    return [word not in _GOOD and (word == "missing" or not is_missing(word)) for word in words]
