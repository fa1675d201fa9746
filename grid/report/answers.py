"""Each verdict in words for a reader who knows none of our terms.

A *verdict* says whether a system gains from its image, by comparing it with *rivals* that lack the
right images. `grid/analysis` decides it, and a `Finding` holds it with its evidence. This module
only words it: the answer, the gain that decided it, how sure that is, and what to do next. The
page, the terminal and MLflow all use these words.

A finding with a `candidate` is about a model whose rivals were trained beside it. Any other is
about a *fixed* system, which was only tested, so its words must not imply training. A verdict's
`rows` are its comparisons by rival, and its `gaps` are reasons why it cannot be drawn yet. An
*open* verdict is an inconclusive one, and each *look* is a verdict at some number of seeds.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from grid.analysis.advice import how_to_add
from grid.analysis.evidence import TRAIN_LONGER
from grid.analysis.experiment import Experiment
from grid.analysis.findings import Finding, Findings
from mmt.scoring.verdict import (
    BLANK,
    CHANCE,
    NOISE,
    NONE,
    RETRAINED_BASELINES,
    RETRAINED_CONTROLS,
    TEXT_ONLY,
    TOGETHER,
    TUNED,
    WRONG,
    Dependence,
    Gain,
)
from mmt.support.console import counted, listed

SHORT = {
    Gain.GAINS: "Yes",
    Gain.BETTER_WITH_IMAGE: "Better with the right image",
    Gain.NO_GAIN: "No",
    Gain.LOSES: "No, it is worse",
    Gain.INCONCLUSIVE: "Not settled",
    Gain.INCOMPLETE: "No answer yet",
}
IN_A_COUNT = {  # each is followed by "for 3", or by "for all"
    Gain.GAINS: "yes",
    Gain.BETTER_WITH_IMAGE: "better with the right image",
    Gain.NO_GAIN: "no",
    Gain.LOSES: "no (worse than with no image)",
    Gain.INCONCLUSIVE: "not settled",
    Gain.INCOMPLETE: "still to come",
}
MEANINGS = {
    Gain.GAINS: "It translates better than every rival that lacks its images.",
    Gain.BETTER_WITH_IMAGE: "It does better with the right image than without it. That does not "
    "show that training with images helped.",
    Gain.NO_GAIN: "Its images do not make it translate better by an amount that matters.",
    Gain.LOSES: "It translates worse with its images than is possible without them.",
    Gain.INCONCLUSIVE: "These results can neither show a gain from the images nor rule one out.",
    Gain.INCOMPLETE: "A comparison that the answer needs is missing.",
}
DEPENDENCE = {
    Dependence.DEPENDS: "It does look at the image: it does worse with a wrong one.",
    Dependence.IGNORES: "It does not look at the image: a wrong one changes next to nothing.",
    Dependence.UNCLEAR: "It is not clear whether a wrong image changes its work.",
    Dependence.ONLY_IN_TRAINING: "It uses images only while it trains.",
    Dependence.UNLEARNED: "It never learned to translate, so this says little of the idea.",
}
RIVALS = {
    TEXT_ONLY: "the same translator, with no image",
    TUNED: "the same with no image, at the settings that did best on validation",
    "noise": "the same model, trained with random numbers in place of each image",
    "matched_noise": "the same model, trained with random numbers of its features' scale",
    "shuffled": "the same model, trained with each sentence given another's image",
    TOGETHER: "their mean. The smallest of its gains over them cannot be larger than this one",
    WRONG: "this very system, given another sentence's image as it translates",
    NONE: "this very system, given only the sentence",
    BLANK: "this very system, given a grey image, or the mean of its features",
    NOISE: "this very system, given random pixels, or random features",
    CHANCE: "50%, which any system scores without the image",
}
QUESTION = "Does noise, or a regularised text-only model, do what the image does?"


@dataclass(frozen=True)
class Answer:
    """A verdict in plain words."""

    short: str  # a word or a few, such as "Yes"
    meaning: str
    gain: str  # over the rival that decided it, with its interval. It is "" if there is none yet
    rival: str  # that rival's label
    certainty: str
    caveats: str  # what was left out, or went wrong, on the way to it
    next_step: str


def answer(finding: Finding) -> Answer:
    """Put one verdict into the words that the page shows."""
    verdict = finding.verdict
    meaning = MEANINGS[verdict.gain]
    if verdict.gaps:
        causes = listed([gap.cause for gap in verdict.gaps])
        meaning = f"A gain cannot be judged while {causes}."
    if verdict.dependence in DEPENDENCE:
        meaning += f" {DEPENDENCE[verdict.dependence]}"

    rival = "" if verdict.gaps else verdict.deciding_rival
    gain = verdict.rows[rival].gain_text if rival else ""
    caveats = "; ".join(dict.fromkeys(verdict.caveats))
    return Answer(
        short=_short(finding),
        meaning=meaning,
        gain=gain,
        rival=rival,
        certainty=_certainty(finding),
        caveats=f"{caveats}." if caveats else "",
        next_step=f"{_next_step(finding)}.",
    )


def _short(finding: Finding) -> str:
    """Return the answer in a few words, such as "Yes".

    An open verdict says instead that it has too few seeds or sentences, if that is why it is open.
    """
    verdict = finding.verdict
    if verdict.gain == Gain.INCONCLUSIVE:
        if verdict.has_one_seed:
            return "Too few seeds to tell"
        if lacking := verdict.rows[verdict.deciding_rival].too_few:
            return f"Too few {lacking} to tell"
    return SHORT[verdict.gain]


def _certainty(finding: Finding) -> str:
    """Say how to read the deciding interval, and add the verdict's remarks and limits."""
    verdict = finding.verdict
    sentences = [] if verdict.gaps else _reading_of_interval(finding)
    sentences += [f"{remark}." for remark in verdict.remarks]
    if finding.limits:
        sentences.append(finding.limits)
    return " ".join(sentences)


