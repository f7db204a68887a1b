"""The public verbs, which the widgets, the command line and scripts all call."""
