"""Quality flags.

A reading is used if its flag is blank or a word such as `good`, `ok` or `valid`. Mixed bare codes such as 0 and 1 need
`good_quality`. A lone code is good if nine tenths of the readings have it, or all but one, and bad if at most half do.
"""

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.readings.settings import Options
from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import folded, is_error, is_missing, text
from lightning_gtl.tables.notes import Notes

# 192 is OPC's code for a good value.
_GOOD = {"good", "ok", "valid", "validated", "measured", "actual", "normal", "true", "yes", "192"}
_BAD = {"bad", "invalid", "suspect", "questionable", "uncertain", "estimated", "substituted", "error", "false", "no"}
_ASK = "say which are good with good_quality=[...] (--good-quality)"
# Of the readings that have either a lone code or no flag. Between these, the code's meaning is open.
_EXCEPTION, _RULE = 0.5, 0.9


def bad_flags(flags: pd.Categorical, has_value: np.ndarray, options: Options, notes: Notes) -> np.ndarray:
    """By row. Whatever is not blank or a word for good is bad, but a bare code says nothing by itself."""
    words = pd.Series([_word(flag) for flag in flags.categories], dtype=object)
    counts = np.bincount(flags.codes[has_value], minlength=len(words))
    stated = np.atleast_1d(np.array([] if options.good_quality is None else options.good_quality, dtype=object))
    good = words.isin(_GOOD | {_word(text(each)) for each in stated})
    bad = ~good & (words.isin(_BAD | {"missing"}) | words.map(is_error))
    blank = ~good & ~bad & words.map(is_missing)
    coded = ~good & ~bad & ~blank & (counts > 0)
    if coded.any() and not len(stated) and not counts[good].any():
        codes, flagged, unflagged = sorted(set(words[coded])), counts[coded].sum(), counts[blank].sum()
        if len(codes) > 1:
            raise InputError(f"the quality codes {listing(codes)} differ between systems: {_ASK}")
        share = flagged / (flagged + unflagged)
        if share > _EXCEPTION:
            if share < _RULE and unflagged > 1:
                raise InputError(f"most readings have the quality {codes[0]!r}, and the others none: {_ASK}")
            every = "every" if flagged == counts.sum() else "nearly every"
            notes.warn(f"{every} reading has the quality {codes[0]!r}, which is taken for good")
            good |= coded
    return (~good & ~blank).to_numpy()[flags.codes]


def _word(flag: str) -> str:
    return folded(flag).rstrip(".")
