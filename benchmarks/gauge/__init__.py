"""GAUGE's results, speed and memory. docs/gauge-results.md gives the commands."""
