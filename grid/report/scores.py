"""The tables of each system's scores: a narrow one for a paper, and wide ones for the page.

`Report` asks `Scores` for them. A *system* is one choice of all the settings but the seed, and a
`SeedGroup` holds its runs. A cell is the mean and standard deviation over a system's seeds. A
`Measure` is a metric.

A *verdict* says whether a system gains from its image, and rests on the system's *judged* sets. A
*pooled* score is one on all those sets, taken together as one set. The *gate* is the learned weight
that some models give their image, and a *mask* hides source words from a model.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from statistics import median
from typing import NamedTuple

from grid.analysis.experiment import SeedGroup
from grid.analysis.findings import Findings
from grid.analysis.judged_sets import judged_sets
from grid.analysis.results import Results
from grid.papers.published import published_bleu
from grid.report.tables import (
    BETTER,
    CHANCE_ACCURACY,
    POOLED,
    WORSE,
    has_seeds,
    mark_of,
    mixtures,
    seeds_done,
    word_for_run,
)
from mmt.errors import unknown
from mmt.store.records import first_test_set
from mmt.store.sentence_counts import RECORDED, Measure, Splits
from mmt.support.console import listed, say
from mmt.support.table import Column, Number, Table, leading_number

GATE = "gate"
MASKED_COLOURS = "masked colours right"
WRONG_IMAGES_COST = "wrong images cost, in NLL"
Record = dict[Column | str, Number | str | None]  # a row, as `Table.of` takes it


class SystemScore(NamedTuple):
    """A system's score, and what it was measured on. Scores are ranked only if that is the same."""

    number: Number
    basis: Hashable  # the sets, the number of sentences and, for NLL, the tokens of each


