"""An experiment's tables of trials, comparisons, tuning, rewards and contrastive accuracy.

`Report` calls these, and `scores.py` has the tables of scores. A table has no rows if the
experiment has nothing of its kind. Systems go by our own names here, and the report applies any
names that the user chose.

A *system* is one choice of all the settings but the seed, and a `SeedGroup` holds its runs. A
*trial* is one such run, a `Cell` is a planned trial, and a *key* is one setting. The *space* is the
YAML file that lists the systems. A *verdict* says whether a system gains from its image. A
`Matchup` compares a system with one rival in every metric, and its `headline` is the sets and the
comparison to show for one metric. `CONTRASTIVE_MEANING` explains contrastive sets.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from statistics import mode
from typing import Any

from grid.analysis.experiment import Experiment, SeedGroup
from grid.analysis.findings import Findings
from grid.analysis.matchups import Matchup
from grid.analysis.pooled import pooled_scores
from grid.analysis.results import Results
from grid.design import Cell
from mmt.scoring.contrastive import CONTRASTIVE
from mmt.scoring.significance import Comparison, mean_interval
from mmt.scoring.verdict import WRONG
from mmt.store.sentence_counts import RECORDED, Measure, Splits
from mmt.store.stored_trial import flat_scores
from mmt.support.console import listed
from mmt.support.table import AGAINST, Column, Number, Row, Table

POOLED = "pooled"  # the heading of the sets that verdicts are drawn on, taken together
BETTER = "†"
WORSE = "‡"
CHANCE_ACCURACY = 50  # per cent, on a contrastive set
CONTRASTIVE_MEANING = (
    "In a contrastive set, each ambiguous sentence comes twice, with two images that call for "
    "different translations. Contrastive accuracy is the percentage of cases in which a system "
    f"prefers the translation that fits the image. Chance is {CHANCE_ACCURACY}, which is what any "
    "system scores without the image."
)
# The columns of `results.csv` that are no key. A plug-in's option may have one of these names.
OWN_COLUMNS = ("id", "name", "status", "parameters", "seconds", "gate_mean", "tuning")
REWARD_FIGURES = {"perplexity": "perplexity", "reward": "sentence reward", "bleu": "BLEU"}


def has_seeds(group: SeedGroup) -> bool:
    """Return whether it makes sense to speak of a system's seeds.

    It does not for a system that was only tested once, such as a downloaded model.
    """
    return group.traits.trains or group.planned > 1


def word_for_run(experiment: Experiment) -> str:
    """Return what to call one of a system's runs. The seeds of a user's own files are unknown."""
    return "run" if experiment.is_of_files else "seed"


def seeds_done(group: SeedGroup) -> Number | None:
    """Return a cell such as "3 of 4" for the finished seeds, or None if there are no seeds."""
    if not has_seeds(group):
        return None
    planned = group.planned
    return Number(
        len(group.done_cells), digits=0, beside=f"of {planned}", further={"planned": planned}
    )


def mark_of(comparison: Comparison) -> str:
    """Return the mark for a significant gain or loss, or "" if it shows neither."""
    if comparison.shows_gain:
        return BETTER
    if comparison.shows_loss:
        return WORSE
    return ""


def mixtures(group: SeedGroup, systems: list[SeedGroup]) -> list[str]:
    """Return a note for each way in which a system's runs differ from each other or from most.

    The ways are the code, the precision and the device. Each can move a score, so a table warns of
    them. `systems` are all those in the table.
    """
    notes = ["seeds ran on different code"] if group.mixes_code else []
    for fact in ("precision", "device"):
        values = group.trained_with(fact)
        if len(values) > 1:
            notes.append(f"mixes {fact}s: {', '.join(values)}")
        elif values:
            usual = _most_common(systems, fact)
            if values != usual:
                notes.append(f"{fact} {values[0]}, where most have {', '.join(usual)}")
    return notes


def _most_common(systems: list[SeedGroup], fact: str) -> list[str]:
    """Return the values of `fact`, "precision" or "device", that most systems ran with."""
    recorded = [tuple(system.trained_with(fact)) for system in systems]
    return list(mode(values for values in recorded if values))


# Trials


def trials(results: Results, findings: Findings) -> Table:
    """Return the table of `results.csv`: each trial's keys, status and scores."""
    experiment = results.experiment
    pooled = pooled_scores(results, findings)
    records = []
    for cell in results.cells:
        record = _trial_record(experiment, cell)
        if cell.id in pooled:
            record["pooled_sets"] = " + ".join(pooled[cell.id].splits)
            for column, score in pooled[cell.id].by_column.items():
                record[f"pooled_{column}"] = score
        records.append(record)
    return Table.of(records)


