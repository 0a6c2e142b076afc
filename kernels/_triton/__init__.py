"""The Triton back end: ``tiles`` for batches of small graphs, ``rows`` for any graph."""
