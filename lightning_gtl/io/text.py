"""Text files in the encodings that editors and spreadsheets write."""

from pathlib import Path

from bs4 import UnicodeDammit

from lightning_gtl.errors import InputError


def read_text(path: Path) -> str:
    """In the encoding of a byte-order mark, or else in UTF-8 or Windows-1252. Without padding at the end."""
    if not (raw := path.read_bytes()):
        return ""
    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    decoded = decoded.rstrip("\0\x1a")
    if "\0" in decoded[:8]:
        raise InputError(f"{path} is not text, or is UTF-16 without a byte-order mark: save it as UTF-8")
    return decoded
