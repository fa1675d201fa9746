"""Writes the descriptions that MLflow shows for runs and experiments.

A description is Markdown, kept in one tag, and users may add to it in MLflow's UI. Our lines come
first, and a user's own lines must survive when we replace ours. To tell the two apart, a second,
hidden tag holds a short hash of each line that we wrote.

A run shows one *trial*, which trains one system with one seed, in one or more *stages*. An
experiment's description has its *verdicts* on whether the image helps. An `Audience` says what the
readers of this MLflow may see, such as local paths or sentences.
"""

import re
import shlex
from itertools import groupby

from grid.report.audience import Audience, failing_frame
from grid.tracking.metrics import changes_after_likelihood
from mmt.store.folders import Store
from mmt.store.records import Epoch, Status
from mmt.store.stored_trial import StoredTrial
from mmt.support.console import duration
from mmt.support.files import digest

NOTE = "mlflow.note.content"
OUR_LINES = "mlflow.note.generated"  # their hashes. The UI shows no tag that starts with `mlflow.`
LONGEST = 5000  # characters, which is MLflow's limit for a tag
LONGEST_PART = 4000  # of one text inside a description, so that there is room for the rest
RUNNING = (
    "**A sweep of this space is running, or was stopped.** Any verdict below is from before it."
)
REMOVED = (
    "**Removed.** Its trial was pruned or set aside, so its model is gone. Its figures stay here."
)


def merged(tags: dict[str, str], our_lines: list[str]) -> dict[str, str]:
    """Return the description's two tags, with `our_lines` in place of our earlier lines.

    `tags` are the present ones, whose lines by the user are kept. If the description would be too
    long, our last lines are dropped, and never the user's.
    """
    users_text = typed_by_user(tags)
    our_lines = [line for line in our_lines if line]
    while our_lines and len("\n\n".join([*our_lines, users_text])) > LONGEST:
        our_lines.pop()
    description = "\n\n".join([*our_lines, users_text]).strip()
    hashes = [_hash_of(line) for line in our_lines]
    return {NOTE: description, OUR_LINES: " ".join(hashes)}


def typed_by_user(tags: dict[str, str]) -> str:
    """Return the description in these tags without the lines that we wrote."""
    our_hashes = tags.get(OUR_LINES, "").split()
    users_lines = []
    for line in tags.get(NOTE, "").splitlines():
        if not line.strip() or _hash_of(line) not in our_hashes:
            users_lines.append(line)
    return "\n".join(users_lines).strip()


def with_first_line(tags: dict[str, str], first_line: str) -> dict[str, str]:
    """Return the two tags that put one more line of ours at the top of a description.

    The mirror uses it to say that a sweep is running, above the verdicts of the last one.
    """
    our_hashes = tags.get(OUR_LINES, "").split()
    our_lines = [first_line]
    for line in tags.get(NOTE, "").splitlines():
        if line != first_line and _hash_of(line) in our_hashes:
            our_lines.append(line)
    return merged(tags, our_lines)


def reporting_run(tags: dict[str, str]) -> str | None:
    """Return the id of the run that holds the report which an experiment's description links to.

    It shows whose verdicts head the description, where several results folders share a server.
    """
    link = re.search(r"\[The report\]\(#/experiments/\w+/runs/(\w+)/", tags.get(NOTE, ""))
    return link[1] if link else None


def with_guest(tags: dict[str, str], folder_id: str, line: str) -> dict[str, str]:
    """Return the tag that ends an experiment's description with a line for one results folder.

    This is for a folder that shares the experiment with another, whose verdicts head the
    description. The line replaces any earlier one of that folder. If there is no room for it,
    no tag is returned.
    """
    earlier_line = re.compile(rf"\[The report of [^\]]*{re.escape(folder_id)}\]")
    paragraphs = tags.get(NOTE, "").split("\n\n")
    kept = [paragraph for paragraph in paragraphs if not earlier_line.match(paragraph)]
    description = "\n\n".join([*kept, line])
    return {NOTE: description} if len(description) <= LONGEST else {}


