"""Run the `mmt` command as `python -m mmt`."""

from mmt.cli import main

main()
