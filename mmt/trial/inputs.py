"""Checks the text and the image features of a trial, which is one run of a system, before it
runs.

A *fault* would make the result wrong, and stops the trial. A *warning* is told to the user, and is
stored with the result. `Inputs` gathers both for one trial, and `mmt check` calls the functions
below it for a whole data folder.

A *mask* hides source words, so that a model needs the image. *Raw* text is cased and untokenised. A
*pair* is two languages, and a *scored split* is any but training.
"""

import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mmt.backbones import backbone_of
from mmt.config import Config, TrialConfig
from mmt.data.manifest import MANIFEST, manifest_file
from mmt.data.masking import MASK
from mmt.data.overlap import copied_from_validation, is_too_many, repeated_pairs
from mmt.data.split import Split
from mmt.data.tokenizing import sampled
from mmt.errors import InputError, MissingFeatures
from mmt.fusions import fusion_of
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from mmt.trial.extraction import FeatureSet, to_extract
from mmt.vision.row_order import check_order
from mmt.vision.stored import FeatureFile

LIKE_A_MANIFEST = re.compile(r"corpus\.(ya?ml|json|toml)(\.txt)?", re.IGNORECASE)
MOST_UNKNOWN = 0.2  # the share of sentences that may have a letter which a pretrained model lacks
MOST_LETTERS_SHOWN = 12
Files = dict[str, FeatureFile]  # one set of features, by split


class HiddenWords(NamedTuple):
    """How much of a corpus's source text a mask hides."""

    hidden: int
    words: int
    example: str

    def __str__(self) -> str:
        share = f"{self.hidden:,} of {self.words:,} source words ({self.hidden / self.words:.1%})"
        return f"The mask hides {share}, as in: {self.example}"


class Inputs:
    """The text and the features of one trial. Each kind of trial adds checks of its own."""

    def __init__(
        self, config: TrialConfig, data: DataFolder, feature_reader: Config | None = None
    ) -> None:
        """`feature_reader` is the config of a model that reads the features which the trial needs.

        It is None if the trial needs no features.
        """
        self.config = config
        self.data = data
        self._reader_config = feature_reader

    def text_faults(self) -> list[str]:
        """List the faults of the text that matter to this kind of trial."""
        return []

    def text_warnings(self) -> list[str]:
        """List the warnings about the text that matter to this kind of trial."""
        return []

    def feature_sets(self) -> list[tuple[DataFolder, str, Files]]:
        """List each set of features that the trial reads, with its data folder and its pair."""
        return feature_sets(self._reader_config, self.data) if self._reader_config else []

    @property
    def missing_features(self) -> MissingFeatures | None:
        """The error that says which image features the trial lacks, or None if it lacks none.

        It is returned and not raised, so that the grid can hold this trial back, tell the user why,
        and run the others.
        """
        return self.data.missing_features(self._reader_config) if self._reader_config else None

    @property
    def has_real_features(self) -> bool:
        """Whether the real features are here, or the trial needs none.

        A trial that trains on noise can run without them, so `missing_features` does not say this.
        """
        if self._reader_config is None:
            return True
        real = self.data.whole.features(self._reader_config, real=True)
        return real is None or real.covers("train")

    def to_extract(self) -> tuple[FeatureSet | None, str | None]:
        """Return the next set of features for the grid to extract, and why the trial must wait.

        Either may be None, as `extraction.to_extract` describes.
        """
        if self._reader_config is None:
            return None, None
        return to_extract(self._reader_config, self.data.whole)

    def check(self, store: Store | None = None) -> None:
        """Refuse inputs that would give a wrong result, whether or not a result is stored."""
        faults = self.text_faults()
        for folder, pair, files in self.feature_sets():
            faults += feature_faults(folder, pair, folder.splits(pair), files, store)
        if faults:
            raise InputError("\n".join(dict.fromkeys(faults)))

    @cached_property
    def warnings(self) -> list[str]:
        """Every warning about the text, the mask and the features, each once."""
        lines = text_warnings(self.data, self.config.system.pair) + self.text_warnings()
        for split in self.data.unmasked(self.config):
            lines.append(f"{split} is left out, since the mask has no lines for it.")
        if self.hidden_words and not self.hidden_words.hidden:
            lines.append("The mask hides no word of this corpus.")
        for _, _, files in self.feature_sets():
            for file in files.values():
                lines += file.assumed
        return list(dict.fromkeys(lines))

    @cached_property
    def hidden_words(self) -> HiddenWords | None:
        """How much the mask hides, if the trial has one."""
        if self.config.system.mask == "none":
            return None
        return hidden_words(self.config, self.data)

    def describe(self) -> list[str]:
        """Return what to tell the user before the trial starts."""
        lines = [str(self.hidden_words)] if self.hidden_words else []
        return lines + [f"Warning: {warning}" for warning in self.warnings]


