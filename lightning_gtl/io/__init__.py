"""Files, limits, tensor files and graph files. Knows no domain."""
