"""GAUGE's results, speed and memory. docs/results/gauge.md gives the commands."""
