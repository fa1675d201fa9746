"""`mmt audit` on another toolkit's files. It needs no torch."""

from pathlib import Path
from typing import Any

import numpy as np

from mmt.cli.audit_report import most_changed, write_report
from mmt.cli.audit_text import Shown, contrastive_result, verdict_text
from mmt.cli.scoring import Scoring, metric_named
from mmt.data.cache import BAD_ARRAY, new_array
from mmt.data.image_names import image_name
from mmt.data.text import read_aligned
from mmt.errors import InputError
from mmt.scoring.audit import TEXT_ONLY, WRONG, Measured, judge
from mmt.scoring.contrastive import accuracy_interval, hits_by_outputs
from mmt.scoring.metrics import mean_of
from mmt.scoring.outputs import read_outputs, read_scores
from mmt.scoring.sentence_metrics import label_of
from mmt.support.console import counted, say, track
from mmt.support.files import replacing, write_text
from mmt.support.randomness import stream
from mmt.vision.banks import Bank, derangement
from mmt.vision.order import first_equal_rows

Sides = list[list[Path]]  # the files of --right, --wrong and --text-only
Facts = dict[str, Any]
CLEARLY_NEARER = 0.25


def of_scores(sides: Sides, lower_is_better: bool, margin: float | None) -> tuple[Measured, Facts]:
    _check_distinct(sides)
    scores = [read_scores(paths, lower_is_better) for paths in sides if paths]
    if len({each.shape[1] for each in scores}) > 1:
        counts = (f"{p[0]} has {x.shape[1]}" for p, x in zip(sides, scores, strict=False))
        raise InputError(f"Line counts differ: {', '.join(counts)}.")
    right, *others = (np.stack([each, np.ones_like(each)], axis=2) for each in scores)
    kind = "score", mean_of, not lower_is_better, margin or 0, 4
    return Measured(*kind, right, _by_run(right, *others)), {"signature": "mean of sentence scores"}


def of_translations(
    sides: Sides,
    ref: list[Path] | None,
    metric_name: str | None,
    margin: float | None,
    source: Path | None,
    language: str | None,
    lowercase: bool,
    normalize: bool,
) -> tuple[Measured, Facts]:
    if not ref:
        raise InputError("Translations need --ref. For sentences' scores, add --scores.")
    _check_distinct(sides)
    metric, paths = metric_named(metric_name or "bleu"), [path for each in sides for path in each]
    scoring = Scoring.read(ref, paths, source, [metric], language, lowercase, normalize)
    counts = np.array([scoring.counts(metric, each) for each in track(scoring.outputs, "Scoring")])
    ends = np.cumsum(list(map(len, sides)))
    right, *others = (each for each in np.split(counts, ends) if len(each))
    rivals, kind = _by_run(right, *others), metric.kind
    lines = np.array([each.lines for each in scoring.outputs[: ends[1]]], object)
    wrong = lines[ends[0] :].reshape(len(right), -1, lines.shape[1])
    facts: Facts = {
        "signature": scoring.signature(metric, scoring.outputs[0]),
        "changed_share": float((wrong != lines[: ends[0], None]).mean()),
        "warnings": scoring.warnings,
        "examples": most_changed(scoring.references, lines[0].tolist(), wrong[0, 0].tolist()),
    }
    margin = kind.margin if margin is None else margin
    described = label_of(metric), kind.of, kind.higher_is_better, margin, kind.digits
    return Measured(*described, right, rivals), facts


def _check_distinct(sides: Sides) -> None:
    for flag, paths in zip(("--right", "--wrong", "--text-only"), sides, strict=True):
        if len({path.resolve() for path in paths}) < len(paths):
            raise InputError(f"{flag} names a file twice, which would count it twice.")


