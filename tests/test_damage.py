"""What a crash, a bad disk or another thread leaves behind."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest

from lightning_gtl.io.numba_cache import cached
from lightning_gtl.io.silence import silenced


def doubled(x):
    return 2 * x


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 0x10]) + data[place + 1 :]


DAMAGE = {
    "emptied": lambda data: b"",
    "halved": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "flipped": lambda data: flipped(data, len(data) // 8),
}


@pytest.fixture
def doubling(tmp_path, monkeypatch):
    """Gives the answer for a number, and whether the code came from the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def call(x):
        function = cached(numba.njit(doubled))
        return function(x), bool(function.stats.cache_hits)

    return call


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
def test_a_damaged_numba_cache_is_compiled_again_and_mended(tmp_path, doubling, suffix):
    assert doubling(3) == (6, False)
    for name, damage in DAMAGE.items():
        (file,) = tmp_path.rglob(f"*.{suffix}")
        file.write_bytes(damage(file.read_bytes()))
        assert [doubling(3), doubling(3)] == [(6, False), (6, True)], name


def test_another_signatures_code_is_not_run_and_a_failed_write_is_no_error(tmp_path, doubling):
    assert [doubling(3), doubling(0.25)] == [(6, False), (0.5, False)]
    whole, real = sorted(tmp_path.rglob("*.nbc"))
    whole.replace(real)
    whole.mkdir()
    assert [doubling(3), doubling(0.25)] == [(6, False), (0.5, False)]


def test_silence_keeps_to_its_thread_and_leaves_no_filter():
    inside, warned = threading.Event(), threading.Event()

    def noisy_library(_):
        with silenced():
            inside.set()
            warnings.warn("the library's", stacklevel=1)
            warned.wait(10)
            warnings.simplefilter("ignore")

    with warnings.catch_warnings(record=True, action="always") as seen, ThreadPoolExecutor(4) as pool:
        before, calls = list(warnings.filters), pool.map(noisy_library, range(8))
        inside.wait(10)
        warnings.warn("the user's", stacklevel=1)
        warned.set()
        list(calls)
        assert warnings.filters == before
    assert [str(each.message) for each in seen] == ["the user's"]
