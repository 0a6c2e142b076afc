"""A pandapower network from a file: pandapower's JSON or Excel, or a MATPOWER case."""

import copy
import os
from pathlib import Path

import pandapower as pp
import pandas as pd
from pandapower.io_utils import from_dict_of_dfs

from lightning_gtl.domains.power.grid_checks import CONNECTED
from lightning_gtl.domains.power.matpower.conversion import case_to_net
from lightning_gtl.domains.power.matpower.parsing import read_m_file, read_mat_file
from lightning_gtl.domains.power.named_classes import check_texts
from lightning_gtl.errors import InputError, blaming, listing, refusing
from lightning_gtl.io.files import existing_file
from lightning_gtl.io.limits import file_kind
from lightning_gtl.io.silence import silenced
from lightning_gtl.io.text import read_text

_FORMS = "pandapower JSON or Excel, or a MATPOWER case"
_FLAGS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


def load_net(source: object) -> pp.pandapowerNet:
    """One that the caller may change."""
    if isinstance(source, pp.pandapowerNet):
        return copy.deepcopy(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a grid is a pandapower network or a path, not a {type(source).__name__}")
    kind = file_kind(path := existing_file(source, "the grid file"))
    if kind == "mat":
        return case_to_net(read_mat_file(path))
    content = read_text(path).strip() if kind == "text" else ""
    if not content.startswith("{") and (path.suffix.lower() == ".m" or "mpc.bus" in content):
        return case_to_net(read_m_file(content, path))
    # The decoders of pandapower and openpyxl raise many types.
    unfit = f"the grid file {path} is not {_FORMS}"
    with refusing(unfit, Exception), silenced():
        sheets = _sheets(path) if kind == "xlsx" else {}
    with blaming(f"the grid file {path} is refused", RecursionError, ValueError):
        check_texts(
            [content, *(sheet.select_dtypes(exclude="number").to_numpy().tolist() for sheet in sheets.values())]
        )
    with blaming(unfit, Exception), silenced():
        net = _from_excel(path, sheets) if kind == "xlsx" else pp.from_json_string(content, convert=True)
    if not isinstance(net, pp.pandapowerNet) or not isinstance(net.get("bus"), pd.DataFrame) or not len(net.bus):
        raise InputError(f"the grid file {path} holds no pandapower network")
    return net


def _sheets(path: Path) -> dict[str, pd.DataFrame]:
    from lightning_gtl.tables.workbook import check_cells  # late, since openpyxl is slow to import

    check_cells(path)
    return pd.read_excel(path, sheet_name=None, engine="openpyxl")


def _from_excel(path: Path, sheets: dict[str, pd.DataFrame]) -> pp.pandapowerNet:
    """As pandapower reads it, after mending what editing by hand leaves behind."""
    if "bus" not in sheets:
        raise ValueError("it has no sheet named bus")
    if "dtypes" not in sheets:
        return pp.from_excel(str(path))
    for name, sheet in sheets.items():
        if len(sheet.columns):
            index = next((column for column in sheet if str(column).startswith("Unnamed: ")), sheet.columns[0])
            sheet = sheets[name] = sheet.dropna(how="all").set_index(index).rename_axis(None)
        if name in CONNECTED:
            sheet.columns = [str(column).strip().lower() for column in sheet]
            # pandapower would take any text, and any gap, for true.
            for column, cells in sheet.filter(["in_service", "closed"]).items():
                sheet[column] = cells.astype(str).str.strip().str.lower().map(_FLAGS)
                if len(unclear := sheet.index[sheet[column].isna()]):
                    raise ValueError(f"{name} {listing(unclear)} has neither TRUE nor FALSE for {column}")
    net = from_dict_of_dfs(sheets)
    pp.convert_format(net)
    return net
