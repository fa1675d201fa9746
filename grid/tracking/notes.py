"""The descriptions of runs and experiments. Our lines come first, and a user's own stay."""

import re
import shlex
from itertools import groupby

from grid.report.audience import Audience, failing_frame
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
    """Return the two tags that put these lines of ours in place of the old ones."""
    theirs = typed_by_user(tags)
    ours = [line for line in ours if line]
    while ours and len("\n\n".join([*ours, theirs])) > LONGEST:
        ours.pop()
    return {NOTE: "\n\n".join([*ours, theirs]).strip(), OUR_LINES: " ".join(map(_mark, ours))}


def typed_by_user(tags: dict[str, str]) -> str:
    """Return a description without the lines that we wrote."""
    ours = tags.get(OUR_LINES, "").split()
    lines = tags.get(NOTE, "").splitlines()
    return "\n".join(line for line in lines if not line.strip() or _mark(line) not in ours).strip()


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
    its_line = re.compile(rf"\[The report of [^\]]*{re.escape(guest)}\]")
    others = [part for part in tags.get(NOTE, "").split("\n\n") if not its_line.match(part)]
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


def run_lines(trial: StoredTrial, store: Store, audience: Audience) -> list[str]:
    """Return our lines of a run's description: why it failed, or how to use its model."""
    out = ["--out", str(store.root)] if audience.gets_paths else []
    show = code(shlex.join(["mmt", "show", trial.id, *out]))
    if trial.status == Status.STOPPED:
        return ["**Stopped** before its end. The sweep's own command resumes it."]
    if failure := failure_of(trial, audience):
        failed = f"**{trial.status.capitalize()}.** {text(failure.get('cause', '')[:4000])}"
        return [failed, _failing_line(failure.get("traceback", "")), f"{show} tells more."]
    if trial.status != Status.DONE:
        return []
    if not trial.has_model:
        return [f"It took {duration(trial.seconds)}, and has no model here. {show} tells more."]
    epochs = curve(trial.folder.history_if_whole(), trial.result)
    use = f"{show} says how to translate with it."
    if audience.gets_paths:
        use = f"Translate with {code(trial.translate_command)}"
    lines = [f"It took {duration(trial.seconds)}. {use}"]
    if len(stages := _stage_epochs(epochs)) > 1:
        lines.append(f"Its stages, by epoch: {text('; '.join(stages))}.")
    if gain := stage_gains(trial, epochs).get("BLEU"):
        lines.append(
            "Greedy BLEU on validation went from {:.2f} after likelihood training to {:.2f}. "
            "The final scores use beam search, so compare them only with each other.".format(*gain)
        )
    return lines


def failure_of(trial: StoredTrial, audience: Audience) -> dict[str, str]:
    """Return why it has no scores. Only an error's own words can quote a sentence."""
    if trial.status == Status.FAILED:
        return audience.failure(trial.failure)
    return dict(audience.record(trial.failure))


def _failing_line(traceback: str) -> str:
    frame = failing_frame(traceback)
    if frame is None:
        return ""
    place = code(f"{frame.file}:{frame.line}")
    return f"It failed in {code(frame.function)}, at {place}: {code(frame.statement)}"


def _stage_epochs(epochs: list[Epoch]) -> list[str]:
    spans = []
    for stage, in_stage in groupby(
        (epoch for epoch in epochs if epoch.epoch), lambda epoch: epoch.stage
    ):
        numbers = [str(epoch.epoch) for epoch in in_stage]
        spans.append(f"{stage} {' to '.join(dict.fromkeys([numbers[0], numbers[-1]]))}")
    return spans
