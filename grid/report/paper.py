"""What a paper needs besides the tables: the results' origin, and a paragraph of methods."""

from collections.abc import Iterable
from datetime import UTC, datetime

from grid.analysis.seed_groups import SeedGroup
from grid.commands import launch_command
from grid.plan import Plan
from grid.report.exhibits.sheets import Sheet
from grid.report.formats import Table
from grid.report.latex import breakable, declarations
from mmt.audit_keys import AuditConfig
from mmt.scoring.gain import listed
from mmt.scoring.sentence_metrics import label_of
from mmt.scoring.significance import DRAWS
from mmt.support.console import counted
from mmt.trial.provenance import code_versions


def _all(systems: list[SeedGroup], fact: str) -> list[str]:
    return sorted({value for system in systems for value in system.trained_with(fact)})


def _corpus(plan: Plan) -> str:
    def sizes(pair: str) -> str:
        splits = plan.data.splits(pair)
        return ", ".join(f"{name} {len(each):,}" for name, each in splits.items() if len(each))

    return "; ".join(f"{pair} ({sizes(pair)} sentences)" for pair in plan.pairs)


def origin(plan: Plan, systems: list[SeedGroup]) -> dict[str, str]:
    records = [each for system in systems for each in system.provenances]
    days = sorted({each["started"][:10] for each in records if each.get("started")})
    commits = ", ".join(each[:10] for each in _all(systems, "commit")) or "not recorded"
    own = (code_versions()["commit"] or "not recorded")[:10]
    hub = {f"{k} at {v[:10]}" for each in records for k, v in each.get("pretrained", {}).items()}
    facts = {
        "Data": f"{plan.data.root}: {_corpus(plan)}",
        "Trained": " to ".join(dict.fromkeys([*days[:1], *days[-1:]])),
        "Hardware": "; ".join(_all(systems, "device") + _all(systems, "precision")),
        "Pretrained parts": "; ".join(sorted(hub)),
        "Commit": f"{commits} for training, and {own} for this report",
        "Report made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Command": launch_command(plan),
    }
    return {name: text for name, text in facts.items() if text}


def _training(plan: Plan, systems: list[SeedGroup]) -> str:
    seeds = sorted({len(system.done) for system in systems})
    beams = " or ".join(map(str, sorted({system.settings["beam"] for system in systems})))
    return (
        f"We trained {counted(len(systems), 'system')} on {plan.data.root.name}, {_corpus(plan)}, "
        f"with {' to '.join(map(str, dict.fromkeys([seeds[0], seeds[-1]])))} "
        f"seed{'s' * (seeds[-1] > 1)} each, and translated with a beam of {beams}."
    )


def _auditing(plan: Plan, system: SeedGroup) -> str:
    keys = system.settings
    prompt = " ".join(keys.get("audit_prompt", "").split())
    return (
        f"We audited {system.name} as it comes, on {plan.data.root.name} ({keys['pair']}, "
        f"{listed(system.splits)} together), against "
        f"{counted(keys['audit_shuffles'], 'derangement')} of the images"
        + f', with the prompt "{prompt}"' * bool(prompt)
        + "."
    )


def methods(plan: Plan, systems: list[SeedGroup]) -> str:
    """`systems` are those with a finished seed."""
    records = [each for system in systems for each in system.provenances if each.get("versions")]
    used = [each["versions"] for each in records] or [code_versions()["versions"]]
    names = dict.fromkeys(name for each in used for name in each)
    versions = [f"{n} {'/'.join(sorted({each[n] for each in used if n in each}))}" for n in names]
    signatures = {item for s in systems for r in s.results for item in r["signatures"].items()}
    labels = {name: label_of(metric) for name, metric in plan.metrics.items()}
    trained = [each for each in systems if not isinstance(each.cell.config, AuditConfig)]
    metric, looks = labels[plan.primary], listed(list(map(str, plan.looks)))
    sentences = [
        trained and _training(plan, trained),
        *(_auditing(plan, each) for each in systems if each not in trained),
        plan.tuned
        and f"Each system chose its {listed([*plan.tuned])} on validation, with seeds that "
        "were then set aside.",
        trained and "Tables give the mean and standard deviation over seeds.",
        f"Verdicts are drawn on {metric}"
        + ", over all test sets together" * bool(trained)
        + " and the validation set" * (plan.space.pool_validation and bool(trained))
        + f", with a margin of {plan.margin(plan.primary):g}.",
        "Each difference has a t interval of at least 95%, whose variance "
        + ("joins that between seeds with" if trained else "is")
        + f" that of a paired bootstrap over sentences ({DRAWS:,} draws, grouped by image)"
        + ", with runs paired by seed" * plan.space.pair_seeds
        + ".",
        plan.looks[1:]
        and f"The results could be examined at {looks} seeds, and the error rate was shared among "
        "those looks.",
        *(f"{labels.get(name, name)} signature: {text}." for name, text in sorted(signatures)),
        f"Software: {', '.join(versions)}.",
        (commits := _all(systems, "commit")) and f"Commit: {', '.join(c[:10] for c in commits)}.",
    ]
    return " ".join(each for each in sentences if isinstance(each, str))


def document(
    text: str, tables: dict[str, Table], captions: dict[str, str], sheets: Iterable[Sheet] = ()
) -> str:
    """A whole LaTeX file, to compile as it is and to copy from."""
    lines = [r"\begin{document}", r"\raggedright", r"\section*{Methods}", breakable(text), ""]
    for sheet in sheets:
        caption = breakable(f"After {sheet.title}. {sheet.caption}")
        lines += [r"\begin{table}[!htbp]\centering", sheet.latex() + rf"\caption{{{caption}}}"]
        lines.append(r"\end{table}")
    for name, table in tables.items():
        for n, part in enumerate(table.latex_parts()):
            caption = breakable(captions[name]) if n == 0 else "Continued."
            lines += [
                r"\begin{table}[!htbp]\centering",
                part + rf"\caption{{{caption}}}",
                r"\end{table}",
            ]
            lines += [r"\clearpage"] * (n % 8 == 7)  # LaTeX holds only so many floats
        lines.append(r"\clearpage")
    body = "\n".join([*lines, r"\end{document}", ""])
    preamble = [r"\documentclass{article}", r"\usepackage{booktabs}", r"\usepackage{graphicx}"]
    return "\n".join([*preamble, *declarations(body), body])
