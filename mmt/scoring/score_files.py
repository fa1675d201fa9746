"""Read files that hold a score for each sentence, such as those of the metrics COMET and MetricX.

`mmt compare --scores` and `mmt audit --scores` take such files in place of translations. A metric
that runs as a separate program also hands back its scores in one. A *system* is whatever made the
translations that were scored, and *segment* is COMET's word for a sentence.
"""

import json
import math
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from mmt.data.text import exact_lines, read_aligned
from mmt.errors import InputError
from mmt.support.console import say

# A line that `comet-score` prints: the system's name, the sentence's number and its score.
SEGMENT = re.compile(r"(.*?) ?Segment (\d{1,9}) score: (\S+)$")


def read_scores(paths: list[Path], lower_is_better: bool = False) -> np.ndarray:
    """Return (systems, sentences) scores, from files with a number a line or from COMET or MetricX.

    One file may hold several systems. All must have the same number of sentences.
    """
    systems = []
    line_counts = []  # for a message
    for path in paths:
        for scores in _systems_in(path, lower_is_better):
            systems.append(scores)
            line_counts.append(f"{path} has {len(scores)}")
    if len({len(scores) for scores in systems}) > 1:
        raise InputError(f"Line counts differ: {', '.join(dict.fromkeys(line_counts))}.")
    return np.array(systems)


def _systems_in(path: Path, lower_is_better: bool) -> list[list[float]]:
    """Return the scores of each system in one file, whichever of the formats it has."""
    lines = [" ".join(line.split()) for line in exact_lines(path)]
    if lines and lines[0].startswith("{"):
        return _systems_in_json(path, lines, lower_is_better)
    if printed := _systems_printed_by_comet(path, lines):
        return printed
    return [_numbers(read_aligned([path])[0], path)]


def _systems_in_json(path: Path, lines: list[str], lower_is_better: bool) -> list[list[float]]:
    """Read each system's scores from the JSON that MetricX or COMET writes.

    MetricX writes an object on each line. COMET writes one object, with a list for each system.

    MetricX counts errors, so reading its scores as higher-is-better would reverse every comparison.
    Its file is therefore refused unless `lower_is_better` is set.
    """
    is_metricx = lines[0].endswith("}") and '"prediction"' in lines[0]
    systems = []
    try:
        if is_metricx:
            systems.append([str(json.loads(line)["prediction"]) for line in lines if line])
        else:
            for rows in json.loads(" ".join(lines)).values():
                systems.append([str(row["COMET"]) for row in rows])
    except (ValueError, LookupError, TypeError, AttributeError):
        systems = []
    if not (systems and all(systems)):
        raise InputError(f"{path} is neither COMET's JSON nor MetricX's, or is cut short.")
    if is_metricx and not lower_is_better:
        raise InputError(
            f"{path} has MetricX's scores, which count errors: pass --lower-is-better."
        )
    if len(systems) > 1:
        say(f"{path} holds {len(systems)} systems, each taken as a seed.")
    return [_numbers(scores, path) for scores in systems]


def _systems_printed_by_comet(path: Path, lines: list[str]) -> list[list[float]]:
    """Read each system's scores from what `comet-score` prints, or return [] for any other file.

    A segment that is repeated or missing is refused.
    """
    by_system: dict[str, dict[int, float]] = defaultdict(dict)  # and by the segment's number
    for line_number, line in enumerate(lines, 1):
        match = SEGMENT.match(line)
        if not match:
            continue
        system, segment, score = match.groups()
        if int(segment) in by_system[system]:
            raise InputError(
                f"{path}, line {line_number}: segment {segment} of '{system}' comes twice."
            )
        by_system[system][int(segment)] = _number(score, path, line_number)

    systems = []
    for system, scores in by_system.items():
        first = min(scores)  # Segments may count from 0 or from 1.
        last = max(scores)
        if first > 1 or last - first >= len(scores):
            raise InputError(f"{path} lacks some segments of '{system}'.")
        systems.append([scores[segment] for segment in sorted(scores)])
    if len(systems) > 1:
        say(f"{path} holds {len(systems)} systems, each taken as a seed: {', '.join(by_system)}.")
    return systems


def _numbers(texts: list[str], path: Path) -> list[float]:
    """Parse a score on each line. `path` is only for the message about a bad one."""
    return [_number(text, path, line) for line, text in enumerate(texts, 1)]


def _number(text: str, path: Path, line: int) -> float:
    """Parse one score. Refuse anything but a finite number, and say where it stands."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{path}, line {line}: '{text[:40]}' is not a finite number.")
    return value
