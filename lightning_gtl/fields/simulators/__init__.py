"""Three families of fields, solved with scikit-fem on meshes that each have their own geometry."""

from lightning_gtl.fields.simulators.families import FAMILIES, Family, draw_geometry, solve
from lightning_gtl.fields.simulators.geometry import Geometry

__all__ = ["FAMILIES", "Family", "Geometry", "draw_geometry", "solve"]
