"""One trainer for every stage, and its checkpoints."""
