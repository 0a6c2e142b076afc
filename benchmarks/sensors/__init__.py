"""Benchmarks of the model of sensor networks. docs/results/sensors.md has their figures."""
