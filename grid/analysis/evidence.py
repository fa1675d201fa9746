"""Weighing a model against its rivals, and whether more seeds could settle the result.

`weigh` takes a `Candidate`, which is a model with the *rivals* that it must beat: text-only, and
*controls* that were trained on noise or on shuffled images. It checks that they can be compared at
all, drops any rival's runs that never learned to translate, and compares the rest. `procedure.py`
uses it to decide on more seeds, and `findings.py` to give the *verdict*, which says whether the
model gains from its image.

A *look* is a verdict at one number of seeds, and a verdict is *open* while it is inconclusive. A
*gap* is something that it needs and lacks. Its `rows` hold the deciding comparison with each rival.
The *space* is the YAML file that describes the experiment.
"""

from dataclasses import dataclass, field
from statistics import fmean

from scipy.special import ndtri, stdtrit

from grid.analysis.advice import advice_for
from grid.analysis.candidates import Candidate, Opponents
from grid.analysis.experiment import SeedGroup
from grid.analysis.judged_sets import JudgedSets, judged_sets
from grid.analysis.matchups import Matchup, match
from grid.design import Cell
from mmt.scoring.looks import level_at
from mmt.scoring.significance import ALPHA, Levels, likely_seeds
from mmt.scoring.verdict import (
    BASELINES,
    LEAST_BLEU,
    TOGETHER,
    TUNED,
    WRONG,
    Gain,
    Gap,
    Rows,
    Verdict,
    gain_of,
    levels_against,
)
from mmt.store.sentence_counts import Splits

LEAST_SHARE = 0.2  # Below this share of the best rival's BLEU, a run never learned.
# With `answer_regularization`, a space asks whether each of these does as well as the image. Each
# is answered by the comparison with one rival.
QUESTIONS = {"noise": "noise", "regularised text-only": TUNED}
TRAIN_LONGER = "Train for longer, or at another learning rate, before judging it"
NOT_SCORED = Gap(
    "some trials have no scores on the contrastive set",
    "Run the space again. A warning names any trial that cannot be scored",
)


@dataclass
class Evidence:
    """A candidate's comparisons with its rivals, and the verdict on its gain that they give."""

    candidate: Candidate
    verdict: Verdict
    sets: JudgedSets  # that the verdict rests on
    matchups: dict[str, Matchup] = field(default_factory=dict)  # by the rival's label
    rival_count: int = 0  # of different systems, since one may stand under two labels
    has_learned: bool = True  # whether any of the model's runs learned to translate

    def levels(self, rival: str, level: float) -> Levels:
        """Return the error rates for the interval against one rival, out of a look's `level`."""
        return levels_against(rival, self.rival_count, level, is_pooled=self.rival_count > 1)

    def is_open(self, rows: Rows) -> bool:
        """Return whether these comparisons would leave any question of the space unanswered.

        The first question is whether the model gains, which one seed never answers. With
        `answer_regularization`, the space also asks those in QUESTIONS.
        """
        if self.verdict.has_one_seed or gain_of(rows) == Gain.INCONCLUSIVE:
            return True
        if not self.candidate.system.experiment.space.answer_regularization:
            return False
        answers = [rows[rival] for rival in QUESTIONS.values() if rival in rows]
        return not all(comparison.shows_gain or comparison.bounds_gain for comparison in answers)

    @property
    def is_hopeless(self) -> bool:
        """Whether the test set is too small for any number of seeds to give a verdict.

        More seeds remove only the variance between seeds. If the variance from the sentences alone
        prevents both a gain and a bound on it, further training would be wasted.
        """
        could_beat_all = True
        could_bound_any = False
        for rival, comparison in self.verdict.rows.items():
            # More seeds may still move the estimate this far.
            seed_margin = (
                -stdtrit(comparison.by_seeds.freedom, ALPHA / 2) * comparison.by_seeds.value**0.5
            )
            # With endless seeds, the interval would still reach this far to either side.
            sentence_margin = -ndtri(ALPHA / 2) * comparison.by_sentences.value**0.5
            could_beat = comparison.gain.estimate + seed_margin - sentence_margin > 0
            if rival != TOGETHER and not could_beat:
                could_beat_all = False
            if comparison.gain.estimate - seed_margin + sentence_margin < comparison.scale.margin:
                could_bound_any = True
        return not (could_beat_all or could_bound_any)

    def seeds_with(self, count: int) -> list[int]:
        """Return the model's present seeds, and new ones up to `count` in all, for a next look."""
        present = [cell.seed for cell in self.candidate.system.cells]
        first_new = max(present) + 1
        return [*present, *range(first_new, first_new + count - len(present))]

    def likely_seeds(self) -> int | None:
        """Return how many seeds in all would settle the verdict, if the estimates stayed the same.

        Return None if no sensible number would. The user is given this number as advice.
        """

        def is_settled_by(count: int) -> bool:
            level = level_at(self.candidate.looks, self.seeds_with(count), count)
            predicted = {}
            for rival, comparison in self.verdict.rows.items():
                predicted[rival] = comparison.with_seeds(count, self.levels(rival, level))
            return not self.is_open(predicted)

        return likely_seeds(self.candidate.system.planned, is_settled_by)


