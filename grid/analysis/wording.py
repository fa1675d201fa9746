"""A verdict in words. Every clause is read off the comparisons that are shown beside it."""

from grid.analysis.contrasts import Contrast
from grid.analysis.evidence import Evidence, Rows, gain_of
from grid.analysis.ideas import BASELINES, TEXT_ONLY, TUNED
from grid.plan import Plan
from mmt.fusions.lookup import fusion_of
from mmt.scoring.audit import DEPENDS, IGNORES, UNCLEAR
from mmt.scoring.gain import gain_figures, gain_words, listed
from mmt.scoring.sentence_metrics import label_of
from mmt.scoring.significance import Comparison, advice

DEPENDENCE = {"better": DEPENDS, "equivalent": IGNORES}


def dependence(evidence: Evidence) -> str:
    if fusion_of(evidence.idea.system.cell.config).kind.own_image == "training":
        return "reads no image at test time"
    if not evidence.learned:
        return "never learned to translate"
    audit = evidence.audit and evidence.audit.verdict("nll")
    return DEPENDENCE.get(audit, UNCLEAR) if audit else "not audited"


def matched_by(evidence: Evidence) -> dict[str, bool]:
    """The rivals that have most of its lead over plain text-only, and whether that is certain."""
    rows = evidence.rows
    if evidence.gaps or TEXT_ONLY not in rows or rows[TEXT_ONLY].verdict != "better":
        return {}
    half = rows[TEXT_ONLY].gains[0] / 2
    return {
        "tuning" if label == TUNED else label: row.gains[2] < row.margin
        for label, row in rows.items()
        if row.verdict != "better" and row.gains[0] < half
    }


def disagreements(evidence: Evidence, plan: Plan) -> list[str]:
    """The other metrics, and the single test sets, that tell another story."""
    if evidence.gaps:
        return []
    contrasts, found = evidence.contrasts, []
    keys = list(next(iter(contrasts.values())).outcomes)
    pooled = [splits for metric, splits in keys if metric == plan.primary][-1]
    for metric, splits in keys:
        rows = {
            k: c.outcomes[metric, splits]
            for k, c in contrasts.items()
            if (metric, splits) in c.outcomes
        }
        is_view = (metric == plan.primary) != (splits == pooled)
        if (
            is_view
            and len(rows) == len(contrasts)
            and (story := _other_story(evidence, rows, plan))
        ):
            name = " + ".join(splits) if metric == plan.primary else label_of(plan.metrics[metric])
            found.append(f"{name} disagrees: there it {story}")
    return found


def _other_story(evidence: Evidence, rows: Rows, plan: Plan) -> str:
    ours, theirs, main = evidence.gain, gain_of(rows), evidence.rows
    if ours == "gains":
        if worse := [label for label, row in rows.items() if row.verdict == "worse"]:
            return f"is worse than {listed(worse)}"
        bounded = [k for k, row in rows.items() if row.gains[1] <= 0 and row.gains[2] < row.margin]
        return f"has no gain that matters over {listed(bounded)}" if bounded else ""
    if theirs == "gains":
        tuned = f", at the settings chosen on {_unit(plan)}" if TUNED in rows else ""
        return f"is better than every rival{tuned}"
    label = TUNED if TUNED in rows else TEXT_ONLY
    call = rows[label].verdict
    return (
        f"is {call} than {label}"
        if call in ("better", "worse") and call != main[label].verdict
        else ""
    )


def sentence(evidence: Evidence, plan: Plan) -> str:
    clauses = [f"{dependence(evidence)}; {_gain(evidence, plan)}"]
    matched = matched_by(evidence)
    for certain, verb in {True: "is", False: "may be"}.items():
        if names := [name for name, sure in matched.items() if sure is certain]:
            lead = figures(evidence.rows[TEXT_ONLY], plan)
            clauses.append(
                f"Its lead over plain text-only, {lead}, {verb} matched by {listed(names)}"
            )
    if evidence.gain == "gains" and dependence(evidence) != DEPENDS:
        clauses.append("The image may have helped only in training")
    clauses += disagreements(evidence, plan)
    caveats = list(dict.fromkeys(evidence.caveats))
    if single := any(1 in row.runs for row in evidence.rows.values()):
        caveats.append("with one seed, this holds for these models only")
    clauses += [f"Note: {'; '.join(caveats)}"] if caveats else []
    if evidence.gain == "inconclusive" and not single:
        clauses.append(next_step(evidence))
    return ". ".join(clauses)


def adaptation(contrast: Contrast, plan: Plan) -> str:
    if not (headline := contrast.headline(plan.primary)):
        return ""
    gain = figures(headline[1], plan)
    return f". Apart from that, adapting with no image gives {gain} over the model as it comes"


def _gain(evidence: Evidence, plan: Plan) -> str:
    if evidence.gain == "incomplete":
        return f"the verdict is incomplete: {'; '.join(evidence.gaps)}"
    return gain_words(evidence.rows, BASELINES, _unit(plan), _digits(plan))


def next_step(evidence: Evidence) -> str:
    if evidence.is_hopeless:
        return "The test set is too small for any number of seeds to settle this"
    if evidence.idea.looks_left:
        return "Run the same command again to add the next look's seeds"
    return advice(evidence.seeds_needed()).removesuffix(".")


def _unit(plan: Plan) -> str:
    return label_of(plan.metrics[plan.primary])


def _digits(plan: Plan) -> int:
    return plan.metrics[plan.primary].kind.digits


def figures(row: Comparison, plan: Plan) -> str:
    return gain_figures(row, _unit(plan), _digits(plan))


def regularization_answer(evidence: Evidence, plan: Plan) -> str:
    """Whether noise, and whether tuned regularisers, do for the model what the image does."""
    rows, answers = evidence.rows, []
    for name, label in {"noise": "noise", "regularised text-only": TUNED}.items():
        if (row := rows.get(label)) is None or not evidence.learned:
            answers.append(f"{name}: not measured")
            continue
        answer = "not settled"
        if row.verdict == "better":
            answer = "no, the image does more"
        elif row.gains[2] < row.margin:
            answer = "yes, it does as well as the image"
        answers.append(f"{name}: {answer} (the image's gain is {figures(row, plan)})")
    return "; ".join(answers)
