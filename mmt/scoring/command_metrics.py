"""Metrics that run an outside program, so that it can have a Python environment of its own.

COMET is the one that comes with this project, since its libraries conflict with ours. A user's
*plug-in*, a Python file of their own, can extend `CommandMetric` to run any other program.
"""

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
from mmt.scoring.score_files import read_scores
from mmt.scoring.sentence_metrics import SentenceMetric
from mmt.support.console import counted, say
from mmt.support.files import file_digest, write_text

# In a command, each of these stands for the path of a temporary file.
SOURCES = "{sources}"
HYPOTHESES = "{hypotheses}"
REFERENCES = "{references}"
SCORES = "{scores}"
USUAL_COMET = "Unbabel/wmt22-comet-da"
SHOWN_ERROR_LINES = 3
# These would make the command import our packages in place of its own.
OUR_VARIABLES = ("PYTHONPATH", "PYTHONHOME")

Triple = tuple[str, str, str]  # a source, its hypothesis and its reference


class CommandMetric(SentenceMetric):
    """Runs `command`, whose words may hold {sources}, {hypotheses}, {references} and {scores}.

    The first three are files of untokenised text, with a sentence on each line. The command writes
    each sentence's score to the file {scores}, or else prints the scores.
    """

    command: ClassVar[Sequence[str]]
    scale: ClassVar[float] = 1  # that its scores are multiplied by
    is_slow_to_start = True

    def __init__(self, languages: tuple[str, str]) -> None:
        super().__init__(languages)
        self._known: dict[Triple, float] = {}

    def scores(
        self, sources: list[str], hypotheses: list[str], references: list[str]
    ) -> list[float]:
        """Return each sentence's score, as `SentenceMetric` asks.

        The command is slow to start, so it is run only on the sentences that it has not scored yet.
        """
        triples = list(zip(sources, hypotheses, references, strict=True))
        unseen = [triple for triple in dict.fromkeys(triples) if triple not in self._known]
        if unseen:
            self._known.update(zip(unseen, self._run(unseen), strict=True))
        return [self.scale * self._known[triple] for triple in triples]

    def words(self) -> list[str]:
        """Return the program and its arguments, with the placeholders still in them.

        A subclass overrides this to look for its program only when a score is needed.
        """
        return list(self.command)

    def _run(self, triples: list[Triple]) -> list[float]:
        """Run the command once on these sentences, and return its score for each."""
        words = self.words()
        say(f"Running {Path(words[0]).name} on {counted(len(triples), 'sentence')}")
        with tempfile.TemporaryDirectory() as scratch:
            paths = self._write_inputs(Path(scratch), triples)
            paths[SCORES] = Path(scratch, "scores")
            for placeholder, path in paths.items():
                words = [word.replace(placeholder, str(path)) for word in words]
            printed = _output_of(words)
            if not paths[SCORES].exists():
                write_text(paths[SCORES], printed)
            scores = read_scores([paths[SCORES]], not self.higher_is_better)  # (systems, sentences)
        if scores.shape != (1, len(triples)):
            raise InputError(f"{words[0]} gave {scores.size} scores for {len(triples)} sentences.")
        return scores[0].tolist()

    def _write_inputs(self, folder: Path, triples: list[Triple]) -> dict[str, Path]:
        """Write the three files of detokenised text, and return their paths by placeholder."""
        source_language, target_language = self.languages
        sources, hypotheses, references = zip(*triples, strict=True)
        files = [
            (SOURCES, sources, source_language),
            (HYPOTHESES, hypotheses, target_language),
            (REFERENCES, references, target_language),
        ]
        paths = {}
        for placeholder, lines, language in files:
            raw_lines = [detokenized_if_tokens(line, language or "en") for line in lines]
            paths[placeholder] = folder / placeholder.strip("{}")
            write_text(paths[placeholder], "".join(f"{line}\n" for line in raw_lines))
        return paths


def _output_of(words: list[str]) -> str:
    """Run a metric's command and return what it prints. Refuse one that is missing or fails."""
    program = words[0]
    if not shutil.which(program):
        raise InputError(f"The metric's command, {program}, is not found.")
    environment = {name: value for name, value in os.environ.items() if name not in OUR_VARIABLES}
    process = subprocess.run(
        words, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if process.returncode:
        last_lines = "\n".join(process.stderr.strip().splitlines()[-SHOWN_ERROR_LINES:])
        raise InputError(f"{program} failed with status {process.returncode}:\n{last_lines}")
    return process.stdout


class Comet(CommandMetric):
    """COMET (Rei et al. 2020), from 0 to 100. `comet_metric` makes a subclass for each model."""

    label = "COMET"
    margin = 0.5
    digits = 2
    scale = 100
    model: ClassVar[str]  # a name on the hub, or the path of a checkpoint
    identity: ClassVar[str]  # stands for the model in the key of its cached scores

    def words(self) -> list[str]:
        """Return the call of `comet-score`, which is named by MMT_COMET or found on the PATH."""
        program = os.environ.get("MMT_COMET") or shutil.which("comet-score")
        if not program:
            raise InputError(
                "COMET needs an environment of its own. Install unbabel-comet in one, and set "
                "MMT_COMET to its bin/comet-score."
            )
        files = ["-s", SOURCES, "-t", HYPOTHESES, "-r", REFERENCES, "--to_json", SCORES]
        return [str(Path(program).expanduser()), "--model", self.model, "--quiet", *files]


def comet_metric(model: str) -> type[Comet]:
    """Return the metric `comet:MODEL`, for `metric_lookup.py`.

    `model` is a name on the Hugging Face hub, a .ckpt file, or "" for the usual model. A file is
    identified by its content, so that cached scores are not reused once it changes.
    """
    if not model.endswith(".ckpt"):
        name = model or USUAL_COMET
        return _comet_class(name, identity=name)
    path = Path(model).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"COMET's checkpoint {path} does not exist.")
    return _comet_class(str(path), identity=file_digest(path))


@cache
def _comet_class(model: str, identity: str) -> type[Comet]:
    """Return the one class for a model, so that all its users share the remembered scores."""
    return type("Comet", (Comet,), {"model": model, "identity": identity})
