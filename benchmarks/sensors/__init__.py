"""Benchmarks of the model of sensor networks. docs/sensors-results.md has their figures."""
