"""All that a user's own training program, the *trainer*, is given for one run, or *job*.

That is its input folder, DATA, and its environment variables. A job has the real images, none, or a
*control*: noise or shuffled images in their place. A test set may also be repeated with *wrong*
images, which are other lines' images. A *contrastive set* gives each sentence a correct and an
incorrect translation to score. A *mask* hides source words, and *raw* text is untokenised.

The grid, which runs whole experiments, runs such a job itself, and `mmt controls` writes jobs out
for users who run their own. Both go through `Job`, so that a control means the same in each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmt.config import Config
from mmt.data.split import Split
from mmt.data.text import composed
from mmt.data.text_forms import Form
from mmt.errors import InputError
from mmt.fusions import FUSIONS
from mmt.resolve import resolve
from mmt.support.files import digest, replacing
from mmt.support.randomness import stream
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.data_folder import DataFolder
from mmt.trial.own_trainer.contrastive import CONTRASTIVE, CORRECT, INCORRECT, ContrastiveInputs
from mmt.trial.own_trainer.images import (
    SplitImages,
    features_by_split,
    photos_by_split,
    real_photos,
)
from mmt.trial.own_trainer.options import OPTION_PREFIX, TrainerConfig
from mmt.vision.banks import derangement

REVISION = 1  # raise it when a trainer is given other files for the same keys and data
OPTION_VARIABLE = "TRAINER_"  # starts the name of each of the trainer's own options


@dataclass(frozen=True)
class TextSet:
    """One set of sentences in a DATA folder."""

    name: str  # of its files
    source: list[str]
    target: list[str] | None  # withheld for a test set
    images: SplitImages | None
    image_rows: np.ndarray | None = None  # whose image each line gets, unless it is its own
    to_translate: bool = True

    @property
    def to_score(self) -> bool:
        """Whether the trainer may write the negative log-likelihood of this set's targets."""
        return self.target is not None and self.name != "train"

    def taken(self, rows: Sequence[int]) -> "TextSet":
        """Return only these lines, each with the image that it had."""
        image_rows = np.arange(len(self.source)) if self.image_rows is None else self.image_rows
        source = [self.source[row] for row in rows]
        target = self.target and [self.target[row] for row in rows]
        return replace(self, source=source, target=target, image_rows=image_rows[list(rows)])


