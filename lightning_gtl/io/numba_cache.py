"""numba's cache on disk, which a crash or a full disk costs a compilation and no more."""

import pickle
import zlib
from collections.abc import Hashable
from contextlib import suppress
from importlib import import_module

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.dispatcher import Dispatcher
from numba.core.serialize import dumps


class _CheckedFiles(IndexDataCacheFile):
    """An entry holds its key and a checksum: damaged machine code, or another signature's, would crash the process."""

    def save(self, key: Hashable, data: object) -> None:
        entry = dumps((key, data))
        with suppress(OSError):
            super().save(key, (zlib.crc32(entry), entry))

    def load(self, key: Hashable) -> object:
        with suppress(Exception):  # a damaged pickle fails in many ways
            checksum, entry = super().load(key)
            if checksum == zlib.crc32(entry):
                stored, data = pickle.loads(entry)
                return data if stored == key else None
        return None

    def _load_index(self) -> dict[Hashable, str]:
        with suppress(Exception):
            return super()._load_index()
        return {}


class _Cache(FunctionCache):
    def __init__(self, dispatcher: Dispatcher, sources: str) -> None:
        super().__init__(dispatcher.py_func)
        stamp = self._impl.locator.get_source_stamp(), sources
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)


def cached(dispatcher: Dispatcher, sources: str = "") -> Dispatcher:
    """numba watches only a function's own file. ``sources`` is a digest of any others that it calls into."""
    # There may be no folder to write to, and NUMBA_DISABLE_JIT leaves a plain function.
    with suppress(RuntimeError, AttributeError):
        vars(dispatcher)["_cache"] = _Cache(dispatcher, sources)  # numba takes no cache as an argument
    return dispatcher


def check_caches_of(module: str) -> None:
    """Give the same cache to those functions of a library's module that have numba's."""
    for each in vars(import_module(module)).values():
        if isinstance(each, Dispatcher) and type(vars(each)["_cache"]) is FunctionCache:
            cached(each)
