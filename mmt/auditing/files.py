"""Auditing another toolkit's output files, and writing wrong images for it. It needs no torch."""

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
from mmt.scoring.output_files import read_outputs
from mmt.scoring.scored_files import Sides
from mmt.scoring.split_scores import wrong_images
from mmt.scoring.verdict import TEXT_ONLY, WRONG
from mmt.support.console import counted, say
from mmt.support.files import replacing, write_text
from mmt.support.randomness import stream
from mmt.vision.banks import Bank, derangement
from mmt.vision.row_order import first_equal_rows

CLEARLY_NEARER = 0.25


def audit_sides(sides: Sides, image_list: Path | None) -> Audit:
    """The sides are the runs with the right images, their shuffles, and any text-only runs."""
    groups, (right, wrong, *text_only) = sides.groups(image_list), sides.counts
    counts = {TEXT_ONLY: text_only[0][:, None]} if text_only else {}
    counts[WRONG] = _by_run(right, wrong)
    others = {
        rival: Runs(rival_counts, sides.statistic, groups) for rival, rival_counts in counts.items()
    }
    return judge_audit(
        [Measured(sides.scale, Runs(right[:, None], sides.statistic, groups), others)]
    )


def changed_share(sides: Sides) -> float:
    """The share of translations that wrong images changed."""
    right, wrong = (np.array(files, object) for files in sides.translations[:2])
    return float((wrong.reshape(len(right), -1, right.shape[1]) != right[:, None]).mean())


def _by_run(right: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """(runs, shuffles, sentences, C)."""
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
    return shuffles


def contrastive_accuracy(ref: list[Path], incorrect: Path, runs: list[Path]) -> dict[str, Any]:
    """The two rows of a pair have the same two translations, swapped."""
    if ref[1:]:
        raise InputError("A contrastive set has one file of right translations: give one --ref.")
    correct, (wrong, *outputs), _, warnings = read_outputs(ref, [incorrect, *runs])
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
    if not names and array is not None:
        names = list(map(str, first_equal_rows(Bank.of(array))))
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