def wants_more_seeds(candidate: Candidate) -> bool:
    """Return whether a candidate's verdict is open, and a look with more seeds might settle it."""
    evidence = weigh(candidate, primary_only=True)
    verdict = evidence.verdict
    if verdict.gaps:
        return False
    if verdict.has_one_seed:
        return True
    return evidence.is_open(verdict.rows) and not evidence.is_hopeless


def weigh(candidate: Candidate, primary_only: bool = False) -> Evidence:
    """Compare a model with each of its rivals, or note in the verdict what prevents that.

    `primary_only` works out just what decides the gain, and no other metric or test set.
    """
    sets = JudgedSets()
    if not candidate.obstacle:
        model_settings = [opponents.model for opponents in candidate.opponents.values()]
        sets = judged_sets([*candidate.sides, *model_settings])
    sets = sets.in_metric(candidate.system.experiment.primary)
    verdict = Verdict(gaps=list(candidate.gaps), caveats=candidate.caveats + sets.caveats)
    evidence = Evidence(candidate, verdict, sets)

    if obstacles := _obstacles(candidate, sets):
        verdict.gaps += obstacles
        return evidence
    _compare(evidence, _opponents_that_count(evidence), primary_only)
    if not verdict.gaps:
        verdict.gaps = _missing_comparisons(evidence)
    return evidence


def _obstacles(candidate: Candidate, sets: JudgedSets) -> list[Gap]:
    """Return the gaps that keep a model from being compared at all, or [] if there are none.

    Only the first cause that applies is given, except that all those which trials name are listed.
    """
    model = candidate.system
    advice = advice_for(model.experiment)
    if candidate.obstacle:
        return [Gap(candidate.obstacle)]
    if not model.done_cells:
        return [Gap(f"the model {_why_no_seed(model)}")]

    named_by_trials = []
    for side in candidate.sides:
        named_by_trials += side.obstacles
    if named_by_trials:
        return [Gap(cause, advice.remove_obstacle) for cause in dict.fromkeys(named_by_trials)]

    if not sets.splits:
        return [Gap("it shares no scored set with its rivals", advice.add_test_set)]
    if sets.seen and sets.sentences - sets.seen < 2:
        cause = "too few test sentences are absent from training"
        return [Gap(cause, advice.remove_seen_sentences)]
    if sets.has_only_validation:
        cause = f"only validation is there to judge on, and that {sets.validation_choice}"
        return [Gap(cause, advice.add_test_set)]
    return []


def _why_no_seed(group: SeedGroup) -> str:
    """Say why a system has no finished seed, in words that follow its name."""
    if group.diverged:
        return f"has no finished seed ({group.diverged} of {group.planned} diverged)"
    if group.waits_for_features:
        return "waits for its features"
    return "has no finished seed"


class _LearningTest:
    """Tells the runs that learned to translate from those that did not, by their BLEU."""

    def __init__(self, rivals: list[SeedGroup], splits: Splits) -> None:
        """Set the BLEU that a run must reach on these splits, as a share of the best rival's."""
        self._splits = splits
        mean_bleus = []
        for rival in rivals:
            if bleus := self._bleu_of_runs(rival):
                mean_bleus.append(fmean(bleus))
        self.floor = max(LEAST_BLEU, LEAST_SHARE * max(mean_bleus, default=0))

    def learned(self, group: SeedGroup) -> list[Cell]:
        """Return a system's finished runs that learned. All count if it has no BLEU to judge by."""
        bleus = self._bleu_of_runs(group)
        if not bleus:
            return group.done_cells
        return [
            cell for cell, bleu in zip(group.done_cells, bleus, strict=True) if bleu >= self.floor
        ]

    def _bleu_of_runs(self, group: SeedGroup) -> list[float]:
        """Return each run's mean BLEU over the splits.

        Return [] if any run has no BLEU, as when a user brought scores in place of translations.
        """
        bleus = []
        for result in group.results:
            by_split = [result["scores"][split] for split in self._splits]
            if not all("bleu" in scores for scores in by_split):
                return []
            bleus.append(fmean(scores["bleu"] for scores in by_split))
        return bleus