def _hash_of(line: str) -> str:
    """Return the short hash by which a line is later recognised as ours."""
    return digest(line.strip())[:6]


def text(plain: str) -> str:
    """Escape plain text, so that Markdown shows it on one line just as it is."""
    one_line = " ".join(plain.split())
    escaped = re.sub(r"([\\`*_\[\]#|~])", r"\\\1", one_line)
    return escaped.replace("&", "&amp;").replace("<", "&lt;")


def code(plain: str) -> str:
    """Format a command or a name as Markdown's code, or as text if a backtick would end that."""
    if "`" in plain:
        return text(plain)
    return f"`{' '.join(plain.splitlines())}`"


def run_lines(trial: StoredTrial, store: Store, audience: Audience) -> list[str]:
    """Return our lines of a run's description: why its trial failed, or how to use its model.

    A stopped trial gets a line on how to resume it, and a running one gets none.
    """
    if trial.status == Status.STOPPED:
        return ["**Stopped** before its end. The sweep's own command resumes it."]

    show_words = ["mmt", "show", trial.id]
    if audience.gets_paths:
        show_words += ["--out", str(store.root)]
    show_command = code(shlex.join(show_words))

    failure = failure_of(trial, audience)
    if failure:
        cause = text(failure.get("cause", "")[:LONGEST_PART])
        return [
            f"**{trial.status.capitalize()}.** {cause}",
            _place_of_failure(failure.get("traceback", "")),
            f"{show_command} tells more.",
        ]
    if trial.status != Status.DONE:
        return []

    time_taken = f"It took {duration(trial.seconds)}"
    if not trial.has_model:
        return [f"{time_taken}, and has no model here. {show_command} tells more."]
    if audience.gets_paths:
        how_to_translate = f"Translate with {code(trial.translate_command)}"
    else:
        how_to_translate = f"{show_command} says how to translate with it."
    return [f"{time_taken}. {how_to_translate}", *_lines_on_stages(trial)]


def failure_of(trial: StoredTrial, audience: Audience) -> dict[str, str]:
    """Return why a trial has no scores, with only as much detail as this audience may read.

    The error of a failed trial may quote a sentence of the corpus, so it is filtered more strictly.
    The other causes, divergence and damage, are in our own words. If nothing is wrong, return {}.
    """
    if trial.status == Status.FAILED:
        return audience.failure(trial.failure)
    return dict(audience.record(trial.failure))


def _place_of_failure(traceback: str) -> str:
    """Return a sentence with the function, file and line that raised, or "" if that is unknown."""
    frame = failing_frame(traceback)
    if frame is None:
        return ""
    file_and_line = code(f"{frame.file}:{frame.line}")
    return f"It failed in {code(frame.function)}, at {file_and_line}: {code(frame.statement)}"


def _lines_on_stages(trial: StoredTrial) -> list[str]:
    """Describe a trial of several stages, whose curves MLflow would show as a single one."""
    epochs = trial.epochs()
    lines = []
    spans = _spans_of_stages(epochs)
    if len(spans) > 1:
        lines.append(f"Its stages, by epoch: {text('; '.join(spans))}.")
    bleu = changes_after_likelihood(trial, epochs).get("BLEU")
    if bleu:
        lines.append(
            f"Greedy BLEU on validation went from {bleu.start:.2f} after likelihood training to "
            f"{bleu.end:.2f}. The final scores use beam search, so compare them only with each "
            "other."
        )
    return lines


def _spans_of_stages(epochs: list[Epoch]) -> list[str]:
    """Return each stage with its first and last epoch, such as `mle 1 to 20`."""
    trained_epochs = [epoch for epoch in epochs if epoch.epoch > 0]
    spans = []
    for stage, stage_epochs in groupby(trained_epochs, key=lambda epoch: epoch.stage):
        numbers = [epoch.epoch for epoch in stage_epochs]
        if numbers[0] == numbers[-1]:
            spans.append(f"{stage} {numbers[0]}")
        else:
            spans.append(f"{stage} {numbers[0]} to {numbers[-1]}")
    return spans