class Scores:
    """Builds the tables of scores, with the best figures in bold and significant ones marked."""

    def __init__(self, results: Results, findings: Findings) -> None:
        self.experiment = results.experiment
        self.systems = results.systems
        self._run = word_for_run(results.experiment)
        self._runs = f"{self._run}s"  # also the label of their column
        self._against_text_only = findings.against_text_only
        self._score = cache(self._compute_score)
        # A system's pooled sets are those that all the systems beside it were scored on.
        self._judged = {system: judged_sets(results.peers(system)) for system in self.systems}
        self._by_task: dict[Hashable, list[SeedGroup]] = defaultdict(list)
        for system in self.systems:
            self._by_task[_task(system)].append(system)

    # The tables

    def for_paper(self) -> Table:
        """Return the table with the columns that the user chose, or else the narrow default."""
        if self.experiment.space.columns:
            table = self._with_chosen_columns()
        else:
            table = Table.of(map(self._narrow_record, self.systems)).without_empty_columns()
        sentences = [self._caption(table), *self._notes_for_caption(table)]
        return replace(table, title="Scores", caption=" ".join(sentences))

    def on_each_set(self) -> Table:
        """Return the wide table: the main metrics on each set, the gate and any notes."""
        records = [self._wide_record(system, every_metric=False) for system in self.systems]
        table = Table.of(records).without_empty_columns()
        return replace(table, title="Scores on each set", caption=self._caption(table))

    def every_metric(self) -> Table:
        """Return a table with a column for each metric, and a row for each system and split."""
        records = []
        for system in self.systems:
            for split in system.splits:
                record: Record = {"system": system.name, "split": split}
                for measure in self.experiment.measures.values():
                    record[measure.scale.label] = self._cell(system, measure, (split,))
                records.append(record)
        table = Table.of(records).without_empty_columns()
        return replace(table, title="Every metric, on each split", caption=self._caption(table))

    def _with_chosen_columns(self) -> Table:
        """Return the columns that `--column` or the experiment names, under the titles given.

        An unknown name is left out, with a warning once any run has finished. Until then no column
        of scores exists.
        """
        whole = Table.of(self._wide_record(group, every_metric=True) for group in self.systems)
        index_by_name = {name.lower(): index for index, name in enumerate(whole.names)}
        titles = {0: ""}  # by index. The systems' names always come first
        for name, title in self.experiment.space.columns.items():
            if name.lower() in index_by_name:
                titles[index_by_name[name.lower()]] = title
            elif any(group.done_cells for group in self.systems):
                say(f"Warning: {unknown('column', name, index_by_name)} It is left out.")

        columns = []
        for index, title in titles.items():
            columns.append(Column(title) if title else whole.columns[index])
        return replace(whole.with_columns(list(titles)), columns=columns)

    # Their rows

    def _narrow_record(self, group: SeedGroup) -> Record:
        """Return a system's scores on the sentences of its verdict, in two metrics at most."""
        record: Record = {"system": group.name}
        for measure in self._paper_measures():
            column = Column(measure.scale.label, self._judged_heading(measure))
            record[column] = self._cell(group, measure, None)
        return record

    def _paper_measures(self) -> list[Measure]:
        """Return the verdict's metric and at most one more, so that the table fits a column."""
        measures = self.experiment.measures
        second_choices = [measures.get("bleu"), *self._further_measures(), measures.get("nll")]
        for measure in second_choices:
            if measure is None or measure is self.experiment.primary:
                continue
            if any(self._score(system, measure, None) for system in self.systems):
                return [self.experiment.primary, measure]
        return [self.experiment.primary]

    def _further_measures(self) -> list[Measure]:
        """Return the metrics other than BLEU and NLL. Those two are the ones that trials record."""
        measures = self.experiment.measures.values()
        return [measure for measure in measures if measure.name not in RECORDED]

    def _judged_heading(self, measure: Measure) -> str:
        """Return the name of the one set that all verdicts are drawn on, or else `POOLED`."""
        names: set[str] = set()
        for sets in self._judged.values():
            names.update(sets.in_metric(measure).splits)
        return names.pop() if len(names) == 1 else POOLED

    def _wide_record(self, group: SeedGroup, every_metric: bool) -> Record:
        """Return a system's row of the wide table.

        `every_metric` adds every column that a user may choose with `--column`.
        """
        experiment = self.experiment
        record: Record = {"system": group.name, self._runs: seeds_done(group)}
        is_pooled = any(len(sets.splits) > 1 for sets in self._judged.values())
        for measure in experiment.measures.values():
            column = Column(measure.scale.label, measure.own_set or POOLED)
            if measure.own_set:
                record[column] = self._cell(group, measure, None)
            elif every_metric or measure is experiment.primary:
                # With one set to judge on, the column would only repeat that set's.
                is_wanted = is_pooled or every_metric
                record[column] = self._cell(group, measure, None) if is_wanted else None

        for split in self._splits():
            record |= self._scores_on_split(group, split, every_metric)

        record[GATE] = _gate(group)
        record[WRONG_IMAGES_COST] = self._cost_of_wrong_images(group)
        if group.done_cells:
            colours = group.values(first_test_set(group.splits), "color_accuracy")
            record[MASKED_COLOURS] = Number.of_seeds(colours)
        else:
            record[MASKED_COLOURS] = None
        record["note"] = "; ".join(self._notes(group))
        return record

    def _splits(self) -> list[str]:
        """Return every split that any system was scored on."""
        splits: dict[str, None] = {}
        for system in self.systems:
            splits |= dict.fromkeys(system.splits)
        return list(splits)

    def _scores_on_split(self, group: SeedGroup, split: str, every_metric: bool) -> Record:
        """Return a system's cells under one split's heading.

        Each split has BLEU, the verdict's metric and any contrastive accuracy. To save room, only
        the first test set has the further metrics and only validation has NLL, unless
        `every_metric` is set.
        """
        measures = self.experiment.measures
        shown = [measures.get("bleu"), self.experiment.primary]
        if every_metric or split == first_test_set(self._splits()):
            shown += self._further_measures()
        if every_metric or split == "val":
            shown.append(measures.get("nll"))

        record: Record = {}
        for measure in filter(None, shown):
            cell = self._cell(group, measure, (split,))
            if cell and measure.name == "bleu":
                cell = self._with_published_figure(cell, group, split)
            record[Column(measure.scale.label, split)] = cell
        accuracy = Number.of_seeds(group.values(split, "contrastive_accuracy"))
        record[Column("contrastive accuracy", split)] = accuracy
        return record

    def _with_published_figure(self, bleu: Number, group: SeedGroup, split: str) -> Number:
        """Put a paper's BLEU beside ours, if the paper had this corpus and recipe."""
        published = published_bleu(self.experiment, group.system).get(split)
        if published is None:
            return bleu
        paper, _, figure = published.rpartition(": ")
        further = {"published": leading_number(figure), "published by": paper}
        return replace(bleu, beside=f"({published})", further=further)

    def _cost_of_wrong_images(self, group: SeedGroup) -> Number | None:
        """Return how much a system's NLL rises when it is given other sentences' images.

        This shows whether the system depends on its image. Return None if it was not measured.
        """
        splits = self._judged[group].splits
        nll = self.experiment.measures.get("nll")
        if not splits or nll is None:
            return None
        right = group.runs(nll, splits)
        wrong = group.runs(nll, splits, "wrong")
        if not (right and wrong):
            return None
        return Number(float((wrong.scores - right.scores).mean()), nll.scale.digits)

    def _notes(self, group: SeedGroup) -> list[str]:
        """Return what a reader must know before comparing this system's row with the others."""
        if not group.done_cells:
            return ["no result yet"]
        notes = []
        without_features: set[str] = set()
        for result in group.results:
            without_features.update(result["without_features"])
        if without_features:
            notes.append(f"no features for {listed(sorted(without_features))}")
        failed = sum(sum(group.values(split, "failed_calls")) for split in group.splits)
        if failed:
            notes.append(f"{failed:,.0f} calls failed, and are left out")
        return notes + mixtures(group, self.systems)

    # Their cells. In each of these, `splits=None` stands for the sentences of the verdict.

    def _cell(self, group: SeedGroup, measure: Measure, splits: Splits | None) -> Number | None:
        """Return a system's score as a cell, or None if the system has no such score.

        The cell is bold if it is the best of its column, and has a mark if it differs significantly
        from that of the text-only model. `splits=None` stands for the sentences of the verdict.
        """
        score = self._score(group, measure, splits)
        if score is None:
            return None
        column = [self._score(other, measure, splits) for other in self._by_task[_task(group)]]
        scored = list(filter(None, column))
        is_best = _is_best(score, scored, measure.scale.higher_is_better)

        marks = ""
        if matchup := self._against_text_only.get(group.system.id):
            compared_on = splits or self._judged[group].in_metric(measure).splits
            if comparison := matchup.outcomes.get((measure.name, compared_on)):
                marks = mark_of(comparison)
        return replace(score.number, marks=marks, is_best=is_best)

    def _compute_score(
        self, group: SeedGroup, measure: Measure, splits: Splits | None
    ) -> SystemScore | None:
        """Return a system's score on one split, or with `splits=None` on its verdict's sets.

        Return None if the system has no such score. Callers use the cached `_score`, since each
        cell is ranked against its whole column.
        """
        if splits is None:
            splits = self._judged[group].in_metric(measure).splits
            # As a verdict does, this leaves out any test sentence that is also in training.
            runs = group.unseen_runs(measure, splits) if splits else None
            values = runs.scores.tolist() if runs else []
        else:
            values = group.values(splits[0], measure.name)
            runs = group.runs(measure, splits) if values else None
        number = Number.of_seeds(values, measure.scale.digits)
        if number is None:
            return None
        if runs is None:
            return SystemScore(number, splits)

        # `runs.counts` is (runs, shuffles, sentences, C). Of NLL, C is nats and then tokens.
        sentences = runs.counts.shape[2]
        tokens = tuple(runs.counts[0, 0, :, 1]) if measure.scale.is_per_token else ()
        return SystemScore(number, (splits, sentences, tokens))

    # Their captions

    def _caption(self, table: Table) -> str:
        """Explain what is in this table, and nothing that it does not show."""
        numbers = table.numbers()
        sentences = []
        if any(number.deviation is not None for number in numbers):
            sentences.append(f"Mean ± standard deviation over {self._runs}.")
        if any(column.heading == POOLED for column in table.columns):
            sentences += self._meanings_of_pooled()
        if any(column.label.startswith("contrastive accuracy") for column in table.columns):
            sentences.append(f"In contrastive accuracy, chance is {CHANCE_ACCURACY}.")
        if any(number.is_best for number in numbers):
            scope = " for one language pair and mask" if len(self._by_task) > 1 else ""
            sentences.append(f"Bold is the best of its column{scope}.")
        for mark, side in {BETTER: "better", WORSE: "worse"}.items():
            if any(mark in number.marks for number in numbers):
                sentences.append(
                    f"{mark} is significantly {side} than text-only with the same settings."
                )
        if any(number.marks and number.deviation is None for number in numbers):
            sentences.append("Where there is one run, a mark holds for that model only.")
        if any(number.is_tiny and number.beside for number in numbers):
            sentences.append("The gate is the median of the seeds, with their range in brackets.")
        return " ".join(sentences)

    def _meanings_of_pooled(self) -> list[str]:
        """Say which sets are pooled, and for which systems if that is not the same for all."""
        names_by_sets: dict[Splits, list[str]] = defaultdict(list)
        for group, sets in self._judged.items():
            if group.done_cells and sets.splits:
                names_by_sets[sets.splits].append(self.experiment.space.display(group.name))
        sentences = []
        for splits, names in names_by_sets.items():
            start = f"For {listed(names)}, the" if len(names_by_sets) > 1 else "The"
            manner = "together" if len(splits) > 1 else "alone"
            sentences.append(f"{start} heading {POOLED} stands for {listed(splits)} {manner}.")
        return sentences

    def _notes_for_caption(self, table: Table) -> list[str]:
        """Return the sentences that the narrow table's caption needs in place of further columns.

        They give the number of seeds, say whether sentences seen in training are left out, and add
        each system's notes.
        """
        sentences = []
        counts = {
            len(group.done_cells) for group in self.systems if group.done_cells and has_seeds(group)
        }
        if counts and self._runs not in table.names:
            span = f"{min(counts)} to {max(counts)}" if len(counts) > 1 else str(min(counts))
            whose = "The" if all(map(has_seeds, self.systems)) else "The trained systems'"
            runs = self._run if counts == {1} else self._runs
            sentences.append(f"{whose} scores are from {span} {runs} each.")
        if any(sets.seen for sets in self._judged.values()) and not self.experiment.space.columns:
            sentences.append("Test sentences that are also in training are left out.")
        if "note" not in table.names:
            names_by_note: dict[str, list[str]] = defaultdict(list)
            for group in self.systems:
                for note in self._notes(group):
                    names_by_note[note].append(self.experiment.space.display(group.name))
            for note, names in names_by_note.items():
                sentences.append(f"For {listed(names)}: {note}.")
        return sentences


def _task(group: SeedGroup) -> Hashable:
    """Return what systems must share for their scores to be ranked: the pair and the mask."""
    return group.settings["pair"], group.settings.get("mask", "none")


def _is_best(score: SystemScore, column: Sequence[SystemScore], higher_is_better: bool) -> bool:
    """Return whether a score is the best of its column, as rounded for the reader.

    Nothing is best if all tie, or if any was measured on other sentences or in other tokens.
    """
    if any(other.basis != score.basis for other in column):
        return False
    rounded = {round(other.number.value, other.number.digits) for other in column}
    if len(rounded) == 1:
        return False
    best = max(rounded) if higher_is_better else min(rounded)
    return round(score.number.value, score.number.digits) == best


def _gate(group: SeedGroup) -> Number | None:
    """Return the median of the seeds' gates on validation, with the least and the greatest.

    Seeds' gates differ by powers of ten, so their mean would only show the largest.
    """
    gates = group.values("val", "gate_mean")
    if not gates:
        return None
    extremes = {"least": min(gates), "greatest": max(gates)}
    beside = f"({min(gates):.2g} to {max(gates):.2g})" if len(gates) > 1 else ""
    return Number(median(gates), digits=2, is_tiny=True, beside=beside, further=extremes)
