"""MATPOWER cases, with the bus numbers of the file.

pandapower's `from_mpc` subtracts 1 from those. Lines and transformers are indexed by their row of `mpc.branch`, from 1.

The radial cases end in code that converts ohms and kW. Such arithmetic on columns is applied, so case69 has 3.80 MW of
load, 225.0 kW of losses and a lowest voltage of 0.9092 pu. Any other statement is refused by name.
"""
