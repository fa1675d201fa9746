"""What is wrong with a trial's text and features: the faults that stop it, and the warnings."""

import re
from pathlib import Path
from typing import NamedTuple

from mmt.backbones import backbone_of
from mmt.config import Config, TrialConfig
from mmt.data.corpus import Split
from mmt.data.manifest import MANIFEST, manifest_file
from mmt.data.masking import MASK
from mmt.data.overlap import copied_from_validation, is_too_many, repeated_pairs
from mmt.data.tokenizing import sampled
from mmt.errors import InputError
from mmt.fusions import fusion_of
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from mmt.vision.row_order import check_order
from mmt.vision.stored import FeatureFile

LIKE_A_MANIFEST = re.compile(r"corpus\.(ya?ml|json|toml)(\.txt)?", re.IGNORECASE)
MOST_UNKNOWN = 0.2  # of the sentences, that may have a letter which a pretrained model lacks
Files = dict[str, FeatureFile]  # by split


# Text


class HiddenWords(NamedTuple):
    hidden: int
    words: int
    example: str

    def __str__(self) -> str:
        share = f"{self.hidden:,} of {self.words:,} source words ({self.hidden / self.words:.1%})"
        return f"The mask hides {share}, as in: {self.example}"


def hidden_words(config: TrialConfig, data: DataFolder) -> HiddenWords:
    splits, unmasked = data.splits(config.system.pair), data.unmasked(config)
    lines = [
        line for name, split in splits.items() if name not in unmasked for line in split.source
    ]
    masked = list(map(data.mask(config).apply, lines))
    count = sum(line.count(MASK) for line in masked) - sum(line.count(MASK) for line in lines)
    example = next((line for line in masked if MASK in line), masked[0])
    return HiddenWords(count, sum(len(line.split()) for line in lines), example)


def text_warnings(data: DataFolder, pair: str) -> list[str]:
    data.survey(pair)  # reading the splits finds them
    passed = [f"{path.name}: passed over, since {why}." for path, why in misnamed(data).items()]
    return [*data.corpus(pair).warnings, *passed]


def misnamed(data: DataFolder) -> dict[Path, str]:
    """The files that look like a `corpus.yaml`, and are not read."""
    manifest = manifest_file(data.root)
    alike = (path for path in sorted(data.root.iterdir()) if LIKE_A_MANIFEST.fullmatch(path.name))
    return {path: f"only {manifest.name} is read" for path in alike if path != manifest}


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
    warnings, trained = [], set(splits["train"].image_ids)
    for name, split in splits.items():
        images = set(split.image_ids)
        if name != "train" and (repeated := images & trained):
            warnings.append(
                f"{len(repeated):,} of {len(images):,} images in {name} are also in train, so a "
                "model may gain just by recognising them. Noise and shuffled images repeat in the "
                "same way."
            )
    return warnings


def overlap_faults(data: DataFolder, splits: dict[str, Split], validates: bool = True) -> list[str]:
    """Refuse a split that is largely the training set or, if that is used, the validation set."""
    if data.manifest.overlap:
        return []
    consequences = {"train": "its scores would measure memory"}
    if validates and "val" in splits:
        consequences["val"] = "a model would be tested on the sentences that it was chosen on"
    faults = []
    for other, consequence in consequences.items():
        for name, split in splits.items():
            if name in ("train", other):
                continue
            rows = repeated_pairs(split, splits[other])
            if is_too_many(rows, split):
                faults.append(
                    f"{len(rows):,} of the {len(split):,} sentences in {name} are in {other} too, "
                    f"with the same translation, so {consequence}. Remove them from {other} or, if "
                    f"that is meant, write `overlap: true` in {MANIFEST}."
                )
    return faults


def raw_form_warnings(data: DataFolder, pair: str) -> list[str]:
    if not (lacking := data.without_raw_form(pair)):
        return []
    return [
        f"Some lines have no raw form ({', '.join(lacking)}). A model that reads raw text gets "
        "them detokenised, in the case that they have."
    ]


def image_warnings(config: Config, data: DataFolder) -> list[str]:
    """Warn a trial whose model is given each sentence's own image of those that it has seen."""
    if config.images is None or fusion_of(config).kind.own_image != "always":
        return []
    return repeated_image_warnings(data.text(config))


def feature_sets(config: Config, data: DataFolder) -> list[tuple[DataFolder, str, Files]]:
    source = data.whole.features(config)
    sources = [source, source.objects] if source else []
    return [(*data.whole.pictured(config), source.files) for source in sources if source]


def letter_faults(unknown: list[tuple[float, str]]) -> list[str]:
    remedy = "Choose a model that knows this language."
    return [f"{told} {remedy}" for share, told in unknown if share > MOST_UNKNOWN]


def unknown_letters(config: Config, data: DataFolder) -> list[tuple[float, str]]:
    """For each side that a pretrained model cannot quite read or write: the share, and in words."""
    backbone, found = backbone_of(config).kind, []
    if not backbone.base_revision():
        return []
    codec, splits = backbone.codec_for(config, [], []), data.text(config).values()
    for side, language in enumerate(config.system.pair.split("-")):
        lines = sampled([x for split in splits for x in (split.source, split.target or [])[side]])
        if unknown := [line for line in lines if codec.has_unknown(line, side)]:
            signs = sorted(set("".join(unknown)) - {" "})
            lacking = [sign for sign in signs if codec.has_unknown(sign, side)]
            share, verb = len(unknown) / len(lines), ("read", "write")[side]
            told = (
                f"{config.system.backbone} cannot {verb} {share:.1%} of the '{language}' sentences"
            )
            found.append((share, f"{told}: its tokeniser lacks {' '.join(lacking[:12])}."))
    return found


# Features


def feature_faults(
    data: DataFolder, pair: str, splits: dict[str, Split], files: Files, store: Store | None = None
) -> list[str]:
    """Where a sentence would not get its own image. The rows' order is noted in `store` too."""
    faults = []
    for name, file in files.items():
        try:
            check_order(splits[name], file, store.orders if store else None)
        except InputError as error:
            faults.append(str(error))
        if changed := _changed_photos(data, pair, file):
            faults.append(
                f"{file.path} was made from other photos than those now under {len(changed):,} of "
                f"its names, such as '{changed[0]}'. Run `mmt features` again, or put them back."
            )
    return faults


def _changed_photos(data: DataFolder, pair: str, file: FeatureFile) -> list[str]:
    try:
        return data.changed_photos(pair, file.record) if file.record else []
    except InputError:  # training needs no photos
        return []
