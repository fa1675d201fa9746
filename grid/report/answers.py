"""Each verdict for a reader who knows none of our terms: the answer, how sure, and what next."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from grid.analysis.attribution import Attribution, Findings
from grid.analysis.evidence import Evidence
from grid.analysis.ideas import BASELINES
from grid.analysis.wording import DEPENDS, disagreements, figures, next_step
from grid.plan import Plan
from mmt.scoring import audit
from mmt.scoring.gain import listed
from mmt.scoring.sentence_metrics import label_of
from mmt.support.console import counted

SHORT = {
    "gains": "Yes",
    "no_gain": "No",
    "loses": "No, it is worse",
    "inconclusive": "Not settled",
    "incomplete": "No answer yet",
}
ANSWERS = {
    "gains": "It translates better with the real images than any model without them.",
    "no_gain": "The real images do not make it translate better by an amount that matters.",
    "loses": "It translates worse than a model that is given no image.",
    "inconclusive": "These runs can neither show a gain from the images nor rule one out.",
    "incomplete": "A comparison that the answer needs is missing.",
}
AUDIT_ANSWERS = {
    "gains": "It translates better with the right image than with a wrong one or with none.",
    "loses": "It translates worse with the right image than with none.",
}
AFTER_AUDIT = {
    "gains": "Report the gain over its closest rival, with what it does not prove.",
    "no_gain": "Do not credit the image with its score. To see whether it can use an image at all, "
    "hide most of the source with --set mask=keep:2.",
    "loses": "Use it without the image, or choose another prompt on training sentences.",
    "incomplete": "Read its translations to see why it failed, and change the prompt.",
}
DEPENDENCE = {
    DEPENDS: "It does look at the image: a wrong one makes the human translation less likely.",
    "ignores the image": "It does not look at the image: a wrong one changes next to nothing.",
    "no dependence on the image shown": "It is not clear whether a wrong image changes its work.",
    "reads no image at test time": "It uses images only while it trains.",
    "never learned to translate": "It never learned to translate, so this says little of the idea.",
}
RIVALS = {
    "text-only": "the same translator, with no image",
    "tuned text-only": "the same with no image, at the settings that did best on validation",
    "noise": "the same model, trained with random numbers in place of each image",
    "matched_noise": "the same model, trained with random numbers of the real features' scale",
    "shuffled": "the same model, trained with each sentence given another's image",
    "wrong images": "this very model, given another sentence's image only when tested",
    audit.NONE: "this very model, given only the sentence",
    audit.BLANK: "this very model, given a grey image, or the mean of its features",
    audit.NOISE: "this very model, given random pixels, or random features",
}
MOST_IN_BRIEF = 8


@dataclass(frozen=True)
class Answer:
    short: str
    meaning: str
    certainty: str
    next_step: str


def answer(attribution: Attribution, plan: Plan) -> Answer:
    evidence, gain = attribution.evidence, attribution.gain
    if evidence is None:
        return _of_audit(attribution.audit)
    meaning = [ANSWERS[gain], DEPENDENCE.get(attribution.dependence, "")]
    if matched := attribution.matched_by:
        verb = "does" if all(matched.values()) else "may do"
        meaning.append(f"It is ahead of plain text-only, but {listed([*matched])} {verb} as much.")
    certainty = _certainty(evidence, plan)
    return Answer(SHORT[gain], " ".join(filter(None, meaning)), certainty, _next(evidence))


def _of_audit(verdict: audit.Verdict | None) -> Answer:
    if verdict is None:
        waiting = "Nothing can be said until its audit has ended.", "Run the space again."
        return Answer(SHORT["incomplete"], ANSWERS["incomplete"], *waiting)
    gain, figures = verdict.gain, verdict.primary.figures
    gains = "; ".join(f"against {rival}, {figures(row)}" for rival, row in verdict.rows.items())
    certainty = [
        f"The gain is: {gains}. The brackets give the range that the true gain lies in, with at "
        "least 95% confidence. They allow for luck in the test sentences, and hold for this one "
        "model." * bool(gains),
        *(f"Mind that {each}." for each in verdict.gaps + verdict.caveats),
        audit.PROVES,
    ]
    dependence = DEPENDENCE.get(verdict.dependence_words, "")
    if verdict.dependence_words == DEPENDS and verdict.sensing.name != "NLL":
        dependence = "It does look at the image: a wrong one makes its translations worse."
    next_step = AFTER_AUDIT.get(gain) or f"{verdict.next_step}."
    meaning = f"{AUDIT_ANSWERS.get(gain, ANSWERS[gain])} {dependence}"
    return Answer(SHORT[gain], meaning.strip(), " ".join(certainty).strip(), next_step)


def _certainty(evidence: Evidence, plan: Plan) -> str:
    gain, rows = evidence.gain, evidence.rows
    if gain == "incomplete":
        return f"Nothing can be said while {'; '.join(evidence.gaps)}."
    end = 1 if gain in ("gains", "inconclusive") else 2  # of the interval, that decides
    among = [label for label in rows if label in BASELINES or gain != "loses"]
    label = min(among, key=lambda label: rows[label].gains[end])
    margin = f"{rows[label].margin:g} {label_of(plan.metrics[plan.primary])}"
    reading = {
        "gains": "All of that range is above zero, as it is for every other rival.",
        "no_gain": f"All of that range is below {margin}, the least gain that is taken to matter.",
        "loses": "All of that range is below zero.",
        "inconclusive": f"That range holds both no gain and a gain that matters ({margin}).",
    }[gain]
    seeds = min(min(row.runs) for row in rows.values())
    basis = (
        "It rests on one training run, so it holds for these trained models only."
        if seeds == 1
        else f"It allows for luck in the test sentences and in training ({seeds} runs a side)."
    )
    doubts = [*dict.fromkeys(evidence.caveats), *disagreements(evidence, plan)]
    return (
        f"Against {label}, the gain is {figures(rows[label], plan)}. The brackets give the range "
        f"that the true gain lies in, with at least 95% confidence. {reading} {basis}"
        + (f" Mind that {'; '.join(doubts)}." if doubts else "")
    )


def _next(evidence: Evidence) -> str:
    gain = evidence.gain
    if not evidence.learned:
        return "Train it for longer, or at another learning rate, before judging it."
    if gain == "incomplete":
        if evidence.idea.system.obstacles:
            return "Remove that cause, and run the space again."
        if any(gap.startswith("the space has no") for gap in evidence.gaps):
            return "Add `controls: [text_only, noise, shuffled]` to the space, and run it again."
        return "Finish or mend the trials that it lacks, and run the space again."
    if any(1 in row.runs for row in evidence.rows.values()):
        return "Run it on several new seeds, as with --set seed=11,12,13,14, before relying on it."
    return {
        "gains": "Report the gain over its closest rival, and not only that over text-only.",
        "no_gain": "Do not credit the image with its score. To see whether it can use an image at "
        "all, hide most of the source with --set mask=keep:2.",
        "loses": "Prefer the text-only model, or tune this one for itself with the space `audit`.",
    }.get(gain) or f"{next_step(evidence)}."


def overall(findings: Findings) -> str:
    counts = Counter(each.gain for each in findings.attributions)
    said = {
        "gains": "yes",
        "no_gain": "no",
        "loses": "no, and worse than with no image,",
        "inconclusive": "not settled",
        "incomplete": "still to come",
    }
    shares = {gain: "all" if n == counts.total() else n for gain, n in counts.items()}
    parts = [f"{text} for {shares[gain]}" for gain, text in said.items() if gain in shares]
    return (
        f"Of {counted(counts.total(), 'model')} given real images, the answer is {listed(parts)}."
    )


def in_brief(findings: Findings, display: Callable[[str], str] = str) -> list[str]:
    """For the head of MLflow's experiment."""
    lines = [f"{display(each.name)}: {each.sentence}." for each in findings.attributions]
    if len(lines) < 2:
        return lines
    return [f"Does the image help? {overall(findings)}", *lines[:MOST_IN_BRIEF]]
