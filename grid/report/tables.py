"""A space's results as tables."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import product
from statistics import mean, mode
from typing import Any

from grid.analysis.contrastive import ContrastiveScores
from grid.analysis.experiment import Experiment, SeedGroup
from grid.analysis.findings import Findings
from grid.analysis.judged_sets import judged_sets
from grid.analysis.matchups import Matchup
from grid.analysis.results import Results
from grid.papers.published import published_bleu
from mmt.errors import unknown
from mmt.scoring.verdict import WRONG
from mmt.store.records import first_test_set
from mmt.store.sentence_counts import RECORDED, Measure, Splits
from mmt.support.console import listed, say
from mmt.support.table import Column, Number, Row, Table

POOLED = "pooled"  # the heading of the sets that verdicts are drawn on, together
BETTER, WORSE = "†", "‡"
LEGEND = (
    f"Bold is the best of its column, within a language pair and mask. {BETTER} is significantly "
    f"better and {WORSE} significantly worse than text-only with the same settings."
)


def trials(results: Results, contrastive: ContrastiveScores | None) -> Table:
    """`results.csv`. The bare gate columns are the final model's, on validation."""
    experiment, records = results.experiment, []
    for cell in results.cells:
        result = cell.folder.result_if_whole() if cell.folder else {}
        record: dict[str, Any] = {"id": cell.id, "name": cell.name, "status": cell.status()}
        sizes = {key: result.get(key) for key in ("parameters", "seconds")}
        ours = {*record, *sizes, "gate_mean", "tuning"}  # a plug-in's option may have such a name
        record |= {f"option_{k}" if k in ours else k: value for k, value in cell.settings.items()}
        record |= sizes | {"gate_mean": None}
        scores = result.get("scores", {})
        record |= {key: value for key, value in scores.get("val", {}).items() if "gate_" in key}
        record |= {f"{s}_{key}": value for s in scores for key, value in scores[s].items()}
        if experiment.design.tuned:
            record["tuning"] = cell.tuning
        if cell.id and scores and not cell.tuning:
            for measure, split in product(_further(experiment), scores):
                score = experiment.counts.score(cell.id, measure, split)
                record.setdefault(f"{split}_{measure.column}", score)
            if contrastive:
                record["contrastive_accuracy"] = contrastive.accuracy(cell)
        records.append(record)
    return Table.of(records)


def _further(experiment: Experiment) -> list[Measure]:
    return [measure for measure in experiment.measures.values() if measure.name not in RECORDED]


