"""The model of sensor networks. docs/sensors.md explains it."""
