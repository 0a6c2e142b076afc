"""A pandapower network from a file: pandapower's JSON or Excel, or a MATPOWER case."""

import warnings
from typing import Any

from lightning_gtl.errors import InputError
from lightning_gtl.files import existing_file
from lightning_gtl.power.limits import file_kind
from lightning_gtl.power.matpower import case_to_net, read_m_file, read_mat_file
from lightning_gtl.power.text_files import read_as_utf8

_FORMS = "pandapower JSON or Excel, or a MATPOWER case"


def load_net(source: Any) -> Any:
    import pandapower as pp

    try:
        path = existing_file(source, "the grid file")
    except TypeError:
        raise InputError(f"a grid is a pandapower network or a path, not a {type(source).__name__}") from None
    kind = file_kind(path)
    if kind == "mat":
        return case_to_net(read_mat_file(path))
    content = read_as_utf8(path).decode().strip() if kind == "text" else ""
    if not content.startswith("{") and (path.suffix.lower() == ".m" or "mpc.bus" in content):
        return case_to_net(read_m_file(content, path))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Both keep pandapower's checks on the classes that a file names.
            net = pp.from_excel(str(path)) if kind == "xlsx" else pp.from_json_string(content, convert=True)
    except Exception as error:  # pandapower's decoders raise many types
        raise InputError(f"the grid file {path} is not {_FORMS}: {str(error)[:200]}") from error
    if not isinstance(net, pp.pandapowerNet) or not len(net.bus):
        raise InputError(f"the grid file {path} holds no pandapower network")
    return net
