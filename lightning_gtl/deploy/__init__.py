"""The model file and the estimator. Nothing here imports Lightning."""
