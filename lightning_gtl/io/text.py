"""Text files in the encodings that editors and spreadsheets write."""

import codecs
from pathlib import Path

from lightning_gtl.errors import InputError


def read_as_utf8(path: Path) -> bytes:
    """From UTF-8, UTF-16, UTF-32 or Windows-1252, without a byte-order mark or padding."""
    raw = path.read_bytes()
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in raw[:8]:
        encodings = ["utf-16-be" if raw[:200:2].count(0) > raw[1:200:2].count(0) else "utf-16-le"]
    else:
        encodings = [] if raw.isascii() else ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            raw = raw.decode(encoding).encode()
            break
        except UnicodeError as error:
            if encoding == encodings[-1]:
                raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8") from error
    return raw.rstrip(b"\0\x1a")
