"""Writing a trainer's jobs out, for users who run them in their own way and bring the outputs back.

This is the body of `mmt controls`. A *trainer* is a user's own training program, and a *job* is one
run of it. There are four systems: one with the real images, and three *controls* that get no
images, noise or shuffled images. `mmt audit` then compares their outputs. The *grid* is `mmt-grid`,
which would otherwise run these jobs itself, each as a *trial*.

FOLDER/SYSTEM/seed-N/data      as a trial of the grid would give it to the trainer
FOLDER/SYSTEM/seed-N/out       empty, for the trainer's outputs
FOLDER/SYSTEM/seed-N/job.sh    calls a trainer on those two
FOLDER/references, sources, image_lists    of each test set, for `mmt audit`
"""

import shlex
from collections.abc import Mapping
from pathlib import Path

from mmt.data.split import Split
from mmt.errors import InputError
from mmt.support.console import counted, say, track
from mmt.support.files import replacing
from mmt.trial.data_folder import DataFolder
from mmt.trial.kinds import key_warnings, trainer_config_of
from mmt.trial.own_trainer.job import Job, TextSet, write_lines
from mmt.trial.own_trainer.trial import OwnTrainerTrial
from mmt.vision.sources import format_features, parse_features

RIGHT = "right"  # the system with the real images. Each is named after its flag of `mmt audit`
EXECUTABLE = 0o755


def write_jobs(
    typed_keys: Mapping[str, str], data: DataFolder, folder: Path, seeds: int
) -> list[str]:
    """Write the jobs of every system and seed. Return the commands that judge their outputs."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Name a new one, so nothing is lost.")
    systems = _keys_of_systems(typed_keys)
    trials = {}
    for seed in range(1, seeds + 1):
        for system, keys in systems.items():
            config = trainer_config_of(keys | {"seed": str(seed)})
            trials[system, seed] = OwnTrainerTrial(config, data)
    with_real_images = trials[RIGHT, 1]
    _check(with_real_images, typed_keys)

    folder.mkdir(parents=True, exist_ok=True)
    for system, seed in track(list(trials), "Writing jobs"):
        with replacing(folder / system / f"seed-{seed}") as job_folder:
            _write_job(trials.pop((system, seed)).job, job_folder)  # which frees its features

    commands = []
    for split in with_real_images.job.wrong_sets:
        commands.append(_audit_command(with_real_images.job, split, folder, list(systems)))
    return commands


def _keys_of_systems(typed_keys: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Return the settings of the system with real images, and of each of its three controls.

    The user's settings are refused if they name a seed, or are themselves those of a control.
    """
    if "seed" in typed_keys:
        raise InputError("Choose the number of seeds with --seeds, and not with the key `seed`.")
    keys = {"audit_shuffles": "1", **typed_keys}
    images = trainer_config_of(keys).images
    if images is None or images.control:
        raise InputError("Give the keys of the system with real images. The controls follow.")
    feature_set = parse_features(images.features)[1]
    return {
        RIGHT: keys,
        "text-only": keys | {"fusion": "none"},
        "noise": keys | {"features": format_features("noise", feature_set)},
        "shuffled": keys | {"features": format_features("shuffled", feature_set)},
    }


def _check(trial: OwnTrainerTrial, typed_keys: Mapping[str, str]) -> None:
    """Refuse the data that the grid would refuse, and give the warnings that it would give."""
    if lack := trial.inputs.missing_features:
        raise InputError(f"{lack} For the photos, pass --set features=photos.")
    trial.inputs.check()
    for line in key_warnings(typed_keys, trial.config) + trial.inputs.describe():
        say(line)
    for split in trial.job.wrong_sets:
        seen = len(trial.job.splits[split].seen_rows)
        if seen == len(trial.job.splits[split]):
            raise InputError(
                f"Every sentence of {split} was met in training, so none can be judged."
            )
        if seen:
            say(f"The jobs' {split} lacks {counted(seen, 'sentence')} that a model has met before.")
    for split in trial.job.without_images:
        say(f"{split} has no images, so only the text-only jobs translate it.")


def _unseen_rows(split: Split) -> list[int]:
    """List the rows of a split that can be judged fairly: those that training does not have."""
    return sorted(set(range(len(split))) - set(split.seen_rows))


def _sets_to_write(job: Job) -> list[TextSet]:
    """Return a job's sets, without the judged sentences that a model has met in training.

    The grid leaves those out as it draws its verdict. `mmt audit` cannot tell them from the rest.
    """
    sets = {text_set.name: text_set for text_set in job.sets}
    for name, wrong_copies in job.wrong_sets.items():
        split = job.splits[name]
        if split.seen_rows:
            for text_set in [job.own_sets[name], *wrong_copies]:
                sets[text_set.name] = text_set.taken(_unseen_rows(split))
    return list(sets.values())


def _write_job(job: Job, job_folder: Path) -> None:
    """Write one job's DATA, its empty OUT, and a script that calls a trainer as the grid would."""
    job.write(job_folder / "data", _sets_to_write(job))
    (job_folder / "out").mkdir()
    lines = [
        "#!/bin/sh",
        "# Run this as `job.sh TRAINER`, where TRAINER is your training program.",
        "set -eu",
        'TRAINER=$(realpath "${1:?Name your training program.}")',
        'JOB=$(dirname "$(realpath "$0")")',
    ]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in job.variables.items()]
    lines += [
        "if nvidia-smi -L >/dev/null 2>&1; then FOUND=cuda; else FOUND=cpu; fi",
        'export MMT_DEVICE="${MMT_DEVICE:-$FOUND}"',
        'cd "$JOB/out"',
        f'exec "$TRAINER" "$JOB/data" "$JOB/out" {job.config.system.seed}',
    ]
    write_lines(job_folder / "job.sh", lines)
    (job_folder / "job.sh").chmod(EXECUTABLE)


def _audit_command(job: Job, split_name: str, folder: Path, systems: list[str]) -> str:
    """Write what `mmt audit` needs to know of one test set, and return the command for it."""
    split = job.splits[split_name]
    name = job.own_sets[split_name].name
    source_language, target_language = job.languages
    files = []  # each with its flag and its lines
    for number, column in enumerate(split.references.columns, 1):
        further = f".ref{number}" if number > 1 else ""
        files.append(("--ref", f"references/{name}{further}.{target_language}", column))
    files.append(("--source", f"sources/{name}.{source_language}", job.own_sets[split_name].source))
    files.append(("--image-list", f"image_lists/{name}.txt", job.images[split_name].ids))

    words = ["mmt audit"]
    for flag, file, lines in files:
        (folder / file).parent.mkdir(exist_ok=True)
        write_lines(folder / file, [lines[row] for row in _unseen_rows(split)])
        words.append(f"{flag} {shlex.quote(str(folder / file))}")

    def outputs(system: str, pattern: str) -> str:
        """Return a shell pattern for one system's translations of this set, over all seeds."""
        return f"{shlex.quote(str(folder / system))}/seed-*/out/{shlex.quote(name)}{pattern}.txt"

    words += [f"--{system} {outputs(system, '')}" for system in systems]
    if job.wrong_sets[split_name]:
        words.append(f"--wrong {outputs(RIGHT, '_wrong[0-9]*')}")
    return " \\\n  ".join(words)
