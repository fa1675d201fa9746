"""Trials that a user's own training program runs. docs/own-trainer.md gives the contract.

The *trainer* is any executable, and is called as `TRAINER DATA OUT SEED`. We write the folder DATA,
with real images, a control in their place, or none. The trainer writes translations into OUT.
"""
