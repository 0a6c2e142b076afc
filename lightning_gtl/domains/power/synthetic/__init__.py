"""The wide synthetic family that the bundled estimator is trained on. It borrows from no published grid or profile."""
