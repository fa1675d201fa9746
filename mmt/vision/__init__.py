"""The image side of a trial: photos, their features, and the controls that stand in for those."""
