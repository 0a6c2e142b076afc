"""``gtl bench`` from a checkout, and the tables of docs/results/kernels.md."""