def _trial_record(experiment: Experiment, cell: Cell) -> dict[str, Any]:
    """Return one trial's row of `results.csv`, without its pooled scores.

    A trial that is unfinished, or that served only for tuning, gets no further metrics.
    """
    result = cell.folder.result_if_whole() if cell.folder else {}
    scores = result.get("scores", {})
    record: dict[str, Any] = {"id": cell.id, "name": cell.name, "status": cell.status()}
    for key, value in cell.settings.items():
        record[f"option_{key}" if key in OWN_COLUMNS else key] = value
    record["parameters"] = result.get("parameters")
    record["seconds"] = result.get("seconds")

    # The gate's columns that name no split are those of the final model on validation.
    record["gate_mean"] = None
    for figure, value in scores.get("val", {}).items():
        if "gate_" in figure:
            record[figure] = value
    record |= flat_scores(scores)
    if experiment.design.tuned:
        record["tuning"] = cell.tuning
    if not (cell.id and scores) or cell.tuning:
        return record

    for measure in experiment.measures.values():
        if measure.name in RECORDED or measure.own_set:
            continue
        for split in scores:
            score = experiment.counts.score(cell.id, measure, split)
            record.setdefault(f"{split}_{measure.column}", score)
    if experiment.contrastive:
        record["contrastive_accuracy"] = experiment.contrastive.accuracy(cell)
    return record


# Tuning, contrastive sets and rewards


def tuning(results: Results) -> Table:
    """Return the validation score of each setting that was tried, and say which were chosen."""
    records = []
    for search in results.tunings.values():
        for group in search.tried:
            record: dict[str, Any] = {"system": group.system.name, "seeds": seeds_done(group)}
            if group.done_cells:
                measure = group.tuning_measure
                values = group.values("val", measure.name)
                record[f"val {measure.scale.label}"] = Number.of_seeds(values, measure.scale.digits)
            record["chosen"] = "yes" if group is search.chosen else ""
            records.append(record)
    return Table.of(records, "Tuning", "The settings that each system chose from, on validation.")


def contrastive(results: Results) -> Table:
    """Return each system's contrastive accuracy, with its interval and beside chance.

    It is measured on the set that the space names, and on any contrastive test set of the corpus.
    """
    records = []
    for group in results.systems:
        for set_name, accuracy in _contrastive_accuracies(group).items():
            record = {
                "system": group.name,
                "set": set_name,
                "contrastive accuracy": accuracy,
                "chance": Number(CHANCE_ACCURACY, digits=0),
                "above chance": _is_above_chance(accuracy),
            }
            records.append(record)
    sources_of_luck = "sentences"
    if any(len(group.done_cells) > 1 for group in results.systems):
        sources_of_luck = "sentences and in the seeds"
    caption = (
        f"{CONTRASTIVE_MEANING} The brackets give a 95% interval, which allows for luck in the "
        f"{sources_of_luck}."
    )
    return Table.of(records, "Contrastive accuracy", caption)


