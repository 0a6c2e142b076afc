"""LightningModules, DataModules and the certificate callback."""
