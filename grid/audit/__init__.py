"""What `mmt audit` does after it has read its arguments.

It stores the runs of a system (`live`), or a user's output files (`files`), in the form that
`mmt-grid` gives its own experiments. From there on the same analysis and report take over. So a
verdict, which says whether a system gains from its image, means the same wherever it is given.
"""
