"""Any metric on a user's files, and those files as the runs of systems to compare."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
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
from mmt.scoring.output_files import FileOptions, Output, language_of, read_outputs, read_scores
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
    metric = find_metric(name.strip())
    if metric.name == "nll":
        raise InputError("NLL needs a model, not its translations. Choose another metric.")
    return metric


def key_of(metric: Metric) -> str:
    is_ours = metric.kind.__module__.startswith("mmt.")
    return label_of(metric).lower() if is_ours else label_of(metric)


def read_sources(source: Path, references: Path, count: int) -> tuple[list[str], str]:
    """Return the source sentences and their language. Refuse any other `count` of them."""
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
    references: References
    outputs: list[Output]
    sources: list[str]
    pair: str
    warnings: list[str]

    @classmethod
    def read(
        cls,
        ref: Path | list[Path],
        paths: list[Path],
        source: Path | None,
        metrics: list[Metric],
        options: FileOptions,
    ) -> Self:
        files = ref if isinstance(ref, list) else [ref]
        references, outputs, language, warnings = read_outputs(files, paths, options)
        language = language.replace("_", "-").partition("-")[0]
        if not any(metric.kind.reads_sources for metric in metrics):
            if source:
                say("--source has no effect, since none of these metrics reads it.")
            return cls(references, outputs, [], f"-{language}", warnings)
        if source is None:
            raise InputError("That metric is given the source sentences: pass --source.")
        sources, source_language = read_sources(source, files[0], len(references))
        pair = f"{source_language}-{language}"
        for metric in metrics:
            prepare_scores(
                metric, pair, [(sources, output.lines, references) for output in outputs]
            )
        return cls(references, outputs, sources, pair, warnings)

    def counts(self, metric: Metric, output: Output) -> np.ndarray:
        counts = sentence_counts(metric, self.pair, self.sources, output.lines, self.references)
        if not applies(metric, counts):
            raise InputError(
                f"{metric.name} skips every sentence. Is it meant for these references?"
            )
        return counts

    def score(self, metric: Metric, output: Output) -> Score:
        if metric.name not in METRICS:
            value = float(metric.kind.of(self.counts(metric, output).sum(0)))
            return Score(value, self.signature(metric, output))
        value, signature = METRICS[metric.name](
            output.lines, self.references, self.pair.split("-")[1]
        )
        return Score(value, with_steps(signature, "hyp", output.steps))

    def signature(self, metric: Metric, output: Output) -> str:
        if metric.name in METRICS:
            return self.score(metric, output).signature
        own = f"nrefs:{len(self.references.columns)}|code:{metric.identity}"
        if issubclass(metric.kind, WordAccuracy):
            own += f"|words:{self.counts(metric, output)[:, 1].sum():.0f}"
        return with_steps(with_steps(own, "ref", self.references.steps), "hyp", output.steps)


@dataclass(frozen=True)
class Sides:
    """Several lists of files, each scored alike."""

    name: str  # of the metric, in JSON
    scale: Scale
    statistic: Statistic
    counts: list[np.ndarray]  # of each side: (files, sentences, C)
    signatures: list[str]  # of each side
    translations: list[list[list[str]]]  # of each side's files; none if they hold scores
    references: list[str]
    warnings: list[str]

    @classmethod
    def of_scores(
        cls, sides: list[list[Path]], lower_is_better: bool, margin: float | None
    ) -> Self:
        """From files with a score for each sentence."""
        scores = [read_scores(paths, lower_is_better) for paths in sides]
        if len({side.shape[1] for side in scores}) > 1:
            sizes = (f"{p[0]} has {side.shape[1]}" for p, side in zip(sides, scores, strict=True))
            raise InputError(f"Line counts differ: {', '.join(sizes)}.")
        counts = [np.stack([side, np.ones_like(side)], axis=2) for side in scores]
        scale = Scale("score", margin or 0.0, not lower_is_better, digits=4)
        return cls("score", scale, mean_of, counts, ["mean of sentence scores"], [], [], [])

    @classmethod
    def of_translations(
        cls, sides: list[list[Path]], files: ScoredFiles, metric: Metric, margin: float | None
    ) -> Self:
        """`files` has read the sides, one after another."""
        counts = np.array(
            [files.counts(metric, output) for output in track(files.outputs, "Scoring")]
        )
        spans = list(pairwise(accumulate(map(len, sides), initial=0)))
        return cls(
            name=key_of(metric),
            scale=scale_of(metric, margin),
            statistic=metric.kind.of,
            counts=[counts[start:end] for start, end in spans],
            signatures=[files.signature(metric, files.outputs[start]) for start, _ in spans],
            translations=[
                [output.lines for output in files.outputs[start:end]] for start, end in spans
            ],
            references=files.references,
            warnings=files.warnings,
        )

    def groups(self, image_list: Path | None) -> list[str] | None:
        """Each sentence's image, if a list names them."""
        sentences = self.counts[0].shape[1]
        images = list(map(image_name, read_aligned([image_list])[0])) if image_list else None
        if images and len(images) != sentences:
            raise InputError(f"{image_list} has {len(images)} lines, for {sentences} sentences.")
        if sentences < 2 or (images and len(set(images)) < 2):
            raise InputError("One sentence, or one image, is too few to compare systems on.")
        return images


def check_distinct(sides: dict[str, list[Path]]) -> None:
    """Each side is under its flag."""
    for flag, paths in sides.items():
        if len({path.resolve() for path in paths}) < len(paths):
            raise InputError(f"{flag} names a file twice, which would count it twice.")
