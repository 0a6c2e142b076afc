"""The bundled estimator on published grids with a year's profiles. docs/results/grids.md has the figures."""
