"""What `mmt audit` does after it has read its arguments.

It records a system (`live`) or a user's output files (`files`) as trials with a launch. From there
on the grid's own analysis and report take over, so a verdict means the same wherever it is given.
"""
