"""A case's tables from a .m or .mat file.

The radial cases end in code that converts ohms and kW. Its arithmetic on whole columns is evaluated here, and any other
statement is refused, since skipping one could change the grid. Nothing in the file is ever executed.
"""

import ast
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.io

from lightning_gtl.domains.power.matpower.columns import INDICES
from lightning_gtl.errors import InputError, refusing
from lightning_gtl.io.limits import check_limit

Arrays = dict[str, np.ndarray]
Names = dict[str, float | np.ndarray]
_TABLES = ("baseMVA", "bus", "gen", "branch", "dcline", "bus_name")
_OPERATORS: dict[type, np.ufunc] = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide}
_OPERATORS |= {ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive}
_FUNCTIONS: dict[str, np.ufunc] = {"sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "tan": np.tan, "acos": np.arccos}
_MAT_HEADER, _MAT_PACKED = 128, 15
_STRING = r"""'(?:[^'\n]|'')*'|"[^"\n]*\""""
# Whole tables are taken in one piece, which keeps this linear.
_STATEMENT = re.compile(rf"(?:\[[^\[\]]*+\]|\{{(?:{_STRING}|[^{{}}'\"])*+\}}|{_STRING}|[^;\n])++")


def _check_unpacked(path: Path) -> None:
    """Each variable is packed on its own, and scipy unpacks it whole."""
    with path.open("rb") as file:
        order, total = "<" if file.read(_MAT_HEADER).endswith(b"IM") else ">", 0
        while len(tag := file.read(8)) == 8:
            kind, size = struct.unpack(f"{order}II", tag)
            stream, end = zlib.decompressobj(), file.tell() + size
            while kind == _MAT_PACKED and (piece := file.read(min(2**14, end - file.tell()))) and not stream.eof:
                total += len(stream.decompress(piece))
                check_limit(str(path), total, "unpacked bytes")
            file.seek(end)


def read_mat_file(path: Path) -> Arrays:
    # scipy raises many types on a damaged file.
    with refusing(f"{path} cannot be read: save it with MATLAB's option -v7", Exception):
        _check_unpacked(path)
        content = scipy.io.loadmat(path, simplify_cells=True)
    return next((each for each in content.values() if isinstance(each, dict) and "bus" in each), content)


def read_m_file(content: str, path: Path) -> Arrays:
    case: Arrays = {}
    names: Names = {"pi": np.pi, "Inf": np.inf, "inf": np.inf, "NaN": np.nan}
    variable = "mpc"
    for statement in _statements(content):
        if header := re.fullmatch(r"function\s+(\w+)\s*=\s*\w+\s*(\(.*\))?", statement):
            if case:
                break
            variable = header[1]
            continue
        if statement == "return":
            break
        try:
            with np.errstate(all="ignore"):
                _apply(re.sub(rf"\b{variable}\.", "mpc.", statement), case, names)
        except (AttributeError, LookupError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError) as error:
            shown = " ".join(statement[:200].split())[:80]
            raise InputError(
                f"the MATPOWER case {path} has a statement that cannot be applied, {shown!r}: "
                "load the case in MATPOWER, and write it out with savecase"
            ) from error
    return case


def _statements(content: str) -> Iterator[str]:
    content = re.sub(r"\r\n?", "\n", content)
    content = re.sub(r"(?ms)^[ \t]*%\{[ \t]*$.*?(?:^[ \t]*%\}[ \t]*$|\Z)", "", content)
    content = re.sub(rf"({_STRING})|[%#].*|(\.\.\..*\n)", lambda m: m[1] or (" " if m[2] else ""), content)
    return filter(None, (match[0].strip() for match in _STATEMENT.finditer(content)))


def _apply(statement: str, case: Arrays, names: Names) -> None:
    target, _, source = (part.strip() for part in statement.partition("="))
    field = re.match(r"mpc\.(\w+)", target)
    if "=" in re.sub(_STRING, "", source):
        raise ValueError("a second statement must not pass as part of the first")
    if statement in ("end", "endfunction") or (field and field[1] not in _TABLES):
        return
    if statement == "define_constants":
        names |= {name: number for own in INDICES.values() for name, number in own.items()}
    elif source in INDICES and re.fullmatch(r"\[[\w\s,~]*\]", target):
        names |= dict(zip(re.findall(r"\w+|~", target), INDICES[source].values(), strict=False))
    elif target == "mpc.bus_name":
        case["bus_name"] = np.array([name[1:-1].replace("''", "'") for name in re.findall(_STRING, source)], object)
    elif field and target == field[0]:
        is_table = source.startswith("[") and source.endswith("]")
        case[field[1]] = _matrix(source[1:-1], names) if is_table else _evaluate(_parse(source), case, names)
    elif field:
        table, cells = _selection(_parse(target), case, names)
        table[cells] = _evaluate(_parse(source), case, names)
    elif target.isidentifier():
        names[target] = _evaluate(_parse(source), case, names)
    else:
        raise ValueError(statement)


def _matrix(body: str, names: Names) -> np.ndarray:
    def number(cell: str) -> float:
        try:
            return float(cell)
        except ValueError:
            return float(_evaluate(_parse(cell), {}, names))

    rows = (row.replace(",", " ").split() for row in re.split("[;\n]", body))
    return np.array([[number(cell) for cell in row] for row in rows if row], ndmin=2)


def _parse(source: str) -> ast.expr:
    """MATLAB's arithmetic as Python's syntax tree, with ... for a colon."""
    if source.count("^") > 1 and re.search(r"\^\s*[\w.]+\s*\.?\^", source):
        raise ValueError("MATLAB and Python read a chain of powers in opposite orders")
    source = re.sub(r"\[([\w\s,]*)\]", lambda m: "[" + ",".join(m[1].replace(",", " ").split()) + "]", source)
    source = re.sub(r"\.(?=[*/^])", "", source).replace("^", "**").replace(":", "...")
    return ast.parse(source, mode="eval").body


def _selection(node: ast.expr, case: Arrays, names: Names) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        raise ValueError(ast.dump(node))
    table, chosen = case[node.func.attr], []
    for size, argument in zip(table.shape, node.args, strict=True):
        everything = isinstance(argument, ast.Constant) and argument.value is ...
        numbers = np.arange(1, size + 1) if everything else np.ravel(_evaluate(argument, case, names))
        if not len(numbers) or (numbers < 1).any() or (numbers % 1).any():
            raise IndexError(numbers)
        chosen.append(numbers.astype(int) - 1)
    return table, np.ix_(*chosen)


def _evaluate(node: ast.expr, case: Arrays, names: Names) -> np.ndarray:
    match node:
        case ast.Constant(value=int() | float() as value):
            return np.array(value, float)
        case ast.Name(id=name):
            return np.asarray(names[name])
        case ast.List(elts=[_, *_] as items):
            return np.array([[_evaluate(item, case, names) for item in items]], dtype=float)
        case ast.Attribute(value=ast.Name(id="mpc"), attr=name):
            return np.copy(case[name])
        case ast.UnaryOp(op=op, operand=operand):
            return _OPERATORS[type(op)](_evaluate(operand, case, names))
        case ast.BinOp(left=left, op=op, right=right):
            sides = _evaluate(left, case, names), _evaluate(right, case, names)
            # Between two matrices, MATLAB's * and / do not work cell by cell.
            if min(map(np.size, sides)) == 1 or isinstance(op, ast.Add | ast.Sub):
                return _OPERATORS[type(op)](*sides)
        case ast.Call(func=ast.Name(id=name), args=[argument]):
            return _FUNCTIONS[name](_evaluate(argument, case, names))
        case ast.Call(func=ast.Attribute(value=ast.Name(id="mpc"))):
            table, cells = _selection(node, case, names)
            return table[cells]
    raise ValueError(ast.dump(node))
