"""What a verdict's sentence says besides its gain. Each clause is read off its comparisons."""

from grid.analysis.contrastive import CONTRASTIVE_SET
from grid.analysis.evidence import QUESTIONS, Evidence
from mmt.scoring.significance import Comparison
from mmt.scoring.verdict import (
    BASELINES,
    TEXT_ONLY,
    TOGETHER,
    TUNED,
    WRONG,
    Dependence,
    Gain,
    Rows,
    Verdict,
    dependence_of,
)
from mmt.support.console import listed


def dependence(evidence: Evidence) -> tuple[Dependence, Comparison | None]:
    """Return whether the model depends on its image, and any cost of wrong images to state."""
    model = evidence.candidate.system
    if model.system.traits.own_image == "training":
        return Dependence.ONLY_IN_TRAINING, None
    if not evidence.has_learned:
        return Dependence.UNLEARNED, None
    with_wrong_images = evidence.matchups.get(WRONG)
    if with_wrong_images is None:
        return Dependence.NOT_AUDITED, None
    if headline := with_wrong_images.headline("nll"):
        return dependence_of(headline[1]), None

    # A model that was trained elsewhere may come with translations and no probabilities.
    for measure in (model.experiment.primary, model.experiment.measures["bleu"]):
        if headline := with_wrong_images.headline(measure.name):
            splits, cost = headline
            right = model.runs(measure, splits)
            wrong = model.runs(measure, splits, "wrong")
            assert right is not None and wrong is not None
            is_unchanged = bool((right.counts == wrong.counts).all())
            return dependence_of(cost, is_unchanged), cost
    return Dependence.NOT_AUDITED, None


def matched_by(verdict: Verdict) -> dict[str, bool]:
    """The rivals that have most of its lead over plain text-only, and whether that is certain."""
    lead = verdict.rows.get(TEXT_ONLY)
    if verdict.gaps or verdict.has_one_seed or not (lead and lead.shows_gain):
        return {}
    return {
        "tuning" if rival == TUNED else rival: row.bounds_gain
        for rival, row in verdict.rows.items()
        if rival != TOGETHER and not row.shows_gain and row.gains[0] < lead.gains[0] / 2
    }


def remarks(evidence: Evidence) -> list[str]:
    verdict, lines = evidence.verdict, []
    matched = matched_by(verdict)
    for is_certain, verb in {True: "is", False: "may be"}.items():
        if names := [name for name, certain in matched.items() if certain is is_certain]:
            lead = verdict.rows[TEXT_ONLY].gain_text
            lines.append(
                f"Its lead over plain text-only, {lead}, {verb} matched by {listed(names)}"
            )
    if verdict.gain == Gain.GAINS and verdict.dependence != Dependence.DEPENDS:
        lines.append("The image may have helped only in training")
    if verdict.gain == Gain.INCONCLUSIVE and verdict.dependence == Dependence.IGNORES:
        lines.append(
            "It may gain all the same, since images can change what a model learns in training"
        )
    return lines + other_views(evidence)


def other_views(evidence: Evidence) -> list[str]:
    """A sentence for each other metric, and each single test set, that tells another story."""
    verdict, experiment = evidence.verdict, evidence.candidate.system.experiment
    if verdict.gaps or verdict.has_one_seed:
        return []
    matchups = {rival: evidence.matchups[rival] for rival in verdict.rows if rival != TOGETHER}
    keys = list(next(iter(matchups.values())).outcomes)
    primary = experiment.design.primary
    judged = [splits for metric, splits in keys if metric == primary][-1]
    judged_in_bleu = [splits for metric, splits in keys if metric == "bleu"][-1:]
    whole_sets = [judged, *judged_in_bleu, (CONTRASTIVE_SET,)]
    chosen_on = evidence.candidate.system.tuning_measure.scale.label
    lines = []
    for metric, splits in keys:
        is_other_metric = metric != primary and splits in whole_sets
        is_other_split = metric == primary and splits != judged
        if not (is_other_metric or is_other_split):
            continue
        key = metric, splits
        rows = {
            rival: matchup.outcomes[key]
            for rival, matchup in matchups.items()
            if key in matchup.outcomes
        }
        if story := _other_story(verdict, rows, chosen_on, is_whole=len(rows) == len(matchups)):
            label = experiment.measures[metric].scale.label
            lines.append(
                f"{f'On {splits[0]} alone' if metric == primary else f'In {label}'} it {story}"
            )
    return lines


def _other_story(verdict: Verdict, rows: Rows, chosen_on: str, is_whole: bool) -> str:
    main, stories = verdict.rows, []
    better = [rival for rival, row in rows.items() if row.shows_gain and not main[rival].shows_gain]
    if better and is_whole and all(row.shows_gain for row in rows.values()):
        tuned = f", at the settings chosen on {chosen_on}" if TUNED in rows else ""
        stories.append(f"is better than every rival{tuned}")
    elif baselines := [rival for rival in better if rival in BASELINES]:
        stories.append(f"is better than {listed(baselines)}")
    if worse := [
        rival for rival, row in rows.items() if row.shows_loss and not main[rival].shows_loss
    ]:
        stories.append(f"is worse than {listed(worse)}")
    elif verdict.gain == Gain.GAINS:
        small = [rival for rival, row in rows.items() if row.bounds_gain and not row.shows_gain]
        stories += [f"has no gain that matters over {listed(small)}"] if small else []
    return ", but ".join(stories)


def regularization_answer(evidence: Evidence) -> str:
    """Whether noise, and whether tuned regularisers, do for the model what the image does."""
    answers = []
    for name, rival in QUESTIONS.items():
        if (row := evidence.verdict.rows.get(rival)) is None or not evidence.has_learned:
            answers.append(f"{name}: not measured")
            continue
        answer = "not settled"
        if 1 in row.runs:
            answer = "not settled by one seed"
        elif row.shows_gain:
            answer = "no, the image does more"
        elif row.bounds_gain:
            answer = "yes, it does as well as the image"
        answers.append(f"{name}: {answer} (the image's gain is {row.gain_text})")
    return "; ".join(answers)
