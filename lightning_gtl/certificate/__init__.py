"""Wasserstein distances between latent laws, the transfer bound, its calibration and the coverage screen."""
