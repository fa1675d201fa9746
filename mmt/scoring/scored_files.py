"""Score a user's files in any metric, for `mmt score`, `mmt compare` and `mmt audit`.

`ScoredFiles` holds translations with their references. `Sides` groups files into the systems that
are compared, with a file for each seed. A metric's *counts* are its numbers for each sentence,
whose sums give the score, so that sentences can be resampled. Its *signature* says how it was made.

A *side* is one system of a comparison. A *plug-in* is a metric in a user's own Python file. In the
shapes below, C is the number of counts that a metric has for one sentence.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from mmt.data.names import image_name
from mmt.data.readers.wmt import is_wmt, segments
from mmt.data.references import References
from mmt.data.text import read_aligned
from mmt.errors import InputError
from mmt.scoring.bootstrap import Statistic
from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.metrics import METRICS, Score, mean_of, with_steps
from mmt.scoring.output_files import FileOptions, OutputFile, language_of, read_outputs
from mmt.scoring.score_files import read_scores
from mmt.scoring.sentence_metrics import (
    Metric,
    applies,
    label_of,
    prepare_scores,
    scale_of,
    sentence_counts,
)
from mmt.scoring.significance import Scale
from mmt.scoring.word_accuracy import WordAccuracy
from mmt.support.console import say, track


def metric_named(name: str) -> Metric:
    """Find the metric that a user named. Refuse NLL, which files of translations cannot give."""
    metric = find_metric(name.strip())
    if metric.name == "nll":
        raise InputError("NLL needs a model, not its translations. Choose another metric.")
    return metric


def key_of(metric: Metric) -> str:
    """Return a metric's name in printed results: ours in lower case, and a plug-in's as it is."""
    is_ours = metric.kind.__module__.startswith("mmt.")
    return label_of(metric).lower() if is_ours else label_of(metric)


def read_sources(source: Path, references: Path, count: int) -> tuple[list[str], str]:
    """Return the source sentences and their language.

    Refuse a file that does not have `count` sentences, as the file `references` does.
    """
    if is_wmt(source):
        sources = segments(source, "src")[0]
    else:
        sources = read_aligned([source], blanks=True)[0]
    if len(sources) != count:
        raise InputError(
            f"Line counts differ: {source} has {len(sources)}, {references} has {count}."
        )
    return sources, language_of(source, sources)


@dataclass(frozen=True)
class ScoredFiles:
    """Files of translations, in the form of their references."""

    references: References
    outputs: list[OutputFile]
    sources: list[str]  # empty unless a metric reads them
    pair: str  # a language that is unknown is empty, as in "-de"
    warnings: list[str]

    @classmethod
    def read(
        cls,
        reference_files: list[Path],
        paths: list[Path],
        source: Path | None,
        metrics: list[Metric],
        options: FileOptions,
    ) -> Self:
        """Read the files, and the sources too if any of these metrics needs them.

        A metric that is slow to start, such as COMET, scores all the files here in one go.
        """
        references, outputs, language, warnings = read_outputs(reference_files, paths, options)
        language = language.replace("_", "-").partition("-")[0]  # without any region
        if not any(metric.kind.reads_sources for metric in metrics):
            if source:
                say("--source has no effect, since none of these metrics reads it.")
            return cls(references, outputs, [], f"-{language}", warnings)
        if source is None:
            raise InputError("That metric is given the source sentences: pass --source.")
        sources, source_language = read_sources(source, reference_files[0], len(references))
        pair = f"{source_language}-{language}"
        texts = [(sources, output.lines, references) for output in outputs]
        for metric in metrics:
            prepare_scores(metric, pair, texts)
        return cls(references, outputs, sources, pair, warnings)

    def counts(self, metric: Metric, output: OutputFile) -> np.ndarray:
        """Return a file's (sentences, C) counts. Refuse a metric that skips every sentence."""
        counts = sentence_counts(metric, self.pair, self.sources, output.lines, self.references)
        if not applies(metric, counts):
            raise InputError(
                f"{metric.name} skips every sentence. Is it meant for these references?"
            )
        return counts

    def score(self, metric: Metric, output: OutputFile) -> Score:
        """Return a file's corpus score with its signature.

        The metrics in METRICS, such as BLEU, have a standard signature. Any other metric is scored
        from its counts, and gets a signature of ours.
        """
        if metric.name not in METRICS:
            value = float(metric.kind.of(self.counts(metric, output).sum(0)))
            return Score(value, self.signature(metric, output))
        target_language = self.pair.split("-")[1]
        value, signature = METRICS[metric.name](output.lines, self.references, target_language)
        return Score(value, with_steps(signature, "hyp", output.steps))

    def signature(self, metric: Metric, output: OutputFile) -> str:
        """Say how a file's score is made, with each step that we took on the text."""
        if metric.name in METRICS:
            return self.score(metric, output).signature
        signature = f"nrefs:{len(self.references.columns)}|code:{metric.identity}"
        if issubclass(metric.kind, WordAccuracy):
            # The second count is the number of words that the accuracy is about.
            signature += f"|words:{self.counts(metric, output)[:, 1].sum():.0f}"
        signature = with_steps(signature, "ref", self.references.steps)
        return with_steps(signature, "hyp", output.steps)


