"""Read the output files that a user brings to `mmt audit`, as the runs of several systems.

Each system has a *role*: the model with the right images, or a rival that was trained as text-only,
on noise or on shuffled images. A *run* is one training seed of a system, and gave one file. Each
run of the model may also have translated with *wrong* images, once for each shuffle of them.

`mmt audit` hands these runs on for a *verdict*: whether the model gains from its images. A file's
*counts* are each sentence's numbers, whose sums give a metric's score. A *doubt* is a line that may
be no translation. Nothing here imports torch.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from mmt.data.split import Split
from mmt.errors import InputError
from mmt.scoring.doubts import find_doubts
from mmt.scoring.output_files import FileOptions, OutputFile
from mmt.scoring.scored_files import ScoredFiles, Sides, check_distinct, read_sources
from mmt.scoring.sentence_metrics import Metric
from mmt.scoring.significance import Scale
from mmt.scoring.split_scores import RIGHT, SplitOutputs, SplitScores, score_outputs, wrong_images
from mmt.support.console import counted, say, track

WRONG = "wrong"
TEXT_ONLY = "text-only"
CONTROLS = ("noise", "shuffled")
SPLIT = "test"  # the name of the one test set that the files translate
# A file of --wrong is misplaced if this many more of its scores equal those of another run.
CLEARLY_NEARER = 0.25

FilesByFlag = dict[str, list[Path]]  # by the flag's name, such as right, wrong or text-only
Content = TypeVar("Content")  # of one file


@dataclass(frozen=True)
class OutputRun:
    """What one seed of one system wrote, with its scores."""

    role: str
    seed: int  # its place among the files of its flag, from 1
    files: dict[str, str]  # by the name of the images: right, wrong-1 and so on
    scored: SplitScores
    doubts: dict[str, list[int]] = field(default_factory=dict)  # rows, by the same names


@dataclass(frozen=True)
class OutputRuns:
    """Every run in the user's files, and the test set that they share."""

    runs: list[OutputRun]
    split: Split  # whatever the user did not give is blank in it
    pair: str  # a language that is unknown is empty, as in "-de"
    scale: Scale  # of the metric that the verdict is drawn on
    signature: str  # of that metric
    warnings: list[str]


def read_translation_runs(
    files: FilesByFlag,
    references: list[Path],
    source: Path | None,
    image_list: Path | None,
    metric: Metric,
    margin: float | None,
    options: FileOptions,
) -> OutputRuns:
    """Read files of translations, check them as `mmt compare` does, and score each run."""
    _check_distinct(files)
    paths: list[Path] = []
    for paths_of_flag in files.values():
        paths += paths_of_flag
    metric_source = source if metric.kind.reads_sources else None
    scored_files = ScoredFiles.read(references, paths, metric_source, [metric], options)
    sides = Sides.of_translations(list(files.values()), scored_files, metric, margin)
    shuffles = _shuffles_per_run(dict(zip(files, sides.counts, strict=True)))

    sources = scored_files.sources
    pair = scored_files.pair
    if source and not sources:  # The metric has no use for them, but the report shows them.
        count = len(scored_files.references)
        sources, source_language = read_sources(source, references[0], count)
        pair = source_language + pair
    split = _test_set(scored_files, sources, sides.groups(image_list))

    # The outputs were read in one list, in the order of the flags.
    unassigned = iter(scored_files.outputs)
    outputs = {}
    for flag, paths_of_flag in files.items():
        outputs[flag] = [next(unassigned) for _ in paths_of_flag]
    runs = []
    for role, seed, by_images in track(_by_run(outputs, shuffles), "Scoring each run"):
        runs.append(_translation_run(role, seed, by_images, split, pair))
    return OutputRuns(runs, split, pair, sides.scale, sides.signatures[0], sides.warnings)


def read_score_runs(
    files: FilesByFlag, image_list: Path | None, lower_is_better: bool, margin: float | None
) -> OutputRuns:
    """Read files that hold a score for each sentence, such as COMET's, in place of translations."""
    _check_distinct(files)
    sides = Sides.of_scores(list(files.values()), lower_is_better, margin)
    counts = dict(zip(files, sides.counts, strict=True))
    shuffles = _shuffles_per_run(counts)
    blank_lines = [""] * counts[RIGHT].shape[1]
    split = Split(
        SPLIT, blank_lines, target=None, images=None, content_names=sides.groups(image_list)
    )

    columns = {}
    for flag, counts_of_runs in counts.items():
        names = [str(path.resolve()) for path in files[flag]]
        if len(names) != len(counts_of_runs):  # A file of COMET's may hold several runs.
            names = [", ".join(names)] * len(counts_of_runs)
        columns[flag] = list(zip(names, counts_of_runs, strict=True))

    runs = []
    for role, seed, by_images in _by_run(columns, shuffles):
        scored = SplitScores(SplitOutputs(blank_lines), signatures={"score": sides.signatures[0]})
        columns_of_run = [column for _, column in by_images.values()]
        with_right = columns_of_run[0]
        with_wrong = columns_of_run[1:]
        scored.counts["score"] = with_right
        scored.scores["score"] = float(with_right[:, 0].mean())
        if with_wrong:
            scored.counts["wrong_score"] = np.array(with_wrong)
            scored.scores["wrong_image_score"] = float(np.array(with_wrong)[..., 0].mean())
        file_names = {images: name for images, (name, _) in by_images.items()}
        runs.append(OutputRun(role, seed, file_names, scored))
    unknown_pair = "-"
    return OutputRuns(runs, split, unknown_pair, sides.scale, sides.signatures[0], warnings=[])