class Scores:
    """Each system's mean and deviation over seeds, with its marks."""

    def __init__(self, results: Results, findings: Findings) -> None:
        self.experiment, self.systems = results.experiment, results.systems
        self._matchups = findings.against_text_only
        self._rivals = defaultdict(list)
        for system in self.systems:
            self._rivals[_task(system)].append(system)
        self._number = cache(self._unmarked)
        # A column must hold the same sentences in each of its rows.
        self._judged = {system: judged_sets(results.peers(system)) for system in self.systems}

    def _unmarked(self, system: SeedGroup, measure: Measure, splits: Splits) -> Number | None:
        if len(splits) == 1:
            return Number.of_seeds(system.values(splits[0], measure.name), measure.scale.digits)
        runs = system.runs(measure, splits) if splits else None
        return Number.of_seeds(runs.scores.tolist(), measure.scale.digits) if runs else None

    def cell(self, system: SeedGroup, measure: Measure, splits: Splits) -> Number | None:
        if (number := self._number(system, measure, splits)) is None:
            return None
        others = (self._number(rival, measure, splits) for rival in self._rivals[_task(system)])
        shown = [round(other.value, other.digits) for other in others if other]
        best = max(shown) if measure.scale.higher_is_better else min(shown)
        matchup = self._matchups.get(system.system.id)
        row = matchup and matchup.outcomes.get((measure.name, splits))
        marks = BETTER if row and row.shows_gain else WORSE if row and row.shows_loss else ""
        is_best = len(shown) > 1 and round(number.value, number.digits) == best
        return replace(number, marks=marks, is_best=is_best)

    def main(self) -> Table:
        """The columns that the space chooses, or else the usual ones."""
        chosen = self.experiment.space.columns
        table = Table.of(self._main_row(system, bool(chosen)) for system in self.systems)
        table = replace(table, title="Scores", caption=self._caption())
        if not chosen:
            return table.without_empty_columns()
        places = {name.lower(): place for place, name in enumerate(table.names)}
        if any(system.done for system in self.systems):
            for name in (name for name in chosen if name.lower() not in places):
                say(f"Warning: {unknown('column', name, places)} It is left out.")
        titles = {0: ""} | {places[n.lower()]: t for n, t in chosen.items() if n.lower() in places}
        table = table.with_columns(list(titles))
        columns = zip(table.columns, titles.values(), strict=True)
        return replace(
            table, columns=[Column(title) if title else column for column, title in columns]
        )

    def _caption(self) -> str:
        sentences = ["Mean ± standard deviation over seeds."]
        for sets in self._judged.values():
            if len(sets.splits) > 1:
                sentences.append(f"The heading {POOLED} stands for {listed(sets.splits)} together.")
        return " ".join([*dict.fromkeys(sentences), LEGEND])

    def _main_row(self, system: SeedGroup, every_metric: bool) -> dict[Any, Any]:
        experiment, measures = self.experiment, self.experiment.measures
        splits = list(dict.fromkeys(split for group in self.systems for split in group.splits))
        row: dict[Any, Any] = {
            "system": system.name,
            "seeds": f"{len(system.done)} of {system.planned}",
        }
        judged = self._judged[system].splits
        pooled = judged if len(judged) > 1 else ()
        for measure in measures.values() if every_metric else [experiment.primary]:
            row[Column(measure.scale.label, POOLED)] = self.cell(system, measure, pooled)
        theirs = published_bleu(experiment, system.system)
        for split in splits:
            shown = [measures["bleu"], experiment.primary]
            if every_metric or split == first_test_set(splits):
                shown += _further(experiment)
            if every_metric or split == "val":
                shown.append(measures["nll"])
            for measure in shown:
                row[Column(measure.scale.label, split)] = self.cell(system, measure, (split,))
            if split in theirs and (bleu := row[Column("BLEU", split)]):
                row[Column("BLEU", split)] = replace(bleu, beside=f"({theirs[split]})")
            accuracy = Number.of_seeds(system.values(split, "contrastive_accuracy"))
            row[Column("contrastive accuracy", split)] = accuracy
        gates = system.values("val", "gate_mean")
        row["gate"] = f"{mean(gates):.2g}" if gates else None
        row["wrong images cost, in NLL"] = _wrong_images_cost(system, judged)
        colours = (
            system.values(first_test_set(system.splits), "color_accuracy") if system.done else []
        )
        row["masked colours right"] = Number.of_seeds(colours)
        row["note"] = "; ".join(self._notes(system))
        return row

    def _notes(self, system: SeedGroup) -> list[str]:
        lacking = {name for result in system.results for name in result["without_features"]}
        notes = [f"no features for {listed(sorted(lacking))}"] if lacking else []
        if failed := sum(sum(system.values(split, "failed_calls")) for split in system.splits):
            notes.append(f"{failed:,.0f} calls failed, and are left out")
        return notes + mixtures(system, self.systems)

    def every_metric(self) -> Table:
        measures = self.experiment.measures.values()
        records = (
            {"system": system.name, "split": split}
            | {measure.scale.label: self.cell(system, measure, (split,)) for measure in measures}
            for system in self.systems
            for split in system.splits
        )
        return Table.of(
            records,
            "Every metric, on each split",
            f"Mean ± standard deviation over seeds. {LEGEND}",
        )


def _task(system: SeedGroup) -> tuple[str, str]:
    return system.settings["pair"], system.settings["mask"]


def _wrong_images_cost(system: SeedGroup, splits: Splits) -> Number | None:
    if not splits:
        return None
    nll = system.experiment.measures["nll"]
    right, wrong = system.runs(nll, splits), system.runs(nll, splits, "wrong")
    if not (right and wrong):
        return None
    return Number(float((wrong.scores - right.scores).mean()), nll.scale.digits)


def mixtures(system: SeedGroup, systems: list[SeedGroup]) -> list[str]:
    """How its training differed within itself, or from that of most systems."""
    notes = ["seeds ran on different code"] if system.mixes_code else []
    for fact in ("precision", "device"):
        own = system.trained_with(fact)
        if len(own) > 1:
            notes.append(f"mixes {fact}s: {', '.join(own)}")
        elif own and own != list(usual := _usual(systems, fact)):
            notes.append(f"{fact} {own[0]}, where most have {', '.join(usual)}")
    return notes


def _usual(systems: list[SeedGroup], fact: str) -> tuple[str, ...]:
    return mode(filter(None, (tuple(system.trained_with(fact)) for system in systems)))


