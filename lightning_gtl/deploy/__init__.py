"""The model file, ``Predictor`` and the export, for any domain. Nothing here imports Lightning."""
