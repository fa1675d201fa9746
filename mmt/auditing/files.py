"""Auditing another toolkit's output files, and writing wrong images for it. It needs no torch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmt.data.cache import BAD_ARRAY, new_array
from mmt.data.names import image_name
from mmt.data.text import read_aligned
from mmt.errors import InputError
from mmt.scoring.audit import Audit, Measured, judge_audit
from mmt.scoring.bootstrap import Runs
from mmt.scoring.contrastive import accuracy_interval, hits_by_outputs
from mmt.scoring.doubts import find_doubts
from mmt.scoring.false_gains import judge_translations
from mmt.scoring.metrics import bleu_counts, bleu_of
from mmt.scoring.output_files import FileOptions, read_outputs
from mmt.scoring.scored_files import Sides, metric_named
from mmt.scoring.sentence_metrics import scale_of
from mmt.scoring.split_scores import RIGHT, wrong_images
from mmt.scoring.verdict import TEXT_ONLY, WRONG
from mmt.support.console import counted, say
from mmt.support.files import replacing, write_text
from mmt.support.randomness import stream
from mmt.vision.banks import Bank, derangement
from mmt.vision.same_images import names_by_content

CLEARLY_NEARER = 0.25


def audit_scores(sides: Sides, image_list: Path | None) -> Audit:
    """The sides are the runs with the right images, their shuffles, and any text-only runs."""
    _check_shuffles(*sides.counts[:2])
    return judge_audit([_measured(sides, sides.groups(image_list))])


def audit_translations(sides: Sides, pair: str, image_list: Path | None) -> Audit:
    """As `audit_scores`, for files whose text can show that a gain is false."""
    _check_shuffles(*sides.counts[:2])
    groups, languages = sides.groups(image_list), pair.split("-")
    counts = [
        np.array([bleu_counts(lines, sides.references, languages[1]) for lines in files])
        for files in sides.translations
    ]
    in_bleu = replace(sides, scale=scale_of(metric_named("bleu")), statistic=bleu_of, counts=counts)
    doubtful = _doubtful(sides, languages)
    return judge_translations([_measured(sides, groups)], _measured(in_bleu, groups), doubtful)


def _measured(sides: Sides, groups: list[str] | None) -> Measured:
    right, wrong, *text_only = sides.counts
    others = {}
    if text_only:
        others[TEXT_ONLY] = Runs(text_only[0][:, None], sides.statistic, groups)
    by_run = wrong.reshape(len(right), -1, *wrong.shape[1:])  # (runs, shuffles, sentences, C)
    others[WRONG] = Runs(by_run, sides.statistic, groups)
    return Measured(sides.scale, Runs(right[:, None], sides.statistic, groups), others)


def _doubtful(sides: Sides, languages: list[str]) -> dict[str, np.ndarray]:
    """Mark, for each rival, the sentences with an output that may be no translation.

    The sources are unknown and may have been masked, so an unrelated output raises no doubt. A
    text-only model may then rightly write one sentence for all, so only its blank lines do.
    """
    right, wrong, *text_only = sides.translations
    shuffles = len(wrong) // len(right)
    of_wrong = np.zeros(len(sides.references), bool)
    of_text_only = of_wrong.copy()
    for run, lines in enumerate(right):
        outputs = {RIGHT: lines}
        for shuffle in range(shuffles):
            outputs[wrong_images(shuffle)] = wrong[run * shuffles + shuffle]
        doubts = find_doubts(outputs, sides.references, languages, None, may_guess=True)
        of_text_only[list(doubts[RIGHT])] = True
        for rows in doubts.values():
            of_wrong[list(rows)] = True
    for lines in text_only[0] if text_only else []:
        of_text_only |= np.array([not line for line in lines])
    return {WRONG: of_wrong, TEXT_ONLY: of_text_only}


def changed_share(sides: Sides) -> float:
    """The share of translations that wrong images changed."""
    right, wrong = (np.array(files, object) for files in sides.translations[:2])
    return float((wrong.reshape(len(right), -1, right.shape[1]) != right[:, None]).mean())


def _check_shuffles(right: np.ndarray, wrong: np.ndarray) -> None:
    """Refuse files of --wrong that are not listed run after run. Both are (files, sentences, C)."""
    if len(wrong) % len(right):
        raise InputError(
            f"--wrong needs the same number of shuffles for each of the {len(right)} runs in "
            f"--right, run after run, but has {len(wrong)} in all."
        )
    shuffles = len(wrong) // len(right)
    alike = (wrong[:, None] == right).all(-1).mean(-1)  # (files, runs): the share of equal scores
    for file, shares in enumerate(alike):
        if shares.max() > shares[run := file // shuffles] + CLEARLY_NEARER:
            raise InputError(
                f"File {file + 1} of --wrong stands as a shuffle of run {run + 1}, but is far more "
                f"like run {shares.argmax() + 1}. List each run's shuffles together, in the order "
                "of --right."
            )
    runs, each = counted(len(right), "run"), counted(shuffles, "shuffle")
    say(f"{runs}, with {each} averaged in each.")


def contrastive_accuracy(
    ref: list[Path], incorrect: Path, runs: list[Path], options: FileOptions
) -> dict[str, Any]:
    """The two rows of a pair have the same two translations, swapped."""
    if ref[1:]:
        raise InputError("A contrastive set has one file of right translations: give one --ref.")
    correct, (wrong, *outputs), _, warnings = read_outputs(ref, [incorrect, *runs], options)
    hits = np.array([hits_by_outputs(output.lines, correct, wrong.lines) for output in outputs])
    pairs = ["\n".join(sorted(pair)) for pair in zip(correct, wrong.lines, strict=True)]
    accuracy, low, high = accuracy_interval(hits, pairs)
    found = {"accuracy": accuracy, "sentences": len(pairs), "low": low, "high": high}
    return found | {"judged_by": "translations", "warnings": warnings}


def write_deranged(
    folder: Path, image_list: Path | None, features: Path | None, shuffles: int
) -> list[Path]:
    """No line keeps its image, and lines that share one are given the same other one."""
    if not (image_list or features):
        raise InputError("--write-wrong needs --image-list, --features or both.")
    lines, array = read_aligned([image_list])[0] if image_list else [], _rows(features)
    if lines and array is not None and len(lines) != len(array):
        raise InputError(f"{image_list} has {len(lines)} lines, but {features} {len(array)} rows.")
    names = list(map(image_name, lines))
    if array is not None:
        names = names or [str(row) for row in range(len(array))]
        names = names_by_content(names, Bank.of(array).row_hashes())
    written = []
    for shuffle in range(shuffles):
        order = derangement(names, stream(1, "audit", shuffle))
        if image_list:
            written.append(folder / wrong_images(shuffle) / image_list.name.removesuffix(".gz"))
            write_text(written[-1], "".join(f"{lines[row]}\n" for row in order))
        if features and array is not None:
            written.append(folder / wrong_images(shuffle) / features.name)
            with replacing(written[-1]) as temporary:
                copy = new_array(temporary, array.dtype, array.shape)
                for row, other in enumerate(order):
                    copy[row] = array[other]
                copy.flush()
    return written


def _rows(path: Path | None) -> np.ndarray | None:
    """As they are stored, since the other toolkit must read the copies."""
    try:
        array = np.lib.format.open_memmap(path, mode="r") if path else None
    except BAD_ARRAY:
        raise InputError(f"{path} is no whole .npy file of numbers.") from None
    if array is not None and (array.ndim < 2 or array.dtype.kind not in "fiu" or not array.size):
        raise InputError(f"{path} needs a row of numbers for each line, but is {array.shape}.")
    return array
