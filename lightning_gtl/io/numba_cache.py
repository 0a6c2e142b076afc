"""numba's cache on disk, which a crash or a full disk costs a compilation and no more, and which may be read-only."""

import inspect
import logging
import pickle
import zlib
from collections.abc import Hashable
from contextlib import suppress
from importlib import import_module

from numba.core import config
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.dispatcher import Dispatcher
from numba.core.serialize import dumps

_LOGGER = logging.getLogger(__name__)
_KEPT = "Later runs will reuse it."
_NOT_KEPT = "No folder can keep it, so every run will: set NUMBA_CACHE_DIR to one that is writable."
_ANNOUNCED: set[str] = set()  # the sources whose compilation this process has told of
# numba's folders, in its order. The names of these classes differ between its versions.
_LOCATORS = CompileResultCacheImpl._locator_classes  # noqa: SLF001
_CONFIGURED, _BESIDE_SOURCE, _USERS = _LOCATORS[:3]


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


class _ReadOnlyLocator(_BESIDE_SOURCE):  # type: ignore[misc, valid-type]
    """The last resort. numba takes only a folder that it can write to."""

    def ensure_cache_path(self) -> None:
        pass


class _Impl(CompileResultCacheImpl):
    _locator_classes = (*_LOCATORS, _ReadOnlyLocator)


class _Folders:
    """Writes to the first of several folders, and reads from all: one may have been warmed, and then made read-only."""

    def __init__(self, files: list[_CheckedFiles]) -> None:
        self.files, self.save, self.flush = files, files[0].save, files[0].flush

    def load(self, key: Hashable) -> object:
        return next((data for each in self.files if (data := each.load(key)) is not None), None)


class _Cache(FunctionCache):
    _impl_class = _Impl

    def __init__(self, dispatcher: Dispatcher, sources: str) -> None:
        super().__init__(function := dispatcher.py_func)
        self._sources, stamp = sources, (self._impl.locator.get_source_stamp(), sources)
        kinds = [_CONFIGURED] * bool(config.CACHE_DIR) + [_BESIDE_SOURCE, _USERS]
        others = [kind(function, inspect.getfile(function)).get_cache_path() for kind in kinds]
        folders = dict.fromkeys([self.cache_path, *others])
        self._cache_file = _Folders([_CheckedFiles(each, self._impl.filename_base, stamp) for each in folders])

    def load_overload(self, sig: object, target_context: object) -> object:
        found = super().load_overload(sig, target_context)
        # Only code of several files takes long.
        if found is None and self._sources and self._sources not in _ANNOUNCED:
            _ANNOUNCED.add(self._sources)
            kept = _NOT_KEPT if isinstance(self._impl.locator, _ReadOnlyLocator) else _KEPT
            _LOGGER.warning("lightning-gtl is compiling code for this machine, which may take two minutes. %s", kept)
        return found


def cached(dispatcher: Dispatcher, sources: str = "") -> Dispatcher:
    """numba watches only a function's own file. ``sources`` is a digest of any others that it calls into."""
    # There may be no source file, and NUMBA_DISABLE_JIT leaves a plain function.
    with suppress(RuntimeError, AttributeError):
        vars(dispatcher)["_cache"] = _Cache(dispatcher, sources)  # numba takes no cache as an argument
    return dispatcher


def check_caches_of(module: str) -> None:
    """Give the same cache to those functions of a library's module that have numba's."""
    for each in vars(import_module(module)).values():
        if isinstance(each, Dispatcher) and type(vars(each)["_cache"]) is FunctionCache:
            cached(each)
