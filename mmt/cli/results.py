"""The commands for stored results: `mmt trials`, `mmt show`, `mmt prune` and `mmt export`.

Each calls the function of its name in `mmt/store/queries.py`, and prints what that returns. That
module is imported only when a command runs, so that `mmt --help` stays quick.

A *trial* is one run of one system with one seed, and a *system* is one choice of all the other
settings, or *keys*. A *space* is a YAML file that lists the trials of an experiment. A *stage* is
one part of a trial's training. *Set-aside* results are those that a rerun moved out of the way.
"""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mmt.support import command_line
from mmt.support.console import columns, counted, disk_size, duration, say

# The scores that `mmt show` gives for each split, if the trial has them.
SHOWN_FIGURES = ("bleu", "chrf", "nll", "wrong_image_bleu", "wrong_image_nll", "gate_mean")
SHOWN_ORIGIN = ("corpus", "started", "device", "precision", "commit")
DECIMALS = {"bleu": 2, "nll": 3}  # of each metric that `mmt show --against` compares in


def trials(
    out: command_line.Out = command_line.RESULTS,
    where: Annotated[
        list[str] | None,
        Option(
            "--where",
            "--set",
            metavar="KEY=V[,V...]",
            help="List only the trials in which a key, or status, has one of these values. May be "
            "repeated.",
        ),
    ] = None,
    space: Annotated[
        str | None, Option(metavar="NAME", help="List only the trials of this space.")
    ] = None,
    sort: Annotated[
        str | None,
        Option(metavar="NAME", help="Sort by a key, or by a score such as val_bleu, best first."),
    ] = None,
    limit: Annotated[int | None, Option(min=1, help="List only this many trials.")] = None,
    as_json: command_line.Json = False,
) -> None:
    """List the stored trials, with their systems and scores."""
    from mmt.store import queries

    values_by_key = {
        key: value.split(",") for key, value in command_line.parse_settings(where).items()
    }
    summaries = queries.trials(out, values_by_key, space, sort)[:limit]
    if as_json:
        print(json.dumps(summaries))
        return
    if summaries:
        print(_table_of_trials(summaries, sort))
    statuses = Counter(trial["status"] for trial in summaries)
    counts = [f"{count:,} {status}" for status, count in statuses.items()]
    say(", ".join([counted(len(summaries), "trial"), *counts]))


def _table_of_trials(summaries: list[dict[str, Any]], sort: str | None) -> str:
    """Lay out trials with their BLEU on each split, and the column that they are sorted by."""
    wanted_columns = ["id", "status", "system", "seed"]
    for trial in summaries:
        wanted_columns += [f"{split}_bleu" for split in trial["scores"]]
    wanted_columns.append("val_nll")
    if sort:
        wanted_columns.append(sort.removeprefix("-").lower())
    wanted_columns.append("spaces")

    rows = [_values_by_column(trial) for trial in summaries]
    filled_columns: set[str] = set()
    for row in rows:
        filled_columns.update(row)
    header = [name for name in dict.fromkeys(wanted_columns) if name in filled_columns]
    lines = [header]
    for row in rows:
        lines.append([_cell(row.get(name)) for name in header])
    return columns(lines)


def _values_by_column(trial: dict[str, Any]) -> dict[str, Any]:
    """Return all that a column could show of a trial: its keys, its scores and its summary."""
    from mmt.store.stored_trial import flat_scores

    values = trial["config"] | flat_scores(trial["scores"]) | trial
    values["spaces"] = " ".join(trial["spaces"])
    return values


def _cell(value: Any) -> str:
    """Return a value as a table shows it, with four significant digits for a float."""
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def show(
    trial: Annotated[str, Argument(metavar="ID", help="Any unique start of a trial's id.")],
    out: command_line.Out = command_line.RESULTS,
    against: Annotated[
        str | None,
        Option(metavar="ID", help="Compare its system with this trial's, over all their seeds."),
    ] = None,
    as_json: command_line.Json = False,
) -> None:
    """Show one trial: its scores, its model, what produced it, and any failure."""
    from mmt.store import queries

    details = queries.show(trial, out, against)
    if as_json:
        print(json.dumps(details, indent=1))
    elif against:
        print(_comparison_text(details["comparison"]))
    else:
        print(_details_text(details))


