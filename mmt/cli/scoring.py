"""What `mmt score` and `mmt compare` share: their options, and any metric on users' files."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from typer import Option

from mmt.errors import InputError
from mmt.support.console import say

if TYPE_CHECKING:
    import numpy as np

    from mmt.data.references import References
    from mmt.scoring.metrics import Score
    from mmt.scoring.outputs import Output
    from mmt.scoring.sentence_metrics import Metric

Lowercase = Annotated[bool, Option("--lowercase", help="Ignore case.")]
Normalize = Annotated[
    bool,
    Option(help="Give outputs the references' case, tokens and escapes."),
]
Source = Annotated[Path | None, Option(help="The source sentences, for COMET and the like.")]
METRIC_NAMES = "bleu, sacrebleu, chrf, ter, meteor, comet, ambiguous:FILE, colors or FILE.py"


def metric_named(name: str) -> "Metric":
    from mmt.scoring.sentence_metrics import find_metric

    metric = find_metric(name.strip())
    if metric.name == "nll":
        raise InputError(f"NLL needs a model, not its translations. Choose {METRIC_NAMES}.")
    return metric


def key_of(metric: "Metric") -> str:
    from mmt.scoring.sentence_metrics import label_of

    is_ours = metric.kind.__module__.startswith("mmt.")
    return label_of(metric).lower() if is_ours else label_of(metric)


@dataclass(frozen=True)
class Scoring:
    references: "References"
    outputs: list["Output"]
    sources: list[str]
    pair: str
    warnings: list[str]

    @classmethod
    def read(
        cls,
        ref: Path | list[Path],
        paths: list[Path],
        source: Path | None,
        metrics: list["Metric"],
        language: str | None,
        lowercase: bool,
        normalize: bool,
    ) -> Self:
        from mmt.data.text import read_aligned
        from mmt.data.wmt import is_wmt, segments
        from mmt.scoring.outputs import language_of, read_outputs
        from mmt.scoring.sentence_metrics import prepare_scores

        files = ref if isinstance(ref, list) else [ref]
        references, outputs, language, warnings = read_outputs(
            files, paths, language, lowercase, normalize
        )
        language = language.replace("_", "-").partition("-")[0]
        if not any(metric.kind.reads_sources for metric in metrics):
            if source:
                say("--source has no effect, since none of these metrics reads it.")
            return cls(references, outputs, [], f"-{language}", warnings)
        if source is None:
            raise InputError("That metric is given the source sentences: pass --source.")
        sources = (
            segments(source, "src") if is_wmt(source) else read_aligned([source], blanks=True)
        )[0]
        if len(sources) != len(references):
            counts = f"{source} has {len(sources)}, {files[0]} has {len(references)}"
            raise InputError(f"Line counts differ: {counts}.")
        pair = f"{language_of(source, sources)}-{language}"
        for metric in metrics:
            prepare_scores(metric, pair, [(sources, each.lines, references) for each in outputs])
        return cls(references, outputs, sources, pair, warnings)

    def counts(self, metric: "Metric", output: "Output") -> "np.ndarray":
        from mmt.scoring.sentence_metrics import applies, sentence_counts

        counts = sentence_counts(metric, self.pair, self.sources, output.lines, self.references)
        if not applies(metric, counts):
            raise InputError(
                f"{metric.name} skips every sentence. Is it meant for these references?"
            )
        return counts

    def score(self, metric: "Metric", output: "Output") -> "Score":
        from mmt.scoring.metrics import METRICS, Score, with_steps

        if metric.name not in METRICS:
            value = float(metric.kind.of(self.counts(metric, output).sum(0)))
            return Score(value, self.signature(metric, output))
        value, signature = METRICS[metric.name](
            output.lines, self.references, self.pair.split("-")[1]
        )
        return Score(value, with_steps(signature, "hyp", output.steps))

    def signature(self, metric: "Metric", output: "Output") -> str:
        from mmt.scoring.metrics import METRICS, with_steps
        from mmt.scoring.word_accuracy import WordAccuracy

        if metric.name in METRICS:
            return self.score(metric, output).signature
        own = f"nrefs:{len(self.references.columns)}|code:{metric.identity}"
        if issubclass(metric.kind, WordAccuracy):
            own += f"|words:{self.counts(metric, output)[:, 1].sum():.0f}"
        return with_steps(with_steps(own, "ref", self.references.steps), "hyp", output.steps)
