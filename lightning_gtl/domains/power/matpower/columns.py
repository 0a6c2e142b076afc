"""What MATPOWER's idx_bus, idx_gen and idx_brch return, in their order. Columns count from 1."""


def _numbered(names: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), 1)}


BUS = _numbered("BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN")
GEN = _numbered("GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS PMAX PMIN")
BRANCH = _numbered("F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS")
BUS_TYPES = _numbered("PQ PV REF NONE")
INDICES = {"idx_bus": BUS_TYPES | BUS, "idx_gen": GEN, "idx_brch": BRANCH}
