"""Teacher, student, decoders and losses, in plain torch."""
