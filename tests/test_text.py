"""Bytes come back as the text that was encoded."""

import pytest

from lightning_gtl import InputError
from lightning_gtl.io.text import read_text

ROW = "2025-06-01 12:00,17,0.968,-0.09\n"
WESTERN = [
    "0,1\n",
    "bus;Angle [°]\n3;-2",
    "Süd,Mühle\r\n",
    "bus\tP [kW]\n17\t0.129\n17\t\u20138.980\n",
    "Zählerwerte März\n\nbus;€\nÄÖÜ;1\u00a0250\n",
    "time,bus,vm_pu,p_mw\n" + ROW * 500 + "Straße\n" + ROW * 500,
    "," * 40 + "\nbus,P\n",
    "#" * 40 + "\nbus,P\n",
    "ÄÄÄÄÖÖÖÖÜÜÜÜßßßßéééé°°°°§§§§²²²²\nbus;P\n",
    "ÄÄÄÄÖÖÖÖÜÜÜÜßßßßéééé°°°°§§§§²²²²\nbus;PP\n",
    "# coding: latin-1\nbus,P\nCafé,1\n",
]
OTHERS = [
    "bus\tP [kW]\nMühle\t\u22125.584\nMühle\t\u22123.637\n",
    "bus;P [kW]\nŁódź;\u22129\n",
    "bus,P\n東京,1\nЖилищ,2\n",
]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_each_encoding_gives_the_text(tmp_path, encoding):
    for text in ["", *WESTERN, *OTHERS * (encoding in UNICODE)]:
        (tmp_path / "table").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "table") == text


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-32-be"])
def test_a_big_endian_mark_is_dropped(tmp_path, encoding):
    (tmp_path / "table").write_bytes(f"\ufeff{ROW}".encode(encoding))
    assert read_text(tmp_path / "table") == ROW


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("padding", ["\x1a", "\0" * 4000])
def test_padding_at_the_end_is_dropped(tmp_path, encoding, padding):
    (tmp_path / "table").write_bytes(f"{ROW}Süd\n{padding}".encode(encoding))
    assert read_text(tmp_path / "table") == f"{ROW}Süd\n"


@pytest.mark.parametrize("raw", [ROW.encode("utf-16")[:-1], ROW.encode("utf-16-le"), ROW.encode("utf-16-be")])
def test_utf_16_that_is_cut_short_or_has_no_mark_is_refused(tmp_path, raw):
    (tmp_path / "table").write_bytes(raw)
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_text(tmp_path / "table")
