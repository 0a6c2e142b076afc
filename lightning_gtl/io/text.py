"""Text files in the encodings that editors and spreadsheets write.

charset-normalizer finds the encodings in which a whole file decodes, and UTF-8 is preferred.
"""

import math
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from lightning_gtl.errors import InputError

_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def _rank(match: CharsetMatch) -> tuple[bool, int, int]:
    """The library ranks by likeness to prose, and so takes a row of commas for Chinese in the other byte order."""
    plain = sum(map(str.isascii, match.raw[:200].decode(match.encoding, "ignore")))
    return not match.bom, min(_ENCODINGS.index(match.encoding), 2), -plain


def read_text(path: Path) -> str:
    """Without a byte-order mark or padding."""
    found = from_bytes(path.read_bytes(), 1, 32, math.inf, _ENCODINGS, preemptive_behaviour=False)
    if not (matches := [each for each in found if "\0" not in each.raw[:8].decode(each.encoding, "ignore")]):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8")
    return str(min(matches, key=_rank)).rstrip("\0\x1a")
