"""`python grid/run.py` from a checkout; the same as `mmt-grid`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from grid.cli import main

    main()
