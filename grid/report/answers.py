"""Each verdict for a reader who knows none of our terms: the answer, how sure, and what next."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from grid.analysis.evidence import TRAIN_LONGER
from grid.analysis.experiment import Experiment
from grid.analysis.findings import Finding, Findings
from mmt.scoring.verdict import (
    BLANK,
    NOISE,
    NONE,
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
IN_A_COUNT = {
    Gain.GAINS: "yes",
    Gain.BETTER_WITH_IMAGE: "better with the right image",
    Gain.NO_GAIN: "no",
    Gain.LOSES: "no, and worse than with no image,",
    Gain.INCONCLUSIVE: "not settled",
    Gain.INCOMPLETE: "still to come",
}
ANSWERS = {
    Gain.GAINS: "It translates better with the real images than any rival does without them.",
    Gain.BETTER_WITH_IMAGE: "It does better with the right image than with a wrong one or none. "
    "That does not show that training with images helped.",
    Gain.NO_GAIN: "The real images do not make it translate better by an amount that matters.",
    Gain.LOSES: "It translates worse than it would with no image.",
    Gain.INCONCLUSIVE: "These runs can neither show a gain from the images nor rule one out.",
    Gain.INCOMPLETE: "A comparison that the answer needs is missing.",
}
NEXT_STEPS = {
    Gain.GAINS: "Report the gain over its closest rival, which is the smallest of its gains",
    Gain.BETTER_WITH_IMAGE: "To learn whether it gains from the image, retrain it on shuffled "
    "images and on noise, with several seeds",
    Gain.NO_GAIN: "Do not credit the image with its score. To see whether it can use an image at "
    "all, hide most of the source with `--set mask=keep:2`",
    Gain.LOSES: "Do without the image, or tune this system for itself before judging it",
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
    "matched_noise": "the same model, trained with random numbers of the real features' scale",
    "shuffled": "the same model, trained with each sentence given another's image",
    TOGETHER: "the mean of those above. The least of its gains over them cannot be larger",
    WRONG: "this very model, given another sentence's image only when tested",
    NONE: "this very model, given only the sentence",
    BLANK: "this very model, given a grey image, or the mean of its features",
    NOISE: "this very model, given random pixels, or random features",
}
QUESTION = "Does noise, or a regularised text-only model, do what the image does?"


@dataclass(frozen=True)
class Answer:
    short: str
    meaning: str
    certainty: str
    next_step: str


def answer(finding: Finding) -> Answer:
    verdict = finding.verdict
    meaning = [ANSWERS[verdict.gain], DEPENDENCE.get(verdict.dependence, "")]
    certainty = [_certainty(finding), *(f"{remark}." for remark in verdict.remarks)]
    if verdict.caveats:
        certainty.append(f"Mind that {'; '.join(dict.fromkeys(verdict.caveats))}.")
    certainty.append(finding.limits)
    too_few = ""
    if verdict.gain == Gain.INCONCLUSIVE:
        too_few = "seeds" if verdict.has_one_seed else verdict.rows[verdict.deciding_rival].too_few
    return Answer(
        short=f"Too few {too_few} to tell" if too_few else SHORT[verdict.gain],
        meaning=" ".join(filter(None, meaning)),
        certainty=" ".join(filter(None, certainty)),
        next_step=f"{_next_step(finding)}.",
    )


def _certainty(finding: Finding) -> str:
    verdict = finding.verdict
    if verdict.gaps:
        return f"Nothing can be said while {'; '.join(gap.cause for gap in verdict.gaps)}."
    row = verdict.rows[verdict.deciding_rival]
    start = f"Against {verdict.deciding_rival}, the gain is {row.gain_text}."
    if verdict.has_one_seed:
        return f"{start} That holds for these models only: one seed cannot show luck in training."
    if row.too_few:
        return start
    margin = f"{row.scale.margin:g} {row.scale.label}"
    reading = {
        Gain.GAINS: "All of that range is above zero, as it is for every other rival.",
        Gain.BETTER_WITH_IMAGE: "All of that range is above zero, as it is for every other rival.",
        Gain.NO_GAIN: f"All of that range is below {margin}, the least gain taken to matter.",
        Gain.LOSES: "All of that range is below zero.",
        Gain.INCONCLUSIVE: f"That range holds both no gain and a gain that matters ({margin}).",
    }[verdict.gain]
    basis = "It allows for luck in the test sentences, and holds for these models only."
    if (seeds := min(min(row.runs) for row in verdict.rows.values())) > 1:
        basis = f"It allows for luck in the test sentences and in training ({seeds} runs a side)."
    if finding.candidate and (earlier := len(finding.candidate.looks) - 1) > 0:
        basis += f" It also allows for {counted(earlier, 'other look')} at these results."
    range_ = "The brackets give the range that the true gain lies in, with at least 95% confidence."
    return f"{start} {range_} {reading} {basis}"


def _next_step(finding: Finding) -> str:
    verdict = finding.verdict
    if verdict.dependence == Dependence.UNLEARNED:
        return TRAIN_LONGER
    if verdict.gaps:
        return verdict.gaps[0].remedy
    return verdict.next_step if verdict.gain == Gain.INCONCLUSIVE else NEXT_STEPS[verdict.gain]


def overall(gains: Sequence[Gain]) -> str:
    counts = Counter(gains)
    shares = {gain: "all" if count == len(gains) else count for gain, count in counts.items()}
    parts = [f"{text} for {shares[gain]}" for gain, text in IN_A_COUNT.items() if gain in shares]
    return f"Of {counted(len(gains), 'model')} given real images, the answer is {listed(parts)}."


def verdict_lines(experiment: Experiment, findings: Findings) -> list[str]:
    """For the terminal."""
    lines = []
    for matchup, metric in product(findings.named, ("bleu", "nll")):
        if matchup.b and (headline := matchup.headline(metric)):
            label = f"{metric.upper()} (primary)" if metric == matchup.primary else metric.upper()
            outcome = f"{headline[1].difference_text}, {headline[1].verdict}"
            lines.append(f"{matchup.a.name} against {matchup.b.name}, {label}: {outcome}")
    for finding in findings.verdicts:
        advice = f" {TRAIN_LONGER}." if finding.verdict.dependence == Dependence.UNLEARNED else ""
        lines.append(f"{finding.name}: {finding.verdict.sentence}.{advice}")
    asked = [finding for finding in findings.verdicts if finding.regularization]
    if asked and experiment.space.answer_regularization:
        lines += [
            "",
            QUESTION,
            *(f"{finding.name}: {finding.regularization}." for finding in asked),
        ]
    commands = dict.fromkeys(
        finding.continuation for finding in findings.verdicts if finding.continuation
    )
    if commands:
        lines += ["", "To go on, with an allowance for what has been seen so far:"]
    return lines + [f"  {command}" for command in commands]
