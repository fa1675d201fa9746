"""A space's results as tables and lines of text."""

from collections import defaultdict
from itertools import product
from statistics import mean, mode, stdev
from typing import Any

from grid.analysis.attribution import Findings
from grid.analysis.contrastive import ContrastiveScores
from grid.analysis.contrasts import Contrast
from grid.analysis.measurements import RECORDED, Measurements
from grid.analysis.procedure import Procedure
from grid.analysis.seed_groups import SeedGroup
from grid.plan import Cell, Plan
from grid.report.formats import Spread, Table
from grid.report.published import published
from mmt.scoring.sentence_metrics import SENTENCE_METRICS, label_of
from mmt.scoring.significance import Comparison

DIGITS = {name: kind.digits for name, kind in SENTENCE_METRICS.items()}
QUESTION = "Does noise, or a regularised text-only model, do what the image does?"


def spread(values: list[float], digits: int = 2, beside: str = "") -> str:
    if not values:
        return beside
    deviation = stdev(values) if values[1:] else None
    varies = "" if deviation is None else f" ± {deviation:.{digits}f}"
    text = Spread(f"{mean(values):.{digits}f}{varies}{beside}")
    text.figures = {"mean": mean(values), "sd": deviation}
    return text


def _score(plan: Plan, system: SeedGroup, split: str, metric: str, beside: str = "") -> str:
    text = spread(system.values(split, metric), plan.metrics[metric].kind.digits, beside)
    if isinstance(text, Spread):
        text.of = system, metric, split
    return text


def interval(outcome: Comparison, metric: str) -> str:
    figures = outcome.difference, outcome.low, outcome.high
    return "{} [{}, {}]".format(*(f"{figure:+.{DIGITS.get(metric, 3)}f}" for figure in figures))


def trials(
    plan: Plan,
    measurements: Measurements | None = None,
    contrastive: ContrastiveScores | None = None,
) -> Table:
    """`results.csv`. The bare gate columns are the final model's, on validation."""
    records = []
    for cell in plan.cells:
        result = (cell.folder and cell.folder.read_if_whole("result")) or {}
        record: dict[str, Any] = {
            "id": cell.folder and cell.folder.id,
            "name": cell.name,
            "status": cell.status(),
        }
        sizes = {key: result.get(key) for key in ("parameters", "seconds")}
        ours = {
            *record,
            *sizes,
            "gate_mean",
            "tuning",
        }  # a plug-in's option may have one of these names
        record |= {f"option_{k}" if k in ours else k: v for k, v in cell.config.flat().items()}
        record |= sizes
        scores = result.get("scores", {})
        record["gate_mean"] = None
        record |= {key: value for key, value in scores.get("val", {}).items() if "gate_" in key}
        record |= {f"{s}_{key}": value for s in scores for key, value in scores[s].items()}
        record |= {"tuning": cell.tuning} if plan.tuned else {}
        if measurements and scores and not cell.tuning:
            for metric, split in product(_further_metrics(plan), scores):
                column = f"{split}_{plan.metric_column(metric)}"
                record.setdefault(column, measurements.score(cell, metric, split))
            if contrastive:
                record["contrastive_accuracy"] = contrastive.accuracy(cell)
        records.append(record)
    return Table.of(records)


def _further_metrics(plan: Plan) -> list[str]:
    return [name for name in plan.metrics if name not in RECORDED]


def _metric_cells(plan: Plan, system: SeedGroup, split: str, metrics: list[str]) -> dict[str, str]:
    return {label_of(plan.metrics[name]): _score(plan, system, split, name) for name in metrics}


def scores(plan: Plan, systems: list[SeedGroup]) -> Table:
    """Mean ± deviation over seeds, with the papers' figures where the setting is theirs."""
    splits = list(dict.fromkeys(split for system in systems for split in system.splits))
    records: list[dict[str, Any]] = []
    for system in systems:
        theirs, gates = published(plan, system), system.values("val", "gate_mean")
        seeds = Spread(f"{len(system.results)} of {system.planned}")
        seeds.figures = {"done": len(system.results), "planned": system.planned}
        record: dict[str, str] = {"system": system.name, "seeds": seeds}
        for split in splits:
            beside = f" ({theirs[split]})" if split in theirs else ""
            record[f"{split} BLEU"] = _score(plan, system, split, "bleu", beside)
        for split in splits[:2][-1:]:  # the first test set; `further` has them all
            cells = _metric_cells(plan, system, split, _further_metrics(plan))
            record |= {f"{split} {label}": text for label, text in cells.items()}
            if contrastive := system.values(split, "contrastive_accuracy"):
                record[f"{split} contrastive accuracy"] = spread(contrastive)
        record["val NLL"] = _score(plan, system, "val", "nll")
        record["gate"] = f"{mean(gates):.2g}" if gates else ""
        if system.settings["mask"] != "none" and system.splits:
            accuracy = system.values(system.splits[:2][-1], "color_accuracy")
            record["masked colours right"] = spread(accuracy)
        gaps = {name for result in system.results for name in result["without_features"]}
        notes = [f"no features for {name}" for name in sorted(gaps)]
        if failed := sum(sum(system.values(split, "failed_calls")) for split in system.splits):
            notes.append(f"{failed:,.0f} calls failed, and are left out")
        record["note"] = "; ".join(notes + mixtures(system, systems))
        records.append(record)
    used = {key for record in records for key, value in record.items() if value}
    return Table.of([{k: v for k, v in record.items() if k in used} for record in records])