@dataclass(frozen=True)
class Sides:
    """The systems of a comparison, each a list of files, all scored in one metric."""

    name: str  # of the metric, in JSON
    scale: Scale
    statistic: Statistic  # turns summed counts into a score
    counts: list[np.ndarray]  # of each side: (files, sentences, C)
    signatures: list[str]  # of each side
    warnings: list[str]

    @classmethod
    def of_scores(
        cls, sides: list[list[Path]], lower_is_better: bool, margin: float | None
    ) -> Self:
        """Read files with a score for each sentence. A system's score is their mean."""
        scores = [read_scores(paths, lower_is_better) for paths in sides]
        line_counts = [side.shape[1] for side in scores]
        if len(set(line_counts)) > 1:
            pairs = zip(sides, line_counts, strict=True)
            told = ", ".join(f"{paths[0]} has {count}" for paths, count in pairs)
            raise InputError(f"Line counts differ: {told}.")
        return cls(
            name="score",
            scale=Scale("score", margin or 0.0, higher_is_better=not lower_is_better, digits=4),
            statistic=mean_of,
            counts=[np.stack([side, np.ones_like(side)], axis=2) for side in scores],
            signatures=["mean of sentence scores"],
            warnings=[],
        )

    @classmethod
    def of_translations(
        cls, sides: list[list[Path]], files: ScoredFiles, metric: Metric, margin: float | None
    ) -> Self:
        """Score files of translations. `files` must have read the sides one after another."""
        every_file = [files.counts(metric, output) for output in track(files.outputs, "Scoring")]
        counts = []
        signatures = []
        start = 0
        for paths in sides:
            counts.append(np.array(every_file[start : start + len(paths)]))
            signatures.append(files.signature(metric, files.outputs[start]))
            start += len(paths)
        scale = scale_of(metric, margin)
        return cls(key_of(metric), scale, metric.kind.of, counts, signatures, files.warnings)

    def groups(self, image_list: Path | None) -> list[str] | None:
        """Return each sentence's image from the file `image_list`, or None if none is given.

        Sentences that share an image are not independent, so they are resampled together. Refuse a
        list of the wrong length, and a test set of just one sentence or one image.
        """
        sentences = self.counts[0].shape[1]
        images = None
        if image_list:
            images = [image_name(line) for line in read_aligned([image_list])[0]]
        if images and len(images) != sentences:
            raise InputError(f"{image_list} has {len(images)} lines, for {sentences} sentences.")
        if sentences < 2 or (images and len(set(images)) < 2):
            raise InputError("One sentence, or one image, is too few to compare systems on.")
        return images


def check_distinct(files_by_flag: dict[str, list[Path]]) -> None:
    """Refuse a flag that names one file twice, which would pass for two seeds that agree."""
    for flag, paths in files_by_flag.items():
        if len({path.resolve() for path in paths}) < len(paths):
            raise InputError(f"{flag} names a file twice, which would count it twice.")
