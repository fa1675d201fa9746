"""What `mmt check` finds out: what a data folder holds, and everything that is wrong with it.

A trial stops at its first fault. This goes on, so that the user can mend all of them at once.

A *trial* is one training run, and the user describes it with settings, or *keys*. A *fault* would
stop the trial, and a *warning* would not. A *fusion* is the part of a model that brings the image
into the translation network, the *backbone*. A *plug-in* is a user's own code for such a part, and
a *trainer* is a user's own training program. A *pair* is two languages, such as `en-de`.
"""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from mmt.config import Config
from mmt.data.manifest import manifest_file
from mmt.data.overlap import with_seen_rows
from mmt.data.readers.captions import TASK_2
from mmt.data.readers.layout import ONLY_AUDITED
from mmt.data.split import Split
from mmt.errors import InputError
from mmt.fusions import FUSIONS
from mmt.fusions.base import objects_of
from mmt.resolve import resolve
from mmt.speed.hardware import choose
from mmt.support.files import cache_folder
from mmt.trial import inputs
from mmt.trial.data_folder import DataFolder
from mmt.trial.inventory import inventory
from mmt.trial.kinds import config_to_train, keys_of_our_model, trials_to_try
from mmt.trial.plugin_check import check_plugin
from mmt.vision.feature_layouts import FeatureQuery, find_features
from mmt.vision.image_records import EXTRACTION, record_path
from mmt.vision.photo_sources import PhotoSource
from mmt.vision.sources import parse_features
from mmt.vision.stored import LAYERS, FeatureFile, feature_folder

SAMPLED_ROWS = 64  # of a file of features, for the mean and the deviation that are shown


@dataclass
class Survey:
    """The lines that `mmt check` prints."""

    found: list[str] = field(default_factory=list)  # the splits, the features and what can run
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # what each file was read as, or why it was not


def check(folder: DataFolder, settings: dict[str, Any]) -> Survey:
    """Check a data folder for the trial that the user's keys, `settings`, ask for.

    This is the body of `mmt check`. If the user named no language pair and the folder lacks the
    default one, a pair that the folder has is checked, with a warning.
    """
    survey = Survey()
    pair = config_to_train(settings).system.pair
    if "pair" not in map(str.lower, settings):
        default_pair = pair
        pair = folder.own_pair(default_pair)
        if pair != default_pair:
            settings = settings | {"pair": pair}
            survey.warnings.append(
                f"There is no {default_pair}, so {pair} was checked: --set pair={pair}."
            )

    _Checker(folder, pair, settings, survey).check_all()
    survey.warnings = list(dict.fromkeys(survey.warnings))
    survey.faults = list(dict.fromkeys(survey.faults))
    return survey


