"""What a verdict's sentence says besides its gain. Each clause is read off its comparisons.

That is whether the model depends on its image, which rivals explain a lead that it has over
text-only, and where another metric or a single test set tells another story.

A *verdict* says whether a model gains from its image, by comparing it with *rivals*: text-only,
which is *plain* or *tuned*, and *controls* trained on noise or on shuffled images. Its `rows` hold
the deciding comparison with each rival, and its `gaps` say what it lacks. A *matchup* holds all the
comparisons with one rival, and its *headline* in a metric is the one on the most sentences. A
*contrastive set* gives each ambiguous sentence twice, with two images. `findings.py` is the caller.
"""

from grid.analysis.contrastive import CONTRASTIVE_SET
from grid.analysis.evidence import QUESTIONS, Evidence
from grid.analysis.matchups import Matchup
from mmt.scoring.contrastive import CONTRASTIVE
from mmt.scoring.significance import Comparison
from mmt.scoring.verdict import (
    BASELINES,
    TEXT_ONLY,
    TUNED,
    WRONG,
    Dependence,
    Gain,
    Rows,
    Verdict,
    dependence_of,
    single_rivals,
)
from mmt.store.sentence_counts import Splits
from mmt.support.console import listed


def dependence(evidence: Evidence) -> tuple[Dependence, Comparison | None]:
    """Return whether the model depends on its image, and any cost of wrong images to state.

    A model that sees images only in training, or that never learned, is described as such. A model
    that beats text-only on a contrastive set depends on its image. Any other is judged on what
    wrong images do to its NLL. Only if it has no NLL is it judged on its translations, and then
    that comparison is returned too, so that the sentence can say what it was judged on.
    """
    model = evidence.candidate.system
    if model.traits.own_image == "training":
        return Dependence.ONLY_IN_TRAINING, None
    if not evidence.has_learned:
        return Dependence.UNLEARNED, None
    if _beats_chance(evidence):
        return Dependence.DEPENDS, None
    with_wrong_images = evidence.matchups.get(WRONG)
    if with_wrong_images is None:
        return Dependence.NOT_AUDITED, None
    if headline := with_wrong_images.headline("nll"):
        _, cost = headline
        return dependence_of(cost), None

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


def _beats_chance(evidence: Evidence) -> bool:
    """Return whether the model beats text-only in contrastive accuracy, if that was measured.

    Only the image tells the two lines of a pair apart. So such a model depends on its image, even
    if the corpus's own sentences do not need one.
    """
    text_only = evidence.matchups.get(TUNED) or evidence.matchups.get(TEXT_ONLY)
    headline = text_only.headline(CONTRASTIVE) if text_only else None
    if headline is None or evidence.verdict.has_one_seed:
        return False
    _, over_text_only = headline
    return over_text_only.shows_gain


def matched_by(verdict: Verdict) -> dict[str, bool]:
    """Return the rivals that have most of the model's lead over plain text-only.

    Such a rival suggests that the lead is not from the image. Each name maps to whether the match
    is certain, which it is if any gain over that rival is too small to matter. The result is empty
    if there is no lead, or if the verdict is incomplete or rests on one seed.
    """
    lead = verdict.rows.get(TEXT_ONLY)
    if verdict.gaps or verdict.has_one_seed or lead is None or not lead.shows_gain:
        return {}
    matching = {}
    for rival in single_rivals(verdict.rows):
        comparison = verdict.rows[rival]
        if not comparison.shows_gain and comparison.gain.estimate < lead.gain.estimate / 2:
            name = "tuning" if rival == TUNED else rival
            matching[name] = comparison.bounds_gain
    return matching


def remarks(evidence: Evidence) -> list[str]:
    """Return the sentences that follow a verdict's answer, each without its full stop.

    They name any rival that matches the model's lead, explain a gain and a dependence that seem to
    conflict, and report other metrics or test sets that disagree.
    """
    verdict = evidence.verdict
    sentences = _on_matched_lead(verdict)
    if verdict.gain == Gain.GAINS and verdict.dependence != Dependence.DEPENDS:
        sentences.append("The image may have helped only in training")
    if verdict.gain == Gain.INCONCLUSIVE and verdict.dependence == Dependence.IGNORES:
        sentences.append(
            "It may gain all the same, since images can change what a model learns in training"
        )
    return sentences + _other_views(evidence)


