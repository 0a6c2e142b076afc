"""MATPOWER cases, with the bus numbers of the file."""
