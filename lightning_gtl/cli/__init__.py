"""The ``gtl`` command."""
