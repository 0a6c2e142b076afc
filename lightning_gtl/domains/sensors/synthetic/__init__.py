"""Made-up sensor networks, on which the bundled Predictor is trained and calibrated."""
