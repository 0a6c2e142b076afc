"""Graphs on any sparse operator, their meters, batches, splits and scaling."""
