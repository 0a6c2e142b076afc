"""The power-system study of the paper's section 6.2, and the ablations."""
