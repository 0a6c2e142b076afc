"""``make demo``: the main job from end to end, and then the two bundled models."""