def _reading_of_interval(finding: Finding) -> list[str]:
    """Return sentences that give the deciding interval, what it shows and what it allows for.

    The deciding interval is that against the rival which best supports the answer. With one seed,
    or with too little evidence for an interval, the sentences claim no confidence.
    """
    verdict = finding.verdict
    comparison = verdict.rows[verdict.deciding_rival]
    rival = finding.system.experiment.space.display(verdict.deciding_rival)
    sentences = [f"Against {rival}, the gain is {comparison.gain_text}."]
    if verdict.has_one_seed:
        sentences.append("That holds for these models only: one seed cannot show luck in training.")
    if verdict.has_one_seed or comparison.too_few:
        return sentences

    sentences.append(
        "The brackets give the range that the true gain lies in, with at least 95% confidence."
    )
    margin = f"{comparison.scale.margin:g} {comparison.scale.label}"
    if verdict.beats_every_rival:
        others = ", as it is for every other rival" if len(verdict.rows) > 1 else ""
        sentences.append(f"All of that range is above zero{others}.")
    elif verdict.gain == Gain.NO_GAIN:
        sentences.append(f"All of that range is below {margin}, the least gain taken to matter.")
    elif verdict.gain == Gain.LOSES:
        sentences.append("All of that range is below zero.")
    else:
        sentences.append(f"That range holds both no gain and a gain that matters ({margin}).")

    runs = min(min(row.runs) for row in verdict.rows.values())
    if runs > 1:
        sentences.append(
            f"It allows for luck in the test sentences and in training ({runs} runs a side)."
        )
    else:
        sentences.append("It allows for luck in the test sentences only.")
    other_looks = len(finding.candidate.looks) - 1 if finding.candidate else 0
    if other_looks > 0:
        sentences.append(
            f"It also allows for {counted(other_looks, 'other look')} at these results."
        )
    return sentences


def _next_step(finding: Finding) -> str:
    """Return the one thing to do next, without a full stop."""
    verdict = finding.verdict
    if verdict.dependence == Dependence.UNLEARNED:
        return TRAIN_LONGER
    if verdict.gaps:
        return verdict.gaps[0].remedy
    if verdict.gain == Gain.INCONCLUSIVE:
        return verdict.next_step
    if verdict.gain == Gain.GAINS:
        return "Report the gain over its closest rival, which is the smallest of its gains"
    if verdict.gain == Gain.BETTER_WITH_IMAGE:
        return f"To learn whether training with images helped, {_missing_comparisons(finding)}"
    if verdict.gain == Gain.NO_GAIN:
        return f"Do not credit the image with its score. {_harder_test(finding)}"
    if finding.candidate:
        return "Do without the image, or tune this system for itself before judging it"
    return "Do without the image, or read its translations to see what the image does to them"


