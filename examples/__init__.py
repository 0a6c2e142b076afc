"""Worked examples. Run one from a checkout, as in: python -m examples.pipe_network"""
