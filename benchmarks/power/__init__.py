"""The power-system study of the paper's section 6.2, and the ablations.

Choices that the paper leaves open:

- The feeders are `FeederFamily()`. Meters read |V|, angle, P and Q, and never stand at the slack. Their noise is 0.002
  pu, 0.002 radians, and 2% of the rating.
- Both models train on 1,000 feeders, add 2,000 of 10,000 candidates, and train as long again: 10 epochs each for
  `paper` at a rate of 0.001, and 3 for `anchored`. The threshold leaves about three quarters of the pool uncovered.
- WLS, DistFlow and the linear estimator know 2,000 draws of each feeder's true loads. DistFlow sweeps with mean powers
  where unread, and fits the slack to the voltage readings.
- The paper's adaptive pooling is attention pooling. Voltages are relative to the no-load profile, the teacher reads
  injections as shares of the rating, and power is the usual `S = V conj(Y V)`.
"""
