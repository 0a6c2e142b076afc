"""Compiled code in an installation that cannot be written to."""

import importlib.util
import tempfile

import numba
import pytest

from lightning_gtl.io import numba_cache


@pytest.fixture
def tripling(tmp_path, monkeypatch):
    """As a new process would: gives the answer, and whether the code came from a cache."""
    (source := tmp_path / "installed.py").write_text("def tripled(x):\n    return 3 * x\n")
    spec = importlib.util.spec_from_file_location("installed", source)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))

    def call(x):
        monkeypatch.setattr(numba_cache, "_ANNOUNCED", set())
        function = numba_cache.cached(numba.njit(module.tripled), "digest")
        return function(x), bool(function.stats.cache_hits)

    return call


def forbid_writing(monkeypatch, folder):
    """numba tries a folder with a temporary file. Permissions would not stop root."""
    allowed = tempfile.TemporaryFile

    def temporary_file(dir):
        if dir.startswith(str(folder)):
            raise PermissionError(dir)
        return allowed(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)


@pytest.mark.parametrize("read_only", ["", "__pycache__"], ids=["every folder", "the package"])
def test_warmed_code_is_read_from_a_read_only_folder_in_silence(tripling, tmp_path, monkeypatch, caplog, read_only):
    assert tripling(2) == (6, False)
    (message,) = caplog.messages
    assert "compiling" in message
    assert "NUMBA_CACHE_DIR" not in message
    forbid_writing(monkeypatch, tmp_path / read_only)
    assert tripling(2) == (6, True)
    assert len(caplog.messages) == 1


def test_warmed_code_is_read_although_another_folder_is_set(tripling, tmp_path, monkeypatch):
    tripling(2)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "elsewhere"))
    assert [tripling(2), tripling(0.5), tripling(0.5)] == [(6, True), (1.5, False), (1.5, True)]


def test_code_that_no_folder_can_keep_comes_with_the_remedy(tripling, tmp_path, monkeypatch, caplog):
    forbid_writing(monkeypatch, tmp_path)
    assert tripling(2) == (6, False)
    assert "NUMBA_CACHE_DIR" in caplog.text
