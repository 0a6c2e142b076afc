"""What a series of readings shows to be wrong with a net or its meters. docs/findings.md gives the method."""
