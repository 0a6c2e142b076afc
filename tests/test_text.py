"""Bytes come back as the text that was encoded."""

import pytest

from lightning_gtl import InputError
from lightning_gtl.io.text import read_text

ROW = "2025-06-01 12:00,17,0.968,-0.09\n"
# Among them, those that a guess from the letters' frequencies gets wrong.
TEXTS = ["bus;Angle [°]\n3;\u20132", "Zähler;€\r\nÄÖÜ;1\u00a0250", ROW * 500 + "Straße\n", "," * 40 + "\nbus,P\n"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("padding", ["", "\x1a", "\0" * 4000], ids=len)
def test_each_encoding_gives_the_text_without_its_padding(tmp_path, encoding, padding):
    for text in TEXTS:
        (tmp_path / "table").write_bytes((text + padding).encode(encoding))
        assert read_text(tmp_path / "table") == text


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-32-be"])
def test_a_big_endian_mark_is_dropped(tmp_path, encoding):
    (tmp_path / "table").write_bytes(f"\ufeff{ROW}Łódź".encode(encoding))
    assert read_text(tmp_path / "table") == f"{ROW}Łódź"


@pytest.mark.parametrize("raw", [ROW.encode("utf-16")[:-1], ROW.encode("utf-16-le"), ROW.encode("utf-16-be")])
def test_utf_16_that_is_cut_short_or_has_no_mark_is_refused(tmp_path, raw):
    (tmp_path / "table").write_bytes(raw)
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_text(tmp_path / "table")