def tuning(results: Results) -> Table:
    measure = results.experiment.primary
    records = (
        {
            "system": group.system.name,
            "seeds": f"{len(group.done)} of {group.planned}",
            f"val {measure.scale.label}": Number.of_seeds(
                group.values("val", measure.name), measure.scale.digits
            ),
            "chosen": "yes" if group is tuning.chosen else "",
        }
        for tuning in results.tunings.values()
        for group in tuning.tried
    )
    return Table.of(records, "Tuning", "The settings that each system chose from, on validation.")


def contrastive(results: Results, scores: ContrastiveScores | None) -> Table:
    records = (
        {"system": system.name, "contrastive accuracy": found[0], "low": found[1], "high": found[2]}
        for system in results.systems
        if scores and system.done and (found := scores.interval(system))
    )
    caption = (
        "The percentage of pairs in which the right translation is the likelier, with its 95% "
        "interval over pairs and seeds. A model that ignores the image scores 50."
    )
    return Table.of(records, "The contrastive set", caption)


def rewards(results: Results) -> Table:
    """The columns of Qian et al.'s Tables 1 and 2, if any system has a reward."""
    figures = {"perplexity": "perplexity", "reward": "sentence reward", "bleu": "BLEU"}
    systems = [system for system in results.systems if system.done]
    records = (
        {"system": system.name}
        | {
            Column(label, split): Number.of_seeds(system.values(split, figure))
            for split in system.splits[:2]
            for figure, label in figures.items()
        }
        for system in systems
        if any("reward" in group.settings for group in systems)
    )
    caption = "Perplexity (lower is better), the reward of single sentences, and BLEU."
    return Table.of(records, "Rewards", caption)


def _against(matchup: Matchup) -> str:
    return matchup.b.name if matchup.b else matchup.label


def verdicts(experiment: Experiment, findings: Findings) -> Table:
    """The comparisons that the verdicts rest on, and those that the space names."""
    measures = list(dict.fromkeys([experiment.primary, experiment.measures["nll"]]))
    matchups = [matchup for finding in findings.verdicts for matchup in finding.matchups.values()]
    distinct = {
        (matchup.a.name, _against(matchup)): matchup for matchup in [*matchups, *findings.named]
    }
    records = []
    for (a, b), matchup in distinct.items():
        rows = {measure.scale.label: matchup.headline(measure.name) for measure in measures}
        if any(rows.values()):
            texts = {label: row and row[1].difference_text for label, row in rows.items()}
            records.append({"a": a, "b": b} | texts)
    caption = (
        "The first system minus the second, on the sentences that verdicts are drawn on, with an "
        f"interval of at least 95%. Lower is better for NLL. Against {WRONG}, the model is the "
        "same, and is given other sentences' images when it is tested. It translates only the "
        "first test set with those."
    )
    return Table.of(records, "Comparisons", caption).without_empty_columns()


def comparisons(experiment: Experiment, findings: Findings) -> Table:
    """Every comparison, for CSV."""
    records = (
        {
            "a": matchup.a.name,
            "b": _against(matchup),
            "metric": experiment.measures[metric].column,
            "sentences": " + ".join(splits),
            **{key: getattr(row, key) for key in ("difference", "low", "high", "p", "verdict")},
        }
        for matchup in findings.every
        for (metric, splits), row in matchup.outcomes.items()
    )
    return Table.of(records)


def comparisons_to_read(experiment: Experiment, findings: Findings) -> Table:
    """Every comparison, with a row for each metric and a column for each set of sentences."""
    display, sections = experiment.space.display, []
    records: list[dict[str, str]] = []
    for matchup in findings.every:
        by_metric: dict[str, dict[str, str]] = {}
        for (metric, splits), row in matchup.outcomes.items():
            record = by_metric.setdefault(metric, {"metric": row.scale.label})
            mark = BETTER if row.shows_gain else WORSE if row.shows_loss else ""
            record[splits[0] if len(splits) == 1 else POOLED] = row.difference_text + mark
        records += by_metric.values()
        sections += [f"{display(matchup.a.name)} against {display(_against(matchup))}"] * len(
            by_metric
        )
    caption = (
        f"The first system minus the second, with its interval. {BETTER} is significantly better, "
        f"and {WORSE} significantly worse."
    )
    table = Table.of(records, "Every comparison, on each test set", caption)
    rows = [Row(row.cells, section) for row, section in zip(table.rows, sections, strict=True)]
    return replace(table, rows=rows)
