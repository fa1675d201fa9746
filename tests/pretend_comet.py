"""A stand-in for `comet-score`, with its options and its JSON. A line scores its length / 100."""

import json
import sys

from mmt.scoring import sentence_metrics

SCRIPT = """
import argparse, json
parser = argparse.ArgumentParser()
for name in ("-s", "-t", "-r", "--model", "--to_json"):
    parser.add_argument(name, required=True)
parser.add_argument("--quiet", action="store_true")
given = parser.parse_args()
sides = [open(path, encoding="utf-8").read().splitlines() for path in (given.s, given.t, given.r)]
rows = [{"src": s, "mt": t, "ref": r, "COMET": len(t) / 100} for s, t, r in zip(*sides)]
json.dump({given.t: rows}, open(given.to_json, "w"), indent=4)
print(json.dumps([given.model, rows]), file=open(__file__ + ".calls", "a"))
"""


class PretendComet:
    def __init__(self, folder):
        folder.mkdir()
        self.path = folder / "comet-score"
        self.path.write_text(f"#!{sys.executable}{SCRIPT}")
        self.path.chmod(0o755)
        sentence_metrics._instance.cache_clear()  # it remembers the sentences of earlier tests

    def calls(self):
        """The model and the rows of each."""
        lines = self.path.with_suffix(".calls").read_text().splitlines()
        return list(map(json.loads, lines))