class _Checker:
    """The steps of checking one pair of a data folder. Each adds what it finds to the survey."""

    def __init__(
        self, folder: DataFolder, pair: str, settings: dict[str, Any], survey: Survey
    ) -> None:
        self.folder = folder
        self.pair = pair
        self.survey = survey
        self.trainer_trials = trials_to_try(settings, folder)
        self.model_keys = keys_of_our_model(settings)
        self.config = resolve(self.model_keys)
        self.splits, survey.faults = folder.survey(pair)
        # What each file was read as. An empty text marks a file as known, and lists nothing for it.
        self.uses: dict[Path, str] = {}

    def check_all(self) -> None:
        """Take every step in turn. A step that needs sound data is skipped after a fault."""
        survey = self.survey
        corpus = self.folder.corpus(self.pair)
        survey.found += map(_describe_split, self.splits.values())
        survey.warnings += inputs.text_warnings(self.folder, self.pair)
        manifest = manifest_file(self.folder.root)
        if manifest.exists():
            self.uses[manifest] = "the corpus's description"
        self.uses |= corpus.uses

        self._check_photos()
        if "train" in self.splits:
            self._check_overlap()
            self._check_models()
        if corpus.untrainable:
            survey.found.append(ONLY_AUDITED)
        if self.config.system.mask != "none" and not survey.faults:
            survey.found.append(str(inputs.hidden_words(self.config, self.folder)))
        if not survey.faults:
            self._try_trainer()

        for path in self.folder.root.glob("features_*/*"):
            if str(path) in str(survey.faults):  # a fault names it, so it is not listed as unread
                self.uses.setdefault(path, "")
        passed_over = corpus.passed | inputs.misnamed(self.folder)
        survey.files = inventory(self.folder.root, self.uses, passed_over)

    def _check_photos(self) -> None:
        """Warn of photos that are missing. That is no fault, since features may do without them."""
        try:
            photo_source = self.folder.photo_source(self.pair)
            for split in self.splits.values():
                if photo_source and split.images:
                    self.survey.warnings += _missing_photo_warnings(photo_source, split)
            for archive in photo_source.archives:
                self.uses.setdefault(archive.path, "photos")
        except InputError as error:
            self.survey.warnings.append(f"{error} Only `mmt features` needs the photos.")

    def _check_overlap(self) -> None:
        """Report the sentences and the images that a scored split shares with training."""
        survey = self.survey
        survey.warnings += inputs.overlap_warnings(with_seen_rows(self.splits))
        if not survey.faults:
            survey.warnings += inputs.repeated_image_warnings(
                self.folder.splits_with_image_ids(self.pair)
            )
        survey.faults += inputs.overlap_faults(self.folder, self.splits)

    def _check_models(self) -> None:
        """Check the features and any pretrained model, and say which fusions can run on them."""
        further_captions = self.folder.root / TASK_2
        if self.pair.startswith("en-") and (further_captions / "raw").is_dir():
            self.uses[further_captions] = "further captions of train, for the retriever"

        configs = self._config_of_each_fusion()
        features = next(config.images.features for config in configs.values() if config.images)
        _, feature_set = parse_features(features)
        object_set = str(self.model_keys.get("objects", objects_of(self.config.fusion))).lower()
        for kind in LAYERS:
            name = object_set if kind == "objects" else feature_set
            self._check_features(FeatureQuery(self.folder.root, name, kind, self.splits))
        self._check_pretrained_model()
        if self.survey.faults:
            return

        self._say_which_fusions_can_run(configs, features)
        if self.config.plug_ins and not self.folder.missing_features(self.config):
            self._try_plug_ins()

    def _config_of_each_fusion(self) -> dict[str, Config]:
        """Return a config for each built-in fusion that suits the backbone, and the user's own.

        The configs are by the fusion's name, and all have the user's other keys. They let `mmt
        check` say which fusions can run on this folder's features. They also give the name of the
        set of features where the user's own config is text-only.
        """
        config = self.config
        keys = self.model_keys
        if "fusion" in config.plug_ins:  # a built-in fusion would refuse the plug-in's options
            own_options = {key.lower() for key in vars(config.fusion)}  # the fusion's options
            keys = {key: value for key, value in keys.items() if key.lower() not in own_options}
        backbone_class = config.components["backbone"].kind
        configs = {}
        for name, fusion in FUSIONS.items():
            suits_backbone = not fusion.unfit(backbone_class)
            if suits_backbone:
                configs[name] = resolve(keys | {"fusion": name})
        configs[config.system.fusion] = config
        return configs

    def _check_features(self, query: FeatureQuery) -> None:
        """Describe each file of one set of features, and report what is wrong with it or absent."""
        survey = self.survey
        files, faults = find_features(query)
        survey.faults += faults
        for split, file in files.items():
            try:
                survey.found.append(f"{split}: {query.kind} {_describe_features(file)}")
            except InputError as error:
                survey.faults.append(str(error))
        if files and not faults:
            for split in query.splits:
                if split not in files:
                    survey.warnings.append(f"{split} has no {query.kind} features.")
        for file in files.values():
            survey.warnings += file.assumed
        survey.faults += inputs.feature_faults(self.folder, self.pair, self.splits, files)
        self._note_uses_of_features(query, files)

    def _note_uses_of_features(self, query: FeatureQuery, files: dict[str, FeatureFile]) -> None:
        """Note what each file of features was read as, for the list of files that is printed.

        The files that only describe those features are marked as known, with an empty text, so that
        they are not listed as passed over.
        """
        folder = feature_folder(query.root, query.name)
        for split, file in files.items():
            # A file that we gathered into the cache stands for the user's folder of small ones.
            is_gathered = file.path.parent.parent == cache_folder()
            path = folder if is_gathered else file.path
            if query.kind == "objects":  # their boxes, classes and masks lie beside them
                for companion in set(folder.glob("*")) - {path}:
                    self.uses.setdefault(companion, "")

            use = f"{split}, {query.kind} features"
            earlier_use = self.uses.get(path)
            self.uses[path] = f"{earlier_use}; {use}" if earlier_use else use
            self.uses[record_path(file.path)] = ""
            self.uses[folder / EXTRACTION] = ""

    def _check_pretrained_model(self) -> None:
        """Report a pretrained backbone that does not know the pair, or lacks too many letters."""
        backbone = self.config.components["backbone"].kind
        try:
            if backbone.base_revision():
                backbone.codec_for(self.config, [], [])  # this refuses a pair that it does not know
            if not self.survey.faults:
                unknown = inputs.unknown_letters(self.config, self.folder)
                self.survey.faults += inputs.letter_faults(unknown)
        except InputError as error:
            self.survey.faults.append(str(error))

    def _say_which_fusions_can_run(self, configs: dict[str, Config], features: str) -> None:
        """List the fusions that have their features, and warn of what the others lack."""
        lacks = {name: self._lack_of(config) for name, config in configs.items()}
        ready = ", ".join(name for name, lack in lacks.items() if not lack)
        self.survey.found.append(f"Fusions that can run with features={features}: {ready}")

        # A user who has named a trainer, or a fusion with images, need not hear of the others.
        if self.trainer_trials:
            return
        of_interest = [self.config.system.fusion] if self.config.images else list(lacks)
        self.survey.warnings += [str(lacks[name]) for name in of_interest if lacks[name]]

    def _lack_of(self, config: Config) -> InputError | None:
        """Return the error that says which features a fusion lacks here, if any."""
        try:
            return self.folder.missing_features(config)
        except InputError as error:  # the features are sound, but do not serve this fusion
            return error

    def _try_plug_ins(self) -> None:
        """Run the user's plug-ins on a few sentences, and report a failure as a fault."""
        try:
            with tempfile.TemporaryDirectory() as scratch:
                warnings = check_plugin(self.config, self.folder, Path(scratch), choose())
        except InputError as error:
            self.survey.faults.append(str(error))
            return
        self.survey.warnings += warnings
        names = ", ".join(plug_in.name for plug_in in self.config.plug_ins.values())
        self.survey.found.append(f"{names}: trained one step, translated, saved and loaded")

    def _try_trainer(self) -> None:
        """Run the user's own trainer on a few sentences, if the keys name one."""
        try:
            for trial in self.trainer_trials:
                if lack := trial.inputs.missing_features:
                    self.survey.warnings.append(f"The trainer is not tried with images. {lack}")
                else:
                    self.survey.found.append(trial.try_out(choose()))
        except InputError as error:
            self.survey.faults.append(str(error))


