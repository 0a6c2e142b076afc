"""The Gaussian update through the power flow: sparse, compiled, and linear in size on a radial grid.

docs/estimator.md derives the equations.
"""