def _details_text(trial: dict[str, Any]) -> str:
    """Lay out what `queries.show` returns as paragraphs, and leave out those that are empty."""
    failure = trial["failure"] or {}
    cause = failure.get("cause")
    # The first damaged file is also the cause of the failure, and is not named twice.
    other_damage = [line for line in trial["damage"] if line != cause]
    paragraphs = [
        _table_of_facts(trial),
        _table_of_scores(trial["scores"]),
        " ".join(f"{key}={value}" for key, value in trial["config"].items()),
        "\n".join(f"Warning: {line}" for line in trial["warnings"]),
        "\n".join(other_damage),
        cause,
        failure.get("traceback", "").rstrip(),
    ]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def _table_of_facts(trial: dict[str, Any]) -> str:
    """Lay out what a trial is, where it lies, what produced it, and how far it has come."""
    names = ("id", "status", "system", "folder", "model", "translate")
    facts = {name: trial[name] for name in names}
    facts["spaces"] = " ".join(trial["spaces"])

    provenance = trial["provenance"]
    for name in SHOWN_ORIGIN:
        facts[name] = provenance.get(name)
    facts.update(provenance.get("pretrained", {}))

    if trial["seconds"]:
        facts["time"] = duration(trial["seconds"])
    last_epoch = trial["last_epoch"]
    if last_epoch:
        facts["reached"] = f"epoch {last_epoch['epoch']} ({last_epoch.get('stage')})"
    return columns([[name, str(value)] for name, value in facts.items() if value])


def _table_of_scores(scores: dict[str, dict[str, float]]) -> str:
    """Lay out a trial's main scores, with a row for each split."""
    if not scores:
        return ""
    stored_names: set[str] = set()
    for split_scores in scores.values():
        stored_names.update(split_scores)
    names = [name for name in SHOWN_FIGURES if name in stored_names]
    lines = [["split", *names]]
    for split, split_scores in scores.items():
        lines.append([split] + [_cell(split_scores.get(name)) for name in names])
    return columns(lines)


def _comparison_text(comparison: dict[str, Any]) -> str:
    """Lay out what `mmt show --against` prints: system a against system b, in each metric."""
    splits = " + ".join(comparison["splits"])
    lines = [f"a: {comparison['a']}", f"b: {comparison['b']}", f"on {splits}"]
    for metric, decimals in DECIMALS.items():
        in_metric = comparison.get(metric)
        if not in_metric:
            continue
        score_a = f"a {in_metric['a']:.{decimals}f} ({counted(in_metric['runs'][0], 'seed')})"
        score_b = f"b {in_metric['b']:.{decimals}f} ({in_metric['runs'][1]})"
        outcome = f"{in_metric['verdict']}. {in_metric['note']}".rstrip()
        lines.append(
            f"{metric.upper()}: {score_a}, {score_b}; a - b = {in_metric['text']}: {outcome}"
        )
    lines += [f"Warning: {line}" for line in comparison["warnings"]]
    return "\n".join(lines)


def prune(
    ids: Annotated[
        list[str] | None,
        Argument(
            metavar="[ID]...",
            help="Remove these trials with their training, or these folders of set-aside/.",
        ),
    ] = None,
    out: command_line.Out = command_line.RESULTS,
    spaces: Annotated[
        list[str] | None,
        Option(
            "--space",
            metavar="NAME",
            help="Remove the trials that only this space uses, and keep its report. Repeatable.",
        ),
    ] = None,
    models: Annotated[
        bool,
        Option("--models", help="Remove only the chosen trials' weights, and keep their scores."),
    ] = False,
    unused: Annotated[
        bool,
        Option("--unused", help="Also remove the grid's trials that no space uses any more."),
    ] = False,
    yes: Annotated[
        bool, Option("--yes", help="Really remove it. Without this, it is only listed.")
    ] = False,
    as_json: command_line.Json = False,
) -> None:
    """Free disk space.

    By default it removes finished stages and set-aside results, and keeps all models and scores.
    """
    from mmt.store import queries

    removals = queries.prune(out, ids or [], unused, yes, spaces or [], models)
    if as_json:
        print(json.dumps(removals, indent=1))
    elif removals:
        lines = [[gone["kind"], disk_size(gone["bytes"]), gone["path"]] for gone in removals]
        print(columns(lines))

    total = disk_size(sum(removal["bytes"] for removal in removals))
    if not removals:
        say("There is nothing to remove.")
    elif yes:
        say(f"Freed {total}.")
    else:
        say(f"This would free {total}. Add --yes to remove it.")


def export(
    space: Annotated[str, Argument(metavar="SPACE", help="The name of a space that was run.")],
    out: command_line.Out = command_line.RESULTS,
    to: Annotated[
        Path | None,
        Option(metavar="PATH", help="A new zip file or folder. The default is SPACE.zip."),
    ] = None,
) -> None:
    """Pack what a co-author needs to repeat a space's verdicts.

    That is its scores, its translations, and its validation and test text. It has no models.
    """
    from mmt.store import queries

    written = queries.export(space, out, to)
    print(written["path"])
    ended = written["ended_trials"]
    planned = written["planned_trials"]
    size = disk_size(written["bytes"])
    say(
        f"Exported {counted(ended, 'trial')} of {written['space']} in {size}, with the validation "
        "and test text. Its README.txt gives the command that repeats the verdicts."
    )
    if ended < planned:
        say(f"Warning: only {ended:,} of its {planned:,} trials have ended.")
