"""pandapower imports any module that a grid file names, which runs it. So the names are checked first."""

import json
import re
import sys
from collections.abc import Iterable

from pandapower.io_utils import JSONSerializableClass

from lightning_gtl.errors import InputError
from lightning_gtl.nn.registry import TRUSTED, trusted_modules

# What pandapower itself writes: patterns of a module and its classes.
_WRITTEN = {
    r"pandapower\.auxiliary": "pandapowerNet",
    r"pandapower\.(control|timeseries|protection)(\.[a-zA-Z]\w*)+": r"[A-Z]\w*",
    r"pandas(\.core\.(frame|series|indexes\.(base|range|multi|datetimes)))?": r"DataFrame|Series|\w*Index",
    "numpy": r"array|bool_?|(u?int|float|complex)[0-9]*|u?intc|u?longlong",
    "builtins": "complex|tuple|set|frozenset",
    "networkx": "MultiGraph",
    "shapely": "Point|LineString|Polygon",
    r"geopandas\.geodataframe": "GeoDataFrame",
}
# Of an OutputWriter.
_REDUCTIONS = [(module, name) for module in ("builtins", "numpy") for name in ("min", "max", "sum", "mean")]
_TABLES = ("DataFrame", "Series")


def check_texts(texts: Iterable[object]) -> None:
    """Each may be JSON, and so may each string within it. Lists are searched too."""
    for text in texts:
        if isinstance(text, list):
            check_texts(text)
        # Only an escape of this kind can spell a letter.
        elif isinstance(text, str) and ("_module" in text or "\\u" in text):
            _is_checked_json(text)


def _is_checked_json(text: str) -> bool:
    """As in pandapower's parser, an object is met when it closes, even if the text then turns out broken."""
    try:
        check_texts([json.loads(text, object_hook=_check_object)])
    except json.JSONDecodeError:
        return False
    return True


def _check_object(entries: dict[str, object]) -> None:
    # The parser of pandas drops or stops at such characters.
    if odd := [key for key in entries if re.search("[\0\ud800-\udfff]", key)]:
        raise InputError(f"it has the broken key {odd[0]!r:.60}")
    if "_module" in entries:
        module, name = str(entries["_module"]), str(entries.get("_class"))
        content = entries.get("_object")
        if not _is_allowed(module, name, content):
            raise InputError(
                f"it names {module:.80}.{name:.80}, and importing is not allowed to a file. Save the net without that "
                f"object. Or, if you trust the module, set {TRUSTED}={module:.80}"
            )
        # pandas reads more than JSON, and takes a text that is none for the path of another file.
        if name in _TABLES and isinstance(content, str):
            del entries["_object"]
            if not _is_checked_json(content):
                raise InputError(f"one of its tables is not JSON: {content!r:.60}")
    check_texts(entries.values())


def _is_allowed(module: str, name: str, content: object) -> bool:
    if module in trusted_modules():
        return True
    if name == "function":
        return (module, content) in _REDUCTIONS
    if any(re.fullmatch(modules, module) and re.fullmatch(classes, name) for modules, classes in _WRITTEN.items()):
        return True
    # A user's own controller, whose module they have imported.
    kind = vars(sys.modules[module]).get(name) if sys.modules.get(module) else None
    return isinstance(kind, type) and issubclass(kind, JSONSerializableClass)