def _opponents_that_count(evidence: Evidence) -> dict[str, Opponents]:
    """Return the opponents without the rivals' runs that never learned, which are easy to beat.

    The verdict gets a caveat for seeds that are missing or left out, and a gap for each rival that
    has no finished seed. If neither the model nor any rival learned, it gets a gap, and no
    opponents are returned.
    """
    planned = evidence.candidate.opponents
    model = evidence.candidate.system
    verdict = evidence.verdict
    finished_rivals = [
        opponents.rival for opponents in planned.values() if opponents.rival.done_cells
    ]
    learning_test = _LearningTest(finished_rivals, evidence.sets.shared)

    evidence.has_learned = bool(learning_test.learned(model))
    no_rival_learned = finished_rivals and not any(map(learning_test.learned, finished_rivals))
    if not evidence.has_learned and no_rival_learned:
        cause = f"it and all its rivals are below {learning_test.floor:g} BLEU"
        verdict.gaps.append(Gap(cause, TRAIN_LONGER))
        return {}

    model_settings = [opponents.model for opponents in planned.values()] or [model]
    for group in model_settings:
        verdict.caveats += _seed_caveats("the model", group, learning_test)

    counted = {}
    described = set()  # Plain and tuned text-only may be one system, which is described once.
    for label, (model_setting, rival) in planned.items():
        if not rival.done_cells:
            verdict.gaps.append(Gap(f"{label} {_why_no_seed(rival)}"))
            continue
        if learned := learning_test.learned(rival):
            counted[label] = Opponents(model_setting, rival.only(learned))
        if rival.system not in described:
            verdict.caveats += _seed_caveats(label, rival, learning_test)
            described.add(rival.system)
    return counted


def _seed_caveats(label: str, group: SeedGroup, test: _LearningTest) -> list[str]:
    """Return a clause for a system's seeds that diverged, are missing, or never learned."""
    missing = group.planned - len(group.done_cells) - group.diverged
    unlearned = len(group.done_cells) - len(test.learned(group))
    of_all = f"of {group.planned} seeds of {label}"
    caveats = []
    if group.diverged:
        caveats.append(f"{group.diverged} {of_all} diverged")
    if missing:
        caveats.append(f"{missing} {of_all} are missing")
    if unlearned == len(group.done_cells):
        caveats.append(f"{label} never learned")
    elif unlearned:
        caveats.append(f"{unlearned} {of_all} never learned")
    return caveats


def _compare(evidence: Evidence, counted: dict[str, Opponents], primary_only: bool) -> None:
    """Add the model's matchups to the evidence: with each rival, their mean, and wrong images.

    A matchup holds all the comparisons of two systems. The main one of each, in the primary metric,
    becomes a row of the verdict. Wrong images give no row, and `primary_only` leaves them out.
    """
    candidate = evidence.candidate
    verdict = evidence.verdict
    level = candidate.level
    rival_of_system = {opponents.rival.system: opponents.rival for opponents in counted.values()}
    rivals = list(rival_of_system.values())
    model_settings = list(dict.fromkeys(opponents.model for opponents in counted.values()))
    all_sides = model_settings + rivals
    evidence.rival_count = len(rivals)

    to_compare = {label: (model, [rival]) for label, (model, rival) in counted.items()}
    # The rivals' mean is known better than any one of them, so it often bounds a gain sooner.
    all_have_several_seeds = all(len(side.done_cells) > 1 for side in all_sides)
    if len(model_settings) == 1 and len(rivals) > 1 and all_have_several_seeds:
        to_compare[TOGETHER] = (model_settings[0], rivals)

    peers = candidate.sides + model_settings
    for label, (model, its_rivals) in to_compare.items():
        levels = evidence.levels(label, level)
        matchup = match(label, model, its_rivals, levels, all_sides, primary_only, peers)
        evidence.matchups[label] = matchup
        if headline := matchup.headline(model.experiment.design.primary):
            _, verdict.rows[label] = headline
    verdict.has_one_seed = any(1 in comparison.runs for comparison in verdict.rows.values())

    if not primary_only:
        levels = Levels(level, level)
        evidence.matchups[WRONG] = match(WRONG, candidate.system, [], levels, peers=peers)


def _missing_comparisons(evidence: Evidence) -> list[Gap]:
    """Return a gap for each comparison that a verdict needs and that could not be made."""
    experiment = evidence.candidate.system.experiment
    planned = set(evidence.candidate.opponents)
    compared = planned.intersection(evidence.matchups)
    needed = {
        "text-only baseline": planned.intersection(BASELINES),
        "control": planned.difference(BASELINES),
    }
    gaps = []
    for kind, labels in needed.items():
        if not labels:
            cause = f"the space has no {kind} for it"
            gaps.append(Gap(cause, advice_for(experiment).add_controls))
        elif labels.isdisjoint(compared):
            gaps.append(Gap(f"no {kind} has learned", TRAIN_LONGER))

    without_primary = sorted(compared.difference(evidence.verdict.rows))
    if without_primary and experiment.primary.own_set:
        return [*gaps, NOT_SCORED]
    for label in without_primary:
        cause = f"the primary metric cannot be compared with {label}"
        gaps.append(Gap(cause, "Choose another `--metric`"))
    return gaps
