"""What ``Estimator`` does with a prepared grid and its readings, from the solves to the verdicts."""