def _by_run(right: np.ndarray, wrong: np.ndarray, *text_only: np.ndarray) -> dict[str, np.ndarray]:
    if len(wrong) % len(right):
        raise InputError(
            f"--wrong needs the same number of shuffles for each of the {len(right)} runs in "
            f"--right, run after run, but has {len(wrong)} in all."
        )
    shuffles = wrong.reshape(len(right), -1, *wrong.shape[1:])
    alike = (wrong[:, None] == right).all(-1).mean(-1)  # (files, runs): the share of equal scores
    for file, shares in enumerate(alike):
        if shares.max() > shares[run := file // shuffles.shape[1]] + CLEARLY_NEARER:
            raise InputError(
                f"File {file + 1} of --wrong stands as a shuffle of run {run + 1}, but is far more "
                f"like run {shares.argmax() + 1}. List each run's shuffles together, in the order "
                "of --right."
            )
    runs, each = counted(len(right), "run"), counted(shuffles.shape[1], "shuffle")
    say(f"{runs}, with {each} averaged in each.")
    return ({TEXT_ONLY: text_only[0][:, None]} if text_only else {}) | {WRONG: shuffles}


def judged(
    measured: Measured, facts: Facts, image_list: Path | None, sides: Sides, out: Path
) -> Shown:
    sentences = measured.right.shape[1]
    images = list(map(image_name, read_aligned([image_list])[0])) if image_list else None
    if images and len(images) != sentences:
        raise InputError(f"{image_list} has {len(images)} lines, for {sentences} sentences.")
    if sentences < 2 or (images and len(set(images)) < 2):
        raise InputError("One sentence, or one image, is too few to audit a system on.")
    verdict, share = judge(measured, images=images), facts.get("changed_share")
    changed = "" if share is None else f"Wrong images changed {share:.1%} of the translations. "
    report = write_report(verdict, facts, sides, out)
    say(f"Report: {report}")
    facts = {key: value for key, value in facts.items() if key != "examples"}
    return verdict.to_json() | facts | {
        "report": str(report)
    }, f"{changed}({facts['signature']})\n\n{verdict_text(verdict)}"


def contrastive_files(ref: list[Path], incorrect: Path, runs: list[Path]) -> Shown:
    """The two rows of a pair have the same two translations, swapped."""
    if ref[1:]:
        raise InputError("A contrastive set has one file of right translations: give one --ref.")
    correct, (wrong, *outputs), _, warnings = read_outputs(ref, [incorrect, *runs])
    hits = np.array([hits_by_outputs(each.lines, correct, wrong.lines) for each in outputs])
    pairs = ["\n".join(sorted(each)) for each in zip(correct, wrong.lines, strict=True)]
    found, text = contrastive_result(*accuracy_interval(hits, pairs), len(pairs), "translations")
    return found | {"warnings": warnings}, text


def write_deranged(
    folder: Path, image_list: Path | None, features: Path | None, shuffles: int
) -> Shown:
    """No line keeps its image, and lines that share one are given the same other one."""
    if not (image_list or features):
        raise InputError("--write-wrong needs --image-list, --features or both.")
    lines, array = read_aligned([image_list])[0] if image_list else [], _rows(features)
    if lines and array is not None and len(lines) != len(array):
        raise InputError(f"{image_list} has {len(lines)} lines, but {features} {len(array)} rows.")
    names = list(map(image_name, lines))
    if not names and array is not None:
        names = list(map(str, first_equal_rows(Bank.of(array))))
    written = []
    for shuffle in range(shuffles):
        order = derangement(names, stream(1, "audit", shuffle))
        if image_list:
            written.append(folder / f"wrong-{shuffle + 1}" / image_list.name.removesuffix(".gz"))
            write_text(written[-1], "".join(f"{lines[row]}\n" for row in order))
        if features and array is not None:
            written.append(folder / f"wrong-{shuffle + 1}" / features.name)
            with replacing(written[-1]) as temporary:
                copy = new_array(temporary, array.dtype, array.shape)
                for row, other in enumerate(order):
                    copy[row] = array[other]
                copy.flush()
    return {"files": list(map(str, written))}, "\n".join(map(str, written))


def _rows(path: Path | None) -> np.ndarray | None:
    """As they are stored, since the other toolkit must read the copies."""
    try:
        array = np.lib.format.open_memmap(path, mode="r") if path else None
    except BAD_ARRAY:
        raise InputError(f"{path} is no whole .npy file of numbers.") from None
    if array is not None and (array.ndim < 2 or array.dtype.kind not in "fiu" or not array.size):
        raise InputError(f"{path} needs a row of numbers for each line, but is {array.shape}.")
    return array
