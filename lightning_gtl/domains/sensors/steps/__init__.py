"""Steps before and after the network's estimate of a span: for covariates, angles, detection limits and points.

The screen always sees the readings themselves, since it knows a fault by exact values. A step then transforms those
that were kept, has them estimated without a screen, and turns the estimates and the residuals back.
"""
