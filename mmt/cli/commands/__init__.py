"""The commands of `mmt`. Each imports what it needs when it runs, so `--help` is instant."""
