"""Meter readings in the forms that people have them, as one array in pandapower's units."""

from lightning_gtl.domains.power.readings.reader import Readings, read_readings
from lightning_gtl.domains.power.readings.settings import Options

__all__ = ["Options", "Readings", "read_readings"]
