"""Power grids: their physics, simulated feeders, pandapower networks and readings."""
