"""MATPOWER cases, with the bus numbers of the file."""

from lightning_gtl.power.matpower.conversion import case_to_net
from lightning_gtl.power.matpower.parsing import read_m_file, read_mat_file

__all__ = ["case_to_net", "read_m_file", "read_mat_file"]
