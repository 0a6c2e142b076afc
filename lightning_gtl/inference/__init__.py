"""Gaussian conditioning, and the posterior that any domain returns."""
