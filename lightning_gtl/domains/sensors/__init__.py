"""The model of sensor networks.

1. The **screen** weighs a fault against an event, by a sensor's neighbours, its own past and the shape of its values.
   It sets aside codes for a gap, and stuck or wild readings that nothing vouches for. The bound allows for its doubts.
2. **Fixed estimates.** A Gaussian prior is fitted to the readings by marginal likelihood. Its covariance is a positive
   mix of Matérn kernels on the graph's resistance and biharmonic distances, and on the positions. A history adds each
   node's mean and scale, shrunk and ridged covariances, and ridge regressions on their errors in time, each
   cross-validated on that history with today's sensors. Residuals are taken from their mix by leave-one-out error, so
   they do not depend on the weights.
3. The **teacher**, complex Chebyshev layers on the magnetic operator, turns each node's statistics in the history into
   a code. Without a history the student predicts the codes, which the consistency loss trains.
4. The **student**, Chebyshev layers along and against the edges, reads the span, and then each snapshot with its
   neighbours in time. Chebyshev filters also relay the readings over 1 to 3 hops, by a learned trust in each node.
5. The **decoder** gives a prior: a mean and scale for each value, noise for each node, and the kernels' weights. That
   is conditioned exactly on the readings, and mixed with the fixed estimates by decoded weights. Decoded slopes on
   those estimates and on the relayed readings correct the mix. Each end of an interval has its own distance. Where
   values crowd against their least or greatest, as counts do, no estimate or interval passes it.
"""