class ModelInputs(Inputs):
    """The inputs of a trial that trains one of our own models."""

    config: Config

    def __init__(self, config: Config, data: DataFolder) -> None:
        super().__init__(config, data, feature_reader=config)

    @cached_property
    def _unknown_letters(self) -> list["UnknownLetters"]:
        return unknown_letters(self.config, self.data)

    @property
    def _splits(self) -> dict[str, Split]:
        """The corpus's splits. A corpus that cannot be trained on is refused."""
        self.data.check_trainable(self.config.system.pair)
        return self.data.splits(self.config.system.pair)

    def text_faults(self) -> list[str]:
        """List the splits that copy training, and the languages that the model cannot spell."""
        validates = not self.config.trains_nothing
        faults = overlap_faults(self.data, self._splits, validates)
        return faults + letter_faults(self._unknown_letters)

    def text_warnings(self) -> list[str]:
        """Warn of sentences and images that training has too, and of text that is read badly."""
        config = self.config
        lines = overlap_warnings(self._splits)
        lines += [unknown.message for unknown in self._unknown_letters]
        # Only a model that is given each sentence's own image can recognise one from training.
        if config.images and fusion_of(config).kind.own_image == "always":
            lines += repeated_image_warnings(self.data.text(config))
        if backbone_of(config).kind.codec.is_raw:
            lines += raw_form_warnings(self.data, config.system.pair)
        return lines


# Text


def hidden_words(config: TrialConfig, data: DataFolder) -> HiddenWords:
    """Count the source words that a trial's mask hides, so that the user sees what it does."""
    left_out = data.unmasked(config)
    sentences = []
    for name, split in data.splits(config.system.pair).items():
        if name not in left_out:
            sentences += split.source
    masked = list(map(data.mask(config).apply, sentences))

    masks_before = sum(sentence.count(MASK) for sentence in sentences)  # a corpus may have its own
    masks_after = sum(sentence.count(MASK) for sentence in masked)
    words = sum(len(sentence.split()) for sentence in sentences)
    example = next((sentence for sentence in masked if MASK in sentence), masked[0])
    return HiddenWords(masks_after - masks_before, words, example)


def text_warnings(data: DataFolder, pair: str) -> list[str]:
    """List the warnings from reading a corpus, such as those of files that were passed over."""
    data.survey(pair)  # reading the splits is what finds them
    lines = list(data.corpus(pair).warnings)
    for path, reason in misnamed(data).items():
        lines.append(f"{path.name}: passed over, since {reason}.")
    return lines


def misnamed(data: DataFolder) -> dict[Path, str]:
    """Find the files that look like a `corpus.yaml` but are not read, each with the reason."""
    manifest = manifest_file(data.root)
    found = {}
    for path in sorted(data.root.iterdir()):
        if LIKE_A_MANIFEST.fullmatch(path.name) and path != manifest:
            found[path] = f"only {manifest.name} is read"
    return found


def overlap_warnings(splits: dict[str, Split]) -> list[str]:
    """Say how many sentences of each scored split a model has met before."""
    warnings = []
    for name, split in splits.items():
        if not split.seen_rows:
            continue
        where = "train or val" if copied_from_validation(split, splits) else "train"
        warnings.append(
            f"{len(split.seen_rows):,} of {len(split):,} source sentences in {name} are also in "
            f"{where} (first: line {split.seen_rows[0] + 1}). The scores of {name} include them, "
            "and verdicts leave them out."
        )
    return warnings


def repeated_image_warnings(splits: dict[str, Split]) -> list[str]:
    """Say how many images of each scored split are in training too."""
    training_images = set(splits["train"].image_ids)
    warnings = []
    for name, split in splits.items():
        images = set(split.image_ids)
        repeated = images & training_images
        if name != "train" and repeated:
            warnings.append(
                f"{len(repeated):,} of {len(images):,} images in {name} are also in train, so a "
                "model may gain just by recognising them. Noise and shuffled images repeat in the "
                "same way."
            )
    return warnings


