"""Text files in the encodings that editors and spreadsheets write."""

from pathlib import Path

from charset_normalizer import from_bytes

from lightning_gtl.errors import InputError

_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# Tables look messy beside prose, so only the start is judged, and only as much mess as UTF-16's zeros rules one out.
_SAMPLE_BYTES, _MOST_MESS = 32, 2.5


def read_text(path: Path) -> str:
    """Without a byte-order mark or padding."""
    matches = from_bytes(path.read_bytes(), 1, _SAMPLE_BYTES, _MOST_MESS, _ENCODINGS, preemptive_behaviour=False)
    if not matches:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8")
    # Not matches.best(), which takes UTF-8 with true minus signs for Windows-1252.
    return str(min(matches, key=lambda match: min(_ENCODINGS.index(match.encoding), 2))).rstrip("\0\x1a")
