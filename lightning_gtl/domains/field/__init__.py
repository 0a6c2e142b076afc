"""The domain of any operator."""
