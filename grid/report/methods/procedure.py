"""Describe what was done with the systems together: their tuning, comparisons and verdicts.

Each sentence rests on a tuning that has chosen or a comparison that was computed, so an unfinished
experiment claims neither before it has them.

`Methods.paragraph` joins these sentences. A *system* is one choice of all the settings but the
seed, and a `SeedGroup` holds its runs. A *verdict* says whether a system gains from its image, by
comparing it with *rivals*: a text-only baseline, and *controls* that were trained on meaningless
images. A verdict's `rows` are those comparisons. A system that was only tested is *its own rival*,
with other images. A *look* is a verdict at some number of seeds. A *contrastive set* has each
ambiguous sentence twice, with images that call for different translations.
"""

from grid.analysis.experiment import SeedGroup
from grid.analysis.findings import Finding, Findings
from grid.analysis.results import Results
from grid.design import REGULARISERS
from grid.report.methods.corpus import contrastive_set_name, sets_name
from grid.report.methods.images import figures_by_split
from grid.report.methods.statements import Systems, values_of
from grid.report.methods.words import either, span
from grid.report.tables import word_for_run
from mmt.scoring.bootstrap import DRAWS
from mmt.scoring.significance import Comparison
from mmt.scoring.verdict import BLANK, NOISE, NONE, TEXT_ONLY, TOGETHER, TUNED, WRONG
from mmt.store.records import Status
from mmt.support.console import counted, listed

MOST_VALUES_LISTED = 6  # of a tuned key. More are told by their range
RIVAL_NAMES = {  # by their labels in a verdict. Any other label reads well as it is
    TEXT_ONLY: "the text-only baseline",
    TUNED: "the tuned text-only baseline",
    "noise": "the noise control",
    "matched_noise": "the matched-noise control",
    "shuffled": "the shuffled control",
    NONE: "those with no image",
    WRONG: "those with other sentences' images",
    BLANK: "those with a blank image",
    NOISE: "those with a noise image",
}


def unfinished_sentences(results: Results) -> list[str]:
    """Warn that the paragraph is provisional, if any trial has still to end."""
    ended = sum(cell.status().has_ended for cell in results.cells)
    if ended == len(results.cells):
        return []
    return [
        f"This experiment is unfinished: {ended:,} of the {len(results.cells):,} runs planned so "
        "far have ended, and only those are described."
    ]


def diverged_sentences(results: Results) -> list[str]:
    """Say how many runs were left out because their loss stopped being finite."""
    reported = [cell for cell in results.cells if not cell.tuning]
    count = sum(cell.status() == Status.DIVERGED for cell in reported)
    if not count:
        return []
    return [f"We left out {counted(count, 'run')} whose training diverged."]


def tuning_sentences(results: Results, findings: Findings) -> list[str]:
    """Say which settings were chosen on validation, and among which values."""
    experiment = results.experiment
    finished = [system for system in results.systems if system.done_cells]
    metric = finished[0].tuning_measure.scale.label
    sentences = []

    chosen = [tuning for tuning in results.tunings.values() if tuning.chosen]
    chosen_systems = {tuning.chosen.system for tuning in chosen if tuning.chosen}
    # Plain text-only keeps its listed settings, beside its tuned copy.
    if count := sum(group.system in chosen_systems for group in finished):
        tried: list[SeedGroup] = []
        for tuning in chosen:
            tried += tuning.tried
        whose = "each system" if count == len(finished) else f"{count} of the systems"
        searches = [_search(key, tried) for key in experiment.design.tuned]
        sentences.append(
            f"For {whose} we chose {listed(list(filter(None, searches)))} by validation {metric}, "
            "on seeds that were not used again."
        )

    if _chose_among_regularisers(findings):
        swept = [key.replace("_", " ") for key in REGULARISERS if key in experiment.design.varying]
        sentences.append(
            f"Where a system was trained with several values of {either(swept)}, the best by "
            f"validation {metric} stood for it."
        )
    return sentences


def _search(key: str, tried: Systems) -> str:
    """Name a tuned key with the values that were tried, or return "" if no system has it."""
    values = values_of(key, [group for group in tried if key in group.settings])
    if not values:
        return ""
    name = key.replace("_", " ")
    if len(values) > MOST_VALUES_LISTED:
        return f"the {name} (among {len(values)} values from {values[0]} to {values[-1]})"
    return f"the {name} (among {listed(values)})"


def _chose_among_regularisers(findings: Findings) -> bool:
    """Say whether a side of any verdict is the best of several weight decays or dropouts.

    The methods must then admit that choice. An *arm* is one setting of those two, and a family is
    the arms of one model or rival.
    """
    for finding in findings.verdicts:
        if finding.candidate is None or not finding.verdict.rows:
            continue
        design = finding.system.experiment.design
        finished = {group.system.id for group in finding.candidate.groups if group.done_cells}
        for arms in design.families.values():
            if sum(bool(finished.intersection(arm.choices)) for arm in arms) > 1:
                return True
    return False


def verdict_sentences(findings: Findings) -> list[str]:
    """State the rule of each kind of verdict for which anything was compared."""
    sentences = []
    compared = [finding for finding in findings.verdicts if finding.verdict.rows]
    with_trained_rivals = [finding for finding in compared if not finding.system.is_fixed_system]
    model = "each multimodal model" if len(with_trained_rivals) > 1 else "the multimodal model"
    for finding in compared:
        sentences += _rule(finding, model)
    return list(dict.fromkeys(sentences))