def _missing_photo_warnings(photo_source: PhotoSource, split: Split) -> list[str]:
    """Return a warning if any of a split's photos cannot be read."""
    names = list(dict.fromkeys(split.image_names))
    hashes = photo_source.hashes(names)
    missing = [name for name, content in zip(names, hashes, strict=True) if not content]
    if not missing:
        return []
    return [
        f"{len(missing):,} of {len(names):,} photos of {split.name} are missing from "
        f"{photo_source}, or have a name that fits several, such as '{missing[0]}'."
    ]


def _describe_features(file: FeatureFile) -> str:
    """Put a file's shape, scale and order into words. Refuse a file that has unusable rows."""
    _ = file.checked_digest  # working it out checks every row
    sample = file.bank()[np.arange(min(file.shape[0], SAMPLED_ROWS))]
    return (
        f"features {file.shape} in {file.path.name}, "
        f"mean {sample.mean():.3g}, deviation {sample.std():.3g}; {file.order}"
    )


def _describe_split(split: Split) -> str:
    """Put a split's size, and what it has besides its sources, into one line."""
    lengths = [len(sentence.split()) for sentence in split.source]
    phrases = [f"{len(split):,} sentences of {mean(lengths):.1f} words (longest {max(lengths)})"]
    if split.others:
        phrases.append(f"{1 + len(split.others)} references")
    else:
        phrases.append("with references" if split.target else "no references")
    phrases.append("with image names" if split.images else "no image names")
    if split.is_in_pairs:
        phrases.append("in contrastive pairs")
    return f"{split.name}: {', '.join(phrases)}"
