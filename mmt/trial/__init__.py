"""One trial: its data, its id, its run and its folder."""
