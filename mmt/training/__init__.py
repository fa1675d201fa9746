"""One trainer for every stage, and its checkpoints.

A *stage* is a run of epochs with one loss, such as likelihood training.
"""
