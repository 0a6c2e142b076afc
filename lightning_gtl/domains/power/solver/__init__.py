"""The Gaussian update through the power flow: sparse, compiled, and linear in size on a radial grid.

The injections s have the prior `s = m + F f + e`, where `f ~ N(0, I)` and each bus's e has the covariance D. About
given voltages, `s = s0 + J du`. A bus's own P and Q readings, of weight W, are merged locally: `G = (I + D W)^-1` and
`E = G D`. With H the information of the voltage and branch readings, the posterior mean solves

    [ H     J^T      0            ] [ du ]
    [ J     -E      -G F          ] [ l  ]  =  residuals
    [ 0  -(G F)^T   I + F^T W G F ] [ f  ]

No variance is inverted and J is never squared, so empty buses and very short lines are harmless. The upper left has
Ybus's pattern in 4 by 4 blocks. It is factorised in minimum-degree order, which on a radial grid adds no fill, and the
factors are a small border. Takahashi's recurrence gives the variances at the same cost, and one more solve gives the
gradient. Gauss-Newton steps repeat this until the step is small. It runs on the CPU in float64.

**Taps.** A two-winding transformer's ratio is as stated, or with odds of 0.11 has moved by a normal shift of 3%, at its
`tap_side`. Where the readings favour the shift, it is one more unknown of that snapshot's update. Transformers on one
high side are also tried together. Parallel ones share one ratio, unless one is metered. A regulator's shift is always
an unknown, with the variance of its range. So is that of a three-winding transformer's tapped winding. A shift must
also beat the likeliest fault of one reading. A tap that is set by hand does not follow the slack's voltage, so it
seldom explains an odd reading of that.

**Directions.** A current's sign is ignored. Where the ratings allow both directions, the screen starts from all feeders
drawing and from all feeding, and then tries every combination of the eight most doubtful. A shift or direction that was
not chosen adds to the variance by its probability.

**Gross errors.** A reading is set aside for the first of these that applies:

| Reason | Rule |
|---|---|
| No live bus has such a voltage | More than 50% from the no-load voltage. |
| Far past the rating | 4 times a slack's or branch's; 15 times a bus's, or 100 times if other meters support it. |
| No load, generator or slack is at this bus | A power of over 5 sigma, unless other meters support it. |
| Flipped, 1,000 times too large, or disagrees | Given all other readings, that fault is likelier than a good reading. |

For the last, a good reading has Student's t tails, heavier for one customer than for a voltage or a sum, and seldom
lies beyond what the ratings allow. The worst suspects go first, and the rest are judged again without them. The screen
uses the fixed prior because the learned one has seen the reading that it would judge. A reading that nothing else can
contradict is kept, and so is a sum that only one odd customer's reading contradicts. A power beyond the ratings (twice
a load's, 1.3 times a generator's) is judged by the other meters and by how well a flipped sign would fit. If it is
kept, that bus's prior gives way, and the other customers' does not.
"""