def overlap_faults(data: DataFolder, splits: dict[str, Split], validates: bool = True) -> list[str]:
    """Return a fault for each split that is largely a copy of the training set.

    With `validates`, a model is chosen on the validation set, so a test set that copies validation
    is a fault too. Nothing is a fault if `corpus.yaml` allows the overlap.
    """
    if data.manifest.overlap:
        return []
    consequences = {"train": "its scores would measure memory"}
    if validates and "val" in splits:
        consequences["val"] = "a model would be tested on the sentences that it was chosen on"

    faults = []
    for original, consequence in consequences.items():
        for name, split in splits.items():
            if name in ("train", original):
                continue
            rows = repeated_pairs(split, splits[original])
            if is_too_many(rows, split):
                faults.append(
                    f"{len(rows):,} of the {len(split):,} sentences in {name} are in {original} "
                    f"too, with the same translation, so {consequence}. Remove them from "
                    f"{original} or, if that is meant, write `overlap: true` in {MANIFEST}."
                )
    return faults


def raw_form_warnings(data: DataFolder, pair: str) -> list[str]:
    """Warn a system that reads raw text if some lines exist only in their tokenised form."""
    lacking = data.without_raw_form(pair)
    if not lacking:
        return []
    return [
        f"Some lines have no raw form ({', '.join(lacking)}). A model that reads raw text gets "
        "them detokenised, in the case that they have."
    ]


class UnknownLetters(NamedTuple):
    """Letters of one language of the corpus that a pretrained model's tokeniser lacks."""

    share: float  # of the sentences, that have any of them
    message: str


def unknown_letters(config: Config, data: DataFolder) -> list[UnknownLetters]:
    """Find, on a sample of each side, the letters that a pretrained model cannot read or write.

    The list has an entry for each language that has such letters. It is empty for a model that is
    trained from scratch.
    """
    backbone = backbone_of(config).kind
    if not backbone.base_revision():  # any other model learns its vocabulary from the corpus
        return []
    codec = backbone.codec_for(config, [], [])
    sources: list[str] = []
    targets: list[str] = []
    for split in data.text(config).values():
        sources += split.source
        targets += split.target or []

    found = []
    languages = config.system.pair.split("-")
    for side, (verb, sentences) in enumerate([("read", sources), ("write", targets)]):
        sample = sampled(sentences)
        affected = [sentence for sentence in sample if codec.has_unknown(sentence, side)]
        if not affected:
            continue
        letters = sorted(set("".join(affected)) - {" "})
        lacking = [letter for letter in letters if codec.has_unknown(letter, side)]
        share = len(affected) / len(sample)
        message = (
            f"{config.system.backbone} cannot {verb} {share:.1%} of the '{languages[side]}' "
            f"sentences: its tokeniser lacks {' '.join(lacking[:MOST_LETTERS_SHOWN])}."
        )
        found.append(UnknownLetters(share, message))
    return found


def letter_faults(unknown: list[UnknownLetters]) -> list[str]:
    """Return a fault for each language of which a pretrained model lacks too many letters."""
    remedy = "Choose a model that knows this language."
    return [f"{letters.message} {remedy}" for letters in unknown if letters.share > MOST_UNKNOWN]


# Features


def feature_sets(config: Config, data: DataFolder) -> list[tuple[DataFolder, str, Files]]:
    """List the sets of features that a model reads, each with its data folder and its pair.

    The files are whole, with nothing held out, since their rows are checked against the corpus.
    """
    source = data.whole.features(config)
    if source is None:
        return []
    folder, pair = data.whole.pictured(config)
    sets = [(folder, pair, source.files)]
    if source.objects:
        sets.append((folder, pair, source.objects.files))
    return sets


def feature_faults(
    data: DataFolder, pair: str, splits: dict[str, Split], files: Files, store: Store | None = None
) -> list[str]:
    """Return a fault for each file of features that would give a sentence the wrong image.

    Either the file's rows are out of order, or its photos have changed since it was extracted. The
    order counts as wrong if the file was used before with the same lines in another order. So this
    also writes: it notes the order at a file's first use, in the cache and in any `store`.
    """
    faults = []
    for name, file in files.items():
        try:
            check_order(splits[name], file, store.orders if store else None)
        except InputError as error:
            faults.append(str(error))
        changed = _changed_photos(data, pair, file)
        if changed:
            faults.append(
                f"{file.path} was made from other photos than those now under {len(changed):,} of "
                f"its names, such as '{changed[0]}'. Run `mmt features` again, or put them back."
            )
    return faults


def _changed_photos(data: DataFolder, pair: str, file: FeatureFile) -> list[str]:
    """Name the photos that have changed since a file was extracted, as far as that is known."""
    if file.record is None:
        return []
    try:
        return data.changed_photos(pair, file.record)
    except InputError:  # the photos cannot be read, and training does not need them
        return []
