"""The first release's examples import ``replacing`` from here."""

from lightning_gtl.io.files import replacing

__all__ = ["replacing"]