def _contrastive_accuracies(group: SeedGroup) -> dict[str, Number]:
    """Return a system's accuracy on each contrastive set, by the set's name.

    There are three sources: the set that the space names, an accuracy that the trials recorded for
    a split, and one that is computed from a split's translations.
    """
    experiment = group.experiment
    accuracies = {}
    named_set = experiment.space.contrastive
    estimate = experiment.contrastive.interval(group) if experiment.contrastive else None
    if named_set and estimate:
        accuracy, low, high = estimate
        accuracies[Path(named_set.data).name] = Number(accuracy, interval=(low, high))

    for split in group.splits:
        if recorded := Number.of_seeds(group.values(split, "contrastive_accuracy")):
            lows = group.values(split, "contrastive_low")
            highs = group.values(split, "contrastive_high")
            # A trial's own interval says nothing of the mean of several.
            interval = (lows[0], highs[0]) if len(lows) == 1 else None
            accuracies[split] = replace(recorded, interval=interval)
        elif by_outputs := _accuracy_by_outputs(group, split):
            accuracies[split] = by_outputs
    return accuracies


def _accuracy_by_outputs(group: SeedGroup, split: str) -> Number | None:
    """Return the contrastive accuracy of a system's translations of a split, with its interval.

    This serves a system that gives no probabilities. Return None if the experiment lacks that
    metric, or if the system has no scores in it on this split.
    """
    measure = group.experiment.measures.get(CONTRASTIVE)
    runs = group.runs(measure, (split,)) if measure else None
    if runs is None:
        return None
    # The two lines of a pair are not independent, so they are resampled together.
    pairs = [line // 2 for line in range(runs.counts.shape[2])]
    accuracy, low, high = mean_interval(replace(runs, groups=pairs).resampled)
    return Number(accuracy, interval=(max(0.0, low), min(100.0, high)))


def _is_above_chance(accuracy: Number) -> str:
    """Answer in a word or two whether the whole interval of an accuracy lies above chance."""
    if accuracy.interval is None:
        return "not known"
    low, high = accuracy.interval
    if low > CHANCE_ACCURACY:
        return "yes"
    return "no" if high <= CHANCE_ACCURACY else "not shown"


def rewards(results: Results) -> Table:
    """Return each system's perplexity, reward and BLEU, as in Qian et al.'s Tables 1 and 2.

    The table is empty unless some finished system was trained by reinforcement, from a reward.
    """
    finished = [group for group in results.systems if group.done_cells]
    if not any("reward" in group.settings for group in finished):
        return Table([], [])
    records = []
    for group in finished:
        record: dict[Column | str, Any] = {"system": group.name}
        for split in group.splits[:2]:  # validation and the first test set
            for figure, label in REWARD_FIGURES.items():
                record[Column(label, split)] = Number.of_seeds(group.values(split, figure))
        records.append(record)
    caption = "Perplexity (lower is better), the reward of single sentences, and BLEU."
    return Table.of(records, "Rewards", caption)


# Comparisons


def _rival_name(matchup: Matchup) -> str:
    """Return the name of the other system, or what the first was given in place of its images."""
    return matchup.b.name if matchup.b else matchup.label


def _difference(comparison: Comparison, marks: str = "") -> Number:
    """Return a comparison as a cell: the difference with its interval, and for CSV its p."""
    number = Number(comparison.difference, comparison.scale.digits, marks=marks, is_difference=True)
    if comparison.too_few:
        return replace(number, beside=f"(too few {comparison.too_few} to tell)")
    return replace(number, interval=(comparison.low, comparison.high), further={"p": comparison.p})


def verdicts(experiment: Experiment, findings: Findings) -> Table:
    """Return the comparisons that the verdicts rest on, and those that the space names."""
    measures = [experiment.primary]
    nll = experiment.measures.get("nll")
    if nll and nll is not experiment.primary:
        measures.append(nll)

    matchups: dict[tuple[str, str], Matchup] = {}  # each pair of systems once
    for finding in findings.verdicts:
        for matchup in finding.matchups.values():
            matchups[matchup.a.name, _rival_name(matchup)] = matchup
    for matchup in findings.named:
        matchups[matchup.a.name, _rival_name(matchup)] = matchup

    records = []
    for (name, rival), matchup in matchups.items():
        differences = {}
        for measure in measures:
            if headline := matchup.headline(measure.name):
                differences[measure.scale.label] = _difference(headline[1])
        if differences:
            records.append({"system": name, AGAINST: rival} | differences)
    caption = _verdicts_caption(list(matchups.values()), measures)
    return Table.of(records, "Comparisons", caption)


def _verdicts_caption(matchups: list[Matchup], measures: list[Measure]) -> str:
    """Explain the table of comparisons, and name the sentences that each was made on."""
    sentences = [
        "Each figure is the first system minus the second, with an interval of at least 95%."
    ]
    directions = []
    cases_by_splits: dict[Splits, list[tuple[str, str]]] = defaultdict(list)
    for measure in measures:
        is_shown = False
        for matchup in matchups:
            if headline := matchup.headline(measure.name):
                cases_by_splits[headline[0]].append((measure.scale.label, _rival_name(matchup)))
                is_shown = True
        if is_shown and not measure.scale.higher_is_better:
            directions.append(f"Lower is better for {measure.scale.label}.")

    # The usual sets are named once, and the exceptions one by one.
    by_frequency = sorted(cases_by_splits, key=lambda splits: -len(cases_by_splits[splits]))
    for splits in by_frequency[:1]:
        sentences.append(f"It is measured on {listed(splits)}.")
    for splits in by_frequency[1:]:
        metrics, rivals = zip(*cases_by_splits[splits], strict=True)
        sentences.append(
            f"{_distinct(metrics)} against {_distinct(rivals)} is measured on {listed(splits)}."
        )
    if any(matchup.label == WRONG and matchup.outcomes for matchup in matchups):
        sentences.append(
            f"Against {WRONG}, the system is the same, and is given other sentences' images as it "
            "translates."
        )
    return " ".join(sentences + directions)


def _distinct(words: Iterable[str]) -> str:
    """List words in a phrase such as "a, b and c", each word once."""
    return listed(list(dict.fromkeys(words)))


def comparisons(experiment: Experiment, findings: Findings) -> Table:
    """Return every comparison in a row of its own, which suits a spreadsheet."""
    records = []
    for matchup in findings.every:
        for (metric, splits), comparison in matchup.outcomes.items():
            record = {
                "system": matchup.a.name,
                AGAINST: _rival_name(matchup),
                "metric": experiment.measures[metric].column,
                "sentences": " + ".join(splits),
                "difference": comparison.difference,
                "low": comparison.low,
                "high": comparison.high,
                "p": comparison.p,
                "verdict": comparison.verdict,
            }
            records.append(record)
    return Table.of(records)


def comparisons_to_read(experiment: Experiment, findings: Findings) -> Table:
    """Return every comparison laid out for the page and for LaTeX. CSV gets `comparisons`.

    It has a section for each pair of systems, a row for each metric, and a column for each set of
    sentences.
    """
    display = experiment.space.display
    records = []
    sections = []
    for matchup in findings.every:
        by_metric: dict[str, dict[str, Any]] = {}
        for (metric, splits), comparison in matchup.outcomes.items():
            record = by_metric.setdefault(metric, {"metric": comparison.scale.label})
            heading = splits[0] if len(splits) == 1 else POOLED
            record[heading] = _difference(comparison, mark_of(comparison))
        for record in by_metric.values():
            records.append(record)
            sections.append(f"{display(matchup.a.name)} against {display(_rival_name(matchup))}")

    caption = (
        f"The first system minus the second, with its interval. {BETTER} is significantly better, "
        f"and {WORSE} significantly worse."
    )
    table = Table.of(records, "Every comparison, on each test set", caption)
    rows = [Row(row.cells, section) for row, section in zip(table.rows, sections, strict=True)]
    return replace(table, rows=rows)