def _on_matched_lead(verdict: Verdict) -> list[str]:
    """Say which rivals surely match the model's lead over plain text-only, and which may."""
    matching = matched_by(verdict)
    if not matching:
        return []
    lead = f"Its lead over plain text-only, {verdict.rows[TEXT_ONLY].gain_text},"
    certain = [name for name, is_certain in matching.items() if is_certain]
    uncertain = [name for name, is_certain in matching.items() if not is_certain]
    sentences = []
    if certain:
        sentences.append(f"{lead} is matched by {listed(certain)}")
    if uncertain:
        sentences.append(f"{lead} may be matched by {listed(uncertain)}")
    return sentences


def _other_views(evidence: Evidence) -> list[str]:
    """Return a sentence for each other metric, and each single test set, that disagrees.

    A reader of the verdict alone would otherwise not learn that it holds in just one metric, or
    only on the test sets taken together.
    """
    verdict = evidence.verdict
    if verdict.gaps or verdict.has_one_seed:
        return []
    model = evidence.candidate.system
    primary = model.experiment.design.primary
    matchups = [evidence.matchups[rival] for rival in single_rivals(verdict.rows)]
    # The other metrics are judged on BLEU's sets, or on a set of their own.
    whole_sets = [_headline_splits(matchups[0], "bleu"), (CONTRASTIVE_SET,)]

    sentences = []
    for metric, splits in matchups[0].outcomes:
        if metric != primary and splits in whole_sets:
            view = f"In {model.experiment.measures[metric].scale.label}"
        elif metric == primary and splits != _headline_splits(matchups[0], primary):
            view = f"On {splits[0]} alone"
        else:
            continue
        comparisons = {}
        for matchup in matchups:
            if comparison := matchup.outcomes.get((metric, splits)):
                comparisons[matchup.label] = comparison
        chosen_on = model.tuning_measure.scale.label
        clauses = [
            _where_better(verdict, comparisons, chosen_on),
            _where_worse(verdict, comparisons),
        ]
        if story := ", but ".join(clause for clause in clauses if clause):
            sentences.append(f"{view} it {story}")
    return sentences


def _headline_splits(matchup: Matchup, metric: str) -> Splits:
    """Return the sets that a matchup's main comparison in a metric is on, if it has one."""
    headline = matchup.headline(metric)
    return headline[0] if headline else ()


def _where_better(verdict: Verdict, comparisons: Rows, chosen_on: str) -> str:
    """Say whom the model beats in these comparisons but not in the verdict's, or return "".

    Beating only a control is not worth saying. `chosen_on` is the metric that tuning went by.
    """
    beaten = [rival for rival, comparison in comparisons.items() if comparison.shows_gain]
    newly_beaten = [rival for rival in beaten if not verdict.rows[rival].shows_gain]
    if newly_beaten and len(beaten) == len(single_rivals(verdict.rows)):
        if (
            TUNED in comparisons
        ):  # Text-only might have done better, had it been tuned for this view.
            return f"is better than every rival, at the settings chosen on {chosen_on}"
        return "is better than every rival"
    baselines = [rival for rival in newly_beaten if rival in BASELINES]
    return f"is better than {listed(baselines)}" if baselines else ""


def _where_worse(verdict: Verdict, comparisons: Rows) -> str:
    """Say where the model does worse in these comparisons than in the verdict's, or return ""."""
    lost_to = [rival for rival, comparison in comparisons.items() if comparison.shows_loss]
    newly_lost_to = [rival for rival in lost_to if not verdict.rows[rival].shows_loss]
    if newly_lost_to:
        return f"is worse than {listed(newly_lost_to)}"
    tied_with = [
        rival
        for rival, comparison in comparisons.items()
        if comparison.bounds_gain and not comparison.shows_gain
    ]
    if verdict.gain == Gain.GAINS and tied_with:
        return f"has no gain that matters over {listed(tied_with)}"
    return ""


def regularization_answer(evidence: Evidence) -> str:
    """Say whether noise, and whether tuned regularisers, do for the model what the image does.

    That answers whether the image is only a regulariser, and is shown beside the verdict.
    """
    answers = []
    for question, rival in QUESTIONS.items():
        comparison = evidence.verdict.rows.get(rival)
        if comparison is None or not evidence.has_learned:
            answers.append(f"{question}: not measured")
        else:
            answer = _does_as_well(comparison)
            answers.append(f"{question}: {answer} (the image's gain is {comparison.gain_text})")
    return "; ".join(answers)


def _does_as_well(comparison: Comparison) -> str:
    """Answer whether a rival does as well as the model, from their comparison."""
    if 1 in comparison.runs:  # Some side has a single run.
        return "not settled by one seed"
    if comparison.shows_gain:
        return "no, the image does more"
    if comparison.bounds_gain:
        return "yes, it does as well as the image"
    return "not settled"
