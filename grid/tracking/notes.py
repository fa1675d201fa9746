"""The descriptions of runs and experiments. Our lines come first, and a user's own stay."""

import re
from collections.abc import Iterable

from grid.tracking.metrics import stage_gains
from mmt.scoring.records import curve
from mmt.support.console import duration
from mmt.support.files import digest
from mmt.trial.catalog import StoredTrial

NOTE = "mlflow.note.content"
OUR_LINES = "mlflow.note.generated"  # their hashes. The UI shows no tag that starts with `mlflow.`
LONGEST = 5000
RELEASED_LINK = re.compile(r"\[The report\]\(#/experiments/\S+\)")


def merged(tags: dict[str, str], ours: list[str], released: Iterable[str] = ()) -> dict[str, str]:
    """The two tags to write. `released` are lines that the first release would have written."""
    old = {*tags.get(OUR_LINES, "").split(), *(_mark(line) for line in released)}
    lines = tags.get(NOTE, "").splitlines()
    kept = (
        x for x in lines if not x.strip() or not (_mark(x) in old or RELEASED_LINK.fullmatch(x))
    )
    theirs, ours = "\n".join(kept).strip(), [line for line in ours if line]
    while ours and len("\n\n".join([*ours, theirs])) > LONGEST:
        ours.pop()
    return {NOTE: "\n\n".join([*ours, theirs]).strip(), OUR_LINES: " ".join(map(_mark, ours))}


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


def run_lines(trial: StoredTrial, cause: str) -> list[str]:
    show = code(f"mmt show {trial.id}")
    if trial.status == "stopped":
        return ["**Stopped** before its end. The sweep's own command resumes it."]
    if cause:
        return [f"**{trial.status.capitalize()}.** {text(cause)}", f"{show} tells more."]
    if trial.status != "done":
        return []
    if not trial.has_model:
        return [f"An audit, which took {duration(trial.seconds)}. {show} tells more."]
    epochs = curve(trial.folder.history_if_whole(), trial.result)
    lines = [f"It took {duration(trial.seconds)}. Translate with {code(trial.translate_command)}"]
    if gain := stage_gains(trial, epochs).get("greedy_bleu"):
        lines.append(
            "Greedy BLEU on validation went from {:.2f} after likelihood training to {:.2f}. "
            "The final scores use beam search, so compare them only with each other.".format(*gain)
        )
    return lines
