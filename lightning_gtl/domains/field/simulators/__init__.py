"""Three families of fields, solved with scikit-fem on meshes that each have their own geometry."""

from lightning_gtl.domains.field.simulators.families import FAMILIES, Family, draw_geometry, solve
from lightning_gtl.domains.field.simulators.geometry import Geometry

__all__ = ["FAMILIES", "Family", "Geometry", "draw_geometry", "solve"]
