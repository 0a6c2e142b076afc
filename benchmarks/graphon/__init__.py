"""The graphon study of the paper's section 6.1."""
