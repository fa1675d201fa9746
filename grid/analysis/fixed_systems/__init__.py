"""The verdict on a *fixed* system: one for which no control was retrained.

Such a system is its own rival. It translates with the right images, with wrong ones and with none,
and those are compared. `stored` gathers the figures, `rule` draws the verdict, and `false_gains`
withholds one that the translations do not bear out.
"""
