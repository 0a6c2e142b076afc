"""The files that simulators write, through the optional meshio: VTU, XDMF and Gmsh."""
