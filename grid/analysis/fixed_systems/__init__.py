"""The verdict on a *fixed* system: a finished one, with no copies retrained to compare it with.

The verdict says whether the system does better with its image. Such a system is its own rival. It
translates with the right images, with wrong ones and with none, and those translations are
compared. `stored` gathers the scores, `rule` draws the verdict, and `false_gains` withholds a
verdict that the translations do not bear out.
"""
