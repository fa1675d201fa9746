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
Source = Annotated[Path | None, Option(help="The source sentences, for a metric of your own.")]
METRIC_NAMES = "bleu, sacrebleu, chrf, ter, meteor or FILE.py"


def metric_named(name: str) -> "Metric":
    from mmt.scoring.sentence_metrics import find_metric

    metric = find_metric(name.strip())
    if metric.name == "nll":
        raise InputError(f"NLL needs a model, not its translations. Choose {METRIC_NAMES}.")
    return metric


def key_of(metric: "Metric") -> str:
    from mmt.scoring.sentence_metrics import label_of

    return label_of(metric) if metric.is_plug_in else metric.name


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
        from mmt.scoring.outputs import language_of, read_outputs

        files = ref if isinstance(ref, list) else [ref]
        references, outputs, language, warnings = read_outputs(
            files, paths, language, lowercase, normalize
        )
        language = language.replace("_", "-").partition("-")[0]
        if not any(metric.is_plug_in for metric in metrics):
            if source:
                say("--source has no effect, since only a metric of your own reads it.")
            return cls(references, outputs, [], f"-{language}", warnings)
        if source is None:
            raise InputError("A metric of your own is given the source sentences: pass --source.")
        (sources,) = read_aligned([source], blanks=True)
        if len(sources) != len(references):
            counts = f"{source} has {len(sources)}, {files[0]} has {len(references)}"
            raise InputError(f"Line counts differ: {counts}.")
        pair = f"{language_of(source, sources)}-{language}"
        return cls(references, outputs, sources, pair, warnings)

    def counts(self, metric: "Metric", output: "Output") -> "np.ndarray":
        from mmt.scoring.sentence_metrics import sentence_counts

        return sentence_counts(metric, self.pair, self.sources, output.lines, self.references)

    def score(self, metric: "Metric", output: "Output") -> "Score":
        from mmt.scoring.metrics import METRICS, Score, with_steps

        if metric.is_plug_in:
            value = float(metric.kind.of(self.counts(metric, output).sum(0)))
            return Score(value, self.signature(metric, output))
        value, signature = METRICS[metric.name](
            output.lines, self.references, self.pair.split("-")[1]
        )
        return Score(value, with_steps(signature, "hyp", output.steps))

    def signature(self, metric: "Metric", output: "Output") -> str:
        from mmt.scoring.metrics import with_steps

        if not metric.is_plug_in:
            return self.score(metric, output).signature
        own = f"nrefs:{len(self.references.columns)}|code:{metric.identity}"
        return with_steps(with_steps(own, "ref", self.references.steps), "hyp", output.steps)
