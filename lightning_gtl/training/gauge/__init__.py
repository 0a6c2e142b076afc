"""GAUGE under Lightning. Its public names are in ``lightning_gtl.gauge``."""
