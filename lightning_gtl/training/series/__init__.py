"""Training on sensor networks."""
