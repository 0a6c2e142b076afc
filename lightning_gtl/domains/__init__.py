"""The built-in kinds of graphs. Each plugs in as a user's own ``Domain`` would."""
