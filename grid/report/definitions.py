"""The page's explanations of its own terms, which `template.html` prints beside what they explain.

An explanation is given only if the experiment has the thing that it explains. So the page of a
system that was not trained here never speaks of seeds, training or a text-only model.

A *verdict* says whether a system gains from its image, by comparing it with *rivals* that lack the
right images. A finding has a `candidate` if those rivals were trained for the purpose. A `Matchup`
compares two sides in every metric, and its `headline` is the comparison that the page shows.
"""

from collections.abc import Iterable

from grid.analysis.findings import Findings
from grid.analysis.matchups import Matchup
from grid.analysis.results import Results
from grid.report.charts import GATE_MEANING
from grid.report.scores import GATE, MASKED_COLOURS, WRONG_IMAGES_COST
from grid.report.tables import CONTRASTIVE_MEANING, has_seeds
from mmt.scoring.contrastive import CONTRASTIVE
from mmt.store.sentence_counts import Measure
from mmt.support.console import listed
from mmt.support.table import Table

METRICS = {
    "bleu": "BLEU, from 0 to 100, is how far the translations' wording matches the references.",
    "nll": "NLL is how surprised a model is by the references, in nats a token. Lower is better.",
    "chrf": "chrF is like BLEU, but matches characters in place of words.",
    "sacrebleu": "sacreBLEU is BLEU after standard tokenisation.",
    "ter": "TER counts the edits that a translation needs. Lower is better.",
    "colors": "colors is the percentage of the source's colours that are translated.",
    "meteor": "METEOR also matches stems and synonyms.",
    CONTRASTIVE: CONTRASTIVE_MEANING,
}


class Definitions:
    """The paragraphs that explain one experiment's verdicts and scores."""

    def __init__(self, results: Results, findings: Findings) -> None:
        self._results = results
        self._experiment = results.experiment
        self._findings = findings

    @property
    def outcome_measures(self) -> list[Measure]:
        """The metrics that get a column beside each verdict: the primary one, BLEU and NLL.

        A metric is left out if no comparison was made in it.
        """
        matchups: list[Matchup] = list(self._findings.named)
        for finding in self._findings.verdicts:
            matchups += finding.matchups.values()
        with_comparisons = []
        for name in dict.fromkeys([self._experiment.primary.name, "bleu", "nll"]):
            if any(matchup.headline(name) for matchup in matchups):
                with_comparisons.append(self._experiment.measures[name])
        return with_comparisons

    @property
    def trial(self) -> str:
        """The explanation of the word "trial", in terms that are true of this experiment."""
        if self._experiment.is_of_files:
            return "A trial is one run of one system, whose outputs were given as a file."
        if any(map(has_seeds, self._results.systems)):
            return (
                "A trial is one run of one system. Its seed is the number that decides its random "
                "start."
            )
        return "A trial is the test of one system."

    @property
    def of_verdicts(self) -> list[str]:
        """The paragraphs that say what a rival is, and what the verdicts are measured in."""
        verdicts = self._findings.verdicts
        paragraphs = []
        if any(finding.candidate for finding in verdicts):
            paragraphs.append(
                "An image can raise a score just by disturbing training, as noise does. So a model "
                "must beat its rivals: the same translator with no image (text-only), and copies "
                "of itself that were trained on meaningless images."
            )
        rivals_of_fixed: dict[str, None] = {}
        for finding in verdicts:
            if finding.candidate is None:
                rivals_of_fixed |= dict.fromkeys(finding.verdict.rows)
        if rivals_of_fixed:
            paragraphs.append(
                "A system that is tested as it comes is given each sentence's right image. Its "
                f"rivals are what it must then do better than: {listed(list(rivals_of_fixed))}."
            )
        paragraphs.append(_meanings(self.outcome_measures))
        return [paragraph for paragraph in paragraphs if paragraph]

    @property
    def of_intervals(self) -> str:
        """The paragraph on how to read differences and intervals, or "" if nothing was compared."""
        if not self.outcome_measures:
            return ""
        primary = self._experiment.primary.scale
        has_several_runs = any(len(group.done_cells) > 1 for group in self._results.systems)
        luck = "both training and the test sentences" if has_several_runs else "the test sentences"
        reasons = ["where a gain is bounded by any one of several rivals"]
        if any(finding.candidate for finding in self._findings.verdicts):
            reasons.append("for each look at the results")
        if self._findings.named:
            reasons.append("where several systems are compared outside a verdict")
        scales = [measure.scale for measure in self.outcome_measures]
        margins = " or ".join(f"±{scale.margin:g} {scale.label}" for scale in scales)
        return (
            f"Verdicts are drawn on {primary.label}, where a gain below {primary.margin:g}, the "
            f"margin, is taken not to matter. Each figure is a difference, with an interval that "
            f"allows for luck in {luck}. The words beside it are read off that interval, and p is "
            "the chance of a difference this large between systems that are in truth alike. "
            f"Intervals are at least 95% ones. They and p are made stricter {listed(reasons)}. "
            f"“Equivalent” means within {margins}."
        )

    def of_scores(self, table: Table) -> str:
        """Return what the sets, the metrics and the other columns of the table of scores mean."""
        sentences = []
        is_trained = any(group.traits.trains for group in self._results.systems)
        if is_trained and any(column.heading == "val" for column in table.columns):
            sentences.append("“val” is the validation set, which settings may be chosen on.")

        labels = {column.label for column in table.columns}
        measures = self._experiment.measures.values()
        shown = [measure for measure in measures if measure.scale.label in labels]
        sentences.append(_meanings(shown))
        if "contrastive accuracy" in labels and CONTRASTIVE not in self._experiment.measures:
            sentences.append("Contrastive accuracy is explained under its own table, below.")
        if GATE in labels:
            sentences.append(GATE_MEANING)
        if MASKED_COLOURS in labels:
            sentences.append(
                "The masked colours are the colour words that were hidden in the first test set. "
                "Their column has the share that the translations still get right."
            )
        if WRONG_IMAGES_COST in labels:
            sentences.append(
                "The cost of wrong images is how much NLL rises when each sentence is given "
                "another sentence's image."
            )

        papers = {number.further.get("published by") for number in table.numbers()} - {None}
        if papers:
            sentences.append(
                "A published figure stands in brackets where the corpus and the recipe are the "
                "paper's."
            )
        if any(str(paper).startswith("Qian") for paper in papers):
            sentences.append(
                "Qian et al. do not name their split: validation is likely, but not certain."
            )
        return " ".join(sentence for sentence in sentences if sentence)


def _meanings(measures: Iterable[Measure]) -> str:
    """Join the explanations of these metrics. A user's own metric has none."""
    return " ".join(METRICS[measure.name] for measure in measures if measure.name in METRICS)
