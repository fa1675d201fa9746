"""Contestants in processes of their own, which take turns and so meet the same load."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PEER_PYTHON = ROOT / ".venv-fairseq/bin/python"


@contextmanager
def on_the_same_cores(count: int) -> Iterator[None]:
    """For this process and those it starts. Two virtual cores can differ by a third for minutes."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


class Contestant:
    def __init__(self, command: list[Any], threads: int, **variables: str) -> None:
        if not Path(command[0]).exists():
            sys.exit(f"{command[0]} is missing. `make bench` installs it.")
        environment = os.environ | {"OMP_NUM_THREADS": str(threads), "CUDA_VISIBLE_DEVICES": ""}
        environment |= variables
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            list(map(str, command)), stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=environment
        )
        self.replies: list[dict[str, Any]] = []
        self._reply()

    def _reply(self) -> dict[str, Any]:
        for line in self.process.stdout or []:
            if line.startswith("REPLY "):
                return json.loads(line.removeprefix("REPLY "))
        sys.exit(f"{self.process.args!r} ended early.")

    def turn(self, work: Any) -> dict[str, Any]:
        print(json.dumps(work), file=self.process.stdin, flush=True)
        self.replies.append(self._reply())
        return self.replies[-1]

    def close(self) -> None:
        self.process.communicate()


def peer(script: str, threads: int, *arguments: Any, frugal: bool = False) -> Contestant:
    """It gets our allocator settings, which buy speed with memory, unless it is `frugal`."""
    variables = {} if frugal else {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30)}
    command = [PEER_PYTHON, ROOT / "benchmarks/peers" / script, *arguments]
    return Contestant(command, threads, **variables)


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="Default: Multi30k's text, downloaded.")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    return parser


def show(figures: dict[str, Any], as_json: bool) -> None:
    lines = (f"{k}: {v:.5g}" if isinstance(v, float) else f"{k}: {v}" for k, v in figures.items())
    print(json.dumps(figures, indent=1) if as_json else "\n".join(lines))


def contending(module: str) -> list[str]:
    """The command that calls a module's `contend` with the arguments that follow."""
    return [sys.executable, "-c", f"import sys, {module} as m; m.contend(*sys.argv[1:])"]
