"""Metrics that are a command, so that they can have an environment of their own."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar

from mmt.data.text_forms import detokenized_if_tokens
from mmt.errors import InputError
from mmt.scoring.output_files import read_scores
from mmt.scoring.sentence_metrics import SentenceMetric
from mmt.support.console import counted, say
from mmt.support.files import file_digest, write_text

FILES = ("{sources}", "{hypotheses}", "{references}")
SCORES = "{scores}"
USUAL_COMET = "Unbabel/wmt22-comet-da"
Triple = tuple[str, ...]  # a source, its hypothesis and its reference


class CommandMetric(SentenceMetric):
    """Runs `command`, whose words may hold {sources}, {hypotheses}, {references} and {scores}.

    The first three are files of raw text, a sentence a line. It writes the last, or else prints.
    """

    command: ClassVar[Sequence[str]]
    scale: ClassVar[float] = 1  # of its scores
    is_slow_to_start = True

    def __init__(self, languages: tuple[str, str]) -> None:
        super().__init__(languages)
        self._known: dict[Triple, float] = {}

    def scores(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> list[float]:
        triples: list[Triple] = list(zip(sources, hypotheses, references, strict=True))
        if new := [triple for triple in dict.fromkeys(triples) if triple not in self._known]:
            self._known.update(zip(new, self._run(new), strict=True))
        return [self.scale * self._known[triple] for triple in triples]

    def words(self) -> list[str]:
        return list(self.command)

    def _run(self, triples: list[Triple]) -> list[float]:
        words, languages = self.words(), [self.languages[side] or "en" for side in (0, 1, 1)]
        say(f"Running {Path(words[0]).name} on {counted(len(triples), 'sentence')}")
        with tempfile.TemporaryDirectory() as scratch:
            paths = {name: Path(scratch, name.strip("{}")) for name in (*FILES, SCORES)}
            for name, lines, language in zip(
                FILES, zip(*triples, strict=True), languages, strict=True
            ):
                raw = (detokenized_if_tokens(line, language) for line in lines)
                write_text(paths[name], "".join(f"{line}\n" for line in raw))
            for name, path in paths.items():
                words = [word.replace(name, str(path)) for word in words]
            printed = _output_of(words)
            if not paths[SCORES].exists():
                write_text(paths[SCORES], printed)
            scores = read_scores([paths[SCORES]], not self.higher_is_better)
        if scores.shape != (1, len(triples)):
            raise InputError(f"{words[0]} gave {scores.size} scores for {len(triples)} sentences.")
        return scores[0].tolist()


def _output_of(words: list[str]) -> str:
    if not shutil.which(words[0]):
        raise InputError(f"The metric's command, {words[0]}, is not found.")
    # Our own settings would make it import our packages in place of its own.
    variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    done = subprocess.run(
        words, env=variables, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if done.returncode:
        last = "\n".join(done.stderr.strip().splitlines()[-3:])
        raise InputError(f"{words[0]} failed with status {done.returncode}:\n{last}")
    return done.stdout


class Comet(CommandMetric):
    label, margin, digits, scale = "COMET", 0.5, 2, 100
    model: ClassVar[str]
    identity: ClassVar[str]

    def words(self) -> list[str]:
        program = os.environ.get("MMT_COMET") or shutil.which("comet-score")
        if not program:
            raise InputError(
                "COMET needs an environment of its own. Install unbabel-comet in one, and set "
                "MMT_COMET to its bin/comet-score."
            )
        files = ["-s", FILES[0], "-t", FILES[1], "-r", FILES[2], "--to_json", SCORES]
        return [str(Path(program).expanduser()), "--model", self.model, "--quiet", *files]


def comet_metric(model: str) -> type[Comet]:
    """`model` is a name on the hub, a .ckpt file, or empty for the usual one."""
    if not model.endswith(".ckpt"):
        return _comet(model or USUAL_COMET, model or USUAL_COMET)
    path = Path(model).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"COMET's checkpoint {path} does not exist.")
    return _comet(str(path), file_digest(path))


@cache
def _comet(model: str, identity: str) -> type[Comet]:
    return type("Comet", (Comet,), {"model": model, "identity": identity})
