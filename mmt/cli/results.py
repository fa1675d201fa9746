"""`mmt trials`, `mmt show`, `mmt prune` and `mmt export`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mmt.support import command_line
from mmt.support.console import columns, counted, disk_size, duration, say

FIGURES = ("bleu", "chrf", "nll", "wrong_image_bleu", "wrong_image_nll", "gate_mean")


def trials(
    out: command_line.Out = command_line.RESULTS,
    where: Annotated[
        list[str] | None,
        Option("--where", "--set", metavar="KEY=V[,V...]", help="A key, or status. Repeatable."),
    ] = None,
    space: Annotated[str | None, Option(metavar="NAME", help="Only that space's.")] = None,
    sort: Annotated[
        str | None, Option(metavar="NAME", help="A key, or a score such as val_bleu. Best first.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, help="Only this many.")] = None,
    as_json: command_line.Json = False,
) -> None:
    """List the stored trials, of every space."""
    from mmt.store import queries

    wanted = {key: value.split(",") for key, value in command_line.parse_settings(where).items()}
    found = queries.trials(out, wanted, space, sort)[:limit]
    if as_json:
        return print(json.dumps(found))
    splits = dict.fromkeys(split for trial in found for split in trial["scores"])
    names = [f"{split}_bleu" for split in splits] + ["val_nll"] * bool(splits)
    rows = [_row(trial) for trial in found]
    extra = [sort.removeprefix("-").lower()] if sort else []
    header = list(dict.fromkeys(["id", "status", "system", "seed", *names, *extra, "spaces"]))
    header = [name for name in header if any(name in row for row in rows)]
    if rows:
        print(columns([header, *([_text(row.get(name)) for name in header] for row in rows)]))
    statuses = Counter(trial["status"] for trial in found)
    say(", ".join([counted(len(found), "trial"), *(f"{n:,} {s}" for s, n in statuses.items())]))


def _row(trial: dict[str, Any]) -> dict[str, Any]:
    scores = {f"{s}_{k}": v for s, figures in trial["scores"].items() for k, v in figures.items()}
    return trial["config"] | scores | trial | {"spaces": " ".join(trial["spaces"])}


def _text(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def show(
    trial: Annotated[str, Argument(metavar="ID", help="Any unique start of a trial's id.")],
    out: command_line.Out = command_line.RESULTS,
    against: Annotated[
        str | None, Option(metavar="ID", help="Compare their systems, with all their seeds.")
    ] = None,
    as_json: command_line.Json = False,
) -> None:
    """One trial: its scores, model, origin and any failure."""
    from mmt.store import queries

    found = queries.show(trial, out, against)
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        print(_comparison(found["comparison"]) if against else _details(found))


def _details(trial: dict[str, Any]) -> str:
    origin, last, failure = trial["provenance"], trial["last_epoch"], trial["failure"] or {}
    facts = {name: trial[name] for name in ("id", "status", "system", "folder", "model")}
    facts |= {"translate": trial["translate"], "spaces": " ".join(trial["spaces"])}
    facts |= {name: origin.get(name) for name in ("corpus", "started", "device", "precision")}
    facts |= {"commit": origin.get("commit"), **origin.get("pretrained", {})}
    facts |= {"time": trial["seconds"] and duration(trial["seconds"])}
    facts |= {"reached": last and f"epoch {last['epoch']} ({last.get('stage')})"}
    shown = [
        name for name in FIGURES if any(name in figures for figures in trial["scores"].values())
    ]
    scores = [
        [s, *(_text(figures.get(n)) for n in shown)] for s, figures in trial["scores"].items()
    ]
    paragraphs = [
        columns([[name, str(value)] for name, value in facts.items() if value]),
        columns([["split", *shown], *scores]) if scores else "",
        " ".join(f"{key}={value}" for key, value in trial["config"].items()),
        "\n".join(f"Warning: {line}" for line in trial["warnings"]),
        "\n".join(line for line in trial["damage"] if line != failure.get("cause")),
        "\n\n".join(filter(None, [failure.get("cause"), failure.get("traceback", "").rstrip()])),
    ]
    return "\n\n".join(filter(None, paragraphs))


def _comparison(found: dict[str, Any]) -> str:
    lines = [f"a: {found['a']}", f"b: {found['b']}", f"on {' + '.join(found['splits'])}"]
    for metric, digits in {"bleu": 2, "nll": 3}.items():
        if row := found.get(metric):
            a = f"a {row['a']:.{digits}f} ({counted(row['runs'][0], 'seed')})"
            b = f"b {row['b']:.{digits}f} ({row['runs'][1]})"
            outcome = f"{row['verdict']}. {row['note']}".rstrip()
            lines.append(f"{metric.upper()}: {a}, {b}; a - b = {row['text']}: {outcome}")
    return "\n".join(lines + [f"Warning: {line}" for line in found["warnings"]])


def prune(
    ids: Annotated[
        list[str] | None,
        Argument(
            metavar="[ID]...",
            help="Only these trials, with their training, or these folders of set-aside/.",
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
        Option("--unused", help="Also the grid's trained trials that no space here uses any more."),
    ] = False,
    yes: Annotated[bool, Option("--yes", help="Remove it. Otherwise it is only listed.")] = False,
    as_json: command_line.Json = False,
) -> None:
    """Free disk space.

    By default it removes finished stages and set-aside results, and keeps all models and scores.
    """
    from mmt.store import queries

    found = queries.prune(out, ids or [], unused, yes, spaces or [], models)
    if as_json:
        print(json.dumps(found, indent=1))
    elif found:
        print(
            columns(
                [
                    [removal["kind"], disk_size(removal["bytes"]), removal["path"]]
                    for removal in found
                ]
            )
        )
    total = disk_size(sum(removal["bytes"] for removal in found))
    if not found:
        say("There is nothing to remove.")
    else:
        say(f"Freed {total}." if yes else f"This would free {total}. Add --yes to remove it.")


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