def mixtures(system: SeedGroup, systems: list[SeedGroup]) -> list[str]:
    """How its training differed within itself, or from that of most systems."""
    notes = ["seeds ran on different code"] * system.mixes_code
    for fact in ("precision", "device"):
        own = system.trained_with(fact)
        if own[1:]:
            notes.append(f"mixes {fact}s: {', '.join(own)}")
        elif own and own != list(usual := _usual(systems, fact)):
            notes.append(f"{fact} {own[0]}, where most have {', '.join(usual)}")
    return notes


def _usual(systems: list[SeedGroup], fact: str) -> tuple[str, ...]:
    return mode(filter(None, (tuple(each.trained_with(fact)) for each in systems)))


def further(
    plan: Plan,
    systems: list[SeedGroup],
    procedure: Procedure,
    contrastive: ContrastiveScores | None,
) -> dict[str, Table]:
    """Every metric on every split, the settings that tuning tried, and the contrastive set."""
    done, primary = [each for each in systems if each.done], [plan.primary]
    records: dict[str, list[dict[str, Any]]] = {
        "metrics": [
            {"system": system.name, "split": split}
            | _metric_cells(plan, system, split, [*plan.metrics])
            for system in done
            for split in system.splits
        ],
        "tuning": [
            {
                "system": plan.names.of(each.cell.config),
                "seeds": f"{len(each.done)} of {each.planned}",
            }
            | {f"val {k}": text for k, text in _metric_cells(plan, each, "val", primary).items()}
            | {"chosen": "yes" if each is tuning.chosen else ""}
            for tuning in procedure.tunings.values()
            for each in tuning.tried
        ],
        "contrastive": [
            {"system": system.name, "contrastive accuracy": found[0]}
            | {"low": found[1], "high": found[2]}
            for system in done
            if contrastive and (found := contrastive.interval(system))
        ],
    }
    return {name: Table.of(each) for name, each in records.items() if each}


def rewards(systems: list[SeedGroup]) -> Table:
    """The columns of P2's Tables 1 and 2."""
    figures = {"perplexity": "perplexity", "reward": "sentence reward", "bleu": "BLEU"}
    return Table.of(
        [
            {"system": system.name}
            | {
                f"{split} {label}": spread(system.values(split, figure))
                for split in system.splits[:2]
                for figure, label in figures.items()
            }
            for system in systems
        ]
    )


def comparisons(contrasts: list[Contrast]) -> Table:
    return Table.of(
        [
            {
                "a": contrast.a.name,
                "b": contrast.b.name if contrast.b else contrast.label,
                "metric": contrast.a.measurements.plan.metric_column(metric),
                "sentences": " + ".join(splits),
                **{key: getattr(outcome, key) for key in ("difference", "low", "high", "p")},
                "verdict": outcome.verdict,
                "note": outcome.note,
            }
            for contrast in contrasts
            for (metric, splits), outcome in contrast.outcomes.items()
        ]
    )


def verdicts(findings: Findings) -> list[str]:
    lines = []
    for contrast in findings.named:
        for metric in RECORDED:
            if contrast.b and (headline := contrast.headline(metric)):
                primary = " (primary)" if metric == contrast.primary else ""
                lines.append(
                    f"{contrast.a.name} against {contrast.b.name}, {metric.upper()}{primary}: "
                    f"{interval(headline[1], metric)}, {headline[1].verdict}"
                )
    return lines + [f"{each.name}: {each.sentence}." for each in findings.attributions]


def regularization_answers(plan: Plan, findings: Findings) -> list[str]:
    answers = [
        f"{each.name}: {each.regularization}." for each in findings.attributions if each.evidence
    ]
    return [QUESTION, *answers] if plan.space.answer_regularization and answers else []


def waiting(cells: list[Cell]) -> list[str]:
    """Which cells wait for features, and how to get them."""
    groups = defaultdict(list)
    for cell in cells:
        if cell.lack:
            groups[cell.lack].append(cell.system)
    return [
        f"{len(names)} cells are waiting: {'; '.join(dict.fromkeys(names))}.\n{lack}"
        for lack, names in groups.items()
    ]


def failures(cells: list[Cell]) -> list[str]:
    lines = []
    for cell in cells:
        status = cell.status()
        if cell.folder and status in ("failed", "diverged"):
            cause = cell.folder.read_if_whole("failure").get("cause", "the loss is not finite")
            lines.append(f"{cell.name} {status}: {cause} (see {cell.folder.path})")
    return lines