def _rule(finding: Finding, model: str) -> list[str]:
    """Say what one verdict compared, in which metric and on which sentences, and by which rule.

    `model` is what the sentence calls a system that has trained rivals.
    """
    experiment = finding.system.experiment
    scale = next(iter(finding.verdict.rows.values())).scale
    labels = [label for label in finding.verdict.rows if label != TOGETHER]
    rivals = listed([RIVAL_NAMES.get(label, label) for label in labels])
    basis = f"in {scale.label} on {sets_name(experiment, finding.sets.splits)}"
    if finding.sets.caveats:
        basis += f" ({'; '.join(finding.sets.caveats)})"

    if finding.system.is_fixed_system:
        return [
            f"We compared the scores with the right images against {rivals}, {basis}.",
            "Since no control was retrained, that comparison shows whether a system uses the "
            "image, and not whether the image made it a better translator.",
        ]
    return [
        f"We compared {model} with {rivals}, {basis}.",
        *_validation_sentences(finding),
        "We took a model to gain from the image only if it significantly beat every baseline and "
        "control, and to have no gain that matters if its lead over any one of them, or over their "
        f"mean, was significantly below a margin of {scale.margin:g} {scale.label}.",
    ]


def _validation_sentences(finding: Finding) -> list[str]:
    """Say why a trained system was judged on its validation set, which a reviewer would ask."""
    sets = finding.sets
    if "val" not in sets.splits:
        return []
    if sets.validation_choice:
        return [f"No other set was available, although validation {sets.validation_choice}."]
    return ["Nothing had been chosen on the validation set, so it could serve as test data."]


def contrastive_sentences(results: Results) -> list[str]:
    """Define contrastive accuracy, if any trial has been scored on the space's contrastive set."""
    experiment = results.experiment
    scores = experiment.contrastive
    if not (scores and scores.hits and experiment.space.contrastive):
        return []
    name = contrastive_set_name(experiment.space.contrastive.data, scores.sources.values())
    lines = span(map(len, scores.sources.values()), "line")
    return [
        f"Contrastive accuracy is the percentage of the {lines} of {name} on which a system "
        "preferred the translation that fits the image to the one that does not, with ties counted "
        "as half, so that chance is 50%."
    ]


def interval_sentences(results: Results, findings: Findings) -> list[str]:
    """Say how the intervals of the comparisons that were computed came about."""
    comparisons: list[Comparison] = []
    for matchup in findings.every:
        comparisons += matchup.outcomes.values()
    over_seeds = [comparison for comparison in comparisons if max(comparison.runs) > 1]
    if not comparisons:
        return []
    bootstrap = _bootstrap_phrase(results)
    run = word_for_run(results.experiment)
    opening = "Differences were given confidence intervals of at least 95%"
    left_out = []
    for lacking in sorted({comparison.too_few for comparison in comparisons} - {""}):
        things = f"{run}s" if lacking == "seeds" else lacking
        left_out.append(f"No interval is reported where there were too few {things} to tell.")
    if not over_seeds:
        return [f"{opening}, from {bootstrap}.", *left_out]

    interval = (
        f"{opening}, from a t distribution whose variance joins that between {run}s with that of "
        f"{bootstrap}"
    )
    if len(over_seeds) < len(comparisons):
        interval += ", or from the bootstrap alone where each side had one run"
    sentences = [f"{interval}.", *left_out]
    if results.experiment.space.pair_seeds and any(comparison.paired for comparison in over_seeds):
        sentences.append("Runs were paired by seed.")
    return sentences + _looks_sentences(results)


def _bootstrap_phrase(results: Results) -> str:
    """Name the bootstrap, and say that it drew sentences in groups if any set has such groups."""
    phrase = f"a paired bootstrap over sentences ({DRAWS:,} draws)"
    for group in results.systems:
        if group.done_cells and _has_related_sentences(group):
            return f"{phrase}, which kept together the sentences that share an image or a source"
    return phrase


def _has_related_sentences(group: SeedGroup) -> bool:
    """Say whether any set has sentences that share an image or a source, and so resample as one."""
    for figures in figures_by_split(group).values():
        if figures.groups is not None and len(set(figures.groups)) < len(figures.groups):
            return True
    return False


def _looks_sentences(results: Results) -> list[str]:
    """Say that the error rate allows for looking at the results as seeds were added.

    Return no sentence if there was no look, or a single one with no other planned.
    """
    looked_at = set()
    for candidate in results.candidates:
        looked_at |= {len(look.seeds) for look in candidate.looks if look.seeds}
    planned = results.experiment.design.looks
    if not looked_at or (len(looked_at) == 1 and len(planned) < 2):
        return []
    run = word_for_run(results.experiment)
    seeds = f"{listed([str(count) for count in sorted(looked_at)])} {run}s"
    if len(planned) > 1:
        seeds += f", of the looks planned at {listed([str(count) for count in planned])}"
    return [
        f"The results were examined at {seeds}, and the error rate was shared among the looks "
        "(Lan and DeMets, 1983)."
    ]
