"""The descriptions of runs and experiments. Our lines come first, and a user's own stay."""

import re
import shlex
from itertools import groupby

from grid.tracking.metrics import stage_gains
from mmt.store.catalog import StoredTrial
from mmt.store.folders import Store
from mmt.store.records import Epoch, Status, curve
from mmt.support.console import duration
from mmt.support.files import digest

NOTE = "mlflow.note.content"
OUR_LINES = "mlflow.note.generated"  # their hashes. The UI shows no tag that starts with `mlflow.`
LONGEST = 5000
RUNNING = (
    "**A sweep of this space is running, or was stopped.** Any verdict below is from before it."
)
REMOVED = (
    "**Removed.** Its trial was pruned or set aside, so its model is gone. Its figures stay here."
)


def merged(tags: dict[str, str], ours: list[str]) -> dict[str, str]:
    """The two tags to write."""
    old = tags.get(OUR_LINES, "").split()
    kept = (
        line
        for line in tags.get(NOTE, "").splitlines()
        if not line.strip() or _mark(line) not in old
    )
    theirs, ours = "\n".join(kept).strip(), [line for line in ours if line]
    while ours and len("\n\n".join([*ours, theirs])) > LONGEST:
        ours.pop()
    return {NOTE: "\n\n".join([*ours, theirs]).strip(), OUR_LINES: " ".join(map(_mark, ours))}


def with_first_line(tags: dict[str, str], line: str) -> dict[str, str]:
    """The two tags to write, with one more line of ours before those that are there."""
    old = tags.get(OUR_LINES, "").split()
    ours = [own for own in tags.get(NOTE, "").splitlines() if own != line and _mark(own) in old]
    return merged(tags, [line, *ours])


def reporting_run(tags: dict[str, str]) -> str | None:
    """The run that holds the report which an experiment's description starts with."""
    found = re.search(r"\[The report\]\(#/experiments/\w+/runs/(\w+)/", tags.get(NOTE, ""))
    return found[1] if found else None


def with_guest(tags: dict[str, str], guest: str, line: str) -> dict[str, str]:
    """The description with one line at its end for another results folder, if there is room."""
    start = f"[The report of {text(guest)}]"
    others = [x for x in tags.get(NOTE, "").split("\n\n") if not x.startswith(start)]
    note = "\n\n".join([*others, line])
    return {NOTE: note} if len(note) <= LONGEST else {}


def _mark(line: str) -> str:
    return digest(line.strip())[:6]


def text(plain: str) -> str:
    """As one line of Markdown that shows just this."""
    escaped = re.sub(r"([\\`*_\[\]#|~])", r"\\\1", " ".join(plain.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;")


def code(plain: str) -> str:
    return text(plain) if "`" in plain else f"`{' '.join(plain.splitlines())}`"


def run_lines(trial: StoredTrial, store: Store) -> list[str]:
    show = code(shlex.join(["mmt", "show", trial.id, "--out", str(store.root)]))
    if trial.status == Status.STOPPED:
        return ["**Stopped** before its end. The sweep's own command resumes it."]
    if cause := trial.failure.get("cause", "")[:4000]:
        failed = f"**{trial.status.capitalize()}.** {text(cause)}"
        return [failed, _failing_line(trial.failure.get("traceback", "")), f"{show} tells more."]
    if trial.status != Status.DONE:
        return []
    if not trial.has_model:
        return [f"It took {duration(trial.seconds)}, and has no model here. {show} tells more."]
    epochs = curve(trial.folder.history_if_whole(), trial.result)
    lines = [f"It took {duration(trial.seconds)}. Translate with {code(trial.translate_command)}"]
    if len(stages := _stage_epochs(epochs)) > 1:
        lines.append(f"Its stages, by epoch: {text('; '.join(stages))}.")
    if gain := stage_gains(trial, epochs).get("BLEU"):
        lines.append(
            "Greedy BLEU on validation went from {:.2f} after likelihood training to {:.2f}. "
            "The final scores use beam search, so compare them only with each other.".format(*gain)
        )
    return lines


def _failing_line(traceback: str) -> str:
    """The last place in a traceback that is in no installed library."""
    places = re.findall(r'File "(.*)", line (\d+), in (.*)\n +(.*)', traceback)
    own = [place for place in places if "site-packages" not in place[0]] or places
    if not own:
        return ""
    file, line, function, statement = own[-1]
    return f"It failed in {code(function)}, at {code(f'{file}:{line}')}: {code(statement)}"


def _stage_epochs(epochs: list[Epoch]) -> list[str]:
    spans = []
    for stage, in_stage in groupby(
        (epoch for epoch in epochs if epoch.epoch), lambda epoch: epoch.stage
    ):
        numbers = [str(epoch.epoch) for epoch in in_stage]
        spans.append(f"{stage} {' to '.join(dict.fromkeys([numbers[0], numbers[-1]]))}")
    return spans
