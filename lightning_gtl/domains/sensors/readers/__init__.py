"""Sensor networks as users have them: graphs with ids and places, arrays, frames and tables of readings."""