def _check_distinct(files: FilesByFlag) -> None:
    """Refuse a flag that names one file twice, which would pass for two runs that agree."""
    check_distinct({f"--{flag}": paths for flag, paths in files.items()})


def _shuffles_per_run(counts: dict[str, np.ndarray]) -> int:
    """Return how many files of --wrong belong to each run. Refuse them if they are out of order.

    `counts` has each flag's (files, sentences, C) counts in some metric.
    """
    if WRONG not in counts:
        return 0
    right = counts[RIGHT]
    wrong = counts[WRONG]
    if len(wrong) % len(right):
        raise InputError(
            f"--wrong needs the same number of shuffles for each of the {len(right)} runs in "
            f"--right, run after run, but has {len(wrong)} in all."
        )
    shuffles = len(wrong) // len(right)

    # A wrong image leaves many translations as they were, so a file resembles its own run.
    is_equal = (wrong[:, None] == right).all(-1)  # (files, runs, sentences)
    for file, equal_shares in enumerate(is_equal.mean(-1)):
        run = file // shuffles
        if equal_shares.max() > equal_shares[run] + CLEARLY_NEARER:
            raise InputError(
                f"File {file + 1} of --wrong stands as a shuffle of run {run + 1}, but is far more "
                f"like run {equal_shares.argmax() + 1}. List each run's shuffles together, in the "
                "order of --right."
            )
    say(f"{counted(len(right), 'run')}, with {counted(shuffles, 'shuffle')} averaged in each.")
    return shuffles


def _by_run(
    by_flag: dict[str, list[Content]], shuffles: int
) -> list[tuple[str, int, dict[str, Content]]]:
    """Regroup the files' contents from flags into runs.

    Each run is a role, a seed, and its contents by the name of their images. Only the runs of
    --right have wrong images, `shuffles` of them each.
    """
    runs = []
    for role, contents in by_flag.items():
        if role == WRONG:
            continue
        for run_index, content in enumerate(contents):
            by_images = {RIGHT: content}
            for shuffle in range(shuffles if role == RIGHT else 0):
                by_images[wrong_images(shuffle)] = by_flag[WRONG][run_index * shuffles + shuffle]
            runs.append((role, run_index + 1, by_images))
    return runs


def _test_set(files: ScoredFiles, sources: list[str], images: list[str] | None) -> Split:
    """Describe the files' test set as a corpus would, so that a report can score it again."""
    references = files.references
    return Split(
        SPLIT,
        source=sources or [""] * len(references),
        target=list(references),
        # Blank sources would all look like a contrastive set's pairs, if they had images.
        images=images if sources else None,
        content_names=images,
        others=references.others,
        # A split is scored by characters only if it keeps its references as they were written.
        originals=references.columns if references.by_characters else [],
        steps=references.steps,
    )


def _translation_run(
    role: str, seed: int, by_images: dict[str, OutputFile], split: Split, pair: str
) -> OutputRun:
    """Score one run's translations, and note those that may be no translations."""
    languages = pair.split("-")
    translations = {images: output.lines for images, output in by_images.items()}
    outputs = SplitOutputs(split.source, translations, steps=by_images[RIGHT].steps)
    scored = score_outputs(outputs, split.references, languages[1])

    # The sources may have been masked, so an output that is unrelated to its reference raises no
    # doubt. A rival may then rightly write one sentence for all, so only its blank lines do.
    if role == RIGHT:
        doubts_by_images = find_doubts(
            translations, split.references, languages, None, may_guess=True
        )
        doubts = {images: list(rows) for images, rows in doubts_by_images.items()}
    else:
        doubts = {RIGHT: [row for row, line in enumerate(translations[RIGHT]) if not line]}
    files = {images: str(output.path.resolve()) for images, output in by_images.items()}
    return OutputRun(role, seed, files, scored, doubts)
