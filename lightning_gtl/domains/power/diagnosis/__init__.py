"""What a series of readings shows to be wrong with a net or its meters.

Each window of 16 snapshots is averaged into one, which removes the meters' noise and leaves what lasts. A meter that
was set aside in a quarter of the window counts again, since it may be the net that is wrong. One that is read in less
than three quarters of it tests no hypothesis on the net.

A hypothesis changes the net or a meter, and is scored by the marginal likelihood of these averages under the screen's
fixed prior. With y the readings, and m and S their predicted mean and covariance, that is
`-((y - m)^T S^-1 (y - m) + log det S) / 2`, which one sparse solve gives. Gains over k windows are divided by
`1 + 0.4 (k - 1)`, because ratings are wrong in the same way in each. In each block of 12 windows, the best hypothesis
with log odds above 2 is accepted, up to three times. Those with log odds above -2 widen the bound too.

Some hypotheses widen the bound without being named. Moved open points, and offsets of all angles, that the readings do
not rule out add their mean squared distance: in full from log odds of -2.5, and in proportion below. A feeder that is
up to 6 times busier or quieter than the others, for its ratings, competes with the faults, so none is named for it.

| Kind | Rule |
|---|---|
| tap | A window's ratio is 3 standard deviations and 0.5% from the net's. |
| | One that is logged, or has no changer, is taken to be 30 times less likely to be off. |
| switch | The loops of at most 12 ties are searched from coarse to fine. It is named only if a reading is surprising. |
| | If a loop has lines with switches, only those can be open. A dead element whose meter shows life counts too. |
| | So does a sudden and lasting step of two joined feeders' heads, in opposite directions. |
| impedance | One factor on all lines (`index` is empty) or on one feeder's, of 1.6 or more either way. |
| generation, load | Three readings in a row beyond the ratings, or other meters that need such a power there. |
| | The latter is named only if the feeder's unmetered customers could not give that power within their ratings. |
| stuck | One value 12 times in a row (a power, 32 times) while other readings show that it moves; or a steady 0 V. |
| bias | An offset of a voltage or an angle, a factor on a feeder's meter, or most of a meter's readings set aside. |
| | Also a voltmeter whose W_r is past 3 over 48 snapshots. Up to 1 is ordinary, since the fixed prior is wide. |
| clock | Voltages that follow the substation's better up to 12 snapshots, or 1 or 2 hours, apart. It needs 40. |

`start` and `end` are inclusive. They are exact for outages, stuck meters and metered power, by block of up to 383
snapshots for clocks, and otherwise by window. Residuals are capped at 6 standard deviations.

**Outages.** If a dead voltmeter and one more meter agree, the buses behind both are NaN, in `solve` too, and the rest
is estimated without them. The dead part may begin nearer the substation than any meter shows. One meter alone may have
failed, so it is only named: after three snapshots, or at once if a feeder reads exactly 0 MW and 0 Mvar. An outage
within a closed loop is only named too. Either way the window is refused, unless `states` has the outage.

**Mistaken identities.** If the slack's voltmeter is over about 3% from the set point and the low side is not, a single
snapshot takes the meter for faulty; the finding names the tap all the same. A moved tap of a three-winding transformer
is named as a voltmeter's bias, and one of two parallel transformers that is off as a tap. Within a closed loop, an
outage may be named as wrong impedances. A model without conditioning finds outages and live dead elements only.
"""
