"""The estimator in operation: fixed meters, consecutive quarter hours, and a field that differs from the net."""
