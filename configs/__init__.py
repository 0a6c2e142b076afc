"""Bundled configs for ``gtl fit``."""