class Job:
    """The inputs of one run of a trainer. Making one reads nothing."""

    def __init__(self, config: TrainerConfig, data: DataFolder) -> None:
        self.config = config
        self.data = data
        self.languages = config.system.pair.split("-")

    @cached_property
    def feature_reader(self) -> Config | None:
        """A config of ours that reads the trainer's features. None for photos and for text-only.

        Through it the features are found, checked and extracted just as they are for our models.
        """
        task = self.config.system
        images = self.config.images
        if images is None or images.are_photos:
            return None
        fusion = _plain_fusion_that_reads("regions" if images.trainer_regions else "pooled")
        keys = {"pair": task.pair, "mask": task.mask, "seed": task.seed}
        return resolve(keys | {"fusion": fusion, "features": images.features})

    @cached_property
    def splits(self) -> dict[str, Split]:
        """The corpus's splits, without any that the mask has no lines for."""
        pair = self.config.system.pair
        self.data.check_trainable(pair)
        unmasked = self.data.unmasked(self.config)
        splits = self.data.splits(pair)
        return {name: split for name, split in splits.items() if name not in unmasked}

    @property
    def without_images(self) -> list[str]:
        """The test sets that are left out, because the trainer needs images and they have none."""
        if self.config.images is None:
            return []
        return [name for name in self.splits if name not in self.images]

    @cached_property
    def contrastive(self) -> ContrastiveInputs | None:
        """The contrastive set that the space names, if any."""
        program = self.config.program
        if not program.trainer_contrastive:
            return None
        images = program.trainer_contrastive_images or None
        weights = program.trainer_contrastive_weights or None
        contrastive = ContrastiveSet(program.trainer_contrastive, images, weights)
        return ContrastiveInputs(contrastive, self.config.system.pair)

    @cached_property
    def images(self) -> dict[str, SplitImages]:
        """The images of each split that has any, and those of the contrastive set."""
        task = self.config.system
        image_options = self.config.images
        if image_options is None:
            return {}
        if self.feature_reader is None:
            real = dict(real_photos(self.data, task.pair))
            if self.contrastive:
                real[CONTRASTIVE] = self.contrastive.photos
            return photos_by_split(real, image_options.control, task.seed)

        source = self.data.features(self.feature_reader)
        assert source is not None
        images = features_by_split(source)
        if self.contrastive:
            images[CONTRASTIVE] = self.contrastive.features(self.feature_reader, self.data, source)
        return images

    @property
    def _shuffles(self) -> int:
        """How often each test set is repeated with wrong images.

        This is 0 for a text-only job, and for a control, whose images are all wrong already.
        """
        image_options = self.config.images
        return (
            image_options.audit_shuffles if image_options and image_options.control is None else 0
        )

    # What decides the trainer's outputs

    @cached_property
    def hashes(self) -> dict[str, Any]:
        """By split, the hashes of the text and of the images that the trainer is given."""
        hashes: dict[str, Any] = {}
        for name, split in self.splits.items():
            hashes[name] = {"text": split.text_digest}
            if self.config.program.trainer_raw or split.written:
                hashes[name]["raw"] = digest(self._sides(name))
            if name in self.images:
                hashes[name]["features"] = self.images[name].fingerprint
        return hashes

    @cached_property
    def identity(self) -> str:
        """A hash of the trainer's script and of all that it is given. No path enters it."""
        config = self.config
        deciding = {
            "revision": REVISION,
            "trainer": [config.script_hash, dict(config.passed_on)],
            "task": [config.system.pair, config.system.seed, self.data.mask(config).to_json()],
            "images": config.images and [config.images.features, self._shuffles],
            "data": self.hashes,
        }
        if self.contrastive:
            images = self.images.get(CONTRASTIVE)
            deciding["contrastive"] = [self.contrastive.sentences, images and images.fingerprint]
        return digest(deciding)

    # Its text

    def _sides(self, name: str) -> tuple[list[str], list[str]]:
        """Return a split's sources and targets, in the form that the trainer is given.

        A corpus that we tokenised ourselves is given as its files have it. Any other is given
        tokenised or, with `trainer_raw`, as raw text.
        """
        split = self.splits[name]
        if split.written:
            source, target = split.written
            return list(map(composed, source)), list(map(composed, target))
        if self.config.program.trainer_raw:
            split = self.data.raw_splits(self.config.system.pair)[name]
        return split.source, list(split.target or [])

    def _masked(self, sentences: list[str]) -> list[str]:
        """Put `<mask>` in place of the source words that the trial hides."""
        if self.config.system.mask == "none":
            return sentences
        is_raw = self.config.program.trainer_raw or bool(self.splits["train"].written)
        mask = replace(self.data.mask(self.config), of_raw_text=is_raw)
        return list(map(mask.apply, sentences))

    @cached_property
    def own_sets(self) -> dict[str, TextSet]:
        """Each split with its own images, by the corpus's name for that split.

        A test set has no targets, so that the trainer cannot see them, and its name starts with
        `test`. A test set that lacks the images which the trainer needs is left out.
        """
        sets = {}
        for name in self.splits:
            if name in self.without_images:
                continue
            source, target = self._sides(name)
            is_test = name not in ("train", "val")
            sets[name] = TextSet(
                name=f"test_{name}" if is_test and not name.startswith("test") else name,
                source=self._masked(source),
                target=None if is_test else target,
                images=self.images.get(name),
                to_translate=name != "train",
            )
        return sets

    @cached_property
    def wrong_sets(self) -> dict[str, list[TextSet]]:
        """By split, its copies with wrong images, which show whether the model uses the image.

        The splits are the test sets that have references or, if there is none, validation.
        """
        with_references = [name for name in self.own_sets if self.splits[name].target]
        tests = [name for name in with_references if name not in ("train", "val")]
        return {name: self._with_wrong_images(self.own_sets[name]) for name in tests or ["val"]}

    def _with_wrong_images(self, original: TextSet) -> list[TextSet]:
        """Copy a set once for each shuffle, so that no line of a copy has its own image.

        A set without images, or with only one, gets no copies.
        """
        if original.images is None or len(set(original.images.ids)) < 2:
            return []
        copies = []
        for shuffle in range(self._shuffles):
            # The same draw as for a model of ours with this seed.
            rows = derangement(
                original.images.ids, stream(self.config.system.seed, "audit", shuffle)
            )
            name = f"{original.name}_wrong{shuffle + 1}"
            copies.append(replace(original, name=name, target=None, image_rows=rows))
        return copies

    def _contrastive_sets(self) -> list[TextSet]:
        """Return the contrastive set three times: to translate, and with each side to score."""
        if self.contrastive is None:
            return []
        sentences = self.contrastive.sentences
        source_form, target_form = map(Form.of, self._sides("train"))
        source_language, target_language = self.languages
        source = source_form.convert(sentences.source, source_language)[0]
        plain = TextSet(CONTRASTIVE, self._masked(source), None, self.images.get(CONTRASTIVE))

        sets = [plain]
        for name, candidates in ((CORRECT, sentences.correct), (INCORRECT, sentences.incorrect)):
            target = target_form.convert(candidates, target_language)[0]
            sets.append(replace(plain, name=name, target=target, to_translate=False))
        return sets

    @cached_property
    def sets(self) -> list[TextSet]:
        """Every set of the DATA folder."""
        sets = list(self.own_sets.values())
        for copies in self.wrong_sets.values():
            sets += copies
        sets += self._contrastive_sets()

        names = [text_set.name for text_set in sets]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"A trainer is given a set named {name}, so rename that split.")
        return sets

    # Handing it over

    def write(self, folder: Path, sets: list[TextSet] | None = None) -> None:
        """Write the DATA folder, whole or not at all.

        `sets` replaces the job's own sets, as when `mmt check` tries a trainer on a few lines.
        """
        sets = sets or self.sets
        source_language, target_language = self.languages
        with replacing(folder) as temporary:
            temporary.mkdir()
            for text_set in sets:
                write_lines(temporary / f"{text_set.name}.{source_language}", text_set.source)
                if text_set.target is not None:
                    write_lines(temporary / f"{text_set.name}.{target_language}", text_set.target)
                if text_set.images:
                    text_set.images.write(temporary, text_set.name, text_set.image_rows)
            to_translate = [text_set.name for text_set in sets if text_set.to_translate]
            to_score = [text_set.name for text_set in sets if text_set.to_score]
            write_lines(temporary / "to_translate.txt", to_translate)
            write_lines(temporary / "to_score.txt", to_score)

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that tell the trainer its task.

        They do not say whether the images are real or a control.
        """
        images = "none"
        if self.config.images:
            images = "photos" if self.config.images.are_photos else "features"
        source_language, target_language = self.languages
        variables = {"MMT_SRC": source_language, "MMT_TGT": target_language, "MMT_IMAGES": images}
        for name, value in self.config.passed_on.items():
            variables[OPTION_VARIABLE + name.removeprefix(OPTION_PREFIX).upper()] = value
        return variables


def _plain_fusion_that_reads(kind: str) -> str:
    """Name a fusion, or image module, of ours that reads only each sentence's own features.

    `kind` is pooled or regions. `Job.feature_reader` needs such a fusion to stand for the trainer.
    """
    for name, fusion in FUSIONS.items():
        if fusion.reads == kind and fusion.own_image == "always" and not fusion.reads_classes:
            return name
    raise AssertionError(f"No fusion reads {kind} features.")


def write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