def _missing_comparisons(finding: Finding) -> str:
    """Return a clause that asks for the retrained rivals which a system has not been compared with.

    Without those rivals a verdict can only say that the system does better with the right image.
    """
    rivals = finding.verdict.rows.keys()
    lacking_rivals = []
    controls = []
    if not rivals & set(RETRAINED_BASELINES):
        lacking_rivals.append("a text-only model")
        controls.append("text_only")
    if not rivals & set(RETRAINED_CONTROLS):
        lacking_rivals.append("copies that were trained on noise and on shuffled images")
        controls += ["noise", "shuffled"]
    advice = f"compare it with {' and with '.join(lacking_rivals)}"

    # A system that is audited live cannot be retrained by adding to its command.
    experiment = finding.system.experiment
    if finding.candidate or experiment.is_of_files:
        advice += f", by adding {how_to_add(controls, experiment)}"
    return advice


def _harder_test(finding: Finding) -> str:
    """Suggest, after a verdict of no gain, a test in which the image is needed more."""
    settings = finding.system.settings
    if finding.verdict.dependence == Dependence.ONLY_IN_TRAINING:
        return "To test a model that sees the image as it translates, choose another `fusion`"
    if settings.get("mask", "none") != "none":
        return "Since hiding source words did not bring a gain, try another model or other features"
    aim = "To see whether the image helps where the text is not enough"
    if finding.system.experiment.is_of_files:
        return f"{aim}, test it on ambiguous sentences, or with source words hidden"
    return f"{aim}, hide most of the source with `--set mask=keep:2`"


def overall(gains: Sequence[Gain]) -> str:
    """Count several verdicts' answers in one sentence, which heads the page and MLflow's view.

    The commonest answer comes first, because MLflow may show only the start of the sentence.
    """
    counts = Counter(gains)
    parts = []
    for gain in sorted(IN_A_COUNT, key=lambda gain: counts[gain], reverse=True):
        if counts[gain]:
            share = "all" if counts[gain] == len(gains) else counts[gain]
            parts.append(f"{IN_A_COUNT[gain]} for {share}")
    return f"Of {counted(len(gains), 'system')} tested, the answer is {listed(parts)}."


def headline(verdicts: Sequence[Finding]) -> str:
    """Return the page's answer to whether the image helps, for any number of verdicts."""
    if not verdicts:
        return "These systems cannot tell."
    if len(verdicts) == 1:
        return f"{_short(verdicts[0])}."
    return overall([finding.verdict.gain for finding in verdicts])


def verdict_lines(experiment: Experiment, findings: Findings) -> list[str]:
    """Return the lines that end a command on the terminal: comparisons, verdicts and commands."""
    display = experiment.space.display
    lines = _named_comparison_lines(experiment, findings)
    for finding in findings.verdicts:
        line = f"{display(finding.name)}: {finding.verdict.sentence}."
        if finding.verdict.dependence == Dependence.UNLEARNED:
            line += f" {TRAIN_LONGER}."
        lines.append(line)

    answered = [finding for finding in findings.verdicts if finding.regularization]
    if answered and experiment.space.answer_regularization:
        lines += ["", QUESTION]
        lines += [f"{display(finding.name)}: {finding.regularization}." for finding in answered]

    if commands := continuations(findings):
        lines += ["", "To go on, with an allowance for what has been seen so far:"]
        lines += [f"  {command}" for command in commands]
    return lines


def _named_comparison_lines(experiment: Experiment, findings: Findings) -> list[str]:
    """Return a line in BLEU and one in NLL for each comparison that the space names."""
    display = experiment.space.display
    lines = []
    for matchup in findings.named:
        for metric in ("bleu", "nll"):
            outcome = matchup.headline(metric)
            if not (matchup.b and outcome):
                continue
            _, comparison = outcome
            sides = f"{display(matchup.a.name)} against {display(matchup.b.name)}"
            label = f"{metric.upper()} (primary)" if metric == matchup.primary else metric.upper()
            lines.append(f"{sides}, {label}: {comparison.difference_text}, {comparison.reading}")
    return lines


def continuations(findings: Findings) -> list[str]:
    """Return each distinct command that adds the seeds which an open verdict needs.

    Several verdicts often need the same command, and the user should see it once.
    """
    commands = [finding.continuation for finding in findings.verdicts if finding.continuation]
    return list(dict.fromkeys(commands))
